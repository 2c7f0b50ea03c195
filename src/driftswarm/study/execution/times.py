"""The rounds after which a study keeps its regret, whatever the length of each point's runs."""

import dataclasses
import functools
import math

import numpy as np
from numpy.typing import NDArray

from driftswarm.simulation.loop import Recording
from driftswarm.study.execution.programs import SERIES

MOST_TIMES = 250
_MARKS_PER_DECADE = 5


@dataclasses.dataclass(frozen=True)
class Times:
    """For runs of these `lengths`. Unless it is `detailed`, only final regret is kept."""

    lengths: frozenset[int]
    detailed: bool = True

    @functools.cached_property
    def linear(self) -> NDArray[np.integer]:
        """Evenly spaced rounds, and each run's last."""
        return np.union1d(np.arange(self._every, max(self.lengths), self._every), [*self.lengths])

    @functools.cached_property
    def logarithmic(self) -> NDArray[np.integer]:
        """Rounds that are evenly spaced in log, and each run's last."""
        powers = np.arange(0, math.log10(max(self.lengths)), 1 / _MARKS_PER_DECADE)
        marks = np.round(10**powers).astype(int)[: None if self.detailed else 0]
        return np.union1d(marks, [*self.lengths])

    def recording(self, steps: int) -> Recording:
        """What a run of so many `steps` keeps."""
        marks = tuple(self.logarithmic[self.logarithmic <= steps].tolist())
        return Recording(steps, self._every, SERIES | self._extras, marks=marks)

    def places(self, recording: Recording) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
        """Where a run's records hold each linear and each logarithmic round; or else -1."""
        steps, linear = recording.steps, self.linear
        is_kept = (linear == steps) | ((linear < steps) & (linear % self._every == 0))
        marks = np.where(self.logarithmic <= steps, np.arange(len(self.logarithmic)), -1)
        return np.where(is_kept, (linear - 1) // self._every, -1), marks

    @property
    def _every(self) -> int:
        return math.ceil(max(self.lengths) / (MOST_TIMES if self.detailed else 1))

    @property
    def _extras(self) -> set[str]:
        return {"controls"} if self.detailed else set()
