"""Replaying a stream: every predictor's forecast for every row, from earlier rows alone."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from driftswarm.core.errors import StudyError
from driftswarm.core.means import Floats
from driftswarm.predictors.filters.every_filter import LAG, EveryFilter
from driftswarm.predictors.least_squares.forgetting import Forgetting
from driftswarm.predictors.predictor import Predictor
from driftswarm.predictors.wrappers.standardised import Standardised
from driftswarm.streams.bounds import bounds
from driftswarm.streams.contenders import SWARM_ON_ERRORS, Blend, Weighted
from driftswarm.streams.timeline import CHUNK, Online, Places

SWARMS = ("swarm", "filter_swarm")
NAMES = ("base", "last", "forgetting", "kalman", "forecast", *SWARMS, "auto")
_PATH_POINTS = 2000
_BATCH = 8 * CHUNK
_ROUNDING = 1e-13  # a column that moves by less than this share of its size has not moved


class Played(NamedTuple):
    """Everything in the target's own units, with NaN for a row that cannot be predicted."""

    predictions: dict[str, Floats]
    without_swarms: Floats
    """What `auto` would have predicted from the other predictors."""
    path_rows: Places
    slopes: Floats
    """The filter swarm's, after those rows."""
    chances: Floats
    """For each row that is learned from, the filter swarm's chance that the world jumped there."""


class _Units(NamedTuple):
    """For each column, its first value, and its first move from that."""

    origin: Floats
    step: Floats

    @staticmethod
    def of(values: Floats) -> "_Units":
        """The units of the columns of `values`. Before its move, a column's step plays no part."""
        moves = np.abs(values - values[0])
        moved = moves > _ROUNDING * np.abs(values[0])
        first = np.take_along_axis(moves, moved.argmax(0)[None], 0)[0]
        return _Units(values[0], np.where(moved.any(0), first, 1))

    def measure(self, values: Floats) -> Floats:
        """`values` in these units."""
        moves = values - self.origin
        return np.where(np.abs(moves) <= _ROUNDING * np.abs(self.origin), 0, moves / self.step)


def play(
    x: Floats,
    y: Floats,
    given: dict[str, Floats],
    own: Mapping[str, Predictor],
    times: Places,
    delay: int,
    played: Callable[[int, int], None],
) -> Played:
    """Predict, then learn. `played` hears how many rows are done, out of how many.

    `given` holds the predictions that need no learning, `last` and any `forecast`, and `own` the
    user's predictors. A target is known once `delay` more of the distinct `times` are predicted.
    """
    usable, known = ~np.isnan(x).any(1), np.searchsorted(times, times - delay)
    lessons = np.flatnonzero(usable & ~np.isnan(y))
    learned, sampled = lessons.searchsorted(known), slice(0, None, -(-len(lessons) // _PATH_POINTS))
    x_units, y_units = _Units.of(x[lessons]), _Units.of(y[lessons, None])
    inputs, targets = x_units.measure(x), y_units.measure(y[:, None])[:, 0]
    ends = bounds(inputs, targets, lessons, learned, delay)
    ends[~usable | (learned == 0)] = np.nan
    path_places = known.searchsorted(lessons[sampled], "right").clip(max=len(y) - 1)
    made = {name: np.empty(len(y)) for name in ("base", "forgetting", "kalman", *own, *SWARMS)}
    fits, jumps, done, stop = list[Floats](), np.empty(len(y)), [0, 0], threading.Event()

    def batches(thread: int) -> Iterator[slice]:
        for first in range(0, len(y), _BATCH):
            if stop.is_set():
                raise CancelledError
            yield slice(first, first + _BATCH)
            done[thread] = min(first + _BATCH, len(y))
            played(min(done), len(y))

    def bounded(predictions: Floats, rows: slice) -> Floats:
        return np.where(np.isfinite(predictions), predictions.T.clip(*ends[rows].T).T, np.nan)

    def by_least_squares() -> None:
        settings, mixer, swarm = (
            Online(p, known) for p in (Forgetting(), Weighted(), SWARM_ON_ERRORS)
        )
        users = {name: Online(Standardised(learner=each), known) for name, each in own.items()}
        for rows in batches(0):
            each = bounded(settings.feed(inputs[rows], targets[rows]), rows)
            made["base"][rows], made["forgetting"][rows] = (
                each[:, 0],
                mixer.feed(each, targets[rows]),
            )
            moves = swarm.feed(inputs[rows], targets[rows] - each[:, 0])
            made["swarm"][rows] = bounded(each[:, 0] + moves, rows)
            for name, online in users.items():
                if (found := online.feed(inputs[rows], targets[rows])).ndim != 1:
                    raise StudyError(f"{name} must predict one number, not {found.shape[1:]}.")
                made[name][rows] = bounded(found, rows)

    def by_filters() -> None:
        filters = Online(EveryFilter(), known)
        mixers = {name: Online(Weighted(), known) for name in ("kalman", "filter_swarm")}
        for rows in batches(1):
            views = filters.feed(inputs[rows], targets[rows])
            for name, mixer in mixers.items():
                made[name][rows] = mixer.feed(bounded(getattr(views, name), rows), targets[rows])
            jumps[rows] = views.jumps
            fits.append(
                views.fit[path_places[path_places // _BATCH == rows.start // _BATCH] % _BATCH]
            )

    def blended(names: list[str]) -> Floats:
        base = made["base"]  # taken out first, so that predictors which agree do so exactly
        apart = np.column_stack([made[name] - base for name in names])
        # `auto` goes on where a forecast is missing, or a user's predictor has diverged.
        apart = np.where(np.isnan(apart), (made["kalman"] - base)[:, None], apart)
        return np.asarray(base + Online(Weighted(rule=Blend()), known).feed(apart, y - base))

    with ThreadPoolExecutor(2) as pool:
        try:
            list(pool.map(lambda work: work(), (by_least_squares, by_filters)))
        finally:
            stop.set()
        made = {name: y_units.origin + y_units.step * each for name, each in made.items()}
        made |= {
            name: np.where(np.isnan(made["base"]), np.nan, each) for name, each in given.items()
        }
        order = [name for name in (*NAMES[:5], *own, *SWARMS) if name in made]
        predictions = {name: made[name] for name in order}
        if "forecast" in made:
            made["forecast"] = made["forecast"].clip(*(y_units.origin + y_units.step * ends).T)
        predictions["auto"], plain = pool.map(blended, [order, order[: -len(SWARMS)]])
    slopes = y_units.step * np.concatenate(fits)[:, 1:] / x_units.step
    # Rows that are learned together share their chance equally.
    chances = np.diff(np.interp(np.arange(len(lessons) + 1), learned - LAG + 1, jumps))
    return Played(predictions, plain, lessons[sampled], slopes, chances)
