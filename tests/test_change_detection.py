"""Detectors, restarts and the run-length filter."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from river import drift
from scipy import special, stats

import driftswarm as ds

pytestmark = pytest.mark.usefixtures("float64")
DETECTORS = [
    (ds.ADWIN, drift.ADWIN, {}),
    (ds.ADWIN, drift.ADWIN, {"clock": 1, "delta": 0.1, "grace_period": 40}),
    (ds.ADWIN, drift.ADWIN, {"clock": 3, "max_buckets": 2, "min_window_length": 1}),
    (ds.PageHinkley, drift.PageHinkley, {}),
    (ds.PageHinkley, drift.PageHinkley, {"mode": "up", "threshold": 9, "min_instances": 70}),
    (ds.PageHinkley, drift.PageHinkley, {"mode": "down", "alpha": 0.99, "threshold": 15}),
]


def rivers_alarms(detector, values):
    return [detector.update(float(value)) or detector.drift_detected for value in values]


@pytest.mark.parametrize(("ours", "rivers", "settings"), DETECTORS)
@pytest.mark.parametrize("double", [False, True])
def test_the_alarms_are_rivers(ours, rivers, settings, double):
    rng = np.random.default_rng(0)
    levels = np.repeat(rng.uniform(0.2, 2, 20), rng.integers(50, 1500, 20))
    losses = (levels * rng.normal(size=len(levels)) ** 2).astype(np.float32)
    expected = rivers_alarms(rivers(**settings), losses)
    assert sum(expected) > 5
    with jax.enable_x64(double):
        np.testing.assert_array_equal(ours(**settings).alarms(losses), expected)


@pytest.mark.parametrize(("ours", "rivers", "settings"), DETECTORS[::3])
@pytest.mark.parametrize("features", [2, 7])  # with more, a chunk is taken at once
def test_a_restart_is_a_fresh_fit_from_each_of_rivers_alarms(ours, rivers, settings, features):
    world = ds.Environment(features=features, drift=ds.PoissonDrift(rate=0.01, scale=1.5))
    learner = ds.Restart(learner=ds.ERM(ridge=1), detector=ours(**settings))
    simulation = ds.Simulation(environment=world, learner=learner, swarm=None)
    keys = jax.random.split(jax.random.key(0), 2)  # whose alarms differ
    runs = jax.vmap(lambda key: ds.simulate(simulation, key, 700, record=["data", "predictions"]))(
        keys
    )
    for x, y, guesses in zip(
        *map(np.asarray, (runs.x, runs.y, runs.predictions["base"])), strict=True
    ):
        alarms, first = rivers_alarms(rivers(**settings), (guesses - y) ** 2), 0
        assert sum(alarms) > 1
        for now, alarm in enumerate(alarms):
            seen = x[first:now]
            fit = np.linalg.solve(seen.T @ seen + np.eye(features), seen.T @ y[first:now])
            assert guesses[now] == pytest.approx(fit @ x[now], abs=1e-8)
            first = now if alarm else first


def redrawn(rounds, length):
    rng = np.random.default_rng(3)
    x, truths = rng.normal(size=(rounds, 2)), rng.normal(size=(rounds // length, 2))
    return x, (x * np.repeat(truths, length, 0)).sum(1) + 0.3 * rng.normal(size=rounds)


def evidence(x, y):
    """The log density of one segment's targets."""
    return stats.multivariate_normal.logpdf(y, cov=x @ x.T + 0.09 * np.eye(len(y))) if len(y) else 0


def states_of(learner, x, y):
    def step(state, row):
        return learner.update(state, ds.Observation(*row, ds.Linear(), ds.Squared())), state

    return jax.lax.scan(step, learner.init(jnp.zeros(2)), (x, y))[1]


def test_the_run_length_filter_is_the_exact_posterior_while_it_has_room():
    (x, y), rate = redrawn(24, 8), 0.1
    learner = ds.RunLength(rate=rate, size=25)
    states, opening = states_of(learner, x, y), [0.0]  # log p(earlier targets, a segment opens)
    for now in range(1, len(y)):
        ends = [
            opening[s] + evidence(x[s:now], y[s:now]) + (now - s - 1) * np.log1p(-rate)
            for s in range(now)
        ]
        opening.append(special.logsumexp(ends) + np.log(rate))
        weights = np.append((1 - rate) * special.softmax(ends), rate)
        doubts = [np.linalg.inv(x[s:now].T @ x[s:now] / 0.09 + np.eye(2)) for s in range(now + 1)]
        means = np.array([x[now] @ d @ x[s:now].T @ y[s:now] / 0.09 for s, d in enumerate(doubts)])
        spreads = np.array([x[now] @ d @ x[now] + 0.09 for d in doubts])
        state = jax.tree.map(lambda leaf, now=now: leaf[now], states)
        lengths, chances = learner.run_lengths(state)
        np.testing.assert_allclose(np.bincount(lengths, chances)[now::-1], weights, atol=1e-9)
        assert learner.params(state) @ x[now] == pytest.approx(weights @ means, abs=1e-9)
        variance = weights @ (spreads + (means - weights @ means) ** 2)
        assert learner.predictive_variance(state, x[now]) == pytest.approx(variance)


def test_its_log_loss_is_within_the_prior_odds_of_the_true_segments_only_if_it_expects_changes():
    (x, y), rate = redrawn(200, 50), 0.02

    def log_loss(learner):
        filters, weight, *_ = states_of(learner, x, y)
        means = np.einsum("ti,tik->tk", x, filters.mean[:, 0])
        doubts = np.einsum("ti,tijk,tj->tk", x, filters.covariance[:, 0], x)
        densities = stats.norm.pdf(y[:, None], means, np.sqrt(0.09 + doubts))
        return -np.log((densities * weight).sum(1)).sum()

    bound = (
        -sum(map(evidence, np.split(x, 4), np.split(y, 4)))
        - 3 * np.log(rate)
        - 196 * np.log1p(-rate)
    )
    assert log_loss(ds.RunLength(rate=rate, size=201)) <= bound < log_loss(ds.RunLength(rate=0.0))
    assert log_loss(ds.RunLength(rate=rate)) < bound + 1  # so its default size loses little
