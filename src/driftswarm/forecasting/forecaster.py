"""The predictors of a replay, with all that they have learned."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import pandas as pd

from driftswarm.core.errors import StudyError
from driftswarm.core.host import usable_cores
from driftswarm.core.means import Floats
from driftswarm.forecasting import archive, stored
from driftswarm.forecasting.arrivals import arrivals
from driftswarm.forecasting.engine import CHUNK, Engine
from driftswarm.forecasting.rows import Played, Rows, each_series
from driftswarm.forecasting.schema import Schema
from driftswarm.forecasting.stored import Memory
from driftswarm.forecasting.track import Setting, Track
from driftswarm.predictors.committee.committee import NAMES_IN_USE, Committee, CommitteeState
from driftswarm.predictors.predictor import Predictor
from driftswarm.study.results.folder import Folder

FILE = "forecaster.npz"
MOST_BYTES = 4e9


class Forecaster:
    """The predictors of a replay with all that they have learned, ready for further rows.

    Get one from `Replay.forecaster` or `load_forecaster`. It never changes: `advance` gives a new
    one, so an earlier one can be kept, or tried on other rows.

    Examples:
        >>> import numpy as np
        >>> import driftswarm as ds
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
        >>> forecaster = ds.replay({"x": x, "y": 2 * x + 0.1 * noise}, target="y").forecaster
        >>> predictions, forecaster = forecaster.advance({"x": 1.5})  # its target is not known yet
        >>> predictions[["auto_low", "auto", "auto_high"]].round().values.tolist()
        [[3.0, 3.0, 3.0]]
        >>> predictions, forecaster = forecaster.advance({"x": 1.5, "y": 3.1})  # now it is
        >>> predictions["row"].tolist(), forecaster.rows
        ([201], 201)
    """

    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def __repr__(self) -> str:
        memory = self._memory
        series = f" in {len(memory.tracks):,} series" * memory.schema.is_separate
        return f"<Forecaster of {memory.schema.target}, after {self.rows:,} rows{series}>"

    @property
    def rows(self) -> int:
        """How many rows it has been given, with or without their targets."""
        return self._memory.rows

    @property
    def series(self) -> list[str]:
        """The names of the series that have a model of their own, in the order of `state`."""
        return list(self._memory.tracks) if self._memory.schema.is_separate else []

    @property
    def categories(self) -> dict[str, list[str]]:
        """For each categorical feature, its categories in the order of their codes."""
        return {name: list(known) for name, known in self._memory.schema.categories.items()}

    @property
    def columns(self) -> list[str]:
        """What each entry of an input to `predictor` stands for."""
        schema, lags = self._memory.schema, range(1, 1 + (self.predictor.lags or 0))
        past = (f"{schema.target}, lag {lag}" for lag in lags)
        return [*schema.features, *past, *schema.categories, *schema.forecasts]

    @property
    def predictor(self) -> Committee:
        """The pure predictor underneath, for your own `jit`, `scan` or `vmap`."""
        return self._memory.committee

    @property
    def state(self) -> CommitteeState:
        """The state of `predictor`, in float64, once it has learned from every target so far.

        If each series has its own model, their states are stacked on a first axis, for `vmap`.
        """
        setting, states = _setting(self._memory), []
        for track in (each.taught_everything(setting) for each in self._memory.tracks.values()):
            past = track.pooled if setting.is_pooled else next(iter(track.pasts.values()))
            last, since = (each[0] for each in past.latest(np.array([track.position.times])))
            wait = np.nan_to_num(track.position.times - since, nan=1)
            states.append(CommitteeState(track.states, last, wait))
        stacked: CommitteeState = jax.tree.map(stored.stacked, *states)
        return stacked if self.series else jax.tree.map(lambda leaf: leaf[0], stacked)

    def advance(
        self, new_rows: Any, target: Any = None, forecast: Any = None
    ) -> tuple[pd.DataFrame, "Forecaster"]:
        """Predict each of some further rows, and learn from those whose targets are known.

        The numbers are those of a replay of the whole history, and the cost does not grow with it.

        A row with no target is only predicted. Give it again once its target is known, before or
        along with any later target of its series, and it is learned from. It is recognised by its
        time and series, or if there is no time, by its features.

        Args:
            new_rows: A DataFrame, a dict of columns, an array or a file, with the columns that
                were replayed. One row may also be a dict of values, or a Series. The target's
                column may be left out.
            target: The targets, if they are not a column of `new_rows`.
            forecast: The same for your present forecasts.

        Returns:
            The predictions, and the forecaster after these rows. The table is like
            `Replay.predictions`, in the order of time, and keeps the index of `new_rows`.

        Raises:
            StudyError: A column is missing, a cell cannot be read, or a row comes before targets
                that have been given.
        """
        schema, rows, index = self._memory.schema.read(new_rows, target, forecast)
        memory = dataclasses.replace(self._memory, schema=schema)
        if not len(index):
            return table_of(memory, rows, dict.fromkeys(memory.shown, np.zeros(0))), self
        rows = rows.take(order := np.argsort(rows.clock, kind="stable"))
        groups, first = _groups(rows, schema), Track.first(memory.engine, rows)
        numbers, kept = np.zeros(len(order), np.intp), {}
        for name, own in groups.items():
            track = memory.tracks.get(name, first)
            repeated = arrivals(track, rows.take(own), order[own], schema)
            numbers[order[own]] = np.append(track.open.number, 0)[repeated]
            is_kept = np.ones(len(track.open.y) + 1, bool)
            is_kept[repeated] = False
            kept[name] = track.open.take(is_kept[:-1])
        is_new = numbers == 0
        numbers[is_new] = self.rows + 1 + np.arange(is_new.sum())
        rows = rows._replace(number=numbers[order])

        def with_open(name: str, own: Any) -> Rows:
            joined = kept[name].then(rows.take(own))
            return joined.take(np.lexsort([joined.number, joined.clock]))

        later, played = _played(
            memory, {name: with_open(name, own) for name, own in groups.items()}
        )
        later = dataclasses.replace(later, rows=self.rows + int(is_new.sum()))
        return table_of(later, rows, played.of(rows.number).columns, index[order]), Forecaster(
            later
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write it to `forecaster.npz` in a folder, in place of any that was saved there.

        The file holds only arrays and settings. It is replaced whole or not at all, even if the
        process is killed.

        Args:
            folder: It is made if need be.

        Raises:
            StudyError: The folder cannot be written to, or another process is writing to it.
        """
        with (own := Folder(folder)).claimed():
            own.replace(own.path / FILE, archive.packed(*stored.contents(self._memory)))


