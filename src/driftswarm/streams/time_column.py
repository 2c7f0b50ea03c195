"""Which columns of a table hold the time of its rows."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from driftswarm.core.errors import StudyError
from driftswarm.core.means import Floats
from driftswarm.streams import dates
from driftswarm.streams.cells import BLANKS, as_text
from driftswarm.streams.dates import Cells

_PARTS = {
    "year": "year|yr|yyyy|yy",
    "quarter": "quarter|qtr",
    "month": "month|mnth|mon|mo|mm",
    "week": "week|wk",
    "day": "day|dy|dd|day of month",
    "day of year": "doy|day ?of ?year",
    "hour": r"hh|(?:hour|hr)(?: .*)?|(?!per)\w+ hour",
    "minute": "minute|min",
    "second": "second|sec",
}
_CYCLES = {"quarter": 4, "month": 12, "week": 53, "day": 366}
_CLOCK_UNITS = {"hour": dates.HOUR, "minute": 60 * dates.SECOND, "second": dates.SECOND}
_DATE_WORDS = "(?<!to )date|datetime|timestamp|datum|fecha|dteday|epoch|unix|unixtime|utc|at$"
_TIME_WORDS = rf"{_DATE_WORDS}|time|ts|dt|ds|day|month|period|year|yearweek"
_PLAIN_NAMES = (
    r"(?:date ?)?time(?: ?(?:stamp|step)| (?:s|ms|sec|seconds|utc))?|date|datum|fecha|dteday"
    r"|t|ts|dt|ds|step|period|day|week|month|quarter|year|created(?: \w+)?"
)
_SAMPLE, _FEWEST_ROWS = 200, 10
_IN_FILE_ORDER = "or set time to 'none' to keep the rows in their order"


class Time(NamedTuple):
    """The time of each row, and the columns that it comes from."""

    names: list[str]
    values: Floats
    is_date: bool = True
    """If so, the values are microseconds since 1970. If not, they are the column's own numbers."""
    is_coarse: bool = False
    """Whether it only shows which way the rows run, as a year does beside daily rows."""
    is_written: bool = False
    """Whether its cells are dates beyond doubt, and not numbers that could be something else."""


def words(name: str) -> str:
    """A column's name as words in lower case, so that orderDate and ORDER_DATE are the same."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("([a-z])([A-Z])", r"\1 \2", name).lower()))


def part_of_date(name: str) -> str | None:
    """Which part of a date, such as "year" or "hour", a column's name says that it holds."""
    return next((part for part, names in _PARTS.items() if re.fullmatch(names, words(name))), None)


def has_time_name(name: str) -> bool:
    """Whether a column's name suggests a time, or a part of one."""
    return _says(name, _TIME_WORDS) or _is_plain(name) or bool(part_of_date(name))


def holds_dates(cells: Cells) -> bool:
    """Whether most of a column's cells are dates or times of day."""
    return _is_clock(cells) or any(map(_mostly, dates.written_dates(_sample(cells))))


def restarts(time: Time) -> NDArray[np.bool_]:
    """For each row but the first, whether the time moves against its usual direction."""
    moves = np.diff(time.values)
    return min(moves < 0, moves > 0, key=np.sum)


def named_time(columns: Mapping[str, Cells], day_first: bool | None) -> Time:
    """The time in the `columns` that the user named."""
    names = list(columns)
    parts = {part_of_date(name): name for name in names}
    if "year" in parts:
        time = _assembled(columns, parts)
    else:
        dated = (_dated(name, columns[name], day_first, trusted=True) for name in names)
        time = next(filter(None, dated), None) or _counted(names[0], columns[names[0]])
    _check_cells(time, columns)
    for name in [name for name in names if name not in time.names]:
        time = _joined(time, name, columns[name])
        _check_cells(time, columns)
    return time


