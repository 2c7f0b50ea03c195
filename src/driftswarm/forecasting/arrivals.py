"""Telling new rows from open ones that come again with their targets."""

import numpy as np
from numpy.typing import NDArray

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
        blank = np.flatnonzero(np.isnan(held.y))
        # Rows come back in their order, though the first few may have been given up.
        blank = blank[np.cumsum(_are_alike(held.take(blank), rows.take([0]))) > 0][: len(rows.y)]
        count = int(np.cumprod(_are_alike(held.take(blank), rows.take(slice(len(blank))))).sum())
        # With nothing to know them by, only rows that bring a target can be the same ones.
        if np.isfinite(rows.values[:count]).any() or np.isfinite(rows.y[:count]).any():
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
        alike = [n for n in own if _are_alike(held.take([n]), rows.take([row]))[0]]
        # A row that waits may come back with revised features, unless its time cannot identify it.
        waiting = [n for n in alike + ([] if schema.has_repeats else own) if np.isnan(held.y[n])]
        if waiting:
            found[row] = waiting[0]
            own.remove(waiting[0])
        elif own and not schema.has_repeats:
            raise StudyError(
                f"Row {places[row] + 1} of the new rows, at {schema.clock.text(rows.clock[row])}, "
                "has been given before with its target. Leave it out; or to correct it, replay all "
                "the rows."
            )
    return found


def _are_alike(first: Rows, second: Rows) -> NDArray[np.bool_]:
    """In all but their targets, to within the rounding of float32."""
    same = np.isclose(first.values, second.values, 2e-7, 0, equal_nan=True).all(1)
    return np.asarray(same & (first.series == second.series))