def load_forecaster(
    folder: str | os.PathLike[str], predictors: Mapping[str, Predictor] | None = None
) -> Forecaster:
    """Read a forecaster that `Forecaster.save` wrote, or that a replay left in its `out` folder.

    Loading runs no code from the file.

    Args:
        folder: The folder that holds `forecaster.npz`.
        predictors: Any predictors of your own classes, under the names and with the settings that
            they had in `replay`. Built-in ones are rebuilt from the file.

    Returns:
        The forecaster, which goes on exactly as the saved one would have.

    Raises:
        StudyError: The file is missing, is damaged or comes from a later version, or a predictor
            is not given or does not match.

    Examples:
        >>> import tempfile
        >>> import numpy as np
        >>> import driftswarm as ds
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ds.replay({"x": x, "y": 2 * x + noise}, target="y").forecaster.save(folder)
        ...     ds.load_forecaster(folder)
        <Forecaster of y, after 200 rows>
    """
    path = Folder(folder).path
    file = path if path.is_file() else path / FILE
    return Forecaster(stored.restored(*archive.unpacked(file), predictors or {}, file))


def played_on(
    memory: Memory, rows: Rows, every: int, done: Callable[[int, int], None]
) -> tuple[Memory, Played]:
    """Play `rows` in place of the open ones, with a path for one in `every`, and say what's done."""
    groups = {name: rows.take(own) for name, own in _groups(rows, memory.schema).items()}
    return _played(memory, groups, every, done)


def table_of(
    memory: Memory, rows: Rows, columns: Mapping[str, Floats], index: Any = None, scored: Any = None
) -> pd.DataFrame:
    """The predictions for `rows`, as users see them."""
    table: dict[str, Any] = {"target": rows.y}
    for name in memory.shown:
        table[name] = columns[name]
        if name == "forecast" and len(names := forecast_names(memory)) > 1:
            table |= dict(zip(names, rows.values.T[-len(names) :], strict=True))
    found = pd.DataFrame(np.array(list(table.values())).T, index, list(table), copy=False)
    found.insert(0, "row", rows.number)
    if scored is not None:
        found.insert(2, "scored", scored)
    if memory.schema.is_separate:
        found.insert(1, "series", rows.series)
    return found


def forecast_names(memory: Memory) -> list[str]:
    """What each of several forecasts is called in the results."""
    taken = {*NAMES_IN_USE, *memory.committee.predictors}
    return [f"{name} (yours)" if name in taken else name for name in memory.schema.forecasts]


def _groups(rows: Rows, schema: Schema) -> dict[str, Any]:
    return dict(each_series(rows.series)) if schema.is_separate else {"": slice(None)}


def _setting(memory: Memory) -> Setting:
    schema = memory.schema
    return Setting(
        memory.committee,
        memory.engine,
        memory.delay,
        schema.calendar,
        schema.clock is not None,
        schema.is_pooled,
    )


def _played(
    memory: Memory,
    groups: Mapping[str, Rows],
    every: int = 0,
    done: Callable[[int, int], None] = lambda rows, total: None,
) -> tuple[Memory, Played]:
    _check_size(
        memory.engine, len(memory.tracks) + sum(name not in memory.tracks for name in groups)
    )
    total, counts, stop = sum(len(rows.y) for rows in groups.values()), [0], threading.Event()

    def count(rows: int) -> None:
        if stop.is_set():
            raise CancelledError
        counts[0] += rows
        done(counts[0], total)

    def advanced(name: str) -> tuple[Track, Played]:
        track = memory.tracks.get(name) or Track.first(memory.engine, groups[name])
        return track.advanced(groups[name], setting)

    setting = _setting(memory)._replace(every=every, done=count)
    if total <= CHUNK:
        found = list(map(advanced, groups))
    elif len(groups) > 1:
        with _threads(usable_cores(), stop) as pool:
            found = list(pool.map(advanced, groups))
    else:
        with _threads(1, stop) as pool:
            setting = setting._replace(helper=pool)
            found = list(map(advanced, groups))
    tracks, parts = zip(*found, strict=True)
    tracks = {**memory.tracks, **dict(zip(groups, tracks, strict=True))}
    return dataclasses.replace(memory, tracks=tracks), Played.joined(parts)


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