def found_time(
    columns: Mapping[str, Cells],
    day_first: bool | None,
    has_series: Callable[[Floats], bool],
    by_target: bool,
) -> Time | None:
    """The time among `columns`, if any. A doubtful one never reorders the rows: the user is asked.

    `has_series` says if a column tells equal times apart, and `by_target` that the rows are sorted
    by their target, so that their own order is no evidence.
    """
    found = [_dated(name, cells, day_first, trusted=False) for name, cells in columns.items()]
    clocks = {name: cells for name, cells in columns.items() if _is_clock(cells)}
    dated = [time for time in found if time and (_varies(time) or clocks)]
    sure = [time for time in dated if time.is_written and _is_calendar(time)]
    others = [time for time in (*dated, *_numbered(columns)) if _mostly(time.values)]
    others = [time for time in others if _varies(time)]
    in_order = [time for time in others if _runs_one_way(time.values)]
    if sure:
        counts = [each for each in in_order if each.names[0].lower() in ("t", "time", "step")]
        time = _agreed([*filter(_varies, sure)] or sure, [] if by_target else counts, columns)
        return _with_clock(time, columns, clocks, has_series)
    for time in others:
        if _runs_one_way(time.values):
            is_time = _shares(time, has_series)
        else:
            is_time = by_target or _is_axis(time, has_series)
        if is_time and not time.is_coarse:
            _check_cells(time, columns)
            has_days = time.is_date or part_of_date(time.names[0]) == "day"
            return _with_clock(time, columns, clocks, has_series) if has_days else time
    if in_order:
        return in_order[0]._replace(is_coarse=True)
    _check_none_is_missed(others, columns, by_target)
    return None


def _numbered(columns: Mapping[str, Cells]) -> Iterator[Time]:
    """Times that are not written as dates, the finest kinds first."""
    parts = {part_of_date(name): name for name in columns}
    if "year" in parts:
        yield _assembled(columns, parts)
    for name, cells in columns.items():
        if _is_plain(name) or _is_clock(cells):
            yield _counted(name, cells)
    for name, cells in columns.items():
        if has_time_name(name):  # FY1999 or 2016H1, say
            codes, distinct = pd.factorize(as_text(cells))
            years = pd.Series(distinct).str.extract(r"(?:^|\D)((?:18|19|20|21)\d\d)")[0]
            yield Time([name], np.asarray(years.astype(float), np.float64)[codes], False, True)


def _check_none_is_missed(times: list[Time], columns: Mapping[str, Cells], by_target: bool) -> None:
    for name, cells in columns.items():
        is_text = not _mostly(_some(cells)) and not _is_clock(cells)
        is_read = any(name in time.names and not time.is_coarse for time in times)
        is_named = _is_plain(name) or _says(name, _DATE_WORDS)
        if is_text and is_named and not is_read and cells.nunique() > min(len(cells) / 2, 31):
            _check_cells(Time([name], dates.written_dates(cells)[0]), columns)
    for time in times:
        disturbed = _is_nearly_in_order(time) and not (_is_cyclic(time) or time.is_coarse)
        if time.is_written or by_target or disturbed:
            raise StudyError(
                f"The rows are not in the order of {' and '.join(map(repr, time.names))}, which "
                f"may or may not be their time. Name it with time, {_IN_FILE_ORDER}."
            )


def _dated(name: str, cells: Cells, day_first: bool | None, trusted: bool) -> Time | None:
    """The column's dates, if that is what most of its cells are."""
    named = trusted or _is_plain(name) or _says(name, _DATE_WORDS)
    if named and cells.dtype.kind in "Oiu" and not _mostly(dates.packed_dates(_some(cells)), 0.9):
        cells = dates.with_marks(cells)
    if cells.dtype.kind == "M" or not _mostly(_some(cells), 0.1):
        sample = _sample(cells)
        if not any(map(_mostly, dates.written_dates(sample))):
            return None
        has_year = as_text(sample).str.contains(r"\d{4}").any()
        if not (named or has_year or cells.nunique() >= _FEWEST_ROWS):  # a version number, say
            return None
        values = _settled(name, cells, dates.written_dates(cells), day_first)
        return Time([name], values, is_written=True)
    if _mostly(dates.packed_dates(_some(cells)), 0.9):
        time = Time([name], dates.packed_dates(dates.numbers(cells)), is_written=True)
        return time if named or _is_regular(time, 0.5) else None
    if not _mostly(dates.counted_dates(_some(cells))):
        return None
    # An amount or a duration can be as large as a count of seconds or days, but is not as regular.
    values = dates.numbers(cells)
    time = Time([name], dates.counted_dates(values), is_written=True)
    is_unix, is_regular = np.nanmedian(values) > 1e8, _is_regular(time, 0.7)
    by_minutes = is_unix and is_regular and not (time.values % (60 * dates.SECOND) > 0).any()
    plausible = _runs_one_way(values) or (is_regular and _distinct(time))
    is_named = _says(name, _DATE_WORDS) or (is_unix and named)
    could_be = named or (is_unix and _says(name, "time"))
    return time if trusted or is_named or by_minutes or (could_be and plausible) else None


