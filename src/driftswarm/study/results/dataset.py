"""The dataset that holds a study's results."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from driftswarm.core.means import Mean
from driftswarm.simulation.simulation import Simulation
from driftswarm.simulation.trajectory import AGES, PARTS
from driftswarm.study.execution.programs import RATES, SERIES
from driftswarm.study.results.estimates import TERMS, Ratio, median_interval
from driftswarm.study.results.identity import FORMAT_VERSION, versions
from driftswarm.study.results.outcome import Outcome, Pooled, no_controls
from driftswarm.study.study import Study
from driftswarm.study.sweep import read_axes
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


def assemble(
    study: Study,
    points: Sequence[Simulation],
    time: NDArray[np.integer],
    outcome: Outcome,
    attrs: Mapping[str, str],
) -> xr.Dataset:
    """The dataset, from an `outcome` whose predictors are sorted by name."""
    final_regret, pooled, controls = outcome
    axes = read_axes(study.sweep)
    grid = tuple(len(axis) for axis in axes.values())

    def variable(rows: Any, *dims: str) -> Any:
        values = np.asarray(rows)
        return xr.Variable((*axes, *dims), values.reshape(grid + values.shape[1:]))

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

    has_mean = all(point.has_mean_regret for point in points)
    if not has_mean:
        variables["regret_curves"] = variable(pooled.curves, "predictor", "time", "curve")
        for end, suffix in zip(median_interval(pooled.curves), ("", "_low", "_high"), strict=True):
            variables[f"regret_median{suffix}"] = variable(end, "predictor", "time")

    simulation = points[0]
    entries = simulation.entries
    names = sorted(entries)
    each = (point.entries for point in points)
    hindsight = np.array([[own[name].hindsight for name in names] for own in each])
    variables["hindsight"] = variable(hindsight, "predictor")
    for name, data in variables.items():
        data.attrs = {"long_name": VARIABLES[name]} if name in VARIABLES else {}
    coords = {
        **{path: list(axis) for path, axis in axes.items()},
        "predictor": names,
        "deployable": ("predictor", ~hindsight.any(0)),
        "role": ("predictor", [entries[name].role for name in names]),
        "time": time,
        "run": np.arange(outcome.runs),
        "term": list(TERMS),
        "age": AGES,
        "part": list(PARTS),
    } | ({"control": list(CONTROLS)} if "controls" in variables else {})
    described = {
        "format_version": FORMAT_VERSION,
        **attrs,
        "dtype": study.dtype,
        "statistic": "mean" if has_mean else "median",
        **{f"{name}_version": version for name, version in versions().items()},
    }
    return xr.Dataset(variables, coords, described).sel(predictor=list(entries))


def outcome_of(results: xr.Dataset) -> Outcome:
    """The inverse of `assemble`, so that a study can go on from its results alone."""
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
    return Outcome(final, pooled, rows("controls") if "controls" in results else no_controls(final))


def sweep_axes(results: xr.Dataset) -> list[str]:
    """The paths that `results` still sweeps, after any selection."""
    return [str(dim) for dim in results["diverged"].dims if dim != "predictor"]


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
