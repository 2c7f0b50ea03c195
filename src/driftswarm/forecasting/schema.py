"""What a forecaster knows of its user's table, so that it reads new rows as it read the old."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from driftswarm.core.errors import StudyError
from driftswarm.core.means import Floats
from driftswarm.forecasting.clock import Clock
from driftswarm.forecasting.rows import Rows
from driftswarm.predictors.committee.inputs import MOST_CATEGORIES
from driftswarm.streams.calendar import Calendar
from driftswarm.streams.labels import Names
from driftswarm.streams.stream import Stream, missing_codes
from driftswarm.streams.table import Choices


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
    array_width: int
    """How many columns an array of rows must have, or 0 if the columns have names."""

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
            array_width=stream.numbered,
        )

    def rows_of(self, stream: Stream) -> tuple["Schema", Rows]:
        """The rows of a whole stream, and the schema with any new categories."""
        order, (schema, codes) = stream.order, self.coded(stream.categories)
        clock = order.time.values[order.rows] if order.time else np.zeros(len(stream.y))
        others = [*codes, *stream.forecasts.values()]
        values = np.column_stack([stream.x, *others]) if others else stream.x
        return schema, Rows(order.rows + 1, order.names[order.series], clock, values, stream.y)

    def coded(self, columns: Mapping[str, Names]) -> tuple["Schema", list[Floats]]:
        """The schema with any new categories, and the codes of each of these `columns`."""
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
