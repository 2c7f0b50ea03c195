"""Cells that name something: a series, a category or a class."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from driftswarm.core.errors import StudyError
from driftswarm.core.means import Floats
from driftswarm.streams.cells import BLANKS
from driftswarm.streams.dates import Cells

Names: TypeAlias = NDArray[np.object_]
"""Text, for each row."""


def name_of(cell: Any) -> str:
    """A cell as text. It is the same whether a whole number was read as 7, 7.0 or "7"."""
    text = "" if pd.isna(cell) else " ".join(unicodedata.normalize("NFKC", str(cell)).split())
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", text)


def _folded(name: str) -> str:
    return name.lstrip("0") or "0" if name.isdecimal() else name.casefold().removesuffix(".")


def names_of(cells: Cells, any_case: bool = False) -> Names:
    """Each cell's name, which is in lower case if `any_case` is to count as the same."""
    codes, distinct = pd.factorize(cells.to_numpy() if len(cells) == 1 else cells)
    names = [_folded(name_of(cell)) if any_case else name_of(cell) for cell in distinct]
    return np.array([*names, ""], object)[codes]


def series_of(columns: dict[str, Cells]) -> Names:
    """The name of each row's series, given the columns that tell them apart."""
    first, *others = (names_of(cells) for cells in columns.values())
    for other in others:
        first = first + " / " + other
    return first


def check_named(series: Names, columns: Collection[str]) -> None:
    """Refuse a row that belongs to no series."""
    for row in np.flatnonzero(series == " / " * (len(columns) - 1))[:1]:
        raise StudyError(
            f"Row {row + 1} names no series in {' and '.join(map(repr, columns))}. Fill it in."
        )


def check_distinct(series: Iterable[str]) -> None:
    """Refuse two of these names that may or may not be those of one series."""
    seen: dict[str, str] = {}
    for name in series:
        if (other := seen.setdefault(_folded(name), name)) != name:
            raise StudyError(
                f"The series {other!r} and {name!r} differ only in letter case, leading zeros or a "
                "full stop. Spell them alike if they are one series, or else rename one."
            )


def two_classes(values: Floats) -> tuple[float, float] | None:
    """The values of a numeric target, if it has just two."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    return (low, high) if low < high and not ((values > low) & (values < high)).any() else None


def known(names: Names, missing: Collection[str], classes: Collection[Any] = ()) -> Names:
    """With "" for any that marks a missing value. Of two `classes`, one may be "none" or "-"."""
    marks = {*BLANKS, *missing} - ({"none", "-"} & set(classes))
    codes, distinct = pd.factorize(names)
    return np.array(["" if name in marks else name for name in distinct], object)[codes]


def as_labels(name: str, values: Floats | Names, classes: tuple[Any, Any]) -> Floats:
    """0 for the first of the `classes`, 1 for the second, and NaN for a missing target."""
    labels = np.select([values == each for each in classes], [0.0, 1.0], np.nan)
    is_missing = values == "" if values.dtype == object else np.isnan(values)
    for row in np.flatnonzero(np.isnan(labels) & ~is_missing)[:1]:
        first, second, cell = map(name_of, (*classes, values[row]))
        raise StudyError(
            f"Row {row + 1} of column {name!r} holds {cell!r}, but the classes are {first!r} and "
            f"{second!r}. Correct it; or if the target is a number, replay with classes=False."
        )
    return labels