def _settled(name: str, cells: Cells, readings: list[Floats], day_first: bool | None) -> Floats:
    """Of the readings with the month first and the day first, the one that the cells bear out."""
    if len(readings) == 1 or day_first is not None:
        return readings[-1 if day_first else 0]
    unread = [np.isnan(reading).sum() for reading in readings]
    if unread[0] != unread[1] or unread[0]:
        return readings[np.argmin(unread)]
    if (np.argsort(readings[0], kind="stable") != np.argsort(readings[1], kind="stable")).any():
        row = int(np.argmax(readings[0] != readings[1]))
        raise StudyError(
            f"Row {row + 1} of column {name!r} holds {str(cells.iloc[row])!r}, where either the "
            "day or the month may come first, and the order of the rows depends on which. Set "
            "day_first to True or False (--day-first or --month-first)."
        )
    return max(readings, key=lambda reading: (dates.regularity(reading), -np.ptp(reading)))


def _agreed(times: list[Time], counts: list[Time], columns: Mapping[str, Cells]) -> Time:
    """The finest of several columns of dates, if the others and any `counts` follow its order."""
    finest = max(
        times, key=lambda time: (not np.isnan(time.values).any(), len(np.unique(time.values)))
    )
    _check_cells(finest, columns)
    for other in (*times, *counts):
        ordered = other.values[np.lexsort([other.values, finest.values])]
        if (np.diff(ordered[~np.isnan(ordered)]) < 0).any():
            raise StudyError(
                f"Columns {finest.names[0]!r} and {other.names[0]!r} both hold times, and put the "
                f"rows in different orders. Name the right one with time, {_IN_FILE_ORDER}."
            )
    return finest


def _assembled(columns: Mapping[str, Cells], parts: Mapping[str | None, str]) -> Time:
    choices = [["month", "day"], ["day of year"], ["month"], ["week"], ["quarter"]]
    finer = next((choice for choice in choices if set(choice) <= set(parts)), [])
    values = {part: dates.numbers(columns[parts[part]]) for part in ["year", *finer]}
    names = [parts[part] for part in values]
    if not finer:  # a year may have decimals
        return Time(names, values["year"], is_date=False)
    return Time(names, dates.assembled_dates(values))


def _counted(name: str, cells: Cells) -> Time:
    values = dates.clock_times(cells) if _is_clock(cells) else dates.numbers(cells)
    return Time([name], values, is_date=False)


def _with_clock(
    time: Time,
    columns: Mapping[str, Cells],
    clocks: Mapping[str, Cells],
    has_series: Callable[[Floats], bool],
) -> Time:
    """Whole days, joined by the column or columns that give the time of day."""
    if time.is_date and (time.values % dates.DAY).any():
        return time
    named = [name for name in clocks if words(name) in ("time", "clock", "hour", "time of day")]
    # A duration is written like a clock, so one with another name counts only if it is needed.
    for name in named or ([] if _distinct(time) or has_series(time.values) else list(clocks)):
        time = _joined(time, name, columns[name])
        _check_cells(time, columns)
        return time
    for part in _CLOCK_UNITS:
        for name, cells in columns.items():
            is_part = part_of_date(name) == part or (part, words(name)) == ("hour", "time")
            if is_part and name not in time.names and not _distinct(time):
                joined = _joined(time, name, cells)
                # A clock shows the same few values every day, and a measurement does not.
                most_at_once = np.unique(time.values, return_counts=True)[1].max()
                if cells.nunique() <= most_at_once + 1 and _mostly(joined.values):
                    _check_cells(time := joined, columns)
    return time


