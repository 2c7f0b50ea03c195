"""Change points, found in hindsight: where the filter swarm saw a jump, and data bear it out."""

import functools

import numpy as np
from scipy import ndimage, special

from driftswarm.core.means import Floats, Places

_MOST_CHANGES, _MOST_CANDIDATES = 10, 100
_FALSE_ALARMS = 0.01  # over all the rows that could have been picked
_EDGE = 2  # rows next to a change may belong to the other side, or have their lags there
_NEARBY, _LEAST_CHANCE = 10, 0.2


def likely_changes(chances: Floats, first: int) -> Places:
    """The likeliest row of each stretch, from the `first` on, that may well hold a jump."""
    near, found = ndimage.convolve1d(chances, np.ones(2 * _NEARBY + 1), mode="constant"), []
    near[: max(first, _NEARBY)], apart = 0, max(len(chances) // _MOST_CANDIDATES, 2 * _NEARBY)
    while near.max() > _LEAST_CHANCE:
        start = int(near.argmax()) - _NEARBY
        found.append(start + int(chances[start : start + 2 * _NEARBY + 1].argmax()))
        near[max(found[-1] - apart, 0) : found[-1] + apart] = 0
    return np.sort(np.array(found, np.intp))


def confirmed(
    changes: Places, seams: Places, columns: list[Floats], y: Floats, times: Places
) -> Places:
    """Those `changes` either side of which least squares fits another law.

    A swarm may take a run of odd targets for a jump. The weakest change is dropped until few are
    left and all pass a Wald test. Known `seams` end a stretch too, but are not changes.
    """
    kept = sorted(set(changes.tolist()) - set(seams.tolist()))
    if not kept:
        return np.array(kept, np.intp)
    inputs = np.ones((len(y), 1 + len(columns)))
    for own, column in zip(inputs.T[1:], columns, strict=True):
        calm = column.clip(*np.quantile(column, [0.001, 0.999]))
        own[:] = (calm - calm.mean()) / (calm.std() or 1)
    y, size = (y - y.mean()) / (y.std() or 1), inputs.shape[1]

    @functools.cache
    def fitted(start: int, end: int) -> tuple[Floats, Floats, float]:
        start, end = start + _EDGE, end - _EDGE
        own, spare = inputs[start:end], end - start - size
        if spare < 2:
            return np.zeros(size), np.eye(size) * 1e12, 1e12
        inverse = np.linalg.inv(own.T @ own + 1e-9 * np.eye(size))
        fit = inverse @ (own.T @ y[start:end])
        errors = y[start:end] - own @ fit
        # Errors that are shared within a time, or last into the next, are less evidence.
        sums = np.bincount(times[start:end] - times[start], errors)
        memory = np.clip(sums[1:] @ sums[:-1] / (sums @ sums + 1e-12), 0, 0.9)
        noise = float(max(errors @ errors, sums @ sums, 1e-12)) / spare
        return fit, inverse * noise * (1 + memory) / (1 - memory), noise

    def evidence(change: int, ends: list[int]) -> float:
        place = ends.index(change)
        (first, doubt, _), (second, more, _) = (
            fitted(*ends[n : n + 2]) for n in (place - 1, place)
        )
        return float((first - second) @ np.linalg.solve(doubt + more, first - second))

    def placed(change: int, ends: list[int]) -> int:
        """The nearby row that best parts the two laws, since a swarm may have seen a jump late."""
        before, _, after = ends[ends.index(change) - 1 :][:3]
        near = slice(
            max(change - _NEARBY, (before + change) // 2 + 1),
            min(change + _NEARBY, (change + after) // 2),
        )
        first, second = (
            np.square(y[near] - inputs[near] @ fit) / noise + np.log(noise)
            for fit, _, noise in (fitted(before, change), fitted(change, after))
        )
        return int(near.start + np.append(0, np.cumsum(first - second)).argmin())

    needed = special.chdtri(size, _FALSE_ALARMS / len(y))
    for _ in range(2):  # a change that was seen late can lend its evidence to a false neighbour
        while kept:
            ends = sorted({0, *kept, *seams.tolist(), len(y)})
            weight, weakest = min((evidence(change, ends), change) for change in kept)
            if weight > needed and len(kept) <= _MOST_CHANGES:
                break
            kept.remove(weakest)
        kept = sorted({placed(change, ends) for change in kept} - set(seams.tolist()))
    return np.array(kept, np.intp)
