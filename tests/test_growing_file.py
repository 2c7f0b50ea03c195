"""Replaying into the same folder plays only what is new, and never contradicts what was played."""

import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import driftswarm as ds
from driftswarm.forecasting.track import Track
from driftswarm.streams.example import example_stream
from tests.helpers import Last, contents
from tests.streams import FEATURES, by_day, kinds, still, stores

pytestmark = [pytest.mark.long, pytest.mark.extended]


@pytest.fixture
def counts(monkeypatch):
    """How many rows each track is given. Figures are not drawn."""
    found, advanced = [], Track.advanced
    monkeypatch.setattr(
        Track, "advanced", lambda *given: found.append(len(given[1].y)) or advanced(*given)
    )
    monkeypatch.setattr("driftswarm.report.stream._CHARTS", {})
    return found


def dated(rows=600):
    return still(rows=rows).assign(date=pd.date_range("2020", periods=rows))


def assert_same(found, whole):
    for name in ("predictions", "summary", "coefficients", "upcoming"):
        pd.testing.assert_frame_equal(getattr(found, name), getattr(whole, name), check_exact=True)
    assert (found.change_points, found.verdict) == (whole.change_points, whole.verdict)


@pytest.mark.parametrize(
    ("data", "options", "arrange"),
    [
        (example_stream(), {"delay": 2}, lambda rows: rows),
        (dated(), {}, lambda rows: rows[::-1].reset_index(drop=True)),
        (kinds(600), {}, lambda rows: rows),
        (
            by_day(stores()),
            {"series": "store"},
            lambda rows: rows.sort_values(["store", "date"], ignore_index=True),
        ),
        (by_day(stores()), {"features": ["a", "b"], "lags": 3}, lambda rows: rows),
    ],
    ids=["long", "newest first", "categories", "stacked series", "pooled"],
)
def test_a_grown_file_gives_what_a_fresh_replay_gives(data, options, arrange, tmp_path, counts):
    played = 0
    for end in (len(data) * 2 // 5, len(data) * 4 // 5, len(data), len(data)):
        rows = data[:end].assign(y=data["y"].mask(data.index >= end - 4))
        counts.clear()
        found = ds.replay(arrange(rows), "y", out=tmp_path, **options)
        assert sum(counts) <= end - played + 7
        played = end
    assert_same(found, ds.replay(arrange(rows), "y", **options))
    assert len(found.upcoming) == 4
    assert ds.load_forecaster(tmp_path).rows == len(data)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda data: data.assign(y=data["y"].mask(data.index.isin([9, 499]), 0)),
            "rows 10, 500 now differ, in y",
        ),
        (lambda data: data.assign(a=data["a"].mask(data.index == 41, 0)), "row 42 now differs"),
        (lambda data: data.assign(y=data["y"].mask(data.index == 41)), "row 42 now differs"),
        (lambda data: data.drop(index=7).reset_index(drop=True), "what stood in row 8 is gone"),
        (lambda data: data[:300], "rows 301, .* 310 and 190 more is gone"),
        (
            lambda data: pd.concat([data, data[5:6].assign(a=0)], ignore_index=True),
            "row 601 came in",
        ),
        (lambda data: data.drop(columns="d"), r"features is \['a', 'b', 'c', 'd'\] there"),
    ],
    ids=range(7),
)
def test_edited_rows_are_named_and_nothing_is_lost(edit, message, tmp_path, counts):
    ds.replay(dated()[:500], "y", out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ds.StudyError, match=message):
        ds.replay(edit(dated()), "y", out=tmp_path)
    assert contents(tmp_path) == before


def test_a_waiting_row_may_be_revised_and_a_target_that_comes_late_is_learned(tmp_path, counts):
    data = dated()
    blank = data.index.isin([100, 498, 499])
    ds.replay(
        data.assign(y=data["y"].mask(blank), a=data["a"].mask(data.index == 499, 9))[:500],
        "y",
        out=tmp_path,
    )
    found = ds.replay(data, "y", out=tmp_path)
    assert_same(found, ds.replay(data, "y"))
    assert "Targets came late, in row 101, so all rows were played again." in found.notes


