"""Replays: a long one, many series, one row at a time, and beside River on public streams."""

import functools
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import driftswarm as ds
from benchmarks.timing import check, in_a_process, time_all
from driftswarm.judging.scoring import losses_of
from driftswarm.streams.stream import read_stream
from driftswarm.streams.table import Choices

MOST_SECONDS = {"a million rows": 30, "1,000 series of 1,000 rows": 60}
MOST_GIGABYTES, MOST_MILLISECONDS, MOST_GROWTH, LEAST_GAIN = 2, 5, 1.2, 2
FEATURES, STEPS, MISSING = 8, 200, -200


def _drifting(rows: int, series: int = 1) -> pd.DataFrame:
    rng, shape = np.random.default_rng(0), (rows, series, FEATURES)
    x = rng.normal(size=shape)
    jumps = (rng.random((rows, series, 1)) < 0.002) * rng.normal(size=shape)
    y = (x * jumps.cumsum(0)).sum(2) + rng.normal(size=shape[:2])
    return pd.DataFrame(x.reshape(-1, FEATURES)).add_prefix("x").assign(y=y.ravel())


def _dated(rows: int, series: int) -> pd.DataFrame:
    days = pd.date_range("2000", periods=rows, freq="h").repeat(series)
    return _drifting(rows, series).assign(date=days, shop=np.tile(range(series), rows))


def long_replays(_repeats: int) -> list[bool]:
    """The command, from a CSV file to the report; and again once the file has grown."""
    print("\nreplay:")
    checks, options = [], ([], ["--series", "shop"])
    tables = functools.partial(_drifting, 1_001_000), functools.partial(_dated, 1001, 1000)
    for (name, most), make, more in zip(MOST_SECONDS.items(), tables, options, strict=True):
        with tempfile.TemporaryDirectory() as folder:
            table, data = make(), Path(folder, "data.csv")
            command = ("replay", str(data), "--target", "y", *more, "--out", folder)
            table[:-1000].to_csv(data, index=False)
            seconds, peak = in_a_process("-m", "driftswarm", *command)
            table[-1000:].to_csv(data, index=False, header=False, mode="a")
            again, second_peak = in_a_process("-m", "driftswarm", *command)
        print(f"  {name}, and 1,000 rows more: {again:.0f} s and {second_peak:.2f} GB")
        checks += [
            check(seconds < most, f"{name}: {seconds:.0f} s; target {most}"),
            check(peak < MOST_GIGABYTES, f"{name}: {peak:.2f} GB; target {MOST_GIGABYTES}"),
        ]
    return checks


def advancing(repeats: int) -> list[bool]:
    """`Forecaster.advance` on one row of a DataFrame."""
    spelt = _dated(2000, 1).drop(columns="shop").astype({"date": str})
    cases = {
        "after 1,000 rows": (_drifting(1000 + STEPS), {}),
        "after 100,000 rows": (_drifting(100_000 + STEPS), {}),
        "dates as text, a category and 3 lags": (
            spelt.assign(sky=["sun", "rain"] * 1000),
            {"lags": 3},
        ),
        "one of 1,000 series": (_dated(30, 1000), {"series": "shop"}),
    }

    def one_by_one(forecaster: ds.Forecaster, rows: list[pd.DataFrame]) -> None:
        for row in rows:
            forecaster = forecaster.advance(row)[1]

    contenders = {
        name: functools.partial(
            one_by_one,
            ds.replay(table[:-STEPS], "y", **options).forecaster,
            [table.iloc[[row]] for row in range(-STEPS, 0)],
        )
        for name, (table, options) in cases.items()
    }
    print("\nadvance:")
    each = {n: 1e3 * timing.seconds / STEPS for n, timing in time_all(contenders, repeats).items()}
    growth = each["after 100,000 rows"] / each["after 1,000 rows"]
    return [
        *(
            check(ms < MOST_MILLISECONDS, f"{name}: {ms:.1f} ms; target {MOST_MILLISECONDS}")
            for name, ms in each.items()
        ),
        check(growth < MOST_GROWTH, f"100 times the history takes {growth:.2f} times as long"),
    ]


def public_streams(folder: Path) -> dict[str, tuple[Any, str, list[str] | None]]:
    """The data, the target and the features of each stream in docs/replay.md."""
    bikes, sensors = (
        pd.read_csv(folder / "hour.csv"),
        ["1(CO)", "2(NMHC)", "3(NOx)", "4(NO2)", "5(O3)"],
    )
    angle = bikes["hr"] * np.pi / 12
    bikes = bikes.assign(sine=np.sin(angle), cosine=np.cos(angle))
    prices = ["nswdemand", "vicprice", "vicdemand", "transfer"]
    return {
        "Air quality": (
            folder / "AirQualityUCI.csv",
            "CO(GT)",
            [*map("PT08.S{}".format, sensors), "T", "RH"],
        ),
        "Bike sharing": (
            bikes,
            "cnt",
            ["temp", "hum", "windspeed", "workingday", "sine", "cosine"],
        ),
        "ETT": (folder / "ETTh1.csv", "OT", None),
        "Electricity price": (folder / "elec.csv", "nswprice", prices),
        "PyNOL": (folder / "pynol.csv", "y", None),
        "Electricity, up or down": (folder / "elec.csv", "class", None),
        "Rain": (folder / "noaa_weather.csv", "target", None),
    }


