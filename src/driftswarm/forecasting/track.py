"""One model's way through its rows: what is known when, and what is still open.

Rows before the latest time that has a target are settled. The rest stay open, as they were given,
and are played again once more rows or their targets arrive. So however the rows are batched, each
meets the same state.
"""

import itertools
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from driftswarm.core.component import PyTree
from driftswarm.core.means import Floats, Places
from driftswarm.forecasting.engine import Engine
from driftswarm.forecasting.past import Past
from driftswarm.forecasting.rows import Played, Rows, each_series
from driftswarm.predictors.committee.committee import Committee, features_of, shown
from driftswarm.streams.calendar import Calendar

MOST_OPEN_TIMES, NEVER = 1000, 2**62
_BATCH_CELLS = 2**22
_SPARE_GAPS = 10


class Setting(NamedTuple):
    """How every track of a forecaster is played."""

    committee: Committee
    engine: Engine
    delay: int
    calendar: Calendar
    is_timed: bool
    is_pooled: bool
    """Whether one track serves several series."""
    every: int = NEVER
    """Paths are kept for one row in so many."""
    is_brief: bool = False
    """Whether so few rows are played that the next call is worth preparing for."""
    helper: Executor | None = None
    done: Callable[[int], None] = lambda rows: None


class Backlog(NamedTuple):
    """Settled rows whose targets come too late to have been learned yet."""

    records: Floats
    y: Floats
    times: Places


class Position(NamedTuple):
    """How far the settled rows reach."""

    rows: int = 0
    times: int = 0
    lessons: int = 0
    gaps: int = 0
    """How many more rows had a gap among their lags than had none."""
    clock: float = -np.inf
    steps: Places = np.zeros(1, np.intp)
    """Those of the latest times, as far back as the delay."""


