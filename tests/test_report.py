import io
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import driftswarm as ds
from driftswarm.report.files import render
from driftswarm.report.terminal import print_summary
from driftswarm.report.verdict import verdict
from driftswarm.study.execution.job import Job

AXIS = "swarm.mutation.drift_ratio"


def with_means(results, noise=0.01, **means):
    """One grid point of `results`, with the final regrets rigged."""
    point = results.isel({AXIS: 0}).copy(deep=True)
    levels = np.array([means.get(name, 100.0) for name in point["predictor"].values])
    jitter = noise * np.random.default_rng(0).standard_normal(point["final_regret"].shape)
    point["final_regret"].values[:] = levels[:, None] + jitter - jitter.mean(1, keepdims=True)
    return point


def test_hindsight_never_wins(small_results):
    rigged = with_means(small_results, floor=1, best_member=2, hedge=40, kalman=50)
    won, swarm = verdict(rigged)
    assert "hedge won" in won
    assert re.search(r"60\.0+ less regret than base.* 10\.0+ less regret than kalman", swarm)


def test_a_baseline_that_beats_the_swarm_is_said_to(small_results):
    won, swarm = verdict(with_means(small_results, hedge=40, forgetting=30))
    assert "forgetting won" in won
    assert "more regret than forgetting" in swarm


def test_a_lead_within_the_noise_is_no_win(small_results):
    sentence = verdict(with_means(small_results, noise=5, hedge=40, kalman=40.1))[0]
    assert "hedge cannot be told apart from kalman" in sentence


def test_paired_medians_decide_who_won(small_results):
    point = with_means(small_results).assign_attrs(statistic="median")
    point["final_regret"].loc["kalman"] = np.arange(24.0)
    point["final_regret"].loc["hedge"] = np.arange(24.0) - 0.1 + 30 * (np.arange(24) < 3)
    assert point["final_regret"].sel(predictor="hedge").median() > 11.5
    assert "hedge won" in verdict(point)[0]


def test_a_heat_map_shows_a_predictor_that_its_axes_affect(small_results):
    plane = small_results.isel({AXIS: [0, 0, 0]}).assign_coords({AXIS: [1, 2, 3]})
    per_point = [name for name, each in plane.data_vars.items() if AXIS in each.dims]
    plane = plane[per_point].expand_dims(other=[1, 2]).copy(deep=True)
    plane["final_regret"].loc[{"predictor": "hedge", "other": 2}] *= 2
    plane["final_regret"].loc[{"predictor": "kalman", "other": 2, AXIS: 3}] *= 2
    ax = ds.plot.heatmap(plane, ax=Figure().add_subplot())
    assert ax.images[0].colorbar.ax.get_ylabel() == "Mean final regret of kalman"


def test_a_random_walk_has_no_recovery_to_draw(small_study):
    walk = ds.replace(small_study, {"environment.drift.rate": 1.0})
    ax = ds.plot.recovery(ds.run(walk), ax=Figure().add_subplot())
    assert not ax.lines
    assert "nothing recovers" in ax.texts[0].get_text()


def test_rounding_is_no_win(small_study):
    results = ds.run(ds.replace(small_study, {"sweep": {AXIS: [0.0, 1.0, 2.0]}})).sel({AXIS: 0})
    assert ds.compare(results, "hedge", "base")["difference"] == 0
    assert "about the same regret as base" in verdict(results)[-1]


@pytest.mark.parametrize("name", ["regret", "sweep", "recovery"])
def test_one_predictor_can_be_plotted_alone(small_results, name):
    ax = getattr(ds.plot, name)(small_results.sel(predictor="hedge"), ax=Figure().add_subplot())
    assert [line.get_label() for line in ax.lines] == ["hedge"]


def test_divergence_is_shown(small_results, capsys):
    point = with_means(small_results, hedge=1, kalman=50)
    point["final_regret"].loc["hedge", 3] = np.inf
    point["diverged"].loc["hedge"] = 1
    print_summary(point)
    printed = capsys.readouterr().out
    assert re.search(r"hedge +none.*1 diverged", printed)
    assert "kalman won" in printed


