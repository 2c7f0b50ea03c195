"""The figures of docs/beyond.md. Run it with `python -m benchmarks.filters [PART ...]`."""

import os
import sys
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from scipy import stats

import driftswarm as ds

RATES = np.geomspace(0.003, 2, 16).round(4).tolist()
RIVALS = {"sgd": ds.Optax(), "adam": ds.Optax(optimizer="adam")}
_NETWORK = {"model": "mlp", "environment.model": "mlp"}
_LABELS = {"model": "logistic", "environment.model": "logistic", "loss": "log"}


def world(rate: float, scale: float, **more: Any) -> dict[str, Any]:
    """The changes to the default world that give these jumps, and `more` of its settings."""
    settings = {"drift.rate": rate, "drift.scale": scale} | more
    return {f"environment.{name}": value for name, value in settings.items()}


WORLDS = {
    "network, frequent jumps": (_NETWORK | world(0.01, 0.3, noise=0.3), 1000),
    "network, rare jumps": (_NETWORK | world(0.002, 0.5, noise=0.1), 3000),
    "logistic": (_LABELS | world(0.002, 1.0, features=8), 3000),
}


def study(changes: dict[str, Any], predictors: dict[str, Any], steps: int, runs: int) -> ds.Study:
    """These `predictors` alone. The `RIVALS` among them are tuned on other runs."""
    simulation = ds.replace(ds.Simulation(learner=None, baselines=predictors), changes)
    grids = {f"baselines.{name}.learning_rate": RATES for name in predictors if name in RIVALS}
    trials: dict[str, Any] = {"choose": grids, "trial_runs": max(runs // 4, 2)} if grids else {}
    return ds.Study(simulation=simulation, steps=steps, runs=runs, **trials)


def regrets(*arguments: Any) -> dict[str, np.ndarray]:
    """Each predictor's final regret in every run of a `study`."""
    final = ds.run(study(*arguments))["final_regret"]
    return {str(name): final.sel(predictor=name).values for name in final["predictor"].values}


def against_gradients(name: str, runs: int) -> dict[str, np.ndarray]:
    """The untold swarm, a Kalman filter that is told the world, and tuned optimisers."""
    changes, steps = WORLDS[name]
    rate, scale = (changes[f"environment.drift.{each}"] for each in ("rate", "scale"))
    noise = changes.get("environment.noise", 1.0)
    kalman = ds.Kalman(process_variance=rate * scale**2, noise_variance=noise**2)
    return regrets(changes, RIVALS | {"kalman": kalman, "untold": ds.FilterSwarm()}, steps, runs)


def predictions(predictor: ds.Predictor, task: ds.Task, x: Any, y: Any) -> jax.Array:
    """What the `predictor` says of each row of one stream, before it learns from it."""

    def step(state: Any, row: Any) -> tuple[Any, jax.Array]:
        return predictor.update(state, *row), predictor.predict(state, row[0])

    return jax.lax.scan(step, predictor.init(jax.random.key(0), task), (x, y))[1]


def accuracies(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The untold swarm's accuracy on each of some streams of labels."""
    task = ds.Task(features=x.shape[-1], model=ds.Logistic(), loss=ds.Log())
    chances = jax.jit(jax.vmap(lambda *rows: predictions(ds.FilterSwarm(), task, *rows)))(x, y)
    return np.asarray(np.mean((np.asarray(chances) > 0.5) == y, 1))


def bone(turns: bool, runs: int) -> np.ndarray:
    """Accuracies in a world of Duran-Martin et al., whose weights turn, or else are redrawn."""
    rng, rounds = np.random.default_rng(1), 720
    x, angles = rng.uniform(-3, 3, (runs, rounds, 2)), np.radians(5 * np.arange(rounds))
    weights = 10 * np.stack([np.sin(angles), np.cos(angles)], 1) * np.ones_like(x)
    for now in range(rounds * (not turns)):
        is_new = (rng.random((runs, 1)) < 0.01) | (now == 0)
        walked = weights[:, now - 1] + 0.01 * rng.normal(size=(runs, 2))
        weights[:, now] = np.where(is_new, rng.uniform(-2, 2, (runs, 2)), walked)
    return accuracies(x, 1.0 * (rng.logistic(size=(runs, rounds)) < (weights * x).sum(-1)))


def on_file(path: Path) -> float:
    """The accuracy on a file's last column, from the others as they are and an intercept."""
    rows = pd.read_csv(path).to_numpy()
    return float(accuracies(np.insert(rows[None, :, :-1], 0, 1, -1), rows[None, :, -1])[0])


def bayes(x: jax.Array, y: jax.Array, walks: Any) -> jax.Array:
    """The exact posterior mean over the noise, the prior and these `walks`, in units of noise."""
    eye, grid = jnp.eye(x.shape[1])[None], np.geomspace(1e-3, 1e4, 15) / x.shape[1]
    priors, walks = (each.ravel() for each in np.meshgrid(grid, walks))

    def step(state: Any, row: Any) -> tuple[Any, jax.Array]:
        (means, covariances, logs, squares, seen), (x, y) = state, row
        covariances += walks[:, None, None] * eye
        reach, errors = covariances @ x, y - means @ x
        variances = 1 + reach @ x
        weights = jax.nn.softmax(-(logs + seen * jnp.log(squares + 1e-30)) / 2)
        gains = reach / variances[:, None]
        later = means + gains * errors[:, None], covariances - gains[:, :, None] * reach[:, None]
        evidence = logs + jnp.log(variances), squares + errors**2 / variances, seen + 1
        return (*later, *evidence), weights @ means @ x

    zeros = jnp.zeros(len(priors))
    first = jnp.zeros((len(priors), x.shape[1])), priors[:, None, None] * eye, zeros, zeros, 0.0
    return jax.lax.scan(step, first, (x, y))[1]


def weak_signal(signal: float, scale: float, runs: int) -> dict[str, np.ndarray]:
    """Regret on the inputs that came, with 8 features, unit noise and this variance of `signal`."""
    walk, start = 0.01 * scale**2, (signal / 8) ** 0.5
    true = ds.Kalman(process_variance=walk, noise_variance=1.0, prior_variance=start**2)
    changes = world(0.01, scale, features=8, noise=1.0, initial_scale=start)
    simulation = study(changes, {"true": true, "untold": ds.FilterSwarm()}, 3000, runs).simulation

    def one(key: jax.Array) -> dict[str, jax.Array]:
        run: Any = ds.simulate(simulation, key, 3000, record=["data", "truth", "predictions"])
        walks = {"learning the prior": [walk], "and the walk": np.geomspace(1e-8, 1, 17)}
        said = run.predictions | {name: bayes(run.x, run.y, own) for name, own in walks.items()}
        return {
            name: jnp.sum((each - (run.truth * run.x).sum(1)) ** 2) for name, each in said.items()
        }

    found = jax.jit(lambda keys: jax.lax.map(one, keys))(ds.run_key(0, jnp.arange(runs)))
    return {name: np.asarray(each) for name, each in found.items()}


def learned_features(iterations: int, runs: int) -> dict[str, np.ndarray]:
    """Squared errors on fresh runs, in which 3 hidden features of 8 inputs have jumping weights."""
    hidden, start = jax.random.normal(jax.random.key(0), (2, 8, 3)) / 8**0.5

    def error(weights: jax.Array | None, key: jax.Array) -> jax.Array:
        keys, shape = jax.random.split(key, 4), (200, 3)
        x = jax.random.normal(keys[0], (200, 8))
        jumps = jax.random.bernoulli(keys[1], 0.01, (200, 1)).at[0].set(True)
        truth = jnp.cumsum(jumps * jax.random.normal(keys[2], shape), 0)
        y = (truth * jnp.tanh(x @ hidden)).sum(1) + 0.3 * jax.random.normal(keys[3], (200,))
        features = x if weights is None else jnp.tanh(x @ weights)
        task = ds.Task(features=features.shape[1])
        return jnp.mean((predictions(ds.FilterSwarm(), task, features, y) - y) ** 2)

    errors, optimizer = jax.vmap(error, (None, 0)), optax.chain(optax.clip(1), optax.adam(0.05))

    @jax.jit
    def step(weights: Any, state: Any, key: jax.Array) -> Any:
        gradient = jax.grad(lambda own: errors(own, jax.random.split(key, 8)).mean())(weights)
        updates, state = optimizer.update(gradient, state)
        return weights + updates, state

    weights, state = start, optimizer.init(start)
    for key in jax.random.split(jax.random.key(1), iterations):
        weights, state = step(weights, state, key)
    kinds = {"inputs": None, "fixed": start, "learned": weights, "true": hidden}
    fresh = jax.random.split(jax.random.key(2), runs)
    return {name: np.asarray(jax.jit(errors)(each, fresh)) for name, each in kinds.items()}


def _show(label: str, samples: dict[str, np.ndarray]) -> None:
    cells = (f"{name} {each.mean():.4g} ± {stats.sem(each):.2g}" for name, each in samples.items())
    print(f"{label}: {', '.join(cells)}", flush=True)


def models() -> None:
    """Networks and classifiers."""
    for name in WORLDS:
        _show(name, against_gradients(name, 96))
    _show("BONE", {"turning": bone(True, 400), "redrawn": bone(False, 400)})
    if shared := os.environ.get("DRIFTSWARM_SHARED"):
        for name in ("elec", "noaa_weather"):
            print(f"{name}: {on_file(Path(shared) / 'streams' / f'{name}.csv'):.3f}")


def large() -> None:
    """A network of 10,001 parameters that learns a small one which drifts."""
    changes = world(0.002, 0.5, noise=0.1, features=8, model="mlp") | {"model": ds.MLP(width=1000)}
    rivals = RIVALS | {"kalman": ds.Kalman(), "untold": ds.FilterSwarm()}
    found = {}
    for name, each in rivals.items():
        alone = study(changes, {name: each}, 2000, 8)
        results = ds.run(alone)
        if alone.choose:
            chosen = {path: results["chosen"].sel(setting=path).item() for path in alone.choose}
            alone = ds.replace(
                alone.with_fields({"choose": {}, "trial_runs": ds.Study().trial_runs}), chosen
            )
            ds.run(alone)
        start = time.perf_counter()
        found[name] = final = ds.run(alone)["final_regret"].values.ravel()
        _show(f"{(time.perf_counter() - start) / 16_000 * 1e6:.0f} µs a round", {name: final})
    _show("paired", {"untold minus adam": found["untold"] - found["adam"]})


def safety() -> None:
    """Wild targets, other noise and inputs, and weak signals."""
    moving = {"kind": "poisson", "rate": 0.01, "reversion": 1.0, "scale": 0.8}
    for label, more in {
        "clean": {},
        **{
            f"5% are {n} times as wild": {"outlier_rate": 0.05, "outlier_scale": n}
            for n in (10, 100)
        },
        "changing noise": {"noise_drift": moving},
        "covariate shift": {"input_mean_drift": moving},
    }.items():
        pair = {"kalman": ds.Kalman(), "untold": ds.FilterSwarm()}
        _show(label, regrets(world(0.01, 0.3, features=8, **more), pair, 3000, 256))
    for signal, scale in ((1, 0.02), (0.3, 0.01), (0.1, 0), (0.003, 0)):
        _show(f"signal {signal}, scale {scale}", weak_signal(signal, scale, 128))


def sureness() -> None:
    """Coverage and log score in the suite's worlds with real targets."""
    scores = {"scores": {"coverage": {}, "log_score": {}}}
    for name, own in ds.suite.studies(rivals=["filter_swarm", "kalman"]).items():
        if not own.simulation.model.gives_probabilities:
            means = ds.run(ds.replace(own, scores))["scores"].mean("run")
            print(name, means.astype(float).to_series().round(3).to_dict(), flush=True)


def features() -> None:
    """Features that are trained through the swarm."""
    _show("mean squared error", learned_features(150, 256))


if __name__ == "__main__":
    parts = {each.__name__: each for each in (models, large, safety, sureness, features)}
    for name in sys.argv[1:] or parts:
        parts[name]()
