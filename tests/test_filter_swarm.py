import itertools

import jax.numpy as jnp
import numpy as np
import pytest

import driftswarm as ds
from benchmarks import agreement
from benchmarks.interfaces import INTERFACES
from benchmarks.workload import Workload
from driftswarm.predictors.filters.filter_mixture import Filters
from tests.helpers import fits


def moments(filters):
    weight, mean, noise = (
        np.asarray(a)[..., 0] for a in (filters.weight, filters.mean, filters.noise)
    )
    centre = mean @ weight
    within = np.asarray(filters.covariance)[..., 0] @ (weight * noise)
    return centre, within + (mean - centre[:, None]) * weight @ (mean - centre[:, None]).T


def test_a_mutation_keeps_the_mixtures_moments_and_adds_the_jumps(float64):
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(3, 3, 5, 1))
    before = Filters(
        jnp.asarray(rng.normal(size=(3, 5, 1))),
        jnp.einsum("ikms,jkms->ijms", roots, roots),
        jnp.full((5, 1), 0.7),
        jnp.asarray(rng.dirichlet(np.ones(5))[:, None]),
        jnp.zeros(1),
    )
    after = before.mutated(jnp.eye(3), jnp.array([0.1]), jnp.array([2.0]))
    np.testing.assert_allclose(after.weight.sum(), 1)
    np.testing.assert_allclose(moments(after)[0], moments(before)[0])
    np.testing.assert_allclose(moments(after)[1], moments(before)[1] + 0.1 * 2 * 0.7 * np.eye(3))
    assert (after.mean != before.mean).any(0).sum() == 1


def test_learning_the_noise_gives_the_conjugate_posterior_and_evidence(float64):
    rng, priors = np.random.default_rng(0), np.array([0.1, 30.0])
    x, y = rng.normal(size=(9, 2)), rng.normal(size=9)
    filters = Filters.certain(jnp.zeros(2), 0.0, 2, 1).widened(
        jnp.eye(2), jnp.asarray(priors[:, None])
    )
    for rounds, row in enumerate(zip(x, y, strict=True)):
        filters = filters.observed(*map(jnp.asarray, row), jnp.asarray(float(rounds)), 1.0)
    marginals = [np.eye(9) + prior * x @ x.T for prior in priors]
    squares = np.array([y @ np.linalg.solve(marginal, y) for marginal in marginals])
    evidence = np.linalg.det(marginals) ** -0.5 * squares**-4.5
    np.testing.assert_allclose(filters.noise[:, 0], squares / 9)
    np.testing.assert_allclose(filters.weight[:, 0], evidence / evidence.sum())
    np.testing.assert_allclose(filters.mean[:, 1, 0], 30 * x.T @ np.linalg.solve(marginals[1], y))


@pytest.mark.long
def test_it_has_no_units_and_survives_zeros_duplicates_and_no_noise():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 3))
    truth = np.where(np.arange(6000)[:, None] < 5500, [1.0, -2.0, 0.5], [0.0, 1.0, 0.5])
    y = (x * truth).sum(1) + 0.1 * rng.normal(size=6000)
    plain = fits(ds.FilterSwarm(), x, y)
    for inputs, targets in itertools.product((2.0**-12, 2.0**12), repeat=2):
        scaled = fits(ds.FilterSwarm(), inputs * x, targets * y) * inputs / targets
        np.testing.assert_allclose(scaled[100::100], plain[100::100], atol=0.02)
    x[:50] = x[200:5000] = 0
    x[:, 2] = x[:, 1]
    y = (x * truth).sum(1)
    found = fits(ds.FilterSwarm(), x, y)
    assert np.isfinite(found).all()
    np.testing.assert_allclose((found[-100:] * x[-100:]).sum(1), y[-100:], atol=1e-2)


@pytest.mark.long
@pytest.mark.parametrize(
    "units", [(1e6, 1, 1), (1, 1e-6, 1), (1e4, 1, 1e-4), (1, 30, 1), (4, 1, 1)]
)
def test_one_features_units_do_not_matter(units):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 3))
    truth = np.repeat(rng.normal(size=(20, 3)), 300, 0)
    y = (x * truth).sum(1) + 0.3 * rng.normal(size=6000)

    def errors(x):
        return ((np.asarray(fits(ds.FilterSwarm(), x, y))[:-1] * x[1:]).sum(1) - y[1:]) ** 2

    plain, scaled = errors(x), errors(x * units)
    assert scaled[20:].mean() == pytest.approx(plain[20:].mean(), rel=0.02)
    assert scaled[20:300].mean() < 1.1 * plain[20:300].mean()


def test_it_is_told_everything_or_nothing():
    with pytest.raises(ds.StudyError, match=r"learner\.scale = None is missing\. Give all"):
        ds.replace(ds.Simulation(), {"learner": ds.FilterSwarm(rate=0.01)})


def regrets(rate, scale, noise, sweep):
    kalman = ds.Kalman(process_variance=rate * scale**2, noise_variance=noise**2)
    rivals = {"told": ds.FilterSwarm(rate=rate, scale=scale, noise=noise), "floor": ds.Floor()}
    rivals |= {"true": kalman, "kalman": kalman, "forgetting": ds.ERM()}
    simulation = ds.Simulation(
        environment=ds.Environment(
            features=8, noise=noise, drift=ds.PoissonDrift(rate=rate, scale=scale)
        ),
        learner=ds.FilterSwarm(),
        swarm=ds.Swarm(size=0),
        synthesis={},
        baselines=rivals,
    )
    results = ds.run(ds.Study(simulation=simulation, steps=3000, runs=128, sweep=sweep))
    return results["regret"].isel(time=-1).min(list(sweep)).to_series()


def grid(rate, scale):
    return {
        "baselines.kalman.process_variance": rate * scale**2 * np.array([0.5, 0.75, 1, 1.5]),
        "baselines.forgetting.discount": [0.88, 0.91, 0.935, 0.955],
    }


@pytest.mark.long
@pytest.mark.exhaustive
@pytest.mark.parametrize("world", [(0.01, 0.3, 0.3), (0.002, 0.5, 0.5)])
def test_it_beats_every_tuned_single_model_under_jumps(world):
    regret = regrets(*world, grid(*world[:2]))
    assert regret["told"] < 0.75 * min(regret["kalman"], regret["forgetting"])
    assert regret["floor"] < regret["told"] < 1.1 * regret["floor"]
    assert regret["base"] < 0.8 * regret["true"]


@pytest.mark.long
@pytest.mark.exhaustive
@pytest.mark.parametrize("world", [(1.0, 0.03, 0.3), (1.0, 1.0, 0.1), (0.1, 0.01, 0.5)])
def test_told_nothing_it_stays_near_the_kalman_filter_where_that_is_best(world):
    regret = regrets(*world, grid(*world[:2]))
    assert regret["base"] < 1.05 * regret["true"]


@pytest.mark.long
@pytest.mark.exhaustive
def test_it_agrees_with_the_plain_version():
    workload = Workload(learner="filter_swarm", mutants=0, runs=256, steps=1000)
    ours, plain = (play() for play in INTERFACES["run"](workload))
    assert agreement.gap(ours, plain) < 4 < agreement.gap(1.15 * ours, plain)
