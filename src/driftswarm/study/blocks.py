"""Blocks: fixed ranges of run numbers at one grid point, compiled once and run anywhere."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.core import draws
from driftswarm.core.tracing import working_numbers
from driftswarm.simulation.engine import STRETCH, Progress, Recording, Run
from driftswarm.simulation.simulate import seed_words
from driftswarm.simulation.simulation import Simulation
from driftswarm.study.estimates import Floats, Mean, Ratio
from driftswarm.study.layout import Layout

# Each changes speed only. `docs/performance.md` says what they are for.
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_copy_insertion_use_region_analysis": True,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_disable_hlo_passes": "cse_barrier_expander,cpu-parallel-task-assigner",
}


class Pooled(NamedTuple):
    """What is kept of some runs at one grid point, apart from each run's final regret."""

    regret: Mean
    excess_by_age: Ratio
    win_rate: Ratio

    def merged(self, other: "Pooled") -> "Pooled":
        """The estimates over both sets of runs."""
        return Pooled(
            self.regret.merged(other.regret),
            self.excess_by_age.merged(other.excess_by_age),
            self.win_rate.merged(other.win_rate),
        )


@dataclasses.dataclass(frozen=True)
class Block:
    """The runs numbered `runs` of one simulation."""

    simulation: Simulation
    recording: Recording
    seed: int
    dtype: str
    runs: range
    layout: Layout
    device: Any

    def compute(self, played: Callable[[int], None]) -> tuple[Floats, Pooled]:
        """Each predictor's final regret in each run, and the pooled estimates.

        `played` hears the number of rounds done since it was last called, summed over runs.
        """
        steps, stretches = self.recording.steps, self.recording.stretches
        start, advance, finish = _programs(self.recording, self.device.platform)
        # Both settings are local to a thread, so each block enters them itself.
        with jax.enable_x64(self.dtype == "float64"), jax.default_device(self.device):
            numbers = np.arange(self.layout.width, dtype=np.uint32) + np.uint32(self.runs.start)
            keys, progress = start(self.simulation, seed_words(self.seed), numbers)
            for first in range(0, stretches, self.layout.stretches):
                last = min(first + self.layout.stretches, stretches)
                progress = advance(self.simulation, keys, progress, first, last)
                jax.block_until_ready(progress.tally.wins)
                played(len(self.runs) * (min(last * STRETCH, steps) - first * STRETCH))
            outputs = finish(self.simulation, keys, progress)
        regret, age_totals, age_counts, wins = (
            np.asarray(output)[: len(self.runs)].astype(np.float64) for output in outputs
        )
        with np.errstate(all="ignore"):  # a diverged run makes its estimates NaN, as it should
            by_age = Ratio.of(age_totals, age_counts[:, None])
            pooled = Pooled(Mean.of(regret), by_age, Ratio.of(wins, age_counts[:, 0]))
        return regret[..., -1].T.copy(), pooled


@functools.lru_cache(maxsize=16)
def _programs(recording: Recording, platform: str) -> tuple[Callable[..., Any], ...]:
    """Programs that start, advance and finish a block. Predictors come out sorted by name."""

    def run(simulation: Simulation, key: jax.Array) -> Run:
        return Run(working_numbers(simulation), key, recording)

    def start(simulation: Simulation, seed: jax.Array, number: jax.Array) -> Any:
        key = jnp.stack(draws.words(seed, 0, number))
        return key, run(simulation, key).start()

    def advance(simulation: Simulation, key: jax.Array, progress: Progress, *span: int) -> Progress:
        return run(simulation, key).advance(progress, *span)

    def finish(simulation: Simulation, key: jax.Array, progress: Progress) -> Any:
        trajectory = run(simulation, key).trajectory(progress)
        regret, age_totals = (
            jnp.stack(jax.tree.leaves(named))
            for named in (trajectory.regret, trajectory.age_totals)
        )
        return regret, age_totals, trajectory.age_counts, trajectory.wins

    options = _accepted_cpu_options() if platform == "cpu" else None
    return (
        jax.jit(jax.vmap(start, (None, None, 0))),
        jax.jit(jax.vmap(advance, (None, 0, 0, None, None)), compiler_options=options),
        jax.jit(jax.vmap(finish, (None, 0, 0))),
    )


@functools.cache
def _accepted_cpu_options() -> dict[str, Any]:
    """XLA's options come and go between versions, and it refuses one that it does not know."""
    accepted = {}
    for name, value in _CPU_OPTIONS.items():
        try:
            jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
        except jax.errors.JaxRuntimeError:
            continue
        accepted[name] = value
    return accepted
