"""A user's table as a stream: which columns count, and which rows."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from driftswarm.core.errors import StudyError, bad_value
from driftswarm.core.means import Floats
from driftswarm.predictors.committee.inputs import MOST_CATEGORIES
from driftswarm.streams import labels, screening
from driftswarm.streams.cells import Column, as_text, decimal_mark
from driftswarm.streams.labels import Names
from driftswarm.streams.ordering import Order, order_of
from driftswarm.streams.table import Choices, Table, check_width, read_table
from driftswarm.streams.time_column import holds_dates

_ROWS_PER_CATEGORY = 10


@dataclasses.dataclass(frozen=True)
class Stream:
    """Rows in the order of time, with NaN for what is missing."""

    target: str
    features: list[str]
    """Those that are numbers."""
    y: Floats
    x: Floats
    categories: dict[str, Names]
    forecasts: dict[str, Floats]
    classes: tuple[Any, Any] | None
    """What a `y` of 0 and of 1 stand for, if the target is a class."""
    order: Order
    decimal: str
    numbered: int
    """How many of the table's columns had only a number for a name."""
    notes: list[str]
    """What was done, was left out or looks wrong."""
    has_wild_values: bool


def read_stream(data: Any, choices: Choices) -> Stream:
    """The stream in a file, a DataFrame, a dict of columns, or an array."""
    table = read_table(data, choices)
    target, file, by_default = table.target, table.file, choices.features is None
    order = order_of(target.roughly, table.labels, table.time, choices.day_first, table.series)
    named = (
        {}
        if choices.categories is None
        else {c: _named(c, table, by_default) for c in table.features}
    )
    categories = {
        c: labels.known(own, missing_codes(choices)) for c, own in named.items() if own is not None
    }
    left_out = {
        column: why
        for column in table.features
        if by_default and not (column.has_categories and column in categories)
        if (why := _why_not(column, table, order, column in categories))
    }
    categories = {column: own for column, own in categories.items() if column not in left_out}
    features = [column for column in table.features if column not in left_out | categories]
    check_width(len(features) - 2 * by_default)  # before the work; a counter or a year may yet go
    words = _class_names(table, choices)
    used = [*[target] * (words is None), *table.forecasts, *features]
    mark = choices.decimal or decimal_mark(used or [target], file.separator if file else None)
    read = {column: column.values(mark) for column in used}
    for column, own in read.items():
        screening.check_values(column.name, own)
    for column in features if by_default else ():
        if why := screening.marks_time(column.name, read[column], order):
            left_out[column] = why
            del read[column]
    features = [column for column in features if column in read]
    check_width(len(features) + len(categories))

    notes = [*(file.notes if file else []), *order.notes, *_left_out_notes(left_out)]
    classes = _classes(read[target] if words is None else words, target.name, choices.classes)
    if classes:
        read[target] = labels.as_labels(
            target.name, read[target] if words is None else words, classes
        )
        _check_chances({column.name: read[column] for column in table.forecasts})
    wild = [note for c, own in read.items() if (note := screening.wild_value(c.name, own))]
    notes += _notes_on_cells(read, categories, wild)
    values = np.column_stack([read.pop(column) for column in (target, *table.forecasts, *features)])
    if not order.columns:
        screening.check_last_row(values)
    y, given, x = np.split(values[order.rows], [1, 1 + len(table.forecasts)], 1)
    return Stream(
        target.name,
        [column.name for column in features],
        y[:, 0],
        x,
        {column.name: own[order.rows] for column, own in categories.items()},
        dict(zip((column.name for column in table.forecasts), given.T, strict=True)),
        classes,
        order,
        mark,
        table.numbered,
        notes,
        bool(wild),
    )


def missing_codes(choices: Choices) -> list[str]:
    """The user's codes for a missing value, as text."""
    return as_text(pd.Series(list(choices.missing), dtype=object)).tolist()


