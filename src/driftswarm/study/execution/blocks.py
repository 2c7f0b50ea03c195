"""Blocks: fixed ranges of run numbers over one subgrid, played in time slices on any worker.

A slice takes a block's state and gives a later one, and that is all that crosses between a worker
and its study. So progress, checkpoints and clusters need no callbacks and no shared disk. Where a
slice ends has no effect on the result.
"""

import dataclasses
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.simulation.loop import Recording
from driftswarm.study.execution.compiled import PROGRAMS, Compiled, Saved
from driftswarm.study.execution.layout import Layout
from driftswarm.study.execution.subgrids import Subgrid
from driftswarm.study.results.outcome import Outcome

SLICE_SECONDS = 2.0
_CALL_SECONDS, _MOST_GROWTH = 0.2, 8  # a call cannot be interrupted
_LARGE_STATE_BYTES = 40e6  # a larger state takes longer slices, so that moving it stays cheap


class BlockState(NamedTuple):
    """How far a block has come."""

    outcome: Outcome | None = None
    """Its finished runs."""
    chunk: int = 0
    """How far the batch of runs after those has come."""
    batch: Saved = ()
    """That batch's state."""

    @property
    def runs(self) -> int:
        """How many runs are finished."""
        return self.outcome.runs if self.outcome else 0


@dataclasses.dataclass(frozen=True)
class Block:
    """The runs numbered `runs`, at each point of a `subgrid`."""

    subgrid: Subgrid
    seed: int
    dtype: str
    runs: range
    layout: Layout
    curves: int
    """Runs numbered below this keep their whole curve."""
    programs_kept: int
    """How many compiled programs a worker may hold while it plays this block."""

    @property
    def recording(self) -> Recording:
        """How long its runs are, and what is kept of them."""
        return self.subgrid.recording

    def is_finished(self, state: BlockState) -> bool:
        """Whether `state` holds every run."""
        return state.runs == len(self.runs)

    def rounds(self, state: BlockState) -> int:
        """The rounds that `state` has behind it, summed over runs and points."""
        under_way = len(self._batch(state.runs)) * state.chunk * self.recording.chunk
        return self.subgrid.size * (state.runs * self.recording.steps + under_way)

    def play_slice(
        self, state: BlockState, device: Any, seconds: float, stopped: Callable[[], bool]
    ) -> BlockState:
        """Play on for about `seconds` after any compilation, or until finished or `stopped`."""
        # Both settings are local to a thread, so each time slice enters them itself.
        with jax.enable_x64(self.dtype == "float64"), jax.default_device(device):
            program = PROGRAMS.get(self.subgrid, self.layout, device, self.programs_kept)
            seconds *= max(1, program.state_bytes / _LARGE_STATE_BYTES)
            deadline = time.monotonic() + seconds
            return self._play(
                program, state, device, lambda: stopped() or time.monotonic() > deadline
            )

    def _play(
        self, program: Compiled, state: BlockState, device: Any, is_over: Callable[[], bool]
    ) -> BlockState:
        outcome, chunks = state.outcome, self.recording.chunks
        runs = self._batch(state.runs)
        given = program.arguments(self.subgrid, self.seed, runs.start)
        progress, chunk = program.start(given), 0
        if restored := program.restored(state.batch, progress):
            progress, chunk = restored, state.chunk
        length = self.layout.chunks
        while True:
            first, chunk, began = chunk, min(chunk + length, chunks), time.monotonic()
            progress = program.advance(given, progress, first, chunk)
            # The layout can only guess what a user's code costs, so the clock corrects it.
            fitting = (chunk - first) * _CALL_SECONDS / max(time.monotonic() - began, 1e-6)
            length = max(1, int(min(fitting, _MOST_GROWTH * length)))
            if chunk < chunks:
                if is_over():
                    return BlockState(outcome, chunk, program.saved(progress))
                continue
            batch = self._pooled(program.finish(given, progress), runs, device)
            outcome = outcome.merged(batch) if outcome else batch
            if not (runs := self._batch(outcome.runs)) or is_over():
                return BlockState(outcome)
            given = program.arguments(self.subgrid, self.seed, runs.start)
            progress, chunk = program.start(given), 0

    def _batch(self, finished: int) -> range:
        return self.runs[finished : finished + self.layout.runs]

    def _pooled(self, samples: Any, runs: range, device: Any) -> Outcome:
        # A GPU's batches are too large to move, and it is the only accelerator with float64.
        arrays = jnp if device.platform == "gpu" else np
        with jax.enable_x64(True):
            samples = jax.tree.map(
                lambda leaf: arrays.asarray(leaf)[: len(runs)].astype(np.float64), samples
            )
            return Outcome.of(samples, max(0, self.curves - runs.start))
