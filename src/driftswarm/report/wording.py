"""The summary table in words."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import xarray as xr

from driftswarm.study.results.comparison import comparisons_with_reference, summary
from driftswarm.study.results.control_variates import uses_controls
from driftswarm.study.results.dataset import has_mean, reference_of, sweep_axes

MOST_POINTS_SHOWN = 24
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
    caveat = _how_averaged(results) if has_mean(results) else _NO_MEAN
    return (
        f"{_REGRETS.get(kind, 'Regret')} after round {steps:,}: {source}. Lower is better. "
        f"Differences from {reference_of(results)} are paired run by run, and their intervals are "
        f"widened so that all {comparisons_with_reference(results):,} hold together.{caveat}"
    )


def _how_averaged(results: xr.Dataset) -> str:
    used = uses_controls(results)
    if not used.any():
        return " Means are plain, with no control variates."
    where = (
        "" if used.all() else f" at {int(used.sum())} of {used.size} grid points (see summary.csv)"
    )
    return f" Means use control variates{where}."


def columns(results: xr.Dataset) -> tuple[str, ...]:
    """The headings of the table."""
    minus = f"minus {reference_of(results)}"
    return "predictor", "regret", "95% interval", minus, "95% interval", "note"


def footnote(results: xr.Dataset) -> str:
    """What hindsight and the win rate are, if the table shows them."""
    notes = {
        "Hindsight uses knowledge that no deployed predictor has, so it never wins.": bool(
            results["hindsight"].any()
        ),
        "The win rate is the share of change points at which some mutant had less risk than the "
        "base.": "win_rate" in results,
    }
    return " ".join(note for note, is_shown in notes.items() if is_shown)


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
        if "win_rate" in point and math.isfinite(win_rate := point["win_rate"].iloc[0]):
            parts.append(f"win rate {win_rate:.1%} (hindsight)")
        found.append(Section("; ".join(parts), [row for row in own if row not in shared]))
    if len(points) > MOST_POINTS_SHOWN:
        found.append(
            Section(f"{len(points) - MOST_POINTS_SHOWN} more points are in summary.csv", [])
        )
    return found


def point_name(point: Mapping[str, Any]) -> str:
    """A grid point, as its paths and values."""
    return ", ".join(f"{path} = {value_name(value)}" for path, value in point.items())


def value_name(value: Any, digits: int = 6) -> str:
    """A value on an axis."""
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def _row(record: Mapping[Any, Any]) -> tuple[str, ...]:
    notes = [] if record["deployable"] else ["hindsight"]
    notes += [f"{record['diverged']:,} diverged"] if record["diverged"] else []
    if record["statistic"] == "median" and not record["diverged"]:
        centiles = ", ".join(f"{record[f'regret_q{percent}']:.4g}" for percent in (25, 75, 95))
        notes.append(f"25th, 75th and 95th centiles {centiles}")
    cells = [record["predictor"]]
    for name, sign in (("regret", ""), (f"minus_{record['reference']}", "+")):
        value, low, high = (record[name + suffix] for suffix in ("", "_low", "_high"))
        blank = sign and record["predictor"] == record["reference"]
        cells += ("", "") if blank else with_interval(value, low, high, sign)
    return (*cells, ", ".join(notes))


def with_interval(value: float, low: float, high: float, sign: str = "") -> tuple[str, str]:
    """A value and its interval, with as many digits as the interval supports."""
    if not math.isfinite(value):
        return "none", ""
    style = ".4g"
    if high > low and 1e-3 < max(abs(low), abs(high)) < 1e7:
        style = f".{min(6, max(0, 1 - math.floor(math.log10(high - low))))}f"
    interval = f"{low:{sign}{style}} to {high:{sign}{style}}" if math.isfinite(low) else ""
    return f"{value:{sign}{style}}", interval
