"""`replay`: a user's own stream, from its table to the verdict and report."""

import functools
import hashlib
import io
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow

from driftswarm.core.component import Choice, Count, NamedParts, Number
from driftswarm.core.errors import StudyError, bad_value
from driftswarm.core.host import return_freed_memory
from driftswarm.core.validation import Checker, check_field
from driftswarm.forecasting import stored
from driftswarm.forecasting.forecaster import FILE
from driftswarm.forecasting.history import History
from driftswarm.forecasting.memory import Memory
from driftswarm.forecasting.schema import Schema
from driftswarm.judging.judged import judged
from driftswarm.judging.result import Replay
from driftswarm.predictors.committee.committee import MOST_COLUMNS
from driftswarm.predictors.predictor import Predictor
from driftswarm.report.terminal import progress_bar
from driftswarm.streams.stream import Stream, read_stream
from driftswarm.streams.table import Choices, check_width
from driftswarm.study.results.folder import ELSEWHERE, Folder

_LONGEST_DELAY = 100_000


def replay(
    data: Any,
    target: Any,
    features: Any = None,
    *,
    predictors: Mapping[str, Predictor] | None = None,
    time: Any = None,
    day_first: bool | None = None,
    series: Any = None,
    categories: Any = (),
    classes: bool | None = None,
    lags: int | None = None,
    delay: int = 0,
    forecast: Any = None,
    level: float = 0.9,
    missing: Any = (),
    warm_up: float = 0.1,
    decimal: str | None = None,
    encoding: str = "utf-8",
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Replay:
    """Find out what predicts a stream of your own best, and get a forecaster to keep running.

    Each row is predicted from earlier ones, and then learned. Least squares, the last target,
    forgetting, Kalman filters, two swarms and their combination are all scored on squared error,
    or for two classes on log loss, and none is tuned in hindsight. The verdict sets the better
    swarm against the best single model.

    Args:
        data: A DataFrame, a dict of columns, an array, or the path of a text file (which may be
            compressed), a workbook or a Parquet file.
        target: The column to predict; or, beside a table of features, an array.
        features: The columns to predict from. By default, every other one of numbers or
            categories, except those that only say where a row stands: the time, the series, a row
            counter, a year or an index.
        predictors: Your own, by name. Each sees the features and the target in standard units,
            as under `Standardised`, and has the same delay, bounds and intervals as ours. They
            may not use hindsight.
        time: The column, or columns, that hold the time. By default they are found. The rows are
            sorted by it, and those that share a time are all predicted before any is learned.
            With "none", the rows are taken one by one in the order given.
        day_first: Whether 01/02/2024 is the first of February, where the dates do not show it.
        series: The column, or columns, that name each row's series. Each then has its own model.
        categories: Columns of numbers that are codes for categories. Text is taken as such anyway.
        classes: Whether the target is one of two classes. By default it is if it has two values.
        lags: By default the models see the latest known target. Otherwise they see so many past
            targets, which may be 0. Lag k is k + `delay` steps of time back.
        delay: How many further times must be predicted before a row's target is known.
        forecast: Your present forecast, or a list of them, as columns or arrays. They are compared
            with the models, and join `auto`. A row need not have them all.
        level: The share of the targets that the interval around `auto` should cover.
        missing: Codes for a missing value, such as -200.
        warm_up: The share of the rows, at the start, that goes unscored.
        decimal: The decimal mark, "." or ",", where the data does not show it.
        encoding: That of a text file.
        out: A folder for the tables, the report and the forecaster. If it holds a replay of the
            same data before it grew, only the new rows are played.
        progress: Show a bar with the time left, on standard error.

    Returns:
        A `Replay`, with each predictor's loss, its predictions, the verdict and the forecaster.

    Raises:
        StudyError: The data or a setting is bad, or `out` holds something that would be lost,
            such as a replay of rows that have since been edited.

    References:
        J. M. D. Kruijssen, "Flawed in Nature, Perfect through Evolution", arXiv 2609.00129.
        The predictor "swarm" has its mutants. Their controller and rule are ours, as are
        "filter_swarm" and the verdict.

    Examples:
        >>> import numpy as np
        >>> import driftswarm as ds
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
        >>> y = np.repeat([1, -1], 100) * x + 0.1 * noise  # the slope flips after row 100
        >>> found = ds.replay({"x": x, "y": y}, target="y")
        >>> loss = found.summary.set_index("predictor")["loss"]
        >>> bool(loss["filter_swarm"] < loss["base"] / 2)  # the base never forgets the old slope
        True
    """
    checker = Checker()
    check_field(checker, "lags", lags, Count(0, MOST_COLUMNS, optional=True))
    check_field(checker, "delay", delay, Count(0, _LONGEST_DELAY))
    check_field(checker, "warm_up", warm_up, Number(at_least=0, below=1))
    check_field(checker, "level", level, Number(above=0, below=1))
    check_field(checker, "decimal", "." if decimal is None else decimal, Choice((".", ",")))
    own = dict(predictors) if isinstance(predictors, Mapping) else predictors or {}
    check_field(checker, "predictors", own, NamedParts(Predictor))
    for name, value in {"day_first": day_first, "classes": classes}.items():
        if not isinstance(value, bool | None):
            raise bad_value(name, value, "must be True or False.")
    time = None if time is None else _listed(time)
    choices = Choices(
        target=target,
        features=None if features is None else _listed(features),
        forecast=forecast,
        missing=_listed(missing),
        decimal=decimal,
        encoding=encoding,
        time=[] if time and [str(name).lower() for name in time] == ["none"] else time,
        day_first=day_first,
        series=_listed(series),
        categories=_listed(categories),
        classes=classes,
    )
    stream = read_stream(data, choices)
    pyarrow.default_memory_pool().release_unused()
    return_freed_memory()
    check_width(len(stream.features) + len(stream.categories) + (lags or 0), "features and lags")
    blank = Memory.blank(Schema.of(stream, choices), delay, lags=lags, level=level, predictors=own)
    if out is None:
        with progress_bar(progress) as done:
            return judged(stream, History.afresh(blank, stream, done), warm_up)
    return _replayed_into(Folder(out), stream, blank, warm_up, progress)


def _replayed_into(
    folder: Folder, stream: Stream, blank: Memory, warm_up: float, progress: bool
) -> Replay:
    from driftswarm.report.stream import FILE_NAMES, render  # noqa: PLC0415  (matplotlib is slow)

    names = [*FILE_NAMES, FILE]
    folder.check_replay(names)  # before the claim, so that a refusal leaves no trace
    with folder.claimed():
        folder.check_replay(names)
        with progress_bar(progress) as done:
            if folder.history.exists():
                history = History.resumed(folder.history, blank, stream, warm_up, done)
            else:
                _check_same_as_version_0_1(folder, stream, blank, warm_up)
                history = History.afresh(blank, stream, done)
        return_freed_memory()
        found = judged(stream, history, warm_up)
        # This one file is the folder's memory. The rest are drawn from it in every run.
        folder.replace(folder.history, functools.partial(history.write, warm_up))
        stored.write(history.memory, buffer := io.BytesIO())
        folder.write({FILE: buffer.getvalue()})
        del history, buffer
        return_freed_memory()
        folder.write(render(found))
    return found


def _listed(values: Any) -> list[Any]:
    if values is None:
        return []
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )


def _check_same_as_version_0_1(
    folder: Folder, stream: Stream, blank: Memory, warm_up: float
) -> None:
    """That version kept only a digest of the data and settings, and never sorted the rows."""
    if not folder.replay_digest.exists():
        return
    settings = blank.committee.lags or 0, blank.delay, warm_up
    digest = hashlib.sha256(repr((stream.target, stream.features, settings)).encode())
    for array in (stream.x, stream.y, *stream.forecasts.values()):
        digest.update(array.tobytes())
    is_plain = (
        np.array_equal(stream.order.times, np.arange(len(stream.y))) and not blank.schema.series
    )
    if not is_plain or folder.replay_digest.read_text() != digest.hexdigest():
        raise StudyError(f"{folder.path} holds a replay of other data or settings. {ELSEWHERE}")