def _joined(time: Time, name: str, cells: Cells) -> Time:
    """`time`, made finer by another column."""
    names, values = [*time.names, name], dates.numbers(cells)
    if _is_clock(cells):
        finer = dates.clock_times(cells)
    elif time.is_date and (part := part_of_date(name)) in ("minute", "second"):
        finer = values * _CLOCK_UNITS[part]
    elif time.is_date and np.fmax.reduce(values) <= 24:
        finer = values * dates.HOUR
    elif time.is_date and 100 <= np.fmax.reduce(values) <= 2400 and not (values % 100 >= 60).any():
        finer = (values // 100 + values % 100 / 60) * dates.HOUR
    else:
        return _nested(names, time, values)
    if time.is_date:
        return Time(names, np.round(time.values + finer))
    return _nested(names, time, finer)


def _nested(names: list[str], outer: Time, inner: Floats) -> Time:
    """Where the units are unknown, every value of `inner` is one step within `outer`."""
    kinds, second = np.unique(inner, return_inverse=True)
    first = outer.values / (dates.DAY if outer.is_date else 1)
    if (first % 1).any() or np.abs(first).max() > 2**32:
        first = np.unique(first, return_inverse=True)[1].astype(float)
    return Time(names, np.where(np.isnan(inner), np.nan, first * len(kinds) + second), False)


def _check_cells(time: Time, columns: Mapping[str, Cells]) -> None:
    for row in np.flatnonzero(np.isnan(time.values))[:1]:
        cells = {name: columns[name].iloc[row : row + 1] for name in time.names}
        held = " and ".join(
            f"column {name!r} "
            + (
                "is empty"
                if as_text(cell).iloc[0] in BLANKS
                else f"holds {str(cell.iloc[0])[:40]!r}"
            )
            for name, cell in cells.items()
        )
        raise StudyError(
            f"Row {row + 1} has no time that can be read: {held}. Correct or remove the row, "
            f"{_IN_FILE_ORDER}."
        )


def _is_calendar(time: Time) -> bool:
    """Dates of birth or of joining are neither in order nor evenly spaced."""
    return _is_plain(time.names[0]) or _runs_one_way(time.values) or _is_regular(time, 0.5)


def _is_axis(time: Time, has_series: Callable[[Floats], bool]) -> bool:
    """Whether numbers that are out of order mark time: shuffled, or one series after another."""
    is_full_date = len(time.names) == 3
    if is_full_date and (_distinct(time) or not _is_nearly_in_order(time)):
        return True
    if time.is_coarse or not _is_regular(time, 0.8):
        return False
    if _distinct(time):
        return not _is_nearly_in_order(time)  # which would rather be a year that turns
    series = np.append(0, restarts(time).cumsum())
    once_each = not pd.DataFrame({"series": series, "time": time.values}).duplicated().any()
    is_stacked = once_each and series[-1] < len(series) / _FEWEST_ROWS and not _is_cyclic(time)
    return is_stacked or has_series(time.values)


def _shares(time: Time, has_series: Callable[[Floats], bool]) -> bool:
    """Whether rows with equal numbers happened together, unlike the days of a numbered year."""
    counts = np.unique(time.values, return_counts=True)[1]
    are_alike = len(counts) >= 2 * _FEWEST_ROWS and (counts.mean() <= 5 or np.ptp(counts) == 0)
    is_fine = len(time.names) == 3 or part_of_date(time.names[0]) in (None, "day")
    return bool(is_fine or _distinct(time) or are_alike or has_series(time.values))


def _is_cyclic(time: Time) -> bool:
    """Whether it may come round again, as a month's number or a clock does."""
    name, largest = time.names[0], np.fmax.reduce(time.values)
    is_fraction = largest <= 1 or (words(name) == "period" and largest <= 96)
    is_clock = dates.SECOND < largest <= dates.DAY and not (time.values % dates.SECOND).any()
    in_cycle = largest <= _CYCLES.get(str(part_of_date(name)), 24)
    return not time.is_date and bool(is_fraction or is_clock or in_cycle)


def _is_nearly_in_order(time: Time) -> bool:
    return bool(restarts(time).mean() < 0.2)


def _is_regular(time: Time, share: float) -> bool:
    return len(time.values) >= _FEWEST_ROWS and dates.regularity(time.values) > share


def _some(cells: Cells) -> Floats:
    return dates.numbers(_sample(cells))


def _is_clock(cells: Cells) -> bool:
    return cells.dtype.kind in "Om" and _mostly(dates.clock_times(_sample(cells)))


def _is_plain(name: str) -> bool:
    return name != "T" and bool(re.fullmatch(_PLAIN_NAMES, words(name)))  # T is a temperature


def _says(name: str, pattern: str) -> bool:
    return bool(re.search(rf"\b(?:{pattern})\b", words(name)))


def _sample(cells: Cells) -> Cells:
    return cells.iloc[np.unique(np.linspace(0, len(cells) - 1, _SAMPLE).astype(int))]


def _mostly(values: Floats, share: float = 0.5) -> bool:
    return bool(np.mean(~np.isnan(values)) > share)


def _varies(time: Time) -> bool:
    return bool(np.fmax.reduce(time.values) > np.fmin.reduce(time.values))


def _distinct(time: Time) -> bool:
    return pd.Series(time.values).dropna().is_unique


def _runs_one_way(values: Floats) -> bool:
    moves = np.diff(values[~np.isnan(values)])
    return bool((moves >= 0).all() or (moves <= 0).all())
