"""Bounded, partial, recurring, gradual and turning drift."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import driftswarm as ds
from driftswarm.backend.devices import variants_for
from tests.helpers import assert_mean

KEY = jax.random.key(0)
DRIFTS = {
    "reverting": ds.PoissonDrift(rate=0.5, scale=0.8, reversion=0.4),
    "redrawn": ds.RenewalDrift(rate=0.2, scale=1.0, reversion=1.0),
    "partial": ds.PoissonDrift(rate=0.3, share=0.25, reversion=0.1, scale=0.19**0.5),
    "recurring": ds.RecurringDrift(rate=0.2),
    "gradual": ds.GradualDrift(drift=ds.PoissonDrift(rate=0.1), rounds=7),
    "rotation": ds.RotatingDrift(degrees=20),
}


def rounds_of(drift, runs=1, steps=64):
    world = ds.Environment(features=5, drift=drift)
    play = jax.vmap(lambda key: world.advance(world.init(key), key, jnp.arange(steps))[1])
    return jax.tree.map(np.asarray, jax.jit(play)(jax.random.split(KEY, runs)))


@pytest.mark.parametrize("name", DRIFTS)
def test_drift_ratio_refers_to_the_true_variance_per_round(name):
    truth = rounds_of(DRIFTS[name], runs=2000).truth[:, 20:]
    moves = np.diff(truth, axis=1)
    if name == "gradual":  # its moves come late, but in the end as much as the inner drift's
        moves = moves * 7**0.5
    world = ds.Environment(features=5, drift=DRIFTS[name])
    assert_mean((moves**2).sum(2).mean(1), world.drift_variance)
    swarm = ds.replace(ds.Simulation(environment=world), {"swarm.mutation.drift_ratio": 2})
    mutation = swarm.predictors["base"].mutation
    assert mutation.rate * mutation.scale**2 == pytest.approx(2 * world.drift_variance)


@pytest.mark.parametrize("drift", DRIFTS.values(), ids=DRIFTS)
def test_a_path_is_the_same_in_any_chunks_and_on_any_device(drift):
    world = ds.Environment(features=5, drift=drift, delay=3)
    with variants_for("gpu"):
        whole = jax.jit(lambda: world.advance(world.init(KEY), KEY, jnp.arange(30))[1])()
    parts = jax.lax.scan(
        lambda state, times: world.advance(state, KEY, times),
        world.init(KEY),
        jnp.arange(30).reshape(6, 5),
    )[1]
    for one, other in zip(jax.tree.leaves(whole), jax.tree.leaves(parts), strict=True):
        np.testing.assert_allclose(one, other.reshape(one.shape), atol=1e-5)


def test_a_reverting_truth_settles_at_its_variance():
    drift = ds.PoissonDrift(rate=1, scale=2.0, reversion=0.4)
    assert_mean(rounds_of(drift, runs=2000).truth[:, -1] ** 2, 4 / (1 - 0.6**2))


def test_a_jump_moves_its_share_of_the_coefficients_independently():
    rounds = rounds_of(ds.PoissonDrift(rate=0.5, share=0.3, reversion=1), runs=100)
    moved, changed = np.diff(rounds.truth, axis=1) != 0, rounds.changed[:, 1:]
    assert not moved[~changed].any()
    assert_mean(moved[changed], 0.3)
    assert_mean(moved[changed][:, :2].all(1), 0.09)


@pytest.mark.parametrize("order", ["random", "cycle"])
def test_regimes_come_back_exactly(order):
    rounds = rounds_of(ds.RecurringDrift(regimes=4, rate=0.5, order=order), steps=2000)
    _, regime = np.unique(rounds.truth[0], axis=0, return_inverse=True)
    assert regime.max() == 3
    np.testing.assert_array_equal(np.diff(regime) != 0, rounds.changed[0, 1:])
    visits = regime[rounds.changed[0]]
    assert len(set(itertools.pairwise(visits))) == (4 if order == "cycle" else 12)


def test_a_gradual_truth_is_the_moving_mean_of_the_inner_one():
    inner, smooth = (rounds_of(each) for each in (DRIFTS["gradual"].drift, DRIFTS["gradual"]))
    means = np.lib.stride_tricks.sliding_window_view(inner.truth[0], 7, 0).mean(-1)
    np.testing.assert_allclose(smooth.truth[0, 6:], means, atol=1e-5)
    np.testing.assert_array_equal(smooth.changed, inner.changed)


def test_a_rotation_keeps_its_angle_after_a_billion_rounds():
    drift, times = ds.RotatingDrift(degrees=0.7), 10**9 - 5 + np.arange(3)
    state, first = drift.init_for(KEY, jnp.array([2.0, 0.0, 5.0]))
    path = drift.advance(state, KEY, jnp.asarray(times, jnp.int32), first)[1]
    angles = np.radians((times + 1) * np.float64(np.float32(0.7)))
    np.testing.assert_allclose(path.T, [2 * np.cos(angles), 2 * np.sin(angles), [5] * 3], atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"environment.drift": "rotation", "environment.features": 1}, "needs two coefficients"),
        ({"environment.input_mean_drift": "rotation"}, "input_mean_drift.kind.*starts at 0"),
        ({"environment.noise_drift": {"kind": "poisson", "law": "student_t"}}, "no mean"),
        ({"environment.outlier_scale": 3}, "there is no outlier_rate"),
        ({"environment.model": "logistic", "environment.outlier_rate": 0.1}, "draws labels"),
        ({"environment.delay": 2, "baselines.floor": {}}, "cannot go with floor"),
        ({"environment.outlier_rate": 0.1, "baselines.floor": {}}, "noise of one size"),
        ({"environment.drift.reversion": 0.1, "baselines.floor": {}}, "Gaussian jumps"),
        ({"environment.model": "softmax"}, "predicts one, where a target has 3"),
        ({"environment.model": "softmax", "model": "softmax", "loss": "log"}, "cross_entropy"),
        ({"loss": "cross_entropy"}, 'not for labels of 0 or 1. Use "log"'),
        ({"scores.accuracy": {}}, "needs labels"),
        ({"environment": ds.Recorded(x=[[1]], y=[-1]), "scores.accuracy": {}}, "0 or 1"),
        (
            {"environment": ds.Recorded(x=[[1]], y=[2]), "model": "logistic", "loss": "log"},
            "0 or 1",
        ),
        ({"regret": "interval", "loss": "huber"}, "unclipped squared loss"),
    ],
)
def test_what_makes_no_sense_is_refused(changes, message):
    with pytest.raises(ds.StudyError, match=message):
        ds.replace(ds.Simulation(), changes)
