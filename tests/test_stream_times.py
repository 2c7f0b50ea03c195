"""Which column is the time, what order follows, and what each row may know of the past."""

import numpy as np
import pandas as pd
import pytest

import driftswarm as ds
from driftswarm.forecasting.past import Past
from driftswarm.streams.stream import read_stream
from driftswarm.streams.table import Choices

ROWS = 40
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=ROWS), "y": RNG.normal(size=ROWS)})
SHUFFLE = RNG.permutation(ROWS)


def every(step, start="2015-12-10"):
    return pd.Series(pd.date_range(start, periods=ROWS, freq=step))


def spelt(form, step="D", start="2015-12-10"):
    return every(step, start).dt.strftime(form)


DAYS, HOURS, QUARTERS = every("D"), every("h"), every("QS").dt.to_period("Q")
AUTUMN = pd.Series(pd.date_range("2021-10-30 20:00", periods=ROWS, freq="30min", tz="Europe/Paris"))
UNIX = (HOURS - pd.Timestamp(0)) // pd.Timedelta("1s")
TIMES = {
    **{
        form: {"when sold": spelt(form)}
        for form in ("%b %d, %Y", "%d-%b-%y", "%A %d %B %Y", "%d.%m.%Y", "%m/%d/%y", "%y/%m/%d")
    },
    **{
        form: {"m": spelt(form, "MS")}
        for form in ("%Y-%m", "%B %Y", "%b-%y", "%m/%Y", "%YM%m", "%Y %b", "%d/%m/%Y")
    },
    **{form: {"q": QUARTERS.dt.strftime(form)} for form in ("%YQ%q", "Q%q %Y", "%Y-Q%q")},
    "last century": {"m": spelt("%b-%y", "MS", "1967")},
    "weeks": {"w": spelt("%G-W%V", "W")},
    "years": {"Year": range(1980, 1980 + ROWS)},
    "packed days": {"k": spelt("%Y%m%d").astype(int)},
    "packed months": {"Month": spelt("%Y%m", "MS")},
    "Unix seconds": {"v": UNIX},
    "Unix milliseconds": {"createdAt": UNIX * 1000 + 7},
    "serials": {"Date": 44000 + np.arange(ROWS) / 24},
    "offsets": {"t": AUTUMN.map(pd.Timestamp.isoformat)},
    "zones": {"t": AUTUMN.dt.strftime("%d/%m/%Y %H:%M %Z")},
    "AM and PM": {"t": spelt("%m/%d/%Y %I:%M %p", "h", "2015-12-13")},
    "date and clock": {"Date": spelt("%d/%m/%Y", "h"), "Time": spelt("%H.%M.%S", "h")},
    "date and hour": {"dteday": spelt("%F", "h"), "hr": HOURS.dt.hour},
    "parts": {part: getattr(HOURS.dt, part) for part in ("year", "month", "day", "hour")},
    "year and month": {"Year": spelt("%Y", "MS"), "Month": spelt("%B", "MS")},
    "year and quarter": {"year": QUARTERS.dt.year, "quarter": QUARTERS.dt.quarter},
    "day first, packed": {"date": spelt("%d%m%Y")},
    "month, point, year": {"month": spelt("%m.%Y", "MS")},
    "day of year": {"year": DAYS.dt.year, "doy": DAYS.dt.day_of_year},
    **{
        form: {"time": spelt(form, "h", "2015-12-13")}
        for form in ("%Y%m%dT%H%M%SZ", "%d/%b/%Y:%T +0000", "%H:%M %d/%m/%Y", "%F_%H-%M")
    },
    "hour ending": {"date": spelt("%F", "h"), "hour_ending": HOURS.dt.hour + 1},
    "intervals": {
        "date": spelt("%F", "h"),
        "hour": spelt("%H:%M - ", "h") + spelt("%H:%M", "h", "2015-12-10 01:00"),
    },
    "steps": {"t": range(ROWS)},
    "dates that agree": {"start": DAYS, "end": DAYS + pd.Timedelta(days=3), "saved": DAYS[0]},
}


def read(data, features=None, time=None, day_first=None):
    return read_stream(data, Choices("y", features, None, [], None, "utf-8", time, day_first))


def assert_clean(found):
    np.testing.assert_array_equal(np.c_[found.x, found.y], TABLE)
    if time := found.order.time:
        assert (found.order.calendar.between(np.sort(time.values)) == 1).all()


@pytest.mark.parametrize("name", TIMES)
def test_rows_go_in_the_order_of_their_time_however_it_is_spelt(name, tmp_path):
    TABLE.assign(**TIMES[name]).iloc[SHUFFLE].to_csv(tmp_path / "data.csv", index=False)
    found = read(tmp_path / "data.csv")
    assert_clean(found)
    np.testing.assert_array_equal(SHUFFLE[found.order.rows], range(ROWS))
    assert "were sorted, oldest first" in found.notes[0]


