"""Gradient descent in the further worlds and measures, through `ds.run` and in plain JAX."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import driftswarm as ds
from benchmarks import ours
from benchmarks.textbook.worlds import final_regret
from benchmarks.timing import check, in_a_process, time_all
from benchmarks.workload import DELAY, OUTPUTS, PIECES, REGIMES, TRANSITION, Workload

Pair = tuple[Callable[[], Any], Callable[[], Any]]
PYNOL_SECONDS = {"ogd": 4e-4, "ader": 3e-3}  # a round, as measured elsewhere
LEAST_PYNOL_GAIN, MOST_SUITE_SECONDS = 100, 600
_RATES, _TRIAL_RUNS = np.geomspace(0.1, 3, 16), 100
_ANEW = ds.PoissonDrift(scale=0.5, reversion=1.0)
CHANGES: dict[str, dict[str, Any]] = {
    "reverting": {"environment.drift.reversion": 0.5},
    "partial": {"environment.drift.share": 0.25},
    "recurring": {"environment.drift": ds.RecurringDrift(regimes=REGIMES, scale=0.3, dispersion=0)},
    "gradual": {"environment.drift": ds.GradualDrift(rounds=TRANSITION)},
    "rotation": {"environment.drift": "rotation"},
    "covariate shift": {"environment.input_mean_drift": _ANEW},
    "uneven noise": {"environment.noise_drift": _ANEW, "environment.outlier_rate": 0.02},
    "late labels": {"environment.delay": DELAY, "environment.missing_rate": 0.3},
    "outputs": dict.fromkeys(("model", "environment.model"), ds.LinearMap(outputs=OUTPUTS)),
    "classes": dict.fromkeys(("model", "environment.model"), ds.Softmax(classes=OUTPUTS))
    | {"loss": "cross_entropy"},
    "scores": dict.fromkeys(("model", "environment.model"), "logistic")
    | {"loss": "log", "scores": {"accuracy": {}, "calibration": {}}},
    "static": {"regret": "static"},
    "interval": {"regret": ds.IntervalRegret(pieces=PIECES)},
}


def in_world(workload: Workload) -> Pair:
    """Our study, and the same in plain JAX. Each gives a sample of final regret."""
    study = ds.replace(ours.study(workload), CHANGES[workload.world])
    plain = jax.jit(jax.vmap(functools.partial(final_regret, workload), (0, None)))
    keys = jax.random.split(jax.random.key(1), workload.runs)

    def library() -> Any:
        results = ds.run(study).sel(predictor="base")
        scores = results["scores"].sum("score") if "scores" in results else 0
        return (results["final_regret"] + scores).values

    return library, lambda: np.asarray(plain(keys, workload.step_size))


def choosing(workload: Workload) -> Pair:
    """The same, with the step size chosen from a grid on other runs."""
    rates = workload.step_size * _RATES
    study = ds.replace(ours.study(workload), {"choose": {"learner.learning_rate": rates}})
    play = jax.vmap(functools.partial(final_regret, workload), (0, None))

    @jax.jit
    def plain(keys: jax.Array) -> jax.Array:
        tried = jax.vmap(play, (None, 0))(keys[:_TRIAL_RUNS], rates).mean(1)
        return play(keys[_TRIAL_RUNS:], jnp.asarray(rates)[jnp.nanargmin(tried)])

    keys = jax.random.split(jax.random.key(1), _TRIAL_RUNS + workload.runs)
    return lambda: ds.run(study)["final_regret"].values[0], lambda: np.asarray(plain(keys))


def recorded(workload: Workload) -> Pair:
    """A sweep of step sizes on one file, with a point for each of the workload's runs."""
    rng, rates = np.random.default_rng(0), workload.step_size * np.linspace(0.1, 1, workload.runs)
    x = rng.normal(size=(workload.steps, workload.features))
    y = x @ rng.normal(size=workload.features) + workload.noise * rng.normal(size=len(x))
    folder = tempfile.TemporaryDirectory()
    pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv(
        file := Path(folder.name, "x.csv"), index=False
    )
    world = ds.RecordedFile(file=file, target="y", intercept=False, time="none")
    simulation = ds.Simulation(environment=world, learner=ds.Optax(), swarm=None)
    study = ds.Study(simulation=simulation, sweep={"learner.learning_rate": rates})

    def regret(rate: jax.Array, rows: Any) -> jax.Array:
        def step(fit: jax.Array, row: Any) -> tuple[jax.Array, jax.Array]:
            error = fit @ row[0] - row[1]
            return fit - 2 * rate * error * row[0], error**2

        return jax.lax.scan(step, jnp.zeros(workload.features), rows)[1].sum()

    plain = jax.jit(jax.vmap(regret, (0, None)))
    return (
        lambda _kept=folder: ds.run(study)["final_regret"].values.ravel(),
        lambda: np.asarray(plain(rates, (x, y))),
    )


def against_pynol(repeats: int) -> list[bool]:
    """One run on a stream of the size of PyNOL's example, with its settings."""
    rng, steps = np.random.default_rng(0), 10_000
    world = ds.Recorded(x=rng.uniform(-0.5, 0.5, (steps, 3)), y=rng.uniform(-1, 1, steps))
    learners = {
        "ogd": ds.OGD(learning_rate=0.005, radius=1),
        "ader": ds.Ader(learning_rate=0.005, radius=1, experts=8, meta_rate=0.125, anneal=True),
    }
    studies = {
        name: ds.Study(simulation=ds.Simulation(environment=world, learner=each, swarm=None))
        for name, each in learners.items()
    }
    timings = time_all({n: functools.partial(ds.run, s) for n, s in studies.items()}, repeats)
    print("\npynol: one recorded run of 10,000 rounds, through ds.run")
    gains = {name: PYNOL_SECONDS[name] * steps / each.seconds for name, each in timings.items()}
    return [
        check(
            gain >= LEAST_PYNOL_GAIN,
            f"{name} takes {1e6 * timings[name].seconds / steps:.2g} µs a round, {gain:.0f} times "
            f"less than PyNOL; target {LEAST_PYNOL_GAIN}",
        )
        for name, gain in gains.items()
    ]


def suite(_repeats: int) -> list[bool]:
    """The whole suite with a learner of the user's own, with nothing compiled beforehand."""
    code = (
        "import driftswarm as ds\nclass Mine(ds.Optax): pass\n"
        "ds.suite.run({'mine': Mine()}, choose={'mine.learning_rate': [0.01, 0.1, 1]})"
    )
    print("\nsuite: its default size, in a fresh process", flush=True)
    seconds, peak = in_a_process("-c", code)
    claim = f"{seconds:.0f} s and {peak:.1f} GB; target {MOST_SUITE_SECONDS} s"
    return [check(seconds < MOST_SUITE_SECONDS, claim)]
