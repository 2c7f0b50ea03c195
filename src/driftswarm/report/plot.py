"""The report's figures, each drawn on the caller's own axes if given.

`regret`, `sweep`, `scaling`, `heatmap`, `recovery` and `controller` draw the results of a study.
`loss`, `advantage`, `coefficients`, `intervals` and `coverage` draw a replay.

An axis that a figure does not span is held at the point that the verdict quotes, which is where the
swarm is at its best, or with no swarm the middle. To see another point, select it first:
`plot.regret(results.sel({"swarm.size": 64}))`. Bands are 95% intervals of the mean, or of the
median where regret has no mean. Hindsight is dashed and labelled. The scale is set without
`mean_member`, which may run off it.

Examples:
    >>> from matplotlib.figure import Figure
    >>> import driftswarm as ds
    >>> rivals = {"slow": ds.Optax(learning_rate=0.001), "fast": ds.Optax(learning_rate=0.1)}
    >>> simulation = ds.Simulation(learner=None, baselines=rivals)
    >>> axes = {"environment.noise": [0.1, 0.3], "environment.drift.rate": [0.1, 0.2]}
    >>> results = ds.run(ds.Study(simulation=simulation, steps=20, runs=8, sweep=axes))
    >>> point = results.sel({"environment.noise": 0.3, "environment.drift.rate": 0.2})
    >>> ax = ds.plot.regret(point, ax=Figure().add_subplot())
    >>> len(ax.lines), int(ax.lines[0].get_xdata()[-1])  # two predictors, up to round 20
    (2, 20)
"""

import textwrap
from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from driftswarm.core.errors import StudyError, bad_value, suggest
from driftswarm.report.labels import capitalised, in_words, spaced, value_name
from driftswarm.report.lines import WIDE_RANGE, Band, at_featured, draw, held, say
from driftswarm.report.scaling import scaling
from driftswarm.report.stream_figures import advantage, coefficients, coverage, intervals, loss
from driftswarm.report.style import COLOURS, axes_for, literal, tidy
from driftswarm.study.results.comparison import estimate
from driftswarm.study.results.dataset import followers, has_mean, steps_of, sweep_axes

__all__ = [
    "advantage",
    "coefficients",
    "controller",
    "coverage",
    "heatmap",
    "intervals",
    "loss",
    "recovery",
    "regret",
    "scaling",
    "sweep",
]

_AXIS_CHARACTERS = 52
_MOST_TICKS = 10
_ROUNDING = 1e-4  # separate programs may round a predictor that no axis affects apart by this share


def regret(results: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Draw each predictor's cumulative regret over time, with its 95% interval.

    A sweep is shown at the point that the verdict quotes. Both scales turn logarithmic if regret
    spans a wide range, so regret that grows in proportion to time is always a straight line.

    Args:
        results: What `run` returned, or a selection from it.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> import driftswarm as ds
        >>> rivals = {"slow": ds.Optax(learning_rate=0.001), "fast": ds.Optax(learning_rate=0.1)}
        >>> simulation = ds.Simulation(learner=None, baselines=rivals)
        >>> axes = {"environment.noise": [0.1, 0.3], "environment.drift.rate": [0.1, 0.2]}
        >>> results = ds.run(ds.Study(simulation=simulation, steps=20, runs=8, sweep=axes))
        >>> ax = ds.plot.regret(results, ax=Figure().add_subplot())
        >>> [line.get_label() for line in ax.lines], ax.get_ylabel()
        (['slow', 'fast'], 'Mean cumulative regret')
    """
    point, ax = at_featured(results), axes_for(ax)
    if "steps" in point.coords:  # other points have other times
        point = point.isel(time=point["regret"].notnull().any("predictor").values)
    if has_mean(point):
        band = Band.of(point, "regret")
    else:
        band = Band(*(point[f"regret_median{end}"] for end in ("", "_low", "_high")))
    draw(ax, point, point["time"].values, band)
    ax.set_xscale(ax.get_yscale())  # on either pair of scales, linear regret is a straight line
    ax.set(xlabel="Round", ylabel=f"{point.attrs['statistic'].title()} cumulative regret")
    return ax


def sweep(results: xr.Dataset, axis: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw each predictor's final regret against one swept axis, with its 95% interval.

    Any other axis is held at the point that the verdict quotes.

    Args:
        results: What `run` returned, or a selection from it.
        axis: The swept path to draw along, by default the first.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes that were drawn on.

    Raises:
        StudyError: The results have no sweep, or do not sweep `axis`.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> import driftswarm as ds
        >>> rivals = {"slow": ds.Optax(learning_rate=0.001), "fast": ds.Optax(learning_rate=0.1)}
        >>> simulation = ds.Simulation(learner=None, baselines=rivals)
        >>> axes = {"environment.noise": [0.1, 0.3], "environment.drift.rate": [0.1, 0.2]}
        >>> results = ds.run(ds.Study(simulation=simulation, steps=20, runs=8, sweep=axes))
        >>> ax = ds.plot.sweep(results, "environment.noise", ax=Figure().add_subplot())
        >>> ax.get_xlabel(), ax.lines[0].get_xdata().tolist()
        ('Noise', [0.1, 0.3])
    """
    axes = sweep_axes(results)
    if not axes:
        raise StudyError(
            "These results have no sweep. Use plot.regret, or add an axis to the study."
        )
    if axis is not None and axis not in axes:
        raise bad_value("axis", axis, f"is not swept. {suggest(axis, axes)}")
    axis = axis or axes[0]
    line, ax = at_featured(results, but=[axis]), axes_for(ax)
    numeric = line[axis].dtype.kind in "fiu"
    line = line.sortby(axis) if numeric else line
    x = line[axis].values if numeric else np.arange(line.sizes[axis])
    final = estimate(line, line["final_regret"])
    draw(ax, line, x, Band(final["value"], final["low"], final["high"]), marker="o", joined=numeric)
    if not numeric:
        room = max(8, _AXIS_CHARACTERS // len(x))
        labels = [literal(textwrap.fill(value_name(label), room)) for label in line[axis].values]
        ax.set_xticks(x, labels, rotation=90 if len(x) > 6 else 0, fontsize="small")
        ax.set_xlim(-0.5, len(x) - 0.5)
    elif x[0] >= 0 and x[-1] >= WIDE_RANGE * (least := min(x[x > 0], default=np.inf)):
        if x[0]:
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(least)), linscale=0.5)
    steps = steps_of(line)
    what = f"regret after round {steps[0]:,}" if len(steps) == 1 else "final regret"
    ax.set(xlabel=_heading(results, axis), ylabel=f"{line.attrs['statistic'].title()} {what}")
    return ax


