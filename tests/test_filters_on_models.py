"""Filters on networks, labels and masks, against the textbook's formulas in NumPy."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy import linalg, special

import driftswarm as ds
from benchmarks.filters import predictions
from driftswarm.predictors.filters.linearising import Coordinates, Tangent

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X, Y = RNG.normal(size=(30, 3)), RNG.normal(size=30)
KALMAN = ds.Kalman(process_variance=0.01, noise_variance=0.5, prior_variance=2.0)
BOTH = pytest.mark.parametrize(
    "learner",
    [KALMAN, pytest.param(ds.FilterSwarm(), marks=pytest.mark.extended)],
    ids=["kalman", "swarm"],
)


def last_state(learner, task, x=X, y=Y):
    def played(x, y):
        return jax.lax.scan(
            lambda state, row: (learner.update(state, *row), None), learner.init(KEY, task), (x, y)
        )[0]

    return jax.jit(played)(x, y)


def two_layers(**settings):
    params = {"body": jax.random.normal(KEY, (3, 4)), "head": jnp.zeros(4)}
    return ds.CustomModel(
        function=lambda p, x: jnp.tanh(x @ p["body"]) @ p["head"], params=params, **settings
    )


@pytest.mark.parametrize("widths", [[11], [4, 4, 3]])
def test_on_a_network_kalman_is_the_extended_filter_within_its_blocks(widths, float64):
    model = ds.MLP(width=2)
    task, learner = ds.Task(features=3, model=model), ds.replace(KALMAN, {"block": widths[0]})
    mean, covariance = np.array(ravel_pytree(task.params)[0]), 2 * np.eye(11)
    tangent = jax.jit(jax.value_and_grad(model.apply_flat))
    for x, y in zip(X, Y, strict=True):
        value, slopes = map(np.asarray, tangent(mean, x))
        covariance = covariance + 0.01 * np.eye(11)
        gain = covariance @ slopes / (slopes @ covariance @ slopes + 0.5)
        mean, covariance = (
            mean + gain * (y - value),
            covariance - np.outer(gain, slopes @ covariance),
        )
        covariance *= linalg.block_diag(*(np.ones((n, n)) for n in widths))
    state, slopes = last_state(learner, task), np.asarray(tangent(mean, X[0])[1])
    np.testing.assert_allclose(ravel_pytree(learner.params(state))[0], mean, atol=1e-9)
    variance = slopes @ (covariance + 0.01 * np.eye(11)) @ slopes + 0.5
    np.testing.assert_allclose(jax.jit(learner.predictive_variance)(state, X[0]), variance)


@pytest.mark.parametrize("prior", [0.3, 4.0])
def test_one_label_gives_nearly_the_exact_posterior(prior):
    learner = ds.Kalman(process_variance=0.0, prior_variance=prior)
    task = ds.Task(params=jnp.full(1, 0.5), model=ds.Logistic(), loss=ds.Log())
    gaussian = last_state(learner, task, np.ones((1, 1)), np.zeros(1)).own.belief.gaussian
    grid = np.linspace(-15, 15, 3001)
    density = special.softmax(-((grid - 0.5) ** 2) / (2 * prior) + special.log_expit(-grid))
    np.testing.assert_allclose(gaussian.mean.total, density @ grid, atol=0.03 * prior**0.5)
    np.testing.assert_allclose(
        gaussian.doubt(jnp.ones(1)), density @ (grid - density @ grid) ** 2, rtol=0.04
    )


def test_the_questions_about_a_class_multiply_to_its_chance_and_its_slope():
    coordinates, _ = Coordinates.of(ds.Softmax(classes=4), jnp.zeros((1, 4)))
    logits, ask = RNG.normal(size=4), jax.jit(Coordinates.questions)
    for label in np.eye(4):
        value, slopes, answer, asked = map(
            np.asarray, ask(coordinates, Tangent(logits, np.eye(4)), label)
        )
        chances = special.expit((2 * answer - 1) * value)
        np.testing.assert_allclose(
            chances[asked].prod(), special.softmax(logits) @ label, rtol=1e-5
        )
        pull = asked * (answer - special.expit(value))
        np.testing.assert_allclose(pull @ slopes, label - special.softmax(logits), atol=1e-6)


@pytest.mark.extended
def test_several_outputs_are_separate_kalman_filters():
    y = np.column_stack([Y, X[:, 0]])
    found = KALMAN.params(last_state(KALMAN, ds.Task(features=3, model=ds.LinearMap()), X, y))
    apart = [KALMAN.params(last_state(KALMAN, ds.Task(features=3), X, each)) for each in y.T]
    np.testing.assert_allclose(found, np.transpose(apart), atol=1e-5)


@BOTH
def test_a_masked_last_layer_is_the_linear_filter_on_its_features(learner):
    model = two_layers(mask={"body": False, "head": True})
    found = learner.params(last_state(learner, ds.Task(features=3, model=model)))
    features = np.tanh(X @ model.params["body"])
    linear = learner.params(last_state(learner, ds.Task(features=4), features))
    chex.assert_trees_all_close(found, model.params | {"head": linear}, atol=1e-4)


@BOTH
@pytest.mark.extended
def test_a_minibatch_is_its_sound_rows_in_turn_and_classes_may_be_numbers(learner):
    y = np.where(np.arange(30) % 7 == 2, np.nan, Y)
    task = ds.Task(features=3)
    batched = last_state(learner, task, X.reshape(6, 5, 3), y.reshape(6, 5))
    np.testing.assert_allclose(
        learner.params(batched), learner.params(last_state(learner, task, X, y)), atol=1e-4
    )
    task, classes = ds.Task(features=3, model=ds.Softmax(), loss=ds.CrossEntropy()), X.argmax(1)
    by_number, one_hot = (
        learner.params(last_state(learner, task, X, each)) for each in (classes, np.eye(3)[classes])
    )
    np.testing.assert_allclose(by_number, one_hot, atol=1e-5)
    assert (one_hot.argmax(1) == np.arange(3)).all()


@pytest.mark.extended
def test_a_hybrid_is_a_filter_and_an_optimiser_side_by_side():
    model = two_layers(mask={"body": False, "head": True})
    task, hybrid = (
        ds.Task(features=3, model=model),
        ds.Hybrid(head=KALMAN, rest=ds.Optax(learning_rate=0.1)),
    )

    @jax.jit
    def by_hand(state, x, y):
        fit = KALMAN.params(state)
        gradient = jax.grad(lambda params: (model.apply(params, x) - y) ** 2)(fit)
        return KALMAN.with_params(
            KALMAN.update(state, x, y), jax.tree.map(lambda p, g: p - 0.1 * g, fit, gradient)
        )

    state = KALMAN.init(KEY, task)
    for row in zip(X, Y, strict=True):
        state = by_hand(state, *row)
    chex.assert_trees_all_close(
        hybrid.params(last_state(hybrid, task)), KALMAN.params(state), atol=1e-4
    )
    assert np.abs(KALMAN.params(state)["body"] - model.params["body"]).max() > 0.1


def test_a_delay_widens_the_variance_by_the_drift_that_is_not_yet_seen():
    late = ds.Delayed(learner=KALMAN, rounds=4)
    variance = jax.jit(
        lambda x: late.predictive_variance(late.init(KEY, ds.Task(features=3, delay=2)), x)
    )
    assert variance(X[0]) == pytest.approx((2 + 7 * 0.01) * X[0] @ X[0] + 0.5)


def test_misfits_are_refused():
    with pytest.raises(ds.StudyError, match="needs a CustomModel with a mask"):
        ds.Hybrid().init(KEY, ds.Task(features=3, model=two_layers()))
    with pytest.raises(ds.StudyError, match="the mask picks every leaf"):
        ds.Hybrid().init(KEY, ds.Task(features=3, model=two_layers(mask=True)))
    with pytest.raises(ds.StudyError, match=r"y = -1\.0 is not a label\. Number them from 0 to 1"):
        ds.Task(features=3, model=ds.Logistic(), loss=ds.Log()).observation(X[0], -1)
    task = ds.Task(features=3, model=two_layers(mask={"body": False, "head": True}))
    state = jax.eval_shape(KALMAN.init, KEY, task)
    with pytest.raises(ds.StudyError, match="structure and shapes of the starting"):
        KALMAN.with_params(state, {"body": jnp.zeros((3, 5)), "head": jnp.zeros(4)})


@pytest.mark.parametrize("learner", [KALMAN, ds.FilterSwarm()], ids=["kalman", "swarm"])
def test_past_some_hundreds_of_parameters_memory_grows_at_most_linearly(learner):
    def size(features):
        state = jax.eval_shape(lambda: learner.init(jnp.zeros(features)))
        return sum(leaf.size for leaf in jax.tree.leaves(state))

    for features in (300, 1000, 10_000, 100_000):
        assert size(10 * features) <= 10.1 * size(features)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("settings", "model"),
    [
        ({"rate": 0.05, "scale": 0.5, "noise": 0.3}, ds.Linear()),
        ({"memory": 50.0}, ds.Linear()),
        ({"memory": 50.0}, ds.Logistic()),
        ({"memory": 50.0}, ds.MLP(width=2)),
    ],
    ids=["told", "untold", "labels", "network"],
)
def test_gradients_by_settings_and_data_match_finite_differences(settings, model):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(80, 3)) * [1, 1, 0.3]
    y = (x * np.repeat(rng.normal(size=(2, 3)), 40, 0)).sum(1) + 0.3 * rng.standard_t(2, 80)
    y, task = 1.0 * (y > 0) if model.gives_probabilities else y, ds.Task(features=3, model=model)

    def loss(numbers, x):
        return jnp.sum((predictions(ds.FilterSwarm(**numbers), task, x, y) - y) ** 2)

    single = jax.jit(jax.grad(loss, (0, 1)))(settings, x)
    with jax.enable_x64(True):
        gradient, value = jax.jit(jax.grad(loss, (0, 1)))(settings, x), jax.jit(loss)
        for name, number in settings.items():
            ends = [value(settings | {name: number * factor}, x) for factor in (1 - 1e-6, 1 + 1e-6)]
            assert gradient[0][name] == pytest.approx(np.diff(ends)[0] / (2e-6 * number), rel=1e-4)
        for move in 1e-7 * rng.normal(size=(3, *x.shape)):
            change = (value(settings, x + move) - value(settings, x - move)) / 2
            assert float(jnp.sum(gradient[1] * move)) == pytest.approx(float(change), rel=1e-3)
    np.testing.assert_allclose(
        single[1], np.asarray(gradient[1]), atol=0.02 * np.abs(gradient[1]).max()
    )
