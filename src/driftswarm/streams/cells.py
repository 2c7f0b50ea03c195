"""Cells as people type them, read as numbers."""

import functools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from driftswarm.core.errors import StudyError
from driftswarm.core.means import Floats

BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?")
_MARKS, _SPACES = ".,", " \u00a0\u202f'"
_SIGN = "(?:[a-z]{0,2}[$£¥\u20a0-\u20bf]|%|usd|eur|gbp|chf|jpy|cad|aud|cny|inr|kr|zł)"


class Column:
    """A column, read in chunks under both decimal marks, until the file shows which it has."""

    def __init__(self, name: str, codes: Iterable[Any], has_categories: bool = False) -> None:
        self.name, self.filled, self.has_categories = name, 0, has_categories
        self.signs: set[str] = set()
        """The currency or percent signs beside its numbers."""
        self.in_doubt: str | None = None
        """A cell that is a number under either mark, but not the same one."""
        self._codes = as_text(pd.Series(list(codes), dtype=object))
        self.codes = np.fmax(*_numbers(self._codes)[0]) if len(self._codes) else np.zeros(0)
        """The numbers that stand for a missing value."""
        self._largest_bare = 0.0
        self._chunks: list[Floats] = []
        self._texts: list[pd.Series[Any]] = []
        self._first_unread: dict[str, tuple[int, str]] = {}

    def extend(self, cells: "pd.Series[Any]") -> None:
        """Read the next rows."""
        codes = self.codes
        if cells.dtype.kind in "biuf":
            values = cells.to_numpy(np.float64, na_value=np.nan)
            codes = codes.astype(np.float32) if cells.dtype.name.lower() == "float32" else codes
            found, blank = np.stack([values, values]), np.isnan(values)
        else:
            text = as_text(cells).replace({"true": "1", "false": "0"})
            blank = text.isin([*BLANKS, *self._codes]).to_numpy()
            found, signs = _numbers(text.mask(blank, ""))
            self.signs |= signs
            bare = np.abs(found[:, ~text.str.contains("%").to_numpy(bool)])
            self._largest_bare = np.fmax.reduce(bare, None, initial=self._largest_bare)
        read, before = np.isfinite(found), sum(chunk.shape[1] for chunk in self._chunks)
        for mark, own in zip(_MARKS, read, strict=True):
            for row in np.flatnonzero(~own & ~blank)[:1].tolist():
                self._first_unread.setdefault(mark, (before + row + 1, str(cells.iloc[row])))
        for row in np.flatnonzero(read.all(0) & (found[0] != found[1]))[:1]:
            self.in_doubt = self.in_doubt or str(cells.iloc[row])
        coded = np.isin(found, codes)
        self.filled += int(np.sum(~blank & ~coded.any(0)))
        self._chunks.append(np.where(read & ~coded, found, np.nan))
        self.has_categories |= cells.dtype == "category"
        if self.has_categories or 2 * read.any(0).sum() <= np.sum(~blank):
            self._texts.append(cells.copy())

    @property
    def text(self) -> "pd.Series[Any] | None":
        """Its cells as they were written, unless they are numbers."""
        is_whole = len(self._texts) == len(self._chunks)
        return pd.concat(self._texts, ignore_index=True) if is_whole else None

    @functools.cached_property
    def counts(self) -> list[int]:
        """Once all is read, how many cells hold a number under a point, and under a comma."""
        return list(sum(np.isfinite(chunk).sum(1) for chunk in self._chunks) + np.zeros(2, int))

    @property
    def roughly(self) -> Floats:
        """The numbers, under the mark that reads most of this column."""
        return np.concatenate([chunk[np.argmax(self.counts)] for chunk in self._chunks])

    def values(self, mark: str) -> Floats:
        """The numbers, with NaN for those that are missing. Any other cell raises."""
        if mark in self._first_unread:
            row, cell = self._first_unread[mark]
            raise StudyError(
                f"Row {row} of column {self.name!r} holds {cell[:40]!r}, which is not a finite "
                f"number with the decimal mark {mark!r}. Correct it, or declare it with missing."
            )
        if "%" in self.signs and 0 < self._largest_bare < 1:
            raise StudyError(f"Column {self.name!r} mixes percentages and fractions. Use one.")
        if len(self.signs) > 1:
            raise StudyError(f"Column {self.name!r} mixes units, {sorted(self.signs)}. Use one.")
        return np.concatenate([chunk[_MARKS.index(mark)] for chunk in self._chunks])


