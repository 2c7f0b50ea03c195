"""A user's table as a stream: which columns count, and which rows."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from driftswarm.core.errors import StudyError, bad_value, suggest
from driftswarm.core.host import usable_cores
from driftswarm.core.means import Floats
from driftswarm.streams import screening
from driftswarm.streams.cells import Column, decimal_mark
from driftswarm.streams.dates import Cells, numbers
from driftswarm.streams.ordering import Order, has_series_name, order_of
from driftswarm.streams.reading import DataFile, spelling
from driftswarm.streams.time_column import has_time_name

MOST_ROWS, MOST_FEATURES, MOST_CELLS = 5_000_000, 64, 50_000_000
_MOST_LABELS, _SAMPLE = 24, 100


@dataclasses.dataclass(frozen=True)
class Stream:
    """Rows in the order of time, with NaN for what is missing."""

    target: str
    features: list[str]
    y: Floats
    x: Floats
    forecast: Floats | None
    order: Order
    notes: list[str]
    """What was done, was left out or looks wrong."""
    has_wild_values: bool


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


class _Table(NamedTuple):
    """The columns that were read, in the order of the user's rows."""

    target: Column
    forecast: list[Column]
    features: list[Column]
    labels: dict[str, Cells]
    """The columns that may give a row's time or its series, as they were written."""
    time: list[str] | None
    index_names: list[str]
    rows: int


def read_stream(data: Any, choices: Choices) -> Stream:
    """The stream in a file, a DataFrame, a dict of columns, or an array."""
    file = None
    if isinstance(data, str | os.PathLike):
        file = DataFile(Path(data).expanduser(), str(choices.target), choices.encoding)
        chunks: Iterable[pd.DataFrame] = file.chunks()
    else:
        frame, choices = _as_frame(data, choices)
        chunks = [frame]
    table = _read_table(chunks, choices, file)
    target, forecast, by_default = table.target, table.forecast, choices.features is None
    left_out = {c: why for c in table.features if by_default and (why := _why_not(c, table))}
    order = order_of(target.roughly, table.labels, table.time, choices.day_first)
    left_out |= {
        column: "it tells the time or the series"
        for column in table.features
        if by_default and column.name in order.columns and column not in left_out
    }
    used = [target, *forecast, *(column for column in table.features if column not in left_out)]
    mark = choices.decimal or decimal_mark(used, file.separator if file else None)
    read = {column: column.values(mark) for column in used}
    for column, own in read.items():
        screening.check_values(column.name, own)
    for column in used[1 + len(forecast) :] if by_default else ():
        if why := screening.marks_time(column.name, read[column], order):
            left_out[column] = why
            del read[column]
    names = [column.name for column in read][1 + len(forecast) :]
    _check_width(len(names))

    notes = [*(file.notes if file else []), *order.notes, *_left_out_notes(left_out)]
    if signs := [f"{sign.upper()} in {column.name}" for column in read for sign in column.signs]:
        notes.append(f"Read as the numbers written, without their signs: {', '.join(signs)}.")
    gaps = {column.name: np.isnan(own).sum() for column, own in read.items()}
    if counts := [f"{count:,} in {name}" for name, count in gaps.items() if count]:
        notes.append(f"Missing cells: {', '.join(counts)}.")
    wild = [found for c, own in read.items() if (found := screening.wild_value(c.name, own))]
    if wild:
        notes.append(f"Far from the other values: {'; '.join(wild)}. If wrong, set missing.")
    values = np.column_stack([read.pop(column) for column in list(read)])
    if not order.columns:
        screening.check_last_row(values)
    values = values[order.rows]
    y, x, given = values[:, 0], values[:, 1 + len(forecast) :], values[:, 1] if forecast else None
    return Stream(target.name, names, y, x, given, order, notes, bool(wild))


def _left_out_notes(left_out: dict[Column, str]) -> list[str]:
    names: dict[str, list[str]] = {}
    for column, why in left_out.items():
        if column.name or column.filled:
            names.setdefault(why, []).append(column.name or "a column")
    return [f"Left out, as {why}: {', '.join(each)}." for why, each in names.items()]


def _as_frame(data: Any, choices: Choices) -> tuple[pd.DataFrame, Choices]:
    """The data as one table. A target or forecast that is itself an array joins it."""
    labelled = isinstance(data, pd.DataFrame | pd.Series)
    try:
        frame = pd.DataFrame(data if labelled or isinstance(data, Mapping) else np.asanyarray(data))
        for role in ("target", "forecast"):
            given = getattr(choices, role)
            if not np.ndim(given):
                continue
            if np.size(given) != len(frame):
                raise ValueError(f"the {role} has {np.size(given)} value(s) for {len(frame)} rows")
            if labelled and isinstance(given, pd.Series) and not given.index.equals(frame.index):
                raise ValueError(f"the {role}'s index is not that of the data")
            name = (role == "target" and getattr(given, "name", None)) or f"the {role}"
            cells = pd.DataFrame(np.asanyarray(given).ravel(), frame.index, [name])
            frame = pd.concat([frame.drop(columns=name, errors="ignore"), cells], axis=1)
            choices = dataclasses.replace(choices, **dict[str, Any]({role: name}))
    except (TypeError, ValueError) as error:
        fix = "Give a path, a DataFrame, or an array with a row for each time."
        raise StudyError(f"The data is not a table: {error}. {fix}") from None
    return frame, choices


