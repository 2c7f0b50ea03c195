"""Computing a study: its blocks go to the workers, and are merged in order."""

import collections
import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Generator, Iterator
from concurrent import futures
from typing import Any, TypeAlias

import jax
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from driftswarm.simulation.loop import Recording
from driftswarm.simulation.trajectory import AGES, PARTS
from driftswarm.study.execution import blocks
from driftswarm.study.execution.blocks import Block, BlockState
from driftswarm.study.execution.checkpoints import Checkpoints
from driftswarm.study.execution.layout import Layout, ResultsSize, plan_layout
from driftswarm.study.execution.programs import RATES, SERIES, Samples
from driftswarm.study.execution.stopping import runs_wanted
from driftswarm.study.execution.subgrids import cut_subgrids, with_code
from driftswarm.study.execution.workers import LocalWorkers, Workers
from driftswarm.study.results.comparison import standard_errors
from driftswarm.study.results.dataset import assemble, outcome_of
from driftswarm.study.results.identity import describe
from driftswarm.study.results.outcome import Outcome, Pooled, no_controls
from driftswarm.study.study import Study
from driftswarm.study.sweep import read_axes
from driftswarm.worlds.controls import CONTROLS

MOST_TIMES = 250
_MOST_CURVES = 1000
_FEW_BLOCKS = 2000  # past this, blocks grow rather than multiply, so their files stay few
_BLOCKS_PER_SLOT = 16
_IN_HAND_PER_SLOT = 3
_FEW_PROGRAMS = 8  # so many stay compiled, for a study that is run again
_MOST_PROGRAMS_IN_HAND = 16
Played: TypeAlias = Callable[[int, int], None]
"""Hears how many rounds have been played, out of how many that are known to be needed."""


@dataclasses.dataclass
class _Task:
    program: int
    subgrid: int
    block: Block
    state: BlockState


