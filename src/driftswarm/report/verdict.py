"""Plain sentences on what won."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from driftswarm.report.labels import point_name
from driftswarm.report.wording import with_interval
from driftswarm.study.execution.stopping import worst_error
from driftswarm.study.results.comparison import compare, estimate, standard_errors
from driftswarm.study.results.dataset import grid_points, sweep_axes

_MOST_POINTS_NAMED = 4


def verdict(results: xr.Dataset) -> list[str]:
    """What won among the predictors that could be deployed, allowing for every pair compared."""
    axes, means = sweep_axes(results), _contenders(results)
    names = [
        name for name in means["predictor"].values.tolist() if means.sel(predictor=name).count()
    ]
    grid = results["diverged"].isel(predictor=0)
    comparisons = grid.size * max(math.comb(len(names), 2), 1)
    beats = np.zeros((*grid.shape, len(names), len(names)), bool)
    for (i, first), (j, second) in itertools.combinations(enumerate(names), 2):
        gap = compare(results, first, second, comparisons=comparisons)
        beats[..., i, j], beats[..., j, i] = gap["high"] < 0, gap["low"] > 0

    outcomes: dict[str, list[str]] = defaultdict(list)
    values, labels = (
        means.sel(predictor=names).values,
        [grid[axis].values.tolist() for axis in axes],
    )
    for index, point in zip(np.ndindex(grid.shape), itertools.product(*labels), strict=True):
        outcome = _outcome(names, values[index], beats[index], results.sizes["run"])
        outcomes[outcome].append(point_name(dict(zip(axes, point, strict=True))))
    sentences = [f"{_where(places, grid.size)}{outcome}" for outcome, places in outcomes.items()]
    if diverged := results["diverged"].sum(axes).to_series().loc[lambda count: count > 0].to_dict():
        counts = ", ".join(f"{name} in {count:,}" for name, count in diverged.items())
        sentences.append(f"Some runs diverged, which leaves no estimate: {counts}.")
    sentences += [*_ranking(results, means, comparisons), *_edges(results)]
    return [*sentences, *_swarm_at_its_best(results, means, comparisons), *_precision(results)]


def featured_point(results: xr.Dataset) -> dict[str, int]:
    """The place on each axis where the swarm is at its best; with no swarm, the middle."""
    middle = {axis: (results.sizes[axis] - 1) // 2 for axis in sweep_axes(results)}
    best = _best_rule(_contenders(results)) if middle else {}
    return {axis: best.get(axis, place) for axis, place in middle.items()}


def _ranking(results: xr.Dataset, means: xr.DataArray, comparisons: int) -> Iterator[str]:
    """The order of tuned predictors, and where the user's own stand in it."""
    names = means["predictor"].values.tolist()
    yours = means["predictor"][means["yours"]].values.tolist() if "yours" in means.coords else []
    table = pd.DataFrame(means.values.reshape(-1, len(names)), columns=names).fillna(np.inf)
    left_out = results["hindsight"].any(sweep_axes(results)).values | (
        table.columns == "mean_member"
    )
    ranks = table.loc[:, ~left_out].rank(axis=1, method="min")
    if not (yours or "chosen" in results) or len(ranks.columns) < 2:
        return
    order = ranks.mean().sort_values(kind="stable").index.tolist()
    how = "By mean rank over the grid" if len(ranks) > 1 else "From least regret to most"
    tuned = ", with their chosen settings," if "chosen" in results else ""
    listed = ", ".join(name + " (yours)" * (name in yours) for name in order)
    yield f"{how}, the predictors{tuned} rank: {listed}."
    for name in (name for name in order if name in yours):
        span = " to ".join(f"{rank:.0f}" for rank in sorted({ranks[name].min(), ranks[name].max()}))
        rival, gap = next(other for other in order if other != name), ""
        if len(ranks) == 1 and np.isfinite(table[[name, rival]]).all(axis=None):
            point = results.squeeze(sweep_axes(results))
            gap = f", and has {_against(point, name, rival, comparisons)}"
        yield f"Your {name} ranks {span} of {len(order)}{gap}."


