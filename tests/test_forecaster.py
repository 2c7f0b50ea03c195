"""A forecaster gives the numbers of a whole replay, however its rows arrive, and once reloaded."""

import pickle
import zipfile

import jax
import numpy as np
import pandas as pd
import pytest

import driftswarm as ds
from driftswarm.forecasting import archive
from tests.helpers import Last
from tests.streams import FEATURES, advised, by_day, kinds, labelled, still, stores

pytestmark = [pytest.mark.long, pytest.mark.extended]


def gappy():
    data = still().assign(date=pd.date_range("2020", periods=600, freq="B").strftime("%d/%m/%Y"))
    data["y"] = data["y"].mask(np.random.default_rng(0).random(600) < 0.3)
    data.loc[[450, 451], "a"] = np.nan
    return data.drop(index=[420, 500, 501]).reset_index(drop=True)


def late_store():
    data = stores(levels=(0, 5, -5))
    return by_day(data[(data["store"] != "C") | (data["date"] > "2020-06-25")])


def worded():
    data = labelled(600)[0]
    return data.assign(y=np.where(data["y"], "Up", "down"))


CASES = {
    "plain": (still, {}),
    "delayed": (still, {"delay": 7}),
    "a delay past a chunk": (lambda: still(rows=900), {"delay": 300}),
    "lags and gaps": (gappy, {"features": ["a", "b"], "lags": 3, "delay": 1}),
    "pooled": (late_store, {"features": ["a", "b"], "lags": 3}),
    "pooled and nameless": (lambda: late_store().drop(columns="store"), {"delay": 2}),
    "series": (late_store, {"series": "store"}),
    "series with no time": (lambda: late_store().drop(columns="date"), {"series": "store"}),
    "categories": (lambda: kinds(600), {}),
    "classes": (worded, {}),
    "forecasts": (advised, {"forecast": ["p", "q", "base"]}),
    "yours": (still, {"predictors": {"sgd": ds.Optax(learning_rate=0.02)}}),
}


def assert_same(found, whole):
    expected = whole.set_index("row").loc[found["row"]].drop(columns="scored").reset_index()
    pd.testing.assert_frame_equal(found.reset_index(drop=True), expected, check_exact=True)


@pytest.mark.parametrize("name", CASES)
def test_batches_single_rows_and_a_reload_give_the_numbers_of_a_whole_replay(name, tmp_path):
    data, options = CASES[name][0](), CASES[name][1]
    start = len(data) - (310 if name == "categories" else 200)
    whole = ds.replay(data, "y", **options).predictions
    forecaster, parts = ds.replay(data[:start], "y", **options).forecaster, []
    sizes = np.random.default_rng(0).choice([1, 1, 1, 2, 5, 30], 300)
    for number, rows in enumerate(np.split(np.arange(start, len(data)), sizes.cumsum())):
        if number % 10 == 3 and len(rows):
            forecaster.save(tmp_path)
            forecaster = ds.load_forecaster(tmp_path)
        part, forecaster = forecaster.advance(data.iloc[rows])
        parts += [part] * bool(len(rows))
    assert sorted(pd.concat(parts).index) == list(range(start, len(data)))
    assert_same(pd.concat(parts), whole)
    assert forecaster.rows == len(data)


@pytest.mark.parametrize(
    "name", ["plain", "delayed", "pooled", "pooled and nameless", "series", "classes"]
)
def test_rows_are_forecast_first_and_learned_from_once_their_targets_arrive(name):
    data, options = CASES[name][0](), CASES[name][1]
    start, whole = len(data) - 60, ds.replay(data, "y", **options).predictions
    blank = data.assign(y=data["y"].mask(data.index >= start))
    first = ds.replay(blank[: start + 6], "y", **options)
    assert sorted(first.upcoming["row"]) == list(range(start + 1, start + 7))
    forecaster = first.forecaster
    for row in range(start, len(data) - 9, 3):
        known, forecaster = forecaster.advance(data[row : row + 3])
        assert_same(known, whole)
        asked, forecaster = forecaster.advance(data[row + 3 : row + 9].drop(columns="y"))
        assert asked["auto"].notna().all()
        assert asked["row"].tolist() == list(range(row + 4, row + 10))
        assert asked["auto"].iloc[0] == whole.set_index("row")["auto"][row + 4]


