"""Looking over a table for what would quietly spoil a verdict."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from driftswarm.core.errors import StudyError
from driftswarm.core.means import Floats
from driftswarm.streams.cells import BLANKS, as_text
from driftswarm.streams.dates import Cells
from driftswarm.streams.ordering import Order
from driftswarm.streams.reading import spelling
from driftswarm.streams.time_column import part_of_date, words

EXACT = 2e-5  # a fit is suspect at this share of the loss of repeating the last target
LARGEST = 1e60  # so that squares of ratios stay finite
_SUMMARY = (
    r"\W*(?:\w+ )?(?:(?:sub-?)?totals?|sum|summe|gesamt|averages?|avg|mean|median|overall|count"
    r"|min(?:imum)?|max(?:imum)?|std|std?\.? ?dev|sd|deviation|variance)(?:[ :(][^,]{0,20})?\W*"
)
_TOTAL, _ONE_OFF = r"(?:sub-? ?|grand )?totals?:?|sub-? ?total .*", r"total \S+|\S+ total"
SUMMARY_ROWS = 12
_WILD, _FEWEST_VALUES, _FEWEST_ROWS = 8, 50, 10


def check_one_table(chunk: pd.DataFrame, target: int, rows_before: int) -> None:
    """Refuse a second header: the first one again, or a row of words after an empty line.

    The chunk is a text file's, indexed by line, and `target` is the place of that column.
    """
    name, targets = spelling(chunk.columns[target]), as_text(chunk.iloc[:, target])
    again = (targets == name).to_numpy(bool) & (not name.isdecimal())
    apart = np.diff(chunk.index, prepend=chunk.index[0]) > 1
    apart[1:] |= apart[:-1] | (targets == "").to_numpy(bool)[:-1]  # below a title
    cells = as_text(pd.Series(chunk[apart].to_numpy().ravel()))
    filled, named = (
        each.to_numpy(bool).reshape(-1, chunk.shape[1])
        for each in (~cells.isin([*BLANKS, "true", "false"]), cells.str.match(r"\W*[^\W\d]"))
    )
    apart[apart] = (named >= filled).all(1) & (filled.sum(1) > 1) & filled[:, target]
    for row in np.flatnonzero(again | apart)[:1]:
        raise StudyError(
            f"Row {rows_before + row + 1} is another header, so the file holds two tables or more. "
            "Keep one table in it, under one header."
        )


def without_footnotes(chunk: pd.DataFrame, target: int) -> pd.DataFrame:
    """A text file's chunk, less any last lines that are only a remark, such as the source."""
    tail = chunk.tail(SUMMARY_ROWS)
    alone = (tail.iloc[:, 1:] == "").all(axis=1) & (tail.iloc[:, target] == "")
    remarks = alone & tail.iloc[:, 0].str.match(r"[^\d]*[A-Za-z]{2}:? [A-Za-z]{2}")
    return chunk.iloc[: len(chunk) - int(remarks[::-1].astype(bool).cummin().sum())]


def check_summaries(tail: pd.DataFrame, labels: Mapping[str, Cells], rows: int) -> None:
    """Refuse rows of totals, averages or the like, given the last rows and the text columns."""
    found = []
    for name, cells in tail.items():
        text = as_text(cells)
        whole = as_text(labels.get(str(name), cells))
        for row in np.flatnonzero(text.str.fullmatch(_SUMMARY).to_numpy(bool)):
            # A grade of "average" occurs elsewhere too, or has ordinary rows after it.
            rest = text.iloc[row:]
            ends = (rest.str.fullmatch(_SUMMARY) | rest.str.fullmatch(r"\d\d%|")).all()
            is_name = len(rest) == 1 and rest.iloc[0] in ("max", "min")
            if ends and not is_name and rows > 1 and (whole == text.iloc[row]).sum() == 1:
                found.append((rows - len(tail) + row, name, cells.iloc[row]))
    for name, cells in labels.items():
        text = as_text(cells)
        if not text.drop_duplicates().str.contains("total|average|mean|sum|median").any():
            continue
        leads = text.index.isin([0]) & text.isin(["average", "mean", "sum", "median"])
        alone = ~text.duplicated(keep=False) & (text.str.fullmatch(_ONE_OFF) | leads)
        subtotals = np.flatnonzero((text.str.fullmatch(_TOTAL) | alone).to_numpy(bool))
        if 0 < len(subtotals) < rows / 5:
            found.append((subtotals[0], name, cells.iloc[subtotals[0]]))
    if found:
        row, name, cell = min(found, key=lambda each: each[0])
        raise StudyError(
            f"Row {row + 1} holds totals or another summary, by {str(cell)!r} in column {name!r}. "
            "Remove it, and any like it."
        )


