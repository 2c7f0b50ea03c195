"""A user's data as columns: which ones have which role, and their cells."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from driftswarm.core.errors import StudyError, bad_value, suggest
from driftswarm.core.host import usable_cores
from driftswarm.predictors.committee.committee import MOST_COLUMNS
from driftswarm.streams import screening
from driftswarm.streams.cells import Column
from driftswarm.streams.dates import Cells, numbers
from driftswarm.streams.ordering import has_series_name
from driftswarm.streams.reading import DataFile, spelling
from driftswarm.streams.time_column import has_time_name

MOST_ROWS, MOST_CELLS = 5_000_000, 50_000_000
_MOST_LABELS, _SAMPLE = 24, 100


@dataclasses.dataclass(frozen=True)
class Choices:
    """How to read a table; see `replay`."""

    target: Any
    features: Sequence[Any] | None
    forecast: Any
    missing: Sequence[Any]
    decimal: str | None
    encoding: str
    time: Sequence[Any] | None = None
    """The columns that hold the time. None is to find them, and empty is to keep the order."""
    day_first: bool | None = None
    series: Sequence[Any] = ()
    categories: Sequence[Any] | None = None
    """Columns that hold categories, beside those of text. None is to read only numbers."""
    classes: bool | None = False


class Table(NamedTuple):
    """The columns that were read, in the order of the user's rows."""

    target: Column
    forecasts: list[Column]
    features: list[Column]
    labels: dict[str, Cells]
    """The columns that may give a row's time or its series, as they were written."""
    time: list[str] | None
    series: list[str]
    index_names: list[str]
    rows: int
    numbered: int
    """How many columns have only a number for a name, as those of an array have."""
    file: DataFile | None


class _Roles(NamedTuple):
    """The places of the columns that have each role."""

    target: list[int]
    forecasts: list[int]
    features: list[int]
    categories: list[int]
    time: list[int]
    series: list[int]


def read_table(data: Any, choices: Choices) -> Table:
    """The columns of a file, a DataFrame, a dict of columns, or an array."""
    file = None
    if isinstance(data, str | os.PathLike):
        file = DataFile(Path(data).expanduser(), str(choices.target), choices.encoding)
    else:
        frame, target, forecasts = as_frame(data, choices.target, choices.forecast)
        choices = dataclasses.replace(choices, target=target, forecast=forecasts)
    with ThreadPoolExecutor(usable_cores()) as pool:
        return _read(file.chunks() if file else [frame], choices, file, pool)


def as_frame(data: Any, target: Any, forecast: Any) -> tuple[pd.DataFrame, Any, list[Any]]:
    """The data as one table, and the names of its target and forecasts. Arrays of those join it."""
    labelled = isinstance(data, pd.DataFrame | pd.Series)

    def joined(frame: pd.DataFrame, role: str, name: Any, given: Any) -> pd.DataFrame:
        if np.size(given) != len(frame):
            raise ValueError(f"the {role} has {np.size(given)} value(s) for {len(frame)} rows")
        if labelled and isinstance(given, pd.Series) and not given.index.equals(frame.index):
            raise ValueError(f"the {role}'s index is not that of the data")
        cells = pd.DataFrame(np.asanyarray(given).ravel(), frame.index, [name])
        return pd.concat([frame.drop(columns=name, errors="ignore"), cells], axis=1)

    try:
        frame = pd.DataFrame(data if labelled or isinstance(data, Mapping) else np.asanyarray(data))
        if np.ndim(target):
            name = getattr(target, "name", None) or "the target"
            frame, target = joined(frame, "target", name, target), name
        forecasts = _forecasts(forecast, len(frame))
        for name, given in forecasts.items():
            frame = frame if given is None else joined(frame, "forecast", name, given)
    except (TypeError, ValueError) as error:
        fix = "Give a path, a DataFrame, or an array with a row for each time."
        raise StudyError(f"The data is not a table: {error}. {fix}") from None
    return frame, target, list(forecasts)


def _forecasts(given: Any, rows: int | None) -> dict[Any, Any]:
    """Each forecast's name, with its values unless it is a column of the data."""
    if isinstance(given, pd.DataFrame | Mapping):
        return dict(given.items())
    if given is None or isinstance(given, str) or not isinstance(given, Iterable):
        return {} if given is None else {given: None}
    whole: Any = given if hasattr(given, "shape") else list(given)
    if not len(whole):
        return {}
    if np.ndim(whole) == 2:
        each = whole if isinstance(whole, list) and len(whole) != rows else np.transpose(whole)
        return {f"forecast {n}": values for n, values in enumerate(each, 1)}
    are_numbers = np.asarray(whole).dtype.kind == "f" or len(whole) == rows
    if isinstance(whole, pd.Series) or (
        are_numbers and not any(isinstance(n, str) for n in whole[:1])
    ):
        return {"the forecast": whole}
    return dict.fromkeys(whole)


