"""Reading the rows that a forecaster is given, quickly, and as its history was read."""

import functools
import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from driftswarm.core.errors import StudyError, bad_value
from driftswarm.core.means import Floats
from driftswarm.forecasting.rows import Rows
from driftswarm.forecasting.schema import Schema
from driftswarm.streams import labels, screening
from driftswarm.streams.cells import Column, decimal_mark
from driftswarm.streams.dates import Cells
from driftswarm.streams.reading import DataFile, spelling
from driftswarm.streams.table import as_frame, place_of, with_index


def read_rows(
    schema: Schema, data: Any, target: Any, forecast: Any
) -> tuple[Schema, Rows, "pd.Index[Any]"]:
    """New rows, numbered from 0; the schema with any new categories; and the rows' labels."""
    frame = _frame(schema, data, target, forecast)
    if schema.is_pooled and not schema.series:
        raise StudyError(
            "No column names the series, so new rows cannot be told apart. Add one, and replay."
        )
    index, (frame, places) = frame.index, _matched(schema, frame)

    def cells(names: Iterable[str]) -> dict[str, Cells]:
        return {name: frame.iloc[:, places[name]] for name in names}

    numeric = [*schema.features, *schema.forecasts]
    if schema.classes and isinstance(schema.classes[0], str):
        read = _numbers(schema, frame, {name: places[name] for name in numeric})
        words = labels.names_of(cells([schema.target])[schema.target], any_case=True)
        words = labels.known(words, schema.missing, schema.classes)
        y = labels.as_labels(schema.target, words, schema.classes)
    else:
        read = _numbers(schema, frame, {name: places[name] for name in (*numeric, schema.target)})
        read, y = read[:, :-1], read[:, -1]
        y = labels.as_labels(schema.target, y, schema.classes) if schema.classes else y
    named = {n: labels.names_of(own, any_case=True) for n, own in cells(schema.categories).items()}
    schema, codes = schema.coded({n: labels.known(own, schema.missing) for n, own in named.items()})
    values = np.column_stack(
        [read[:, : len(schema.features)], *codes, read[:, len(schema.features) :]]
    )
    series, clock = np.full(len(y), "", object), np.zeros(len(y))
    if schema.series:
        series = labels.series_of(cells(schema.series))
    if schema.is_separate:
        labels.check_named(series, schema.series)
    if schema.clock:
        clock = schema.clock.read(list(cells(schema.clock.columns).values()))
    return schema, Rows(np.arange(len(y)), series, clock, values, y), index


def _frame(schema: Schema, data: Any, target: Any, forecast: Any) -> pd.DataFrame:
    if isinstance(data, str | os.PathLike):
        data = _file(schema, Path(data).expanduser())
    elif isinstance(data, pd.Series):
        data = data.to_frame() if [str(data.name)] == schema.features else data.to_frame().T
    elif isinstance(data, Mapping) and not any(map(np.ndim, data.values())):
        data = pd.DataFrame([data])
    elif isinstance(data, list) and data and isinstance(data[0], Mapping):
        data = pd.DataFrame(data)
    elif not isinstance(data, pd.DataFrame | Mapping):
        data = _array(data, schema.array_width)
    if isinstance(data, pd.DataFrame) and target is None and forecast is None:
        return data
    target = np.atleast_1d(target) if np.isscalar(target) else target
    if len(data) == 1 and forecast is not None and np.asarray(forecast).dtype.kind in "iuf":
        forecast = np.reshape(forecast, (1, -1)).astype(float)
    frame, name, names = as_frame(data, target, forecast)
    if names and len(names) != len(schema.forecasts):
        raise StudyError(f"forecast has {len(names)} column(s), and not {len(schema.forecasts)}.")
    renamed = (
        {}
        if set(names) == set(schema.forecasts)
        else dict(zip(names, schema.forecasts, strict=False))
    )
    return frame.rename(columns=renamed | ({} if name is None else {name: schema.target}))


def _array(data: Any, width: int) -> Any:
    """One dimension is a row, unless a row is one number."""
    if not width:
        raise StudyError("The replayed columns had names, so give a DataFrame, a dict or a file.")
    rows = np.reshape(data, (-1, 1) if width == 1 else (1, -1)) if np.ndim(data) < 2 else data
    if np.shape(rows)[1:] != (width,):
        raise bad_value(
            "new_rows.shape", np.shape(data), f"does not fit rows of {width} column(s)."
        )
    return rows


def _file(schema: Schema, path: Path) -> pd.DataFrame:
    # New rows need not have the target, so the header is known by another column if possible.
    known = [*schema.features, *schema.categories, *schema.forecasts, schema.target][0]
    file = DataFile(path, known, schema.encoding)
    frame = pd.concat(file.chunks()).dropna(how="all")
    if file.separator and len(frame):
        place = place_of("features", known, list(frame.columns))
        screening.check_one_table(frame, place, 0)
        frame = screening.without_footnotes(frame, place).reset_index(drop=True)
    screening.check_summaries(frame.tail(screening.SUMMARY_ROWS), {}, len(frame))
    return frame


def _matched(schema: Schema, frame: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, int]]:
    """The frame with its index and a target, and the place of each column, however spelt."""
    roles = {"features": [*schema.features, *schema.categories], "forecast": schema.forecasts}
    roles |= {"series": schema.series, "time": schema.clock.columns if schema.clock else []}
    roles["target"] = [schema.target]
    places = {name: place for place, name in enumerate(frame.columns.tolist())}
    if len(places) == frame.shape[1] and places.keys() >= {*itertools.chain(*roles.values())}:
        return frame, places
    frame = with_index(frame)[0]
    names = [str(name).strip() or "index" for name in frame.columns]
    given = set(map(spelling, names))
    if lacking := [
        n for role in roles for n in roles[role] if role != "target" and spelling(n) not in given
    ]:
        raise StudyError(
            f"The new rows have no column {' or '.join(map(repr, lacking))}. Add it, with empty "
            "cells for any values that are missing."
        )
    if spelling(schema.target) not in given:
        frame, names = frame.assign(**{schema.target: np.nan}), [*names, schema.target]
    return frame, {name: place_of(role, name, names) for role in roles for name in roles[role]}


def _numbers(schema: Schema, frame: pd.DataFrame, places: dict[str, int]) -> Floats:
    """These columns. Those that already hold finite numbers need none of a file's parsing."""
    cells = frame.take(list(places.values()), axis=1)
    cells = cells.infer_objects() if (raw := cells.to_numpy()).dtype == object else cells
    found, texts = np.full(raw.shape, np.nan), {}
    if raw.dtype.kind in "biuf" and not np.isinf(raw).any():
        found = raw.astype(float)
    else:
        for place, name in enumerate(places):
            own = cells.iloc[:, place]
            if own.dtype.kind in "biuf" and not np.isinf(own).any():
                found[:, place] = own.to_numpy(float, na_value=np.nan)
            elif not own.isna().all():
                texts[place] = Column(name, schema.missing)
                texts[place].extend(own)
    mark = decimal_mark(list(texts.values()), None, schema.decimal) if texts else schema.decimal
    for place, column in texts.items():
        found[:, place] = column.values(mark)
    found[np.isin(found, _codes(tuple(schema.missing)))] = np.nan
    for place in np.flatnonzero((np.abs(found) > screening.LARGEST).any(0)).tolist():
        screening.check_values(list(places)[place], found[:, place])
    return found


@functools.cache
def _codes(missing: tuple[str, ...]) -> Floats:
    codes = Column("", missing).codes
    with np.errstate(over="ignore"):
        return np.append(codes, codes.astype(np.float32))
