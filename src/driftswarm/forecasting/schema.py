"""What a forecaster knows of its user's table, so that it reads new rows as it read the old."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from driftswarm.core.errors import StudyError
from driftswarm.core.means import Floats
from driftswarm.forecasting.clock import Clock
from driftswarm.forecasting.rows import Rows
from driftswarm.predictors.committee.inputs import MOST_CATEGORIES
from driftswarm.streams import labels, screening
from driftswarm.streams.calendar import Calendar
from driftswarm.streams.cells import Column, decimal_mark
from driftswarm.streams.dates import Cells
from driftswarm.streams.labels import Names
from driftswarm.streams.reading import DataFile, spelling
from driftswarm.streams.stream import Stream, missing_codes
from driftswarm.streams.table import Choices, as_frame, place_of, with_index


@dataclasses.dataclass(frozen=True)
class Schema:
    """The columns that have each role, and how their cells are written."""

    target: str
    features: list[str]
    categories: dict[str, list[str]]
    """For each column, the categories so far, in the order of their codes."""
    forecasts: list[str]
    classes: tuple[Any, Any] | None
    series: list[str]
    is_separate: bool
    """Whether each series has a model of its own."""
    is_pooled: bool
    """Whether several series share one."""
    clock: Clock | None
    calendar: Calendar
    has_repeats: bool
    """Whether it is usual for rows of one series to share a time."""
    missing: list[str]
    decimal: str
    encoding: str

    @staticmethod
    def of(stream: Stream, choices: Choices) -> "Schema":
        """That of a stream, before any category has a code."""
        order, is_separate = stream.order, bool(choices.series)
        pairs = pd.Series(order.times * (order.series.max() + 1) + order.series)
        return Schema(
            target=stream.target,
            features=stream.features,
            categories={name: [] for name in stream.categories},
            forecasts=list(stream.forecasts),
            classes=stream.classes,
            series=order.named_by,
            is_separate=is_separate,
            is_pooled=len(order.names) > 1 and not is_separate,
            clock=order.time and Clock.of(order.time, order.cells, choices.day_first),
            calendar=order.calendar,
            has_repeats=bool(pairs.duplicated().mean() > 0.01),
            missing=missing_codes(choices),
            decimal=stream.decimal,
            encoding=choices.encoding,
        )

    def rows_of(self, stream: Stream) -> tuple["Schema", Rows]:
        """The rows of a whole stream, and the schema with any new categories."""
        order, (schema, codes) = stream.order, self._coded(stream.categories)
        clock = order.time.values[order.rows] if order.time else np.zeros(len(stream.y))
        others = [*codes, *stream.forecasts.values()]
        values = np.column_stack([stream.x, *others]) if others else stream.x
        return schema, Rows(order.rows + 1, order.names[order.series], clock, values, stream.y)

    def read(self, data: Any, target: Any, forecast: Any) -> tuple["Schema", Rows, "pd.Index[Any]"]:
        """New rows, numbered from 0; the schema with any new categories; and the rows' labels."""
        frame = self._frame(data, target, forecast)
        index, numeric = frame.index, [*self.features, *self.forecasts]
        roles = {"features": [*self.features, *self.categories], "forecast": self.forecasts}
        roles |= {"series": self.series, "time": self.clock.columns if self.clock else []}
        places = {name: place for place, name in enumerate(frame.columns.tolist())}
        if len(places) < frame.shape[1] or not places.keys() >= {
            self.target,
            *sum(roles.values(), []),
        }:
            frame, places = self._matched(frame, roles)
        if self.is_pooled and not self.series:
            raise StudyError(
                "No column names the series, so new rows cannot be told apart. Add one, and replay."
            )

        def cells(names: list[str]) -> dict[str, Cells]:
            return {name: frame.iloc[:, places[name]] for name in names}

        has_words = bool(self.classes and isinstance(self.classes[0], str))
        wanted = numeric if has_words else [*numeric, self.target]
        read = self._numbers(frame, {name: places[name] for name in wanted})
        y: Any = read[:, -1] if wanted != numeric else None
        if self.classes:
            if has_words:
                y = labels.known(
                    labels.names_of(*cells([self.target]).values(), True), self.missing
                )
            y = labels.as_labels(self.target, y, self.classes)
        named = cells(list(self.categories))
        schema, codes = self._coded(
            {name: labels.names_of(own, True) for name, own in named.items()}
        )
        x, given = read[:, : len(self.features)], read[:, len(self.features) : len(numeric)]
        series = (
            labels.series_of(cells(self.series)) if self.series else np.full(len(y), "", object)
        )
        if self.is_separate:
            labels.check_named(series, self.series)
        clock = (
            self.clock.read(list(cells(self.clock.columns).values()))
            if self.clock
            else np.zeros(len(y))
        )
        values = np.column_stack([x, *codes, given])
        return schema, Rows(np.arange(len(y)), series, clock, values, y), index

    def _frame(self, data: Any, target: Any, forecast: Any) -> pd.DataFrame:
        if isinstance(data, str | os.PathLike):
            data = self._file(Path(data).expanduser())
        elif isinstance(data, pd.Series):
            data = data.to_frame() if [str(data.name)] == self.features else data.to_frame().T
        elif isinstance(data, Mapping) and not any(map(np.ndim, data.values())):
            data = pd.DataFrame([data])
        elif isinstance(data, list) and data and isinstance(data[0], Mapping):
            data = pd.DataFrame(data)
        elif not isinstance(data, pd.DataFrame | Mapping) and np.ndim(data) == 1:
            data = np.reshape(
                data, (-1, 1) if len(self.features) == 1 and target is not None else (1, -1)
            )
        if isinstance(data, pd.DataFrame) and target is None and forecast is None:
            return data
        target = (
            None if target is None else np.atleast_1d(target) if np.isscalar(target) else target
        )
        frame, name, names = as_frame(data, target, forecast)
        if names and len(names) != len(self.forecasts):
            raise StudyError(f"forecast has {len(names)} column(s), and not {len(self.forecasts)}.")
        renamed = (
            {}
            if set(names) == set(self.forecasts)
            else dict(zip(names, self.forecasts, strict=False))
        )
        return frame.rename(columns=renamed | ({} if name is None else {name: self.target}))

    def _file(self, path: Path) -> pd.DataFrame:
        # New rows need not have the target, so the header is known by another column if possible.
        known = [*self.features, *self.categories, *self.forecasts, self.target][0]
        file = DataFile(path, known, self.encoding)
        frame = pd.concat(file.chunks()).dropna(how="all")
        if file.separator and len(frame):
            place = place_of("features", known, list(frame.columns))
            screening.check_one_table(frame, place, 0)
            frame = screening.without_footnotes(frame, place).reset_index(drop=True)
        screening.check_summaries(frame.tail(screening.SUMMARY_ROWS), {}, len(frame))
        return frame

    def _matched(
        self, frame: pd.DataFrame, roles: dict[str, list[str]]
    ) -> tuple[pd.DataFrame, dict[str, int]]:
        """The frame with its index and a target, and the place of each column, however spelt."""
        frame = with_index(frame)[0]
        names = [str(name).strip() or "index" for name in frame.columns]
        if spelling(self.target) not in map(spelling, names):
            frame, names = frame.assign(**{self.target: np.nan}), [*names, self.target]
        roles = roles | {"target": [self.target]}
        return frame, {name: place_of(role, name, names) for role in roles for name in roles[role]}

    def _numbers(self, frame: pd.DataFrame, places: dict[str, int]) -> Floats:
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
                    texts[place] = Column(name, self.missing)
                    texts[place].extend(own)
        mark = decimal_mark(list(texts.values()), None, self.decimal) if texts else self.decimal
        for place, column in texts.items():
            found[:, place] = column.values(mark)
        found[np.isin(found, self._codes)] = np.nan
        for place in np.flatnonzero((np.abs(found) > screening.LARGEST).any(0)):
            screening.check_values(list(places)[place], found[:, place])
        return found

    @functools.cached_property
    def _codes(self) -> Floats:
        codes = Column("", self.missing).codes if self.missing else np.zeros(0)
        with np.errstate(over="ignore"):
            return np.append(codes, codes.astype(np.float32))

    def _coded(self, columns: Mapping[str, Names]) -> tuple["Schema", list[Floats]]:
        known, codes = dict(self.categories), []
        for name, cells in columns.items():
            places, distinct = pd.factorize(cells)
            known[name] = list(dict.fromkeys([*known[name], *distinct]))
            if len(known[name]) > MOST_CATEGORIES:
                raise StudyError(
                    f"Column {name!r} has {len(known[name]):,} categories, past the limit of "
                    f"{MOST_CATEGORIES:,}. Merge the rare ones, or leave it out."
                )
            codes.append(np.array([known[name].index(each) for each in distinct], float)[places])
        return self if known == self.categories else dataclasses.replace(
            self, categories=known
        ), codes
