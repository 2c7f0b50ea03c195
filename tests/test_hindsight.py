"""Regret against the best fixed parameters, over a run or over its intervals."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import driftswarm as ds
from driftswarm.suite.worlds import WORLDS

KEY = jax.random.key(1)
PLAIN = ds.Simulation(learner=ds.Optax(learning_rate=0.05), swarm=None, regret=ds.StaticRegret())
HARD = {
    "environment.drift.rate": 0.05,
    "environment.initial_scale": 3,
    "environment.correlation": 0.9,
}


def played(changes, steps=150):
    simulation = ds.replace(PLAIN, changes)
    return simulation, ds.simulate(simulation, KEY, steps, record=["data", "predictions", "truth"])


@pytest.mark.parametrize(
    "changes",
    [
        HARD,
        pytest.param(HARD | {"loss": {"kind": "huber", "delta": 0.1}}, marks=pytest.mark.extended),
        WORLDS["logistic"],
        pytest.param(WORLDS["classes"], marks=pytest.mark.extended),
        pytest.param(WORLDS["several_outputs"], marks=pytest.mark.extended),
    ],
)
def test_the_default_comparator_is_the_best_in_hindsight(changes):
    simulation, run = played(changes)
    with jax.enable_x64(True):
        x, y, guesses = (np.float64(each) for each in (run.x, run.y, run.predictions["base"]))

        def total(guesses):
            return simulation.loss(guesses, y).reshape(len(y), -1).mean(1).sum()

        at = jax.vmap(simulation.model.apply_flat, (None, 0))
        objective = jax.jit(jax.value_and_grad(lambda flat: total(at(flat, x))))
        least = optimize.minimize(objective, np.zeros(simulation.parameter_count), jac=True).fun
        assert run.regret["base"][-1] == pytest.approx(float(total(guesses)) - least, abs=3e-3)


def test_the_first_truth_can_be_asked_for_and_stands_in_where_no_best_can_be_found():
    for changes in ({"regret.comparator": "first_truth"}, {"loss": "absolute"}):
        simulation, run = played(changes)
        losses = (
            simulation.loss(g, run.y) for g in (run.predictions["base"], run.x @ run.truth[0])
        )
        assert run.regret["base"][-1] == pytest.approx(
            float((next(losses) - next(losses)).sum()), 1e-4
        )


def test_a_recording_with_gaps_twin_columns_and_large_offsets_has_its_best():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(200), *[100 + rng.normal(size=200)] * 2, np.zeros(200)])
    y = 3 * (x[:, 1] - 100) + rng.normal(size=200)
    y[::7] = np.nan
    _, run = played({"environment": ds.Recorded(x=x, y=y), "learner.learning_rate": 0}, 200)
    x, y = x[~np.isnan(y)], y[~np.isnan(y)]
    assert run.regret["base"][-1] == pytest.approx(
        ((x @ np.linalg.lstsq(x, y)[0]) ** 2).sum(), 1e-3
    )


@pytest.mark.extended
@pytest.mark.parametrize("regret", ["static", "interval"])
def test_the_derivative_allows_for_the_best_moving(regret, float64):
    def midway(scale):
        return played({"environment.drift.scale": scale, "regret": regret} | HARD)[1].regret[
            "base"
        ][80]

    difference = (midway(0.3 + 1e-5) - midway(0.3 - 1e-5)) / 2e-5
    assert jax.grad(midway)(0.3) == pytest.approx(float(difference), 1e-4)


@pytest.mark.parametrize(("pieces", "steps"), [(7, 150), (256, 30)])
def test_the_worst_interval_is_found(pieces, steps):
    _, run = played(
        {"regret": ds.IntervalRegret(pieces=pieces), "environment.drift.rate": 0.1}, steps
    )
    x, y = np.float64(run.x), np.float64(run.y)
    losses, worst = (np.float64(run.predictions["base"]) - y) ** 2, np.zeros(steps)
    for a, b in itertools.combinations(np.unique(steps * np.arange(pieces + 1) // pieces), 2):
        least = ((x[a:b] @ np.linalg.lstsq(x[a:b], y[a:b])[0] - y[a:b]) ** 2).sum()
        worst[b - 1] = max(worst[b - 1], losses[a:b].sum() - least)
    np.testing.assert_allclose(run.regret["base"], np.maximum.accumulate(worst), 2e-3, 2e-3)


def test_a_study_says_what_it_compared_with_and_sweeps_it():
    study = ds.Study(simulation=PLAIN, steps=150, runs=3, sweep={"environment.noise": [0.1, 1.0]})
    results = ds.run(study)
    alone = ds.simulate(study.points()[1], ds.run_key(0, 2), 150).regret["base"][-1]
    assert results["final_regret"].values[1, 0, 2] == pytest.approx(float(alone), 1e-4)
    assert results.attrs["comparator"] == "hindsight"
    with pytest.raises(ds.StudyError, match="Sweep steps"):
        ds.exponent(results)


def test_path_length_is_the_distance_that_the_truth_moved():
    _, run = played({"regret": "dynamic", "environment.drift.rate": 1.0})
    expected = jnp.linalg.norm(jnp.diff(run.truth, axis=0), axis=1).sum()
    assert run.path_length == pytest.approx(float(expected), 1e-5)
