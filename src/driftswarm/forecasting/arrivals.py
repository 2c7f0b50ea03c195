"""Telling new rows from open ones that come again with their targets."""

import numpy as np

from driftswarm.core.errors import StudyError
from driftswarm.core.means import Places
from driftswarm.forecasting.rows import Rows
from driftswarm.forecasting.schema import Schema
from driftswarm.forecasting.track import Track


def arrivals(track: Track, rows: Rows, places: Places, schema: Schema) -> Places:
    """For each of the `rows`, which of the track's open rows it repeats, or -1 if it is new.

    The `places` of the rows in the user's table are for messages.
    """
    found, held = np.full(len(rows.y), -1), track.open
    if schema.clock is None:
        blank = np.flatnonzero(np.isnan(held.y))[: len(rows.y)]
        same = _are_alike(held.values[blank], rows.values[: len(blank)])
        count = int(np.cumprod(same & (held.series[blank] == rows.series[: len(blank)])).sum())
        # With nothing to know them by, only rows that bring a target can be the same ones.
        if rows.values.shape[1] or not np.isnan(rows.y[:count]).all():
            found[:count] = blank[:count]
        return found
    for row in np.flatnonzero(rows.clock <= track.position.clock)[:1]:
        raise StudyError(
            f"Row {places[row] + 1} of the new rows is at {schema.clock.text(rows.clock[row])}, "
            f"but later targets have been given, up to {schema.clock.text(held.clock[0])}. Give "
            "only rows from then on. To fill in or correct an earlier one, replay them all."
        )
    candidates: dict[tuple[str, float], list[int]] = {}
    for place in np.flatnonzero((held.clock >= rows.clock[0]) & (held.clock <= rows.clock[-1])):
        candidates.setdefault((held.series[place], held.clock[place]), []).append(int(place))
    for row in np.flatnonzero(rows.clock <= held.clock.max(initial=-np.inf)):
        own = candidates.get((rows.series[row], rows.clock[row]), [])
        alike = [n for n in own if _are_alike(held.values[n], rows.values[row])]
        # A row that waits may come back with revised features, unless its time cannot identify it.
        waiting = [n for n in alike + ([] if schema.has_repeats else own) if np.isnan(held.y[n])]
        if waiting:
            found[row] = waiting[0]
            own.remove(waiting[0])
        elif alike and not schema.has_repeats:
            raise StudyError(
                f"Row {places[row] + 1} of the new rows, at {schema.clock.text(rows.clock[row])}, "
                "has been given before with its target. Leave it out."
            )
    return found


def _are_alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """To within the rounding of a file, and with any cell that was missing now free."""
    return np.asarray((np.isnan(first) | (np.abs(first - second) <= 1e-12 * np.abs(first))).all(-1))