def _rivals(has_classes: bool) -> dict[str, Any]:
    from river import ensemble, forest, linear_model, optim, preprocessing, tree  # noqa: PLC0415

    if has_classes:
        models = {
            **{
                f"LogisticRegression, step {s}": linear_model.LogisticRegression(
                    optim.SGD(s), intercept_lr=s
                )
                for s in (0.01, 0.1, 1)
            },
            "ALMAClassifier": linear_model.ALMAClassifier(),
            "HoeffdingAdaptiveTreeClassifier": tree.HoeffdingAdaptiveTreeClassifier(seed=0),
            "ARFClassifier": forest.ARFClassifier(seed=0),
            "LeveragingBaggingClassifier": ensemble.LeveragingBaggingClassifier(
                tree.HoeffdingTreeClassifier(), seed=0
            ),
        }
    else:
        models = {
            **{
                f"LinearRegression, step {s}": linear_model.LinearRegression(
                    optim.SGD(s), intercept_lr=s
                )
                for s in (0.001, 0.01, 0.03)
            },
            "HoeffdingAdaptiveTreeRegressor": tree.HoeffdingAdaptiveTreeRegressor(seed=0),
            "ARFRegressor": forest.ARFRegressor(seed=0),
        }
    return {name: preprocessing.StandardScaler() | model for name, model in models.items()}


def _played(
    model: Any, x: np.ndarray, y: np.ndarray, has_classes: bool
) -> tuple[np.ndarray, float]:
    """Its predictions, and the seconds that they took. They are clipped, much as ours are."""
    found, whole = np.full(len(y), np.nan), np.flatnonzero(np.isfinite(x).all(1) & np.isfinite(y))
    rows, start = [dict(enumerate(row)) for row in x[whole].tolist()], time.perf_counter()
    for place, row, target in zip(whole, rows, y[whole].tolist(), strict=True):
        found[place] = (
            model.predict_proba_one(row).get(True, 0) if has_classes else model.predict_one(row)
        )
        model.learn_one(row, bool(target) if has_classes else target)
    seconds, (low, high) = (
        time.perf_counter() - start,
        (np.roll(f.accumulate(y), 1) for f in (np.fmin, np.fmax)),
    )
    room = -1e-3 if has_classes else 0.25 * (high - low)
    return found.clip(low - room, high + room), seconds


def against_river(repeats: int) -> list[bool]:
    """`auto` beside River's best, chosen in hindsight, with the same rows and inputs."""
    if not (shared := os.environ.get("DRIFTSWARM_SHARED")):
        print("\nriver: skipped, since DRIFTSWARM_SHARED does not name a folder of streams")
        return []
    print("\n| Stream | auto | River's best | Its loss | Seconds (compiling) | Its seconds |")
    slower = []
    for name, (data, target, features) in public_streams(Path(shared, "streams")).items():
        run = functools.partial(ds.replay, data, target, features, missing=MISSING)
        (timing,) = time_all({name: run}, repeats).values()
        found, choices = timing.outputs, Choices(target, features, None, [MISSING], None, "utf-8")
        stream, scored = read_stream(data, choices), found.predictions["scored"].to_numpy()
        x, y = np.column_stack([stream.x, pd.Series(stream.y).ffill().shift()]), stream.y
        has_classes = found.classes is not None
        played = {n: _played(model, x, y, has_classes) for n, model in _rivals(has_classes).items()}
        made = {n: each[0] for n, each in played.items()} | {
            "auto": found.predictions["auto"].to_numpy()
        }
        measures = {
            "loss": {n: losses_of(p, y, has_classes)[scored].mean() for n, p in made.items()}
        }
        if has_classes:
            measures["errors"] = {n: ((p > 0.5) != y)[scored].mean() for n, p in made.items()}
        for measure, values in measures.items():
            best = min(played, key=lambda n, values=values: np.nan_to_num(values[n], nan=np.inf))
            times = f"{timing.seconds:.2f} ({timing.compile_seconds:.1f}) | {played[best][1]:.2f}"
            print(
                f"| {name}, {measure} | {values['auto']:.4g} | {best} | {values[best]:.4g} "
                f"| {times} |",
                flush=True,
            )
            slower += [name] * (played[best][1] < LEAST_GAIN * timing.seconds)
    return [
        check(
            not slower, f"streams on which a replay is not twice as fast as River's best: {slower}"
        )
    ]
