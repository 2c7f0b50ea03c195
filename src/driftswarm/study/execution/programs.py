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
    per_run: dict[str, Any]
    """What is kept of each run by itself, beside its final regret."""
    marked: Any
    """Regret after the rounds that are evenly spaced in log."""


class Programs(NamedTuple):
    """Jitted functions of a subgrid's simulation and values, the seed, the runs, then as shown."""

    start: Any
    advance: Any
    """The progress, and the first and last chunk."""
    finish: Any
    """The progress."""


def programs(
    recording: Recording, sides: tuple[tuple[str, ...], ...], width: int, platform: str
) -> Programs:
    """The programs for subgrids with these paths on their `sides`, in groups of `width` runs."""

    def batched(act: Callable[..., Any], gives_progress: bool, width: int | None) -> Any:
        def batch(
            simulation: Simulation, values: Any, seed: jax.Array, runs: jax.Array, *rest: Any
        ) -> Any:
            progress, *span = rest or (None,)

            def run_at(run: Any, values: Any, tables: Any = None) -> Run:
                point = with_numbers(simulation, values)
                key = jnp.stack(draws.words(seed, 0, run))
                return Run(working_numbers(point), key, recording, tables)

            def at_point(run: jax.Array, progress: Any, tables: Any, values: Any) -> Any:
                return act(run_at(run, values, tables), progress, *span)

            def tabulate(values: Any) -> Any:
                return run_at(0, values).tables

            over_subgrid: Callable[..., Any] = at_point
            for paths in reversed(sides):
                reach = _reach(simulation, paths)
                own = {path: 0 if path in paths else None for path in values}
                axes = (None, reach if rest else None, reach.world, own)
                over_subgrid = jax.vmap(over_subgrid, axes, reach if gives_progress else 0)
                tabulate = jax.vmap(tabulate, (own,), reach.world)
            # XLA would make them anew for each group.
            tables = None if width is None else tabulate(values)

            def one(state: tuple[jax.Array, Progress | None]) -> Any:
                return over_subgrid(*state, tables, values)

            if width is None:
                return jax.vmap(one)((runs, progress))
            return jax.lax.map(one, (runs, progress), batch_size=width if width > 1 else None)

        return batch

    def finish(*arguments: Any) -> Any:
        samples = batched(_samples, False, None)(*arguments)
        return jax.tree.map(
            lambda leaf: jax.lax.collapse(leaf[:, None], 1, 2 + len(sides)), samples
        )

    options = options_for(platform)
    return Programs(
        jax.jit(batched(lambda run, _: run.start(), True, None), compiler_options=options),
        jax.jit(batched(Run.advance, True, width), compiler_options=options),
        jax.jit(finish),
    )


def _reach(simulation: Simulation, paths: tuple[str, ...]) -> Progress:
    """The parts of a run's state that `paths` can affect, as axes for `vmap`.

    The rest is computed once for a whole axis. Were this wrong, `vmap` would raise.
    """
    groups = [path.split(".") for path in paths]
    is_shared = any(group in ("environment", "model", "loss") for group, *_ in groups)
    owners = {rest[0] if group == "baselines" else "base" for group, *rest in groups}
    states = {
        name: player_class(each).reach(each, paths) if is_shared or name in owners else None
        for name, each in simulation.predictors.items()
    }
    if is_shared and not simulation.task().clean:  # which rounds are skipped may differ too
        states = dict.fromkeys(states, 0)
    world = 0 if is_shared else None
    axes: dict[str, Any] = dict.fromkeys(Progress._fields, 0)
    axes.update(world=world, states=states, controls=world, path=world)
    return Progress(**axes)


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
    scores = [
        [by_name.get(name, jnp.nan) for name in run.names]
        for _, by_name in sorted((trajectory.scores or {}).items())
    ]
    per_run = {
        "changes": trajectory.changes,
        "path_length": jnp.nan if trajectory.path_length is None else trajectory.path_length,
        "scores": jnp.array(scores, float).reshape(len(scores), len(run.names)),
    }
    by_age, marked = (age_totals, trajectory.age_counts), jnp.asarray(progress.marked).T
    return Samples(regret, split, *by_age, rates, series or {}, controls, per_run, marked)