def check_last_row(values: Floats) -> None:
    """Refuse a last row that has no label, but is the sum or the mean of those above it."""
    above, last = values[:-1], values[-1]
    if len(above) < 2 * _FEWEST_ROWS:
        return
    moving = ~np.isnan(last) & (np.fmax.reduce(above) > np.fmin.reduce(above))
    above, last = above[:, moving], last[moving]
    rounding = 0.005 * np.nanstd(above, 0)
    # One column alone would now and then match by chance, unless it matches to the last digit.
    tolerance = rounding if len(last) > 1 else 1e-6 * rounding
    for kind, summary in {"totals": np.nansum(above, 0), "averages": np.nanmean(above, 0)}.items():
        if (
            len(last)
            and (np.abs(last - summary) < tolerance).all()
            and not (above == last).all(1).any()
        ):
            raise StudyError(f"Row {len(values)} holds {kind} of the rows above it. Remove it.")


def marks_time(name: str, values: Floats, order: Order) -> str | None:
    """Whether a column is "a row counter" or "a year", and so says only where a row stands."""
    ordered = values[order.rows]
    known = ordered[~np.isnan(ordered)]
    whole, rises = not (known % 1).any(), (np.diff(known) >= 0).all()
    years = whole and known.min() >= 1800 and known.max() <= 2200
    if part_of_date(name) == "year" and whole:
        return "a year"
    if len(known) < _FEWEST_ROWS:
        return None
    if years and rises and ("year" in words(name) or np.diff(known).max() == 1):
        return "a year"
    gaps = np.diff(np.sort(known))
    if whole and gaps.min() > 0 and np.mean(gaps == 1) > 0.5:
        return "a row counter"
    by_series = np.argsort(order.series, kind="stable")
    moves = np.diff(ordered[by_series])[np.diff(order.series[by_series]) == 0]
    steady = len(moves) and moves[0] and np.allclose(moves, moves[0], rtol=1e-6, atol=0)
    return "a row counter" if steady else None


def check_values(name: str, values: Floats) -> None:
    """Refuse a column that cannot be learned from."""
    if np.isnan(values).all():
        raise StudyError(f"Column {name!r} holds no numbers. Leave it out.")
    if np.nanmax(np.abs(values)) > LARGEST:
        row = np.nanargmax(np.abs(values)) + 1
        raise StudyError(f"Row {row} of column {name!r} is past the limit of {LARGEST:g} in size.")


def wild_value(name: str, values: Floats) -> str | None:
    """In words, any value that looks like a slip or an undeclared code: far from all but a few."""
    known = values[~np.isnan(values)]
    distinct, counts = np.unique(known, return_counts=True)
    if len(distinct) > 3 and distinct[0] <= -9 and distinct[1] > distinct[0] / 2 and counts[0] > 1:
        return f"{name} is {distinct[0]:g} in {counts[0]:,} rows"
    if len(distinct) < _FEWEST_VALUES:
        return None
    centre = np.median(distinct)
    usual = np.sort(np.abs(distinct - centre))[-3 - len(distinct) // 2000]
    row = np.nanargmax(np.abs(values - centre))
    wild = abs(values[row] - centre) > _WILD * usual
    return f"{name} is {values[row]:g} in row {row + 1:,}" if wild else None
