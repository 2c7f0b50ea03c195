"""The dataset that holds a study's results."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from driftswarm.core.means import JointMean, Mean
from driftswarm.core.tables import holds_users_code
from driftswarm.predictors.swarm.swarm import MEMBER_ENTRIES
from driftswarm.simulation.simulation import Simulation
from driftswarm.simulation.trajectory import AGES, PARTS
from driftswarm.study.execution.programs import RATES, SERIES
from driftswarm.study.results.estimates import (
    TERMS,
    Ratio,
    critical_value,
    growth_exponent,
    median_interval,
)
from driftswarm.study.results.identity import FORMAT_VERSION, versions
from driftswarm.study.results.outcome import Outcome, Pooled
from driftswarm.study.study import Study
from driftswarm.study.sweep import Grid
from driftswarm.worlds.controls import CONTROLS

VARIABLES = {
    "hindsight": "whether the predictor uses hindsight at this grid point",
    "regret": "mean cumulative excess risk",
    "final_regret": "each run's regret after the last round",
    "controls": "numbers of each run's world, whose mean is 0",
    "excess_by_age": "mean excess risk, `age` rounds after the latest change point",
    "age_count": "number of rounds of each age, over all runs",
    "regret_split": "mean final regret before, at and after change points",
    "change_gap": "mean excess risk at a change point",
    "win_rate": "share of change points at which a mutant had less risk than the base",
    "excess_by_age_sums": "sums over runs, from which more runs go on",
    "win_rate_sums": "sums over runs, from which more runs go on",
    "mutation_variance": "mean variance that a mutant gains in the round",
    "diverged": "number of runs whose regret is not finite",
}
_MEASURES = {
    "changes": "each run's number of change points",
    "path_length": "each run's summed distance between the truths of consecutive rounds",
    "scores": "each run's value of each score",
    "regret_by_log_time": "mean cumulative excess risk, at rounds evenly spaced in log",
    "regret_covariance": "covariance of those means",
    "regret_exponent": "b in mean regret = a + c*time^b, from a tenth of the run to its end",
}


def assemble(
    study: Study,
    grid: Grid,
    times: Mapping[str, NDArray[np.integer]],
    outcome: Outcome,
    attrs: Mapping[str, str],
) -> xr.Dataset:
    """The dataset, from an `outcome` whose predictors are sorted by name."""
    final_regret, pooled, controls, per_run, marked = outcome
    labels, leaders = study.axes("sweep"), study.leaders
    axes, simulation = list(dict.fromkeys(leaders.values())), grid.points[0]

    def variable(rows: Any, *dims: str) -> Any:
        values = np.asarray(rows)
        return xr.Variable((*axes, *dims), values.reshape(grid.shape + values.shape[1:]))

    variables = {
        "final_regret": variable(final_regret, "predictor", "run"),
        "diverged": variable((~np.isfinite(final_regret)).sum(-1), "predictor"),
    }
    estimates: dict[str, tuple[Any, tuple[str, ...]]] = {
        "regret": (pooled.regret, ("predictor", "time")),
        "excess_by_age": (pooled.excess_by_age, ("predictor", "age")),
        **{name: (each, ()) for name, each in pooled.rates.items()},
        "regret_split": (pooled.regret_split, ("predictor", "part")),
        **{name: (each, ("time",)) for name, each in pooled.series.items()},
    }
    for name, (estimate, own_dims) in estimates.items():
        variables[name] = variable(estimate.value, *own_dims)
        variables[f"{name}_se"] = variable(estimate.standard_error, *own_dims)
        if isinstance(estimate, Ratio):
            variables[f"{name}_sums"] = variable(estimate.sums, *own_dims, "term")
    variables["change_gap"] = variables["excess_by_age"].isel(age=0)
    variables["change_gap_se"] = variables["excess_by_age_se"].isel(age=0)
    variables["age_count"] = variable(pooled.excess_by_age.counted[:, 0], "age")

    if np.isfinite(controls).any():
        variables["controls"] = variable(controls, "control", "run")

    for name, values in per_run.items():
        if values.size and (name == "scores" or not np.isnan(values).all()):
            variables[name] = variable(values, *("score", "predictor")[: values.ndim - 2], "run")

    has_mean = all(point.has_mean_regret for point in grid.points)
    fits_time = has_mean and "hindsight" not in attrs.get("comparator", "")
    for name, (values, *dims) in _by_log_time(marked, times["log_time"], grid, fits_time).items():
        variables[name] = variable(values, "predictor", *dims)
    if not has_mean:
        variables["regret_curves"] = variable(pooled.curves, "predictor", "time", "curve")
        for end, suffix in zip(median_interval(pooled.curves), ("", "_low", "_high"), strict=True):
            variables[f"regret_median{suffix}"] = variable(end, "predictor", "time")

    entries = simulation.entries
    names = sorted(entries)
    each = (point.entries for point in grid.points)
    hindsight = np.array([[own[name].hindsight for name in names] for own in each])
    variables["hindsight"] = variable(hindsight, "predictor")
    for name, data in variables.items():
        meaning = VARIABLES.get(name) or _MEASURES.get(name)
        data.attrs = {"long_name": meaning} if meaning else {}
    coords = {
        **{path: (leaders[path], list(axis)) for path, axis in labels.items()},
        "predictor": names,
        "deployable": ("predictor", ~hindsight.any(0)),
        "role": ("predictor", [entries[name].role for name in names]),
        **times,
        "run": np.arange(outcome.runs),
        "term": list(TERMS),
        "age": AGES,
        "part": list(PARTS),
    } | ({"control": list(CONTROLS)} if "controls" in variables else {})
    coords |= {"score": sorted(simulation.scores)} if simulation.scores else {}
    if any(yours := [_is_yours(simulation, name) for name in names]):
        coords["yours"] = ("predictor", yours)
    described = {
        "format_version": FORMAT_VERSION,
        **attrs,
        "dtype": study.dtype,
        "statistic": "mean" if has_mean else "median",
        **{f"{name}_version": version for name, version in versions().items()},
    }
    return xr.Dataset(variables, coords, described).sel(predictor=list(entries))


def _by_log_time(
    marked: JointMean, marks: NDArray[np.integer], grid: Grid, fits_time: bool
) -> dict[str, tuple[Any, ...]]:
    """Each variable's values, and its dimensions after the predictor."""
    covariance = marked.covariance
    found = {
        "regret_by_log_time": (marked.value, "log_time"),
        "regret_by_log_time_se": (np.sqrt(np.diagonal(covariance, 0, -1, -2)), "log_time"),
        "regret_covariance": (covariance, "log_time", "other_log_time"),
    }
    slope, error = growth_exponent(
        marks, np.array(grid.steps)[:, None, None], marked.value, covariance
    )
    reach = critical_value(marked.runs) * error
    fit = {"": slope, "_se": error, "_low": slope - reach, "_high": slope + reach}
    return found | {f"regret_exponent{end}": (each,) for end, each in fit.items() if fits_time}