def test_one_row_may_be_given_in_any_usual_form_and_the_forecaster_never_changes(tmp_path):
    data = still().assign(date=pd.date_range("2020", periods=600))
    forecaster, row = ds.replay(data[:599], "y", missing=-200).forecaster, data[599:]
    row.to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    forms = [row.iloc[0], dict(row.iloc[0]), row.to_dict("records"), row.set_index("date")]
    forms += [
        row.astype(str),
        row.rename(columns=str.upper),
        row.assign(y=None),
        tmp_path / "new.csv",
    ]
    expected = forecaster.advance(row)[0]["auto"].item()
    assert [forecaster.advance(form)[0]["auto"].item() for form in forms] == [expected] * len(forms)
    assert forecaster.advance(row.assign(y=-200))[0]["target"].isna().all()
    assert pickle.loads(pickle.dumps(forecaster)).advance(row)[0]["auto"].item() == expected

    x, y = data[FEATURES].to_numpy(), data["y"].to_numpy()
    plain = ds.replay(x[:598], y[:598]).forecaster.advance(x[598], y[598])[1]
    assert plain.advance(x[599:])[0]["auto"].item() == expected
    with pytest.raises(ds.StudyError, match="does not fit rows of 4 column"):
        plain.advance(np.c_[y, x])


def test_a_waiting_row_is_known_in_float32_after_another_was_given_up_or_by_its_time_alone():
    data = still()
    asked = ds.replay(data[:598], "y").forecaster.advance(data[598:][FEATURES].astype(np.float32))[
        1
    ]
    assert asked.advance(data[599:])[0]["row"].tolist() == [600]
    data["date"] = pd.date_range("2020", periods=600)
    asked = ds.replay(data[:598], "y").forecaster.advance(data[598:599].drop(columns="y"))[1]
    told = asked.advance(data[598:599].assign(**dict.fromkeys(FEATURES)))[1]
    assert_same(told.advance(data[599:])[0], ds.replay(data, "y").predictions)


