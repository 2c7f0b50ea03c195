"""A file of real data as the world of a study."""

import dataclasses
import functools
import hashlib
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from driftswarm.core.component import choice, count, static
from driftswarm.core.errors import StudyError, bad_value
from driftswarm.core.means import Floats
from driftswarm.core.validation import Checker, check_field
from driftswarm.models.model import MOST_OUTPUTS
from driftswarm.worlds.recorded import Recorded

_SAMPLE = 10_000
_OF_READING = ("target", "columns", "time", "day_first", "missing", "decimal", "encoding")


class RecordedFile(Recorded, kind="stream"):
    """A world that plays the rows of a file, in the order of their time.

    The file is read as `replay` reads it, and what was left out or looks wrong comes as a warning.
    The numbers keep their own units, so most learners want `Standardised` around them. A row with a
    missing cell is neither scored nor learned from, and regret is the summed loss.

    Attributes:
        file: A text, Excel or Parquet file. In a study file, the path starts from that file's
            folder.
        target: The column to predict.
        columns: The columns to predict from. By default, all numeric ones.
        classes: If the target holds the number of a class, from 0, how many classes there are.
        intercept: Whether a first feature of 1 is put before them.
        time: The column or columns of the time, or "none" to keep the file's order. By default
            they are found. No two rows may share a time.
        day_first: Whether dates put the day before the month, if that is in doubt.
        missing: Codes for a missing value.
        decimal: The decimal mark, if that is in doubt.
        encoding: That of a text file.
        delay: How many more rounds are predicted before a round's target is known.
        warm_up: How many of the first rows are learned from but not scored. A study's `choose`
            makes its choices on those.
        checksum: A digest of the numbers that were read, which tells studies of different data
            apart. It is filled in, and if you give it, it must match.

    Raises:
        StudyError: The file cannot be read, or is ambiguous.

    Examples:
        >>> import pathlib, tempfile
        >>> import driftswarm as ds
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "sales.csv")
        ...     _ = path.write_text("price,sold\\n2.5,30\\n1.5,50\\n2.0,35\\n")
        ...     world = ds.RecordedFile(file=path, target="sold")
        >>> world.x[0].tolist(), world.y.tolist()
        ([1.0, 2.5], [30.0, 50.0, 35.0])
    """

    x: Any = dataclasses.field(init=False, repr=False, compare=False)
    y: Any = dataclasses.field(init=False, repr=False, compare=False)
    file: Any = static(dataclasses.MISSING)
    target: Any = static(dataclasses.MISSING)
    columns: Any = static()
    classes: int | None = count(None, at_least=2, at_most=MOST_OUTPUTS)
    intercept: bool = choice(True, False)
    time: Any = static()
    day_first: bool | None = choice(None, True, False)
    missing: Any = static()
    decimal: str | None = choice(None, ".", ",")
    encoding: Any = static("utf-8")
    checksum: Any = static()

    def __post_init__(self) -> None:
        checker = Checker("environment")
        is_path = isinstance(self.file, str | os.PathLike)
        checker.require(is_path, "file", self.file, "has the wrong type. Use a path.")
        for name in ("classes", "intercept", "day_first", "decimal"):
            check_field(checker, name, getattr(self, name), self.specs()[name])
        for name in ("target", "encoding"):
            value = getattr(self, name)
            checker.require(isinstance(value, str), name, value, "has the wrong type. Use text.")
        file = Path(self.file).expanduser().resolve()
        try:
            status = file.stat()
        except OSError as error:
            raise StudyError(f"Cannot read {self.file}: {error.strerror}.") from None
        choices = {name: _listed(checker, name, getattr(self, name)) for name in _OF_READING}
        x, y, checksum = _read(file, status.st_size, status.st_mtime_ns, self.intercept, **choices)
        problem = f"is not that of the data in {file}, which has changed. Remove it to go on."
        checker.require(self.checksum in (None, checksum), "checksum", self.checksum, problem)
        y = y if self.classes is None else _one_hot(checker, y, self.classes)
        vars(self).update(x=x, y=y, file=str(file), checksum=checksum)
        super().__post_init__()

    def with_fields(self, changes: Mapping[str, Any]) -> Self:
        return super().with_fields({"checksum": None, **changes})


def _one_hot(checker: Checker, y: Floats, classes: int) -> Floats:
    rows = y[:, None] == np.arange(classes)
    strays = y[~rows.any(1) & ~np.isnan(y)]
    problem = f"does not fit the target {strays[:1].sum():g}. Number the classes from 0."
    checker.require(not len(strays), "classes", classes, problem)
    return np.where(np.isnan(y)[:, None], np.nan, rows)


def _is_exact(x: Floats, y: Floats) -> bool:
    """Whether one linear fit leaves next to nothing of what repeating the last target leaves."""
    from driftswarm.streams.screening import EXACT  # noqa: PLC0415  (pandas is slow)

    whole = np.flatnonzero(np.isfinite(x).all(1) & np.isfinite(y))
    if len(whole) < 4 * (x.shape[1] + 1):
        return False
    sample = whole[:: -(-len(whole) // _SAMPLE)]
    inputs, targets = x[sample] - x[sample].mean(0), y[sample] - y[sample].mean()
    errors = targets - inputs @ np.linalg.lstsq(inputs, targets)[0]
    return bool(np.mean(errors**2) < EXACT * np.mean(np.diff(y[whole]) ** 2))


def _listed(checker: Checker, name: str, value: Any) -> Any:
    """A setting that may have one value or several, as a tuple."""
    if name not in ("columns", "time", "missing") or value is None:
        return value
    values = tuple(value) if isinstance(value, list | tuple) else (value,)
    is_plain = all(isinstance(each, str | int | float) for each in values)
    checker.require(is_plain, name, value, "has the wrong type. Use a value, or a list of them.")
    return () if name == "time" and [str(v).lower() for v in values] == ["none"] else values


@functools.lru_cache(maxsize=4)  # every point of a sweep asks again
def _read(
    file: Path, _size: int, _modified: int, intercept: bool, columns: Any, missing: Any, **rest: Any
) -> tuple[Floats, Floats, str]:
    from driftswarm.streams import stream as streams  # noqa: PLC0415  (pandas is slow)
    from driftswarm.streams.table import Choices  # noqa: PLC0415

    choices = Choices(features=columns, forecast=None, missing=missing or (), **rest)
    stream = streams.read_stream(file, choices)
    if (np.diff(stream.order.times) == 0).any():
        raise bad_value(
            "environment.time",
            stream.order.columns,
            "is the same in several rows, so one row would give away the next. Play one series, "
            'use replay, or set time = "none" if the rows really come one by one.',
        )
    unsaid = [] if stream.order.columns else stream.order.notes[:1]  # that rows keep their order
    for note in (note for note in stream.notes if note not in unsaid):
        warnings.warn(f"{file.name}: {note}", stacklevel=2)
    x = np.column_stack([np.ones((len(stream.y), int(intercept))), stream.x])
    y = np.ascontiguousarray(stream.y)
    if _is_exact(stream.x, y):
        doubt = "The fit is suspiciously exact, so a column probably gives the target away."
        warnings.warn(f"{file.name}: {doubt} Name the others in columns.", stacklevel=2)
    return x, y, hashlib.sha256(x.tobytes() + y.tobytes()).hexdigest()[:32]