@pytest.mark.parametrize("index", [DAYS, QUARTERS, AUTUMN, DAYS.dt.date], ids=range(4))
def test_an_index_can_be_the_time(index, tmp_path):
    data = TABLE.set_index(index)[::-1]
    data.to_parquet(tmp_path / "data.parquet")
    assert_clean(read(data))
    assert_clean(read(tmp_path / "data.parquet"))


@pytest.mark.parametrize(
    "column",
    [
        {"time": RNG.uniform(10, 60, ROWS)},
        {"time": RNG.integers(20, 30, ROWS)},
        {"time": RNG.integers(20_000, 60_000, ROWS)},
        {"hour": np.arange(ROWS) % 24},
        {"month": np.arange(ROWS) % 12 + 1},
        {"period": np.arange(ROWS) % 8 / 7},
        {"revenue": RNG.integers(1.5e9, 1.6e9, ROWS)},
        {"response_time": RNG.integers(2e8, 9e8, ROWS)},
        {"sales_to_date": RNG.integers(2e4, 6e4, ROWS)},
        {"per_unit": np.repeat([2, 5], ROWS // 2)},
        {"year built": RNG.integers(1950, 2000, ROWS)},
    ],
    ids=lambda column: next(iter(column)),
)
def test_a_measurement_with_the_name_or_size_of_a_time_stays_a_feature(column):
    found = read(TABLE.assign(**column))
    np.testing.assert_array_equal([found.order.rows, found.order.times], [range(ROWS)] * 2)
    assert found.features == ["x", *column]


@pytest.mark.parametrize(
    "columns",
    [
        {"year": 2000 + np.arange(ROWS) / 7},
        {"created_utc": 1.5e9 + RNG.integers(1, 9999, ROWS).cumsum()},
        {"order_year": spelt("%Y", "MS"), "order_month": spelt("%m", "MS")},
        {"year": spelt("FY%Y", "YS")},
        {"month": spelt("%Y", "MS") + " " + spelt("%B", "MS").str[::-1]},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_a_time_that_only_shows_which_way_the_rows_run_turns_them_round(columns):
    np.testing.assert_array_equal(read(TABLE.assign(**columns)[::-1]).y, TABLE["y"])


def test_rows_sorted_by_their_target_go_by_any_time_that_they_have():
    uneven, clock = RNG.exponential(3, ROWS).cumsum(), spelt("%H:%M", "10min")
    for time in (uneven, clock):
        np.testing.assert_array_equal(read(TABLE.assign(time=time).sort_values("y")).y, TABLE["y"])


BIRTHS = DAYS[0] - pd.to_timedelta(RNG.integers(0, 9000, ROWS), "D")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"birth_date": BIRTHS}, "may or may not be their time"),
        ({"t": [1, 0, *range(2, ROWS)]}, "may or may not be their time"),
        ({"month": spelt("%m/%y", "MS")}, "has no time that can be read"),
    ],
    ids=["births", "two swapped", "unread"],
)
def test_a_doubtful_time_never_reorders_the_rows(columns, message):
    with pytest.raises(ds.StudyError, match=message):
        read(TABLE.assign(**columns))


def test_a_year_that_turns_is_not_sorted():
    fiscal = {"year": spelt("%Y", "MS", "2015-07"), "month": spelt("%m", "MS")}
    for columns in (fiscal, {"week": (np.arange(ROWS) + 30) % 52 + 1}):
        np.testing.assert_array_equal(read(TABLE.assign(**columns)).y, TABLE["y"])