def test_saving_with_fewer_digits_is_no_edit(tmp_path, counts):
    for rows, digits in ((500, None), (600, "%.10g")):
        dated()[:rows].to_csv(tmp_path / "data.csv", index=False, float_format=digits)
        found = ds.replay(tmp_path / "data.csv", "y", out=tmp_path)
    assert "500 rows were played before, and the other 100 now." in found.notes


def test_a_series_that_only_had_questions_may_go(tmp_path, counts):
    data = stores()
    asked = data[:2].assign(store="Z", y=np.nan)
    ds.replay(pd.concat([asked, data], ignore_index=True), "y", series="store", out=tmp_path)
    assert_same(*(ds.replay(data, "y", series="store", out=out) for out in (tmp_path, None)))


def test_your_own_code_must_predict_what_it_did(tmp_path, counts, monkeypatch):
    for rows in (500, 600):
        ds.replay(still()[:rows], "y", predictors={"mine": Last()}, out=tmp_path)
    monkeypatch.setattr(Last, "predict", lambda self, state, x: -state)
    with pytest.raises(ds.StudyError, match="mine predicted something else"):
        ds.replay(still(), "y", predictors={"mine": Last()}, out=tmp_path)


def test_a_folder_of_the_release_takes_the_same_replay_and_no_other(tmp_path, counts):
    data = pd.DataFrame(np.arange(250.0).reshape(50, 5) ** 2 % 17, columns=[*FEATURES, "y"])
    data["date"] = pd.date_range("2020", periods=50)
    (tmp_path / ".driftswarm").mkdir()
    digest = "9c6ac1f4ef68e32184e8e47d5fa69515eab29723cce60bfcbde7b8c44df57e4c"
    (tmp_path / ".driftswarm" / "replay").write_text(digest)
    with pytest.raises(ds.StudyError, match="replay of other data"):
        ds.replay(data.assign(date=data["date"][::-1].to_numpy()), "y", out=tmp_path)
    ds.replay(data, "y", out=tmp_path)
    assert (tmp_path / "predictions.csv").exists()


# The command, which sends itself SIGKILL once it has written half of its nth file.
KILLED = """
import os, signal, sys
from driftswarm import cli
left, fsync = [int(sys.argv.pop(1))], os.fsync
def dying(file):
    left[0] -= 1
    if not left[0]:
        os.ftruncate(file, os.fstat(file).st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)
    fsync(file)
os.fsync = dying
cli.main()
"""


@pytest.mark.exhaustive
def test_the_command_survives_being_killed_and_prints_the_forecasts(tmp_path):
    data, out = dated(), tmp_path / "replay"
    data.loc[598:, "y"] = np.nan
    data[:500].to_csv(file := tmp_path / "data.csv", index=False)
    ds.replay(file, "y", out=out)
    data.to_csv(file, index=False)

    def command(files):
        arguments = [
            sys.executable,
            "-c",
            KILLED,
            str(files),
            "replay",
            file,
            "--target",
            "y",
            "--out",
            out,
        ]
        return subprocess.run(arguments, capture_output=True, text=True, check=False)

    for files, rows in {1: 500, 3: 500, 7: 600}.items():  # the history; the forecaster; a table
        assert command(files).returncode == -signal.SIGKILL
        assert ds.load_forecaster(out).rows == rows
    printed, whole = command(0), ds.replay(file, "y").predictions
    assert (printed.returncode, "edited" in printed.stderr) == (0, False)
    assert "598 rows were played before" in printed.stdout
    assert f"600 2021-08-22 {whole['auto'].iloc[-1]:.7g}" in " ".join(printed.stdout.split())
    pd.testing.assert_frame_equal(pd.read_csv(out / "predictions.csv"), whole)
