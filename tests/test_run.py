import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import driftswarm as ds
from driftswarm.core.means import Mean
from driftswarm.study.execution import blocks, engine, job
from driftswarm.study.execution.layout import Layout
from driftswarm.study.results.estimates import Ratio
from tests.studies import LIGHT

pytestmark = pytest.mark.usefixtures("blank_figures")
AXIS = "swarm.mutation.drift_ratio"


def test_results_are_laid_out_as_documented(small_study, small_results):
    assert (
        small_results["regret"].dims
        == small_results["regret_se"].dims
        == (AXIS, "predictor", "time")
    )
    assert small_results["final_regret"].dims == (AXIS, "predictor", "run")
    assert small_results["excess_by_age"].dims == (AXIS, "predictor", "age")
    assert small_results["change_gap"].dims == small_results["diverged"].dims == (AXIS, "predictor")
    assert small_results["win_rate"].dims == small_results["win_rate_se"].dims == (AXIS,)
    assert small_results["time"][-1] == small_study.steps
    hindsight = small_results["predictor"][~small_results["deployable"]]
    assert set(hindsight.values) == {"best_member", "floor"}
    assert ds.Study.from_table(json.loads(small_results.attrs["study"])) == small_study


def test_every_run_can_be_replayed_alone(small_study, small_results):
    simulation = ds.replace(small_study.simulation, {AXIS: 3.0})
    keys = ds.run_key(small_study.seed, jnp.arange(small_study.runs))
    runs = jax.vmap(lambda key: ds.simulate(simulation, key, small_study.steps))(keys)
    point = small_results.sel({AXIS: 3.0})
    for name, regret in runs.regret.items():
        own = point.sel(predictor=name)
        np.testing.assert_allclose(own["final_regret"], regret[:, -1], rtol=1e-4)
        np.testing.assert_allclose(own["regret"], regret.mean(0), rtol=1e-4)
        np.testing.assert_allclose(own["regret_se"], stats.sem(regret), rtol=1e-3)
        gap = runs.excess[name][runs.changed].mean()
        np.testing.assert_allclose(own["change_gap"], gap, rtol=1e-4)
        changed, excess = np.asarray(runs.changed), np.asarray(runs.excess[name])
        started = changed.cumsum(1) > 0
        parts = [(excess * mask).sum(1).mean() for mask in (~started, changed, started & ~changed)]
        np.testing.assert_allclose(own["regret_split"], parts, rtol=1e-4)
    np.testing.assert_allclose(point["win_rate"], runs.wins.sum() / runs.changes.sum(), rtol=1e-6)


@pytest.mark.extended
@pytest.mark.usefixtures("one_device")
def test_the_layout_changes_nothing(small_study, small_results, monkeypatch):
    monkeypatch.setattr(blocks, "SLICE_SECONDS", 0)  # so that every state is saved and restored
    monkeypatch.setattr(engine, "_FEW_BLOCKS", 0)
    monkeypatch.setattr(engine, "_BLOCKS_PER_SLOT", 0.5)
    padded_and_sliced = Layout(width=5, groups=2, chunks=1, workers=3)
    monkeypatch.setattr(engine, "plan_layout", lambda *_: padded_and_sliced)
    played = []
    results = job.Job(small_study).compute(lambda *progress: played.append(progress))
    xr.testing.assert_allclose(results, small_results, rtol=1e-3)
    assert played == sorted(played)
    assert played[-1] == (3 * 24 * 70,) * 2


@pytest.mark.extended
@pytest.mark.usefixtures("one_device")
def test_float64_sees_the_same_world(small_study, small_results):
    double = ds.run(ds.replace(small_study, {"dtype": "float64"}))["final_regret"]
    np.testing.assert_allclose(double, small_results["final_regret"], rtol=1e-3)
    assert (double != double.astype(np.float32)).all()
    assert not jax.config.jax_enable_x64


@pytest.mark.usefixtures("one_device", "short_slices")
def test_the_same_study_in_float64_gets_programs_of_its_own():
    single, double = (
        ds.run(ds.replace(LIGHT, {"dtype": dtype}))["final_regret"]
        for dtype in ("float32", "float64")
    )
    np.testing.assert_allclose(double, single, rtol=1e-3)
    assert (double != double.astype(np.float32)).all()


def test_a_diverged_point_is_counted_and_spares_the_others(small_study, small_results):
    results = ds.run(ds.replace(small_study, {"sweep": {AXIS: [0.3, 3e38, 1.0]}}))
    good, bad = results.isel({AXIS: 0}), results.isel({AXIS: 1})
    xr.testing.assert_equal(good, small_results.sel({AXIS: 0.3}))
    assert bad["diverged"].sel(predictor="mean_member") == small_study.runs
    assert not np.isfinite(bad["regret"].sel(predictor="mean_member")[-1])
    assert np.isnan(ds.compare(bad, "mean_member", "base")["difference"])
    np.testing.assert_array_equal(*(p["final_regret"].sel(predictor="base") for p in (good, bad)))


