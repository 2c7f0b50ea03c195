"""The files that are drawn from the suite's results."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colors
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from driftswarm.report.files import TEMPLATES, as_csv, save_figure
from driftswarm.report.labels import capitalised, spaced
from driftswarm.report.latex import cell, escaped, tabular
from driftswarm.report.style import axes_for, literal

_DARKEST, _MANY = 4.0, 9
_MOST_COLUMNS = 6


def draw(results: xr.Dataset, ax: Axes | None) -> Axes:
    """A cell for each world and predictor."""
    values, ax = results["relative"].values, axes_for(ax, _size(results))
    norm = colors.LogNorm(1, _DARKEST)
    image = ax.imshow(
        np.ma.masked_invalid(values.clip(1, 2 * _DARKEST)), "Blues", norm, aspect="auto"
    )
    size = "x-small" if values.shape[1] > _MANY else "medium"
    for (row, column), value in np.ndenumerate(values):
        text = "–" if np.isnan(value) else "∞" if np.isinf(value) else _short(value)
        style = {"color": "white" if value > 2.3 else "black", "fontsize": size}
        weight = "bold" if results["rank"].values[row, column] == 1 else "normal"
        ax.text(column, row, text, style, ha="center", va="center", fontweight=weight)
    names = [literal(spaced(name)) for name in results["predictor"].values]
    ax.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
    for label, is_yours in zip(ax.get_xticklabels(), results["yours"].values, strict=True):
        label.set_fontweight("bold" if is_yours else "normal")
    ax.set_yticks(range(len(values)), [capitalised(spaced(w)) for w in results["world"].values])
    bar = ax.figure.colorbar(image, ax=ax, extend="max", label="Regret over the best in the world")
    bar.set_ticks([1, 1.5, 2, 3, 4], labels=["1", "1.5", "2", "3", "4"])
    bar.minorticks_off()
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    return ax


def _size(results: xr.Dataset) -> tuple[float, float]:
    width, height = 3 + 0.7 * results.sizes["predictor"], 1.4 + 0.3 * results.sizes["world"]
    return min(max(width, 5), 8.4), max(height, 3)


def _short(value: float) -> str:
    return f"{value:.2f}" if value < 10 else f"{value:.0f}" if value < 1000 else ">999"


def as_latex(results: xr.Dataset) -> str:
    """A row for each world, and a column for each predictor."""
    columns = []
    for name in results["predictor"].values:
        own = results.sel(predictor=name)
        ends = (own[each].values for each in ("relative", "relative_low", "relative_high", "rank"))
        cells = [
            "--" if np.isnan(rank) else r"\textbf{1}" if rank == 1 else cell(found, is_best=False)
            for *found, rank in zip(*ends, strict=True)
        ]
        columns.append([escaped(spaced(name)), *cells])
    worlds = [capitalised(spaced(world)) for world in results["world"].values]
    return tabular(["World", *worlds], columns, 1, _MOST_COLUMNS)


def render(
    results: xr.Dataset,
    table: pd.DataFrame,
    headline: str,
    tables: Mapping[str, pd.DataFrame],
    verdict: Sequence[str],
) -> dict[str, bytes]:
    """Each file's name and content."""
    files = {"scorecard.csv": as_csv(table), "scorecard.tex": f"{as_latex(results)}\n".encode()}
    figure = Figure(figsize=_size(results), layout="constrained")
    draw(results, figure.add_subplot())
    caption = "Regret over the best in each world. A dash means that the predictor does not apply."
    figures = [(caption, save_figure(figure, "scorecard", files))]
    page = TEMPLATES.get_template("scorecard.html").render(
        headline=headline, verdict=verdict, figures=figures, tables=tables
    )
    return files | {"scorecard.html": page.encode()}
