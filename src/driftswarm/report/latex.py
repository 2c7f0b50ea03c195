"""Tables for a paper."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from driftswarm.report.labels import capitalised, in_words, spaced, value_name
from driftswarm.report.wording import with_interval
from driftswarm.study.results.comparison import estimate
from driftswarm.study.results.dataset import followers, has_mean, sweep_axes, with_predictors

_MOST_COLUMNS = 4
_ENDS = ("value", "low", "high")
_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)


def latex(results: xr.Dataset) -> str:
    r"""Write final regret as a LaTeX table, with the best deployable predictor in bold.

    Each cell has the mean and the reach of its 95% interval, or where regret has no mean the median
    and its interval. Hindsight is marked, and never bold. A column is a grid point, and a sweep of
    many points goes on in further blocks of rows.

    Args:
        results: What `run` returned, or a selection from it.

    Returns:
        A `tabular`, which needs the package booktabs. A study's folder has it as `summary.tex`.

    Examples:
        >>> import driftswarm as ds
        >>> world = ds.Recorded(x=[[1.0]] * 3, y=[1.0] * 3)
        >>> rivals = {"slow": ds.Optax(learning_rate=0.25), "fast": ds.Optax(learning_rate=0.5)}
        >>> simulation = ds.Simulation(environment=world, learner=None, baselines=rivals)
        >>> print(ds.latex(ds.run(ds.Study(simulation=simulation))))
        \begin{tabular}{lr}
        \toprule
        Predictor & Regret \\
        \midrule
        slow & 1.312 \\
        fast & \textbf{1} \\
        \bottomrule
        \end{tabular}
    """
    results = with_predictors(results)
    found, axes = estimate(results, results["final_regret"]), sweep_axes(results)
    columns, paths = [], [*axes, *followers(results)]
    for place in np.ndindex(*(results.sizes[axis] for axis in axes)):
        point = dict(zip(axes, place, strict=True))
        own, hindsight = found.isel(point), results["hindsight"].isel(point).values
        values = np.where(hindsight | np.isnan(own["value"].values), np.inf, own["value"].values)
        ends = zip(*(own[name].values for name in _ENDS), strict=True)
        cells = [
            cell(each, is_best=value == values.min() < np.inf, is_symmetric=has_mean(results))
            for value, each in zip(values, ends, strict=True)
        ]
        there = results.coords.to_dataset().isel(point)
        heads = [escaped(value_name(there[path].item(), 4)) for path in paths]
        columns.append([*(heads or ["Regret"]), *cells])
    marks = np.where(results["hindsight"].any(axes), " (hindsight)", "")
    names = [
        spaced(name) + mark for name, mark in zip(results["predictor"].values, marks, strict=True)
    ]
    heads = [capitalised(in_words(path)) for path in paths] or ["Predictor"]
    return tabular([*map(escaped, (*heads, *names))], columns, len(heads), _MOST_COLUMNS)


def tabular(labels: Sequence[str], columns: Sequence[Sequence[str]], heads: int, most: int) -> str:
    """Columns beside their `labels`, at `most` so many to a block, each with rows of `heads`."""
    width = math.ceil(len(columns) / math.ceil(len(columns) / most))
    lines = [f"\\begin{{tabular}}{{l{'r' * width}}}"]
    for first in range(0, len(columns), width):
        block = itertools.zip_longest(labels, *columns[first : first + width])
        rows = [" & ".join(row) + r" \\" for row in block]
        lines += [r"\toprule", *rows[:heads], r"\midrule", *rows[heads:]]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def cell(ends: Sequence[float], is_best: bool, is_symmetric: bool = True) -> str:
    """An estimate, from its value and the low and high ends of its interval."""
    value, low, high = ends
    if not math.isfinite(value):
        return "diverged"
    text, interval = with_interval(value, low, high)
    if interval and is_symmetric:
        reach, decimals = (high - low) / 2, len(text.partition(".")[2])
        text += f" $\\pm$ {reach:.2g}" if "e" in text else f" $\\pm$ {reach:.{decimals}f}"
    elif interval:
        text += f" ({interval})"
    text = text.replace("-", "$-$")
    return f"\\textbf{{{text}}}" if is_best else text


def escaped(text: str) -> str:
    """A user's text, which must never be read as a command."""
    return text.translate(_ESCAPES)
