"""All that a forecaster remembers."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from driftswarm.core.means import Floats
from driftswarm.core.validation import Checker, validate
from driftswarm.forecasting.engine import Engine
from driftswarm.forecasting.rows import Rows
from driftswarm.forecasting.schema import Schema
from driftswarm.forecasting.track import Track
from driftswarm.predictors.committee.committee import NAMES_IN_USE, Committee
from driftswarm.predictors.task import Task


@dataclasses.dataclass(frozen=True)
class Memory:
    """A track for each series that has a model of its own, or else one, under the name ""."""

    schema: Schema
    committee: Committee
    engine: Engine
    delay: int
    tracks: Mapping[str, Track]
    rows: int

    @staticmethod
    def blank(schema: Schema, delay: int, **settings: Any) -> "Memory":
        """Before any row. The `settings` are those of the committee that the schema leaves open."""
        sizes: dict[str, Any] = {
            "categories": len(schema.categories),
            "forecasts": len(schema.forecasts),
        }
        committee = Committee(classes=schema.classes is not None, **sizes, **settings)
        columns = len(schema.features) + (committee.lags or 0) + sum(sizes.values())
        validate(committee)
        committee.check_task(Checker(), Task(features=max(columns, 1), params=()))
        return Memory(schema, committee, Engine(committee, columns), delay, {}, 0)

    def table(
        self, rows: Rows, columns: Mapping[str, Floats], index: Any = None, scored: Any = None
    ) -> pd.DataFrame:
        """The predictions for `rows`, as users see them."""
        table: dict[str, Any] = {"target": rows.y}
        for name in self.engine.shown:
            table[name] = columns[name]
            if name == "forecast" and len(names := self.forecast_names) > 1:
                table |= dict(zip(names, rows.values.T[-len(names) :], strict=True))
        found = pd.DataFrame(np.array(list(table.values())).T, index, list(table), copy=False)
        found.insert(0, "row", rows.number)
        if scored is not None:
            found.insert(2, "scored", scored)
        if self.schema.is_separate:
            found.insert(1, "series", rows.series)
        return found

    @property
    def forecast_names(self) -> list[str]:
        """What each of several forecasts is called in the results."""
        taken = {*NAMES_IN_USE, *self.committee.predictors}
        return [f"{name} (yours)" if name in taken else name for name in self.schema.forecasts]
