"""How a study's runs are cut into blocks for a device, and whether they fit in memory."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax

from driftswarm.backend.batches import evenly
from driftswarm.backend.compiler import CACHE_BYTES
from driftswarm.backend.devices import variants_for
from driftswarm.core.errors import StudyError
from driftswarm.core.host import free_memory
from driftswarm.simulation.loop import Recording, Run, round_bytes, scoring_size
from driftswarm.simulation.simulation import Simulation
from driftswarm.worlds.controls import CONTROLS

# Tables are keyed by whether the device is a CPU.
_SWARM_BYTES = {True: CACHE_BYTES, False: 2**30}
_WORK_PER_CALL = {True: 2 * 10**8, False: 2 * 10**11}  # a fraction of a second
# However few its runs, an accelerator launches some kernels for each predictor and round, which
# takes as long as this much work.
_LAUNCH_WORK = {True: 0, False: 5 * 10**6}
_MOST_GROUPS = 256
_BATCH_BYTES = 2**28  # on a CPU, where more gains nothing
_WORK_PER_PREDICTOR = 50
_RESULT_COPIES = 4  # the array itself, its differences, and its encoded file


class Hardware(NamedTuple):
    """What the workers offer."""

    platform: str
    kind: str
    memory: int
    """The bytes that `sharing` blocks have between them."""
    sharing: int
    slots: int
    """Blocks that can be under way at once, in all."""
    lanes: int
    """The cores or accelerators that serve them."""


@dataclasses.dataclass(frozen=True)
class Layout:
    """How batches of runs are shaped. A block plays one or more, one after another."""

    width: int
    """Runs that advance side by side, as one group."""
    groups: int
    """Groups in a batch, one after another."""
    chunks: int
    """How far a batch advances in its first call."""
    workers: int
    """Blocks that run at once."""
    memory: int = dataclasses.field(default=0, compare=False)
    """The bytes that a batch needs, roughly."""
    work: int = dataclasses.field(default=1, compare=False)
    """The arithmetic that a batch needs, roughly."""

    @property
    def runs(self) -> int:
        """Runs in a batch."""
        return self.width * self.groups


def plan_layout(
    simulation: Simulation,
    recording: Recording,
    runs: int,
    hardware: Hardware,
    points: int,
    subgrids: int,
) -> Layout:
    """The layout for `subgrids` of so many `points`, or a `StudyError` if no run can fit."""
    on_cpu, itemsize = hardware.platform == "cpu", jax.dtypes.canonicalize_dtype(float).itemsize
    parameters, members = simulation.parameter_count, simulation.member_count
    world = simulation.environment
    inputs = 2 * simulation.evaluation_inputs // getattr(world, "evaluation_stride", 1)
    swarm_bytes, scoring = round_bytes(simulation), scoring_size(simulation)
    state_bytes = _state_bytes(simulation, recording, hardware.platform)
    # A chunk holds some vectors per round and predictor; up to 16 features, small matrices too.
    row_bytes = (
        max(parameters, getattr(world, "parameter_count", 0))
        + scoring
        + 6 * min(parameters, 17) ** 2
    ) * itemsize
    run_bytes = (
        2 * swarm_bytes + 5 * state_bytes + recording.chunk * len(simulation.deployable) * row_bytes
    )

    run_bytes, swarm_bytes = points * run_bytes, points * swarm_bytes

    fitting = int(0.8 * hardware.memory // run_bytes)
    if not fitting:
        raise StudyError(
            f"One run needs about {_gigabytes(run_bytes)} of memory, and "
            f"{_gigabytes(hardware.memory)} is free. Lower swarm.size = {members - 1}, "
            f"environment.features = {world.features}, the model, or the length of any window."
        )
    sharing = min(hardware.sharing, fitting)
    workers = hardware.slots * sharing // hardware.sharing
    per_predictor = _WORK_PER_PREDICTOR * len(simulation.deployable)
    round_work = points * (
        parameters * (members * (1 + inputs) + world.features**2) + per_predictor
    )
    lanes = min(hardware.lanes, workers)
    sharers = math.ceil(lanes / subgrids)
    most = min(fitting // sharing, math.ceil(runs / sharers))
    most = min(most, _BATCH_BYTES // run_bytes) if on_cpu else most
    width = evenly(runs, min(most, _SWARM_BYTES[on_cpu] // swarm_bytes))
    paid = width * round_work + _LAUNCH_WORK[on_cpu] * len(simulation.deployable)
    # Narrow groups share a batch, since each call from Python costs about a millisecond.
    worthwhile = _WORK_PER_CALL[on_cpu] // (min(recording.steps, 4 * recording.chunk) * paid)
    groups = math.ceil(runs / width)
    few = groups * subgrids // (4 * lanes)
    batches = math.ceil(groups / max(1, min(worthwhile, most // width, few, _MOST_GROUPS)))
    groups = math.ceil(groups / (sharers * math.ceil(batches / sharers)))  # equally many for each
    chunks = math.ceil(_WORK_PER_CALL[on_cpu] / (recording.chunk * groups * paid))
    batch = width * groups
    work = batch * recording.steps * round_work
    return Layout(width, groups, chunks, workers, batch * run_bytes, work)


class ResultsSize(NamedTuple):
    """The room that results take, with so many values for each predictor `beside_runs`."""

    points: int
    predictors: int
    scores: int
    beside_runs: int

    def stored(self, runs: int) -> int:
        """The bytes of one copy."""
        values = self.points * self.predictors * (runs + self.beside_runs) + runs
        singles = len(CONTROLS) + 2 + self.scores * self.predictors  # 2 for changes and the path
        return 8 * values + 4 * self.points * singles * runs

    def in_memory(self, runs: int) -> int:
        """The bytes needed while they are summarised and stored."""
        return _RESULT_COPIES * self.stored(runs)

    def most_runs(self) -> int:
        """How many runs fit in the free memory, with some to spare."""
        free = 0.9 * free_memory() - self.in_memory(0)
        return int(free // (self.in_memory(1) - self.in_memory(0)))

    def check(self, runs: int, name: str = "runs") -> None:
        """Refuse `runs` if their results cannot fit."""
        needed, memory = self.in_memory(runs), free_memory()
        if needed > memory:
            raise StudyError(
                f"{name} = {runs:,} at {self.points:,} grid point(s) needs about "
                f"{_gigabytes(needed)} of memory for the results, and {_gigabytes(memory)} is "
                "free. Use fewer runs or points."
            )


def _state_bytes(simulation: Simulation, recording: Recording, platform: str) -> int:
    leaves, structure = jax.tree.flatten(simulation)
    with variants_for(platform):
        return _bytes_at_start(structure, tuple(map(jax.typeof, leaves)), recording)


@functools.lru_cache(maxsize=64)  # it keeps the answer, where `jit` would keep the whole trace
def _bytes_at_start(structure: Any, types: tuple[Any, ...], recording: Recording) -> int:
    state = jax.eval_shape(
        lambda simulation, key: Run(simulation, key, recording).start(),
        jax.tree.unflatten(structure, types),
        jax.ShapeDtypeStruct((2,), "uint32"),
    )
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