def _edges(results: xr.Dataset) -> Iterator[str]:
    for path in results.indexes.get("setting", ()):
        if (at_edge := results["chosen_at_edge"].sel(setting=path)).any():
            where = f" at {int(at_edge.sum())} of {at_edge.size} grid points" * (at_edge.size > 1)
            yield f"The chosen {path} lies on the edge of its grid{where}."


def _contenders(results: xr.Dataset) -> xr.DataArray:
    means = estimate(results, results["final_regret"])["value"]
    return means.where(np.isfinite(means) & ~results["hindsight"])


def _outcome(
    names: list[str], means: NDArray[np.float64], beats: NDArray[np.bool_], runs: int
) -> str:
    ranked = [index for index in np.argsort(means, kind="stable") if np.isfinite(means[index])]
    if not ranked:
        return "no deployable predictor has a finite regret, so nothing won."
    leader = ranked[0]
    if len(ranked) == 1:
        return f"{names[leader]} is the only deployable predictor with a finite regret."
    if runs == 1:
        return f"{names[leader]} had the least regret, but one run cannot show a winner."
    # Medians can rank two predictors one way alone and the other way paired, and pairing decides.
    for index in ranked[1:]:
        leader = index if beats[index, leader] else leader
    if level := [names[index] for index in ranked if index != leader and not beats[leader, index]]:
        return f"nothing clearly won: {names[leader]} cannot be told apart from {', '.join(level)}."
    return f"{names[leader]} won: it has the least regret of the deployable predictors."


def _precision(results: xr.Dataset) -> Iterator[str]:
    if target := json.loads(results.attrs["study"]).get("standard_error"):
        worst, runs = worst_error(standard_errors(results)), results.sizes["run"]
        how = "met" if worst <= target and runs > 1 else "not met within the limit on runs"
        yield f"The target standard error of {target:g} was {how}: the largest is {worst:.3g}."


def _where(places: list[str], points: int) -> str:
    if len(places) == points:
        return "At every grid point, " if points > 1 else "In this study, "
    if len(places) > _MOST_POINTS_NAMED:
        return f"At {len(places)} of {points} grid points (see summary.csv), "
    return f"At {' and at '.join(places)}, "


def _best_rule(means: xr.DataArray) -> dict[str, int]:
    """The places of the rule and the grid point at which the swarm gains most on the base."""
    if "base" not in means["predictor"]:
        return {}
    base = means.sel(predictor="base", drop=True)
    shares = (means.where(means["role"] == "synthesis") - base) / abs(base)
    if not np.isfinite(shares).any():
        return {}
    places = np.unravel_index(np.nanargmin(shares.values), shares.shape)
    return dict(zip(map(str, shares.dims), map(int, places), strict=True))


def _swarm_at_its_best(results: xr.Dataset, means: xr.DataArray, comparisons: int) -> Iterator[str]:
    """The swarm's best rule where it gains most on the base, beside the best baseline there."""
    if not (index := _best_rule(means)):
        return
    rule = results["predictor"][index.pop("predictor")].item()
    point, there = results.isel(index), means.isel(index)
    rivals = ["base"]
    if (baselines := there.where(there["role"] == "baseline")).notnull().any():
        rivals.append(str(baselines.to_series().idxmin()))
    place = point_name({str(axis): point[axis].item() for axis in index})
    where = f", at its best point in hindsight ({place})," if grid_points(results) > 1 else ""
    gaps = ", and ".join(_against(point, rule, rival, comparisons) for rival in rivals)
    yield f"The swarm's {rule}{where} has {gaps}."


def _against(point: xr.Dataset, name: str, rival: str, comparisons: int) -> str:
    gap = compare(point, name, rival, comparisons=comparisons)
    value, low, high = (float(gap[end]) for end in ("difference", "low", "high"))
    if low <= 0 <= high:
        return f"about the same regret as {rival}"
    size, interval = with_interval(abs(value), min(abs(low), abs(high)), max(abs(low), abs(high)))
    reach = f" (95% interval {interval})" if interval else ""
    return f"{size} {'less' if value < 0 else 'more'} regret than {rival}{reach}"
