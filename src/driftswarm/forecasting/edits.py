"""Finding the rows that were played before in a file as it now stands, and any edits to them."""

import functools
import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from driftswarm.core.errors import StudyError
from driftswarm.core.means import Floats, Places
from driftswarm.forecasting.memory import Memory
from driftswarm.forecasting.rows import Rows
from driftswarm.forecasting.schema import Schema

_MIXER, _MOST_LISTED = np.uint64(0x9E3779B97F4A7C15), 10
_ROUNDING = 1e-8  # a spreadsheet saves fewer digits than it was given
Digests = NDArray[np.uint64]


class Ledger(NamedTuple):
    """The rows that were played."""

    keys: Digests
    """Where each stands: its series, and its time or else its place."""
    values: Floats
    y: Floats
    numbers: Places
    is_settled: NDArray[np.bool_]

    @staticmethod
    def of(rows: Rows, memory: Memory) -> "Ledger":
        """Once all the `rows` have been played."""
        still_open = np.concatenate([track.open.number for track in memory.tracks.values()])
        is_settled = ~np.isin(rows.number, still_open)
        return Ledger(_keys(rows, memory.schema), rows.values, rows.y, rows.number, is_settled)

    def matched(self, rows: Rows, schema: Schema, folder: Path) -> tuple[Places, Places]:
        """Where each of its rows is among the `rows`; and those that have gained a late target."""
        before, now = [self.keys], [_keys(rows, schema)]
        for digests, (values, y) in ((before, self[1:3]), (now, rows[3:])):
            digests.append(functools.reduce(_mixed, values.T, digests[0]))
            digests.append(_mixed(digests[1], y))
        # A row that still waited for its target was only a question, so it may change or go.
        places, is_fixed = np.full(len(self.y), -1), self.is_settled | ~np.isnan(self.y)
        for wanted, among in zip(before[::-1], now[::-1], strict=True):  # the closest matches first
            lost, is_free = is_fixed & (places < 0), np.ones(len(among) + 1, bool)
            is_free[places] = False
            free = np.flatnonzero(is_free[:-1])
            places[lost] = np.append(free, -1)[_found(wanted[lost], among[free])]

        doubted = np.flatnonzero((places >= 0) & (before[-1] != now[-1][places]))
        old, new = (
            np.column_stack([each.values[own], each.y[own]])
            for each, own in ((self, doubted), (rows, places[doubted]))
        )
        differs = ~np.isclose(old, new, _ROUNDING, 0, equal_nan=True)
        is_late = differs[:, -1] & np.isnan(old[:, -1])
        differs[:, -1] &= ~is_late
        faults, numbers = [], rows.number[places[doubted]]
        if len(edited := numbers[differs.any(1)]):
            names = np.array(
                [*schema.features, *schema.categories, *schema.forecasts, schema.target]
            )
            verb, columns = "differs" if len(edited) == 1 else "differ", names[differs.any(0)]
            faults.append(f"{listed(edited)} now {verb}, in {', '.join(columns[:_MOST_LISTED])}")
        if len(gone := self.numbers[is_fixed & (places < 0)]):
            faults.append(f"what stood in {listed(gone)} is gone")
        if faults:
            raise _edited(folder, "; and ".join(faults))
        return places, numbers[is_late]


def check_none_inserted(memory: Memory, rows: Rows, folder: Path) -> None:
    """Refuse any of these `rows`, which have not been played, that come among settled ones."""
    settled = pd.Series({name: track.position.clock for name, track in memory.tracks.items()})
    ends = settled.reindex(rows.series).to_numpy() if memory.schema.is_separate else settled[""]
    if memory.schema.clock and len(early := rows.number[rows.clock <= ends]):
        raise _edited(folder, f"{listed(early)} came in among them")


def listed(numbers: Places) -> str:
    """Rows, in words."""
    shown, more = np.sort(numbers)[:_MOST_LISTED].tolist(), len(numbers) - _MOST_LISTED
    return f"row{'s' * (len(numbers) > 1)} {str(shown)[1:-1]}{f' and {more:,} more' * (more > 0)}"


def _keys(rows: Rows, schema: Schema) -> Digests:
    codes, names = pd.factorize(rows.series)
    series = np.frombuffer(b"".join(hashlib.sha256(n.encode()).digest()[:8] for n in names), "<u8")
    return _mixed(series[codes], rows.clock if schema.clock else _turns(codes * schema.is_separate))


def _turns(values: NDArray[Any]) -> Floats:
    """How often each value has come before."""
    return np.asarray(pd.Series(values).groupby(values).cumcount(), np.float64)


def _mixed(digests: Digests, values: Floats) -> Digests:
    bits = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
    for _ in range(2):
        digests = (digests ^ bits) * _MIXER
        digests, bits = digests ^ (digests >> np.uint64(32)), np.zeros(1, np.uint64)
    return digests


def _found(wanted: Digests, among: Digests) -> Places:
    """The place of each digest `among` others, or -1. Those that repeat are paired in turn."""
    first, second = (pd.Index(_mixed(each, _turns(each))) for each in (wanted, among))
    return np.asarray(second.get_indexer(first))


def _edited(folder: Path, fault: str) -> StudyError:
    return StudyError(
        f"{folder} holds a replay of other data or settings, or rows were edited after they were "
        f"played: {fault}. Nothing was changed. Undo the edit, or choose another output folder to "
        "replay from the start."
    )