@pytest.mark.parametrize("name", ["regret", "sweep", "recovery"])
def test_figures_draw_the_data_and_mark_hindsight(small_results, name):
    ax = Figure().add_subplot()
    assert getattr(ds.plot, name)(small_results, ax=ax) is ax
    lines = {line.get_label(): line for line in ax.lines}
    dashed = {label for label, line in lines.items() if line.get_linestyle() == "--"}
    assert dashed == {"floor (hindsight)", "best_member (hindsight)"}
    hedge = small_results.sel(predictor="hedge")
    expected = {
        "regret": hedge["regret"][1],
        "sweep": hedge["regret"][:, -1],
        "recovery": hedge["excess_by_age"][1],
    }[name]
    drawn = lines["hedge"].get_ydata()
    assert len(drawn) >= 3
    np.testing.assert_allclose(drawn, expected[: len(drawn)], rtol=1e-12)


def test_names_stay_text_and_the_page_stands_alone(small_results, capsys):
    names = {"kalman": "=1+1", "forgetting": r"<b>$\x$[/b]"}
    renamed = [names.get(name, name) for name in small_results["predictor"].values]
    results = small_results.assign_coords(predictor=renamed)
    files = render(results)
    page = files["report.html"].decode()
    assert "<b>" not in page
    assert "&lt;b&gt;" in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}

    table = pd.read_csv(io.BytesIO(files["summary.csv"]))
    assert "'=1+1" in set(table["predictor"])
    np.testing.assert_allclose(table["regret"], results["regret"][..., -1].values.ravel())
    print_summary(results)
    assert names["forgetting"] in capsys.readouterr().out


def test_the_curves_show_the_point_that_the_verdict_quotes(small_results):
    results = small_results.copy(deep=True)
    results["final_regret"].loc[{"predictor": "hedge", AXIS: 3.0}] *= 0.01
    assert f"({AXIS} = 3)" in verdict(results)[-1]
    for plot in (ds.plot.regret, ds.plot.recovery, ds.plot.scaling):
        assert plot(results, ax=Figure().add_subplot()).get_title("left") == "Drift ratio = 3"


@pytest.mark.parametrize("name", ["regret", "sweep", "recovery", "scaling"])
def test_the_mean_member_has_no_say_in_the_scale(small_results, name):
    results = small_results.copy(deep=True)
    for each in ("regret", "regret_by_log_time", "final_regret", "excess_by_age"):
        results[each].loc[{"predictor": "mean_member"}] *= 1e6
    plot = getattr(ds.plot, name)
    ax = plot(results, ax=Figure().add_subplot())
    others = plot(results.drop_sel(predictor="mean_member"), ax=Figure().add_subplot())
    assert ax.get_yscale() == others.get_yscale()
    assert ax.get_ylim()[1] < 1.2 * others.get_ylim()[1]
    (label,) = (t.get_text() for t in ax.get_legend().texts if "mean member" in t.get_text())
    assert label.endswith("off the scale")


def test_the_latex_table_has_the_best_deployable_in_bold(small_results):
    table = ds.latex(with_means(small_results, noise=1, floor=1, kalman=50))
    assert re.findall(r"(.*) & \\textbf\{(\S+)", table) == [("kalman", "50.00")]
    assert "floor (hindsight) & 1.00 $\\pm$ 0." in table


def test_the_summary_of_the_built_in_study_fits_one_screen(capsys):
    results = Job(ds.load_study()).placeholder().copy(deep=True)
    spread = np.random.default_rng(0).normal(size=results["final_regret"].shape) / 1e3
    results["final_regret"].values[:] = spread + 1000 - 100 * np.arange(9)[:, None]
    print_summary(results)
    lines = capsys.readouterr().out.splitlines()
    assert "6 more grid point(s) are in summary.csv" in lines
    assert sum(max(1, -(-len(line) // 100)) for line in lines) < 24
