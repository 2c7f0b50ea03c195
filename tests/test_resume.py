"""No finished work is lost or done twice, whatever stops a study."""

import errno
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import xarray as xr

import driftswarm as ds
from driftswarm.report.verdict import verdict
from driftswarm.study.execution import compiled, engine, job
from driftswarm.study.execution.checkpoints import Checkpoints
from driftswarm.study.execution.layout import Layout
from driftswarm.study.results.folder import Folder
from tests.helpers import assert_refused
from tests.studies import LIGHT, LIGHT_FILE

pytestmark = pytest.mark.usefixtures("one_device", "no_report")
# The command itself, but with slices so short that a small study has many.
QUICK_SLICES = (
    "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"  # if it was ignored
    "from driftswarm.study.execution import blocks, layout; from driftswarm.cli import main;"
    # Each slice is one short call, so that however fast the machine is, there are hundreds.
    "blocks.SLICE_SECONDS, blocks._MOST_GROWTH = 0, 1; layout._WORK_PER_CALL[True] = 10**5; main()"
)


@pytest.fixture
def study(short_slices):
    return LIGHT


def stored_blocks(folder):
    return sorted(folder.glob(".driftswarm/blocks-*/*.block"))


def fill_the_disk(study, folder, after, monkeypatch):
    writes = iter(range(after))

    def fsync(_descriptor):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match=r"No space left.*goes on from there"):
            ds.run(study, out=folder)


@pytest.mark.parametrize("writes", [0, 1, 4, 13, 14])
def test_a_full_disk_loses_nothing(study, tmp_path, computed, monkeypatch, writes):
    whole = ds.run(study)
    fill_the_disk(study, tmp_path, writes, monkeypatch)
    computed.clear()
    xr.testing.assert_identical(ds.run(study, out=tmp_path), whole)
    # The first write marks the folder, and each of the next twelve holds one time slice.
    assert len(computed) == 12 - np.clip(writes - 1, 0, 12)
    assert not stored_blocks(tmp_path)


def test_damaged_blocks_alone_are_recomputed(study, tmp_path, computed, monkeypatch):
    whole = ds.run(study)
    fill_the_disk(study, tmp_path, 13, monkeypatch)
    cut, flipped, misplaced, sound, *_ = stored_blocks(tmp_path)
    content = flipped.read_bytes()
    cut.write_bytes(content[:100])
    flipped.write_bytes(content[:900] + bytes([content[900] ^ 1]) + content[901:])
    misplaced.write_bytes(sound.read_bytes())
    (cut.parent / "study.json").write_text("{")
    computed.clear()
    xr.testing.assert_identical(ds.run(study, out=tmp_path), whole)
    assert sum(computed) == 3 * 4 * 128


def test_an_unfinished_study_is_protected_and_moves_to_another_layout(
    study, tmp_path, computed, monkeypatch
):
    whole = ds.run(study)
    fill_the_disk(study, tmp_path, 9, monkeypatch)
    assert_refused(ds.replace(study, {"seed": 1}), tmp_path, "unfinished: seed is 0 there")
    assert_refused(ds.replace(study, {"runs": 2}), tmp_path, "would discard")
    monkeypatch.setattr(engine, "plan_layout", lambda *_: Layout(1, 3, chunks=9, workers=1))
    xr.testing.assert_allclose(ds.run(study, out=tmp_path), whole, rtol=1e-4)


def test_a_state_of_the_same_size_but_another_meaning_is_not_restored(
    study, tmp_path, computed, monkeypatch
):
    whole = ds.run(study)
    with monkeypatch.context() as patch:
        saved = compiled.Compiled.saved

        def as_another_version(program, progress):
            form, *leaves = saved(program, progress)
            return form[::-1].copy(), *(leaf[::-1].copy() for leaf in leaves)

        patch.setattr(compiled.Compiled, "saved", as_another_version)
        fill_the_disk(study, tmp_path, 2, monkeypatch)
    assert stored_blocks(tmp_path)
    xr.testing.assert_identical(ds.run(study, out=tmp_path), whole)


@pytest.mark.parametrize(("first", "degrees"), [(1, 5), (7, 1)])
def test_more_runs_need_only_the_results_and_the_new_runs(
    study, tmp_path, computed, first, degrees
):
    study = ds.replace(study, {"environment.drift.law": ds.StudentT(degrees=degrees)})
    whole = ds.run(study)
    ds.run(ds.replace(study, {"runs": first}), out=tmp_path)
    computed.clear()
    xr.testing.assert_allclose(ds.run(study, out=tmp_path), whole, rtol=1e-5)
    assert sum(computed) == (24 - first) * 128


def test_a_target_stops_the_study_and_a_tighter_one_goes_on(study, tmp_path, computed):
    study = ds.replace(study, {"standard_error": 8, "runs": None})
    loose = ds.run(study, out=tmp_path)
    reached = ds.summary(loose)["regret_se"].max()
    computed.clear()
    tight = ds.run(ds.replace(study, {"standard_error": 0.7 * reached}), out=tmp_path)
    assert 0.5 * reached < ds.summary(tight)["regret_se"].max() <= 0.7 * reached <= 0.7 * 8
    assert sum(computed) == (tight.sizes["run"] - loose.sizes["run"]) * 128
    assert "was met" in verdict(tight)[-1]
    capped = ds.run(ds.replace(study, {"standard_error": 1e-6, "runs": 20}))
    assert capped.sizes["run"] == 20
    assert "not met" in verdict(capped)[-1]


@pytest.mark.long
@pytest.mark.extended
def test_really_killing_one_long_run_loses_nothing(tmp_path):
    (tmp_path / "long.toml").write_text(f"steps = 600_000\nruns = 1\n{LIGHT_FILE}")
    study, out = ds.load_study(tmp_path / "long.toml"), tmp_path / "results"
    arguments = [sys.executable, "-c", QUICK_SLICES, "run", "long.toml"]
    planned = job.Job(study)
    checkpoints = Checkpoints(Folder(out), planned.described)
    chunk = 0
    for stop, code in ((signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGKILL, -9)):
        with subprocess.Popen(
            arguments, cwd=tmp_path, stderr=subprocess.PIPE, text=True
        ) as process:
            try:
                while (
                    now := checkpoints.load(0, range(1), planned.engine.made_up).chunk
                ) < chunk + 300:
                    assert now >= chunk
                    assert process.poll() is None
                    time.sleep(0.005)
                chunk = now
                process.send_signal(stop)
                assert "Traceback" not in process.communicate(timeout=60)[1]
            finally:
                process.kill()
        assert process.returncode == code
    xr.testing.assert_identical(ds.run(study, out=out), ds.run(study))