def heatmap(
    results: xr.Dataset,
    predictor: str | None = None,
    axes: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one predictor's final regret over two swept axes, as coloured cells.

    Any other axis is held at the point that the verdict quotes. The figure gains a colour bar.

    Args:
        results: What `run` returned, or a selection from it.
        predictor: Whose regret to show. By default it is the first that most of those axes affect,
            and a rule if one will do.
        axes: The swept paths for the horizontal and the vertical, by default the first two.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes that were drawn on.

    Raises:
        StudyError: `axes` are not two swept axes, or the predictor is unknown.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> import driftswarm as ds
        >>> rivals = {"slow": ds.Optax(learning_rate=0.001), "fast": ds.Optax(learning_rate=0.1)}
        >>> simulation = ds.Simulation(learner=None, baselines=rivals)
        >>> axes = {"environment.noise": [0.1, 0.3], "environment.drift.rate": [0.1, 0.2]}
        >>> results = ds.run(ds.Study(simulation=simulation, steps=20, runs=8, sweep=axes))
        >>> ax = ds.plot.heatmap(results, "fast", ax=Figure().add_subplot())
        >>> ax.get_xlabel(), ax.get_ylabel(), ax.images[0].get_array().shape
        ('Noise', 'Rate of change points', (2, 2))
    """
    swept, names = sweep_axes(results), np.atleast_1d(results["predictor"]).tolist()
    axes = swept[:2] if axes is None else list(axes)
    if len(axes) != 2 or len(set(axes) & set(swept)) != 2:
        raise bad_value("axes", axes, f"are not two swept axes. These results sweep {swept}.")
    plane = at_featured(results, but=axes)
    predictor = predictor or _most_affected(plane, axes)
    if predictor not in names:
        raise bad_value("predictor", predictor, f"is unknown. {suggest(predictor, names)}")
    plane = plane.sel(predictor=predictor)
    plane, ax = (
        plane.sortby([a for a in axes if plane[a].dtype.kind in "fiu"] or "time"),
        axes_for(ax),
    )
    values = estimate(plane, plane["final_regret"])["value"].transpose(*axes[::-1]).values
    shown = np.ma.masked_invalid(values)
    scale = "log" if shown.count() and shown.max() > 4 * shown.min() > 0 else "linear"
    image = ax.imshow(shown, "viridis_r", scale, aspect="auto", origin="lower")
    mark = " (hindsight)" if plane["hindsight"].any() else ""
    label = f"{plane.attrs['statistic'].title()} final regret of {literal(spaced(predictor))}{mark}"
    ax.figure.colorbar(image, ax=ax, label=label)
    for side, path in zip((ax.xaxis, ax.yaxis), axes, strict=True):
        ticks = range(0, plane.sizes[path], -(-plane.sizes[path] // _MOST_TICKS))
        labels = [literal(value_name(value, 3)) for value in plane[path].values[ticks].tolist()]
        side.set_ticks(ticks, labels)
        side.set_label_text(_heading(results, path))
    for (row, column), value in np.ndenumerate(values) if max(values.shape) <= _MOST_TICKS else ():
        finite = np.isfinite(value)
        colour = "white" if finite and float(np.asarray(image.norm(value))) > 0.45 else "black"
        text = f"{float(f'{value:.3g}'):g}" if finite else "diverged"
        ax.text(column, row, text, ha="center", va="center", color=colour, fontsize="small")
    ax.set_title(held(plane), loc="left", fontsize="medium")
    return ax


def _most_affected(plane: xr.Dataset, axes: Sequence[str]) -> str:
    values = estimate(plane, plane["final_regret"])["value"].fillna(np.inf)
    affecting = sum(
        xr.apply_ufunc(np.isclose, values, values.isel({axis: 0}, drop=True), _ROUNDING)
        .pipe(np.logical_not)
        .any(axes)
        .values
        for axis in axes
    )
    roles, hindsight = plane["role"].values, plane["hindsight"].any(axes).values
    order = np.lexsort(np.stack([roles != "synthesis", hindsight, -np.asarray(affecting)]))
    return str(plane["predictor"].values[order[0]])


def recovery(results: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Draw mean excess risk against the number of rounds since the latest change point.

    The lines show what a jump costs each predictor, and how soon it recovers. They end at the age
    that 5% of segments reach. Where there is nothing to show, as with no change points, the axes
    give the reason instead.

    Args:
        results: What `run` returned, or a selection from it.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> import driftswarm as ds
        >>> rivals = {"slow": ds.Optax(learning_rate=0.001), "fast": ds.Optax(learning_rate=0.1)}
        >>> simulation = ds.Simulation(learner=None, baselines=rivals)
        >>> axes = {"environment.noise": [0.1, 0.3], "environment.drift.rate": [0.1, 0.2]}
        >>> results = ds.run(ds.Study(simulation=simulation, steps=20, runs=8, sweep=axes))
        >>> ax = ds.plot.recovery(results, ax=Figure().add_subplot())
        >>> ax.get_xlabel(), ax.lines[0].get_xdata()[:3].tolist()
        ('Rounds since the change point', [0, 1, 2])
    """
    point, ax = at_featured(results), axes_for(ax)
    ax.set(xlabel="Rounds since the change point", ylabel="Excess risk per round")
    # Ages that few segments reach would show only noise.
    counts = point["age_count"]
    point = point.isel(age=((counts > 0.05 * counts[0]) | ((counts > 0) & (counts.age < 2))).values)
    reasons = {
        "Excess risk need not have a mean here": not has_mean(point),
        "No change points": not counts[0],
        "No round is calm after a change point, so nothing recovers": not counts[1],
    }
    if reason := next((reason for reason, holds in reasons.items() if holds), None):
        return say(ax, reason)
    draw(ax, point, point["age"].values, Band.of(point, "excess_by_age"))
    return ax


def controller(results: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Draw the variance that a mutant gains per round, μσ², as a controller steers it.

    There is a line for each point of one swept axis, which is the first that sets the controller,
    or else the first of all. With no controller the lines are flat.

    Args:
        results: What `run` returned, or a selection from it.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes that were drawn on.

    Raises:
        StudyError: The results have no swarm.

    Examples:
        With no controller, a rate of 1 and a scale of 0.5 give 0.25 throughout:

        >>> from matplotlib.figure import Figure
        >>> import driftswarm as ds
        >>> swarm = ds.Swarm(size=2, mutation=ds.Mutation(rate=1.0, scale=0.5))
        >>> simulation = ds.Simulation(learner=ds.Optax(), swarm=swarm, synthesis={})
        >>> results = ds.run(ds.Study(simulation=simulation, steps=3, runs=2))
        >>> ax = ds.plot.controller(results, ax=Figure().add_subplot())
        >>> ax.lines[0].get_ydata().tolist()
        [0.25, 0.25, 0.25]
    """
    if "mutation_variance" not in results:
        raise StudyError("These results have no swarm, and so no controller.")
    axes = sweep_axes(results)
    steered = [axis for axis in axes if axis.startswith("swarm.controller")]
    along = [*steered, *axes][:1]
    lines, ax = at_featured(results, but=along), axes_for(ax)
    points = [lines.isel({along[0]: n}) for n in range(lines.sizes[along[0]])] if along else [lines]
    many = mpl.colormaps["viridis"](np.linspace(0, 0.95, len(points)))
    for point, colour in zip(
        points, COLOURS if len(points) <= len(COLOURS) else many, strict=False
    ):
        mean, low, high = Band.of(point, "mutation_variance")
        mean, low, high = (each[mean.notnull()] for each in (mean, low, high))
        label = literal(", ".join(value_name(point[axis].item(), 3) for axis in along))
        ax.plot(mean["time"], mean, color=colour, linewidth=1.6, label=label)
        ax.fill_between(mean["time"], low.clip(min=0), high, color=colour, alpha=0.2, linewidth=0)
    if along:
        title = textwrap.fill(_heading(results, along[0]), 16)
        ax.legend(title=title, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    ax.set(xlabel="Round", ylabel="Mean variance of a mutant's step, μσ²", ylim=(0, None))
    tidy(ax, held(lines))
    return ax


def _heading(results: xr.Dataset, axis: str) -> str:
    others = [in_words(path) for path in followers(results) if results[path].dims == (axis,)]
    moving = f" (with {' and '.join(others)})" if others else ""
    return literal(capitalised(in_words(axis)) + moving)
