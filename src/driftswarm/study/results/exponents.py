"""How regret grows: the slope of its logarithm against that of time, or of the drift."""

from typing import Any

import numpy as np
import xarray as xr

from driftswarm.core.errors import StudyError, bad_value, suggest
from driftswarm.core.means import Floats
from driftswarm.study.results.dataset import has_mean, sweep_axes
from driftswarm.study.results.estimates import critical_value, log_slope

QUANTITIES = ("time", "steps", "path_length", "changes")
_LUCK = 2  # a mean moves only by more than so many standard errors at each end


def exponent(results: xr.Dataset, against: str = "time", axis: str | None = None) -> xr.Dataset:
    """Fit the exponent b in "mean regret ∝ quantity^b", with its 95% interval.

    It is the least-squares slope of log mean regret on the quantity's log. Over time the law is
    a + c·time^b instead, which is fitted to regret's gains, so that the cost of the first rounds
    does not flatten it. Logarithmic regret then has b = 0.

    The interval comes from the delta method, and allows for every point resting on the same runs.
    It covers the luck of the runs, not a curve that is no power law, so look at `plot.scaling` too.

    Args:
        results: What `run` returned, or a selection from it.
        against: "time" fits the rounds from a tenth of each run to its end. "steps", "path_length"
            and "changes" fit final regret along an axis of the sweep, against the run's length, or
            the mean of its path length or number of changes. Points where that is 0 are left out.
        axis: That axis. By default it is the first along which the quantity moves, and if
            possible the length of the runs does not.

    Returns:
        A dataset of the `exponent`, its `standard_error`, and the `low` and `high` ends of its
        interval, for each predictor at each remaining grid point. It is NaN where a mean regret, or
        over time its gain, is not positive.

    Raises:
        StudyError: The results do not hold the quantity, or it moves along no axis.

    Examples:
        A learner that never learns loses 1 in every round:

        >>> import driftswarm as ds
        >>> world = ds.Recorded(x=[[1.0]] * 20, y=[1.0] * 20)
        >>> idle = ds.Simulation(environment=world, learner=ds.Optax(learning_rate=0), swarm=None)
        >>> round(ds.exponent(ds.run(ds.Study(simulation=idle)))["exponent"].item(), 6)
        1.0
    """
    if against == "time":
        _require(results, "regret_exponent", axis)
        stored = {"exponent": "", "standard_error": "_se", "low": "_low", "high": "_high"}
        return xr.Dataset(
            {n: results[f"regret_exponent{s}"] for n, s in stored.items()}
        ).drop_attrs()
    sizes, axis = sizes_along(results, against, axis)
    value, error = xr.apply_ufunc(
        _across_points,
        sizes,
        results["final_regret"],
        input_core_dims=[[axis, "run"]] * 2,
        output_core_dims=[[], []],
        vectorize=True,
    )
    reach = critical_value(results.sizes["run"]) * error
    ends = {"low": value - reach, "high": value + reach}
    return xr.Dataset({"exponent": value, "standard_error": error, **ends}).drop_attrs()


def sizes_along(results: xr.Dataset, against: str, axis: str | None) -> tuple[xr.DataArray, str]:
    """Each run's value of a quantity, and the axis to follow it along."""
    if against not in QUANTITIES:
        raise bad_value("against", against, f"is unknown. {suggest(against, QUANTITIES)}")
    _require(results, against)
    sizes = results[against].astype(float) * xr.ones_like(results["run"])
    means, runs = sizes.mean("run", skipna=False), results.sizes["run"]
    luck = _LUCK * sizes.std("run", skipna=False) / runs**0.5
    moving = [
        name
        for name in sweep_axes(results)
        if name in means.dims and ((means - luck).max(name) > 1.01 * (means + luck).min(name)).any()
    ]
    # Longer runs have longer paths too, but that is seldom what is meant.
    moving.sort(key=lambda name: "steps" in results.coords and name in results["steps"].dims)
    if not moving:
        raise StudyError(f"{against} clearly moves along no axis. Sweep it, or the drift.")
    if axis not in (None, *moving):
        raise bad_value("axis", axis, f"does not move {against}. {suggest(axis, moving)}")
    return sizes, axis or moving[0]


def _require(results: xr.Dataset, name: str, axis: str | None = None) -> None:
    if axis is not None:
        raise bad_value("axis", axis, "would be ignored: time runs within each grid point.")
    if not has_mean(results):
        raise StudyError("Regret has no mean here, so it has no exponent.")
    if name == "regret_exponent" and results.attrs.get("comparator") == "hindsight":
        raise StudyError(
            "The comparator is the best for the whole run, so regret over time has no exponent. "
            'Sweep steps, and use against="steps".'
        )
    if name not in results.variables or results[name].isnull().all():
        fix = "Sweep it." if name == "steps" else "The world may not know it, or they are older."
        raise StudyError(f"These results hold no {name.replace('_', ' ')}. {fix}")


def _across_points(sizes: Floats, regrets: Floats) -> tuple[Any, Any]:
    is_used = sizes.mean(1) > 0
    both = np.concatenate([sizes[is_used], regrets[is_used]])
    runs, means = both.shape[1], both.mean(1)
    with np.errstate(all="ignore"):
        x, y = np.split(means, 2)
        slope, by_size, by_regret = log_slope(x, y, np.ones(len(x), bool))
        influence = np.append(by_size, by_regret) @ (both - means[:, None])
        return slope, np.sqrt(influence @ influence / np.float64(runs * (runs - 1)))
