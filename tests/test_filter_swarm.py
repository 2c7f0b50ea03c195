import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import driftswarm as ds
from benchmarks import agreement
from benchmarks.interfaces import INTERFACES
from benchmarks.textbook.untold import untold
from benchmarks.workload import Workload
from driftswarm.predictors.filters import hypotheses
from driftswarm.predictors.filters.blocks import Blocks
from driftswarm.predictors.filters.filter_mixture import Filters
from driftswarm.predictors.filters.guesses import mutated
from driftswarm.predictors.filters.population import Population
from tests.helpers import fits

EYE, ZERO, BEGUN = np.eye(2)[None], np.zeros(()), np.True_


def moments(population):
    weight, mean = np.asarray(population.weight), np.asarray(population.filters.mean[0])
    apart = mean - (mean @ weight)[:, None]
    return mean @ weight, np.asarray(
        population.filters.covariance[0]
    ) @ weight + apart * weight @ apart.T


def past_its_opening(plan, recent=0):
    return Population.first(plan, Blocks(1, 2), recent)._replace(age=jnp.int32(plan.opening))


def test_a_mutation_keeps_the_mixtures_moments_and_adds_the_jumps(float64):
    rng, plan = np.random.default_rng(0), hypotheses.told(2, False, 4, 0.1, 2.0, 0.7)
    step, fresh = jax.jit(lambda own: mutated(own, plan, EYE, BEGUN)), past_its_opening(plan)
    for _ in range(20):
        roots = rng.normal(size=(1, 2, 2, 5))
        covariance = np.einsum("bikm,bjkm->bijm", roots, roots)
        filters = Filters(rng.normal(size=(1, 2, 5)), covariance, fresh.filters.traits)
        before = fresh._replace(filters=filters, weight=rng.dirichlet(np.full(5, 0.5)))
        after = step(before)
        np.testing.assert_allclose(after.weight.sum(), 1)
        np.testing.assert_allclose(moments(after)[0], moments(before)[0])
        np.testing.assert_allclose(moments(after)[1], moments(before)[1] + 0.1 * 2 * 0.7 * EYE[0])


def test_learning_the_noise_gives_the_conjugate_posterior_and_evidence(float64):
    rng, plan = np.random.default_rng(0), hypotheses.walks_only(2, np.zeros(2), np.inf)
    x, y = rng.normal(size=(9, 2)), rng.normal(size=9)
    found = Population.first(plan, Blocks(1, 2)).unsure(plan, EYE)
    observed = jax.jit(lambda own, x, y: own.observed(plan, x, ZERO, y))
    for row in zip(x, y, strict=True):
        found = observed(found, *row)
    marginals = [np.eye(9) + prior * x @ x.T for prior in plan.priors]
    squares = np.array([y @ np.linalg.solve(marginal, y) for marginal in marginals])
    evidence = np.linalg.det(marginals) ** -0.5 * squares**-4.5
    mean = plan.priors[1] * x.T @ np.linalg.solve(marginals[1], y)
    np.testing.assert_allclose(np.exp(found.filters.traits.noise.logarithm), squares / 9, rtol=1e-5)
    np.testing.assert_allclose(found.weight, evidence / evidence.sum(), rtol=1e-4)
    np.testing.assert_allclose(found.filters.mean[0, :, 1], mean)


def test_it_is_close_to_the_posterior_over_every_history_of_jumps(float64):
    rate, jump, noise, rounds = 0.05, 1.0, 0.09, 9
    plan = hypotheses.told(2, False, 15, rate, jump / noise, noise)
    first = past_its_opening(plan, 4)._replace(weight=jnp.eye(16)[0])
    first = first._replace(filters=first.filters.widened(EYE, jnp.full(16, 0.01)))

    @jax.jit
    def played(x, y):
        def step(own, row):
            return mutated(own.observed(plan, row[0], ZERO, row[1]), plan, EYE, BEGUN), None

        last = jax.lax.scan(step, first, (x, y))[0]
        return last.mean, last.changes.sum()

    histories = np.array(list(itertools.product([0], *[(0, 1)] * (rounds - 1))))
    variances, times = 0.01 + jump * histories.cumsum(1), np.arange(rounds)
    found, exact = [], []
    for rng in map(np.random.default_rng, range(30)):
        x, truth = (
            rng.normal(size=(rounds, 2)),
            np.outer(times >= rng.integers(2, 12), rng.normal(size=2)),
        )
        y = (x * truth).sum(1) + noise**0.5 * rng.normal(size=rounds)
        marginals = variances[:, np.minimum.outer(times, times)] * (x @ x.T) + noise * np.eye(
            rounds
        )
        solved = np.linalg.inv(marginals) @ y
        odds = np.exp(-solved @ y / 2) * (rate / (1 - rate)) ** histories.sum(1)
        odds /= np.sqrt(np.linalg.det(marginals))
        is_recent = histories[:, -4:].any(1) * (1 - rate)  # and not again in the coming round
        exact.append(odds @ np.column_stack([solved * variances @ x, is_recent]) / odds.sum())
        found.append(np.append(*played(x, y)))
    assert np.ptp(np.array(exact)[:, 2]) > 0.9
    errors = np.abs(np.subtract(found, exact))
    assert errors[:, :2].max() < 0.06
    assert errors[:, 2].mean() < 0.03  # a merged member no longer ties each age to its own fit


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


