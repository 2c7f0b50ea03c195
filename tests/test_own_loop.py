"""The ensemble outside the simulator, on a user's own model and training loop."""

import pickle

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import driftswarm as ds

KEY = jax.random.key(0)


class Network(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(3, name="head")(jnp.tanh(nn.Dense(16, name="body")(x)))


NETWORK = Network()
HEAD_ONLY = ds.CustomModel(function=NETWORK.apply, mask={"params": {"body": False, "head": True}})


def variables():
    return NETWORK.init(KEY, jnp.zeros((1, 2)))


def test_a_swarm_around_a_flax_training_loop_beats_it_after_a_jump():
    swarm = ds.Swarm(
        size=32,
        mutation=ds.Mutation(rate=5.0, scale=0.02),
        controller=ds.Adaptive(memory=100),
        selection=ds.Resample(pressure=5.0),
    )
    ensemble, optimizer = ds.Ensemble(model=HEAD_ONLY, learner=None, swarm=swarm), optax.sgd(0.003)

    def step(carry, batch):
        params, training, state = carry
        x, y = batch
        forecast = ensemble.predict(state, x, base=params)
        state = ensemble.update(state, x, y, base=params)
        slopes = jax.grad(lambda p: optax.squared_error(NETWORK.apply(p, x), y).mean())(params)
        moves, training = optimizer.update(slopes, training)
        errors = [
            jnp.mean((each - y) ** 2) for each in (forecast.members[0], forecast.synthesis["auto"])
        ]
        return (optax.apply_updates(params, moves), training, state), errors

    params, x = variables(), jax.random.normal(KEY, (200, 8, 2))
    y = NETWORK.apply(params, x) + (jnp.arange(200) >= 50)[:, None, None] * x[..., :1]
    run = jax.jit(lambda carry, first: jax.lax.scan(step, carry, (x[first], y[first])))
    start = params, optimizer.init(params), ensemble.init(KEY, params)
    halfway, _ = run(start, np.arange(100))
    (params, _, state), (base, swarmed) = run(halfway, np.arange(100, 200))
    assert swarmed.mean() < 0.5 * base.mean()

    # The state is plain arrays, and a restored copy goes on identically.
    saved = pickle.dumps([np.asarray(leaf) for leaf in jax.tree.leaves(halfway)])
    restored = jax.tree.unflatten(jax.tree.structure(start), pickle.loads(saved))
    chex.assert_trees_all_equal(run(restored, np.arange(100, 200))[0][2], state)

    members = ensemble.members(state, base=params)["params"]
    assert state.offsets.shape == (17 * 3, 33)
    assert members["head"]["kernel"].shape == (33, 16, 3)
    chex.assert_trees_all_equal(members["body"], params["params"]["body"])
    seventh = {"params": members | {"head": jax.tree.map(lambda leaf: leaf[7], members["head"])}}
    predicted = ensemble.predict(state, x[0], base=params).members[7]
    np.testing.assert_allclose(predicted, NETWORK.apply(seventh, x[0]), atol=1e-5)


def test_integer_labels_and_a_users_own_loss():
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels
    ensemble = ds.Ensemble(
        model=HEAD_ONLY,
        loss=ds.CustomLoss(function=cross_entropy),
        learner=ds.Optax(),
        swarm=ds.Swarm(size=4, mutation=ds.Mutation(rate=51.0)),
        synthesis={"hedge": ds.Hedge()},
    )
    x, labels, state = (
        jax.random.normal(KEY, (5, 2)),
        jnp.arange(5) % 3,
        ensemble.init(KEY, variables()),
    )
    losses = jax.vmap(lambda logits: cross_entropy(logits, labels).mean())(
        ensemble.predict(state, x).members
    )
    weights = ensemble.weights(jax.jit(ensemble.update)(state, x, labels))["hedge"]
    np.testing.assert_allclose(weights, jax.nn.softmax(-losses), rtol=1e-5)


def test_a_minibatch_teaches_least_squares_each_of_its_rows():
    ensemble = ds.Ensemble(learner=ds.ERM(ridge=0.0), swarm=ds.Swarm(size=2), synthesis={})
    x, y = np.random.default_rng(0).normal(size=(9, 3)), np.arange(9.0)
    state = jax.jit(ensemble.update)(ensemble.init(KEY, jnp.zeros(3)), x, y[:, None])
    with pytest.raises(ds.StudyError, match=r"x.shape = \(2,\) does not fit 3 parameters"):
        ensemble.predict(state, jnp.ones(2))
    np.testing.assert_allclose(ensemble.members(state)[0], np.linalg.lstsq(x, y)[0], rtol=1e-4)


def test_a_mask_sets_p_in_a_simulation_too():
    params = {"w": jnp.zeros(4), "b": 0.0}
    model = ds.CustomModel(
        function=lambda p, x: p["w"] @ x + p["b"], params=params, mask={"w": False, "b": True}
    )
    simulation = ds.Simulation(model=model, learner=ds.Optax(), synthesis={"uniform": ds.Uniform()})
    run = ds.simulate(simulation, KEY, 5, record=["members", "iterates"])
    assert (run.members["w"].shape, run.members["b"].shape) == ((5, 4), (5, 65))
    with pytest.raises(ds.StudyError, match="the model's 1 parameters"):
        ds.replace(simulation, {"swarm.mutation.rate": 2.0})


def test_mistakes_are_named():
    ensemble = ds.Ensemble(
        model=HEAD_ONLY, learner=None, swarm=ds.Swarm(size=2), synthesis={"h": ds.Hedge()}
    )
    params, x = variables(), jnp.ones((3, 2))
    state = ensemble.init(KEY, params)
    with pytest.raises(ds.StudyError, match="Pass the model's parameters as base="):
        ensemble.predict(state, x)
    with pytest.raises(ds.StudyError, match=r"shaped like the predictions, \(3, 3\), not \(3,\)"):
        jax.eval_shape(lambda: ensemble.update(state, x, jnp.ones(3), base=params))
    for mask, message in [
        ({"head": True}, "does not fit"),
        (False, "must pick one"),
        (1, "wrong type"),
    ]:
        model = ds.CustomModel(function=NETWORK.apply, mask=mask)
        with pytest.raises(ds.StudyError, match=f"model.mask = .*{message}"):
            ds.Ensemble(model=model, learner=None).init(KEY, params)


def test_eager_calls_compile_once_whatever_the_numbers():
    heard, x = [], np.ones(2)

    def listen(event, _seconds, **_):
        heard.append(event)

    def play(scale):
        ensemble = ds.replace(ds.Ensemble(), {"swarm.size": 2, "swarm.mutation.scale": scale})
        return ensemble.predict(ensemble.update(start, x, 1.0), x).members

    start = jax.jit(ds.Ensemble(swarm=ds.Swarm(size=2)).init)(jax.random.key(0), np.zeros(2))
    first = play(0.1)
    jax.monitoring.register_event_duration_secs_listener(listen)
    second = play(0.2)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert not heard
    assert second[0] == first[0] == pytest.approx(2 / 2.1)
    with pytest.raises(ds.StudyError, match="out of range"):
        play(-1.0)


def test_eager_calls_follow_a_change_to_what_your_own_code_refers_to():
    factor = [1.0]
    model = ds.CustomModel(function=lambda params, x: factor[0] * jnp.dot(np.abs(x), params))
    ensemble = ds.Ensemble(model=model, learner=None, swarm=ds.Swarm(size=0), synthesis={})
    state, ones = jax.eval_shape(ensemble.init, jax.random.key(0), np.ones(3)), np.ones(3)
    state = jax.tree.map(jnp.zeros_like, state)
    assert ensemble.predict(state, ones, base=ones).members == 3
    factor[0] = 2.0
    assert ensemble.predict(state, ones, base=ones).members == 6
