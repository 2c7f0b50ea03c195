"""Generated streams. All give the models five inputs, so that few programs are compiled."""

import numpy as np
import pandas as pd

FEATURES = ["a", "b", "c", "d"]


def still(seed=0, rows=600, noise=None):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 4)) * [1, 10, 0.1, 1] + [0, 5, 100, 0]
    noise = rng.normal(size=rows) if noise is None else noise(rng, rows)
    return pd.DataFrame(x, columns=FEATURES).assign(y=3 + x @ [1, 0.1, 5, 0] + noise)


def stores(seed=0, days=200, slopes=(1, 1, 1), levels=(0, 0, 0), shock=0.0):
    """Series one after another, none of which drifts, with a shock each day that they share."""
    shocks = shock * np.random.default_rng(seed).normal(size=days)
    parts = []
    for number, (slope, level) in enumerate(zip(slopes, levels, strict=True)):
        part = still(10 * seed + number + 1, days, lambda rng, rows: 0.3 * rng.normal(size=rows))
        part["y"] += level + (slope - 1) * part["a"] + shocks
        parts.append(part.assign(store="ABCDE"[number], date=pd.date_range("2020", periods=days)))
    return pd.concat(parts, ignore_index=True)


def by_day(data):
    return data.sort_values("date", kind="stable", ignore_index=True)


def kinds(rows=3000, seed=0, count=12):
    """Each kind has its own effect, and the second half of the kinds arrive halfway."""
    rng, data = np.random.default_rng(seed), still(seed, rows).drop(columns=["c", "d"])
    codes = rng.integers(np.where(np.arange(rows) < rows / 2, count // 2, count))
    y = data["a"] + rng.normal(0, 3, count)[codes] + rng.normal(0, 0.5, rows)
    return data.assign(kind=[f"Kind {code}" for code in codes], y=y)


def labelled(rows=3000, seed=0):
    """Two classes whose log-odds flip halfway; and their true chances."""
    data, rng = still(seed, rows), np.random.default_rng(seed + 1)
    chance = 1 / (1 + np.exp(-0.5 - np.repeat([2, -2], rows // 2) * data["a"]))
    return data.assign(y=(rng.random(rows) < chance).astype(int)), chance


def advised(rows=600):
    """Three forecasts with independent errors, each missing in a fifth of the rows."""
    data, rng = still(rows=rows), np.random.default_rng(1)
    for name in ("p", "q", "base"):
        data[name] = (data["y"] + rng.normal(0, 0.3, rows)).mask(rng.random(rows) < 0.2)
    return data


def losses(found):
    return found.summary.set_index("predictor")["loss"]
