"""Every step of the engine, against the literal NumPy version on the same data and mutations."""

import functools

import jax
import numpy as np
import pytest

import driftswarm as ds
from driftswarm.backend.compiler import cpu_options
from driftswarm.backend.devices import variants_for
from driftswarm.simulation.loop import Recording, Run
from tests import oracle
from tests.helpers import DATA

STEPS = 150
MATCHED = ds.load_study(DATA / "studies" / "matched.toml").simulation
EVERYTHING = {"environment.drift.rate": 0.05, "environment.correlation": 0.6, "swarm.size": 70}
EVERYTHING |= {"synthesis.auto": ds.Auto(), "synthesis.ml_poly": ds.MLPoly()}
CASES = {
    "sparse": EVERYTHING,
    "dense": EVERYTHING
    | {"swarm.mutation": {"rate": 3.0, "scale": 0.05, "decay": 0.1}, "baselines": {}},
    "bank as base": {
        "environment.drift.rate": 0.05,
        "learner": ds.Bank(learners={"told": ds.Segment(), "plain": ds.ERM()}, rule=ds.Hedge()),
        "synthesis": {"leader": ds.Leader(), "adahedge": ds.AdaHedge()},
        "baselines": {"frozen": ds.Frozen(rounds=9), "sgd": ds.Optax(learning_rate=0.05)},
    },
    # Allora takes the log of losses near 0, which magnifies float32 rounding without bound.
    "float32": EVERYTHING | {"synthesis.allora": None},
    "many features": {
        "environment.features": 70,
        "environment.correlation": -0.4,
        "environment.drift.rate": 0.05,
        "swarm.size": 3,
        "synthesis": {"hedge": ds.Hedge()},
        "baselines": {"kalman": ds.Kalman()},
    },
}


def unit_increments(simulation, key):
    events = Run(simulation, key, Recording(STEPS)).players["base"].increments
    later = jax.lax.map(lambda done: events.after(done, 1)[0], np.arange(STEPS - 1))
    return np.concatenate([events.first()[None], later]).transpose(0, 2, 1)[:, 1:]


@pytest.mark.parametrize(
    "case",
    ["sparse", *(pytest.param(case, marks=pytest.mark.extended) for case in list(CASES)[1:])],
)
def test_every_round_agrees(case):
    assert_agrees(case, {})


@pytest.mark.extended
@pytest.mark.parametrize("case", ["sparse", "dense", "float32", "many features"])
def test_every_round_agrees_in_the_variants_for_an_accelerator(case):
    with variants_for("gpu"):  # our settings keep XLA from drawing twice, with other rounding
        assert_agrees(case, cpu_options())


@pytest.mark.long
@pytest.mark.parametrize("case", ["float32", "sparse"])
@pytest.mark.extended
def test_every_round_agrees_in_the_optimised_code_of_a_study(case, as_released):
    assert_agrees(case, as_released)


def assert_agrees(case, options):
    x64, tolerance = (False, 1e-3) if case == "float32" else (True, 1e-8)
    simulation, key = ds.replace(MATCHED, CASES[case]), jax.random.key(3)
    with jax.enable_x64(x64):
        record = ["truth", "data", "weights", "members"]
        simulate = functools.partial(ds.simulate, steps=STEPS, record=record)
        run = jax.jit(simulate, compiler_options=options)(simulation, key)
        increments = unit_increments(simulation, key)
        mutation = simulation.predictors["base"].mutation
    truth, x, y = (np.asarray(values, float) for values in (run.truth, run.x, run.y))
    changed = np.asarray(run.changed)
    if x64:
        # Draws are float32, which two programs may round apart, so take those that were used.
        offsets = np.asarray(run.members)[:, 1:] - np.asarray(run.members)[:, :1]
        before = np.concatenate([0 * offsets[:1], offsets[:-1]])
        used = (offsets - (1 - mutation.decay) * before) / float(mutation.scale)
        np.testing.assert_allclose(used, increments, atol=2e-6)
        increments = np.where(increments == 0, 0, used)
    excess, weights, members = oracle.play(simulation, truth, changed, x, y, increments)

    def assert_close(actual, expected):
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance / 100)

    assert changed.sum() > 2
    assert run.regret.keys() == excess.keys()
    np.testing.assert_allclose(run.members, members, atol=tolerance / 10)
    for name in weights:
        np.testing.assert_allclose(run.weights[name], weights[name], rtol=0, atol=tolerance)

    last_change = np.maximum.accumulate(np.where(changed, np.arange(STEPS), -(10**6)))
    at_age = (np.arange(STEPS) - last_change)[None] == ds.AGES[:, None]
    np.testing.assert_array_equal(run.age_counts, at_age.sum(1))
    assert float(run.wins) == np.sum(changed & (excess["best_member"] < excess["base"]))
    for name in excess:
        assert_close(run.excess[name], excess[name])
        assert_close(run.regret[name], np.cumsum(excess[name]))
        assert_close(run.age_totals[name], at_age @ excess[name])
