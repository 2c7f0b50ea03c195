"""In every world, reported regret is what the predictions really cost."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import driftswarm as ds
from driftswarm.suite.worlds import WORLDS
from tests.helpers import Last, assert_mean

KEYS = jax.random.split(jax.random.key(0), 1500)
MOVING = {"kind": "poisson", "rate": 0.2, "reversion": 1.0, "scale": 0.7}
SHIFT = {
    "environment.input_mean_drift": MOVING,
    "environment.input_scale_drift": MOVING | {"scale": 0.3},
}
UNEVEN = {
    "environment.noise_drift": MOVING,
    "environment.outlier_rate": 0.3,
    "environment.outlier_scale": 4,
}
LOUD = ds.ScheduledDrift(change_points=[10], path=[[0.0], [1.0]])
NETWORK = {"kind": "mlp", "outputs": 3, "width": 3}
OTHERS = {
    "correlated shift": SHIFT | {"environment.correlation": 0.7},
    "shift, huber": SHIFT | {"loss": "huber"},
    "shift, network": SHIFT | {"model": "mlp", "environment.model": "mlp"},
    "uneven noise, absolute": UNEVEN | {"loss": "absolute", "environment.noise_drift": LOUD},
    "outputs, huber": WORLDS["several_outputs"] | {"loss": "huber"},
    "outputs, uneven": WORLDS["several_outputs"] | UNEVEN | {"loss": "huber", "model": NETWORK},
    "classes, brier": WORLDS["classes"] | {"loss": "squared"},
    "classes, network": WORLDS["classes"]
    | {"model": NETWORK | {"outputs": 5, "probability": True}},
}
QUICK = ("correlated shift", "uneven noise, absolute", "classes")


def runs_of(changes, keys, steps, record):
    own = {"learner": ds.Optax(learning_rate=0.02), "swarm.size": 3, "swarm.mutation.scale": 0.5}
    simulation = ds.replace(ds.Simulation(), own | {"synthesis": {"hedge": {}}} | changes)
    play = jax.vmap(lambda key: ds.simulate(simulation, key, steps, record=record))
    return simulation, jax.jit(play)(keys)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=[] if n in QUICK else [pytest.mark.exhaustive])
        for n in WORLDS | OTHERS
    ],
)
def test_regret_is_the_loss_that_the_predictions_made(name):
    changes = (WORLDS | OTHERS)[name] | {"scores": {}}
    simulation, runs = runs_of(changes, KEYS, 40, ["data", "truth", "predictions"])
    ideal = jax.vmap(jax.vmap(simulation.environment.model.apply_flat))(runs.truth, runs.x)

    def summed(predictions):
        return simulation.loss(predictions, runs.y).reshape(len(KEYS), 40, -1).mean(2).sum(1)

    for predictor, predictions in runs.predictions.items():
        made, reported = summed(predictions) - summed(ideal), runs.regret[predictor][:, -1]
        assert_mean(made - reported, 0)
        assert np.std(made - reported) / len(KEYS) ** 0.5 < 0.02 * reported.mean()


def test_the_data_follows_its_conditions():
    _, runs = runs_of(SHIFT | UNEVEN, KEYS, 8, ["data", "truth"])
    now = runs.conditions
    white = np.reshape((runs.x - now["input_mean"]) / now["input_scale"], (-1, 4))
    assert_mean(np.hstack([white, white**2]), [0] * 4 + [1] * 4)
    noise = (runs.y - (runs.x * runs.truth).sum(2)) / now["noise_scale"][..., 0]
    assert_mean(np.ravel(noise) ** 2, 0.09 * (0.7 + 0.3 * 16))
    assert_mean(np.log(now["noise_scale"][:, -1]) ** 2, 0.49 * (1 - 0.8**8))


def test_labels_come_late_or_never_but_every_round_is_scored():
    world = ds.Environment(delay=3, missing_rate=0.4)
    simulation = ds.Simulation(environment=world, learner=Last(), swarm=None)
    run = ds.simulate(simulation, KEYS[0], 2000, record=["data", "predictions"])
    guesses, y = np.asarray(run.predictions["base"]), np.asarray(run.y)
    was_told = guesses[4:] == y[:-4]
    assert not guesses[:4].any()
    np.testing.assert_array_equal(guesses[4:][~was_told], guesses[3:-1][~was_told])
    assert_mean(was_told, 0.6)
    assert (run.excess["base"] > 0).all()


def test_a_late_world_is_a_late_learner():
    late = ds.Simulation(environment=ds.Environment(delay=5), learner=ds.Kalman(), swarm=None)
    slow = ds.Simulation(learner=ds.Delayed(learner=ds.Kalman(), rounds=5), swarm=None)
    np.testing.assert_allclose(
        *(ds.simulate(s, KEYS[0], 100).regret["base"] for s in (late, slow)), 1e-4
    )


@pytest.mark.parametrize("world", ["logistic", "classes"])
def test_scores_are_those_of_the_recorded_predictions(world):
    scores = {"accuracy": {}, "calibration": {"bins": 4}, "brier": {"kind": "loss"}}
    _, runs = runs_of(WORLDS[world] | {"scores": scores}, KEYS[:1], 70, ["data", "predictions"])
    y = np.asarray(runs.y[0])
    assert set(runs.scores["accuracy"]) == {"base", "hedge", "mean_member"}
    for name, (guesses,) in jax.tree.map(np.asarray, runs.predictions).items():
        if world == "classes":
            chance, came = guesses.max(1), guesses.argmax(1) == y.argmax(1)
            right = came
        else:
            chance, came, right = guesses, y, (guesses > 0.5) == y
        gaps = np.bincount(np.minimum(chance * 4, 3).astype(int), came - chance)
        expected = [right.mean(), abs(gaps).sum() / 70, ((guesses - y) ** 2).mean()]
        np.testing.assert_allclose([runs.scores[s][name][0] for s in scores], expected, 1e-5)


def test_a_diverged_predictor_has_no_score_and_a_score_has_no_gradient():
    def accuracy(rate):
        world = ds.Recorded(x=[[9.0]] * 90, y=[1.0] * 90)
        own = {"learner": ds.Optax(learning_rate=rate), "scores": {"it": ds.Accuracy()}}
        simulation = ds.Simulation(environment=world, swarm=None, **own)
        return ds.simulate(simulation, KEYS[0], 90).scores["it"]["base"]

    assert np.isnan(accuracy(1.0))
    with pytest.raises(ds.StudyError, match="no valid gradient"):
        jax.grad(accuracy)(0.001)


def test_several_outputs_are_separate_regressions_and_two_classes_are_logistic(float64):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 2)), rng.normal(size=(30, 2))
    labels = np.eye(2)[rng.integers(2, size=30)]

    def guesses(y, rate, **settings):
        learner = ds.Delayed(learner=ds.Optax(learning_rate=rate))
        simulation = ds.Simulation(environment=ds.Recorded(x=x, y=y), learner=learner, swarm=None)
        run = ds.simulate(ds.replace(simulation, settings), KEYS[0], 30, record="predictions")
        return run.predictions["base"]

    np.testing.assert_allclose(guesses(y, 0.2, model="linear_map")[:, 1], guesses(y[:, 1], 0.1))
    by_class = guesses(labels, 0.1, model=ds.Softmax(classes=2), loss="cross_entropy")
    np.testing.assert_allclose(
        by_class[:, 1], guesses(labels[:, 1], 0.2, model="logistic", loss="log")
    )


def test_your_own_loop_takes_minibatches_of_classes_by_number_or_one_hot():
    bank = ds.Bank(learners={"slow": ds.Optax(), "fast": ds.Optax(learning_rate=1)})
    task = ds.Task(features=2, model=ds.Softmax(), loss=ds.CrossEntropy())
    x, labels = jax.random.normal(KEYS[0], (5, 2)), jnp.array([0, 2, 2, 1, 0])
    after = jax.jit(lambda y: bank.predict(bank.update(bank.init(KEYS[0], task), x, y), x))
    assert after(labels).shape == (5, 3)
    assert (after(labels)[np.arange(5), labels].mean()) > 0.34
    np.testing.assert_allclose(after(labels), after(jnp.eye(3)[labels]), 1e-6)
