"""Axes that move together, runs of several lengths, and the exponent of regret."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import driftswarm as ds
from driftswarm.core.means import JointMean
from driftswarm.report.files import render
from driftswarm.study.execution.times import Times
from driftswarm.study.results.estimates import growth_exponent

pytestmark = pytest.mark.usefixtures("one_device")
RATE, SCALE = "environment.drift.rate", "environment.drift.scale"
IDLE = ds.Simulation(
    environment=ds.Environment(features=2, initial_scale=0, drift=ds.PoissonDrift(rate=1.0)),
    learner=ds.Optax(learning_rate=0),
    swarm=None,
)
LENGTHS = ds.Study(
    simulation=IDLE,
    runs=6,
    sweep={"steps": [37, 300], SCALE: [0.1, 0.2]},
    together=["steps", SCALE],
)


@pytest.fixture(scope="module")
def results():
    return ds.run(LENGTHS)


def test_each_length_is_its_own_run(results):
    assert results[SCALE].dims == ("steps",)
    for steps, simulation in zip((37, 300), LENGTHS.points(), strict=True):
        point = results.sel(steps=steps, predictor="base")
        runs = [ds.simulate(simulation, ds.run_key(0, run), steps) for run in range(6)]
        curves = np.array([run.regret["base"] for run in runs], float)
        for name, time in (("regret", "time"), ("regret_by_log_time", "log_time")):
            kept = point[[name, f"{name}_se"]].dropna(time)
            assert kept[time][-1] == steps
            expected = curves[:, kept[time].values - 1]
            np.testing.assert_allclose(kept[name], expected.mean(0), 1e-4)
            np.testing.assert_allclose(kept[f"{name}_se"], expected.std(0, ddof=1) / 6**0.5, 1e-4)
        np.testing.assert_allclose(point["path_length"], [run.path_length for run in runs], 1e-5)
        assert (point["changes"] == steps).all()


@pytest.mark.usefixtures("no_report")
def test_such_a_study_goes_on_from_its_folder(results, tmp_path):
    ds.run(ds.replace(LENGTHS, {"runs": 4}), tmp_path)
    xr.testing.assert_allclose(ds.run(LENGTHS, tmp_path), results, rtol=1e-4)


@pytest.mark.usefixtures("blank_figures")
def test_its_report_names_both_paths_and_draws_the_slopes(results):
    files = render(results)
    assert {"scaling-steps.pdf", "scaling-path_length.pdf", "sweep-1.pdf"} <= set(files)
    assert "steps = 37, environment.drift.scale = 0.1" in files["report.html"].decode()
    assert r"Size of jumps & 0.1 & 0.2 \\" in files["summary.tex"].decode()
    ax = ds.plot.scaling(results, "path_length", ax=Figure().add_subplot())
    (_, fitted), slope = ax.lines, ds.exponent(results, "path_length")["exponent"].item()
    assert f"base: {slope:.2f} ± " in ax.get_legend().texts[0].get_text()
    assert np.polyfit(*np.log(fitted.get_data()), 1)[0] == pytest.approx(slope)
    assert np.isfinite(ds.plot.regret(results, Figure().add_subplot()).lines[0].get_ydata()).all()


@pytest.mark.extended
def test_exponents_cover_their_true_values():
    """Standing still under a random walk costs t in round t, and the square of a jump's size."""
    study = ds.Study(simulation=IDLE, steps=100, runs=200, sweep={RATE: [0.0, 0.05, 0.2, 1.0]})
    times = np.array([10, 16, 25, 40, 63, 100])
    middles, gains = np.sqrt(times[1:] * times[:-1]), times[1:] + times[:-1] + 1
    truths = {"time": 1 + np.polyfit(*np.log([middles, gains]), 1)[0], "changes": 1}
    studies = [ds.run(ds.replace(study, {"seed": seed})) for seed in range(100)]
    for against, truth in truths.items():
        fits = xr.concat([ds.exponent(each, against) for each in studies], "study")
        fits = fits.sel({RATE: 1.0}) if against == "time" else fits
        assert 0.87 < ((fits["low"] < truth) & (truth < fits["high"])).mean() < 1
        assert fits["exponent"].std() / fits["standard_error"].mean() == pytest.approx(1, abs=0.22)


@pytest.mark.parametrize("steps", [1000, 1001, 3000])
@pytest.mark.parametrize(("law", "power"), [(np.log, 0), (np.sqrt, 0.5), (np.positive, 1)])
def test_the_cost_of_the_first_rounds_leaves_the_exponent_alone(steps, law, power):
    times = Times(frozenset([steps, 5000])).logarithmic
    means = np.where(times <= steps, 1e3 + law(times), np.nan)
    found, _ = growth_exponent(times, steps, means, np.zeros((len(times),) * 2))
    assert found == pytest.approx(power, abs=0.01)


@given(st.sets(st.integers(1, 3000), min_size=1, max_size=4))
def test_every_kept_round_finds_its_place(lengths):
    times = Times(frozenset(lengths))
    for steps in lengths:
        recording = times.recording(steps)
        kept = np.append(np.arange(recording.every, steps, recording.every), steps)
        pairs = (kept, times.linear), (np.array(recording.marks), times.logarithmic)
        for (own, common), places in zip(pairs, times.places(recording), strict=True):
            assert own[places[places >= 0]].tolist() == common[places >= 0].tolist() == own.tolist()


@given(st.integers(0, 10**6), st.integers(1, 9))
def test_joint_means_merge_exactly(seed, cut):
    samples = np.random.default_rng(seed).normal(100, size=(10, 3))
    merged = JointMean.of(samples[:cut]).merged(JointMean.of(samples[cut:]))
    np.testing.assert_allclose(merged.covariance, np.cov(samples.T) / 10, atol=1e-12)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"together": [["steps", RATE]]}, "is not swept"),
        ({"together": [["steps"]]}, "not a list of groups"),
        ({"together": [["steps", SCALE], [SCALE, "steps"]]}, "comes twice"),
        ({"sweep": {"steps": [1, 2, 3], SCALE: [1, 2]}}, "has 3 and 2 values"),
        ({"sweep": {"steps": [10, 0.5]}}, "In the sweep, steps = 0.5"),
    ],
)
def test_bad_axes_are_refused(changes, message):
    with pytest.raises(ds.StudyError, match=message):
        ds.replace(LENGTHS, changes)


def test_an_exponent_needs_an_axis_that_moves_its_quantity(results):
    with pytest.raises(ds.StudyError, match="moves along no axis"):
        ds.exponent(results.isel(steps=0), "changes")
    by_luck = results["changes"].copy(data=[[8, 9, 10, 11, 12, 13], [9, 10, 11, 12, 13, 14]])
    with pytest.raises(ds.StudyError, match="moves along no axis"):
        ds.exponent(results.assign(changes=by_luck), "changes")
