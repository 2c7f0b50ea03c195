"""The output folder never loses anything."""

import shutil

import pytest
import xarray as xr

import driftswarm as ds
from driftswarm.study.execution import Job
from driftswarm.study.folder import Folder
from tests.helpers import assert_refused, contents


@pytest.fixture(scope="module")
def original(small_study, tmp_path_factory):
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
    monkeypatch.delattr(Job, "compute")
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


def test_more_runs_replace_our_files_and_keep_the_users(folder, small_study):
    (folder / "notes.txt").write_text("notes")
    (folder / "summary.csv").write_text("edited")
    with pytest.warns(UserWarning, match="kept as summary.edited-1.csv"):
        ds.run(ds.replace(small_study, {"runs": 48}), out=folder)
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


def test_a_file_is_not_a_folder(tmp_path, small_study):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(ds.StudyError, match="Cannot write to"):
        ds.run(small_study, out=tmp_path / "out")
