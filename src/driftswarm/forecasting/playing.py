"""Playing the tracks of a forecaster, on all the cores."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

from driftswarm.core.errors import StudyError
from driftswarm.core.host import usable_cores
from driftswarm.forecasting.engine import CHUNK, Engine
from driftswarm.forecasting.memory import Memory
from driftswarm.forecasting.rows import Played, Rows, each_series
from driftswarm.forecasting.schema import Schema
from driftswarm.forecasting.track import NEVER, Setting, Track
from driftswarm.streams.labels import check_distinct

MOST_BYTES = 4e9


def groups_of(rows: Rows, schema: Schema) -> dict[str, Any]:
    """The name of each track, and which of the `rows` are its own."""
    return dict(each_series(rows.series)) if schema.is_separate else {"": slice(None)}


def setting_of(memory: Memory) -> Setting:
    """How its tracks are played."""
    schema = memory.schema
    return Setting(
        memory.committee,
        memory.engine,
        memory.delay,
        schema.calendar,
        schema.clock is not None,
        schema.is_pooled,
    )


def play(
    memory: Memory,
    groups: Mapping[str, Rows],
    every: int = NEVER,
    done: Callable[[int, int], None] = lambda rows, total: None,
) -> tuple[Memory, Played]:
    """Play each track's rows in place of its open ones, with a path for one in `every`."""
    if new := [name for name in groups if name not in memory.tracks]:
        check_distinct([*memory.tracks, *new])
        _check_size(memory.engine, len(memory.tracks) + len(new))
    total, counts, stop = sum(len(rows.y) for rows in groups.values()), [0], threading.Event()

    def count(rows: int) -> None:
        if stop.is_set():
            raise CancelledError
        counts[0] += rows
        done(counts[0], total)

    def advanced(name: str) -> tuple[Track, Played]:
        track = memory.tracks.get(name) or Track.first(memory.engine, groups[name])
        return track.advanced(groups[name], setting)

    setting = setting_of(memory)._replace(every=every, done=count, is_brief=total <= CHUNK)
    if setting.is_brief:
        found = list(map(advanced, groups))
    elif len(groups) > 1:
        with _threads(usable_cores(), stop) as pool:
            found = list(pool.map(advanced, groups))
    else:
        with _threads(1, stop) as pool:
            setting = setting._replace(helper=pool)
            found = list(map(advanced, groups))
    tracks, parts = zip(*found, strict=True)
    later = {**memory.tracks, **dict(zip(groups, tracks, strict=True))}
    return dataclasses.replace(memory, tracks=later), Played.joined(parts)


@contextlib.contextmanager
def _threads(count: int, stop: threading.Event) -> Iterator[ThreadPoolExecutor]:
    """A pool that drops its work after an error or an interrupt."""
    pool = ThreadPoolExecutor(count)
    try:
        yield pool
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def _check_size(engine: Engine, models: int) -> None:
    if models > (most := max(int(MOST_BYTES // engine.state_bytes), 1)):
        raise StudyError(
            f"{models:,} series are past the limit of {most:,} for so many features, since their "
            f"models would take over {MOST_BYTES / 1e9:.0f} GB. Replay fewer at once."
        )
