"""What a release stored opens, and goes on, in every later version."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import driftswarm as ds
from driftswarm.study.execution.job import Job
from driftswarm.study.results.folder import Folder
from driftswarm.study.results.identity import difference
from tests.helpers import DATA, assert_refused, contents
from tests.studies import LIGHT, report

pytestmark = pytest.mark.usefixtures("one_device", "blank_figures")
RELEASED = DATA / "released"


@pytest.fixture
def study():
    return ds.load_study(RELEASED / "study.toml")


@pytest.fixture
def stored():
    return xr.load_dataset(RELEASED / "finished" / "results.nc")


@pytest.fixture
def finished(tmp_path):
    return shutil.copytree(RELEASED / "finished", tmp_path / "out")


def test_run_and_report_give_the_stored_values(study, stored, finished, computed):
    xr.testing.assert_identical(ds.run(study, out=finished), stored)
    assert not computed
    (finished / "summary.csv").unlink()
    assert "the mean of 64 runs" in report(finished)
    then, now = (
        pd.read_csv(folder / "summary.csv") for folder in (RELEASED / "finished", finished)
    )
    pd.testing.assert_frame_equal(now[then.columns], then, rtol=1e-12)


@pytest.mark.usefixtures("no_report")
def test_raising_runs_keeps_the_stored_ones(study, stored, finished, computed):
    results = ds.run(ds.replace(study, {"runs": 66}), out=finished)
    final = results["final_regret"]
    xr.testing.assert_equal(final.isel(run=slice(64)), stored["final_regret"])
    assert sum(computed) == 2 * 2 * study.steps
    np.testing.assert_allclose(results["regret"][..., -1], final.mean("run"))


def test_released_results_are_refused_once_damaged(finished, stored):
    content = bytearray((finished / "results.nc").read_bytes())
    content[content.index(stored["final_regret"].values[0, 1].tobytes())] ^= 1
    (finished / "results.nc").write_bytes(content)
    before = contents(finished)
    with pytest.raises(ds.StudyError, match="is damaged"):
        report(finished)
    assert contents(finished) == before


@pytest.mark.usefixtures("no_report", "short_slices")
def test_an_unfinished_study_keeps_its_finished_runs(tmp_path, computed):
    """The release had finished runs 0 to 3, and played half of runs 4 to 7."""
    folder = shutil.copytree(RELEASED / "unfinished", tmp_path / "out")
    assert_refused(ds.replace(LIGHT, {"seed": 1}), folder, "unfinished: seed is 0 there")
    results = ds.run(LIGHT, out=folder)
    assert len(computed) == 5 * 2  # the half that was under way is played again
    assert not list(folder.glob(".driftswarm/blocks-*"))
    assert np.isnan(results["controls"]).all("control").values.tolist() == [True] * 4 + [False] * 20
    fresh = ds.run(LIGHT)
    assert np.isnan(results["path_length"]).values.tolist() == [True] * 4 + [False] * 20
    assert np.isnan(results["regret_exponent"]).all()
    stored = list(xr.load_dataset(RELEASED / "finished" / "results.nc").data_vars)
    xr.testing.assert_allclose(results[stored], fresh[stored], rtol=1e-3)


@pytest.mark.extended
@pytest.mark.usefixtures("no_report")
def test_runs_of_the_released_filter_swarm_are_given_back_but_not_mixed_with_new_ones(tmp_path):
    simulation = ds.Simulation(learner=ds.FilterSwarm(size=2), swarm=None)
    study, folder = ds.Study(simulation=simulation, steps=8, runs=2), Folder(tmp_path)
    results = ds.run(study, out=tmp_path)
    del results.attrs["filters"]
    folder.store(results, [])
    xr.testing.assert_equal(ds.run(study, out=tmp_path), results)
    assert_refused(ds.replace(study, {"runs": 3}), tmp_path, "filters of version 0.1")


SWEPT = ds.Study(
    simulation=ds.Simulation(baselines={"other": ds.ERM(discount=0.9)}, loss=ds.Squared(bound=9)),
    sweep={"learner": {"plain": ds.ERM(), "strong": ds.ERM(ridge=5)}},
)


@pytest.mark.parametrize(
    ("place", "is_same"),
    [
        (["seed"], True),
        (["environment", "noise"], True),
        (["environment", "drift", "law"], True),
        (["swarm"], True),
        (["baselines", "other", "ridge"], True),
        (["sweep", "learner", 0, "ridge"], True),
        (["sweep", "learner", 1, "ridge"], False),
        (["baselines", "other", "discount"], False),
        (["baselines", "other"], False),
        (["synthesis", "auto"], False),
        (["loss", "bound"], False),
    ],
)
def test_a_setting_that_one_version_does_not_write_has_its_default(place, is_same):
    whole, lacking = SWEPT.to_table(), SWEPT.to_table()
    table = lacking
    for key in place[:-1]:
        table = table[key]
    del table[place[-1]]
    both = [{"study": json.dumps(each)} for each in (whole, lacking)]
    assert (difference(*both) is None) == (difference(*both[::-1]) is None) == is_same


def test_static_regret_that_the_release_stored_is_against_the_first_truth():
    usual, first = (
        Job(ds.replace(LIGHT, {"regret": ds.StaticRegret(comparator=each)})).described
        for each in (None, "first_truth")
    )
    released = {"study": usual["study"]}
    assert difference(released, first) is None
    assert (
        difference(released, usual) == "regret.comparator is first_truth there, and hindsight here"
    )
