"""Tuning a simulation's numbers by stochastic gradient descent on expected regret."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from numpy.typing import NDArray

from driftswarm.backend.compiler import is_cpu, options_for
from driftswarm.backend.devices import variants_for
from driftswarm.core import draws
from driftswarm.core.component import (
    Choice,
    Component,
    Count,
    arrays_of,
    map_parts,
    numbers_of,
    parts_of,
    with_numbers,
)
from driftswarm.core.errors import StudyError, bad_value, join
from driftswarm.core.host import usable_cores
from driftswarm.core.means import Mean
from driftswarm.core.validation import Checker, check_field, validate
from driftswarm.predictors.swarm.mutation import DEFAULT_SCALE, Mutation
from driftswarm.simulation.expectation import expectation
from driftswarm.simulation.ranges import Range, Weights, checked_paths, range_of
from driftswarm.simulation.simulate import check_run, simulate
from driftswarm.simulation.simulation import Simulation
from driftswarm.simulation.trajectory import Trajectory

_SHARD_RUNS = 8  # on a CPU, where threads share the shards
_LONGEST_STEP = 0.4
_SECANT_STEPS = (0.25, 1.0, 4.0, 12.0)  # of a coordinate, to either side


@dataclasses.dataclass(frozen=True)
class Score:
    """A mean final regret over fresh runs."""

    value: float
    standard_error: float

    @staticmethod
    def of(samples: NDArray[np.float64]) -> "Score":
        """The mean of `samples`."""
        mean = Mean.of(samples)
        return Score(float(mean.value), float(mean.standard_error))

    def __str__(self) -> str:
        return f"{self.value:.4g} ± {self.standard_error:.2g}"


@dataclasses.dataclass(frozen=True)
class Tuned:
    """What `tune` found. Printing it gives the scores and the values.

    Each score is a mean final regret, with a `value` and a `standard_error`. Scores come from runs
    that the search never saw.

    Attributes:
        simulation: The simulation, with the tuned values set.
        values: The tuned number or arrays, by path.
        history: At each iteration, each number's value under its path, and under "regret" the mean
            regret of that iteration's runs.
        score: The regret with the tuned values.
        start_score: The regret with the values that the search started from.
        gain: The start's regret minus the tuned one, paired run by run.

    Examples:
        The slow learner starts with losses of 1, 1/4 and 1/16, and no rate can avoid the first:

        >>> import jax
        >>> import driftswarm as ds
        >>> world = ds.Recorded(x=[[1.0]] * 3, y=[1.0] * 3)
        >>> rivals = {"slow": ds.Optax(learning_rate=0.25), "fast": ds.Optax(learning_rate=0.5)}
        >>> simulation = ds.Simulation(environment=world, learner=None, baselines=rivals)
        >>> path, sizes = "baselines.slow.learning_rate", {"runs": 2, "score_runs": 2}
        >>> tuned = ds.tune(
        ...     simulation, path, predictor="slow", key=jax.random.key(0), steps=3, **sizes
        ... )
        >>> [round(each.value, 2) for each in (tuned.start_score, tuned.score, tuned.gain)]
        [1.31, 1.0, 0.31]
    """

    simulation: Simulation
    values: dict[str, Any]
    history: dict[str, NDArray[np.float64]]
    score: Score
    start_score: Score
    gain: Score

    def __str__(self) -> str:
        values = "".join(
            f"\n  {path} = " + (f"{value:.4g}" if path in self.history else "new weights")
            for path, value in self.values.items()
        )
        return f"Regret {self.score}, from {self.start_score}; a gain of {self.gain}, at{values}"


def tune(
    simulation: Simulation,
    paths: str | Iterable[str],
    *,
    predictor: str,
    key: jax.Array,
    steps: int,
    optimizer: optax.GradientTransformation | None = None,
    iterations: int = 100,
    runs: int = 32,
    score_runs: int = 1024,
) -> Tuned:
    """Minimise a predictor's expected final regret over the numbers or arrays at `paths`.

    It descends the gradient of `expectation`, and finds a local minimum. The optimiser moves the
    logarithm of a positive number and the log-odds of a bounded one, so each stays in range. It
    sees regret in units of its recent size. The result is the mean of the last quarter of the
    iterates. Where a derivative is exactly 0, as that by a threshold can be, it looks further and
    further to either side until the regret changes.

    Args:
        simulation: Where to start.
        paths: The dotted paths of real numbers that have a value, or of ordinary fields that hold
            arrays, such as a network's weights.
        predictor: Whose regret to minimise.
        key: Picks the runs. Every iteration has fresh ones.
        steps: The number of rounds in a run.
        optimizer: Any of optax's that has no line search. By default Adam, with a learning rate
            that falls from 0.4 to 0.
        iterations: The number of the optimiser's steps.
        runs: The runs in each.
        score_runs: The runs that score the result.

    Returns:
        A `Tuned`, with the tuned simulation, its values, and the regret before and after.

    Raises:
        StudyError: A setting is bad, a path has no effect on the predictor, or regret or its
            gradient is not finite at the start.

    Examples:
        When every input and target is 1, a learning rate of 1/2 fits them in one step:

        >>> import jax
        >>> import driftswarm as ds
        >>> world = ds.Recorded(x=[[1.0]] * 3, y=[1.0] * 3)
        >>> rivals = {"slow": ds.Optax(learning_rate=0.25), "fast": ds.Optax(learning_rate=0.5)}
        >>> simulation = ds.Simulation(environment=world, learner=None, baselines=rivals)
        >>> path, sizes = "baselines.slow.learning_rate", {"runs": 2, "score_runs": 2}
        >>> tuned = ds.tune(
        ...     simulation, path, predictor="slow", key=jax.random.key(0), steps=3, **sizes
        ... )
        >>> round(tuned.values[path], 2)
        0.5
    """
    check_run(simulation, steps)
    simulation = map_parts(_with_its_scale, simulation)
    numbers, arrays = numbers_of(simulation), arrays_of(simulation)
    checker, paths = Checker(), checked_paths([*numbers, *arrays], "paths", paths)
    check_field(checker, "predictor", predictor, Choice(tuple(simulation.deployable)))
    for name, size in {"iterations": iterations, "runs": runs, "score_runs": score_runs}.items():
        check_field(checker, name, size, Count(2, 10**7))
    checker.require(paths, "paths", paths, "is empty. Name at least one number.")
    if optimizer is None:
        optimizer = optax.adam(optax.cosine_decay_schedule(_LONGEST_STEP, iterations), 0.5, 0.9)
    is_optimizer = hasattr(optimizer, "init") and hasattr(optimizer, "update")
    checker.require(
        is_optimizer, "optimizer", optimizer, "is not optax's. Use optax.adam(0.1), say."
    )
    if not isinstance(optimizer, optax.GradientTransformation):
        optimizer = optax.GradientTransformation(optimizer.init, optimizer.update)

    ranges: dict[str, Any] = {
        path: Weights() if path in arrays else range_of(simulation, path, numbers[path][1])
        for path in paths
    }
    start = {path: arrays[path] if path in arrays else float(numbers[path][0]) for path in paths}
    search_key, score_key = draws.split(draws.checked_key(key), 2)
    with ThreadPoolExecutor(usable_cores()) as pool:
        objective = _Objective(_alone(simulation, predictor, paths), predictor, steps, pool)
        found, history = _descend(objective, ranges, start, optimizer, search_key, iterations, runs)
        before, after = (objective.regrets(at, score_key, score_runs) for at in (start, found))
    tuned = with_numbers(simulation, found)
    validate(tuned)
    return Tuned(tuned, found, history, Score.of(after), Score.of(before), Score.of(before - after))


def _with_its_scale(part: Component) -> Component:
    is_unset = isinstance(part, Mutation) and part.scale is part.drift_ratio is None
    return part.with_fields({"scale": DEFAULT_SCALE}) if is_unset else part


def _alone(simulation: Simulation, predictor: str, paths: list[str]) -> Simulation:
    """The simulation without whatever `predictor` does not need."""
    changes: dict[str, Any] = {
        group: {
            name: each for name, each in getattr(simulation, group).items() if name == predictor
        }
        for group in ("synthesis", "baselines")
    }
    unneeded = "learner" if changes["baselines"] else "swarm" if predictor == "base" else None
    alone = simulation.with_fields(changes | ({unneeded: None} if unneeded else {}))
    for path, part in parts_of(simulation):
        for name, why in part.unused().items():
            if join(path, name) in paths:
                raise bad_value("paths", join(path, name), f"has no effect: {why.reason}.")
    for path in paths:
        if path not in numbers_of(alone) | arrays_of(alone):
            raise bad_value("paths", path, f"has no effect on {predictor}. Leave it out.")
    return alone


@dataclasses.dataclass(frozen=True)
class _Objective:
    simulation: Simulation
    predictor: str
    steps: int
    pool: ThreadPoolExecutor

    def regrets(
        self, values: dict[str, float], key: jax.Array, runs: int, batch: int = 0
    ) -> NDArray[np.float64]:
        program = _programs(self.predictor, self.steps)[0]
        parts = self._over_shards(program, values, key, batch, runs)
        return np.concatenate(parts, dtype=np.float64)[:runs]

    def slopes(self, values: dict[str, float], key: jax.Array, batch: int, runs: int) -> Any:
        parts = self._over_shards(
            _programs(self.predictor, self.steps)[1], values, key, batch, runs
        )
        return jax.tree.map(lambda *leaves: np.mean(leaves, 0), *parts)

    def _over_shards(
        self, program: Callable[..., Any], values: Any, key: jax.Array, batch: int, runs: int
    ) -> list[Any]:
        size = min(runs, _SHARD_RUNS) if is_cpu() else runs
        double = jax.config.jax_enable_x64  # type: ignore[attr-defined]

        def shard(first: int) -> Any:
            with jax.enable_x64(double):  # which is local to a thread
                address = (key, batch, np.arange(first, first + size, dtype=np.uint32))
                return jax.device_get(program(values, self.simulation, address))

        firsts = range(0, runs, size)
        # The first call compiles, which each thread would otherwise do.
        alone = [] if batch else [shard(0)]
        return [*alone, *self.pool.map(shard, firsts[len(alone) :])]


@functools.lru_cache(maxsize=16)
def _programs(predictor: str, steps: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Each run's final regret; and their mean, with its gradient."""

    def final(trajectory: Trajectory) -> jax.Array:
        return trajectory.regret[predictor][-1]

    @variants_for(jax.default_backend())
    def regrets(values: dict[str, jax.Array], simulation: Simulation, address: Any) -> jax.Array:
        moved, keys = with_numbers(simulation, values), draws.as_key(draws.words(*address))
        return jax.vmap(lambda key: final(simulate(moved, key, steps, every=steps)))(keys)

    @variants_for(jax.default_backend())
    def mean(values: dict[str, jax.Array], simulation: Simulation, address: Any) -> Any:
        moved, keys = with_numbers(simulation, values), draws.as_key(draws.words(*address))
        return expectation(final, moved, keys, steps, every=steps)

    options = options_for()
    return (
        jax.jit(regrets, compiler_options=options),
        jax.jit(jax.value_and_grad(mean), compiler_options=options),
    )


