"""Reading the time of new rows as that of the history was read."""

import contextlib
import dataclasses
import datetime
import functools
import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from driftswarm.core.errors import StudyError
from driftswarm.core.means import Floats
from driftswarm.streams.dates import HOUR, SECOND, Cells
from driftswarm.streams.labels import name_of
from driftswarm.streams.time_column import Time, named_time

_EXAMPLES, _MOST_KINDS, _FEW_ROWS = 50, 1500, 1000
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H.%M.%S")
_DAYS = ("%m/%d/%Y", "%m/%d/%y", "%d/%m/%Y", "%d/%m/%y", "%d.%m.%Y", "%Y/%m/%d", "%Y-%m", "%Y%m%d")
_FORMS: tuple[str | float, ...] = (
    *("iso", 1.0, SECOND / 1000, SECOND, 60 * SECOND, HOUR, *_CLOCKS, *_DAYS),
    *(f"{day} {clock}" for day in _DAYS[:6] for clock in _CLOCKS[:2]),
)


@dataclasses.dataclass(frozen=True)
class Clock:
    """The columns of the time. A reading of them must give the history's own `examples` again.

    A few rows cannot show by themselves whether the day comes first, or what a number counts.
    """

    columns: list[str]
    is_date: bool
    day_first: bool | None
    examples: list[list[str]]
    """Some cells of each column."""
    values: list[float]

    @staticmethod
    def of(time: Time, columns: dict[str, Cells], day_first: bool | None) -> "Clock":
        """From the history's `time`, and the `columns` that it was read in."""
        rows = [np.linspace(0, len(time.values) - 1, _EXAMPLES).astype(int)]
        rows += [
            np.flatnonzero(~columns[name].duplicated())[:_MOST_KINDS] for name in time.names[1:]
        ]
        kept = np.unique(np.concatenate(rows))
        examples = [_texts(columns[name].iloc[kept]) for name in time.names]
        return Clock(time.names, time.is_date, day_first, examples, time.values[kept].tolist())

    def read(self, columns: Sequence[Cells]) -> Floats:
        """The time of each row."""
        if (count := len(columns[0])) <= _FEW_ROWS and self._forms:
            with contextlib.suppress(ValueError):
                return sum(map(_by_form, map(_texts, columns), self._forms), np.zeros(1))
        cells = {
            name: pd.Series([*_texts(own), *examples], dtype="str")
            for name, own, examples in zip(self.columns, columns, self.examples, strict=True)
        }
        readings = []
        for day_first in (bool(self.day_first), not self.day_first):
            with contextlib.suppress(StudyError):
                values = named_time(cells, day_first).values
                readings += [values[:count]] * (values[count:].tolist() == self.values)
        if readings and (self.day_first is not None or (readings[0] == readings[-1]).all()):
            return readings[0]
        if not readings:  # it names any cell that is no time at all
            named_time({name: own[:count] for name, own in cells.items()}, bool(self.day_first))
        raise StudyError(
            f"The new rows' {' and '.join(self.columns)} cannot be read for sure as the history's "
            f"were. Write them like {' and '.join(repr(each[-1]) for each in self.examples)}."
        )

    def text(self, value: float) -> str:
        """A time, for people."""
        if not self.is_date:
            return (
                f"{' and '.join(self.columns)} {value:.15g}" if len(self.columns) == 1 else "a time"
            )
        return str(_EPOCH + datetime.timedelta(microseconds=value))[:-6].removesuffix(" 00:00:00")

    @functools.cached_property
    def _forms(self) -> tuple[str | float, ...]:
        """A common form for each column, if they give the examples. Reading by it is quick."""
        readings: list[dict[str | float, Floats]] = [{} for _ in self.columns]
        for own, examples in zip(readings, self.examples, strict=True):
            for form in sorted(
                _FORMS, key=lambda each: str(each).startswith("%d") != bool(self.day_first)
            ):
                with contextlib.suppress(ValueError):
                    own[form] = _by_form(examples, form)
        for forms in itertools.product(*readings) if len(readings) <= 3 else ():
            if sum(map(dict.__getitem__, readings, forms), np.zeros(1)).tolist() == self.values:
                return forms
        return ()


def _texts(cells: Cells) -> list[str]:
    return [name_of(cell).removeprefix("0 days ") for cell in cells.tolist()]


def _by_form(texts: list[str], form: str | float) -> Floats:
    if isinstance(form, float):
        return np.asarray_chkfinite([form * float(text) for text in texts], np.float64)
    origin = _EPOCH.replace(year=1900) if form in _CLOCKS else _EPOCH
    moments = (
        datetime.datetime.fromisoformat(text)
        if form == "iso"
        else datetime.datetime.strptime(text, form)
        for text in texts
    )
    since = (each.replace(tzinfo=each.tzinfo or datetime.UTC) - origin for each in moments)
    return np.array([each // datetime.timedelta(microseconds=1) for each in since], float)
