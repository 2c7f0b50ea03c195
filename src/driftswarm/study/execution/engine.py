"""Playing a grid: its blocks go to the workers, and are merged in order."""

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

from driftswarm.simulation.trajectory import AGES, PARTS
from driftswarm.study.execution import blocks
from driftswarm.study.execution.blocks import Block, BlockState
from driftswarm.study.execution.checkpoints import Checkpoints
from driftswarm.study.execution.layout import Layout, plan_layout
from driftswarm.study.execution.programs import RATES, SERIES, Samples
from driftswarm.study.execution.subgrids import cut_subgrids, with_code
from driftswarm.study.execution.times import Times
from driftswarm.study.execution.users_code import Code
from driftswarm.study.execution.workers import Workers
from driftswarm.study.results.outcome import Gathering, Outcome
from driftswarm.study.sweep import Grid
from driftswarm.worlds.controls import CONTROLS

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


@dataclasses.dataclass
class Engine:
    """A grid, cut up for its workers. Creating it compiles nothing."""

    grid: Grid
    times: Times
    seed: int
    dtype: str
    workers: Workers
    runs: int
    """How many runs it is laid out for."""
    curves: int
    """Runs numbered below this keep their whole curve."""
    codes: dict[Any, Code | None]
    """What is known of the user's code, which the engines of one study share."""

    def __post_init__(self) -> None:
        with jax.enable_x64(self.dtype == "float64"):
            subgrids = cut_subgrids(self.grid, self.times, self.dtype)
            self.subgrids = list(with_code(subgrids, self.codes))
        self.subgrids_of: dict[Any, list[int]] = {}
        """For each program, the numbers of the subgrids that it serves."""
        for number, subgrid in enumerate(self.subgrids):
            self.subgrids_of.setdefault(subgrid.program, []).append(number)
        self.layouts = self._plan()

    def outcome(self, runs: range, played: Played, checkpoints: Checkpoints | None) -> Outcome:
        """Those `runs` at every point, going on from any `checkpoints`."""
        # A new layout compiles anew, which pays only if the old one is a poor fit.
        if not self.runs / 4 <= len(runs) <= self.runs * 4:
            self.runs = len(runs)
            self.layouts = self._plan()
        gathered = Gathering(len(self.grid.points), runs)
        with contextlib.closing(self._finished(runs, played, checkpoints)) as finished:
            for task in finished:
                assert task.state.outcome is not None
                subgrid = task.block.subgrid
                aligned = task.state.outcome.at_times(*self.times.places(subgrid.recording))
                gathered.add(subgrid.points, task.block.runs, aligned)
        return gathered.whole()

    @functools.cached_property
    def made_up(self) -> Outcome:
        """Two runs of one time, laid out as the real ones will be."""
        first = self.grid.points[0]
        rows, has_swarm = (2, len(self.grid.points)), first.swarm is not None
        each = (*rows, len(first.entries))
        per_run = dict.fromkeys(("changes", "path_length"), np.ones(rows))
        per_run |= {"scores": np.ones((*rows, len(first.scores), each[-1]))}
        samples = Samples(
            regret=np.ones((*each, 1)),
            split=np.ones((*each, len(PARTS))),
            age_totals=np.ones((*each, len(AGES))),
            age_counts=np.ones((*rows, len(AGES))),
            rates=dict.fromkeys(RATES.values() if has_swarm else (), np.ones(rows)),
            series=dict.fromkeys(SERIES if has_swarm else (), np.ones((*rows, 1))),
            controls=np.ones((*rows, len(CONTROLS))),
            per_run=per_run,
            marked=np.ones((*each, len(self.times.logarithmic))),
        )
        return Outcome.of(samples, self.curves)

    def block(self, subgrid: int, runs: range) -> Block:
        """Those `runs` of the subgrid with this number."""
        own = self.subgrids[subgrid]
        layout = self.layouts[own.program]
        return Block(own, self.seed, self.dtype, runs, layout, self.curves, self.programs_kept)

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

    def _plan(self) -> dict[Any, Layout]:
        layouts, hardware = {}, self.workers.hardware
        with jax.enable_x64(self.dtype == "float64"):
            for program, numbers in self.subgrids_of.items():
                subgrid = self.subgrids[numbers[0]]
                layouts[program] = plan_layout(
                    subgrid.simulation,
                    subgrid.recording,
                    self.runs,
                    hardware,
                    len(subgrid.points),
                    len(numbers),
                )
        return layouts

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
        done, total = 0, len(runs) * sum(self.grid.steps)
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
