"""The files that are drawn from a study's results: the table, the figures and the page."""

import base64
import functools
import io
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jinja2
import pandas as pd
import pyarrow as pa
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pyarrow import csv

from driftswarm.core.errors import StudyError
from driftswarm.report import plot, wording
from driftswarm.report.labels import in_words
from driftswarm.report.latex import latex
from driftswarm.report.lines import say
from driftswarm.report.style import FIGURE_SIZE
from driftswarm.report.verdict import verdict
from driftswarm.study.results.comparison import summary

PAGE, TABLE, LATEX = "report.html", "summary.csv", "summary.tex"
TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("driftswarm", "report"), autoescape=True)
_BANDS = " Bands and bars are 95% intervals."
FORMATS: dict[str, dict[str, Any]] = {
    "png": {"dpi": 200},
    "pdf": {"metadata": {"CreationDate": None}},  # so that redrawing gives the same bytes
}


class Chart(NamedTuple):
    """One figure of the report."""

    name: str
    caption: str
    draw: Callable[..., Any]


def charts(described: Mapping[str, Any]) -> list[Chart]:
    """The figures of a study, given its description or its results' attributes."""
    study = json.loads(described["study"])
    leaders = {path: group[0] for group in study.get("together", ()) for path in group}
    axes = list(dict.fromkeys(leaders.get(path, path) for path in study["sweep"]))
    quantities = ["time"] * ("hindsight" not in described.get("comparator", ""))
    quantities += ["steps"] * ("steps" in study["sweep"])
    quantities += ["path_length"] * any(p.startswith("environment.drift.") for p in study["sweep"])
    scalings = (
        Chart(
            f"scaling-{name}",
            f"Regret against {in_words(name)}, on log axes, with fitted exponents.{_BANDS}",
            functools.partial(_scaling, against=name),
        )
        for name in quantities
    )
    swarms = json.dumps([study["swarm"], study["sweep"].get("swarm")])
    steered = "swarm.controller" in axes or re.search(r'"controller": \{"kind": "(?!none)', swarms)
    paths = [Chart("controller", f"The controller's path.{_BANDS}", plot.controller)]
    maps = [Chart("heatmap", "Final regret over the first two axes.", plot.heatmap)]
    sweeps = (
        Chart(
            f"sweep-{n}",
            f"Final regret against {in_words(axis)}.{_BANDS}",
            functools.partial(plot.sweep, axis=axis),
        )
        for n, axis in enumerate(axes, 1)
    )
    return [
        *(maps if len(axes) > 1 else []),
        *sweeps,
        Chart("regret", f"Regret over time.{_BANDS}", plot.regret),
        *scalings,
        Chart(
            "recovery", f"Recovery after a change point, which is round 0.{_BANDS}", plot.recovery
        ),
        *(paths if steered else []),
    ]


def _scaling(results: xr.Dataset, ax: Axes, against: str) -> None:
    try:
        plot.scaling(results, against, ax=ax)
    except StudyError as error:
        say(ax, str(error))


def file_names(described: Mapping[str, Any]) -> list[str]:
    """The names that `render` will use."""
    return [
        TABLE,
        LATEX,
        PAGE,
        *(f"{chart.name}.{form}" for chart in charts(described) for form in FORMATS),
    ]


def render(results: xr.Dataset) -> dict[str, bytes]:
    """Each file's name and content."""
    files, figures = {TABLE: as_csv(summary(results)), LATEX: f"{latex(results)}\n".encode()}, []
    for chart in charts(results.attrs):
        figure = Figure(figsize=FIGURE_SIZE, layout="constrained")
        chart.draw(results, ax=figure.add_subplot())
        figures.append((chart.caption, save_figure(figure, chart.name, files)))

    page = TEMPLATES.get_template("page.html").render(
        headline=wording.headline(results),
        verdict=verdict(results),
        columns=wording.columns(results),
        sections=wording.sections(results),
        hindsight_note=wording.footnote(results),
        figures=figures,
        study=json.dumps(json.loads(results.attrs["study"]), indent=2, ensure_ascii=False),
        attrs=results.attrs,
    )
    return files | {PAGE: page.encode()}


def save_figure(figure: Figure, name: str, files: dict[str, bytes]) -> str:
    """Add the figure to `files` in each format, and return its PNG in base 64, for a page."""
    for form, options in FORMATS.items():
        buffer = io.BytesIO()
        figure.savefig(buffer, format=form, **options)
        files[f"{name}.{form}"] = buffer.getvalue()
    return base64.b64encode(files[f"{name}.png"]).decode()


def as_csv(table: pd.DataFrame, is_long: bool = False) -> bytes:
    """The table, with an apostrophe before any text that a spreadsheet would run as a formula."""
    formula, buffer = (r"^(\s*[=+\-@])", r"'\1"), io.BytesIO()
    text = table.select_dtypes(exclude=["number", "bool"]).replace(*formula, regex=True)
    header = [re.sub(*formula, name) for name in table.columns]
    table = table.assign(**dict(text))
    table[: 0 if is_long else None].to_csv(buffer, header=header, index=False, lineterminator="\n")
    if is_long:  # Arrow writes rows ten times as fast. It quotes all text, and writes 1.0 as 1.
        spelt = table.assign(**dict(table.select_dtypes(exclude="number").astype("string")))
        rows = pa.Table.from_pandas(spelt, preserve_index=False)
        csv.write_csv(rows, buffer, csv.WriteOptions(include_header=False))
    return buffer.getvalue()
