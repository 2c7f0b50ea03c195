"""`simulate`, the entry point for one run, and the keys that name a study's runs."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from driftswarm.backend.batches import in_cache
from driftswarm.backend.meshes import on_any_mesh, varying_like
from driftswarm.core import draws
from driftswarm.core.component import Choice, Count
from driftswarm.core.derivatives import jumping
from driftswarm.core.errors import StudyError, bad_value
from driftswarm.core.tracing import nan_unless, working_numbers
from driftswarm.core.validation import Checker, check_field, validate
from driftswarm.simulation.loop import Recording, Run, round_bytes
from driftswarm.simulation.simulation import Simulation
from driftswarm.simulation.trajectory import Trajectory

MOST_STEPS = 10**9
MOST_RUNS = 10**9
LARGEST_SEED = 2**63 - 1
_RECORDS = Choice(
    (
        "weights",
        "members",
        "truth",
        "data",
        "iterates",
        "predictions",
        "variances",
        "change_chances",
    )
)
Record: TypeAlias = str | Mapping[str, Callable[..., Any]] | Iterable[Any]


def simulate(
    simulation: Simulation,
    key: jax.Array,
    steps: int,
    *,
    record: Record = (),
    every: int = 1,
) -> Trajectory:
    """Play one run of a simulation.

    The function is pure, so it can be jitted, vmapped and differentiated. It works in float32, or
    in float64 under `jax.enable_x64`.

    Args:
        simulation: The world and its predictors.
        key: A JAX key. `run_key(seed, run)` replays one run of a study.
        steps: The number of rounds.
        record: What else to keep. Give one or a list of "weights", "members", "truth", "data",
            "iterates", "predictions", "variances", "change_chances", and dicts from names to
            functions. Each function is given the dict of the predictors' states before the
            round, and returns any pytree of arrays. The learner, with any swarm around it, is
            under "base".
        every: Keep every so many rounds, and the last. Totals still count all rounds.

    Returns:
        The run's `Trajectory`.

    Raises:
        StudyError: A setting is bad, or a number is out of range. A traced number cannot raise,
            so it turns the run's real-valued results to NaN.

    Examples:
        Every input and target is 1, and both learners start from 0. The slow one halves its error
        in each round, so its losses are 1, 1/4 and 1/16. The fast one's are 1, 0 and 0.

        >>> import jax
        >>> import driftswarm as ds
        >>> world = ds.Recorded(x=[[1.0]] * 3, y=[1.0] * 3)
        >>> rivals = {"slow": ds.Optax(learning_rate=0.25), "fast": ds.Optax(learning_rate=0.5)}
        >>> simulation = ds.Simulation(environment=world, learner=None, baselines=rivals)
        >>> run = ds.simulate(simulation, jax.random.key(0), steps=3)
        >>> run.regret["slow"].tolist(), run.regret["fast"].tolist()
        ([1.0, 1.25, 1.3125], [1.0, 1.0, 1.0])
    """
    in_range, recording = check_run(simulation, steps), recording_of(steps, record, every)
    run = functools.partial(play, recording=recording)
    trajectory = on_any_mesh(run, working_numbers(simulation), draws.checked_key(key))
    return finished(simulation, trajectory, in_range)


def recording_of(steps: int, record: Record, every: int) -> Recording:
    """What to keep, from a caller's arguments."""
    checker, names, functions = Checker(), {"mutation_scale"}, dict[str, Any]()
    check_field(checker, "every", every, Count(1, MOST_STEPS))
    is_listed = isinstance(record, Iterable) and not isinstance(record, str | Mapping)
    for each in record if is_listed else [record]:
        if isinstance(each, Mapping) and all(map(callable, each.values())):
            functions |= each
        else:
            problem = 'has no name. Give it in a dict, such as {"name": function}.'
            checker.require(not callable(each), "record", each, problem)
            check_field(checker, "record", each, _RECORDS)
            names.add(str(each))
    return Recording(int(steps), int(every), frozenset(names), tuple(functions.items()))


