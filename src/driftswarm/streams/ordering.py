"""The order in which rows happened, and the series that they belong to."""

import itertools
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from driftswarm.core.errors import StudyError
from driftswarm.core.means import Floats, Places
from driftswarm.streams.calendar import Calendar
from driftswarm.streams.dates import Cells, numbers
from driftswarm.streams.labels import Names, check_named, series_of
from driftswarm.streams.time_column import (
    Time,
    found_time,
    has_time_name,
    named_time,
    restarts,
    words,
)

_SERIES_WORDS = (
    "id|series|store|shop|site|station|sensor|meter|device|machine|item|sku|product|ticker|symbol"
    "|country|region|city|branch|firm|company|customer|user|subject|patient|entity"
)
_SHORTEST_SERIES, _REPEATS = 10, 0.01
_EDGE = 0.01  # a series that starts or ends within this share of an end changes nothing


class Order(NamedTuple):
    """Each of the first three arrays has an entry for each row, in the order of time."""

    rows: Places
    """The row's place in the user's table."""
    times: Places
    """How many distinct times came before its own."""
    series: Places
    names: Names
    """Those of the series."""
    named_by: list[str]
    seams: Places
    """The places at which one of several series that share a model starts or ends."""
    time: Time | None
    """If it is fine enough to say which rows come together. It is in the user's order."""
    cells: dict[str, Cells]
    """The columns that it was read in."""
    calendar: Calendar
    columns: list[str]
    """Those that give the time, or name the series."""
    notes: list[str]


def has_series_name(name: str) -> bool:
    """Whether a column's name suggests that it says which series a row belongs to."""
    pattern = (
        rf"(?:(?:\w+ )?(?:{_SERIES_WORDS})|group|unit)(?: ?(?:id|no|nr|nbr|num|number|code|name))?"
    )
    return bool(re.fullmatch(pattern, words(name)))


def order_of(
    y: Floats,
    labels: Mapping[str, Cells],
    named: list[str] | None,
    day_first: bool | None,
    separate: list[str],
) -> Order:
    """The order by the `named` columns, or by those found among `labels` if that is None.

    If none are named, the rows keep their order. Any `separate` columns name the series.
    """
    rows, moves = len(y), np.diff(y[~np.isnan(y)])
    by_target = rows >= _SHORTEST_SERIES and (moves >= 0).all() != (moves <= 0).all()
    given = series_of({name: labels[name] for name in separate}) if separate else None
    labels = {name: cells for name, cells in labels.items() if name not in separate}
    ids = (
        {}
        if separate
        else {n: _codes(cells) for n, cells in labels.items() if not has_time_name(n)}
    )
    ids = dict(sorted(ids.items(), key=lambda each: not has_series_name(each[0])))
    sure = {n: ids[n] for n in ids if has_series_name(n) or np.isnan(numbers(labels[n][:99])).all()}

    def has_series(times: Floats) -> bool:
        if given is None:
            return bool(_key(times, sure))
        return bool(pd.DataFrame({"series": given, "time": times}).duplicated().mean() < _REPEATS)

    try:
        if named:
            time: Time | None = named_time({name: labels[name] for name in named}, day_first)
        else:
            time = found_time(labels, day_first, has_series, by_target)
    except StudyError:
        if named != []:
            raise
        time = None  # it was only sought to keep it out of the features
    columns = time.names if time else []
    if given is None:
        by, series = _series(rows, time, {n: ids[n] for n in ids if n not in columns}, list(sure))
        given = series_of({name: labels[name] for name in by}) if by else None
    else:
        check_named(given, by := separate)
    if given is None:
        names = np.array(
            [f"{n:09}" for n in range(series.max() + 1)] if series.any() else [""], object
        )
    else:
        series, names = pd.factorize(given, sort=True)

    order = times = np.arange(rows)
    notes, calendar = ["The rows are taken in the order given."], Calendar()
    if time is not None and named != []:
        backwards = time.values[0] > time.values[-1] and np.mean(np.diff(time.values) > 0) < 0.5
        order = order[::-1] if backwards else order
        order = order[np.argsort(time.values[order], kind="stable")]
        done = "are in order" if (order == times).all() else "were sorted, oldest first"
        notes = [f"The time is {' and '.join(columns)}, and the rows {done}."]
    time = None if time is None or named == [] or time.is_coarse else time
    if time is not None:
        distinct, times = np.unique(time.values[order], return_inverse=True)
        longest = series == np.bincount(series).argmax()
        calendar = Calendar.of(
            np.unique(time.values[longest]) if separate else distinct, time.is_date
        )
    series = series[order]
    notes += _notes(times, len(names), by, bool(separate))
    seams = times[:0] if separate else _seams(times, series)
    cells = {name: labels[name] for name in columns}
    columns = [*columns, *filter(has_series_name, by)]
    return Order(order, times, series, names, by, seams, time, cells, calendar, columns, notes)