def _read_table(chunks: Iterable[pd.DataFrame], choices: Choices, file: DataFile | None) -> _Table:
    columns: dict[int, Column] = {}
    labels: dict[int, list[Cells]] = {}
    rows, tails = 0, list[pd.DataFrame]()
    for given in chunks:
        is_text = file is not None and file.separator is not None
        chunk, index = (given, []) if is_text else _with_index(given)
        chunk = chunk.dropna(how="all") if file and not is_text else chunk
        if not len(chunk):
            continue
        if not rows:
            names = [str(name).strip() for name in chunk.columns]
            *roles, time = _roles(names, choices)
            columns = {n: Column(names[n], choices.missing) for role in roles for n in role}
            places = time + [n for n in _label_places(chunk, names) if n not in roles[0] + roles[1]]
            labels = {place: [] for place in places}
        if rows + len(chunk) > MOST_ROWS or (rows + len(chunk)) * len(columns) > MOST_CELLS:
            limits = f"{MOST_ROWS:,} rows or {MOST_CELLS:,} cells"
            raise StudyError(f"The data is past the limit of {limits}. Use fewer rows or features.")
        if is_text:
            screening.check_one_table(chunk, roles[0][0], rows)
            chunk = screening.without_footnotes(chunk, roles[0][0])
        rows += len(chunk)
        tails = [*tails[-1:], chunk.tail(screening.SUMMARY_ROWS)]
        cells = [chunk.iloc[:, place] for place in columns]
        with ThreadPoolExecutor(usable_cores()) as pool:  # Arrow frees the interpreter
            list(pool.map(Column.extend, columns.values(), cells))
        for place, parts in labels.items():
            parts.append(chunk.iloc[:, place].copy())
    if not rows:
        raise StudyError("The data has no rows.")
    whole = {names[n] or "index": pd.concat(labels[n], ignore_index=True) for n in labels}
    screening.check_summaries(pd.concat(tails).tail(screening.SUMMARY_ROWS), whole, rows)
    (target,), forecast, features = ([columns[place] for place in role] for role in roles)
    named = None if choices.time is None else [names[place] or "index" for place in time]
    return _Table(target, forecast, features, whole, named, index, rows)


def _with_index(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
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


def _roles(names: list[str], choices: Choices) -> list[list[int]]:
    """The places of the target, of any forecast, of the features, and of any named time."""

    def place(role: str, wanted: Any) -> int:
        exact = [n for n, name in enumerate(names) if name == str(wanted).strip()]
        found = exact or [n for n, name in enumerate(names) if spelling(name) == spelling(wanted)]
        if len(found) > 1:
            raise bad_value(role, wanted, f"names {len(found)} columns. Rename all but one.")
        if not found:
            raise bad_value(
                role, wanted, f"is not a column. {suggest(wanted, filter(None, names))}"
            )
        return found[0]

    target = place("target", choices.target)
    forecast = [] if choices.forecast is None else [place("forecast", choices.forecast)]
    if choices.features is None:
        features = [n for n in range(len(names)) if n not in (target, *forecast)]
    else:
        features = list(dict.fromkeys(place("features", name) for name in choices.features))
        _check_width(len(features))
    time = list(dict.fromkeys(place("time", name) for name in choices.time or ()))
    if target in time:
        raise bad_value("time", names[target], "is the target itself. Name another column.")
    for role, places in (("features", features), ("forecast", forecast)):
        if target in places:
            raise bad_value(role, names[target], "is the target itself. For its past, set lags.")
    return [[target], forecast, [place for place in features if place not in forecast], time]


def _why_not(column: Column, table: _Table) -> str | None:
    """Why a column is no default feature, if its name or its cells alone show that."""
    if not column.name:
        return "it has no name"
    if column.filled and 2 * max(column.counts) <= column.filled:
        return "dates or text"
    if column.name in table.index_names:
        return "the table's index"
    return "mostly missing" if 2 * max(column.counts) < table.rows else None


def _check_width(features: int) -> None:
    if features > MOST_FEATURES:
        raise StudyError(
            f"{features} features are past the limit of {MOST_FEATURES}. Choose fewer."
        )
