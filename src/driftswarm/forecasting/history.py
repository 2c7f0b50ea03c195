"""A replay's folder as its file grows: which rows were played before, and what was found."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from driftswarm.core.errors import StudyError
from driftswarm.core.means import Places
from driftswarm.core.tables import holds_users_code
from driftswarm.forecasting import archive, stored
from driftswarm.forecasting.memory import Memory
from driftswarm.forecasting.playing import groups_of, play
from driftswarm.forecasting.rows import Played, Rows
from driftswarm.forecasting.schema import Schema
from driftswarm.streams.stream import Stream
from driftswarm.study.results.folder import ELSEWHERE

_PATH_POINTS, _FEWEST_POINTS, _MOST_LISTED = 2000, 50, 10
_MIXER = np.uint64(0x9E3779B97F4A7C15)
Digests = NDArray[np.uint64]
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
        return _completed(dataclasses.replace(memory, schema=schema), rows, None, done)

    @staticmethod
    def resumed(
        file: Path, blank: Memory, stream: Stream, warm_up: float, done: Progress
    ) -> "History":
        """Play the rows that the history in a `file` has not settled. Refuse to contradict it."""
        settings, arrays = archive.unpacked(file)
        folder, schema = file.parent.parent, stored.schema_of(settings)
        there = _identity(settings | dataclasses.asdict(schema))
        here = _identity(
            stored.described(blank) | dataclasses.asdict(blank.schema) | {"warm_up": warm_up}
        )
        for name in (name for name in here if here[name] != there[name]):
            raise StudyError(
                f"{folder} holds a replay of other data or settings: {name} is {there[name]} "
                f"there, and {here[name]} here. {ELSEWHERE}"
            )
        schema, rows = schema.rows_of(stream)
        old = {
            name: arrays.pop(f"history/{name}")
            for name in ("keys", "inputs", "y", "numbers", "is_settled")
        }
        places, was_filled = _matched(old, rows, schema, folder)
        own = blank.committee.predictors
        if was_filled.any() or holds_users_code(own):
            history = History.afresh(blank, stream, done)
            if not was_filled.any():  # a user's code is known by what it predicts
                _check_predictions(
                    arrays, history, places[old["is_settled"]], old["is_settled"], folder
                )
                return history
            late = _listed(rows.number[places[was_filled]])
            return history._replace(
                notes=[f"Targets came late, in {late}, so all rows were played again."]
            )

        memory = dataclasses.replace(stored.restored(settings, arrays, own, file), schema=schema)
        kept, numbers = old["is_settled"], rows.number[places]
        columns = {
            n.removeprefix("played/"): a[kept] for n, a in arrays.items() if n.startswith("played/")
        }
        sampled = pd.Index(old["numbers"]).get_indexer(pd.Index(arrays["history/sampled"]))
        paths = arrays["history/paths"][kept[sampled]]
        before = Played(numbers[kept], columns, numbers[sampled[kept[sampled]]], paths)
        is_left = ~np.isin(rows.number, before.numbers)
        _check_none_inserted(memory, left := rows.take(is_left), folder)
        if memory.tracks.keys() - (set(left.series) if schema.is_separate else [""][: len(left.y)]):
            return History.afresh(blank, stream, done)  # some model's open rows have all gone
        history = _completed(memory, rows, before, done)
        known = int(np.sum(kept | ~np.isnan(old["y"])))
        note = f"{known:,} rows were played before, and the other {len(rows.y) - known:,} now."
        return history._replace(notes=[note])

    def packed(self, warm_up: float) -> memoryview:
        """The file that `resumed` reads."""
        (settings, arrays), rows, played = stored.contents(self.memory), self.rows, self.played
        still_open = np.concatenate([track.open.number for track in self.memory.tracks.values()])
        history: archive.Arrays = dict(
            zip(("keys", "inputs"), _digests(rows, self.memory.schema), strict=True)
        )
        history |= {
            "y": rows.y,
            "numbers": rows.number,
            "is_settled": ~np.isin(rows.number, still_open),
        }
        history |= {"sampled": played.sampled, "paths": played.paths}
        arrays |= {f"history/{name}": each for name, each in history.items()}
        arrays |= {f"played/{name}": each for name, each in played.columns.items()}
        return archive.packed(settings | {"warm_up": float(warm_up)}, arrays)


def _completed(memory: Memory, rows: Rows, before: Played | None, done: Progress) -> History:
    """Paths thin out by halves as rows are added, so those that were kept are always enough."""
    lengths = pd.Series(rows.series).value_counts() if memory.schema.is_separate else [len(rows.y)]
    points = max(_PATH_POINTS // len(lengths), _FEWEST_POINTS)
    every = 1 << ((int(max(lengths)) - 1) // points).bit_length()
    left = rows if before is None else rows.take(~np.isin(rows.number, before.numbers))
    groups = {name: left.take(own) for name, own in groups_of(left, memory.schema).items()}
    memory, played = play(memory, groups, every, done)
    played = Played.joined([played] if before is None else [before, played]).of(rows.number)
    places = pd.Index(rows.number).get_indexer(pd.Index(played.sampled))
    kept = np.argsort(places)
    kept = kept[(played.columns["ordinal"][places[kept]] + 1) % every == 0]
    played = played._replace(sampled=played.sampled[kept], paths=played.paths[kept])
    return History(dataclasses.replace(memory, rows=len(rows.y)), rows, played, [])


def _identity(table: Mapping[str, Any]) -> dict[str, Any]:
    """What must stay the same, under the names that users know it by."""
    same = {name: table[name] for name in ("target", "features", "classes", "series")}
    same |= {"categories": list(table["categories"]), "forecast": table["forecasts"]}
    same |= {"time": table["clock"] and table["clock"]["columns"]}
    same |= {
        "one model for each series": table["is_separate"],
        "several series in one model": table["is_pooled"],
    }
    return same | {
        name: table[name] for name in ("lags", "delay", "level", "warm_up", "predictors")
    }


def _digests(rows: Rows, schema: Schema) -> tuple[Digests, Digests]:
    """Of where each row stands, which is its series and its time or place; and of its inputs."""
    codes, names = pd.factorize(rows.series)
    series = np.frombuffer(b"".join(hashlib.sha256(n.encode()).digest()[:8] for n in names), "<u8")
    codes, series = codes * schema.is_separate, series[codes]
    place = (
        rows.clock if schema.clock else pd.Series(codes).groupby(codes).cumcount().to_numpy(float)
    )
    keys = _mixed(series, place)
    inputs = keys
    for column in rows.values.T:
        inputs = _mixed(inputs, column)
    return keys, inputs


def _mixed(digests: Digests, values: NDArray[Any]) -> Digests:
    bits = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
    for _ in range(2):
        digests = (digests ^ bits) * _MIXER
        digests, bits = digests ^ (digests >> np.uint64(32)), np.zeros(1, np.uint64)
    return digests


def _found(wanted: Digests, among: Digests) -> Places:
    """The place of each digest `among` others, or -1. Those that repeat are paired in turn."""
    first, second = (
        _mixed(each, pd.Series(each).groupby(each).cumcount().to_numpy(float))
        for each in (wanted, among)
    )
    return np.asarray(pd.Index(second).get_indexer(pd.Index(first)))


def _matched(
    old: Mapping[str, Any], rows: Rows, schema: Schema, folder: Path
) -> tuple[Places, Any]:
    """Where each old row now stands, and whether it was settled with no target but has one now."""
    keys, inputs = _digests(rows, schema)
    places = _found(_mixed(old["inputs"], old["y"]), _mixed(inputs, rows.y))

    def among_the_rest(which: Any, before: Digests, now: Digests) -> None:
        free = np.setdiff1d(np.arange(len(now)), places)
        places[which] = np.append(free, -1)[_found(before[which], now[free])]

    # A row that still waited for its target was only a question, so it may change or go.
    is_lost = (places < 0) & (old["is_settled"] | ~np.isnan(old["y"]))
    among_the_rest(was_blank := is_lost & np.isnan(old["y"]), old["inputs"], inputs)
    if (is_lost := is_lost & (places < 0)).any():
        among_the_rest(is_lost, old["keys"], keys)
        edited, gone = (
            rows.number[places[is_lost & (places >= 0)]],
            old["numbers"][is_lost & (places < 0)],
        )
        faults = [f"{_listed(edited)} now differ{'s' * (len(edited) == 1)}"] if len(edited) else []
        faults += [f"what stood in {_listed(gone)} is gone"] if len(gone) else []
        raise _edited(folder, ", and ".join(faults))
    return places, was_blank


def _check_none_inserted(memory: Memory, rows: Rows, folder: Path) -> None:
    settled = pd.Series({name: track.position.clock for name, track in memory.tracks.items()})
    ends = settled.reindex(rows.series).to_numpy() if memory.schema.is_separate else settled[""]
    if memory.schema.clock and len(early := rows.number[rows.clock <= ends]):
        raise _edited(folder, f"{_listed(early)} came in among them")


def _check_predictions(
    arrays: archive.Arrays, history: History, places: Places, kept: Any, folder: Path
) -> None:
    for name in history.memory.committee.predictors:
        now, before = history.played.columns[name][places], arrays[f"played/{name}"][kept]
        if not np.allclose(now, before, 0, 1e-6 * np.nanstd(history.rows.y), equal_nan=True):
            raise StudyError(
                f"{folder} holds a replay of other data or settings: {name} predicted something "
                f"else there. {ELSEWHERE}"
            )


def _edited(folder: Path, fault: str) -> StudyError:
    return StudyError(
        f"{folder} holds a replay of other data or settings, or rows were edited after they were "
        f"played: {fault}. Nothing was changed. Undo the edit, or choose another output folder to "
        "replay from the start."
    )


def _listed(numbers: Places) -> str:
    shown, more = np.sort(numbers)[:_MOST_LISTED].tolist(), len(numbers) - _MOST_LISTED
    return f"row{'s' * (len(numbers) > 1)} {str(shown)[1:-1]}{f' and {more:,} more' * (more > 0)}"
