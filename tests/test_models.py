"""The engine outside the linear Gaussian case."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import driftswarm as ds
from driftswarm.simulation.loop import Recording, Run
from tests import oracle
from tests.helpers import assert_mean, fits

KEY, STEPS = jax.random.key(1), 40
WORLD = {"environment": {"features": 2, "drift": {"rate": 0.1}, "evaluation_inputs": 16}}
SWARM = {"swarm": {"size": 5, "mutation": {"rate": 1.0}}, "synthesis": {"hedge": {}}}


def network(layers, x):
    hidden = np.tanh((x @ layers[0][:-1] + layers[0][-1]) / np.sqrt(len(layers[0])))
    return (hidden @ layers[1][:-1] + layers[1][-1])[:, 0] / np.sqrt(len(layers[1]))


def test_a_network_on_a_logistic_world_agrees_with_numpy(float64):
    changes = {"model": ds.MLP(width=3, probability=True), "environment.model": "logistic"}
    changes |= {"loss": "log", "learner": ds.Optax(learning_rate=0.5)}
    changes |= {"environment.evaluation_stride": 1}
    simulation = ds.replace(ds.Simulation(), WORLD | SWARM | changes)
    run = ds.simulate(simulation, KEY, STEPS, record=["members", "weights", "truth", "data"])
    inputs = np.asarray(Run(simulation, KEY, Recording(STEPS)).players["base"].risk.inputs)
    assert set(np.unique(run.y)) == {0, 1}
    assert not np.isin(inputs, run.x).any()

    totals, members = np.zeros(6), jax.device_get(run.members)
    for t in range(STEPS):
        points = np.vstack([inputs, run.x[t]])
        logits = np.array([network([layer[t, i] for layer in members], points) for i in range(6)])
        chances, true = (
            1 / (1 + np.exp(-logits)),
            1 / (1 + np.exp(-inputs @ np.asarray(run.truth[t]))),
        )
        weights = np.exp(-totals) / np.exp(-totals).sum()
        guesses = np.vstack([chances, weights @ chances])[:, :-1]
        divergence = true * np.log(true / guesses) + (1 - true) * np.log((1 - true) / (1 - guesses))
        *risks, hedge = divergence.mean(1)
        expected = {"base": risks[0], "best_member": min(risks), "hedge": hedge}
        for name, value in (expected | {"mean_member": np.mean(risks[1:])}).items():
            np.testing.assert_allclose(run.excess[name][t], value, rtol=1e-8)
        totals = 0.95 * totals - np.log(chances[:, -1] if run.y[t] else 1 - chances[:, -1])


@pytest.mark.exhaustive
def test_a_users_linear_function_is_scored_like_ours_on_average():
    own = ds.CustomModel(function=lambda p, x: p["w"] @ x, params={"w": np.zeros(2)})
    ours = ds.replace(
        ds.Simulation(), WORLD | SWARM | {"learner": "optax", "environment.correlation": 0.8}
    )
    theirs = ds.replace(ours, {"model": own, "environment.model": own})
    exact, sampled = (
        ds.run(ds.Study(simulation=each, steps=STEPS, runs=1000))["final_regret"]
        for each in (ours, theirs)
    )
    assert_mean((sampled - exact).sel(predictor=["base", "hedge", "mean_member"]).T, 0)
    assert np.corrcoef(sampled[0], exact[0])[0, 1] > 0.8


@pytest.mark.extended
def test_an_equinox_model_learns_in_a_bank_whose_diverged_learner_is_dropped():
    params, rest = eqx.partition(eqx.nn.MLP(2, "scalar", 8, 1, key=KEY), eqx.is_inexact_array)
    model = ds.CustomModel(function=lambda p, x: eqx.combine(p, rest)(x), params=params)
    sound = ds.Optax(optimizer=optax.adam(0.02))
    bank = ds.Bank(learners={"sound": sound, "wild": ds.Optax(learning_rate=1e6)})
    changes = {
        "environment.drift": "none",
        "model": model,
        "learner": bank,
        "baselines.sound": sound,
    }
    run = ds.simulate(ds.replace(ds.Simulation(), WORLD | SWARM | changes), KEY, 600)
    assert run.excess["sound"][-1] < run.excess["sound"][0] / 10
    np.testing.assert_allclose(run.excess["base"][-100:], run.excess["sound"][-100:], rtol=1e-3)
    assert np.isfinite(run.excess["hedge"][-1])


def test_a_function_that_does_not_fit_is_refused():
    model = ds.CustomModel(function=lambda p, x: p * x, params=np.ones(4))
    with pytest.raises(ds.StudyError, match=r"model.function = .* give one number"):
        ds.replace(ds.Simulation(), {"model": model, "learner": "optax"})
    with pytest.raises(ds.StudyError, match=r"learner\.learning_rate = 0\.1 would be ignored"):
        ds.replace(
            ds.Simulation(), {"learner": ds.Optax(optimizer=optax.sgd(1), learning_rate=0.1)}
        )


def test_static_regret_sums_observed_losses_against_the_first_truth():
    changes = {"regret": "static", "loss": "absolute", "baselines.short": ds.ERM(discount=0.8)}
    simulation = ds.replace(ds.Simulation(), WORLD | SWARM | changes)
    run = ds.simulate(simulation, KEY, STEPS, record=["members", "weights", "truth", "data"])
    x, y = np.asarray(run.x, float), np.asarray(run.y, float)
    members = np.einsum("tij,tj->ti", run.members, x)
    short = oracle.learner_fits(ds.ERM(discount=0.8), None, x, y, None)
    predictions = {"base": members[:, 0], "short": np.sum(short * x, 1)}
    for name, own in (predictions | {"hedge": np.sum(run.weights["hedge"] * members, 1)}).items():
        expected = np.cumsum(np.abs(own - y) - np.abs(x @ np.asarray(run.truth[0]) - y))
        np.testing.assert_allclose(run.regret[name], expected, atol=1e-4)


def test_an_optimiser_by_name_is_the_optimiser_itself():
    x = np.random.default_rng(0).standard_normal((30, 3))
    schedule = {"init_value": 1.0, "end_value": 0.1, "transition_steps": 20}
    named = ds.Optax(
        optimizer="sgd",
        learning_rate=0.05,
        options={"momentum": 0.5},
        schedule={"name": "linear_schedule", **schedule},
    )
    optimizer = optax.sgd(optax.linear_schedule(0.05, 0.005, 20), momentum=0.5)
    params = jnp.zeros(3)
    state = optimizer.init(params)
    for row in x:
        steps, state = optimizer.update(2 * (params @ row - row.sum()) * row, state)
        params += steps
    np.testing.assert_allclose(fits(named, x, x.sum(1))[-1], params, rtol=1e-5)


@pytest.mark.parametrize(
    "model", [ds.Logistic(), ds.CustomModel(function=jnp.dot, params=np.zeros(1), logits=True)]
)
def test_a_confident_mistake_keeps_its_gradient(model):
    mistake = ds.Observation(jnp.ones(1), jnp.zeros(()), model, ds.Log())
    assert jax.grad(mistake.objective)(jnp.array([40.0])) == 1
    assert mistake.objective(jnp.ones(1)) == pytest.approx(np.log1p(np.e))


def test_optimisers_are_checked_on_the_real_parameters():
    model = ds.CustomModel(
        function=lambda p, x: p["w"] @ x + p["b"], params={"w": np.zeros(4), "b": 0.0}
    )
    parts = {"train": optax.sgd(0.1), "freeze": optax.set_to_zero()}
    learner = ds.Optax(optimizer=optax.multi_transform(parts, {"w": "train", "b": "freeze"}))
    assert ds.replace(ds.Simulation(), {"model": model, "learner": learner}).learner == learner
    steps = {
        "name": "piecewise_constant_schedule",
        "init_value": 1.0,
        "boundaries_and_scales": {"5": 0},
    }
    path = fits(ds.Optax(schedule=steps), np.ones((9, 1)), np.ones(9))
    assert path[3] < path[4] == path[8]