def _notes(times: Places, series: int, by: list[str], is_separate: bool) -> list[str]:
    whose = f"by {' and '.join(by)}" if by else "as the time starts again"
    if is_separate:
        return [f"There are {series:,} series, {whose}. Each has a model of its own."]
    shared = (
        f"The {len(times):,} rows have {times[-1] + 1:,} distinct times. Rows that share a time "
        "are all predicted before any is learned from."
    )
    pooled = f"There are {series:,} series, {whose}. They share a model, unless you set series."
    return [shared] * bool(times[-1] + 1 < len(times)) + [pooled] * (series > 1)


def _codes(cells: Cells) -> Places:
    return np.asarray(pd.factorize(cells.astype(str), sort=True, use_na_sentinel=False)[0])


def _key(times: Floats, ids: Mapping[str, Places]) -> dict[str, Places]:
    """The one or two of `ids` that tell apart the rows which share a time."""
    distinct, at, counts = np.unique(times, return_inverse=True, return_counts=True)
    few = [name for name in ids if 0 < ids[name].max() < min(4 * counts.max(), len(times) / 3)]
    choices = [*itertools.combinations(few, 1), *itertools.combinations(few[:5], 2)]
    for names in choices if len(distinct) < 0.9 * len(times) else ():
        series = _combined([ids[name] for name in names])
        repeats = pd.Series(series * len(distinct) + at).duplicated().mean()
        if series.max() < 4 * counts.max() and repeats < _REPEATS:
            return {name: ids[name] for name in names}
    return {}


def _combined(codes: list[Places]) -> Places:
    return np.unique(codes[0] * (codes[-1].max() + 1) + codes[-1], return_inverse=True)[1]


def _series(
    rows: int, time: Time | None, ids: Mapping[str, Places], sure: list[str]
) -> tuple[list[str], Places]:
    """The columns that name each row's series, if any do, and that series' number."""
    timed = time is not None and not time.is_coarse
    if time is not None and timed:
        if key := _key(time.values, ids):
            return list(key), _combined(list(key.values()))
        turns = restarts(time)
        if 0 < turns.sum() < rows / _SHORTEST_SERIES and len(set(time.values)) < 0.9 * rows:
            return [], np.append(0, turns.cumsum())
    for name, codes in ids.items():
        blocks = 1 + np.count_nonzero(np.diff(codes))
        stacked = 1 < blocks == codes.max() + 1 <= rows / _SHORTEST_SERIES
        # Under one running time a label may be a season, and two numbers may be a switch.
        if stacked and (has_series_name(name) or (not timed and (name in sure or blocks > 2))):
            return [name], codes
    return [], np.zeros(rows, np.intp)


def _seams(times: Places, series: Places) -> Places:
    spans = pd.Series(times).groupby(series).agg(["min", "max"])
    seams = np.searchsorted(times, np.union1d(spans["min"], spans["max"] + 1))
    return seams[(seams > _EDGE * len(times)) & (seams < (1 - _EDGE) * len(times))]
