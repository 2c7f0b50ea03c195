"""The variants for an accelerator, run on a CPU. The oracle holds them too, in `test_oracle`."""

import functools
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import driftswarm as ds
from driftswarm.backend import sequences, shortcuts
from driftswarm.backend.devices import variants_for
from driftswarm.predictors.swarm.increments import Increments
from driftswarm.simulation.loop import Recording
from driftswarm.study.execution import compiled
from driftswarm.study.execution.layout import Hardware, plan_layout
from tests.studies import LIGHT

KEYS = jax.random.split(jax.random.key(0), 3)
NETWORK = {"model": ds.MLP(width=2), "learner": "optax", "environment.evaluation_inputs": 32}
SMALL = ds.replace(LIGHT.simulation, {"environment.drift.rate": 0.1, "learner": "erm"})


def on_both(function):
    found = []
    for platform in ("cpu", "gpu"):
        with variants_for(platform):
            found.append(jax.jit(function)())
    return found


@pytest.mark.parametrize(("mutants", "coefficients"), [(70, 11), (1, 1)])
def test_marks_stand_for_the_same_mutations(mutants, coefficients):
    @jax.jit
    @functools.partial(jax.vmap, in_axes=(None, 0))
    def both(key, rate):
        plan = Increments.plan(key, rate, ds.Laplace(), mutants, coefficients)
        marks, rounds = plan.marks(jnp.int32(8), 2), jnp.arange(8, 16, dtype=jnp.uint32)
        marked = jax.vmap(plan.marked)(marks[rounds // 4 - 2], rounds, rounds % 4)
        return marked, jax.lax.map(lambda done: plan.after(done, 1)[0], rounds)

    # Few hits; more than are marked at once; draws for every cell; and every cell hit.
    for chances in ([0.0, 0.01, 0.02, 0.015], [0.01, 0.2, 0.5, 1.0]):
        marked, drawn = both(KEYS[0], coefficients * np.float32(chances))
        np.testing.assert_allclose(marked, drawn, atol=1e-6)
    assert (drawn[-1, :, :, 1:] != 0).all()


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_running_totals_agree_with_numpy(platform, float64):
    rng = np.random.default_rng(0)
    terms, slots, discounts = (
        rng.normal(size=(37, 3)),
        rng.integers(6, size=37),
        rng.random((37, 2)),
    )
    start, variances, weights = rng.normal(size=(2, 3)), rng.random(37), rng.random(37)
    sums, variance, total, discounted = start, np.ones(2), 0, [start[0]]
    for row in range(37):
        sums = discounts[row, :, None] * sums + terms[row]
        variance = discounts[row] ** 2 * variance + variances[row]
        total += weights[row] * (np.mean(sums**2, 1) - variance)
        discounted.append(-0.7 * discounted[-1] + terms[row])

    @jax.jit
    def found(terms, slots, discounts, start, variances, weights):
        return (
            sequences.running_sums(start[0], terms),
            sequences.running_max(start[0, 0], terms[:, 0]),
            sequences.cumulative(terms.ravel()),
            sequences.discounted_sums(-0.7, start[0], terms),
            sequences.sums_by_slot(slots, terms, 5),
            sequences.discounted_squares(
                discounts, (start, jnp.ones(2)), terms, variances, weights
            ),
        )

    expected = (
        start[0] + terms.cumsum(0),
        np.maximum(start[0, 0], np.maximum.accumulate(terms[:, 0])),
        terms.cumsum(),
        np.array(discounted[1:]),
        np.array([terms[slots == slot].sum(0) for slot in range(5)]),
        ((sums, variance), total),
    )
    with variants_for(platform):
        actual = found(terms, slots, discounts, start, variances, weights)
    chex.assert_trees_all_close(actual, expected, rtol=1e-9)


def test_a_batch_mends_only_the_members_that_need_it(monkeypatch):
    monkeypatch.setattr(shortcuts, "_SMALLEST_GROUP", 4)
    values, calls = np.arange(64.0).reshape(4, 16), []

    def rare(value, shift):
        jax.debug.callback(calls.append, value)
        return value + shift

    def mended(value):
        return shortcuts.if_each(value % 7 == 0, -value, rare, value, 100.0)

    with variants_for("gpu"):
        found = jax.block_until_ready(jax.jit(jax.vmap(jax.vmap(mended)))(values))
    np.testing.assert_array_equal(found, np.where(values % 7 == 0, values + 100, -values))
    assert len(calls) == 16  # the 10 that need it, in groups of 8


@pytest.mark.extended
@pytest.mark.parametrize(
    "changes",
    [
        {"learner.ridge": 0.0, "environment.features": 5, "environment.correlation": 0.5},
        {"swarm.selection": "resample", "swarm.controller": "adaptive", "swarm.mutation.rate": 0.4},
        NETWORK | {"swarm.mutation.decay": 0.1, "loss": "huber"},
        {"baselines": {"filters": ds.FilterSwarm(size=2), "bank": ds.Bank()}, "swarm.size": 0},
    ],
)
def test_whole_runs_agree(changes, float64):
    simulation = ds.replace(SMALL, changes)
    ours, theirs = on_both(lambda: jax.vmap(lambda key: ds.simulate(simulation, key, 70))(KEYS))
    chex.assert_trees_all_close(ours, theirs, rtol=1e-4, atol=1e-6)


@pytest.mark.extended
def test_gradients_agree(float64):
    def regret(values):
        run = jax.vmap(lambda key: ds.simulate(ds.replace(SMALL, values), key, 70))(KEYS)
        return run.regret["hedge"][:, -1].sum()

    values = {"swarm.mutation.scale": 0.1, "learner.ridge": 0.5, "environment.correlation": 0.0}
    ours, theirs = on_both(lambda: jax.grad(regret)(values))
    chex.assert_trees_all_close(ours, theirs, rtol=1e-5)
    assert all(slope != 0 for slope in ours.values())


@pytest.mark.extended
@pytest.mark.usefixtures("one_device")
def test_a_study_agrees(monkeypatch):
    study = ds.Study(simulation=SMALL, steps=70, runs=4, sweep={"learner.ridge": [0.1, 1.0]})
    on_the_cpu = ds.run(study)
    monkeypatch.setattr(compiled, "variants_for", lambda _: variants_for("gpu"))
    monkeypatch.setattr("driftswarm.study.execution.blocks.PROGRAMS", compiled.ProgramCache())
    for name, found in ds.run(study).data_vars.items():
        np.testing.assert_allclose(found, on_the_cpu[name], rtol=1e-3, atol=1e-3, err_msg=name)


@pytest.mark.extended
@pytest.mark.any_device
def test_the_variant_is_chosen_when_a_program_is_lowered():
    traced = jax.jit(jax.vmap(lambda key: ds.simulate(SMALL, key, 70))).trace(KEYS)
    cpu, gpu = (traced.lower(lowering_platforms=(each,)).as_text() for each in ("cpu", "cuda"))
    # A scatter adds floats in any order on a GPU, so its totals would not repeat.
    float_sum = r'"stablehlo\.scatter".*\n.*\n.*stablehlo\.add .*f32'
    assert re.search(float_sum, cpu)
    assert not re.search(float_sum, gpu)


def test_a_call_on_few_runs_is_short_though_it_does_little_arithmetic():
    card = Hardware("gpu", "card", memory=2**35, sharing=2, slots=2, lanes=1)
    recording = Recording(10**9, every=10**7)
    layout = plan_layout(LIGHT.simulation, recording, 4, card, 1, 1)
    assert layout.groups * layout.chunks * recording.chunk * 20e-6 < 1  # seconds, at 10 launches


def test_a_shortcut_and_its_plain_form_may_put_a_batch_on_other_axes():
    def running(values):  # whose batch comes out second
        return jax.lax.scan(lambda total, value: (total + value,) * 2, 0.0, values)[1]

    summed = jax.jit(jax.vmap(shortcuts.shortcut(jnp.cumsum, running)))
    values = np.arange(9.0).reshape(3, 3)
    for found in jax.jvp(summed, (values,), (values,)):
        np.testing.assert_array_equal(found, values.cumsum(1))


@pytest.mark.extended
@pytest.mark.any_device
def test_a_batch_of_runs_is_differentiated_after_it_was_traced():
    def regrets(scale, keys):
        changed = ds.replace(SMALL, {"swarm.mutation.scale": scale})
        return jax.vmap(lambda key: ds.simulate(changed, key, 3).regret["hedge"])(keys)

    _, slopes = jax.jvp(lambda scale: jax.jit(regrets)(scale, KEYS), (0.1,), (1.0,))
    differences = (jax.jit(regrets)(0.101, KEYS) - jax.jit(regrets)(0.099, KEYS)) / 0.002
    np.testing.assert_allclose(slopes, differences, atol=5e-3)