def decimal_mark(columns: list[Column], separator: str | None, usual: str | None = None) -> str:
    """The mark under which more cells are numbers; in a tie the `usual` one, or else it raises."""
    point, comma = np.sum([column.counts for column in columns], 0)
    if usual and point == comma:
        return usual
    for column in columns if point == comma else ():
        if column.in_doubt and ("," in column.in_doubt or separator in (";", "\t", "|")):
            raise StudyError(
                f"Column {column.name!r} holds {column.in_doubt!r}, whose mark may set off "
                "decimals or thousands. Set decimal to '.' or ','."
            )
    return "," if comma > point else "."


def as_text(cells: "pd.Series[Any]") -> "pd.Series[Any]":
    """Any cells as trimmed text in lower case, empty where they are missing."""
    text = cells.map(str, na_action="ignore") if cells.dtype == object else cells
    return text.astype("string[pyarrow]").fillna("").str.strip().str.lower().str.replace("−", "-")


def _numbers(text: "pd.Series[Any]") -> tuple[Floats, set[str]]:
    """A row of the cells' values for each decimal mark, and the signs that stood beside them."""
    # Most cells of most files can be nothing but a number with a point, and need no more thought.
    is_sure = text.str.fullmatch(r"-?[0-9]+\.(?:[0-9]{4,}|[0-9]{1,2})(?:e[+-]?[0-9]+)?").to_numpy(
        bool
    )
    found = np.full((2, len(text)), np.nan)
    found[0, is_sure] = text[is_sure].astype("float64[pyarrow]").to_numpy(np.float64)
    found[:, ~is_sure], signs = _any_numbers(text[~is_sure])
    return found, signs


def _any_numbers(text: "pd.Series[Any]") -> tuple[Floats, set[str]]:
    signs = set()
    if text.str.contains(rf"{_SIGN}|\(|\d-$").any():
        shapes = text.str.replace(rf"[-+()\d.,{_SPACES}]", "", regex=True).unique()
        signs = {shape for shape in shapes if re.fullmatch(_SIGN, shape)}
        beside = rf"^([-+(]?)[{_SPACES}]*{_SIGN}[{_SPACES}]*|[{_SPACES}]*{_SIGN}(\)?)$"
        text = text.str.replace(beside, r"\1\2", regex=True)
        text = text.str.replace(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", regex=True)  # as in accounts
    found = np.full((2, len(text)), np.nan)
    for values, mark, other in zip(found, _MARKS, _MARKS[::-1], strict=True):
        plain = rf"(?:[0-9]+[{mark}]?[0-9]*|[{mark}][0-9]+)(?:e[+-]?[0-9]+)?"
        grouped = rf"[1-9][0-9]{{0,2}}(?:[{other}{_SPACES}][0-9]{{3}})+(?:[{mark}][0-9]*)?"
        is_plain, is_grouped = (
            text.str.fullmatch(f"[+-]?{form}").to_numpy(bool) for form in (plain, grouped)
        )
        ungrouped = text[is_grouped].str.replace(f"[{other}{_SPACES}]", "", regex=True)
        for read, digits in ((is_plain, text[is_plain]), (is_grouped, ungrouped)):
            pointed = digits if mark == "." else digits.str.replace(mark, ".")
            values[read] = pointed.astype("float64[pyarrow]").to_numpy(np.float64)
    return found, signs