def test_other_dates_yield_to_a_time_that_is_in_order():
    assert_clean(read(TABLE.assign(t=range(ROWS), joined=BIRTHS)))
    assert_clean(read(TABLE.assign(firmware=np.repeat(["1.2.10", "1.3.11"], ROWS // 2))))


@pytest.mark.parametrize("arrange", [np.repeat, np.tile])
def test_numbered_weeks_are_shared_though_nothing_names_the_series(arrange):
    data = pd.DataFrame({"week": arrange(np.arange(60), 3), "y": RNG.normal(size=180)})
    np.testing.assert_array_equal(read(data).order.times, np.repeat(range(60), 3))


def test_counters_years_and_indexes_are_left_out_and_listed_unless_named(tmp_path):
    data = TABLE.assign(n=range(1, ROWS + 1), year=2020 + np.arange(ROWS) // 15)
    data.set_index(pd.Index(SHUFFLE * 3, name="key")).to_parquet(tmp_path / "data.parquet")
    found = read(tmp_path / "data.parquet")
    assert_clean(found)
    listed = [note.split(": ")[1] for note in found.notes if note.startswith("Left out")]
    assert sorted(listed) == ["key.", "n.", "year."]
    assert read(tmp_path / "data.parquet", ["n", "year", "key"]).features == ["n", "year", "key"]


def test_day_and_month_are_asked_for_only_if_the_order_depends_on_them():
    data = pd.DataFrame({"date": ["01/02/2024", "02/01/2024", "03/01/2024"], "y": [1, 2, 3]})
    with pytest.raises(ds.StudyError, match=r"Row 1 .* '01/02/2024'.* Set day_first"):
        read(data)
    assert read(data, day_first=True).y.tolist() == [2, 3, 1]
    assert read(data, day_first=False).y.tolist() == read(data, time=[]).y.tolist() == [1, 2, 3]
    assert read(data[:0:-1]).y.tolist() == [2, 3]


def test_dates_that_disagree_are_asked_about_and_the_option_answers():
    data = TABLE.assign(sold=DAYS, born=DAYS[SHUFFLE].to_numpy())[::-1]
    with pytest.raises(ds.StudyError, match="'sold' and 'born' both hold times"):
        read(data)
    assert_clean(read(data, time=["Sold"]))
    assert read(data, time=[]).order.rows.tolist() == list(range(ROWS))
    nested = TABLE.assign(lap=np.arange(ROWS) // 8, gate=np.arange(ROWS) % 8).iloc[SHUFFLE]
    assert_clean(read(nested, time=["lap", "gate"]))


@pytest.mark.parametrize("form", ["%F", "%Y%m%d", "%d/%m/%Y"])
@pytest.mark.parametrize(("cell", "said"), [("", "is empty"), ("soon", "holds 'soon'")])
def test_a_time_that_cannot_be_read_is_named(form, cell, said):
    with pytest.raises(ds.StudyError, match=f"Row 8 has no time .* column 'date' {said}"):
        read(TABLE.assign(date=spelt(form).mask(DAYS.index == 7, cell)))


def lags_of(data, lags, delay=0):
    found = read(data)
    order, values = found.order, np.full((len(found.y), lags), np.nan)
    clock = np.unique(order.time.values) if order.time else order.times
    steps = np.append(0, order.calendar.between(clock).cumsum())
    now, horizons = steps[order.times], order.times - delay
    for own in (order.series == each for each in set(order.series)):
        past = Past().including(order.times[own], now[own], found.y[own], lags)
        unknown = steps[horizons[own].clip(0)]
        values[own] = past.lagged(horizons[own], now[own] - delay, unknown, lags)[0]
    return values


def assert_lags(found, by_hand):
    """Rows with a gap have estimates there, once there are enough earlier targets."""
    whole = ~np.isnan(by_hand)
    np.testing.assert_array_equal(found[whole], np.asarray(by_hand)[whole])
    assert np.isfinite(found[6:]).all()


@pytest.mark.parametrize("step", ["h", "D", "B", "W", "MS", "ME", "QS", "YS"])
def test_lag_k_is_k_steps_back_over_empty_cells_and_absent_rows(step):
    data, gaps = TABLE.assign(date=every(step)), [7, 20, 21]
    data.loc[gaps, "y"] = np.nan
    by_hand = np.column_stack([data["y"].shift(lag) for lag in (1, 2, 3)])
    assert_lags(lags_of(data, 2), by_hand[:, :2])
    assert_lags(lags_of(data, 2, delay=1), by_hand[:, 1:])
    assert_lags(lags_of(data.drop(gaps), 3), np.delete(by_hand, gaps, 0))


def test_irregular_times_step_by_rows_and_each_series_has_its_own_lags():
    gaps = np.random.default_rng(1).integers(1, 9, ROWS)
    data = TABLE.assign(date=DAYS[0] + pd.to_timedelta(gaps.cumsum(), "D"))
    np.testing.assert_array_equal(lags_of(data, 1)[:, 0], TABLE["y"].shift())
    data = TABLE.assign(date=DAYS[np.arange(ROWS) // 2].to_numpy(), kind=["p", "q"] * (ROWS // 2))
    np.testing.assert_array_equal(lags_of(data, 1)[:, 0], TABLE["y"].shift(2))


def test_gaps_are_estimated_from_the_past_alone():
    rng = np.random.default_rng(0)
    cycle = np.tile([0, 5, 10], 500) + rng.normal(0, 0.3, 1500)
    y = np.where(rng.random(1500) < 0.3, np.nan, cycle)
    found = lags_of({"y": y}, 6)
    assert np.mean((found[500:, 2] - cycle[497:-3]) ** 2) < 0.1
    changed = lags_of({"y": np.r_[y[:700], -9 * y[700:]]}, 6)
    np.testing.assert_array_equal(changed[:701], found[:701])
