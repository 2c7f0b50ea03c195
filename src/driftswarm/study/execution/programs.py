"""The programs that start, advance and finish a batch of runs over one subgrid."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.compiler import options_for
from driftswarm.core import draws
from driftswarm.core.component import with_numbers
from driftswarm.core.tracing import working_numbers
from driftswarm.predictors.player import player_class
from driftswarm.simulation.loop import Progress, Recording, Run
from driftswarm.simulation.simulation import Simulation
from driftswarm.worlds.controls import CONTROLS

RATES, SERIES = {"wins": "win_rate"}, frozenset({"mutation_variance"})
"""The diagnostics that a study keeps: counts, with the names of their rates; and series."""


class Samples(NamedTuple):
    """What finished runs yield, as (run, point, ...), with predictors sorted by name."""

    regret: Any
    split: Any
    age_totals: Any
    age_counts: Any
    rates: dict[str, Any]
    """The counts, at change points, that the base's diagnostics hold."""
    series: dict[str, Any]
    """Its diagnostics over time."""
    controls: Any
    """The control variates, which are NaN where the world has none."""


class Programs(NamedTuple):
    """Jitted functions of a subgrid's simulation and values, the seed, the runs, then as shown."""

    start: Any
    advance: Any
    """The progress, and the first and last chunk."""
    finish: Any
    """The progress."""


def programs(recording: Recording, paths: tuple[str, ...], width: int, platform: str) -> Programs:
    """The programs for subgrids that span `paths`, with `width` runs side by side."""

    def batched(act: Callable[..., Any], gives_progress: bool, width: int | None) -> Any:
        def batch(
            simulation: Simulation, values: Any, seed: jax.Array, runs: jax.Array, *rest: Any
        ) -> Any:
            progress, *span = rest or (None,)

            def run_at(run: Any, values: Any, tables: Any = None) -> Run:
                point = with_numbers(simulation, dict(zip(paths, values, strict=True)))
                key = jnp.stack(draws.words(seed, 0, run))
                return Run(working_numbers(point), key, recording, tables)

            def at_point(run: jax.Array, progress: Any, tables: Any, *values: jax.Array) -> Any:
                return act(run_at(run, values, tables), progress, *span)

            def tabulate(*values: jax.Array) -> Any:
                return run_at(0, values).tables

            over_subgrid: Callable[..., Any] = at_point
            for path in reversed(paths):
                reach, own = _reach(simulation, path), [0 if p == path else None for p in paths]
                axes = (None, reach if rest else None, reach.world, *own)
                over_subgrid = jax.vmap(over_subgrid, axes, reach if gives_progress else 0)
                tabulate = jax.vmap(tabulate, tuple(own), reach.world)
            # XLA would make them anew for each group.
            tables = None if width is None else tabulate(*values)

            def one(state: tuple[jax.Array, Progress | None]) -> Any:
                return over_subgrid(*state, tables, *values)

            if width is None:
                return jax.vmap(one)((runs, progress))
            return jax.lax.map(one, (runs, progress), batch_size=width if width > 1 else None)

        return batch

    def finish(*arguments: Any) -> Any:
        samples = batched(_samples, False, None)(*arguments)
        return jax.tree.map(
            lambda leaf: leaf.reshape(len(leaf), -1, *leaf.shape[1 + len(paths) :]), samples
        )

    options = options_for(platform)
    return Programs(
        jax.jit(batched(lambda run, _: run.start(), True, None)),
        jax.jit(batched(Run.advance, True, width), compiler_options=options),
        jax.jit(finish),
    )


def _reach(simulation: Simulation, path: str) -> Progress:
    """The parts of a run's state that `path` can affect, as axes for `vmap`.

    The rest is computed once for a whole axis. Were this wrong, `vmap` would raise.
    """
    (group, _, rest), predictors = path.partition("."), simulation.predictors
    is_shared = group in ("environment", "model", "loss")
    owner = rest.partition(".")[0] if group == "baselines" else "base"
    states = {
        name: player_class(each).reach(each, path) if is_shared or name == owner else None
        for name, each in predictors.items()
    }
    if is_shared and not simulation.task().clean:  # which rounds are skipped may differ too
        states = dict.fromkeys(states, 0)
    world: Any = 0 if is_shared else None
    return Progress(world, states, 0, 0, world)  # type: ignore[arg-type]


def _samples(run: Run, progress: Progress) -> Samples:
    trajectory = run.trajectory(progress)
    regret, age_totals = (
        jnp.stack(jax.tree.leaves(named)) for named in (trajectory.regret, trajectory.age_totals)
    )
    split = jnp.array([list(parts.values()) for _, parts in sorted(trajectory.split.items())])
    counts, series = trajectory.counts.get("base", {}), (trajectory.diagnostics or {}).get("base")
    rates = {RATES[name]: count for name, count in counts.items()}
    controls = jnp.full(len(CONTROLS), jnp.nan)
    if progress.controls:
        controls = progress.controls.values(run.world, run.key, run.recording.steps)
    return Samples(regret, split, age_totals, trajectory.age_counts, rates, series or {}, controls)
