"""What docs/beyond.md claims, on fewer runs."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import driftswarm as ds
from benchmarks import filters

pytestmark = [pytest.mark.long, pytest.mark.exhaustive]
UNTOLD = {"untold": ds.FilterSwarm()}


def assert_below(first, second):
    """By three standard errors of the paired difference."""
    gaps = np.asarray(second - first)
    assert gaps.mean() > 3 * gaps.std(ddof=1) / np.sqrt(len(gaps))


@pytest.mark.parametrize(
    ("world", "saving"), list(zip(filters.WORLDS, (0.25, 0.5, 0.1), strict=True))
)
def test_untold_it_beats_tuned_optimisers(world, saving):
    regret = filters.against_gradients(world, 48)
    for name in filters.RIVALS:
        assert_below(regret["untold"], (1 - saving) * regret[name])


@pytest.mark.parametrize(("turns", "least"), [(True, 0.86), (False, 0.785)])
def test_its_accuracy_in_the_worlds_of_bone(turns, least):
    assert_below(least, filters.bone(turns, 4000))


@pytest.mark.skipif("DRIFTSWARM_SHARED" not in os.environ, reason="other people's data")
def test_its_accuracy_on_electricity():
    assert filters.on_file(Path(os.environ["DRIFTSWARM_SHARED"]) / "streams" / "elec.csv") > 0.92


def test_wild_targets_cost_little_and_jumps_are_still_followed():
    rivals = UNTOLD | {"kalman": ds.Kalman()}
    clean, wild = (
        filters.regrets(filters.world(0.01, 0.3, outlier_rate=rate), rivals, 1000, 128)
        for rate in (0.0, 0.05)
    )
    assert_below(wild["untold"], 1.5 * clean["untold"])
    assert_below(wild["untold"], 0.5 * wild["kalman"])


@pytest.mark.parametrize("moving", ["noise_drift", "input_mean_drift", "input_scale_drift"])
def test_changing_noise_or_inputs_do_not_mislead_it(moving):
    drift = ds.PoissonDrift(rate=0.01, reversion=1.0, scale=0.8)
    changes = filters.world(0.01, 0.3, **{moving: drift})
    regret = filters.regrets(changes, UNTOLD | {"kalman": ds.Kalman()}, 1000, 128)
    assert_below(regret["untold"], regret["kalman"])


@pytest.mark.parametrize(("signal", "scale"), [(1, 0.02), (0.003, 0)])
def test_on_a_weak_signal_it_pays_little_more_than_for_learning_the_prior(signal, scale):
    regret = filters.weak_signal(signal, scale, 32)
    assert_below(regret["true"], regret["learning the prior"])
    assert_below(regret["untold"], regret["learning the prior"] + 15)


@pytest.mark.parametrize(
    ("world", "delay"), [((0.01, 0.3), 0), ((0.003, 1.0), 0), ((1.0, 0.03), 20), ((0.0, 0.3), 0)]
)
def test_its_intervals_cover_and_score_nearly_as_well_as_the_true_filters(world, delay):
    rivals = UNTOLD | {
        "kalman": ds.Kalman(process_variance=world[0] * world[1] ** 2),
        "sgd_": ds.Optax(),
    }
    changes = filters.world(*world, delay=delay) | {"scores": {"coverage": {}, "log_score": {}}}
    scores = ds.run(filters.study(changes, rivals, 1000, 64))["scores"]
    assert 0.88 < scores.sel(predictor="untold", score="coverage").mean() < 0.92
    assert scores.sel(predictor="sgd_").isnull().all()
    own, true = (scores.sel(predictor=name, score="log_score") for name in ("untold", "kalman"))
    blind = delay / 1000 * np.log(10)  # until a target comes, its intervals are ten times as wide
    assert own.median() < true.median() + 0.05 + blind


@pytest.mark.parametrize(
    "learner", [ds.FilterSwarm(), ds.FilterSwarm(rate=0.01, scale=0.3, noise=0.3)]
)
def test_its_chance_of_a_change_is_calibrated_and_beats_the_base_rate(learner):
    simulation = ds.Simulation(learner=learner, swarm=None)
    play = jax.jit(
        jax.vmap(lambda key: ds.simulate(simulation, key, 2000, record="change_chances"))
    )
    runs = play(ds.run_key(0, jnp.arange(64)))
    said = np.asarray(runs.change_chances["base"])[:, 100:].clip(1e-6, 1 - 1e-6)
    came = np.lib.stride_tricks.sliding_window_view(runs.changed, 8, 1).any(-1)[:, 92:-1]
    own, base = (-np.log(np.where(came, each, 1 - each)).mean(1) for each in (said, came.mean()))
    assert_below(own, 0.8 * base)
    for low, high in ((0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1)):
        inside = (low < said) & (said <= high)
        assert came[inside].mean() == pytest.approx(said[inside].mean(), abs=0.1)


def test_features_that_are_trained_through_it_beat_fixed_ones_on_fresh_runs():
    errors = filters.learned_features(60, 64)
    assert_below(errors["learned"], 0.5 * errors["fixed"])
    assert_below(errors["learned"], errors["inputs"])