def _is_text(column: Column) -> bool:
    return bool(column.filled and 2 * max(column.counts) <= column.filled)


def _named(column: Column, table: Table, by_default: bool) -> Names | None:
    """The column's categories, if it was declared to hold them, or holds a few words often."""
    is_declared, cells = column.has_categories, column.text
    if cells is None or not (is_declared or (_is_text(column) and not holds_dates(cells))):
        return None
    most = table.rows / (_ROWS_PER_CATEGORY if by_default else 2)
    if not is_declared and cells.nunique() > (min(most, MOST_CATEGORIES) if by_default else most):
        return None
    names = labels.names_of(cells, any_case=True)
    return names if is_declared or not by_default or (names != names[0]).any() else None


def _class_names(table: Table, choices: Choices) -> Names | None:
    """The target's cells, if they are words that may name its classes."""
    cells = table.target.text
    if cells is None or choices.classes is False or not _is_text(table.target):
        return None
    names = labels.names_of(cells, any_case=True)
    kinds = set(names) - {"", *missing_codes(choices)}
    names = labels.known(names, missing_codes(choices), kinds if len(kinds) == 2 else ())
    return names if len(set(names) - {""}) <= table.rows / 2 else None


def _classes(values: Floats | Names, name: str, wanted: bool | None) -> tuple[Any, Any] | None:
    if values.dtype == object:
        if len(found := sorted(set(values) - {""})) != 2:
            raise StudyError(
                f"Column {name!r} holds {len(found)} kinds of text, such as {str(found[:5])[1:-1]}"
                ". A target is a number, or one of two classes. Declare any code with missing."
            )
        return found[0], found[1]
    classes = None if wanted is False else labels.two_classes(np.asarray(values, float))
    if wanted and not classes:
        raise bad_value("classes", wanted, f"needs just two values in column {name!r}.")
    return classes


def _check_chances(forecasts: dict[str, Floats]) -> None:
    for name, values in forecasts.items():
        for row in np.flatnonzero((values < 0) | (values > 1))[:1]:
            raise StudyError(
                f"Row {row + 1} of column {name!r} holds {values[row]:g}. The target has two "
                "classes, so a forecast is a chance from 0 to 1. Otherwise set classes=False."
            )


def _notes_on_cells(
    read: dict[Column, Floats], categories: dict[Column, Names], wild: list[str]
) -> list[str]:
    notes = []
    if kinds := [f"{len(set(own)):,} in {column.name}" for column, own in categories.items()]:
        notes.append(f"Categories: {', '.join(kinds)}.")
    if signs := [f"{sign.upper()} in {column.name}" for column in read for sign in column.signs]:
        notes.append(f"Read as the numbers written, without their signs: {', '.join(signs)}.")
    gaps = {column.name: np.isnan(own).sum() for column, own in read.items()}
    if counts := [f"{count:,} in {name}" for name, count in gaps.items() if count]:
        notes.append(f"Missing cells: {', '.join(counts)}.")
    if wild:
        notes.append(f"Far from the other values: {'; '.join(wild)}. If wrong, set missing.")
    return notes


def _left_out_notes(left_out: dict[Column, str]) -> list[str]:
    names: dict[str, list[str]] = {}
    for column, why in left_out.items():
        if column.name or column.filled:
            names.setdefault(why, []).append(column.name or "a column")
    return [f"Left out, as {why}: {', '.join(each)}." for why, each in names.items()]


def _why_not(column: Column, table: Table, order: Order, has_categories: bool) -> str | None:
    """Why a column is no default feature, if its name or its cells alone show that."""
    reasons = {
        "it has no name": not column.name,
        "it tells the time or the series": column.name in order.columns,
        "dates or text": _is_text(column) and not has_categories,
        "the table's index": column.name in table.index_names,
        "mostly missing": 2 * max(column.counts) < table.rows and not has_categories,
    }
    return next((why for why, holds in reasons.items() if holds), None)