def finished(simulation: Simulation, runs: Trajectory, in_range: jax.Array | bool) -> Trajectory:
    """One run or many, with NaN if a number was out of range, and with no wrong derivatives."""
    entries, guard = simulation.entries, functools.partial(jumping, causes=simulation)
    if runs.predictions:
        honest = {n: each for n, each in runs.predictions.items() if not entries[n].hindsight}
        runs = dataclasses.replace(runs, predictions=honest)
    names = {name for name, entry in entries.items() if not entry.continuous}
    return map_jumping(guard, nan_unless(in_range, runs), names)


def map_jumping(
    function: Callable[[str, Any], Any], runs: Trajectory, names: set[str]
) -> Trajectory:
    """Apply `function(what, outputs)` to counts, scores, and all that predictors `names` yield."""

    def mapped(path: tuple[Any, ...], leaf: Any) -> Any:
        field, *keys = (jax.tree_util.keystr((each,), simple=True) for each in path)
        if field == "diagnostics" and keys[0] == "base":  # a rule's weights, or else the members'
            keys[0] = keys[2] if keys[1] == "weights" else "mean_member"
        if field == "scores":
            return function(keys[0], leaf)
        if field == "counts" or (field == "recorded" and names):
            return function("win_rate" if field == "counts" else keys[0], leaf)
        return (
            function(keys[0], leaf)
            if field not in ("truth", "conditions") and names & set(keys[:1])
            else leaf
        )

    changed: Trajectory = jax.tree.map_with_path(mapped, runs)
    return changed


def check_run(simulation: Simulation, steps: int) -> jax.Array | bool:
    """Raise `StudyError` unless the run can be played; say whether traced values are in range."""
    if not isinstance(simulation, Simulation):
        kind = type(simulation).__name__
        raise StudyError(f"A Simulation is needed, such as study.simulation, not a {kind}.")
    in_range = validate(simulation)
    check_field(Checker(), "steps", steps, Count(1, MOST_STEPS))
    simulation.check_steps(steps)
    return in_range


@functools.partial(jax.jit, static_argnames="recording")
def play(simulation: Simulation, key: jax.Array, recording: Recording) -> Trajectory:
    """`simulate` with no checks, for a simulation of working numbers."""

    def whole(simulation: Simulation, key: jax.Array) -> Trajectory:
        run = Run(simulation, key, recording)
        return run.trajectory(run.play(varying_like(run.start(), (simulation, key))))

    return in_cache(whole, round_bytes(simulation), simulation, key)


def run_key(seed: int, run: int | jax.Array) -> jax.Array:
    """Give the key of one run of a study, so that `simulate` can replay that run.

    The key depends only on the seed and the run's number, not on how many runs there are.

    Args:
        seed: The study's seed.
        run: The number of the run, from 0, or an array of such numbers.

    Returns:
        A JAX key, or an array of keys in the shape of `run`.

    Raises:
        StudyError: The seed or the run is not a whole number in range.

    Examples:
        >>> import jax.numpy as jnp
        >>> import driftswarm as ds
        >>> keys = ds.run_key(0, jnp.arange(3))
        >>> keys.shape, bool(keys[2] == ds.run_key(0, 2))
        ((3,), True)
    """
    check_field(Checker(), "seed", seed, Count(0, LARGEST_SEED))
    if not isinstance(run, jax.Array | np.ndarray):
        check_field(Checker(), "run", run, Count(0, MOST_RUNS))
    elif not jnp.issubdtype(run.dtype, jnp.integer):
        raise bad_value("run", run, "has the wrong type. Use an array of whole numbers.")
    elif not isinstance(run, jax.core.Tracer) and run.size:
        for end in (np.asarray(run).min(), np.asarray(run).max()):
            check_field(Checker(), "run", end, Count(0, MOST_RUNS))
    return draws.as_key(draws.words(jnp.asarray(seed_words(seed)), 0, run))


def seed_words(seed: int) -> NDArray[np.uint32]:
    """A seed as a raw key, the same in either precision."""
    return np.array(divmod(seed, 2**32), np.uint32)
