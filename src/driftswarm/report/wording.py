"""Results in words: the rows of the summary table, and the sentences on what won."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from driftswarm.study.comparison import compare, estimate, summary
from driftswarm.study.results import has_mean, sweep_axes

HINDSIGHT_NOTE = (
    "Hindsight uses knowledge that no deployed predictor has, so it never wins. The win rate is "
    "the share of change points at which some mutant had less risk than the base."
)
COLUMNS = ("predictor", "regret", "95% interval", "minus base", "95% interval", "note")
MOST_POINTS_SHOWN = 24
_MOST_POINTS_NAMED = 4
_NO_MEAN = " Jumps have infinite variance, so a mean need not exist; differences are medians too."
_REGRETS = {"static": "Static regret, on observed losses,"}


class Section(NamedTuple):
    """The rows of the summary table at one grid point, or those that are the same at all."""

    title: str
    rows: list[tuple[str, ...]]


def headline(results: xr.Dataset) -> str:
    """What the table shows."""
    steps, runs = int(results["time"][-1]), results.sizes["run"]
    source = f"the {results.attrs['statistic']} of {runs:,} runs" if runs > 1 else "one run"
    kind = json.loads(results.attrs["study"])["regret"]["kind"]
    caveat = "" if has_mean(results) else _NO_MEAN
    return (
        f"{_REGRETS.get(kind, 'Regret')} after round {steps:,}: {source}. Lower is better.{caveat}"
    )


def sections(results: xr.Dataset) -> list[Section]:
    """The summary table, with each predictor that no axis affects shown once."""
    axes, table = sweep_axes(results), summary(results)
    predictors = results.sizes["predictor"]
    points = [table.iloc[first : first + predictors] for first in range(0, len(table), predictors)]
    rows = [[_row(record) for record in point.to_dict("records")] for point in points]
    shared = [row for row in rows[0] if len(rows) > 1 and all(row in other for other in rows)]
    found = [Section("At every grid point", shared)] if shared else []
    for point, own in zip(points[:MOST_POINTS_SHOWN], rows, strict=False):
        parts = [point_name({axis: point[axis].iloc[0] for axis in axes})] if axes else []
        if math.isfinite(win_rate := point["win_rate"].iloc[0]):
            parts.append(f"win rate {win_rate:.1%} (hindsight)")
        found.append(Section("; ".join(parts), [row for row in own if row not in shared]))
    if len(points) > MOST_POINTS_SHOWN:
        found.append(
            Section(f"{len(points) - MOST_POINTS_SHOWN} more points are in summary.csv", [])
        )
    return found


def verdict(results: xr.Dataset) -> list[str]:
    """Plain sentences on what won, among the predictors that could be deployed."""
    axes = sweep_axes(results)
    outcomes: dict[str, list[str]] = defaultdict(list)
    for index in np.ndindex(results["win_rate"].shape):
        point = results[["final_regret", "hindsight"]].isel(dict(zip(axes, index, strict=True)))
        outcomes[_outcome(point)].append(point_name({axis: point[axis].item() for axis in axes}))
    sentences = [
        f"{_where(places, results['win_rate'].size)}{outcome}"
        for outcome, places in outcomes.items()
    ]
    if diverged := results["diverged"].sum(axes).to_series().loc[lambda count: count > 0].to_dict():
        counts = ", ".join(f"{name} in {count:,}" for name, count in diverged.items())
        sentences.append(f"Some runs diverged, which leaves no estimate: {counts}.")
    return [*sentences, *_swarm_at_its_best(results)]


def point_name(point: Mapping[str, Any]) -> str:
    """A grid point, as its paths and values."""
    return ", ".join(f"{path} = {value_name(value)}" for path, value in point.items())


def value_name(value: Any) -> str:
    """A value on an axis."""
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _row(record: Mapping[Any, Any]) -> tuple[str, ...]:
    notes = [] if record["deployable"] else ["hindsight"]
    notes += [f"{record['diverged']:,} diverged"] if record["diverged"] else []
    if record["statistic"] == "median" and not record["diverged"]:
        centiles = ", ".join(f"{record[f'regret_q{percent}']:.4g}" for percent in (25, 75, 95))
        notes.append(f"25th, 75th and 95th centiles {centiles}")
    cells = [record["predictor"]]
    for name, sign in (("regret", ""), ("minus_base", "+")):
        value, low, high = (record[name + suffix] for suffix in ("", "_low", "_high"))
        blank = name == "minus_base" and record["predictor"] == "base"
        cells += ("", "") if blank else _estimate(value, low, high, sign)
    return (*cells, ", ".join(notes))


def _estimate(value: float, low: float, high: float, sign: str = "") -> tuple[str, str]:
    """A value and its interval, with as many digits as the interval supports."""
    if not math.isfinite(value):
        return "none", ""
    style = ".4g"
    if high > low and 1e-3 < max(abs(low), abs(high)) < 1e7:
        style = f".{min(6, max(0, 1 - math.floor(math.log10(high - low))))}f"
    interval = f"{low:{sign}{style}} to {high:{sign}{style}}" if math.isfinite(low) else ""
    return f"{value:{sign}{style}}", interval


def _contenders(results: xr.Dataset) -> xr.DataArray:
    means = estimate(results, results["final_regret"])["value"]
    return means.where(np.isfinite(means) & ~results["hindsight"])


def _outcome(point: xr.Dataset) -> str:
    ranked = _contenders(point).to_series().dropna().sort_values(kind="stable").index.tolist()
    if not ranked:
        return "no deployable predictor has a finite regret, so nothing won."
    if len(ranked) == 1:
        return f"{ranked[0]} is the only deployable predictor with a finite regret."
    if point.sizes["run"] == 1:
        return f"{ranked[0]} had the least regret, but one run cannot show a winner."
    # Medians can rank two predictors one way alone and the other way paired, and pairing decides.
    leader = ranked[0]
    for name in ranked[1:]:
        leader = name if compare(point, name, leader)["high"] < 0 else leader
    level = [
        name for name in ranked if name != leader and not compare(point, leader, name)["high"] < 0
    ]
    if level:
        return f"nothing clearly won: {leader} cannot be told apart from {', '.join(level)}."
    return f"{leader} won: it has the least regret of the deployable predictors."


def _where(places: list[str], points: int) -> str:
    if len(places) == points:
        return "At every grid point, " if points > 1 else "In this study, "
    if len(places) > _MOST_POINTS_NAMED:
        return f"At {len(places)} of {points} grid points (see summary.csv), "
    return f"At {' and at '.join(places)}, "


def _swarm_at_its_best(results: xr.Dataset) -> Iterator[str]:
    """The swarm's best rule where it gains most on the base, beside the best baseline there."""
    means = _contenders(results)
    base = means.sel(predictor="base", drop=True)
    shares = (means.where(means["role"] == "synthesis") - base) / abs(base)
    if not np.isfinite(shares).any():
        return
    index = dict(
        zip(shares.dims, np.unravel_index(np.nanargmin(shares.values), shares.shape), strict=True)
    )
    rule = results["predictor"][index.pop("predictor")].item()
    point, there = results.isel(index), means.isel(index)
    rivals = ["base"]
    if (baselines := there.where(there["role"] == "baseline")).notnull().any():
        rivals.append(str(baselines.to_series().idxmin()))
    place = point_name({str(axis): point[axis].item() for axis in index})
    where = f", at its best point in hindsight ({place})," if results["win_rate"].size > 1 else ""
    gaps = ", and ".join(_against(point, rule, rival) for rival in rivals)
    yield f"The swarm's {rule}{where} has {gaps}."


def _against(point: xr.Dataset, name: str, rival: str) -> str:
    gap = compare(point, name, rival)
    value, low, high = (float(gap[end]) for end in ("difference", "low", "high"))
    if low <= 0 <= high:
        return f"about the same regret as {rival}"
    size, interval = _estimate(abs(value), min(abs(low), abs(high)), max(abs(low), abs(high)))
    reach = f" (95% interval {interval})" if interval else ""
    return f"{size} {'less' if value < 0 else 'more'} regret than {rival}{reach}"