@pytest.mark.extended
@pytest.mark.usefixtures("one_device")
def test_sweeping_shapes_and_components_and_one_run(tmp_path):
    sweep = {"learner": {"plain": ds.ERM(), "told": ds.Segment()}, "swarm.size": [0]}
    sweep |= {"baselines.new": {"told": ds.Segment()}}
    results = ds.run(ds.Study(steps=5, runs=1, sweep=sweep), out=tmp_path)
    assert results["learner"].values.tolist() == ["plain", "told"]
    # Everything built on a hindsight base is hindsight, but only at that grid point.
    assert results["hindsight"].sel(predictor="auto").values.ravel().tolist() == [False, True]
    assert not results["deployable"].any()
    assert np.isfinite(results["regret"]).all()
    assert np.isnan(results["regret_se"]).all()
    assert "nothing won" in (tmp_path / "report.html").read_text()


@pytest.mark.usefixtures("one_device", "no_report")
def test_a_users_own_learner_runs_from_a_file(tmp_path):
    class Still(ds.Learner, kind="still"):
        value: float = ds.number(0.0)

        def init(self, params):
            return params + self.value

        def params(self, state):
            return state

        def update(self, state, observation):
            return state

    (tmp_path / "study.toml").write_text(
        "steps = 5\nruns = 2\nsynthesis = {}\nswarm.size = 1\n"
        "learner = {kind = 'still', value = 2}\n"
        "environment = {initial_scale = 0, drift = {kind = 'none'}}"
    )
    study = ds.load_study(tmp_path / "study.toml")
    results = ds.run(study, out=tmp_path)
    xr.testing.assert_identical(ds.run(study, out=tmp_path), results)
    Still.update = lambda _self, state, _observation: state + 1
    with pytest.raises(ds.StudyError, match=r"your own Python code.* has changed"):
        ds.run(study, out=tmp_path)
    np.testing.assert_allclose(results["final_regret"].sel(predictor="base"), 5 * 4 * 2**2)


@pytest.mark.usefixtures("one_device", "short_slices")
def test_infinite_variance_gives_quantiles_in_place_of_means(tmp_path):
    cauchy = {"environment.drift": {"rate": 0.1, "law": ds.StudentT(degrees=1)}, "runs": 101}
    results = ds.run(ds.replace(LIGHT, cauchy), out=tmp_path)
    final, table = results["final_regret"], ds.summary(results)
    assert set(table["statistic"]) == {"median"}
    np.testing.assert_allclose(table["regret"], final.median("run"))
    np.testing.assert_allclose(table["regret_q95"], final.quantile(0.95, "run"))
    np.testing.assert_allclose(results["regret_median"][:, -1], final.median("run"))
    differences = final.sel(predictor="best_member") - final.sel(predictor="base")
    interval = stats.quantile_test(differences).confidence_interval()
    compared = ds.compare(results, "best_member", "base")
    np.testing.assert_allclose([compared["low"], compared["high"]], interval)
    assert "a mean need not exist" in (tmp_path / "report.html").read_text()


def test_compare_is_the_paired_t_interval(small_results):
    comparison = ds.compare(small_results, "hedge", "base", level=0.9)
    hedge, base = (small_results["final_regret"].sel(predictor=n) for n in ("hedge", "base"))
    interval = stats.ttest_rel(hedge, base, axis=1).confidence_interval(0.9)
    np.testing.assert_allclose([comparison["low"], comparison["high"]], interval)
    with pytest.raises(ds.StudyError, match="Did you mean 'hedge'"):
        ds.compare(small_results, "hedg", "base")


@given(seed=st.integers(0, 1000), cut=st.integers(1, 39), offset=st.sampled_from([0, 1e9]))
def test_merged_estimates_equal_those_of_the_whole(seed, cut, offset):
    samples = offset + np.random.default_rng(seed).exponential(size=(40, 3))
    mean = Mean.of(samples[:cut]).merged(Mean.of(samples[cut:]))
    np.testing.assert_allclose(mean.value, samples.mean(0))
    np.testing.assert_allclose(mean.standard_error, stats.sem(samples), rtol=1e-5)


def test_the_clustered_error_is_the_spread_of_the_ratio():
    rng = np.random.default_rng(0)
    counts = rng.poisson(20, (100, 4000)).astype(float)
    wins = rng.binomial(counts.astype(int), rng.beta(1, 1, counts.shape)).astype(float)
    ratio = Ratio.of(wins[:30], counts[:30]).merged(Ratio.of(wins[30:], counts[30:]))
    assert ratio.standard_error.mean() / ratio.value.std() == pytest.approx(1, abs=4 / 8000**0.5)


@pytest.mark.long
@pytest.mark.extended
def test_many_features_on_every_core_do_not_deadlock(tmp_path):
    # Batched LAPACK calls from as many threads as there are cores would wait on each other.
    study = "steps = 100\nruns = 64\nenvironment.features = 64\nswarm.size = 1\nlearner.ridge = 0"
    (tmp_path / "study.toml").write_text(study)
    script = (
        "import driftswarm as ds; print(int(ds.run(ds.load_study('study.toml')).diverged.sum()))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, timeout=300) == b"0\n"
    )
