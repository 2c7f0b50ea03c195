"""How many steps lie between two times."""

from typing import NamedTuple

import numpy as np

from driftswarm.core.means import Floats, Places
from driftswarm.streams.dates import DAY, SECOND

_MONTH = 365.2425 / 12 * DAY


class Calendar(NamedTuple):
    """Steps of one `unit`. If that is 0, the times are irregular, and each is one step."""

    unit: float = 0.0
    origin: float = 0.0
    cycle: int = 1
    slots: tuple[int, ...] = (0,)
    """Which units of each `cycle`, counted from the `origin`, are steps."""

    @staticmethod
    def of(times: Floats, are_dates: bool) -> "Calendar":
        """The calendar that these rising `times` follow."""
        if len(times) < 3:
            return Calendar()
        gaps = np.diff(times)
        if are_dates and gaps.min() > 27 * DAY and np.mean(gaps == 28 * DAY) <= 0.5:
            gaps = np.round(gaps / _MONTH) * _MONTH  # months differ in length, so they are counted
        unit = float(np.quantile(gaps, 0.25, method="lower"))
        counts = np.maximum(np.round(gaps / unit), 1)
        if np.mean(np.abs(gaps / unit - counts) < 0.1) < 0.95 or counts.sum() > 2**40:
            return Calendar()
        found = Calendar(unit, float(times[0]))
        for span in (7 * DAY, DAY) if are_dates and unit > SECOND / 2 else ():
            cycle = round(span / unit)
            if cycle > 1 and abs(span / unit - cycle) < 0.01 and counts.sum() >= 3 * cycle:
                # Days or hours that never have a row, such as weekends, are not steps.
                found = Calendar(span / cycle, found.origin, cycle)
                slots = tuple(np.unique(found._units(times) % cycle).tolist())
                found = found._replace(slots=slots) if len(slots) < cycle else Calendar(*found[:2])
                break
        return found if np.mean(found.between(times) == 1) >= 0.5 else Calendar()

    def between(self, times: Floats) -> Places:
        """The steps from each of these rising `times` to the next, which are at least 1."""
        if not self.unit:
            return np.ones(len(times) - 1, np.intp)
        ends = np.stack([units := self._units(times[:-1]), units])
        ends[1] += np.round(np.diff(times) / self.unit).astype(np.intp)
        steps = ends // self.cycle * len(self.slots) + np.searchsorted(
            self.slots, ends % self.cycle
        )
        return np.asarray(np.maximum(steps[1] - steps[0], 1))

    def _units(self, times: Floats) -> Places:
        return np.round((times - self.origin) / self.unit).astype(np.intp)
