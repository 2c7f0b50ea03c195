"""Computing a study: its blocks go to a pool of threads, and are merged in order."""

import collections
import contextlib
import math
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, TypeAlias

import jax
import numpy as np
import xarray as xr

from driftswarm.core.component import map_numbers
from driftswarm.simulation.engine import Recording
from driftswarm.simulation.trajectory import AGES
from driftswarm.study.blocks import Block, Pooled
from driftswarm.study.estimates import Floats
from driftswarm.study.layout import Layout, check_results_fit, plan_layout
from driftswarm.study.results import assemble
from driftswarm.study.study import Study

MOST_TIMES = 250
_MOST_CURVES = 1000
Played: TypeAlias = Callable[[int], None]


class Job:
    """A valid study, laid out for the default device. Creating it compiles nothing."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.recording = Recording(int(study.steps), math.ceil(study.steps / MOST_TIMES))
        (self.device,) = jax.device_put(0).devices()  # wherever JAX puts arrays by default
        self.points = study.points()
        self.predictors = len(study.simulation.deployable)
        has_mean = all(point.has_mean_regret for point in self.points)
        self.curves = 0 if has_mean else min(study.runs, _MOST_CURVES)
        per_predictor = (2 + self.curves) * MOST_TIMES + 5 * len(AGES)
        check_results_fit(len(self.points), self.predictors, study.runs, per_predictor)
        self.layouts: dict[Any, Layout] = {}
        with jax.enable_x64(study.dtype == "float64"):
            for point in self.points:
                if (shape := jax.tree.structure(point)) not in self.layouts:
                    self.layouts[shape] = plan_layout(
                        point, self.recording, study.runs, self.device
                    )

    @property
    def rounds(self) -> int:
        """The size of the job, in the units that `compute` reports."""
        return len(self.points) * int(self.study.runs) * int(self.study.steps)

    def compute(self, played: Played) -> xr.Dataset:
        """The study's results. `played` hears of rounds as they are done, from any thread."""
        final_regret = np.empty((len(self.points), self.predictors, self.study.runs))
        pooled: dict[int, Pooled] = {}
        with contextlib.closing(self._finished(played)) as finished, np.errstate(all="ignore"):
            for point, runs, (finals, estimates) in finished:
                final_regret[point, :, runs.start : runs.stop] = finals
                pooled[point] = pooled[point].merged(estimates) if runs.start else estimates
            steps, every = self.recording.steps, self.recording.every
            time = np.append(np.arange(every, steps, every), steps)
            return assemble(
                self.study, self.points, time, final_regret, list(pooled.values()), self.device
            )

    def _blocks(self) -> Iterator[tuple[int, Block]]:
        study = self.study
        for index, point in enumerate(self.points):
            layout = self.layouts[jax.tree.structure(point)]
            # One type for every number, or 1 and 1.0 would compile apart.
            numbers = map_numbers(
                lambda value, _spec, _path: np.dtype(study.dtype).type(value), point
            )
            for first in range(0, study.runs, layout.runs):
                runs = range(first, min(first + layout.runs, study.runs))
                yield (
                    index,
                    Block(
                        numbers,
                        self.recording,
                        study.seed,
                        study.dtype,
                        runs,
                        layout,
                        self.device,
                        self.curves,
                    ),
                )

    def _finished(
        self, played: Played
    ) -> Generator[tuple[int, range, tuple[Floats, Pooled]], None, None]:
        """Each block's results in order, with only a few blocks in hand at any time."""
        workers = min(layout.workers for layout in self.layouts.values())
        stop = threading.Event()

        def played_or_stop(rounds: int) -> None:
            if stop.is_set():
                raise CancelledError
            played(rounds)

        waiting: collections.deque[tuple[int, range, Future[Any]]] = collections.deque()
        pool = ThreadPoolExecutor(workers, "driftswarm")
        try:
            for point, block in self._blocks():
                if not block.runs.start:
                    block.compile()
                waiting.append((point, block.runs, pool.submit(block.compute, played_or_stop)))
                if len(waiting) > 4 * workers:
                    oldest, runs, future = waiting.popleft()
                    yield oldest, runs, future.result()
            for point, runs, future in waiting:
                yield point, runs, future.result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
