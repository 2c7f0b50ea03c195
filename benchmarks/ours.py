"""The workload through `ds.run`, as a user would call it."""

from typing import Any

import driftswarm as ds
from benchmarks.workload import (
    AGES,
    BOUND,
    DELAY,
    FILTERS,
    FORGETTING,
    PREDICTORS,
    WINDOW,
    Estimate,
    Outputs,
    Workload,
)

_LOSSES = {"clipped": ds.Squared(bound=BOUND)}


def study(workload: Workload) -> ds.Study:
    """The workload as a study."""
    drift = ds.PoissonDrift(rate=workload.drift_rate, scale=workload.jump_scale)
    model = ds.MLP(width=workload.hidden) if workload.model == "mlp" else workload.model
    changes: dict[str, Any] = {
        "environment": ds.Environment(
            features=workload.features, noise=workload.noise, drift=drift
        ),
        "environment.model": model,
        "model": model,
        "loss": _LOSSES.get(workload.loss, workload.loss),
        "learner": _learner(workload),
        "swarm": None,
    }
    if workload.model != "linear":
        changes["environment.evaluation_inputs"] = workload.evaluation_inputs
    if workload.mutants:
        mutation = ds.Mutation(rate=workload.mutation_rate, scale=workload.mutation_scale)
        selection = ds.Resample() if workload.selects else ds.NoSelection()
        hedge = ds.Hedge(learning_rate=workload.learning_rate, discount=workload.discount)
        rule = hedge if workload.rule == "hedge" else ds.Rule.kinds()[workload.rule]()
        rule = ds.Sleeping(rule=hedge) if workload.rule == "sleeping" else rule
        changes["swarm"] = ds.Swarm(size=workload.mutants, mutation=mutation, selection=selection)
        changes["synthesis"] = {workload.rule: rule}
    simulation = ds.replace(ds.Simulation(), changes)
    return ds.Study(simulation=simulation, steps=workload.steps, runs=workload.runs)


def headline(workload: Workload) -> str:
    """The name of the predictor that the workload is about."""
    return workload.rule if workload.mutants else "base"


def _learner(workload: Workload) -> ds.Predictor:
    sgd, rate, scale = (
        ds.Optax(learning_rate=workload.step_size),
        workload.drift_rate,
        workload.jump_scale,
    )
    noise = None if workload.model == "logistic" else workload.noise
    return {
        "erm": ds.ERM(ridge=workload.ridge),
        "kalman": ds.Kalman(process_variance=rate * scale**2, noise_variance=workload.noise**2),
        "floor": ds.Floor(),
        "forgetting": ds.ERM(ridge=workload.ridge, discount=FORGETTING),
        "window": ds.Window(ridge=workload.ridge, length=WINDOW),
        "segment": ds.Segment(),
        "filter_swarm": ds.FilterSwarm(rate=rate, scale=scale, noise=noise, size=FILTERS),
        "untold": ds.FilterSwarm(),
        "bank": ds.Bank(),
        "sgd": sgd,
        "adam": ds.Optax(optimizer="adam", learning_rate=workload.step_size),
        "frozen": ds.Frozen(learner=sgd, rounds=WINDOW),
        "delayed": ds.Delayed(learner=sgd, rounds=DELAY),
        "ogd": ds.OGD(learning_rate=workload.step_size),
        "ons": ds.ONS(),
        "ader": ds.Ader(learning_rate=workload.step_size / 8, experts=6, meta_rate=1.0),
        "cbce": ds.CBCE(learning_rate=workload.step_size),
        "coin_betting": ds.CoinBetting(),
        "run_length": ds.RunLength(rate=rate, noise_variance=workload.noise**2, size=FILTERS),
        "page_hinkley": ds.Restart(detector=ds.PageHinkley()),
        "adwin": ds.Restart(detector=ds.ADWIN()),
    }[workload.learner]


def run(workload: Workload) -> Outputs:
    """Do the job."""
    results = ds.run(study(workload)).sel(predictor=list(PREDICTORS), age=slice(AGES - 1))
    return Outputs(
        *(
            Estimate(results[name].values.T, results[f"{name}_se"].values.T)
            for name in Outputs._fields
        )
    )