@pytest.mark.parametrize(
    "times",
    [
        lambda hours: {"day": hours.strftime("%d/%m/%y"), "hr": hours.hour},
        lambda hours: {"when": hours.strftime("%b %d, %Y %I:%M %p")},
        lambda hours: {"timestamp": (hours - pd.Timestamp(0)) // pd.Timedelta("1s")},
        lambda hours: {"lap": np.arange(600) // 30, "gate": np.arange(600) % 30},
    ],
    ids=range(4),
)
def test_new_times_are_read_as_the_old_ones_were(times):
    columns = times(pd.date_range("2020-01-09", periods=600, freq="h"))  # into February
    data, options = (
        still().assign(**columns),
        {"time": list(columns), "features": ["a", "b"], "lags": 3},
    )
    whole, forecaster = (
        ds.replay(data, "y", **options),
        ds.replay(data[:590], "y", **options).forecaster,
    )
    for row in range(590, 600):
        found, forecaster = forecaster.advance(data[row : row + 1])
        assert_same(found, whole.predictions)


def test_bad_rows_are_refused_with_their_cause():
    data = still().assign(date=pd.date_range("2020", periods=600))
    forecaster, row = ds.replay(data[:599], "y").forecaster, data[599:]
    for rows, message in [
        (row.drop(columns="b"), "no column 'b'"),
        (row.assign(a="lots"), "Row 1 of column 'a' holds 'lots'"),
        (row.assign(a=np.inf), "column 'a' holds 'inf'"),
        (row.assign(y=1e99), "past the limit"),
        (row.assign(date="soon"), "Row 1 has no time that can be read"),
        (row.assign(date="09/10/2021"), "cannot be read for sure .* like '2021-08-21"),
        (data[597:], "Row 1 of the new rows is at 2021-08-20, but later targets"),
        (data[598:].assign(a=0), "has been given before with its target"),
        (np.zeros(4), "had names"),
    ]:
        with pytest.raises(ds.StudyError, match=message):
            forecaster.advance(rows)
    with pytest.raises(ds.StudyError, match="holds 'flat', but the classes are 'down' and 'up'"):
        ds.replay(worded(), "y").forecaster.advance(row.assign(y="flat"))


def test_what_is_saved_does_not_grow_with_the_history_and_damage_is_refused(tmp_path):
    file, sizes = tmp_path / "forecaster.npz", []
    for rows in (2000, 6000):
        ds.replay(still(rows=rows), "y", ["a", "b"], lags=3, delay=2).forecaster.save(tmp_path)
        sizes.append(file.stat().st_size)
    assert sizes[0] == sizes[1]
    with np.load(file, allow_pickle=False) as arrays:
        assert all(arrays[name] is not None for name in arrays)
    content, (settings, arrays) = file.read_bytes(), archive.read(file)
    flipped = (
        content[:n] + bytes([content[n] ^ 1]) + content[n + 1 :]
        for n in range(10, len(content), 9973)
    )
    for damaged in (b"", content[:-1], content[: len(content) // 2], *flipped):
        file.write_bytes(damaged)
        with pytest.raises(ds.StudyError, match="is damaged"):
            ds.load_forecaster(tmp_path)
    with file.open("w+b") as stream:
        archive.write(settings | {"format": 2}, arrays, stream)
    with pytest.raises(ds.StudyError, match="format version 2"):
        ds.load_forecaster(tmp_path)
    with pytest.raises(ds.StudyError, match="Cannot read"):
        ds.load_forecaster(tmp_path / "none")


def test_a_failed_save_leaves_the_earlier_one(tmp_path, monkeypatch):
    first = ds.replay(still(), "y").forecaster
    first.save(tmp_path)

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space left"):
        first.advance(still(1))[1].save(tmp_path)
    assert ds.load_forecaster(tmp_path).rows == 600
    assert zipfile.is_zipfile(tmp_path / "forecaster.npz")


class Jittery(Last):
    size: float = ds.number(0.1)

    def init(self, key, task):
        return key, super().init(key, task)

    def predict(self, state, x):
        return state[1] + self.size * jax.random.normal(state[0])

    def update(self, state, x, y):
        return jax.random.split(state[0])[0], y


def test_a_class_of_your_own_is_supplied_when_loading(tmp_path):
    forecaster = ds.replay(still(), "y", predictors={"mine": Jittery()}).forecaster
    forecaster.save(tmp_path)
    for given, message in [
        (None, "code of your own"),
        ({"mine": Jittery(size=1)}, "not as it was saved"),
    ]:
        with pytest.raises(ds.StudyError, match=message):
            ds.load_forecaster(tmp_path, given)
    loaded = ds.load_forecaster(tmp_path, {"mine": Jittery()})
    pd.testing.assert_frame_equal(*(each.advance(still(1))[0] for each in (forecaster, loaded)))


@pytest.mark.exhaustive
def test_a_committee_conforms():
    assert "bad rows" in ds.check(ds.Committee())


def played(committee, state, x, y):
    def step(state, row):
        return committee.update(state, *row), committee.predictions(state, row[0])

    return jax.lax.scan(step, state, (x, y))[1]


@pytest.mark.usefixtures("float64")
def test_the_pure_predictor_goes_on_from_the_state_under_jit_and_vmap():
    data = by_day(stores(slopes=(1, -1, 2)))
    data.loc[[500, 520], "y"] = data.loc[520, "a"] = np.nan
    forecaster = ds.replay(data[:450], "y", series="store").forecaster
    later = [data[450:][data["store"][450:] == name] for name in forecaster.series]
    x, y = (np.stack([each[names] for each in later]) for names in (forecaster.columns, "y"))
    found = jax.jit(jax.vmap(played, (None, 0, 0, 0)))(forecaster.predictor, forecaster.state, x, y)
    expected = forecaster.advance(data[450:])[0]
    for name, values in found.items():
        np.testing.assert_allclose(values.T.ravel(), expected[name], 1e-8, err_msg=name)


@pytest.mark.exhaustive
def test_a_fresh_committee_in_float32_does_as_well_as_a_replay():
    data = kinds(600).assign(mine=lambda each: each["y"] + still(3)["a"])
    found = ds.replay(data, "y", forecast="mine")
    data["kind"] = data["kind"].str.lower().map(found.forecaster.categories["kind"].index)
    committee, x = found.forecaster.predictor, data[found.forecaster.columns].to_numpy(np.float32)
    state = committee.init(jax.random.key(0), ds.Task(features=4))
    made = jax.jit(played)(committee, state, x, data["y"].to_numpy(np.float32))
    errors = (np.asarray(made["auto"]) - data["y"])[found.predictions["scored"]]
    assert np.mean(errors**2) == pytest.approx(found.summary["loss"].iloc[-1], rel=0.02)
    with pytest.raises(ds.StudyError, match="does not fit this committee"):
        committee.predict(state, x[0, :3])
