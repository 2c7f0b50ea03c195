"""The predictors of a replay, with all that they have learned."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from driftswarm.forecasting import archive, stored
from driftswarm.forecasting.arrivals import arrivals
from driftswarm.forecasting.memory import Memory
from driftswarm.forecasting.new_rows import read_rows
from driftswarm.forecasting.playing import groups_of, play, setting_of
from driftswarm.forecasting.rows import Rows
from driftswarm.forecasting.track import Track
from driftswarm.predictors.committee.committee import Committee, CommitteeState
from driftswarm.predictors.predictor import Predictor
from driftswarm.study.results.folder import Folder

FILE = "forecaster.npz"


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

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (*stored.contents(self._memory), self.predictor.predictors, Path(FILE))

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
        setting, states = setting_of(self._memory), []
        for track in (each.taught_everything(setting) for each in self._memory.tracks.values()):
            past = track.pooled if setting.is_pooled else next(iter(track.pasts.values()))
            last, since = (each[0] for each in past.latest(np.array([track.position.times])))
            wait = np.nan_to_num(track.position.steps[-1] + 1 - since, nan=1)
            states.append(CommitteeState(track.states, last, wait))
        stacked: CommitteeState = jax.tree.map(stored.stacked, *states)
        return stacked if self.series else jax.tree.map(lambda leaf: leaf[0], stacked)

    def advance(
        self, new_rows: Any, target: Any = None, forecast: Any = None
    ) -> tuple[pd.DataFrame, "Forecaster"]:
        """Predict each of some further rows, and learn from those whose targets are known.

        The numbers are those of a replay of the whole history, and the cost does not grow with it.

        A row with no target is only predicted. Give it again once its target is known, before or
        along with any later target for its model, and it is learned from. It is recognised by its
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
        schema, rows, index = read_rows(self._memory.schema, new_rows, target, forecast)
        memory = dataclasses.replace(self._memory, schema=schema)
        if not len(index):
            return memory.table(rows, dict.fromkeys(memory.engine.shown, np.zeros(0))), self
        rows = rows.take(order := np.argsort(rows.clock, kind="stable"))
        groups, first = groups_of(rows, schema), Track.first(memory.engine, rows)
        numbers, kept, tracks = np.zeros(len(order), np.intp), {}, dict(memory.tracks)
        for name, own in groups.items():
            track = tracks.get(name, first)
            repeated = arrivals(track, rows.take(own), order[own], schema)
            numbers[order[own]] = np.append(track.open.number, 0)[repeated]
            # A cell that is left empty keeps the value that the waiting row had.
            again = np.arange(len(order))[own][repeated >= 0]
            given = rows.values[again]
            rows.values[again] = np.where(
                np.isnan(given), track.open.values[repeated[repeated >= 0]], given
            )
            if not len(again):
                track = tracks[name] = track.ready_for(rows.take(own), setting_of(memory))
            kept[name] = track.open.take(~np.isin(track.open.number, numbers[order[own]]))
        is_new = numbers == 0
        numbers[is_new] = self.rows + 1 + np.arange(is_new.sum())
        rows = rows._replace(number=numbers[order])

        def with_open(name: str, own: Any) -> Rows:
            joined = kept[name].then(rows.take(own))
            return joined.take(np.lexsort([joined.number, joined.clock]))

        memory = dataclasses.replace(memory, tracks=tracks)
        later, played = play(memory, {name: with_open(name, own) for name, own in groups.items()})
        later = dataclasses.replace(later, rows=self.rows + int(is_new.sum()))
        return later.table(rows, played.of(rows.number).columns, index[order]), Forecaster(later)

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
            own.replace(own.path / FILE, functools.partial(stored.write, self._memory))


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
    return _rebuilt(*archive.read(file), predictors or {}, file)


def _rebuilt(*contents: Any) -> Forecaster:
    return Forecaster(stored.restored(*contents))
