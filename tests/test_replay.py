"""Replays of generated streams, which share one shape so as to compile once, and of real ones."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import signal

import driftswarm as ds
from benchmarks.streams import public_streams
from driftswarm.judging.verdict import effect
from driftswarm.report.files import as_csv
from driftswarm.streams.example import CHANGE_POINTS, example_stream
from tests.helpers import Last, contents
from tests.streams import FEATURES, losses, still, stores

pytestmark = pytest.mark.long


def forecasts(data, **options):
    return ds.replay(data, "y", **options).predictions.drop(columns=["row", "target", "scored"])


@pytest.mark.parametrize(
    ("lags", "gain"), [(None, 2), pytest.param(0, 3, marks=pytest.mark.extended)]
)
def test_jumps_are_found_and_the_filter_swarm_helps(lags, gain):
    found = ds.replay(example_stream(), "y", lags=lags)
    assert (found.verdict.outcome, found.verdict.use) == ("helps", "filter_swarm")
    assert losses(found)["filter_swarm"] < losses(found)["swarm"] < losses(found)["base"] / gain
    np.testing.assert_allclose(found.change_points, CHANGE_POINTS, atol=10)
    scored = found.predictions.query("scored")
    assert scored["row"].tolist() == list(range(501, 5001))
    for name, loss in losses(found).items():
        assert loss == pytest.approx(np.mean((scored[name] - scored["target"]) ** 2))


def test_base_is_least_squares_on_the_known_complete_rows_and_last_is_the_latest_target():
    data = still()
    data.loc[300, "a"] = data.loc[396, "y"] = np.nan
    found = ds.replay(data, "y", delay=3)
    made = found.predictions.iloc[400]
    inputs = data[FEATURES].assign(one=1, latest=data["y"].ffill().shift(4))
    past = inputs.join(data["y"]).iloc[:397].dropna()
    fit = np.linalg.lstsq(past[inputs.columns], past["y"])[0]
    assert made["base"] == pytest.approx(fit @ inputs.loc[400], abs=1e-6)
    assert made["last"] == data.loc[395, "y"]
    assert found.predictions.loc[300, "base":].isna().all()
    assert found.predictions.loc[396, "base":].notna().all()
    assert not found.predictions["scored"][[300, 396]].any()
    assert "2 with something missing" in str(found).replace("\n", " ")


@pytest.mark.parametrize(("row", "delay"), [(1, 0), (255, 0), (300, 5)])
def test_nothing_looks_ahead(row, delay):
    data, options = still(), {"features": ["a", "b"], "lags": 3, "delay": delay}
    changed = data.copy()
    changed.loc[row:, "y"] = -1e3 * changed.loc[row:, "y"]
    changed.loc[row + delay + 1 :, FEATURES] *= 50
    before, after = forecasts(data, **options), forecasts(changed, **options)
    pd.testing.assert_frame_equal(
        before.loc[: row + delay], after.loc[: row + delay], check_exact=True
    )
    assert (before.loc[row + delay + 5] != after.loc[row + delay + 5]).all()
    pd.testing.assert_frame_equal(forecasts(data[:400], **options), before[:400], check_exact=True)


def test_units_and_origins_change_nothing():
    data = example_stream()[:1200]
    moved = data * [1e-9, 1e9, 1, 1, 1e6] + [0, 0, 1e5, 0, 6e7]
    np.testing.assert_allclose(
        losses(ds.replay(moved, "y")), 1e12 * losses(ds.replay(data, "y")), 0.01
    )


def test_columns_that_wake_up_stay_bounded_and_a_rising_target_is_followed():
    data = still(rows=2000)
    data["b"] = np.where(np.arange(2000) % 2, 0.1 + 0.2, 0.3)
    data["d"] = np.r_[np.zeros(1000), 1e-9, np.full(999, 1e3)]
    found = ds.replay(data, "y")
    assert (losses(found).drop("last") < 1.15 * 2).all()
    assert np.ptp(found.predictions.loc[200:, "base":"auto"].to_numpy()) < 1.5 * np.ptp(data["y"])

    data["y"] = np.arange(2000.0) + 0.1 * still(1, 2000)["a"]
    data["d"] = np.arange(2000.0) + still(2, 2000)["a"]
    assert losses(ds.replay(data, "y", delay=20))["base"] < 1.2


@pytest.mark.extended
def test_a_leak_is_called_suspicious_and_a_constant_is_not():
    data = still()
    found = ds.replay(data.assign(y=data["a"] + data["b"]), "y")
    assert found.verdict.outcome == "cannot tell"
    assert "suspiciously exact" in str(found)
    rare = data.assign(a=data["a"] > 1.5, y=data["a"] > 1.5)
    assert ds.replay(rare, "y").verdict.suspicious
    constant = ds.replay(data.assign(y=2.0), "y")
    assert (constant.verdict.outcome, constant.verdict.suspicious) == ("cannot tell", False)
    assert not losses(constant).any()


def test_one_wild_value_is_named_and_neither_blinds_the_learners_nor_earns_a_verdict():
    data = example_stream()
    clean = losses(ds.replay(data, "y"))
    data.loc[50, "a"] = 9999
    found = ds.replay(data, "y")
    assert losses(found)["kalman"] < 1.3 * clean["kalman"]
    assert found.verdict.outcome == "cannot tell"
    assert any("a is 9999 in row 51" in note for note in found.notes)


@pytest.mark.extended
def test_settings_are_tuned_for_the_delay():
    def slow_noise(rng, rows):
        return signal.lfilter([0.3], [1, -0.9], rng.normal(size=rows))

    loss = losses(ds.replay(still(rows=5000, noise=slow_noise), "y", delay=40))
    assert (loss.drop(["last", "swarm"]) < 1.1 * loss["base"]).all()


@pytest.mark.parametrize("delay", [0, 3])
def test_your_own_predictors_get_our_scaling_delay_and_intervals(delay):
    data, own = still(), {"ridge": ds.ERM(), "=repeat": Last()}
    data.loc[100, "y"] = np.nan
    found = ds.replay(data, "y", predictors=own, delay=delay)
    assert losses(found)["ridge"] == pytest.approx(losses(found)["base"], rel=0.02)
    np.testing.assert_allclose(
        *found.predictions.loc[200:, ["=repeat", "last"]].values.T, atol=1e-6
    )
    own_rows = found.summary.query("role == 'yours'")
    assert (own_rows["predictor"].tolist(), own_rows["gain_low"].isna().any()) == (list(own), False)
    assert b",'=repeat," in as_csv(found.predictions)


def test_a_predictor_that_diverges_or_cannot_be_replayed_is_named():
    class Diverging(Last):
        def predict(self, state, x):
            return state / 0

    found = ds.replay(still(), "y", predictors={"wild": Diverging()})
    assert np.isnan(losses(found)["wild"])
    assert np.isfinite(losses(found).drop("wild")).all()
    assert "wild diverged" in str(found)
    for name, each, message in [("base", Last(), "name in use"), ("a", ds.Segment(), "hindsight")]:
        with pytest.raises(ds.StudyError, match=message):
            ds.replay(still(), "y", predictors={name: each})


@pytest.mark.extended
def test_the_users_forecast_is_a_baseline():
    data = still(rows=2000)
    data["mine"] = data["y"] + 0.1 * still(1, 2000)["a"]
    found = ds.replay(data, "y", forecast="mine")
    assert found.features == [*FEATURES, "latest y"]
    assert (found.verdict.outcome, found.verdict.baseline) == ("hurts", "forecast")
    assert losses(found)["auto"] < 1.05 * losses(found)["forecast"]
    data.loc[1000, "mine"], data.loc[:500, "mine"] = 1e6, np.nan
    assert losses(ds.replay(data, "y", FEATURES, forecast=data["mine"]))["auto"] < 0.2
    assert ds.replay(data, "y", FEATURES, forecast=data["y"]).verdict.suspicious


@pytest.mark.parametrize(
    "noise", [None, lambda rng, rows: rng.standard_t(3, rows)], ids=["normal", "t"]
)
@pytest.mark.exhaustive
def test_without_drift_it_rarely_says_helps_or_finds_a_change(noise):
    found = [ds.replay(still(seed, 1000, noise), "y") for seed in range(60)]
    assert np.mean([each.verdict.outcome == "helps" for each in found]) <= 0.05
    assert np.mean([bool(each.change_points) for each in found]) <= 0.1


def test_the_interval_covers_for_losses_that_come_in_spells():
    rng, hits = np.random.default_rng(0), []
    for _ in range(300):
        first, second = rng.exponential(size=(2, 1000)).repeat(5, 1)
        found = effect(0.8 * first[2:], second[2:])
        hits.append(found.low < 0.2 < found.high)
    assert np.mean(hits) == pytest.approx(0.95, abs=4 * np.sqrt(0.95 * 0.05 / 300))


@pytest.mark.exhaustive
def test_the_command_writes_its_files_keeps_names_as_text_and_loses_nothing(tmp_path):
    names = {"y": "=cmd()", "a": r"<b>$\x$", "b": "_b"}
    data = still().rename(columns=names).assign(note="text", d=-200)
    data["d"] = np.where(data.index == 7, -200, still()["d"])
    data["day"], data["hr"] = [f"1/{1 + n // 60}/2024" for n in range(600)], 59 - data.index % 60
    data.to_csv(tmp_path / "data.csv", index=False)
    arguments = ["--features", names["a"], "_b", "c", "d", "data.csv", "--target", "=CMD()"]
    arguments += ["--time", "day", "hr", "--day-first"]
    command = [sys.executable, "-m", "driftswarm", "replay", *arguments, "--missing", "-200", "x"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "Missing cells: 1 in d." in printed
    assert "Verdict: " in printed
    assert "The time is day and hr, and the rows were sorted" in printed

    out = tmp_path / "replay"
    page, summary = (out / "report.html").read_text(), pd.read_csv(out / "summary.csv")
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert set(summary["target"]) == {"'=cmd()"}
    columns = pd.read_csv(out / "predictions.csv").columns.tolist()
    assert columns == ["row", "target", "scored", *summary["predictor"], "auto_low", "auto_high"]
    before = contents(out)
    with pytest.raises(ds.StudyError, match="replay of other data or settings"):
        ds.replay(still(1), "y", out=out)
    with pytest.raises(ds.StudyError, match="holds a replay"):
        ds.run(ds.Study(), out=out)
    assert contents(out) == before
    (tmp_path / "predictions.csv").write_text("mine")
    with pytest.raises(ds.StudyError, match=r"predictions\.csv would be overwritten"):
        ds.replay(still(), "y", out=tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lags": -1}, "lags = -1"),
        ({"time": "when"}, "time = 'when' is not a column"),
        ({"day_first": "yes"}, "day_first = 'yes'"),
        ({"warm_up": 1}, "warm_up = 1"),
        ({"delay": 595}, "Only 4 of 600"),
        ({"level": 90}, "level = 90"),
        ({"classes": True}, "needs just two values"),
        ({"series": "y"}, "is the target itself"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ds.StudyError, match=message):
        ds.replay(still(), "y", **options)


@pytest.mark.parametrize("delay", [0, 2])
def test_rows_that_share_a_time_are_all_predicted_before_any_is_learned(delay):
    data = stores(shock=1)
    changed = data.copy()
    day = data["date"] - data["date"][85]  # whose rows straddle two chunks of lessons
    changed.loc[day >= pd.Timedelta(0), "y"] *= -1e3
    changed.loc[day > pd.Timedelta(days=delay), FEATURES] *= 50
    options = {"features": ["a", "b"], "lags": 3, "delay": delay}
    before, after = forecasts(data, **options), forecasts(changed, **options)
    unaware = 3 * (86 + delay)
    pd.testing.assert_frame_equal(before[:unaware], after[:unaware], check_exact=True)
    assert (before.loc[unaware] != after.loc[unaware]).all()


def test_a_shared_shock_is_not_forecast_and_the_files_order_changes_nothing():
    data = stores(shock=1)
    found = ds.replay(data, "y")
    assert losses(found).min() > 0.95 * losses(found)["base"]
    assert found.change_points == []
    assert found.predictions["row"][:4].tolist() == [1, 201, 401, 2]
    np.testing.assert_array_equal(
        found.predictions["target"], data["y"][found.predictions["row"] - 1]
    )
    assert found.predictions["last"][3:6].tolist() == data["y"][[0, 200, 400]].tolist()
    nameless = data.drop(columns="store").sort_values("date", kind="stable")
    expected = losses(ds.replay(nameless, "y"))
    for other in (nameless[::-1], nameless.sort_values("y")):
        pd.testing.assert_series_equal(losses(ds.replay(other, "y")), expected)


@pytest.mark.parametrize(
    "layout", ["dated", "kept", "named", "numbered", "restarting", "staggered"]
)
@pytest.mark.extended
def test_stacked_series_with_no_drift_neither_help_nor_change(layout):
    data = stores(days=300, slopes=(1, -1, 2, 0, 3), levels=(0, 3, -2, 5, 1))
    late = pd.to_timedelta(data.index // 300 * 200, "D")
    data = {
        "named": data.drop(columns="date"),
        "numbered": data.drop(columns="date").assign(store=data.index // 300),
        "restarting": data.drop(columns="store"),
        "staggered": data.assign(date=data["date"] + late),
    }.get(layout, data)
    found = ds.replay(data, "y", time="none" if layout in ("kept", "restarting") else None)
    assert found.verdict.outcome != "helps"
    assert found.change_points == []
    assert found.features == [*FEATURES, "latest y"]
    assert "There are 5 series" in str(found)


def test_a_change_that_all_series_share_is_still_found():
    data = stores(days=400)
    data["y"] += 3 * data["a"] * (data["date"] >= data["date"][250])
    found = ds.replay(data, "y")
    assert len(found.change_points) == 1
    assert abs((found.change_points[0] - 1) % 400 - 250) <= 3


def test_sorted_rows_keep_their_numbers_in_change_points_and_figures():
    data = example_stream()[:1300].assign(date=pd.date_range("2020", periods=1300))
    clean, found = ds.replay(data, "y"), ds.replay(data[::-1], "y")
    pd.testing.assert_frame_equal(found.summary, clean.summary)
    assert found.change_points == [1301 - row for row in clean.change_points] != []
    for draw in (ds.plot.advantage, ds.plot.coefficients):
        lines = [draw(each, Figure().add_subplot()).lines for each in (clean, found)]
        for expected, line in zip(*lines, strict=True):
            np.testing.assert_array_equal(line.get_xydata(), expected.get_xydata())


def test_a_large_input_is_followed_only_as_far_as_its_slope_has_earned():
    data = still(rows=1500)
    data["d"] = np.random.default_rng(1).lognormal(0, 1.5, 1500)
    data.loc[900, "d"] = 5 * data["d"].max()
    data["y"] += 2 * data["d"]
    assert losses(ds.replay(data, "y"))["base"] < 1.1
    data.loc[1200, "b"] = 1e5  # a slip, in a feature that explains about as much as the noise
    made = ds.replay(data, "y").predictions
    assert made.loc[1200, "base":"auto"].max() < 1.3 * data["y"].max()


def test_noise_that_grows_at_a_step_gives_no_further_change_point():
    for seed in range(4):
        data = still(seed, 1800)
        noise = np.random.default_rng(seed).normal(size=1800)
        data["y"] = np.repeat([5, 2, 3.5], 600) + np.repeat([0.3, 0.1, 0.9], 600) * noise
        data[FEATURES] = 0.0
        np.testing.assert_allclose(ds.replay(data, "y").change_points, [601, 1201], atol=5)


@pytest.mark.exhaustive
def test_on_real_streams_auto_beats_baselines_that_were_tuned_in_hindsight(shared):
    streams = list(public_streams(shared / "streams").values())
    shares = []
    for best, arguments in zip((0.41, 0.54, 0.0102, 0.24), streams, strict=False):
        found = ds.replay(*arguments, missing=-200, lags=0)
        shares.append(losses(found)["auto"] / losses(found)["base"] / best)
    assert max(shares) <= 1
    assert sorted(shares)[2] <= 0.9
    # On the last, three columns wake up after row 17,424. No two rows may dominate the loss.
    scored = found.predictions.query("scored")
    errors = scored.loc[:, "base":"auto"].sub(scored["target"], axis=0) ** 2
    assert (errors.loc[17_400:17_600].max() < 0.02 * errors.sum()).all()
    assert ds.replay(
        streams[1][0], "cnt", ["temp", "hum", "casual", "registered"]
    ).verdict.suspicious
