"""Taking the world's luck out of each run, with no bias."""

import numpy as np
import xarray as xr

from driftswarm.core.means import Floats, Mean
from driftswarm.study.results.dataset import has_mean
from driftswarm.worlds.controls import CONTROLS

FEWEST_RUNS = 40
_RUNS_PER_CONTROL = 12
_ROUNDING = 1e-3  # a mix of controls with less spread than this may owe its mean to rounding


def uses_controls(results: xr.Dataset) -> xr.DataArray:
    """Whether means are controlled, at each grid point."""
    first = results["final_regret"].isel(run=0, predictor=0, missing_dims="ignore", drop=True)
    # In runs that were picked for their results, the controls no longer have a mean of 0.
    is_unbroken = results.sizes["run"] >= FEWEST_RUNS and (np.diff(results["run"]) == 1).all()
    are_whole = "controls" in results and results.sizes.get("control") == len(CONTROLS)
    if not (is_unbroken and are_whole and has_mean(results)):
        return xr.zeros_like(first, bool)
    return (abs(results["controls"]) < np.inf).all(("control", "run"))


def mean_over_runs(results: xr.Dataset, samples: xr.DataArray) -> tuple[xr.DataArray, ...]:
    """An estimate of the expected value of `samples`, and its standard error."""
    usable, runs = uses_controls(results), samples.sizes["run"]
    ordered = samples.transpose("run", *usable.dims, ...)
    plain = Mean.of(ordered.values)
    found = np.stack([plain.value, plain.standard_error])
    if usable.any():
        controls = results["controls"].sel(control=[*CONTROLS[: runs // _RUNS_PER_CONTROL]])
        values = controls.transpose(*usable.dims, "run", "control").values
        for point in filter(usable.values.__getitem__, np.ndindex(usable.shape)):
            columns, own = ordered.values[:, *point].reshape(runs, -1), found[:, *point]
            own[:] = np.reshape(controlled_mean(columns, values[point].astype(float)), own.shape)
    template = ordered.isel(run=0, drop=True)
    order = [dim for dim in samples.dims if dim != "run"]
    return tuple(template.copy(data=each).transpose(*order) for each in found)


def controlled_mean(samples: Floats, controls: Floats) -> tuple[Floats, Floats]:
    """The mean of each column, less the part that `controls` of mean 0 explain; and its error.

    A run's controls are multiplied by the slopes of a regression on all other runs. Those slopes
    are independent of it, so the product has a mean of exactly 0. The standard error is the
    jackknife's, in the form of MacKinnon and White (1985), which allows for the slopes' own errors
    and for a spread that depends on the controls.
    """
    runs, controls = len(samples), controls[:, np.ptp(controls, 0) > 0]
    controls = controls / controls.std(0)
    luck, mean = controls.mean(0), samples.mean(0)
    centred, apart = controls - luck, samples - mean
    influence = centred @ np.linalg.pinv(centred.T @ centred, _ROUNDING**2, hermitian=True)
    slopes = influence.T @ apart
    leverage, lift = np.einsum("ij,ij->i", influence, centred), influence @ luck
    held_out = (apart - centred @ slopes) / (1 - 1 / runs - leverage)[:, None]
    value = mean - luck @ slopes + (leverage + lift) @ held_out / runs
    return value, np.sqrt((1 / runs - lift) ** 2 @ held_out**2 * (1 - 1 / runs))
