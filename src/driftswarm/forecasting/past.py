"""A series' own past: its latest target, and its lags. It keeps only what later rows can need."""

from typing import NamedTuple

import numpy as np

from driftswarm.core.means import Floats, Places

_ROWS_PER_COEFFICIENT, _MEMORY_PER_COEFFICIENT, _LONGEST_MEMORY = 10, 100, 8192
_FEWEST_FOR_A_STRIDE = 10
_NONE = np.zeros(0, np.intp)


class Past(NamedTuple):
    """The known targets, one for each time. Where several rows share a time, it is their mean."""

    times: Places = _NONE
    steps: Places = _NONE
    targets: Floats = np.zeros(0)
    slots: Places = _NONE
    """With lags, each target's step, in strides from the `origin`."""
    places: Places = _NONE
    """The same, with every gap that is longer than the lags cut short."""
    filled: Floats = np.zeros(0)
    """A value for each place up to the last, with the gaps estimated."""
    origin: int = 0
    stride: int = 1
    """A weekly target among daily rows steps by weeks."""

    def including(self, times: Places, steps: Places, y: Floats, lags: int) -> "Past":
        """With the targets of some later rows."""
        known = ~np.isnan(y)
        if not known.any():
            return self
        times, starts = times[known], np.flatnonzero(np.diff(times[known], prepend=-1))
        targets = np.add.reduceat(y[known], starts) / np.diff(starts, append=len(times))
        steps = steps[known][starts]
        later = self._replace(
            times=np.append(self.times, times[starts]),
            steps=np.append(self.steps, steps),
            targets=np.append(self.targets, targets),
        )
        if not lags:
            return later
        if not len(self.times):
            is_plain = len(steps) < _FEWEST_FOR_A_STRIDE
            later = later._replace(
                origin=steps[0], stride=1 if is_plain else np.gcd.reduce(np.diff(steps))
            )
        slots = later._slots(steps)
        slot, place = (self.slots[-1], self.places[-1]) if len(self.slots) else (-1, -1)
        places = place + np.diff(slots, prepend=slot).clip(1, lags + 1).cumsum()
        added = np.full(places[-1] - place, np.nan)
        added[places - place - 1] = targets
        later = later._replace(
            slots=np.append(self.slots, slots), places=np.append(self.places, places)
        )
        return later._replace(
            filled=later._estimated(np.append(self.filled, added), places[-1], lags)
        )

    def latest(self, horizons: Places) -> tuple[Floats, Floats]:
        """The latest target before each of these times, and its step; NaN if there is none."""
        known = np.searchsorted(self.times, horizons)
        return np.append(np.nan, self.targets)[known], np.append(np.nan, self.steps)[known]

    def lagged(
        self, horizons: Places, steps: Places, unknown: Places, lags: int
    ) -> tuple[Floats, Floats]:
        """The targets 1 to `lags` strides before these `steps`, and whether a row has a gap there.

        Only those before the `horizons`, whose steps are `unknown`, count. A gap is estimated.
        """
        found, back = np.full((len(steps), lags), np.nan), np.arange(1, lags + 1)
        if not len(self.times):
            return found, np.ones(len(steps), bool)
        known, wanted = np.searchsorted(self.times, horizons), self._slots(steps)[:, None] - back
        nearest = np.searchsorted(self.slots, wanted).clip(max=len(self.slots) - 1)
        is_exact = (self.slots[nearest] == wanted) & (nearest < known[:, None])
        ends = self.places[known - 1] + (self._slots(unknown) - self.slots[known - 1]).clip(
            1, lags + 1
        )
        has_gap = ~is_exact.all(1)
        if (guessed := has_gap & (known > 0) & (ends >= lags)).any():
            last = max(ends[guessed].max() - 1, self.places[-1])
            filled = np.append(self.filled, np.full(last - self.places[-1], np.nan))
            found[guessed] = self._estimated(filled, last, lags)[
                ends[guessed, None] - back - last - 1
            ]
        return np.where(is_exact, self.targets[nearest], found), has_gap

    def trimmed(self, horizon: int, lags: int) -> "Past":
        """Less what no row can need once the times before the `horizon` are known."""
        first = max(int(np.searchsorted(self.times, horizon)) - 2 * _memory(lags) - 1, 0)
        by_time = ("times", "steps", "targets", "slots", "places")
        kept = self._replace(**{name: getattr(self, name)[first:].copy() for name in by_time})
        if not len(kept.places):
            return kept
        return kept._replace(filled=self.filled[kept.places[0] - kept.places[-1] - 1 :].copy())

    def _slots(self, steps: Places) -> Places:
        return -((self.origin - steps) // self.stride)

    def _estimated(self, values: Floats, last: int, lags: int) -> Floats:
        """`values` up to the `last` place, with each gap forecast from those before it."""
        start, fitted, fit = last + 1 - len(values), 0, None
        for gap in np.flatnonzero(np.isnan(values)).tolist():
            # Fits are made at set places, so that they do not depend on how the rows were batched.
            place = start + gap
            anchor = place - place % (1 << max(int(min(place, _memory(lags))).bit_length() - 3, 0))
            if anchor != fitted and anchor >= _ROWS_PER_COEFFICIENT * (lags + 1):
                # The later half only, since the earliest estimates are the worst.
                ends = np.searchsorted(
                    self.places, [max(anchor // 2, anchor - _memory(lags)), anchor]
                )
                fitted, fit = (
                    anchor,
                    _autoregression(values, self.places[slice(*ends)] - start, lags),
                )
            if fit is None:
                values[gap] = values[gap - 1]
            else:
                (slopes, centre, low, high), before = fit, values[gap - lags : gap]
                guess = centre + (before - centre) @ slopes[:-1] + slopes[-1]
                values[gap] = min(max(guess, min(low, before[-1])), max(high, before[-1]))
        return values


def _memory(lags: int) -> int:
    return min(_MEMORY_PER_COEFFICIENT * (lags + 1), _LONGEST_MEMORY) if lags else 0


def _autoregression(
    values: Floats, seen: Places, lags: int
) -> tuple[Floats, float, float, float] | None:
    """Its coefficients, the centre that they apply around, and the range of the values `seen`."""
    if len(seen) <= 2 * (lags + 1):
        return None
    targets, windows = values[seen], values[seen[:, None] - np.arange(lags, 0, -1)]
    centre, low, high = targets.mean(), targets.min(), targets.max()
    unit = high - low or 1
    inputs = np.column_stack([windows - centre, np.full(len(seen), unit)])
    slopes = np.linalg.lstsq(inputs, targets - centre)[0]
    return np.append(slopes[:-1], slopes[-1] * unit), centre, low, high
