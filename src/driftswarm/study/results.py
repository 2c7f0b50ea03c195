"""The dataset that holds a study's results."""

import json
from collections.abc import Sequence
from typing import Any

import jax
import jaxlib
import numpy as np
import xarray as xr
from numpy.typing import NDArray

import driftswarm
from driftswarm.simulation.simulation import Simulation
from driftswarm.simulation.trajectory import AGES, PARTS
from driftswarm.study.blocks import Pooled
from driftswarm.study.estimates import Floats, median_interval
from driftswarm.study.study import Study
from driftswarm.study.sweep import read_axes

FORMAT_VERSION = 1
_VERSIONS = {f"{each.__name__}_version": each.__version__ for each in (driftswarm, jax, jaxlib)}
VARIABLES = {
    "hindsight": "whether the predictor uses hindsight at this grid point",
    "regret": "mean cumulative excess risk",
    "final_regret": "each run's regret after the last round",
    "excess_by_age": "mean excess risk, `age` rounds after the latest change point",
    "age_count": "number of rounds of each age, over all runs",
    "regret_split": "mean final regret before, at and after change points",
    "change_gap": "mean excess risk at a change point",
    "win_rate": "share of change points at which a mutant had less risk than the base",
    "diverged": "number of runs whose regret is not finite",
}


def assemble(
    study: Study,
    points: Sequence[Simulation],
    time: NDArray[np.integer],
    final_regret: Floats,
    pooled: Sequence[Pooled],
    device: Any,
) -> xr.Dataset:
    """The dataset, from arrays that have a row for each point and predictors sorted by name."""
    axes = read_axes(study.sweep)
    grid = tuple(len(axis) for axis in axes.values())

    def variable(rows: Any, *dims: str) -> Any:
        values = np.asarray(rows)
        return xr.Variable((*axes, *dims), values.reshape(grid + values.shape[1:]))

    variables = {
        "final_regret": variable(final_regret, "predictor", "run"),
        "diverged": variable((~np.isfinite(final_regret)).sum(-1), "predictor"),
    }
    dims = {"regret": ("predictor", "time"), "excess_by_age": ("predictor", "age"), "win_rate": ()}
    dims["regret_split"] = ("predictor", "part")
    for name, own_dims in dims.items():
        estimates = [getattr(point, name) for point in pooled]
        variables[name] = variable([each.value for each in estimates], *own_dims)
        variables[f"{name}_se"] = variable([each.standard_error for each in estimates], *own_dims)
    variables["change_gap"] = variables["excess_by_age"].isel(age=0)
    variables["change_gap_se"] = variables["excess_by_age_se"].isel(age=0)
    variables["age_count"] = variable([point.excess_by_age.counted[0] for point in pooled], "age")

    has_mean = all(point.has_mean_regret for point in points)
    if not has_mean:
        medians = np.array([median_interval(np.moveaxis(point.curves, 0, -1)) for point in pooled])
        for end, suffix in enumerate(("", "_low", "_high")):
            variables[f"regret_median{suffix}"] = variable(medians[:, end], "predictor", "time")

    simulation = study.simulation
    names = sorted(simulation.deployable)
    roles = dict.fromkeys(simulation.synthesis, "synthesis")
    roles |= dict.fromkeys(simulation.baselines, "baseline")
    hindsight = np.array([[not point.deployable[name] for name in names] for point in points])
    variables["hindsight"] = variable(hindsight, "predictor")
    for name, data in variables.items():
        data.attrs = {"long_name": VARIABLES[name]} if name in VARIABLES else {}
    coords = {
        **{path: list(axis) for path, axis in axes.items()},
        "predictor": names,
        "deployable": ("predictor", ~hindsight.any(0)),
        "role": ("predictor", [roles.get(name, "member") for name in names]),
        "time": time,
        "run": np.arange(study.runs),
        "age": AGES,
        "part": list(PARTS),
    }
    attrs = {
        "format_version": FORMAT_VERSION,
        "study": describe(study),
        "dtype": study.dtype,
        "statistic": "mean" if has_mean else "median",
        "device": device.device_kind,
        **_VERSIONS,
    }
    return xr.Dataset(variables, coords, attrs).sel(predictor=list(simulation.deployable))


def describe(study: Study) -> str:
    """The resolved study, as JSON."""
    return json.dumps(study.to_table())


def sweep_axes(results: xr.Dataset) -> list[str]:
    """The paths that `results` still sweeps, after any selection."""
    return [str(dim) for dim in results["win_rate"].dims]


def has_mean(results: xr.Dataset) -> bool:
    """False if jumps have infinite variance, so that regret is summarised by quantiles."""
    return bool(results.attrs["statistic"] == "mean")
