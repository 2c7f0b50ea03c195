"""What a study will cost, found without running it."""

import collections
import itertools
import math
import time
from concurrent import futures
from typing import Any, NamedTuple

import psutil

from driftswarm.study.execution.blocks import BlockState
from driftswarm.study.execution.engine import Engine
from driftswarm.study.execution.job import Job

_TRIAL_SECONDS = 0.5
_MOST_TRIALS = 3
_SAMPLE_SECONDS = 0.02
_PROGRAM_BYTES = 30e6  # a program that stays compiled
_RESIDUE_BYTES = 2e6  # what a released one leaves in JAX's own caches, until they are full
_MOST_RESIDUES = 200


class Costs(NamedTuple):
    """A study's size, and estimates of what it needs. Printing it gives a summary."""

    points: int
    runs: int
    """With a target for the standard error, only the first of the runs."""
    steps: int
    member_steps: int
    programs: int
    device: str
    at_once: int
    """How many blocks run side by side."""
    memory: int
    """The bytes for the libraries, the compiler, the blocks under way and the results."""
    stored: int
    """The bytes of `results.nc`."""
    compile_seconds: float
    seconds: float
    """The time after compilation."""
    open_ended: bool
    settings: int
    """How many settings `choose` tries, over all predictors and grid points."""

    def __str__(self) -> str:
        more = " at first, and more until the target is met" if self.open_ended else ""
        more += f", after trying {self.settings:,} settings" if self.settings else ""
        return (
            f"Size:   {self.points:,} grid point(s), {self.runs:,} run(s) of {self.steps:,} rounds"
            f"{more}: {self.member_steps:.3g} member-steps\n"
            f"Device: {self.device}, {self.at_once} block(s) at once\n"
            f"Memory: about {_bytes(self.memory)}, and {_bytes(self.stored)} of results on disk\n"
            f"Time:   about {_duration(self.seconds)}, and {_duration(self.compile_seconds)} to "
            f"compile {self.programs} program(s)"
        )


class _Trial(NamedTuple):
    compile_seconds: float
    pace: float
    """The seconds per unit of work, while as many blocks run as will."""
    peak_bytes: int


def estimate_costs(job: Job) -> Costs:
    """Time a short trial of the largest few programs, and scale it by their work."""
    engines, main = (job.engine, *job.trials), job.engine
    work: dict[tuple[int, Any], float] = collections.defaultdict(float)
    blocks = member_steps = 0
    for number, engine in enumerate(engines):
        for subgrid in engine.subgrids:
            layout = engine.layouts[subgrid.program]
            work[number, subgrid.program] += math.ceil(engine.runs / layout.runs) * layout.work
            blocks += math.ceil(engine.runs / layout.runs)
        played = zip(engine.grid.points, engine.grid.steps, strict=True)
        member_steps += engine.runs * sum(steps * point.member_count for point, steps in played)
    tried = sorted(work, key=work.__getitem__)[-_MOST_TRIALS:]
    trials = [_trial(engines[number], program) for number, program in tried]
    busy = sum(work[program] * trial.pace for program, trial in zip(tried, trials, strict=True))
    at_once = min(main.at_once, blocks)
    under_way = at_once * max(each.memory for e in engines for each in e.layouts.values())
    return Costs(
        points=len(main.grid.points),
        runs=main.runs,
        steps=max(main.grid.steps),
        member_steps=member_steps,
        programs=len(work),
        device=job.workers.hardware.kind,
        at_once=at_once,
        memory=_process_bytes(main, len(work), trials) + under_way + job.size.in_memory(main.runs),
        stored=job.size.stored(main.runs),
        compile_seconds=len(work) * sum(trial.compile_seconds for trial in trials) / len(trials),
        seconds=busy * sum(work.values()) / sum(work[program] for program in tried) / at_once,
        open_ended=job.study.standard_error is not None,
        settings=sum(
            len(each.grid.points) * len(trial.own)
            for each, trial in zip(job.trials, itertools.chain(*job.contest.stages()), strict=True)
        ),
    )


def _process_bytes(engine: Engine, programs: int, trials: list[_Trial]) -> int:
    """The most that the libraries, the compiler and the programs will hold at once."""
    now = _resident_bytes()
    compiling = max(0, *(trial.peak_bytes - now for trial in trials))
    return int(
        now
        + compiling * min(programs, engine.programs_in_hand, engine.at_once)
        + _PROGRAM_BYTES * (min(programs, engine.programs_kept) - len(trials))
        + _RESIDUE_BYTES * min(programs, _MOST_RESIDUES)
    )


def _resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def _trial(engine: Engine, program: Any) -> _Trial:
    resident = [_resident_bytes()]
    layout, subgrid = engine.layouts[program], engine.subgrids_of[program][0]
    block = engine.block(subgrid, range(10**4 * layout.runs))
    copies = min(engine.at_once, math.ceil(engine.runs / layout.runs) * len(engine.subgrids))
    with engine.workers.pool(engine.at_once) as submit:

        def timed(seconds: float) -> tuple[float, int]:
            start = time.perf_counter()
            slices = [submit(block, BlockState(), seconds) for _ in range(copies)]
            while futures.wait(slices, _SAMPLE_SECONDS).not_done:
                resident.append(_resident_bytes())
            rounds = sum(block.rounds(each.result()) for each in slices)
            return time.perf_counter() - start, rounds

        (first, _), (seconds, rounds) = timed(0), timed(_TRIAL_SECONDS)
    batches = rounds / (block.subgrid.size * layout.runs * block.recording.steps)
    return _Trial(first, seconds * copies / (batches * layout.work), max(resident))


def _bytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.1f} s"