def _read(
    chunks: Iterable[pd.DataFrame], choices: Choices, file: DataFile | None, pool: Executor
) -> Table:
    columns: dict[int, Column] = {}
    written: dict[int, list[Cells]] = {}
    parsing: Iterable[None] = ()
    rows, tails = 0, list[pd.DataFrame]()
    for given in chunks:
        is_text = file is not None and file.separator is not None
        chunk, index = (given, []) if is_text else with_index(given)
        chunk = chunk.dropna(how="all") if file and not is_text else chunk
        if not len(chunk):
            continue
        if not rows:
            names = [str(name).strip() for name in chunk.columns]
            roles = _roles(names, choices)
            columns = {
                n: Column(names[n], choices.missing, n in roles.categories)
                for role in roles[:3]
                for n in role
            }
            found = [n for n in _label_places(chunk, names) if n not in roles[0] + roles[1]]
            labels = roles.time + roles.series + found
            written = {place: [] for place in labels}
        if rows + len(chunk) > MOST_ROWS or (rows + len(chunk)) * len(columns) > MOST_CELLS:
            limits = f"{MOST_ROWS:,} rows or {MOST_CELLS:,} cells"
            raise StudyError(f"The data is past the limit of {limits}. Use fewer rows or features.")
        if is_text:
            screening.check_one_table(chunk, roles.target[0], rows)
            chunk = screening.without_footnotes(chunk, roles.target[0])
        rows += len(chunk)
        tails = [*tails[-1:], chunk.tail(screening.SUMMARY_ROWS)]
        cells = [chunk.iloc[:, place] for place in columns]
        list(parsing)  # Arrow frees the interpreter, so one chunk is parsed as the next is read
        parsing = pool.map(Column.extend, columns.values(), cells)
        for place, parts in written.items():
            parts.append(chunk.iloc[:, place].copy())
    list(parsing)
    if not rows:
        raise StudyError("The data has no rows.")
    names = [name or "index" for name in names]
    named = {names[n]: pd.concat(parts, ignore_index=True) for n, parts in written.items()}
    screening.check_summaries(pd.concat(tails).tail(screening.SUMMARY_ROWS), named, rows)
    (target,), forecasts, features = ([columns[place] for place in role] for role in roles[:3])
    return Table(
        target,
        forecasts,
        features,
        named,
        None if choices.time is None else [names[place] for place in roles.time],
        [names[place] for place in roles.series],
        index,
        rows,
        sum(name.isdecimal() for name in names),
        file,
    )


def with_index(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The frame with its index as further columns, unless that only counts from 0; their names."""
    index = frame.index
    if index.names == [None] and isinstance(index, pd.RangeIndex) and index.start == 0:
        return frame, []
    levels = {
        str(name or ("index" if index.nlevels == 1 else f"index {n}")): index.get_level_values(n)
        for n, name in enumerate(index.names)
        if name is None or name not in frame.columns
    }
    levels.pop("index" if "index" in frame.columns else "", None)
    return frame.reset_index(drop=True).assign(**levels), list(levels)


def _label_places(chunk: pd.DataFrame, names: list[str]) -> list[int]:
    """The columns worth keeping as written: by their names, then text, then whole numbers."""
    ranks = {}
    for place, name in enumerate(names):
        cells = chunk.iloc[:_SAMPLE, place]
        values = numbers(cells)
        if has_time_name(name) or has_series_name(name):
            ranks[place] = 0
        elif cells.dtype.kind not in "bf" and np.isnan(values).mean() > 0.5:
            ranks[place] = 1
        elif cells.dtype.kind != "b" and np.mean(values % 1 == 0) > 0.9:
            ranks[place] = 2
    return sorted(sorted(ranks, key=ranks.__getitem__)[:_MOST_LABELS])


def place_of(role: str, wanted: Any, names: list[str]) -> int:
    """Which of the columns is the `wanted` one. Letter case and spaces count only in a tie."""
    exact = [n for n, name in enumerate(names) if name == str(wanted).strip()]
    found = exact or [n for n, name in enumerate(names) if spelling(name) == spelling(wanted)]
    if len(found) > 1:
        raise bad_value(role, wanted, f"names {len(found)} columns. Rename all but one.")
    if not found:
        raise bad_value(role, wanted, f"is not a column. {suggest(wanted, filter(None, names))}")
    return found[0]


def _roles(names: list[str], choices: Choices) -> _Roles:
    target = place_of("target", choices.target, names)

    def places(role: str, wanted: Iterable[Any], fix: str = "Name another column.") -> list[int]:
        wanted = list(wanted)
        check_width(len(wanted), "forecasts" if role == "forecast" else "features")
        found = list(dict.fromkeys(place_of(role, name, names) for name in wanted))
        if target in found:
            raise bad_value(role, names[target], f"is the target itself. {fix}")
        return found

    given = _forecasts(choices.forecast, None)
    if any(each is not None for each in given.values()):
        raise StudyError("Beside a file, forecast must name columns. For arrays, give a DataFrame.")
    forecasts = places("forecast", given, "For its past, set lags.")
    time, series = places("time", choices.time or ()), places("series", choices.series)
    categories = places("categories", choices.categories or ())
    for place in set(series) & {*time, *forecasts}:
        raise bad_value("series", names[place], "is also the time or a forecast. Name another.")
    if choices.features is None:
        features = [n for n in range(len(names)) if n not in (target, *series)]
    else:
        features = places("features", choices.features, "For its past, set lags.")
    features = [place for place in dict.fromkeys(features + categories) if place not in forecasts]
    return _Roles(
        [target], forecasts, features, [n for n in categories if n in features], time, series
    )


def check_width(count: int, what: str = "features") -> None:
    """Refuse too many columns."""
    if count > MOST_COLUMNS:
        raise StudyError(f"{count} {what} are past the limit of {MOST_COLUMNS}. Choose fewer.")