def _no_line_search(*_arguments: Any, **_options: Any) -> NoReturn:
    raise StudyError("optimizer searches along a line, which noisy regrets defeat. Leave that out.")


def _descend(
    objective: _Objective,
    ranges: dict[str, Any],
    start: dict[str, Any],
    optimizer: optax.GradientTransformation,
    key: jax.Array,
    iterations: int,
    runs: int,
) -> tuple[dict[str, Any], dict[str, NDArray[np.float64]]]:
    @jax.jit
    def values_at(place: dict[str, jax.Array]) -> dict[str, jax.Array]:
        return {path: ranges[path].value(place[path]) for path in ranges}

    @jax.jit
    def step(place: Any, state: Any, value: float, slopes: Any, secants: Any) -> Any:
        (gradient,) = jax.vjp(values_at, place)[1](slopes)
        gradient |= {path: gradient[path] + slope for path, slope in secants.items()}
        moves, state = optax.chain(optimizer).update(
            gradient, state, place, value=value, grad=gradient, value_fn=_no_line_search
        )
        moved: Any = optax.apply_updates(place, moves)
        return moved | {
            p: jnp.clip(moved[p], -ranges[p].reach, ranges[p].reach) for p in secants
        }, state

    def secant(path: str, iteration: int) -> float:
        """The slope over the shortest step that changes the regret, for a derivative of just 0."""
        for length in _SECANT_STEPS:
            above, below = (
                objective.regrets(on_the_host(moved), key, runs, iteration).mean()
                for moved in (place | {path: place[path] + side} for side in (length, -length))
            )
            if above != below and np.isfinite(above - below):
                return float(above - below) / (2 * length)
        if not iteration:
            problem = (
                f"has no effect on {objective.predictor}, near {start[path]:g} or far from it."
            )
            raise bad_value("paths", path, f"{problem} Leave it out, or start elsewhere.")
        return 0.0

    def on_the_host(place: dict[str, Any]) -> dict[str, Any]:
        return {p: float(each) if p in numbers else each for p, each in values_at(place).items()}

    numbers = [path for path in ranges if isinstance(ranges[path], Range)]
    place = {path: ranges[path].coordinate(start[path]) for path in ranges}
    place = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), place)
    state, sound, rows, unit = optax.chain(optimizer).init(place), [], [], 0.0
    first_unit = 0.0
    for iteration in range(iterations):
        values = on_the_host(place)
        regret, slopes = objective.slopes(values, key, iteration, runs)
        rows.append({path: values[path] for path in numbers} | {"regret": float(regret)})
        for path in ranges.keys() - numbers if not iteration else ():
            if not ravel_pytree(slopes[path])[0].any():
                raise bad_value(
                    "paths", path, "has a gradient of just 0. Start from other weights."
                )
        if np.isfinite(np.append(ravel_pytree(slopes)[0], regret)).all():
            sound.append(place)
            # An earlier batch sets the unit, since this one's size is tied to its slope's noise.
            unit = unit or abs(float(regret)) or 1
            first_unit = first_unit or unit
            scaled = jax.tree.map(lambda slope, unit=unit: slope / unit, slopes)
            secants = {p: 0.0 if slopes[p] else secant(p, iteration) / unit for p in numbers}
            place, state = step(place, state, regret / first_unit, scaled, secants)
            unit = abs(float(regret))
        elif sound:  # runs diverged, so go halfway back
            place = jax.tree.map(lambda here, there: (here + there) / 2, place, sound[-1])
        else:
            raise StudyError(f"Regret or its gradient is not finite at {start}. Start elsewhere.")
    last = sound[-max(1, len(sound) // 4) :]
    centre = jax.tree.map(lambda *places: jnp.asarray(np.mean(places, 0), float), *last)
    history = {name: np.array([row[name] for row in rows]) for name in [*numbers, "regret"]}
    found = on_the_host(centre)
    return {path: found[path] for path in ranges}, history