class Job:
    """A valid study, laid out for its workers. Creating it compiles nothing."""

    def __init__(self, study: Study, workers: Workers | None = None) -> None:
        self.study, self.workers = study, workers or LocalWorkers()
        self.recording = Recording(
            int(study.steps), math.ceil(study.steps / MOST_TIMES), SERIES | {"controls"}
        )
        self.points = study.points()
        with jax.enable_x64(study.dtype == "float64"):
            subgrids = cut_subgrids(self.points, read_axes(study.sweep), study.dtype)
            self.subgrids = list(with_code(subgrids, self.recording))
        self.subgrids_of: dict[Any, list[int]] = {}
        """For each program, the numbers of the subgrids that it serves."""
        for number, subgrid in enumerate(self.subgrids):
            self.subgrids_of.setdefault(subgrid.program, []).append(number)
        self.predictors = len(self.points[0].deployable)
        has_mean = all(point.has_mean_regret for point in self.points)
        self.curves = 0 if has_mean else _MOST_CURVES
        beside_runs = (4 + min(self.curves, study.runs)) * MOST_TIMES + 8 * len(AGES)
        self.size = ResultsSize(len(self.points), self.predictors, beside_runs)
        self.most_runs = int(study.runs)
        if study.standard_error is not None:
            self.most_runs = max(1, min(self.most_runs, self.size.most_runs()))
        self.size.check(self.most_runs)
        self.first_runs = self.runs_wanted(None)
        self.layouts = self._plan(self.first_runs)
        self.described = describe(
            study, [subgrid.code.digest for subgrid in self.subgrids if subgrid.code]
        )

    def runs_wanted(self, outcome: Outcome | None) -> int:
        """How many runs to have next. The study is finished once `outcome` has that many."""
        done, errors = outcome.runs if outcome else 0, np.zeros(0)
        if outcome and self.study.standard_error is not None:
            errors = standard_errors(self._assembled(self._times, outcome))
        return max(done, runs_wanted(errors, done, self.study.standard_error, self.most_runs))

    def compute(
        self,
        played: Played = lambda _done, _total: None,
        checkpoints: Checkpoints | None = None,
        earlier: xr.Dataset | None = None,
    ) -> xr.Dataset:
        """The study's results, going on from any `earlier` ones and `checkpoints`."""
        outcome = None if earlier is None else outcome_of(earlier)
        planned = self.first_runs
        while runs := range(outcome.runs if outcome else 0, self.runs_wanted(outcome)):
            # A new layout compiles anew, which pays only if the old one is a poor fit.
            if not planned / 4 <= len(runs) <= planned * 4:
                planned, self.layouts = len(runs), self._plan(len(runs))
            later = self._outcome(runs, played, checkpoints)
            outcome = outcome.merged(later) if outcome else later
        assert outcome is not None
        return self._assembled(self._times, outcome)

    @property
    def _times(self) -> NDArray[np.integer]:
        steps, every = self.recording.steps, self.recording.every
        return np.append(np.arange(every, steps, every), steps)

    def placeholder(self) -> xr.Dataset:
        """Results with every name and label of the real ones, but two made-up runs of one time."""
        return self._assembled(np.array([self.recording.steps]), self.made_up)

    @functools.cached_property
    def made_up(self) -> Outcome:
        """Two runs of one time, laid out as the real ones will be."""
        rows, has_swarm = (2, len(self.points)), self.points[0].swarm is not None
        samples = Samples(
            regret=np.ones((*rows, self.predictors, 1)),
            split=np.ones((*rows, self.predictors, len(PARTS))),
            age_totals=np.ones((*rows, self.predictors, len(AGES))),
            age_counts=np.ones((*rows, len(AGES))),
            rates=dict.fromkeys(RATES.values() if has_swarm else (), np.ones(rows)),
            series=dict.fromkeys(SERIES if has_swarm else (), np.ones((*rows, 1))),
            controls=np.ones((*rows, len(CONTROLS))),
        )
        return Outcome.of(samples, self.curves)

    def _assembled(self, time: NDArray[np.integer], outcome: Outcome) -> xr.Dataset:
        attrs = {**self.described, "device": self.workers.hardware.kind}
        with np.errstate(all="ignore"):
            return assemble(self.study, self.points, time, outcome, attrs)

    def block(self, subgrid: int, runs: range) -> Block:
        """Those `runs` of the subgrid with this number."""
        study, own = self.study, self.subgrids[subgrid]
        layout = self.layouts[own.program]
        kept = self.programs_kept
        return Block(own, self.recording, study.seed, study.dtype, runs, layout, self.curves, kept)

    @property
    def programs_in_hand(self) -> int:
        """How many programs may have blocks under way at once."""
        if len(self.subgrids_of) <= _FEW_PROGRAMS:
            return _FEW_PROGRAMS
        return min(self.workers.hardware.slots + 1, _MOST_PROGRAMS_IN_HAND)

    @property
    def programs_kept(self) -> int:
        """How many programs a worker holds, so that it releases none that is still needed."""
        if len(self.subgrids_of) <= _FEW_PROGRAMS:
            return _FEW_PROGRAMS
        # Between two uses of one program come only those in hand just before and just after it.
        return 2 * self.programs_in_hand - 1

    @property
    def at_once(self) -> int:
        """How many blocks can run side by side."""
        return min(layout.workers for layout in self.layouts.values())

    def _plan(self, runs: int) -> dict[Any, Layout]:
        layouts, hardware = {}, self.workers.hardware
        with jax.enable_x64(self.study.dtype == "float64"):
            for program, numbers in self.subgrids_of.items():
                subgrid = self.subgrids[numbers[0]]
                layouts[program] = plan_layout(
                    subgrid.simulation,
                    self.recording,
                    runs,
                    hardware,
                    len(subgrid.points),
                    len(numbers),
                )
        return layouts

    def _outcome(self, runs: range, played: Played, checkpoints: Checkpoints | None) -> Outcome:
        final_regret = np.empty((len(self.points), self.predictors, len(runs)))
        controls, pooled = no_controls(final_regret), dict[int, Pooled]()
        with contextlib.closing(self._finished(runs, played, checkpoints)) as finished:
            for task in finished:
                assert task.state.outcome is not None
                points, (finals, estimates, lucks) = task.block.subgrid.points, task.state.outcome
                own = slice(task.block.runs.start - runs.start, task.block.runs.stop - runs.start)
                final_regret[points[points >= 0], :, own] = finals[points >= 0]
                controls[points[points >= 0], :, own] = lucks[points >= 0]
                pooled[task.subgrid] = (
                    pooled[task.subgrid].merged(estimates) if own.start else estimates
                )
        places = np.concatenate([self.subgrids[subgrid].points for subgrid in pooled])
        in_grid_order = np.argsort(places)[-len(self.points) :]
        return Outcome(
            final_regret, Pooled.joined(list(pooled.values())).at(in_grid_order), controls
        )

    def _tasks(self, runs: range, checkpoints: Checkpoints | None) -> Iterator[_Task]:
        """Stored blocks as they were cut, and new ones for the gaps, one program after another."""
        most = max(_FEW_BLOCKS, _BLOCKS_PER_SLOT * self.workers.hardware.slots)
        stored = checkpoints.spans() if checkpoints else {}
        in_turn = (
            (n, subgrid)
            for n, subgrids in enumerate(self.subgrids_of.values())
            for subgrid in subgrids
        )
        for program, index in in_turn:
            batch, start = self.layouts[self.subgrids[index].program].runs, runs.start
            size = batch * math.ceil(len(runs) // batch * len(self.subgrids) / most or 1)
            spans = {a: b for a, b in stored.get(index, {}).items() if a < b <= runs.stop}
            while start < runs.stop:
                stop = spans.get(start) or min(
                    start + size, runs.stop, *(a for a in spans if a > start)
                )
                own, known = range(start, stop), start in spans
                state = BlockState()
                if checkpoints and known:
                    state = checkpoints.load(index, own, self.made_up)
                yield _Task(program, index, self.block(index, own), state)
                start = stop

    def _finished(
        self, runs: range, played: Played, checkpoints: Checkpoints | None
    ) -> Generator[_Task, None, None]:
        """Each block once it is finished, in order, with only a few in hand at any time."""
        tasks, in_hand = self._tasks(runs, checkpoints), collections.deque[_Task]()
        coming = next(tasks, None)
        running: dict[futures.Future[BlockState], _Task] = {}
        done, total = 0, len(self.points) * len(runs) * self.recording.steps
        with self.workers.pool(self.at_once) as submit:

            def go_on(task: _Task) -> None:
                if not task.block.is_finished(task.state):
                    running[submit(task.block, task.state, blocks.SLICE_SECONDS)] = task

            while True:
                while in_hand and in_hand[0].block.is_finished(in_hand[0].state):
                    yield in_hand.popleft()
                room = len(in_hand) < _IN_HAND_PER_SLOT * self.workers.slots()
                oldest = in_hand[0].program if in_hand else math.inf
                if room and coming and coming.program < oldest + self.programs_in_hand:
                    task, coming = coming, next(tasks, None)
                    in_hand.append(task)
                    total -= task.block.rounds(task.state)
                    go_on(task)
                    continue
                if not in_hand:
                    return
                played(done, total)
                # The timeout lets workers that have just joined be given something to do.
                for future in futures.wait(running, 5, futures.FIRST_COMPLETED).done:
                    task = running.pop(future)
                    before, task.state = task.state, future.result()
                    done += task.block.rounds(task.state) - task.block.rounds(before)
                    stored = checkpoints and self.workers.storable(task.state)
                    go_on(task)
                    if checkpoints and stored:
                        checkpoints.save(task.subgrid, task.block.runs, stored)
                played(done, total)
