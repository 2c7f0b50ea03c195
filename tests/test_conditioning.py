"""Filters that take a chunk at once are as accurate as those that go round by round."""

import jax
import numpy as np
import pytest

import driftswarm as ds
from tests import oracle
from tests.helpers import fits

KEY = jax.random.key(2)
LEARNERS = {"erm": ds.ERM(), "kalman": ds.Kalman(), "floor": ds.Floor()}


def alone(features, learners, correlation=0.0):
    world = ds.Environment(features=features, correlation=correlation)
    return ds.Simulation(environment=world, learner=None, baselines=learners)


def assert_follows_numpy(simulation, steps, tolerance):
    run = ds.simulate(simulation, KEY, steps, record=["iterates", "data"])
    x, y, changed = np.asarray(run.x, float), np.asarray(run.y, float), np.asarray(run.changed)
    for name, learner in simulation.baselines.items():
        if learner.kind == "erm" and learner.discount == 1 and learner.ridge:
            exact = oracle.kalman_fits(x, y, 1 / learner.ridge, 1, 0 * y)
        else:
            exact = oracle.learner_fits(learner, simulation.environment, x, y, changed)
        errors = np.linalg.norm(run.iterates[name] - exact, axis=1)
        assert errors.max() < tolerance * np.linalg.norm(exact, axis=1).max(), name


@pytest.mark.parametrize("features", [6, pytest.param(33, marks=pytest.mark.extended)])
def test_float32_follows_float64_and_falls_back_where_it_could_not(features):
    assert_follows_numpy(alone(features, LEARNERS), 200, 2e-4)
    assert_follows_numpy(alone(features, LEARNERS | {"erm": ds.ERM(discount=0.99)}), 200, 2e-4)
    vague = ds.Kalman(prior_variance=1e7, process_variance=0.0)
    for erm in (ds.ERM(discount=0.99), ds.ERM(ridge=1e-6)):
        hard = LEARNERS | {"erm": erm, "kalman": vague}
        assert_follows_numpy(alone(features, hard), 200, 2e-2)


@pytest.mark.long
@pytest.mark.extended
@pytest.mark.parametrize("features", [8, 32, 64])
def test_rounding_does_not_build_up_on_correlated_features(features):
    assert_follows_numpy(alone(features, LEARNERS, correlation=0.99), 50_000, 2e-3)


def test_a_slow_walk_under_a_vague_prior_stays_definite_in_your_own_loop():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 5))
    y = x.sum(1) + 1e-3 * rng.normal(size=2000)
    kalman = ds.Kalman(prior_variance=1e4, noise_variance=1e-6, process_variance=1e-9)
    exact = oracle.kalman_fits(x, y, 1e4, 1e-6, np.full(2000, 1e-9))
    np.testing.assert_allclose(fits(kalman, x, y)[20:-1], exact[21:], atol=2e-5)


@pytest.mark.extended
@pytest.mark.parametrize("features", [3, 33])
def test_slopes_match_differences_also_at_a_special_value_and_past_a_fallback(features, float64):
    simulation = alone(features, {"erm": ds.ERM(), "kalman": ds.Kalman()})

    @jax.jit
    def regret(values):
        run = ds.simulate(ds.replace(simulation, values), KEY, 130)
        return run.regret["erm"][-1] + run.regret["kalman"][-1]

    usual = {"baselines.erm.ridge": 0.3, "baselines.kalman.prior_variance": 2.0}
    usual |= {"baselines.kalman.process_variance": 0.01, "environment.correlation": 0.0}
    falling_back = usual | {"baselines.kalman.prior_variance": 1e8}
    slope = jax.jit(jax.grad(regret))
    for values in (usual, falling_back, {"baselines.erm.discount": 1.0}):
        for path, found in slope(values).items():
            step = 1e-7 * max(values[path], 0.1)
            difference = (regret(values) - regret(values | {path: values[path] - step})) / step
            assert float(found) == pytest.approx(float(difference), rel=2e-3, abs=1e-8), path


@pytest.mark.parametrize("features", [4, pytest.param(17, marks=pytest.mark.extended)])
def test_the_floor_follows_jumps_that_dwarf_the_noise(features):
    """With no noise, each round after a jump removes one of the dimensions of its error."""
    world = ds.Environment(features=features, noise=0.0, initial_scale=0.3)
    simulation = ds.Simulation(environment=world, learner=ds.Floor(), swarm=None)
    run = jax.vmap(lambda key: ds.simulate(simulation, key, 1000))(jax.random.split(KEY, 100))
    ages = 3 * features <= ds.AGES
    assert run.regret["base"].max() < 20 * features**2 * 0.3**2 * 2
    late = run.age_totals["base"][:, ages].sum() / run.age_counts[:, ages].sum()
    assert late < 1e-5 * 0.3**2