class Track(NamedTuple):
    """What one model has learned from its settled rows, and the rows that are `open`."""

    states: PyTree
    backlog: Backlog
    position: Position
    pooled: Past
    """The targets of all its series together, if it has several."""
    pasts: Mapping[str, Past]
    open: Rows
    ahead: "Track | None" = None
    """What it would be were the open rows settled as they stand, if that is at hand."""

    @staticmethod
    def first(engine: Engine, like: Rows) -> "Track":
        """Before any row."""
        backlog = Backlog(np.zeros((0, engine.fields.width)), np.zeros(0), np.zeros(0, np.intp))
        return Track(engine.first, backlog, Position(), Past(), {}, like.take([]))

    def advanced(self, rows: Rows, setting: Setting) -> tuple["Track", Played]:
        """Play `rows`, which take the place of the open ones and are in the order of time."""
        times = _times(rows, setting)
        known = times[~np.isnan(rows.y)].max(initial=0)
        cut = int(times.searchsorted(max(known, times[-1] - setting.delay - MOST_OPEN_TIMES)))
        starts = times.searchsorted(times[0 : cut : _BATCH_CELLS // setting.engine.fields.width])
        track, parts = self, []
        for start, end in itertools.pairwise(dict.fromkeys([*starts.tolist(), cut])):
            track, part = track._played(rows.take(slice(start, end)), setting, setting.delay)
            parts.append(part)
        still_open = rows.take(np.arange(cut, len(times)))
        ahead, part = track._played(still_open, setting, setting.delay)
        if setting.is_brief:
            track = track._replace(ahead=ahead._replace(open=rows.take([]), ahead=None))
        else:  # NumPy holds a small array in a tenth of the memory
            track = track._replace(states=jax.tree.map(_on_host, track.states), ahead=None)
        return track._replace(open=still_open), Played.joined([*parts, part])

    def ready_for(self, rows: Rows, setting: Setting) -> "Track":
        """With its open rows settled at no cost, if these further `rows` would settle them."""
        is_later = not setting.is_timed or rows.clock[0] > self.open.clock.max(initial=-np.inf)
        return self.ahead if self.ahead and is_later and not np.isnan(rows.y).all() else self

    def taught_everything(self, setting: Setting) -> "Track":
        """Once it has learned from every target that it was given, however recent."""
        return self._played(self.open, setting, 0)[0]

    def _played(self, rows: Rows, setting: Setting, unlearned: int) -> tuple["Track", Played]:
        """Afterwards it has learned from all but so many `unlearned` times."""
        times = self.position.times + _times(rows, setting)
        starts = np.flatnonzero(np.diff(times, prepend=-1))
        if len(starts) < len(times):
            # Rows that share a time are learned in an order of their own, and not the file's.
            features = features_of(setting.committee, rows.values.shape[1])
            series = pd.factorize(rows.series, sort=True)[0]
            rows = rows.take(np.lexsort([*rows.values.T[:features], series, times]))
        track, heard, is_whole = self._with_past(rows, times, rows.clock[starts], setting)
        engine, backlog = setting.engine, self.backlog
        given = engine.heard.of(heard.T)
        lacks_latest = np.isnan(given["last"]) & (setting.committee.lags is None)
        has_features = ~np.isnan(given["x"]).any(0)
        usable = np.flatnonzero(has_features & ~lacks_latest)
        is_whole &= has_features & ~np.isnan(rows.y)

        waiting = len(backlog.y)
        records = np.zeros((waiting + len(usable), engine.fields.width))
        records[:waiting], records[waiting:, : heard.shape[1]] = backlog.records, heard[usable]
        lessons = np.flatnonzero(np.append(np.ones(waiting, bool), is_whole[usable]))
        y = np.append(backlog.y, rows.y[usable])[lessons]
        due = np.append(backlog.times, times[usable])[lessons]
        end = times[-1] + 1 - unlearned
        learned = due.searchsorted(np.append(times[usable] - setting.delay, end))
        states = engine.play(self.states, records, learned, lessons, y, setting.helper)
        setting.done(len(times))

        said = engine.fields.of(records[waiting:].T)
        found = shown(setting.committee, said, np)
        plain = np.where(np.isnan(said["base"]), found["auto"], said["without_swarms"])
        found |= {"without_swarms": plain, "jumps": said["jumps"]}
        table = np.full((len(found) + 1, len(times)), np.nan)
        table[:, usable] = [*found.values(), self.position.lessons + learned[:-1]]
        columns = dict(zip([*found, "learned"], table, strict=True))
        columns |= {"is_whole": is_whole, "ordinal": self.position.rows + np.arange(len(times))}
        kept = np.flatnonzero((columns["ordinal"][usable] + 1) % setting.every == 0)
        paths = np.vstack([said["slopes"][:, kept], said["inputs"][:, kept]]).T
        left = slice(learned[-1], None)
        track = track._replace(
            states=states,
            backlog=Backlog(records[lessons[left]], y[left].copy(), due[left].copy()),
            position=track.position._replace(lessons=self.position.lessons + learned[-1]),
        )
        return track, Played(rows.number, columns, rows.number[usable[kept]], paths)

    def _with_past(
        self, rows: Rows, times: Places, clocks: Floats, setting: Setting
    ) -> tuple["Track", Floats, NDArray[np.bool_]]:
        """The rows as a committee hears them; and whether their lags are fit to learn from."""
        lags, delay, position = setting.committee.lags or 0, setting.delay, self.position
        before = position.clock if position.times else clocks[0]
        steps = np.append(
            position.steps,
            position.steps[-1] + setting.calendar.between(np.append(before, clocks)).cumsum(),
        )
        places, horizons = times - position.times + len(position.steps), times - delay
        now, unknown, end = steps[places], steps[np.maximum(places - delay, 0)], times[-1] + 1

        (last, since), pooled, pasts = np.empty((2, len(times))), self.pooled, dict(self.pasts)
        lagged, has_gap = np.empty((len(times), lags)), np.zeros(len(times), bool)
        for name, own in each_series(rows.series):
            past = pasts.get(name, Past()).including(times[own], now[own], rows.y[own], lags)
            last[own], since[own] = past.latest(horizons[own])
            if lags:
                lagged[own], has_gap[own] = past.lagged(
                    horizons[own], now[own] - delay, unknown[own], lags
                )
            pasts[name] = past.trimmed(end - delay, lags)
        if setting.is_pooled:  # a new series starts from the others' latest
            pooled = pooled.including(times, now, rows.y, 0)
            last, since = np.where(np.isnan(last), pooled.latest(horizons), (last, since))
            pooled = pooled.trimmed(end - delay, 0)

        # Estimated lags are learned from only once leaving them out has cost most of the rows.
        counted = ~np.isnan(rows.y) & ~np.isnan(lagged).any(1)
        gaps = position.gaps + np.cumsum(counted * (2 * has_gap - 1))
        features = features_of(setting.committee, rows.values.shape[1])
        wait = np.where(np.isnan(since), delay + 1, now - since)
        heard = np.column_stack(
            [rows.values[:, :features], lagged, rows.values[:, features:], last, wait]
        )
        position = Position(
            position.rows + len(times),
            end,
            position.lessons,
            gaps[-1],
            clocks[-1],
            steps[-delay - 1 :].copy(),
        )
        track = self._replace(position=position, pooled=pooled, pasts=pasts)
        return track, heard, ~has_gap | (gaps > 2 * lags + _SPARE_GAPS)


def _on_host(leaf: Any) -> Any:
    return np.array(leaf) if isinstance(leaf.dtype, np.dtype) else leaf  # which is a JAX key


def _times(rows: Rows, setting: Setting) -> Places:
    """How many distinct times come before each row's own."""
    if not setting.is_timed:
        return np.arange(len(rows.y))
    return np.append(0, np.cumsum(rows.clock[1:] > rows.clock[:-1]))
