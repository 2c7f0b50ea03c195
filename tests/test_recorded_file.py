"""A file as the world of a study."""

import numpy as np
import pandas as pd
import pytest
import tomli_w

import driftswarm as ds
from tests.helpers import assert_refused

pytestmark = pytest.mark.usefixtures("one_device", "no_report")
STUDY = """
swarm = "none"
environment = { kind = "stream", file = "data.csv", target = "y" }
learner = "optax"
sweep = { "learner.learning_rate" = [0.0, 0.1] }
"""


@pytest.fixture
def table(tmp_path):
    x = np.random.default_rng(0).normal(size=40).round(3)
    table = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=40), "x": x, "y": 2 * x + 1})
    table[::-1].to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "study.toml").write_text(STUDY)
    return table


def load(folder):
    with pytest.warns(UserWarning, match="data.csv: "):
        return ds.load_study(folder / "study.toml")


def test_a_sweep_plays_every_row_once_in_the_order_of_time(table, tmp_path):
    found, fit, total = ds.run(load(tmp_path))["final_regret"], np.zeros(2), 0
    for x, y in zip(table["x"], table["y"], strict=True):
        error = fit @ [1, x] - y
        fit, total = fit - 0.2 * error * np.array([1, x]), total + error**2
    np.testing.assert_allclose(found.values.ravel(), [(table["y"] ** 2).sum(), total], 1e-5)


def test_other_data_is_another_study(table, tmp_path):
    study = load(tmp_path)
    ds.run(study, tmp_path / "out")
    (tmp_path / "whole.toml").write_text(tomli_w.dumps(study.to_table()))
    assert ds.load_study(tmp_path / "whole.toml").simulation == study.simulation
    table.assign(y=table["y"] + 10)[::-1].to_csv(tmp_path / "data.csv", index=False)
    assert_refused(load(tmp_path), tmp_path / "out", "environment.checksum")
    with pytest.raises(ds.StudyError, match="has changed"):
        ds.load_study(tmp_path / "whole.toml")


def test_a_column_that_gives_the_target_away_is_noted_and_classes_are_one_hot(table, tmp_path):
    file = tmp_path / "classes.csv"
    table[["x", "y"]].assign(kind=np.arange(40) ** 2 % 3 * 2).to_csv(file, index=False)
    with pytest.warns(UserWarning, match="suspiciously exact"):
        ds.RecordedFile(file=file, target="y")
    assert ds.RecordedFile(file=file, target="kind", classes=3).y[:2].tolist() == [
        [1, 0, 0],
        [0, 0, 1],
    ]
    with pytest.raises(ds.StudyError, match="does not fit the target 2"):
        ds.RecordedFile(file=file, target="kind", classes=2)


@pytest.mark.filterwarnings("ignore:data.csv")
@pytest.mark.extended
def test_it_conforms(table, tmp_path):
    assert "look-ahead" in ds.check(
        ds.RecordedFile(file=tmp_path / "data.csv", target="y", delay=2)
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"file": "absent.csv"}, "Cannot read"),
        ({"target": "z"}, "z"),
        ({"features": ["x"]}, "environment.features"),
        ({"columns": [{}]}, "wrong type"),
        ({"file": "stacked.csv"}, "one row would give away the next"),
    ],
)
def test_what_cannot_be_played_is_refused(table, tmp_path, monkeypatch, settings, message):
    monkeypatch.chdir(tmp_path)
    pd.concat([table.assign(store=name) for name in "ab"]).to_csv("stacked.csv", index=False)
    with pytest.raises(ds.StudyError, match=message):
        ds.Study.from_table(
            {"environment": {"kind": "stream", "file": "data.csv", "target": "y"} | settings}
        )
