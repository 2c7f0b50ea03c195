"""A replay's folder as its file grows: which rows were played before, and what was found."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pandas as pd

from driftswarm.core.errors import StudyError
from driftswarm.core.means import Places
from driftswarm.core.tables import holds_users_code
from driftswarm.forecasting import archive, stored
from driftswarm.forecasting.edits import Ledger, check_none_inserted, listed
from driftswarm.forecasting.memory import Memory
from driftswarm.forecasting.playing import groups_of, play
from driftswarm.forecasting.rows import Played, Rows
from driftswarm.forecasting.schema import Schema
from driftswarm.streams.stream import Stream
from driftswarm.study.results.folder import ELSEWHERE

_PATH_POINTS, _FEWEST_POINTS = 2000, 50
Progress = Callable[[int, int], None]


class History(NamedTuple):
    """A whole stream once it has been played. What was `played` is in the order of its `rows`."""

    memory: Memory
    rows: Rows
    played: Played
    notes: list[str]

    @staticmethod
    def afresh(memory: Memory, stream: Stream, done: Progress) -> "History":
        """Play every row on a `memory` that is blank."""
        schema, rows = memory.schema.rows_of(stream)
        return _completed(dataclasses.replace(memory, schema=schema), rows, rows, None, done)

    @staticmethod
    def resumed(
        file: Path, blank: Memory, stream: Stream, warm_up: float, done: Progress
    ) -> "History":
        """Play the rows that the history in a `file` has not settled. Refuse to contradict it."""
        settings, arrays = archive.read(file)
        folder, own = file.parent.parent, blank.committee.predictors
        _check_settings(settings, blank, warm_up, folder)
        schema, rows = stored.schema_of(settings).rows_of(stream)
        ledger = Ledger._make(arrays.pop(f"ledger/{name}") for name in Ledger._fields)
        places, late = ledger.matched(rows, schema, folder)
        if len(late):
            note = f"Targets came late, in {listed(late)}, so all rows were played again."
            return History.afresh(blank, stream, done)._replace(notes=[note])
        before = _settled(arrays, ledger, rows.number[places])
        if holds_users_code(own):  # which is known only by what it predicts
            _check_predictions(before, history := History.afresh(blank, stream, done), folder)
            return history

        memory = dataclasses.replace(stored.restored(settings, arrays, own, file), schema=schema)
        left = rows.take(~np.isin(rows.number, before.numbers))
        check_none_inserted(memory, left, folder)
        if not len(left.y) or memory.tracks.keys() - groups_of(left, schema):
            return History.afresh(blank, stream, done)  # some model's open rows have all gone
        del arrays, ledger  # which are as large as the data
        known = int(np.sum(places >= 0))
        note = f"{known:,} rows were played before, and the other {len(rows.y) - known:,} now."
        return _completed(memory, rows, left, before, done)._replace(notes=[note])

    def write(self, warm_up: float, stream: BinaryIO) -> None:
        """Write the file that `resumed` reads."""
        (settings, arrays), played = stored.contents(self.memory), self.played
        ledger = Ledger.of(self.rows, self.memory)._asdict()
        arrays |= {f"ledger/{name}": each for name, each in ledger.items()}
        arrays |= {"paths/numbers": played.sampled, "paths/values": played.paths}
        arrays |= {f"played/{name}": each for name, each in played.columns.items()}
        archive.write(settings | {"warm_up": float(warm_up)}, arrays, stream)


def _completed(
    memory: Memory, rows: Rows, left: Rows, before: Played | None, done: Progress
) -> History:
    """Play those of the `rows` that are `left`, and join them to what was found `before`."""
    # Paths thin out by halves as rows are added, so those that were kept are always enough.
    lengths = pd.Series(rows.series).value_counts() if memory.schema.is_separate else [len(rows.y)]
    points = max(_PATH_POINTS // len(lengths), _FEWEST_POINTS)
    every = 1 << ((int(max(lengths)) - 1) // points).bit_length()
    groups = {name: left.take(own) for name, own in groups_of(left, memory.schema).items()}
    memory, played = play(memory, groups, every, done)
    played = Played.joined([played] if before is None else [before, played]).of(rows.number)
    places = pd.Index(rows.number).get_indexer(pd.Index(played.sampled))
    kept = np.argsort(places)
    kept = kept[(played.columns["ordinal"][places[kept]] + 1) % every == 0]
    played = played._replace(sampled=played.sampled[kept], paths=played.paths[kept])
    return History(dataclasses.replace(memory, rows=len(rows.y)), rows, played, [])


def _check_settings(
    settings: Mapping[str, Any], blank: Memory, warm_up: float, folder: Path
) -> None:
    now = stored.described(blank) | {"warm_up": warm_up}
    there, here = _identity(settings, stored.schema_of(settings)), _identity(now, blank.schema)
    for name, value in here.items():
        if value != there[name]:
            raise StudyError(
                f"{folder} holds a replay of other data or settings: {name} is {there[name]} "
                f"there, and {value} here. To go on, set that option as it was. Otherwise choose "
                "another output folder, to replay from the start."
            )


def _identity(settings: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """What must stay the same, under the names that users know it by."""
    return {
        "target": schema.target,
        "classes": schema.classes,
        "time": schema.clock and schema.clock.columns,
        "series": schema.series,
        "one model for each series": schema.is_separate,
        "several series in one model": schema.is_pooled,
        "forecast": schema.forecasts,
        "features": [*schema.features, *schema.categories],
        "categories": list(schema.categories),
        **{name: settings[name] for name in ("lags", "delay", "level", "warm_up", "predictors")},
    }


def _settled(arrays: archive.Arrays, ledger: Ledger, numbers: Places) -> Played:
    """What was found for the settled rows, under the `numbers` that all the rows now have."""
    kept = ledger.is_settled
    columns = {
        n.removeprefix("played/"): a[kept] for n, a in arrays.items() if n.startswith("played/")
    }
    sampled = pd.Index(ledger.numbers).get_indexer(pd.Index(arrays["paths/numbers"]))
    paths = arrays["paths/values"][kept[sampled]]
    return Played(numbers[kept], columns, numbers[sampled[kept[sampled]]], paths)


def _check_predictions(earlier: Played, history: History, folder: Path) -> None:
    later = history.played.of(earlier.numbers)
    for name in history.memory.committee.predictors:
        now, before = later.columns[name], earlier.columns[name]
        if not np.allclose(now, before, 0, 1e-6 * np.nanstd(history.rows.y), equal_nan=True):
            raise StudyError(
                f"{folder} holds a replay of other data or settings: {name} predicted something "
                f"else there. {ELSEWHERE}"
            )
