"""The figures of a replay, each drawn on the caller's own axes if given."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from driftswarm.core.errors import StudyError, bad_value, suggest
from driftswarm.judging.result import Replay
from driftswarm.judging.scoring import losses_of
from driftswarm.report.style import COLOURS, axes_for, colours_for, literal, tidy
from driftswarm.streams.labels import name_of

_POINTS, _WINDOWS, _MOST_PATHS = 1000, 40, 8
_USUAL = ("base", "last", "forgetting", "kalman", "swarm", "filter_swarm", "auto")
_SHOWN_ROWS, _ROWS_PER_SHARE = 80, 100


def loss(replay: Replay, ax: Axes | None = None) -> Axes:
    """Draw each predictor's mean loss over successive stretches of a replay.

    The scored rows are cut into at most 40 stretches. Dotted lines mark the likely change points.

    Args:
        replay: What `replay` returned.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> import numpy as np
        >>> from matplotlib.figure import Figure
        >>> import driftswarm as ds
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
        >>> y = np.repeat([1, -1], 100) * x + 0.1 * noise  # the slope flips after row 100
        >>> found = ds.replay({"x": x, "y": y}, target="y")
        >>> ax = ds.plot.loss(found, ax=Figure().add_subplot())
        >>> ax.get_ylabel(), len(ax.lines[0].get_xdata())  # 180 scored rows, in fives
        ('Mean squared error', 36)
    """
    losses, ax = _losses(replay), axes_for(ax)
    window = np.arange(len(losses)) * min(_WINDOWS, len(losses) // 5) // len(losses)
    means = losses.reset_index().groupby(window).mean().set_index("place")
    _lines(ax, means, replay)
    ax.set(
        ylabel=replay.loss_name.capitalize(),
        yscale="log" if (means > 0).all(axis=None) else "linear",
    )
    return ax


def advantage(replay: Replay, ax: Axes | None = None) -> Axes:
    """Draw the loss that each predictor of a replay has saved so far against the best baseline.

    A line rises while its predictor has the smaller loss. Predictors far behind leave the
    frame.

    Args:
        replay: What `replay` returned.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes that were drawn on.

    Examples:
        The baseline's own line stays at 0:

        >>> import numpy as np
        >>> from matplotlib.figure import Figure
        >>> import driftswarm as ds
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
        >>> y = np.repeat([1, -1], 100) * x + 0.1 * noise  # the slope flips after row 100
        >>> found = ds.replay({"x": x, "y": y}, target="y")
        >>> ax = ds.plot.advantage(found, ax=Figure().add_subplot())
        >>> place = found.summary["predictor"].tolist().index(found.verdict.baseline)
        >>> float(abs(ax.lines[place].get_ydata()).max())
        0.0
    """
    losses, baseline, ax = _losses(replay), replay.verdict.baseline, axes_for(ax)
    saved = losses.rsub(losses[baseline], axis=0).cumsum().iloc[:: -(-len(losses) // _POINTS)]
    _lines(ax, saved, replay)
    near = saved[[baseline, replay.verdict.swarm, "auto"]].to_numpy()
    if room := 0.3 * np.ptp(near):
        ax.set_ylim(near.min() - room, near.max() + room)
    ax.set(ylabel=literal(f"Summed {replay.loss_name.removeprefix('mean ')} below {baseline}'s"))
    return ax


def coefficients(replay: Replay, ax: Axes | None = None) -> Axes:
    """Draw the filter swarm's slopes over the scored rows of a replay.

    It shows the eight largest at most, each per standard deviation of its feature. Dotted lines
    mark the likely change points. If each series has its own model, it shows their median.

    Args:
        replay: What `replay` returned.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> import numpy as np
        >>> from matplotlib.figure import Figure
        >>> import driftswarm as ds
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
        >>> y = np.repeat([1, -1], 100) * x + 0.1 * noise  # the slope flips after row 100
        >>> found = ds.replay({"x": x, "y": y}, target="y")
        >>> ax = ds.plot.coefficients(found, ax=Figure().add_subplot())
        >>> ax.lines[0].get_ydata()[[0, -1]].round().tolist()
        [1.0, -1.0]
    """
    first, ax = _losses(replay).index[0], axes_for(ax)
    paths = replay.coefficients * replay.spreads
    paths = paths.set_axis(_places(replay, paths.index)).sort_index().loc[first:]
    if replay.series is not None:
        stretch = np.arange(len(paths)) * _WINDOWS // max(len(paths), 1)
        paths = paths.groupby(
            pd.Series(paths.index).groupby(stretch).transform("max").to_numpy()
        ).median()
    largest = np.sort(np.argsort(-paths.abs().median().to_numpy())[:_MOST_PATHS])
    _lines(ax, paths.iloc[:, largest], replay)
    if paths.size and (
        room := 0.3 * np.ptp(ends := np.quantile(paths.iloc[:, largest], [0.002, 0.998]))
    ):
        ax.set_ylim(ends[0] - room, ends[1] + room)
    ax.set(ylabel="Slope, per standard deviation of the feature")
    return ax


def intervals(replay: Replay, ax: Axes | None = None, series: Any = None) -> Axes:
    """Draw the last 80 targets of a replay, with `auto` and its interval.

    Rows that have no target yet are included, and targets outside their interval are marked.

    Args:
        replay: What `replay` returned.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.
        series: If each series has its own model, the one to show. By default, the longest.

    Returns:
        The axes that were drawn on.

    Raises:
        StudyError: The target is a class, which has no interval, or there is no such series.

    Examples:
        >>> import numpy as np
        >>> from matplotlib.figure import Figure
        >>> import driftswarm as ds
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
        >>> found = ds.replay({"x": x, "y": x + 0.1 * noise}, target="y")
        >>> ax = ds.plot.intervals(found, ax=Figure().add_subplot())
        >>> ax.lines[0].get_xdata()[[0, -1]].tolist()
        [121, 200]
    """
    table, title, names = _with_intervals(replay), "", replay.forecaster.series
    if series is not None and name_of(series) not in names:
        raise bad_value("series", series, f"has no model of its own. {suggest(series, names)}")
    if names:
        name = table["series"].mode()[0] if series is None else name_of(series)
        table, title = table[table["series"] == name], literal(f"Series {name[:60]}")
        table = table.set_axis(pd.RangeIndex(1, len(table) + 1))
    table, ax = table.tail(_SHOWN_ROWS), axes_for(ax)
    bars: dict[str, Any] = {"color": COLOURS[1], "alpha": 0.3, "linewidth": 3.5}
    ends = table["auto_low"], table["auto_high"]
    ax.vlines(table.index, *ends, label=f"{_level(replay)} interval", **bars)
    ax.plot(table["auto"], "_", color=COLOURS[1], markersize=3.5, label="auto")
    missed = (table["target"] < table["auto_low"]) | (table["target"] > table["auto_high"])
    ax.plot(table["target"][~missed], ".", color="black", markersize=3, label="target")
    ax.plot(table["target"][missed], "x", color=COLOURS[0], markersize=4, label="outside it")
    ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    ax.set(
        xlabel="Row of the series" if names else _row_label(replay),
        ylabel=literal(replay.target[:60]),
    )
    tidy(ax, title)
    return ax


def coverage(replay: Replay, ax: Axes | None = None) -> Axes:
    """Draw the share of a replay's scored targets that lay in their intervals, over time.

    One line gives the share so far, and the other that in each stretch of 100 rows or more.

    Args:
        replay: What `replay` returned.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes that were drawn on.

    Raises:
        StudyError: The target is a class, which has no interval.

    Examples:
        >>> import numpy as np
        >>> from matplotlib.figure import Figure
        >>> import driftswarm as ds
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
        >>> found = ds.replay({"x": x, "y": x + 0.1 * noise}, target="y")
        >>> ax = ds.plot.coverage(found, ax=Figure().add_subplot())
        >>> bool(np.isclose(ax.lines[0].get_ydata()[-1], found.coverage))
        True
    """
    table, ax = _with_intervals(replay).query("scored and auto_low == auto_low"), axes_for(ax)
    covered = table["target"].between(table["auto_low"], table["auto_high"])
    so_far = covered.expanding().mean().iloc[:: len(covered) // -_POINTS].sort_index()
    count = max(min(_WINDOWS, len(covered) // _ROWS_PER_SHARE), 1)
    shares = covered.reset_index().groupby(np.arange(len(covered)) * count // len(covered)).mean()
    ax.plot(so_far, color=COLOURS[1], linewidth=1.3, label="so far")
    ax.plot(*shares.to_numpy().T, ".-", color=COLOURS[0], linewidth=0.8, label="in each stretch")
    level = replay.level
    ax.axhline(level, color="grey", linestyle="--", linewidth=1, label=f"the aim, {_level(replay)}")
    ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    ends = min(level, shares[0].min()) - 0.1, min(max(level, shares[0].max()) + 0.1, 1.005)
    ax.set(xlabel=_row_label(replay), ylabel="Targets within their interval", ylim=ends)
    ax.yaxis.set_major_formatter(PercentFormatter(1, 0))
    tidy(ax)
    return ax


def _level(replay: Replay) -> str:
    return f"{100 * replay.level:g}%"


def _numbered(replay: Replay) -> pd.DataFrame:
    """The predictions, by their place in the order of time."""
    return replay.predictions.set_axis(pd.RangeIndex(1, len(replay.predictions) + 1, name="place"))


def _with_intervals(replay: Replay) -> pd.DataFrame:
    if replay.coverage is None:
        raise StudyError("There are no intervals: the target is a class, or the series are tiny.")
    table = _numbered(replay)
    return table[
        table.columns.intersection(["series", "target", "scored", "auto", "auto_low", "auto_high"])
    ]


def _row_label(replay: Replay) -> str:
    return "Row" if replay.predictions["row"].is_monotonic_increasing else "Row, once sorted"


def _places(replay: Replay, rows: "pd.Index[int] | list[int]") -> list[int]:
    """Where the user's `rows` come in the order of time, counted from 1."""
    return list(pd.Index(replay.predictions["row"]).get_indexer(pd.Index(rows)) + 1)


