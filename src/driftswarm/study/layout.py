"""How a study's runs are cut into blocks for a device, and whether they fit in memory."""

import dataclasses
import functools
import math
import os
from pathlib import Path
from typing import Any

import jax
import psutil

from driftswarm.core.compiler import FUSES_LOOPS
from driftswarm.core.errors import StudyError
from driftswarm.simulation.engine import Progress, Recording, Run
from driftswarm.simulation.simulation import Simulation
from driftswarm.swarm.events import TILE_ROUNDS
from driftswarm.world.risk import is_exact

# Tables are keyed by whether the device is a CPU. There a group's swarms should stay in a core's
# first-level cache; but older XLA pays for every operation, so it does best in the second.
_SWARM_BYTES = {True: 32_000 if FUSES_LOOPS else 800_000, False: 2**30}
_WORK_PER_CALL = {True: 2 * 10**8, False: 2 * 10**11}  # a fraction of a second
_MOST_GROUPS = 256
_ACCELERATOR_WORKERS = 2  # one keeps the device busy while the other pools results
_RESULT_COPIES = 4  # the array itself, its differences, and its encoded file
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclasses.dataclass(frozen=True)
class Layout:
    """How blocks are shaped and run."""

    width: int
    """Runs that advance side by side, as one group."""
    groups: int
    """Groups in a block, one after another."""
    stretches: int
    """How far a block advances between reports of progress."""
    workers: int
    """Blocks that run at once."""

    @property
    def runs(self) -> int:
        """Runs in a block."""
        return self.width * self.groups


def plan_layout(simulation: Simulation, recording: Recording, runs: int, device: Any) -> Layout:
    """The layout for `device`, or a `StudyError` if even one run cannot fit. Nothing compiles."""
    on_cpu, itemsize = device.platform == "cpu", jax.dtypes.canonicalize_dtype(float).itemsize
    parameters, members = simulation.parameter_count, simulation.swarm.size + 1
    world = simulation.environment
    inputs = 0 if is_exact(world, simulation.model, simulation.loss) else world.evaluation_inputs
    # Scoring on inputs holds a prediction for each and, at worst, the model's hidden units too.
    scoring = inputs * (1 + parameters // world.features)
    swarm_bytes = ((TILE_ROUNDS + 2) * parameters + scoring) * members * itemsize
    state_bytes = _state_bytes(simulation, recording)
    # A stretch holds some vectors per round and predictor; up to 16 features, small matrices too.
    row_bytes = (
        max(parameters, world.parameter_count) + scoring + 6 * min(parameters, 17) ** 2
    ) * itemsize
    run_bytes = (
        2 * swarm_bytes
        + 5 * state_bytes
        + recording.stretch * len(simulation.deployable) * row_bytes
    )

    memory = host_memory() if on_cpu else device.memory_stats()["bytes_limit"]
    fitting = int(0.8 * memory // run_bytes)
    if not fitting:
        raise StudyError(
            f"One run needs about {_gigabytes(run_bytes)} of memory, and {_gigabytes(memory)} is "
            f"free. Lower swarm.size = {members - 1}, environment.features = "
            f"{simulation.environment.features}, the model, or the length of any window."
        )
    workers = min(_cores() if on_cpu else _ACCELERATOR_WORKERS, fitting)
    round_work = parameters * (members * (1 + inputs) + world.features**2)
    most = min(fitting // workers, math.ceil(runs / workers) if on_cpu else runs)
    width = _evenly(runs, min(most, _SWARM_BYTES[on_cpu] // swarm_bytes))
    # Narrow groups share a block, since each call from Python costs about a millisecond.
    worthwhile = _WORK_PER_CALL[on_cpu] // (width * recording.steps * round_work)
    groups = math.ceil(runs / width)
    groups = _evenly(groups, min(worthwhile, most // width, groups // (4 * workers), _MOST_GROUPS))
    stretches = math.ceil(_WORK_PER_CALL[on_cpu] / (width * recording.stretch * round_work))
    return Layout(width, groups, stretches, workers)


def _evenly(total: int, most: int) -> int:
    """The size, of 1 to `most`, that cuts `total` into the fewest pieces with least padding."""
    return math.ceil(total / math.ceil(total / max(1, most)))


def check_results_fit(points: int, predictors: int, runs: int, other_values: int) -> None:
    """Refuse a study whose results, `other_values` per predictor beside its runs, cannot fit."""
    needed, memory = _RESULT_COPIES * 8 * points * predictors * (runs + other_values), host_memory()
    if needed > memory:
        raise StudyError(
            f"runs = {runs:,} at {points:,} grid point(s) needs about {_gigabytes(needed)} of "
            f"memory for the results, and {_gigabytes(memory)} is free. Use fewer runs or points."
        )


def host_memory() -> int:
    """The bytes of memory that are free, within any limit on this process's container."""
    limits = [Path(path).read_text().strip() for path in _MEMORY_LIMITS if Path(path).exists()]
    return min([psutil.virtual_memory().available, *(int(n) for n in limits if n.isdigit())])


def _state_bytes(simulation: Simulation, recording: Recording) -> int:
    key = jax.ShapeDtypeStruct((2,), "uint32")
    state = _start.eval_shape(simulation, key, recording)
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))


@functools.partial(jax.jit, static_argnums=2)  # never compiled: jit only remembers the trace
def _start(simulation: Simulation, key: jax.Array, recording: Recording) -> Progress:
    return Run(simulation, key, recording).start()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