@pytest.mark.long
@pytest.mark.extended
@pytest.mark.parametrize("chance", [0.2, 0.3, 0.5])
def test_targets_that_are_often_zero_get_their_mean_and_not_their_mode(chance):
    for rng in map(np.random.default_rng, range(6)):
        x = np.column_stack([np.ones(3000), rng.normal(size=3000)])
        y = np.append([3, 0, 0], (rng.random(2997) < chance) * rng.exponential(size=2997))
        levels = np.asarray(fits(ds.FilterSwarm(), x, y))[1500:, 0]
        assert np.median(levels) == pytest.approx(chance, rel=0.3)
        assert levels.var() < 0.1 * y.var()  # so large targets are not taken for jumps either


def test_it_is_told_everything_or_nothing():
    with pytest.raises(ds.StudyError, match=r"learner\.scale = None is missing\. Give all"):
        ds.replace(ds.Simulation(), {"learner": ds.FilterSwarm(rate=0.01)})
    with pytest.raises(ds.StudyError, match=r"learner\.noise = None is missing\. Give all"):
        ds.replace(ds.Simulation(), {"learner": ds.FilterSwarm(rate=0.01, scale=1)})
    labels = ds.Task(features=2, model=ds.Logistic(), loss=ds.Log())
    with pytest.raises(ds.StudyError, match="labels have none"):
        ds.FilterSwarm(rate=0.01, scale=1, noise=1).init(jax.random.key(0), labels)


@pytest.mark.long
@pytest.mark.extended
@pytest.mark.parametrize(
    ("before", "after", "jump"), [(1e-4, 1, 1), (1, 1e-3, 1), (0.1, 0.1, 1e4), (0, 0.1, 1)]
)
def test_no_change_of_noise_or_truth_is_so_large_that_it_is_taken_for_wild_for_good(
    before, after, jump
):
    rng, is_later = np.random.default_rng(0), np.arange(2000) >= 1000
    x, truth = rng.normal(size=(2000, 3)), np.outer(is_later, [jump, -jump, 0]) + rng.normal(size=3)
    y = (x * truth).sum(1) + np.where(is_later, after, before) * rng.normal(size=2000)
    assert np.std((fits(ds.FilterSwarm(), x, y) - truth)[1300:]) < 0.25 * after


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
@pytest.mark.parametrize("learner", ["filter_swarm", "untold"])
def test_it_agrees_with_the_plain_version(learner):
    workload = Workload(learner=learner, mutants=0, runs=256, steps=1000)
    ours, plain = (play() for play in INTERFACES["run"](workload))
    assert agreement.gap(ours, plain) < 4 < agreement.gap(1.15 * ours, plain)


@pytest.mark.extended
def test_untold_it_follows_the_plain_version_round_by_round(float64):
    rng = np.random.default_rng(0)
    x, truth = rng.normal(size=(400, 3)), np.repeat(rng.normal(size=(4, 3)), 100, 0)
    y = (x * truth).sum(1) + 0.3 * rng.standard_t(2, 400)
    start, learn = untold(jnp.zeros(3), lambda fit, x: (fit @ x, x))

    def step(state, row):
        later = learn(state, *row, False)
        return later, later[0]

    np.testing.assert_allclose(
        fits(ds.FilterSwarm(), x, y), jax.lax.scan(step, start, (x, y))[1], atol=1e-4
    )
