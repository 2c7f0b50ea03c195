"""Intervals, several forecasts, many series, classes, categories and wide tables."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import optimize, signal, special, stats

import driftswarm as ds
from benchmarks.streams import public_streams
from driftswarm.forecasting import playing
from tests.helpers import assert_mean
from tests.streams import FEATURES, advised, by_day, kinds, labelled, losses, still, stores

pytestmark = [pytest.mark.long, pytest.mark.extended]


def interval_score(low, high, y):
    return np.mean(high - low + 20 * (np.maximum(low - y, 0) + np.maximum(y - high, 0)))


def assert_beats_past_quantiles(found):
    table = found.predictions
    errors, scored = table["target"] - table["auto"], table["scored"]
    ours = interval_score(*(table[name][scored] for name in ("auto_low", "auto_high", "target")))
    low, high, size = (
        e.expanding().quantile(q).shift()[scored]
        for e, q in ((errors, 0.05), (errors, 0.95), (errors.abs(), 0.9))
    )
    assert ours < min(
        interval_score(low, high, errors[scored]), interval_score(-size, size, errors[scored])
    )
    assert 0.88 < found.coverage < 0.92


@pytest.mark.parametrize("level", [0.5, 0.99])
def test_intervals_find_the_quantiles_of_skewed_noise(level):
    found = ds.replay(
        still(rows=8000, noise=lambda rng, rows: rng.gamma(4, size=rows)), "y", level=level
    )
    late = found.predictions[4000:]
    tail = (1 - level) / 2
    assert_mean(np.c_[late["target"] < late["auto_low"], late["target"] > late["auto_high"]], tail)
    width = np.ptp(stats.gamma(4).ppf([tail, 1 - tail]))
    assert (late["auto_high"] - late["auto_low"]).mean() == pytest.approx(width, rel=0.15)


@pytest.mark.parametrize("delay", [0, 30])
def test_intervals_follow_noise_that_changes(delay):
    sizes = np.repeat([0.3, 5, 1, 0.1], 1000)
    found = ds.replay(
        still(rows=4000, noise=lambda rng, rows: sizes * rng.normal(size=rows)), "y", delay=delay
    )
    assert_beats_past_quantiles(found)
    widths = (found.predictions["auto_high"] - found.predictions["auto_low"]) / (3.29 * sizes)
    np.testing.assert_allclose(widths.to_numpy().reshape(4, -1)[:3, 500:].mean(1), 1, 0.2)


def test_rows_further_ahead_of_a_random_walk_get_wider_intervals():
    data = still(rows=2000, noise=lambda rng, rows: rng.normal(size=rows).cumsum())
    data["y"] -= still(rows=2000, noise=lambda rng, rows: 0)["y"]
    forecaster = ds.replay(data.assign(t=range(2000)), "y").forecaster
    rows = still(1, 9).drop(columns="y").assign(t=range(2000, 2009))
    ahead = forecaster.advance(rows)[0]
    assert forecaster.advance(rows[8:])[0]["auto_low"].item() == ahead["auto_low"][8]
    widths = (ahead["auto_high"] - ahead["auto_low"]).to_numpy()
    np.testing.assert_allclose(widths / widths[0], np.sqrt(np.arange(1, 10)), 0.2)


def test_the_models_see_the_latest_target_unless_lags_is_0():
    data = still(
        rows=2000, noise=lambda rng, rows: signal.lfilter([1], [1, -0.99], rng.normal(size=rows))
    )
    data["y"] -= still(rows=2000, noise=lambda rng, rows: 0)["y"]
    found, blind = (ds.replay(data, "y", lags=lags) for lags in (None, 0))
    assert (found.features, blind.features) == ([*FEATURES, "latest y"], FEATURES)
    assert losses(found)["base"] < 1.02 * losses(found)["last"] < losses(blind)["base"] / 10


def test_forecasts_with_gaps_are_combined_and_each_is_judged_where_it_was_given():
    data, names = advised(3000), ["p", "q", "base"]
    data.loc[2000, names] = data["y"][2000] + np.array([0, 0, 1e6])
    found = ds.replay(data, "y", forecast=names)
    summary, given = found.summary.set_index("predictor"), data[names][found.predictions["scored"]]
    assert given.notna().any(axis=1).all()
    errors = given.sub(data["y"], axis=0) ** 2
    np.testing.assert_allclose(summary["loss"][["p", "q", "base (yours)"]], errors.mean())
    assert summary["rows"][["p", "q", "base (yours)"]].tolist() == errors.count().tolist()
    # No weights can beat the plain mean of those that are present.
    least = np.mean(0.09 / given.count(axis=1))
    assert summary["loss"]["auto"] < summary["loss"]["forecast"] * 1.03 < 1.15 * least
    assert found.predictions["auto"][1:].notna().all()
    as_arrays = ds.replay(data[FEATURES], data["y"], forecast=data[names].to_numpy())
    pd.testing.assert_series_equal(as_arrays.predictions["auto"], found.predictions["auto"])


def test_a_forecasts_lasting_errors_are_corrected():
    data = still(rows=2000, noise=lambda rng, rows: 5 * rng.normal(size=rows))
    data["mine"] = data["y"] + signal.lfilter(
        [0.3], [1, -0.95], np.random.default_rng(1).normal(size=2000)
    )
    loss = losses(ds.replay(data, "y", forecast="mine"))
    assert loss["auto"] < 1.15 * 0.09 < loss["forecast"] / 5


def test_each_series_gets_the_predictions_that_it_would_get_alone(tmp_path):
    data = stores(slopes=(1, -1, 3), levels=(0, 50, 0)).drop(index=range(200, 290))
    data = pd.concat([data, data[:1].assign(store="=D")], ignore_index=True)
    found = ds.replay(data, "y", series="store", delay=1, out=tmp_path)
    mixed = ds.replay(by_day(data), "y", series="store", delay=1)
    pd.testing.assert_frame_equal(mixed.series, found.series)
    table = found.series.set_index("series")
    for name in "ABC":
        alone = ds.replay(data[data["store"] == name].reset_index(drop=True), "y", delay=1)
        own = found.predictions[found.predictions["series"] == name].reset_index(drop=True)
        pd.testing.assert_frame_equal(
            own.loc[:, "target":], alone.predictions.loc[:, "target":], check_exact=True
        )
        np.testing.assert_allclose(
            table.loc[name, losses(alone).index].astype(float), losses(alone)
        )
        assert table["verdict"][name] == alone.verdict.outcome
    assert losses(found)["auto"] == pytest.approx(
        (table["auto"] * table["scored"]).sum() / table["scored"].sum()
    )
    assert pd.read_csv(tmp_path / "series.csv").iloc[0].tolist()[:3] == ["'=D", 0, "cannot tell"]
    line = ds.plot.intervals(found, Figure().add_subplot(), "B").lines[0]
    np.testing.assert_array_equal(
        line.get_ydata(), found.predictions.query("series == 'B'")["auto"][-80:]
    )


def test_series_too_short_for_an_interval_still_get_a_report(tmp_path):
    found = ds.replay(still().assign(s=np.arange(600) // 3), "y", series="s", out=tmp_path)
    assert (found.coverage, len(found.series), (tmp_path / "loss.png").exists()) == (
        None,
        200,
        True,
    )


def test_too_many_series_and_a_row_with_none_are_refused(monkeypatch):
    data = stores()
    with pytest.raises(ds.StudyError, match="Row 8 names no series in 'store'"):
        ds.replay(data.assign(store=data["store"].mask(data.index == 7)), "y", series="store")
    with pytest.raises(ds.StudyError, match="'A' and 'a' differ only in letter case"):
        ds.replay(data.assign(store=data["store"].mask(data.index == 7, "a")), "y", series="store")
    monkeypatch.setattr(playing, "MOST_BYTES", 1)
    with pytest.raises(ds.StudyError, match="3 series are past the limit of 1"):
        ds.replay(data, "y", series="store")


def test_two_classes_get_chances_that_follow_a_change():
    data, chance = labelled()
    found = ds.replay(data, "y")
    table, summary = found.predictions.query("scored"), found.summary.set_index("predictor")
    made, y = table[summary.index], table["target"]
    assert ((made > 0) & (made < 1)).all(axis=None)
    np.testing.assert_allclose(
        summary["loss"], -stats.bernoulli.logpmf(y.to_numpy()[:, None], made).mean(0)
    )
    np.testing.assert_allclose(summary["accuracy"], (made > 0.5).eq(y, axis=0).mean())
    assert summary["accuracy"]["last"] == (data["y"].shift() == data["y"])[table.index].mean()
    least = -stats.bernoulli.logpmf(y, chance[table.index]).mean()
    assert (summary["loss"][["forgetting", "kalman", "filter_swarm", "auto"]] < 1.13 * least).all()
    assert ("auto_low" in table, found.coverage, found.classes) == (False, None, (0, 1))
    for spelt in (2 * data["y"] - 1, data["y"] > 0, np.where(data["y"], "Some", "none")):
        pd.testing.assert_frame_equal(
            ds.replay(data.assign(y=spelt), "y").predictions, found.predictions
        )
    assert "auto_low" in ds.replay(data, "y", classes=False).predictions

    inputs = np.c_[
        np.ones(1500), stats.zscore(data[FEATURES][:1500]), data["y"].shift(fill_value=0)[:1500]
    ]
    fit = optimize.minimize(
        lambda fit: np.sum(np.logaddexp(0, inputs @ fit) - data["y"][:1500] * (inputs @ fit)),
        np.zeros(6),
    ).x
    assert (
        np.abs(special.expit(inputs @ fit) - found.predictions["base"][:1500])[1400:].mean() < 0.02
    )


@pytest.mark.parametrize("count", [4, 12, 100])
def test_categories_do_nearly_as_well_as_a_column_for_each(count):
    data = kinds(count=count)
    found = ds.replay(data, "y")
    assert found.features == ["a", "b", "latest y", "kind"]
    inputs, y = pd.get_dummies(data.drop(columns="y")).to_numpy(float), data["y"].to_numpy()
    rows = np.flatnonzero((data.groupby("kind").cumcount() >= 5) & (data.index >= 2500))
    exact = [inputs[row] @ np.linalg.lstsq(inputs[:row], y[:row])[0] for row in rows[::5]]
    ours = found.predictions["auto"][rows[::5]]
    assert np.mean((ours - y[rows[::5]]) ** 2) < 1.2 * np.mean((exact - y[rows[::5]]) ** 2)


def test_a_column_with_only_a_few_words_is_a_category_and_counts_have_no_negative_interval():
    data = kinds(600).assign(kind="", y=np.random.default_rng(0).poisson(0.5, 600))
    data.loc[[20, 101, 301], "kind"] = "holiday"
    data.loc[7, "kind"] = "N/A"
    found = ds.replay(data, "y")
    assert found.forecaster.categories == {"kind": ["", "holiday"]}
    assert found.predictions.query("auto >= 0")["auto_low"].min() == 0


def test_categories_may_be_spelt_in_any_way_and_their_effects_may_jump():
    data = kinds()
    data["y"] += 8 * ((data["kind"] == "Kind 0") & (data.index >= 2000))
    found, codes = ds.replay(data, "y"), 99 - data["kind"].str[5:].astype(int)
    assert np.mean((found.predictions["auto"] - data["y"])[2400:] ** 2) < 1.4 * 0.25
    shouted = data["kind"].where(data.index % 2 == 0, data["kind"].str.upper() + " ")
    for spelt, options in (
        (shouted, {}),
        (codes.astype("category"), {}),
        (codes, {"categories": "kind"}),
    ):
        pd.testing.assert_frame_equal(
            ds.replay(data.assign(kind=spelt), "y", **options).predictions, found.predictions
        )
    with pytest.raises(ds.StudyError, match="3,000 categories, past the limit of 1,024"):
        ds.replay(data, "y", categories="b")
    with pytest.raises(ds.StudyError, match="12 kinds of text"):
        ds.replay(data, "kind")


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (kinds(600), {}),
        (labelled(600)[0], {}),
        (advised(), {"forecast": ["p", "q", "base"]}),
        (by_day(stores(shock=1)), {"series": "store"}),
        (by_day(stores(shock=1)), {"features": ["a", "b"], "categories": "store"}),
    ],
    ids=["categories", "classes", "forecasts", "series", "pooled"],
)
def test_nothing_looks_ahead_or_sideways(data, options):
    changed = data.copy()
    changed.loc[240:, "y"] = 1 - data["y"]
    changed.loc[241:, "a"] *= 50
    changed.loc[241:, data.columns.intersection(["p", "q"])] += 9.0
    changed.loc[241:, data.columns.intersection(["kind"])] = "A new kind"
    before, after = (
        ds.replay(each, "y", **options).predictions.loc[:, "base":] for each in (data, changed)
    )
    pd.testing.assert_frame_equal(before[:241], after[:241], check_exact=True)
    assert before["auto"][243] != after["auto"][243]


@pytest.mark.exhaustive
def test_256_features_are_fitted():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 256)) + 100
    y = x @ rng.normal(size=256) / 16 + rng.normal(0, 0.3, 1500)
    loss = losses(ds.replay(x, y, warm_up=0.6))
    assert loss["auto"] < 1.1 * 0.09 * (1 + 257 / (1200 - 257))  # least squares' expected loss
    assert loss["kalman"] < loss["last"] / 8


@pytest.mark.exhaustive
def test_on_real_streams_intervals_cover_and_classes_beat_the_last(shared):
    for arguments in public_streams(shared / "streams").values():
        found = ds.replay(*arguments, missing=-200)
        if found.classes:
            accuracy = found.summary.set_index("predictor")["accuracy"]
            assert accuracy["auto"] > accuracy["last"] + 0.05
        else:
            assert_beats_past_quantiles(found)


@pytest.mark.exhaustive
@pytest.mark.parametrize("features", [None, []])
@pytest.mark.parametrize(
    ("name", "first", "ml_poly"), [("load_65", 4, 1026), ("weekly_3", 1, 1380)]
)
def test_on_real_forecasts_auto_is_5_percent_below_ml_poly(shared, name, first, ml_poly, features):
    file = shared / "streams" / f"france_{name}_experts.csv"
    found = ds.replay(file, "Load", features, forecast=pd.read_csv(file).columns[first:])
    assert losses(found)["auto"] ** 0.5 < 0.95 * ml_poly
