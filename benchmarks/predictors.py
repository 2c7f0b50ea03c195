"""What wrappers, your own world, `replay` and eager calls cost."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import driftswarm as ds
from benchmarks.timing import check, time_all

FEATURES, RUNS, STEPS, ROWS, EAGER_ROWS, RATE = 8, 256, 2000, 20_000, 200, 0.01
SGD = ds.Optax(learning_rate=RATE)


class _Still(ds.World):
    def step(self, state: Any, key: jax.Array, time: jax.Array) -> tuple[Any, ds.Round]:
        draws = jax.random.normal(key, (self.features + 1,))
        return state, ds.Round(draws[1:], draws[1] + 0.3 * draws[0], ideal=draws[1])


def _study(predictor: ds.Predictor, world: ds.World | None = None) -> Callable[[], Any]:
    world = world or ds.Environment(features=FEATURES)
    simulation = ds.Simulation(environment=world, learner=None, baselines={"only": predictor})
    return functools.partial(ds.run, ds.Study(simulation=simulation, steps=STEPS, runs=RUNS))


def costs(repeats: int) -> list[bool]:
    """Microseconds a round, and the time of an eager update."""
    studies = {
        "SGD alone": _study(SGD),
        "delayed": _study(ds.Delayed(learner=SGD, rounds=10)),
        "standardised": _study(ds.Standardised(learner=SGD)),
        "in a world of your own": _study(SGD, _Still(features=FEATURES)),
        "a swarm of 64 on it": _study(ds.Swarm(learner=SGD)),
    }
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, FEATURES))
    y = x.sum(1) + rng.normal(size=ROWS)
    replays = {
        "replay": functools.partial(ds.replay, x, y),
        "with SGD as yours": functools.partial(ds.replay, x, y, predictors={"mine": SGD}),
    }
    ensemble = ds.Ensemble()
    start = ensemble.init(jax.random.key(0), np.zeros(FEATURES))

    def eagerly() -> Any:
        state = start
        for row in range(EAGER_ROWS):
            state = ensemble.update(state, x[row], y[row])
        return jax.block_until_ready(state)

    print("\npredictors, in microseconds a round:")
    timings = {}
    for group, rounds in (
        (studies, RUNS * STEPS),
        (replays, ROWS),
        ({"eager": eagerly}, EAGER_ROWS),
    ):
        timings |= time_all(group, repeats)
        print(" ", ", ".join(f"{n} {timings[n].seconds / rounds * 1e6:.3g}" for n in group))
    each = 1e3 * timings["eager"].seconds / EAGER_ROWS
    return [check(each < 1, f"an eager Ensemble.update takes {each:.2f} ms; target 1")]
