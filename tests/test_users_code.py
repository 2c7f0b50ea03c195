"""Stored runs and compiled programs belong to the code that made them."""

import subprocess
import sys

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr

import driftswarm as ds
from driftswarm.study.execution import users_code
from driftswarm.study.execution.blocks import BlockState
from driftswarm.study.execution.job import Job
from driftswarm.study.execution.workers import play_slice
from tests.helpers import ROOT, assert_refused
from tests.studies import TINY

pytestmark = pytest.mark.usefixtures("one_device", "no_report", "short_slices")
GAIN = 1.0
STILL_WORLD = {"environment.initial_scale": 0, "environment.drift": "none", "steps": 128}


def gain():
    return GAIN


def learner_at(level):
    """A learner that always predicts with the coefficient `level()`."""

    class Still(ds.Learner):
        def init(self, params):
            return params, 0  # a whole number, which the first update makes a float

        def params(self, state):
            return state[0] + level()

        def update(self, state, observation):
            return state[0], state[1] + 0.5 * jnp.ones(())

    return Still()


def still(level):
    return ds.replace(TINY, STILL_WORLD | {"learner": learner_at(level)})


def regret(results):
    return float(results["final_regret"].sel(predictor="base").mean())


def total_of(array):
    return lambda: jnp.sum(array) + 0 * jnp.asarray(array)[0]


def holders(table, keys):
    """Ways for a study to depend on `table`, on a list of `keys`, or on the global `GAIN`."""
    jitted = jax.jit(total_of(table))
    scalar = jax.ShapeDtypeStruct((), jnp.float32)

    def call_back():
        return jax.pure_callback(lambda: np.float32(table.sum() * gain()), scalar)

    def by_schedule(_step):
        return jnp.asarray(table)[700]

    def by_mask(_params):
        return bool(table[700] == 1)

    def model(params, x):
        return params @ x + jax.random.normal(keys[0])

    custom = ds.CustomModel(function=model, params=jnp.zeros(1))
    return {
        "nested jit": {"learner": learner_at(jitted)},
        "callback": {"learner": learner_at(call_back)},
        "schedule": {"learner.schedule": by_schedule},
        "mask": {"learner": ds.Optax(optimizer="adamw", options={"mask": by_mask})},
        "key": {"model": custom, "environment.evaluation_inputs": 2},
        "one point": {"sweep": {"learner": {"ours": ds.Optax(), "own": learner_at(jitted)}}},
    }


def digest(changes):
    return Job(ds.replace(TINY, changes)).described["code"]


@pytest.mark.parametrize("holder", holders(None, None))
def test_one_changed_number_among_many_makes_other_code(holder):
    dtype = np.float64 if holder == "schedule" else np.float32  # of which JAX keeps a rounded copy
    table, keys = np.ones(100_000, dtype), [jax.random.key(0)]
    changes = holders(table, keys)[holder]
    before = digest(changes)
    table[700], keys[0] = 2, jax.random.key(1)
    assert digest(changes) != before


def test_large_jax_arrays_count_too():
    one, other = ({"learner": learner_at(total_of(jnp.ones(512).at[300].set(n)))} for n in (1, 2))
    assert digest(one) != digest(other)


@pytest.mark.extended
def test_a_callback_is_known_by_the_globals_that_it_reads(monkeypatch):
    changes = holders(np.ones(3), None)["callback"]
    before = digest(changes)
    assert digest(holders(np.ones(3), None)["callback"]) == before
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    assert digest(changes) != before


def every_digest():
    found = holders(np.ones(1000, np.float32), [jax.random.key(0)])
    return " ".join(map(digest, found.values()))


@pytest.mark.extended
def test_unchanged_code_is_the_same_in_a_new_process():
    script = "from tests.test_users_code import every_digest; print(every_digest())"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert printed.strip() == every_digest()


def test_changed_code_is_refused_in_its_folder_and_runs_as_changed_elsewhere(
    tmp_path, monkeypatch, compilations
):
    table = np.full(1024, 1 / 1024, np.float32)
    study = still(lambda: gain() * total_of(table)())
    first = ds.run(study, out=tmp_path / "first")
    assert regret(first) == pytest.approx(128)
    xr.testing.assert_identical(ds.run(study, out=tmp_path / "first"), first)

    more = ds.replace(study, {"runs": 4})
    for name, value in (("GAIN", 2.0), ("gain", lambda: 2.0)):
        with monkeypatch.context() as patch:
            patch.setitem(globals(), name, value)
            assert_refused(more, tmp_path / "first", r"your own Python code.* has changed")
    table *= 3
    assert_refused(more, tmp_path / "first", r"your own Python code.* has changed")
    assert regret(ds.run(study, out=tmp_path / "second")) == pytest.approx(128 * 3**2)

    # The first program is found again for other objects, and has not followed its array.
    rewritten = still(lambda: gain() * total_of(table / 3)())
    assert regret(ds.run(rewritten)) == pytest.approx(128)
    assert len(compilations) == 2


def test_a_redefined_method_makes_other_code():
    changes = {"learner": learner_at(gain)}
    before = digest(changes)
    type(changes["learner"]).params = lambda _self, state: state[0] - 1
    assert digest(changes) != before


def test_a_worker_compiles_once_though_each_time_slice_brings_new_functions(
    monkeypatch, compilations
):
    study = ds.replace(TINY, {"steps": 128, "runs": 8, "learner.optimizer": optax.sgd(0.1)})
    block, state = Job(study).engine.block(0, range(8)), BlockState()
    monkeypatch.setattr(users_code, "_THIS_PROCESS", "a worker")
    message, slices = cloudpickle.dumps(block), 0
    while not block.is_finished(state):
        state, slices = (
            play_slice(cloudpickle.loads(message), state, 0, jax.devices()[:1]),
            slices + 1,
        )
    assert (slices, len(compilations)) == (4, 1)


def test_a_worker_with_other_code_is_refused(monkeypatch):
    block = Job(still(gain)).engine.block(0, range(2))
    monkeypatch.setattr(users_code, "_THIS_PROCESS", "a worker")
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    with pytest.raises(ds.StudyError, match="something else on a worker"):
        play_slice(block, BlockState(), 0, jax.devices()[:1])
