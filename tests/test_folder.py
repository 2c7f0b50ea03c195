"""The output folder never loses anything."""

import errno
import os
import shutil

import filelock
import pytest
import xarray as xr

import driftswarm as ds
from driftswarm.study.execution.engine import Engine
from driftswarm.study.results import netcdf
from driftswarm.study.results.folder import Folder
from tests.helpers import assert_refused, contents
from tests.studies import LIGHT, TINY, report

pytestmark = pytest.mark.usefixtures("blank_figures")


@pytest.fixture(scope="module")
def original(small_study, tmp_path_factory, blank_figures):
    folder = tmp_path_factory.mktemp("original")
    ds.run(small_study, out=folder)
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "out")


def test_plain_xarray_opens_the_results(folder, small_results):
    xr.testing.assert_identical(xr.load_dataset(folder / "results.nc"), small_results)


def test_a_finished_study_is_loaded_and_missing_files_are_redrawn(
    folder, small_study, small_results, monkeypatch
):
    monkeypatch.delattr(Engine, "outcome")
    before = contents(folder)
    (folder / "report.html").unlink()
    xr.testing.assert_identical(ds.run(small_study, out=folder), small_results)
    checksums = {folder / ".driftswarm" / "written.json": None}
    assert contents(folder) | checksums == before | checksums


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "seed is 0 there, and 1 here"),
        ({"learner.ridge": 0.2}, "learner.ridge is 0.1 there"),
        ({"sweep": {}}, "different study"),
        ({"runs": 3}, "would discard"),
    ],
)
def test_another_study_is_refused(folder, small_study, changes, message):
    assert_refused(ds.replace(small_study, changes), folder, message)


@pytest.mark.parametrize("name", ["results.nc", "summary.csv", "report.html", "sweep-1.pdf"])
def test_a_users_file_is_never_overwritten(tmp_path, small_study, name):
    (tmp_path / name).write_text("mine")
    assert_refused(small_study, tmp_path, name)


def test_foreign_and_future_datasets_are_refused(folder, small_study, small_results):
    small_results.drop_attrs().to_netcdf(folder / "results.nc")
    assert_refused(small_study, folder, "not driftswarm's")
    small_results.drop_vars("final_regret").to_netcdf(folder / "results.nc")
    assert_refused(small_study, folder, "is damaged")
    small_results.assign_attrs(format_version=99).to_netcdf(folder / "results.nc")
    assert_refused(small_study, folder, "format version 99")


def test_changed_results_are_not_built_on(folder, small_study, small_results):
    small_results.assign(final_regret=2 * small_results["final_regret"]).to_netcdf(
        folder / "results.nc"
    )
    assert_refused(small_study, folder, "is damaged, or has been edited")


@pytest.mark.usefixtures("one_device", "short_slices")
def test_more_runs_replace_our_files_and_keep_the_users(tmp_path):
    folder = tmp_path / "out"
    ds.run(LIGHT, out=folder)
    (folder / "notes.txt").write_text("notes")
    (folder / "summary.csv").write_text("edited")
    with pytest.warns(UserWarning, match="kept as summary.edited-1.csv"):
        ds.run(ds.replace(LIGHT, {"runs": 48}), out=folder)
    assert (folder / "notes.txt").read_text() == "notes"
    assert [file.read_text() for file in folder.glob("*edited*")] == ["edited"]
    assert "48 runs" in (folder / "report.html").read_text()


def test_deleting_the_results_allows_a_fresh_run(folder, small_study):
    (folder / "results.nc").unlink()
    assert ds.run(ds.replace(small_study, {"seed": 1}), out=folder).sizes["run"] == small_study.runs
    assert not list(folder.glob("*edited*"))


def test_a_folder_in_use_is_refused(tmp_path, small_study):
    with Folder(tmp_path).claimed():
        assert_refused(small_study, tmp_path, "Another run is writing")


@pytest.mark.parametrize("failure", [errno.ENOLCK, errno.EOPNOTSUPP, None])
def test_a_file_system_with_no_locks_is_named(tmp_path, small_study, monkeypatch, failure):
    def acquire(*_, **__):
        raise OSError(failure, os.strerror(failure)) if failure else NotImplementedError

    monkeypatch.setattr(filelock.FileLock, "acquire", acquire)
    with pytest.raises(ds.StudyError, match=r"has no file locks \(flock\)"):
        ds.run(small_study, out=tmp_path)


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("part", ["number", "name", "study"])
def test_a_flipped_bit_is_refused_by_run_and_report(
    folder, small_study, small_results, part, alone
):
    number = small_results["final_regret"].values[0, 0].tobytes()
    sought = {"number": number, "name": b"forgetting", "study": b'"seed": 0'}[part]
    content = bytearray((folder / "results.nc").read_bytes())
    content[content.rindex(sought)] ^= 1
    (folder / "results.nc").write_bytes(content)
    if alone:
        shutil.rmtree(folder / ".driftswarm")
    assert_refused(small_study, folder, "is damaged")
    with pytest.raises(ds.StudyError, match="is damaged"):
        report(folder)


def test_the_results_alone_are_enough_and_are_read_once(
    original, tmp_path, small_study, small_results, monkeypatch
):
    shutil.copy(original / "results.nc", tmp_path)
    read = []
    monkeypatch.setattr(
        "driftswarm.study.results.folder.decoded",
        lambda *given: read.append(given) or netcdf.decoded(*given),
    )
    xr.testing.assert_identical(ds.run(small_study, out=tmp_path), small_results)
    assert len(read) == 1
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"synthesis.a/b": ds.Hedge(), "sweep": {"synthesis.a/b.learning_rate": [1, 2]}}, "a/b"),
        ({"sweep": {"environment.noise": [0.5, 10**30]}}, "environment.noise"),
    ],
)
def test_what_cannot_be_stored_is_found_before_any_work(tmp_path, monkeypatch, changes, cause):
    monkeypatch.delattr(Engine, "block")
    study = ds.replace(TINY, changes)
    assert_refused(study, tmp_path, f"could not be stored: .*{cause}")
    with pytest.raises(ds.StudyError, match="could not be stored"):
        ds.dry_run(study)


def test_what_cannot_be_drawn_is_found_before_any_work(tmp_path, monkeypatch):
    monkeypatch.delattr(Engine, "block")
    monkeypatch.setattr("driftswarm.report.files.render", lambda _results: 1 / 0)
    assert_refused(ds.replace(TINY, {"baselines.$": ds.Optax()}), tmp_path, "division by zero")


def test_a_file_is_not_a_folder(tmp_path, small_study):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(ds.StudyError, match="Cannot write to"):
        ds.run(small_study, out=tmp_path / "out")
