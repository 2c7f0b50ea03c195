"""How a study's runs are cut into blocks for a device, and whether they fit in memory."""

import dataclasses
import functools
import math
import os
from pathlib import Path
from typing import Any

import jax
import psutil

from driftswarm.core.errors import StudyError
from driftswarm.simulation.engine import STRETCH, Progress, Recording, Run
from driftswarm.simulation.simulation import Simulation
from driftswarm.swarm.events import TILE_ROUNDS

_CPU_CACHE_BYTES = 400_000  # a block's swarms should stay within one core's second-level cache
_CPU_WIDEST = 64
_ACCELERATOR_SWARM_BYTES = 2**30  # enough to fill the largest cards
_ACCELERATOR_WORKERS = 2  # one keeps the device busy while the other pools results
_WORK_PER_CALL = {True: 2e8, False: 2e10}  # in coefficient-rounds: a fraction of a second
_RESULT_COPIES = 4  # the array itself, its differences, and its encoded file
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclasses.dataclass(frozen=True)
class Layout:
    """Blocks of `width` runs, each advanced `stretches` at a time, `workers` of them at once."""

    width: int
    stretches: int
    workers: int


def plan_layout(simulation: Simulation, recording: Recording, runs: int, device: Any) -> Layout:
    """The layout for `device`, or a `StudyError` if even one run cannot fit. Nothing compiles."""
    on_cpu, itemsize = device.platform == "cpu", jax.dtypes.canonicalize_dtype(float).itemsize
    parameters, members = simulation.parameter_count, simulation.swarm.size + 1
    swarm_bytes = (TILE_ROUNDS + 2) * parameters * members * itemsize
    state_bytes = _state_bytes(simulation, recording)
    # A stretch holds some vectors per round and predictor; up to 16 features, small matrices too.
    row_bytes = (parameters + 6 * min(parameters, 17) ** 2) * itemsize
    run_bytes = 2 * swarm_bytes + 5 * state_bytes + STRETCH * len(simulation.deployable) * row_bytes

    memory = host_memory() if on_cpu else device.memory_stats()["bytes_limit"]
    fitting = int(0.8 * memory // run_bytes)
    if not fitting:
        raise StudyError(
            f"One run needs about {_gigabytes(run_bytes)} of memory, and {_gigabytes(memory)} is "
            f"free. Lower swarm.size = {members - 1}, environment.features = "
            f"{simulation.environment.features}, or the length of any window."
        )
    workers = min(_cores() if on_cpu else _ACCELERATOR_WORKERS, fitting)
    if on_cpu:
        widest = min(_CPU_CACHE_BYTES // swarm_bytes, _CPU_WIDEST, math.ceil(runs / workers))
    else:
        widest = min(_ACCELERATOR_SWARM_BYTES // swarm_bytes, runs)
    # Blocks are equally wide, so the last wastes little on padding.
    blocks = math.ceil(runs / max(1, min(widest, fitting // workers)))
    width = math.ceil(runs / blocks)
    work = width * STRETCH * parameters * (members + parameters**2)
    return Layout(width, math.ceil(_WORK_PER_CALL[on_cpu] / work), workers)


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
