"""The claims of `verify`, as a table, figures and a page."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from driftswarm.report.files import TEMPLATES, save_figure
from driftswarm.report.style import COLOURS
from driftswarm.theory.claims import FALSE_ALARM_PER_CHECK, STANDARD_ERRORS, Check, Claim, Panel

PAGE = "claims.html"
COLUMNS = ("check", "measured", "exact", "result")
_STYLES: dict[str, dict[str, Any]] = {
    "measured": {},
    "hindsight": {"linestyle": "--"},
    "exact": {"linestyle": ":", "linewidth": 3},
    "points": {"linestyle": "none", "marker": ".", "markersize": 3, "alpha": 0.5},
    "star": {"linestyle": "none", "marker": "*", "markersize": 11, "color": "black"},
    "ring": {
        "linestyle": "none",
        "marker": "o",
        "fillstyle": "none",
        "markersize": 9,
        "color": "black",
    },
}


def figure(claim: Claim) -> Figure:
    """The claim's figure."""
    columns = min(len(claim.panels), 2)
    rows = math.ceil(len(claim.panels) / columns)
    drawn = Figure(figsize=(5.0 + 2.2 * columns, 1.2 + 3 * rows), layout="constrained")
    for index, panel in enumerate(claim.panels, 1):
        ax = drawn.add_subplot(rows, columns, index)
        _draw(ax, panel)
        if index % columns == 0:
            ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    drawn.suptitle(claim.name, x=0.01, ha="left")
    return drawn


def as_text(claims: Sequence[Claim]) -> str:
    """A row for each claim, with its statement and checks beneath."""
    rows = [COLUMNS, *(_cells(check) for claim in claims for check in claim.checks)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        return "    " + "  ".join(map(str.ljust, cells, widths)).rstrip()

    lines = [line(COLUMNS)]
    for claim in claims:
        heading = f"{claim.name} {_result(claim.holds)}: {claim.statement}"
        lines += [heading, *(line(_cells(check)) for check in claim.checks)]
        lines += textwrap.wrap(claim.remark, 100, initial_indent="    ", subsequent_indent="    ")
    return "\n".join([*lines, "", textwrap.fill(_method(claims), 100)])


def render(claims: Sequence[Claim]) -> dict[str, bytes]:
    """The page and each figure, by file name."""
    files: dict[str, bytes] = {}
    parts = [
        {
            "claim": claim,
            "result": _result(claim.holds),
            "rows": [_cells(check) for check in claim.checks],
            "image": save_figure(figure(claim), claim.name.lower().replace(" ", "-"), files),
        }
        for claim in claims
    ]
    page = TEMPLATES.get_template("claims.html").render(
        parts=parts, columns=COLUMNS, method=_method(claims)
    )
    return files | {PAGE: page.encode()}


def _method(claims: Sequence[Claim]) -> str:
    checks = sum(len(claim.checks) for claim in claims)
    return (
        f"{sum(claim.holds for claim in claims)} of {len(claims)} claims hold. Intervals reach "
        f"{STANDARD_ERRORS:g} standard errors, so over {checks} checks a false alarm comes at "
        f"about {checks * FALSE_ALARM_PER_CHECK:.1%} of seeds."
    )


def _result(holds: bool) -> str:
    return "holds" if holds else "FAILS"


def _cells(check: Check) -> tuple[str, ...]:
    measured = f"{check.measured:.4g} ± {check.reach:.2g}"
    return check.what, measured, f"{check.relation} {check.exact:.4g}", _result(check.holds)


def _draw(ax: Axes, panel: Panel) -> None:
    for series in panel.series:
        x, y, reach = (np.asarray(values, float) for values in (series.x, series.y, series.reach))
        style: dict[str, Any] = {"color": COLOURS[series.group % len(COLOURS)]} | _STYLES[
            series.style
        ]
        ax.plot(x, y, label=series.label, **style)
        if reach.any():
            ax.fill_between(x, y - reach, y + reach, color=style["color"], alpha=0.2, linewidth=0)
    ax.set(xlabel=panel.x_label, ylabel=panel.y_label, xscale=panel.x_scale, yscale=panel.y_scale)
    ax.set_ylim(panel.y_limits)
    ax.set_title(panel.title, loc="left", fontsize="medium")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25, linewidth=0.5)
