"""The summary table in words."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from driftswarm.report.labels import point_name
from driftswarm.study.results.choices import CHOSEN
from driftswarm.study.results.comparison import summary
from driftswarm.study.results.control_variates import uses_controls
from driftswarm.study.results.dataset import followers, has_mean, reference_of, steps_of, sweep_axes

MOST_POINTS_SHOWN = 24
HINDSIGHT = "Hindsight uses knowledge that no deployed predictor has, so it never wins."
_NO_MEAN = " Jumps have infinite variance, so a mean need not exist; differences are medians too."
_REGRETS = {
    "static": "Static regret, on observed losses,",
    "interval": "Worst regret over intervals",
}
_COMPARATORS = {
    "hindsight": "the best fixed parameters in hindsight",
    "first_truth": "the first round's truth",
    "given": "the given comparator",
}


class Section(NamedTuple):
    """The rows of the summary table at one grid point, or those that are the same at all."""

    title: str
    rows: list[tuple[str, ...]]


def headline(results: xr.Dataset) -> str:
    """What the table shows."""
    steps, runs = steps_of(results), results.sizes["run"]
    when = f"after round {steps[0]:,}" if len(steps) == 1 else "after the last round"
    source = f"the {results.attrs['statistic']} of {runs:,} runs" if runs > 1 else "one run"
    how, caveat = (_how_averaged(results), "") if has_mean(results) else ("", _NO_MEAN)
    return (
        f"{regret_name(results)} {when}: {source}{how}. Lower is better. Differences from "
        f"{reference_of(results)} are paired, and their intervals all hold together.{caveat}"
    )


def regret_name(results: xr.Dataset) -> str:
    """The kind of regret, and what it is measured against."""
    if comparators := results.attrs.get("comparator"):
        against = " or ".join(_COMPARATORS[each] for each in comparators.split(" or "))
        return f"Static regret, against {against},"
    return _REGRETS.get(json.loads(results.attrs["study"])["regret"]["kind"], "Regret")


def _how_averaged(results: xr.Dataset) -> str:
    used = uses_controls(results)
    if not used.any():
        return ", with no control variates"
    where = "" if used.all() else f" at {int(used.sum())} of {used.size} grid points"
    return f", with control variates{where}"


def columns(results: xr.Dataset) -> tuple[str, ...]:
    """The headings of the table."""
    minus, scores = f"minus {reference_of(results)}", results.indexes.get("score", ())
    return "predictor", "regret", "95% interval", minus, "95% interval", *scores, "note"


def footnote(results: xr.Dataset) -> str:
    """What hindsight and the win rate are, if the table shows them."""
    notes = {
        HINDSIGHT: bool(results["hindsight"].any()),
        "The win rate is the share of change points at which some mutant had less risk than the "
        "base.": "win_rate" in results,
    }
    return " ".join(note for note, is_shown in notes.items() if is_shown)


def sections(results: xr.Dataset, only: int | None = None) -> list[Section]:
    """The summary table, with each predictor that no axis affects shown once; or `only` a point."""
    axes, table = sweep_axes(results), summary(results)
    size, places = results.sizes["predictor"], np.ndindex(*(results.sizes[axis] for axis in axes))
    wanted = range(MOST_POINTS_SHOWN) if only is None else [only]
    titles, rows = [], []
    for number, place in enumerate(places):
        if number in wanted:
            point = table.iloc[number * size : (number + 1) * size]
            paths = [*axes, *followers(results)]
            parts = [point_name({path: point[path].iloc[0] for path in paths})] if axes else []
            if "win_rate" in point and math.isfinite(win_rate := point["win_rate"].iloc[0]):
                parts.append(f"win rate {win_rate:.1%} (hindsight)")
            titles.append("; ".join(parts))
            there = results.isel(dict(zip(axes, place, strict=True)))
            rows.append([_row(record, there) for record in point.to_dict("records")])
    left = len(table) // size - len(rows)
    is_whole = len(rows) > 1 and not left
    shared = [row for row in rows[0] if is_whole and all(row in other for other in rows)]
    found = [Section("At every grid point", shared)] if shared else []
    found += [
        Section(title, [row for row in own if row not in shared])
        for title, own in zip(titles, rows, strict=True)
    ]
    return found + [Section(f"{left:,} more grid point(s) are in summary.csv", [])] * bool(left)


def chosen_settings(point: xr.Dataset, name: str) -> str:
    """What was chosen for one predictor at one grid point."""
    role = point["role"].sel(predictor=name) if "predictor" in point.dims else point["role"]
    owners = {"baseline": [f"baselines.{name}"], "synthesis": [f"synthesis.{name}", "swarm"]}
    found = []
    for owner in ["learner"] if name == "base" else owners.get(role.item(), []):
        for path in point.indexes.get("setting", ()):
            if f"{path}.".startswith(f"{owner}."):
                number, label, edge = (point[n].sel(setting=path).item() for n in CHOSEN)
                label = label if math.isnan(number) or number.is_integer() else f"{number:.4g}"
                setting = f"{path.removeprefix(f'{owner}.')} = " if path != owner else ""
                found.append(f"{setting}{label}{' (edge)' * edge}")
    return ", ".join(found)


def _row(record: Mapping[Any, Any], point: xr.Dataset) -> tuple[str, ...]:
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
    for score in point.indexes.get("score", ()):
        ends = (record[f"score_{score}{suffix}"] for suffix in ("", "_low", "_high"))
        cells.append(with_interval(*ends)[0])
    notes += ["yours"] if "yours" in point.coords and point["yours"].sel(predictor=cells[0]) else []
    return (*cells, ", ".join(filter(None, [*notes, chosen_settings(point, cells[0])])))


def with_interval(value: float, low: float, high: float, sign: str = "") -> tuple[str, str]:
    """A value and its interval, with as many digits as the interval supports."""
    if not math.isfinite(value):
        return "none", ""
    style = ".4g"
    if high > low and 1e-3 < max(abs(low), abs(high)) < 1e7:
        style = f".{min(6, max(0, 1 - math.floor(math.log10(high - low))))}f"
    interval = f"{low:{sign}{style}} to {high:{sign}{style}}" if math.isfinite(low) else ""
    return f"{value:{sign}{style}}", interval