def _losses(replay: Replay) -> pd.DataFrame:
    """Of several forecasts, only their mixture is drawn, and any that is the best baseline."""
    table, summary = _numbered(replay), replay.summary
    names = summary["predictor"][
        (summary["role"] != "forecast") | (summary["predictor"] == replay.verdict.baseline)
    ]
    scored, has_classes = table["scored"].to_numpy(), replay.classes is not None
    y = table["target"][scored]
    return pd.DataFrame({name: losses_of(table[name][scored], y, has_classes) for name in names})


def _lines(ax: Axes, table: pd.DataFrame, replay: Replay) -> None:
    # The usual predictors take their colours first, so that they keep them from report to report.
    ranked = sorted(table.columns, key=lambda name: name not in _USUAL)
    colours = dict(zip(ranked, colours_for(len(ranked)), strict=True))
    lines = [
        ax.plot(table.index, table[name], color=colours[name], linewidth=1.3)[0]
        for name in table.columns
    ]
    marks = [
        ax.axvline(row, color="grey", linestyle=":", linewidth=1)
        for row in _places(replay, replay.change_points)
    ]
    labels = [*(literal(name[:30]) for name in table.columns), *["likely change"][: len(marks)]]
    ax.legend(
        [*lines, *marks[:1]], labels, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5)
    )
    ax.set(xlabel=_row_label(replay))
    tidy(ax)
