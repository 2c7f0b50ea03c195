"""Replaying a stream: every predictor's forecast for every row, from earlier rows alone."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from driftswarm.core.compiler import cpu_options
from driftswarm.streams import contenders
from driftswarm.streams.mixing import Blend, mixing
from driftswarm.streams.scaling import Units
from driftswarm.study.estimates import Floats

SWARMS = ("swarm", "filter_swarm")
_CHUNK = 256  # rows in one call; fixed, so that a row's result does not depend on later rows
_MARGIN = 0.25
_PATH_POINTS = 2000
_FAMILIES = (
    (contenders.start_least_squares, contenders.play_least_squares),
    (contenders.start_filters, contenders.play_filters),
)


class Played(NamedTuple):
    """Everything in the target's own units, with NaN for a row that cannot be predicted."""

    predictions: dict[str, Floats]
    without_swarms: Floats
    """What `auto` would have predicted from the other predictors."""
    path_rows: NDArray[np.intp]
    paths: Floats
    """At those rows, the filter swarm's forecast at the mean input, and its slopes."""


def known_before(known: NDArray[np.bool_], delay: int) -> NDArray[np.intp]:
    """For each row, how many of the `known` rows have had their targets revealed by then."""
    return np.searchsorted(np.flatnonzero(known), np.arange(len(known)) - delay)


def lagged(y: Floats, lag: int, delay: int) -> Floats:
    """For each row, the `lag`-th latest target that is known by then."""
    known = ~np.isnan(y)
    return np.append(np.full(lag, np.nan), y[known])[known_before(known, delay)]


def play(
    x: Floats, y: Floats, forecast: Floats | None, delay: int, played: Callable[[int], None]
) -> Played:
    """Predict, then learn. `played` hears of rows as each of two threads gets through them."""
    usable = ~np.isnan(x).any(1) & (True if forecast is None else ~np.isnan(forecast))
    complete = usable & ~np.isnan(y)
    learned = known_before(complete, delay)
    rows = np.flatnonzero(usable & (learned > 0))
    lessons = learned[rows]
    x_units, y_units = Units.of(x[complete]), Units.of(y[complete, None])
    inputs, targets = x_units.measure(x), y_units.measure(y[:, None])[:, 0]
    lesson = inputs[complete], targets[complete]
    every = -(-len(lesson[1]) // _PATH_POINTS)

    def family(start: Any, step: Any) -> tuple[dict[str, Floats], list[Floats]]:
        found: dict[str, Floats] = {}
        paths, features = [], x.shape[1]
        arrays = (*lesson, np.vstack([np.zeros(2), _ends(lesson[1], 0)[:-1]]))
        with _on_the_cpu():
            for first, fits in _in_chunks(_compiled(step), start(features), arrays):
                served, places = _served(rows, lessons, first)
                for name, fit in fits.items():
                    own = found.get(name)
                    own = found[name] = np.full(len(y), np.nan) if own is None else own
                    own[served] = fit[places, 0] + (fit[places, 1:] * inputs[served]).sum(1)
                paths.append(
                    fits.get("filter_swarm", np.zeros((0, 0)))[-first % every :: every].copy()
                )
                played(min(_CHUNK, len(lesson[1]) - first))
        return found, paths

    with ThreadPoolExecutor(len(_FAMILIES)) as pool:
        (simple, _), (filters, paths) = pool.map(family, *zip(*_FAMILIES, strict=True))
    low, high = _ends(lesson[1], delay)[np.maximum(learned - 1, 0)].T
    found = {name: np.clip(each, low, high) for name, each in (simple | filters).items()}
    given = {"last": lagged(y, 1, delay), **({} if forecast is None else {"forecast": forecast})}
    predictions = {name: y_units.origin + y_units.step * each for name, each in found.items()}
    predictions |= {
        name: np.where(np.isnan(found["base"]), np.nan, each) for name, each in given.items()
    }
    order = ["base", "last", "forgetting", "kalman", *list(given)[1:], *SWARMS]
    predictions = {name: predictions[name] for name in order}

    def blended(names: list[str]) -> Floats:
        base = predictions["base"]  # taken out first, so that predictors which agree do so exactly
        apart = np.column_stack([predictions[name] - base for name in names])
        return np.asarray(base + _blended(apart, y - base, delay))

    with ThreadPoolExecutor(2) as pool:
        predictions["auto"], plain = pool.map(blended, [order, order[: -len(SWARMS)]])
    path_rows = np.flatnonzero(complete)[::every]
    path = y_units.step * np.concatenate(paths)[: len(path_rows)]
    level = y_units.origin + path[:, 0] + path[:, 1:] @ lesson[0].mean(0)
    return Played(
        predictions, plain, path_rows, np.column_stack([level, path[:, 1:] / x_units.step])
    )


def _ends(targets: Floats, delay: int) -> Floats:
    """After each target, the bounds on a prediction: the range so far, and room for a trend."""
    low, high = np.minimum.accumulate(targets), np.maximum.accumulate(targets)
    room = (high - low) * np.maximum(_MARGIN, 2 * (delay + 1) / np.arange(1, len(targets) + 1))
    return np.column_stack([low - room, high + room])


def _blended(predictions: Floats, y: Floats, delay: int) -> Floats:
    """`auto`. It learns from the predictions really made, once their targets are known."""
    made = ~np.isnan(predictions).any(1)
    judged, blend = made & ~np.isnan(y), predictions.mean(1)
    learned = known_before(judged, delay)
    rows = np.flatnonzero(made & (learned > 0))
    lessons = learned[rows]
    with _on_the_cpu():
        step, start = (
            functools.partial(_compiled(mixing), Blend()),
            Blend().init(predictions.shape[1]),
        )
        for first, weights in _in_chunks(step, start, (predictions[judged], y[judged])):
            served, places = _served(rows, lessons, first)
            blend[served] = (weights[places] * predictions[served]).sum(1)
    return np.asarray(blend)


def _served(
    rows: NDArray[np.intp], learned: NDArray[np.intp], first: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The `rows` whose latest lesson lies in the chunk from `first`, and its place there."""
    span = slice(*np.searchsorted(learned, [first + 1, first + _CHUNK + 1]))
    return rows[span], learned[span] - first - 1


def _in_chunks(step: Any, state: Any, arrays: tuple[Floats, ...]) -> Iterator[tuple[int, Any]]:
    for first in range(0, len(arrays[0]), _CHUNK):
        rows = np.minimum(first + np.arange(_CHUNK), len(arrays[0]) - 1)
        state, outputs = step(state, *(array[rows] for array in arrays))
        yield first, jax.device_get(outputs)


@functools.cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(function, compiler_options=cpu_options())


@contextlib.contextmanager
def _on_the_cpu() -> Iterator[None]:
    """One row at a time gains nothing from an accelerator, and real data needs float64."""
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield
