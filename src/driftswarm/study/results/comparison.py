"""Intervals, paired comparisons and the summary table."""

import numpy as np
import pandas as pd
import xarray as xr

from driftswarm.core.component import Count
from driftswarm.core.errors import bad_value, suggest
from driftswarm.core.means import Floats
from driftswarm.core.validation import Checker, check_field
from driftswarm.simulation.trajectory import PARTS
from driftswarm.study.results.choices import CHOSEN
from driftswarm.study.results.control_variates import mean_over_runs, uses_controls
from driftswarm.study.results.dataset import (
    followers,
    grid_points,
    has_mean,
    reference_of,
    sweep_axes,
    with_predictors,
)
from driftswarm.study.results.estimates import critical_value, median_interval

_ROUNDING_UNITS = 32
_PERCENTS = (5, 25, 50, 75, 95)
_SUFFIXES = {"value": "", "standard_error": "_se", "low": "_low", "high": "_high"}
_EXPONENT = tuple(f"regret_exponent{suffix}" for suffix in _SUFFIXES.values())


def compare(
    results: xr.Dataset, a: str, b: str, *, level: float = 0.95, comparisons: int = 1
) -> xr.Dataset:
    """Estimate the final regret of predictor `a` minus that of `b`, paired run by run.

    A negative difference favours `a`. With d the differences in n runs, the interval is::

        mean(d) ± t·std(d)/√n

    Here t is Student's quantile for n − 1 degrees of freedom. Where the study has control variates,
    each d first has the luck of its world taken out, which narrows the interval and adds no bias.
    Where regret has no mean, the difference is the median one, with an interval from order
    statistics and no standard error. A run's difference counts as 0 if it is within 32 rounding
    units of the regret.

    Args:
        results: What `run` returned, or a selection from it.
        a: The name of a predictor.
        b: The name of the predictor to subtract.
        level: The chance that the interval covers the true difference.
        comparisons: Intervals widen so that all of this many hold together at `level`, by
            Bonferroni's bound.

    Returns:
        A dataset of the `difference`, its `standard_error`, and the `low` and `high` ends of its
        interval, at each grid point. All are NaN where either predictor diverged. It also says
        whether `control_variates` were used.

    Raises:
        StudyError: A predictor is not in the results, or `level` or `comparisons` is out of range.

    Examples:
        Every input and target is 1, and both learners start from 0. The slow one halves its error
        in each round, so its losses are 1, 1/4 and 1/16. The fast one's are 1, 0 and 0.

        >>> import driftswarm as ds
        >>> world = ds.Recorded(x=[[1.0]] * 3, y=[1.0] * 3)
        >>> rivals = {"slow": ds.Optax(learning_rate=0.25), "fast": ds.Optax(learning_rate=0.5)}
        >>> simulation = ds.Simulation(environment=world, learner=None, baselines=rivals)
        >>> results = ds.run(ds.Study(simulation=simulation, steps=3, runs=1))
        >>> float(ds.compare(results, "fast", "slow")["difference"])
        -0.3125
    """
    if not 0 < level < 1:
        raise bad_value("level", level, "is out of range. Use a number between 0 and 1.")
    check_field(Checker(), "comparisons", comparisons, Count(1, 10**12))
    differences = _minus(_final_regret(results, a), results, b)
    found = estimate(results, differences, 1 - (1 - level) / comparisons)
    return found.rename(value="difference").assign(control_variates=uses_controls(results))


def _final_regret(results: xr.Dataset, name: str) -> xr.DataArray:
    known = np.atleast_1d(results["predictor"]).tolist()
    if name not in known:
        raise bad_value(
            "predictor", name, f"is needed, but not in the results. {suggest(name, known)}"
        )
    return results["final_regret"].sel(predictor=name, drop=True)


def _minus(final: xr.DataArray, results: xr.Dataset, name: str) -> xr.DataArray:
    """Differences within rounding count as 0, or enough runs would make them significant."""
    other = _final_regret(results, name)
    rounding = _ROUNDING_UNITS * np.finfo(results.attrs.get("dtype", "float64")).eps * abs(other)
    return (final - other).where(~(abs(final - other) < rounding), 0)


def estimate(results: xr.Dataset, samples: xr.DataArray, level: float = 0.95) -> xr.Dataset:
    """The `value` of the study's statistic over runs, with its interval. No run is ever skipped."""
    runs, samples = samples.sizes["run"], samples.where(np.isfinite(samples))
    if has_mean(results):
        value, error = mean_over_runs(results, samples)
        low, high = (value + sign * critical_value(runs, level) * error for sign in (-1, 1))
    else:
        value, low, high = xr.apply_ufunc(
            median_interval,
            samples,
            input_core_dims=[["run"]],
            output_core_dims=[[], [], []],
            kwargs={"level": level},
        )
        error = value * np.nan
    return xr.Dataset(
        {"value": value, "standard_error": error, "low": low, "high": high}
    ).drop_attrs()


def mean_score(results: xr.Dataset, name: str) -> xr.Dataset:
    """As `estimate`, for one of the study's scores."""
    return estimate(results, results["scores"].sel(score=name, drop=True).astype(float))


def standard_errors(results: xr.Dataset) -> Floats:
    """The standard error of each mean final regret, which a study's target refers to."""
    with np.errstate(all="ignore"):
        return mean_over_runs(results, results["final_regret"])[1].values


def summary(results: xr.Dataset) -> pd.DataFrame:
    """Tabulate final regret, with 95% intervals, as `summary.csv` does.

    Each predictor is also compared, run by run, with the study's `reference`. By default that is
    "base", or else the first predictor. The intervals of these differences hold all together.
    Those of `regret` hold each by itself.

    Args:
        results: What `run` returned, or a selection from it.

    Returns:
        A DataFrame with a row for each grid point and predictor. Its columns are these.

        - Each swept path, the `predictor`, and whether that is `deployable`, without hindsight.
        - `regret` and `minus_<reference>`. Each has a standard error, an interval and quantiles,
          under the suffixes `_se`, `_low`, `_high`, and `_q05` to `_q95`.
        - Where regret has a mean, its parts `regret_start`, `regret_gap` and `regret_adaptation`,
          and `change_gap`, the mean excess risk at a change point.
        - With a swarm around the learner, `win_rate` and `win_rate_se`.
        - The mean `path_length` and number of `changes`, and the `regret_exponent` over time.
        - Each of the simulation's scores as `score_<name>`, with its error and interval.
        - Each chosen value as `chosen_<path>`, and whether it is `at_edge_<path>` of its grid.
        - Whether the means use `control_variates`, or are the plain means of the runs.
        - The numbers of runs that `diverged`, of `runs` and of `comparisons`, the `statistic`,
          which is "mean" or "median", and the name of the `reference`.

    Examples:
        Every input and target is 1, and both learners start from 0. The slow one halves its error
        in each round, so its losses are 1, 1/4 and 1/16. The fast one's are 1, 0 and 0.

        >>> import driftswarm as ds
        >>> world = ds.Recorded(x=[[1.0]] * 3, y=[1.0] * 3)
        >>> rivals = {"slow": ds.Optax(learning_rate=0.25), "fast": ds.Optax(learning_rate=0.5)}
        >>> simulation = ds.Simulation(environment=world, learner=None, baselines=rivals)
        >>> results = ds.run(ds.Study(simulation=simulation, steps=3, runs=1))
        >>> ds.summary(results)[["predictor", "regret", "minus_slow"]]
          predictor  regret  minus_slow
        0      slow  1.3125      0.0000
        1      fast  1.0000     -0.3125
    """
    results = with_predictors(results)
    final = results["final_regret"]
    columns = {"deployable": ~results["hindsight"]}
    reference, comparisons = reference_of(results), comparisons_with_reference(results)
    differences, minus = _minus(final, results, reference), f"minus_{reference}"
    for name, samples, family in (("regret", final, 1), (minus, differences, comparisons)):
        found = estimate(results, samples, 1 - 0.05 / family)
        columns |= {name: found["value"], f"{name}_se": found["standard_error"]}
        columns |= {f"{name}_{end}": found[end] for end in ("low", "high")}
    for name, samples in (("regret", final), (minus, differences)):
        finite = samples.where(np.isfinite(samples))
        quantiles = finite.quantile(np.array(_PERCENTS) / 100, "run", skipna=False)
        columns |= {f"{name}_q{percent:02}": quantiles[n] for n, percent in enumerate(_PERCENTS)}
    if has_mean(results):
        # The largest part takes up what the controls changed, so that the parts still add up.
        parts = results["regret_split"]
        is_largest = xr.DataArray(range(len(PARTS)), dims="part") == abs(parts).fillna(0).argmax(
            "part"
        )
        parts = parts + is_largest * (columns["regret"] - final.mean("run")).fillna(0)
        columns |= {f"regret_{part}": parts.sel(part=part) for part in PARTS}
        columns["change_gap"] = results["change_gap"]
    columns |= {n: results[n] for n in ("win_rate", "win_rate_se", "diverged") if n in results}
    measured = {name: results[name] for name in ("path_length", "changes") if name in results}
    columns |= {
        name: each.astype(float).mean("run", skipna=False) for name, each in measured.items()
    }
    columns |= {n: results[n] for n in _EXPONENT if n in results}
    for name in results.indexes.get("score", ()):
        found = mean_score(results, name)
        columns |= {f"score_{name}{suffix}": found[end] for end, suffix in _SUFFIXES.items()}
    for path in results.indexes.get("setting", ()):
        chosen, label, edge = (results[name].sel(setting=path) for name in CHOSEN)
        columns[f"chosen_{path}"] = label if chosen.isnull().any() else chosen
        columns[f"at_edge_{path}"] = edge
    columns["control_variates"] = uses_controls(results)
    columns = {path: results[path] for path in followers(results)} | columns
    table = xr.Dataset({name: column.reset_coords(drop=True) for name, column in columns.items()})
    frame = table.to_dataframe([*sweep_axes(results), "predictor"]).reset_index()
    runs, statistic = results.sizes["run"], results.attrs["statistic"]
    return frame.assign(
        runs=runs, comparisons=comparisons, statistic=statistic, reference=reference
    )


def comparisons_with_reference(results: xr.Dataset) -> int:
    """How many differences from the reference the summary holds."""
    return grid_points(results) * max(results.sizes["predictor"] - 1, 1)
