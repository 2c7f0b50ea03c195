"""A workload through each interface that users call, and the same in plain JAX.

Each gives two functions, ours first. Their results are samples whose means should agree.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import driftswarm as ds
from benchmarks import ours, plain_jax, worlds
from benchmarks.textbook import learners
from benchmarks.workload import Workload
from benchmarks.worlds import Pair


def of_runs(workload: Workload, slope: bool) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Final regret as a function of many keys; or else its `slope` by the scale of jumps."""
    simulation, steps = ours.study(workload).simulation, workload.steps

    def library(scale: Any, key: jax.Array) -> Any:
        changed = ds.replace(simulation, {"environment.drift.scale": scale})
        regret = ds.simulate(changed, key, steps, every=steps // 250).regret
        return regret[ours.headline(workload)][-1], regret

    def plain(scale: Any, key: jax.Array) -> Any:
        regret = plain_jax.one_run(workload, key, scale)[0]
        return regret[-1, -1], regret

    first, second = (
        jax.vmap(functools.partial(jax.grad(f, has_aux=True) if slope else f, workload.jump_scale))
        for f in (library, plain)
    )
    return first, second


def _vmapped(workload: Workload, slope: bool = False) -> Pair:
    keys = jax.random.split(jax.random.key(1), workload.runs)
    first, second = map(jax.jit, of_runs(workload, slope))
    return lambda: np.asarray(first(keys)[0]), lambda: np.asarray(second(keys)[0])


def _study(workload: Workload) -> Pair:
    study, name = ours.study(workload), ours.headline(workload)
    return lambda: ds.run(study)["final_regret"].sel(predictor=name).values, _vmapped(workload)[1]


def _stream(workload: Workload) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(workload.steps, workload.features))
    return x, x @ rng.normal(size=workload.features) + workload.noise * rng.normal(size=len(x))


def _scan(workload: Workload) -> Pair:
    rows = tuple(map(jnp.asarray, _stream(workload)))
    key, zeros = jax.random.key(0), jnp.zeros(workload.features)
    simulation = ours.study(workload).simulation
    predictor: Any = simulation.learner
    if swarm := simulation.swarm:
        predictor = ds.Ensemble(learner=predictor, swarm=swarm, synthesis=simulation.synthesis)

    def library(state: Any, row: Any) -> tuple[Any, jax.Array]:
        guess = predictor.predict(state, row[0])
        return predictor.update(state, *row), guess.synthesis[workload.rule] if swarm else guess

    def plain(state: plain_jax.State, row: Any) -> tuple[Any, jax.Array]:
        keys = jax.random.split(jax.random.fold_in(key, row[2]))
        state = state.mutated(workload, keys[0])
        guess = (
            state.rule[1] @ state.guesses(workload, row[0]) if swarm else state.learner[0] @ row[0]
        )
        return state.taught(workload, keys[1], *row[:2], False), guess

    start = predictor.init(key, zeros if swarm else ds.Task(features=workload.features))
    first, second = (jax.jit(functools.partial(jax.lax.scan, step)) for step in (library, plain))
    numbered, plain_start = (
        (*rows, jnp.arange(workload.steps)),
        plain_jax.State.first(workload, zeros),
    )
    return (
        lambda: np.abs(np.asarray(first(start, rows)[1] - rows[1])),
        lambda: np.abs(np.asarray(second(plain_start, numbered)[1] - rows[1])),
    )


def _replay(workload: Workload) -> Pair:
    """Plain JAX does only the heaviest parts: as many ridge fits and filters, in float64."""
    x, y = _stream(workload)
    discounts, variances = np.append(1, 1 - 0.5 ** np.arange(1, 13)), np.geomspace(1e-9, 1, 64)

    def errors(learner: learners.Learner, rows: Any) -> jax.Array:
        def step(state: Any, row: Any) -> tuple[Any, jax.Array]:
            return learner.learn(state, *row, False), jnp.abs(state[0] @ row[0] - row[1])

        return jax.lax.scan(step, learner.start, rows)[1]

    @jax.jit
    def plain(*rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        zeros = jnp.zeros(workload.features)
        fits = jax.vmap(lambda each: errors(learners.forgetting(zeros, 0.1, each), rows))
        filters = jax.vmap(lambda each: errors(learners.kalman(zeros, 1, 1, lambda _: each), rows))
        return fits(discounts), filters(variances)

    def in_float64() -> Any:
        with jax.enable_x64(True):
            return np.asarray(jax.block_until_ready(plain(x, y))[0])[0, len(y) // 2 :]

    return lambda: np.abs(ds.replay(x, y, lags=0).predictions["base"].to_numpy() - y)[
        len(y) // 2 :
    ], in_float64


INTERFACES: dict[str, Callable[[Workload], Pair]] = {
    "run": _study,
    "vmap": _vmapped,
    "grad": functools.partial(_vmapped, slope=True),
    "scan": _scan,
    "replay": _replay,
    "world": worlds.in_world,
    "choose": worlds.choosing,
    "recorded": worlds.recorded,
}
