"""What the figures of a study share: a line and a band for each predictor, at one grid point."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from driftswarm.report.labels import point_in_words, spaced
from driftswarm.report.style import colours_for, literal, plain_ticks, tidy
from driftswarm.report.verdict import featured_point
from driftswarm.study.results.dataset import with_predictors
from driftswarm.study.results.estimates import critical_value

WIDE_RANGE = 20  # values that span more than this factor get a logarithmic axis
_MEMBER_COLOURS = {"base": "#000000", "mean_member": "#AAAAAA", "best_member": "#666666"}


class Band(NamedTuple):
    """An estimate and its interval."""

    value: xr.DataArray
    low: xr.DataArray
    high: xr.DataArray

    @staticmethod
    def of(results: xr.Dataset, name: str) -> "Band":
        """That of a variable which has a standard error."""
        reach = critical_value(results.sizes["run"]) * results[f"{name}_se"]
        return Band(results[name], results[name] - reach, results[name] + reach)


def at_featured(results: xr.Dataset, but: Sequence[str] = ()) -> xr.Dataset:
    """The point that the verdict quotes, on every axis `but` some."""
    results = with_predictors(results)
    return results.isel({axis: n for axis, n in featured_point(results).items() if axis not in but})


def colours_of(results: xr.Dataset) -> dict[str, Any]:
    """Each predictor's colour."""
    others = [name for name in results["predictor"].values.tolist() if name not in _MEMBER_COLOURS]
    return dict(zip(others, colours_for(len(others)), strict=True)) | _MEMBER_COLOURS


def draw(
    ax: Axes,
    results: xr.Dataset,
    x: Any,
    band: Band,
    *,
    marker: str | None = None,
    joined: bool = True,
    remarks: Mapping[str, str] | None = None,
    logarithmic: bool = False,
) -> None:
    """Draw each predictor's `band` against `x`, with any of its `remarks` in the legend."""
    lines, labels, colours = [], [], colours_of(results)
    names = results["predictor"].values.tolist()
    for place, name in enumerate(names):
        mean, low, high = (end.where(np.isfinite(end)).sel(predictor=name).values for end in band)
        hindsight = results["hindsight"].sel(predictor=name).values
        style: dict[str, Any] = {"color": colours[name], "linewidth": 1.6, "markersize": 4}
        style |= {"marker": marker or ("o" if len(x) == 1 else None)}
        style |= {"linestyle": "--", "markerfacecolor": "white"} if hindsight.any() else {}
        if joined and len(x) > 1:
            ax.fill_between(x, low, high, color=colours[name], alpha=0.2, linewidth=0)
            lines += ax.plot(x, mean, **style)
        else:
            style["linestyle"] = "none"
            dodged = x + (0 if joined else 0.5 * ((place + 0.5) / len(names) - 0.5))
            ax.vlines(dodged, low, high, color=colours[name])
            lines += ax.plot(dodged, mean, **style)
        mark = " (hindsight)" if hindsight.all() else " (hindsight at some)" * int(hindsight.any())
        mark += ", diverged" if results["diverged"].sel(predictor=name).any() else ""
        lines[-1].set_label(literal(name) + mark)
        labels.append(literal(spaced(name)) + mark + (remarks or {}).get(name, ""))
    _scale_y(ax, band.value, logarithmic)
    for place, line in enumerate(lines):
        labels[place] += ", off the scale" * bool(
            np.greater(line.get_ydata(), ax.get_ylim()[1]).all()
        )
    size = "small" if remarks else None
    ax.legend(
        lines, labels, frameon=False, fontsize=size, loc="center left", bbox_to_anchor=(1, 0.5)
    )
    tidy(ax, held(results))


def held(results: xr.Dataset) -> str:
    """The title that says at which point the other axes are held."""
    swept = json.loads(results.attrs["study"])["sweep"]
    point = {p: results[p].item() for p in swept if p in results.coords and not results[p].ndim}
    return literal(textwrap.fill(point_in_words(point), 70))


def say(ax: Axes, reason: str) -> Axes:
    """Give the `reason` why there is nothing to draw."""
    text = literal(textwrap.fill(reason, 70))
    ax.text(0.5, 0.5, text, ha="center", va="center", transform=ax.transAxes)
    ax.set_axis_off()
    return ax


def _scale_y(ax: Axes, values: xr.DataArray, logarithmic: bool) -> None:
    """The mean member may be far worse than all the rest, so it has no say in the scale."""
    if values.sizes["predictor"] > 1:
        values = values.where(values["predictor"] != "mean_member")
    shown = values.values[np.isfinite(values.values) & ((values.values > 0) | (not logarithmic))]
    if not len(shown):
        return
    least, most = shown.min(), shown.max()
    if logarithmic or (least > 0 and most >= WIDE_RANGE * least):
        ax.set_yscale("log")
        ax.set_ylim(least / 1.5, most * 1.4)
        plain_ticks(ax.yaxis)
        return
    room = 0.15 * (max(most, 0) - min(least, 0))
    if "mean_member" in values["predictor"] and room:
        ax.set_ylim(min(least - room, 0), min(most + room, ax.get_ylim()[1]))
    if least >= 0:
        ax.set_ylim(bottom=0)
