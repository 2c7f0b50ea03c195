"""`replay`: a user's own stream, from its table to the verdict and report."""

import hashlib
import os
from collections.abc import Iterable
from typing import Any

from driftswarm.core.component import Choice, Count, Number
from driftswarm.core.validation import Checker, check_field
from driftswarm.report.terminal import progress_bar
from driftswarm.streams.result import Replay, replayed
from driftswarm.streams.stream import MOST_FEATURES, Choices, Stream, read_stream
from driftswarm.study.folder import Folder

_LONGEST_DELAY = 100_000


def replay(
    data: Any,
    target: Any,
    features: Any = None,
    *,
    lags: int = 0,
    delay: int = 0,
    forecast: Any = None,
    missing: Any = (),
    warm_up: float = 0.1,
    decimal: str | None = None,
    encoding: str = "utf-8",
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Replay:
    """Would a swarm help on this stream? Each row is predicted from earlier ones, then learned.

    Args:
        data: A DataFrame, a dict of columns, an array, or the path of a CSV, TSV, gzip or Parquet
            file. Rows run from the oldest to the newest.
        target: The column to predict; or, beside a table of features, an array.
        features: The columns to predict from. By default, every other numeric one.
        lags: How many of the latest known targets to add as features.
        delay: How many further rows must be predicted before a row's target is known.
        forecast: A column, or an array, with your present forecast, to compare and combine with.
        missing: Codes for a missing value, such as -200.
        warm_up: The share of the rows, at the start, that goes unscored.
        decimal: The decimal mark, "." or ",", where the data does not show it.
        encoding: That of a text file.
        out: A folder for `summary.csv`, `predictions.csv`, `report.html` and the figures.
        progress: Show a bar with the time left, on standard error.

    Raises:
        StudyError: The data or a setting is bad, or `out` holds something that would be lost.
    """
    checker = Checker()
    check_field(checker, "lags", lags, Count(0, MOST_FEATURES))
    check_field(checker, "delay", delay, Count(0, _LONGEST_DELAY))
    check_field(checker, "warm_up", warm_up, Number(at_least=0, below=1))
    check_field(checker, "decimal", "." if decimal is None else decimal, Choice((".", ",")))
    features = None if features is None else _listed(features)
    stream = read_stream(
        data, Choices(target, features, forecast, _listed(missing), decimal, encoding)
    )

    def compute() -> Replay:
        with progress_bar(progress) as shown:
            return replayed(stream, lags, delay, warm_up, shown)

    if out is None:
        return compute()

    from driftswarm.report.stream import FILE_NAMES, render  # noqa: PLC0415  (matplotlib is slow)

    folder, identity = Folder(out), _identity(stream, lags, delay, warm_up)
    folder.check_replay(identity, FILE_NAMES)  # before the claim, so that a refusal leaves no trace
    with folder.claimed():
        folder.check_replay(identity, FILE_NAMES)
        found = compute()
        folder.mark_replay(identity)
        folder.write(render(found))
    return found


def _listed(values: Any) -> list[Any]:
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )


def _identity(stream: Stream, *settings: float) -> str:
    digest = hashlib.sha256(repr((stream.target, stream.features, settings)).encode())
    for array in (stream.x, stream.y, stream.forecast):
        digest.update(b"" if array is None else array.tobytes())
    return digest.hexdigest()