def _is_yours(simulation: Simulation, name: str) -> bool:
    """Whether a predictor is made of the user's own code, or combines members that are."""
    if name in simulation.baselines:
        return holds_users_code(simulation.baselines[name])
    swarm = [simulation.swarm, simulation.synthesis[name]] if name in simulation.synthesis else []
    return name not in MEMBER_ENTRIES[1:] and holds_users_code([simulation.learner, *swarm])


def outcome_of(results: xr.Dataset, like: Outcome) -> Outcome:
    """The inverse of `assemble`, laid out `like` this, so that a study can go on from its file."""
    ordered = results.sel(predictor=sorted(results["predictor"].values.tolist()))
    runs, axes = results.sizes["run"], len(sweep_axes(results))

    def rows(name: str) -> Any:
        return ordered[name].values.reshape(-1, *ordered[name].shape[axes:])

    def means(*names: str) -> dict[str, Mean]:
        return {n: Mean.given(runs, rows(n), rows(f"{n}_se")) for n in names if n in results}

    def ratios(*names: str) -> dict[str, Ratio]:
        return {n: Ratio(runs, rows(f"{n}_sums")) for n in names if n in results}

    regret, split = means("regret", "regret_split").values()
    by_age, rates = ratios("excess_by_age")["excess_by_age"], ratios(*RATES.values())
    curves = np.zeros((*regret.value.shape, 0)) if has_mean(results) else rows("regret_curves")
    final, pooled = (
        rows("final_regret"),
        Pooled(regret, by_age, rates, split, means(*SERIES), curves),
    )
    _, _, controls, per_run, marked = like.unknown(final)
    if "regret_covariance" in results:
        marked = JointMean.given(runs, rows("regret_by_log_time"), rows("regret_covariance"))
    per_run |= {name: rows(name) for name in per_run if name in results}
    controls = rows("controls") if "controls" in results else controls
    return Outcome(final, pooled, controls, per_run, marked)


def sweep_axes(results: xr.Dataset) -> list[str]:
    """The paths that `results` still sweeps, after any selection."""
    return [str(dim) for dim in results["diverged"].dims if dim != "predictor"]


def with_predictors(results: xr.Dataset) -> xr.Dataset:
    """`results` with a dimension of predictors, even if one was selected by itself."""
    if "predictor" in results.dims:
        return results
    own = ("regret", "final_", "excess_by_age", "change_gap", "diverged", "hindsight", "scores")
    shared = [name for name in results.data_vars if not str(name).startswith(own)]
    alone = results.drop_vars(shared).expand_dims("predictor")
    return alone.assign(
        results[shared].drop_vars(["predictor", "role", "deployable", "yours"], errors="ignore")
    )


def followers(results: xr.Dataset) -> list[str]:
    """The swept paths that move together with an axis that `results` still has."""
    swept, axes = json.loads(results.attrs.get("study", "{}")).get("sweep", ()), sweep_axes(results)
    return [p for p in swept if p not in axes and p in results.coords and results[p].ndim]


def steps_of(results: xr.Dataset) -> list[int]:
    """The distinct lengths of the runs, in rising order."""
    lengths = results["steps"] if "steps" in results.coords else results["time"].max()
    return sorted(set(np.ravel(lengths).tolist()))


def grid_points(results: xr.Dataset) -> int:
    """How many grid points `results` still holds."""
    return math.prod(results.sizes[axis] for axis in sweep_axes(results))


def reference_of(results: xr.Dataset) -> str:
    """The predictor that summaries subtract: the study's choice, the base, or else the first."""
    names = np.atleast_1d(results["predictor"]).tolist()
    chosen = json.loads(results.attrs.get("study", "{}")).get("reference")
    return str(next(name for name in (chosen, "base", names[0]) if name in names))


def has_mean(results: xr.Dataset) -> bool:
    """False if jumps have infinite variance, so that regret is summarised by quantiles."""
    return bool(results.attrs["statistic"] == "mean")
