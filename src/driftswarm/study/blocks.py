"""Blocks: fixed ranges of run numbers at one grid point, compiled once and run anywhere."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.core import draws
from driftswarm.core.compiler import cpu_options
from driftswarm.core.tracing import working_numbers
from driftswarm.simulation.engine import Progress, Recording, Run
from driftswarm.simulation.simulate import seed_words
from driftswarm.simulation.simulation import Simulation
from driftswarm.study.estimates import Floats, Mean, Ratio
from driftswarm.study.layout import Layout


class Pooled(NamedTuple):
    """What is kept of some runs at one grid point, apart from each run's final regret."""

    regret: Mean
    excess_by_age: Ratio
    win_rate: Ratio
    regret_split: Mean
    curves: Floats
    """The first runs' regret over time, kept only where it has no mean."""

    def merged(self, other: "Pooled") -> "Pooled":
        """The estimates over both sets of runs."""
        return Pooled(
            self.regret.merged(other.regret),
            self.excess_by_age.merged(other.excess_by_age),
            self.win_rate.merged(other.win_rate),
            self.regret_split.merged(other.regret_split),
            np.concatenate([self.curves, other.curves]) if len(other.curves) else self.curves,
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
    curves: int
    """Runs numbered below this keep their whole curve."""

    def compile(self) -> None:
        """Compile the block's programs, or each thread that needs them first would do so."""
        self._play([(0, 0)], lambda _rounds: None)

    def compute(self, played: Callable[[int], None]) -> tuple[Floats, Pooled]:
        """Each predictor's final regret in each run, and the pooled estimates.

        `played` hears the number of rounds done since it was last called, summed over runs.
        """
        cuts = [
            *range(0, self.recording.stretches, self.layout.stretches),
            self.recording.stretches,
        ]
        regret, split, age_totals, age_counts, wins = (
            np.asarray(output)[: len(self.runs)].astype(np.float64)
            for output in self._play(itertools.pairwise(cuts), played)
        )
        with np.errstate(all="ignore"):  # a diverged run makes its estimates NaN, as it should
            by_age = Ratio.of(age_totals, age_counts[:, None])
            win_rate = Ratio.of(wins, age_counts[:, 0])
            curves = regret[: max(0, self.curves - self.runs.start)].copy()
            pooled = Pooled(Mean.of(regret), by_age, win_rate, Mean.of(split), curves)
        return regret[..., -1].T.copy(), pooled

    def _play(self, spans: Iterable[tuple[int, int]], played: Callable[[int], None]) -> Any:
        length, steps = self.recording.stretch, self.recording.steps
        start, advance, finish = _programs(self.recording, self.layout.width, self.device.platform)
        # Both settings are local to a thread, so each block enters them itself.
        with jax.enable_x64(self.dtype == "float64"), jax.default_device(self.device):
            numbers = np.arange(self.layout.runs, dtype=np.uint32) + np.uint32(self.runs.start)
            keys, progress = start(self.simulation, seed_words(self.seed), numbers)
            for first, last in spans:
                progress = advance(self.simulation, keys, progress, first, last)
                progress.tally.wins.block_until_ready()
                played(len(self.runs) * (min(last * length, steps) - first * length))
            return finish(self.simulation, keys, progress)


@functools.lru_cache(maxsize=64)
def _programs(recording: Recording, width: int, platform: str) -> tuple[Callable[..., Any], ...]:
    """Programs that start, advance and finish a block. Predictors come out sorted by name."""

    def run(simulation: Simulation, key: jax.Array) -> Run:
        return Run(working_numbers(simulation), key, recording)

    def start(simulation: Simulation, seed: jax.Array, number: jax.Array) -> Any:
        key = jnp.stack(draws.words(seed, 0, number))
        return key, run(simulation, key).start()

    def advance(simulation: Simulation, keys: jax.Array, progress: Progress, *span: int) -> Any:
        def one(state: tuple[jax.Array, Progress]) -> Progress:
            return run(simulation, state[0]).advance(state[1], *span)

        return jax.lax.map(one, (keys, progress), batch_size=width if width > 1 else None)

    def finish(simulation: Simulation, key: jax.Array, progress: Progress) -> Any:
        trajectory = run(simulation, key).trajectory(progress)
        regret, age_totals = (
            jnp.stack(jax.tree.leaves(named))
            for named in (trajectory.regret, trajectory.age_totals)
        )
        split = jnp.array([list(parts.values()) for _, parts in sorted(trajectory.split.items())])
        return regret, split, age_totals, trajectory.age_counts, trajectory.wins

    options = cpu_options() if platform == "cpu" else None
    return (
        jax.jit(jax.vmap(start, (None, None, 0))),
        jax.jit(advance, compiler_options=options),
        jax.jit(jax.vmap(finish, (None, 0, 0))),
    )
