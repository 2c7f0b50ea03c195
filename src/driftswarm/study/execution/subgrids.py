"""Subgrids: neighbouring grid points that run as one program, and share whatever work they can."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from driftswarm.backend.batches import evenly
from driftswarm.core.component import map_numbers, numbers_of
from driftswarm.core.tables import holds_users_code
from driftswarm.simulation.loop import Recording
from driftswarm.simulation.simulation import Simulation
from driftswarm.study.execution.users_code import Code
from driftswarm.study.sweep import Axes

_MOST_POINTS = 16  # by then, shared work is a small part of each point's
_MOST_COEFFICIENTS = 10**6
# Axes on the parts that come first leave the most work to share.
_DOWNSTREAM_FIRST = ("baselines", "synthesis", "swarm", "learner")


@dataclasses.dataclass(frozen=True)
class Subgrid:
    """A box of grid points, which differ from `simulation` only in the numbers at `paths`."""

    simulation: Simulation
    paths: tuple[str, ...]
    values: tuple[NDArray[np.floating], ...]
    """For each path. A box that overhangs the grid repeats its last value."""
    points: NDArray[np.integer]
    """Each point's place in the flattened grid, or -1 where the box overhangs."""
    code: Code | None = None
    """What any code of the user's own computes."""

    @property
    def size(self) -> int:
        """The number of points that are in the grid."""
        return int((self.points >= 0).sum())

    @property
    def program(self) -> tuple[Any, ...]:
        """Equal for subgrids that one compiled program serves."""
        traced = self.code.digest if self.code else _shape(self.simulation)
        return traced, self.paths, tuple(map(len, self.values))


def with_code(subgrids: Iterable[Subgrid], recording: Recording) -> Iterator[Subgrid]:
    """The subgrids, each with its `code` if it holds any of the user's own."""
    codes: dict[Any, Code | None] = {}
    for subgrid in subgrids:
        if (shape := _shape(subgrid.simulation)) not in codes:
            is_users = holds_users_code(subgrid.simulation)
            codes[shape] = Code.of(subgrid.simulation, recording) if is_users else None
        yield dataclasses.replace(subgrid, code=codes[shape])


def _shape(simulation: Simulation) -> tuple[Any, ...]:
    leaves, structure = jax.tree.flatten(simulation)
    types = ((getattr(x, "shape", ()), getattr(x, "dtype", type(x))) for x in leaves)
    return structure, *types


def cut_subgrids(points: Sequence[Simulation], axes: Axes, dtype: str) -> Iterator[Subgrid]:
    """Cover the grid. The cut depends on the study alone, so stored blocks suit any device."""
    real: Callable[[Any], Any] = np.dtype(dtype).type  # or 1 and 1.0 would compile apart
    sides = _sides(points, axes)
    grid = np.arange(len(points)).reshape([len(axis) for axis in axes.values()])
    paths = tuple(path for path in axes if sides[path] > 1)
    for corner in itertools.product(*(range(0, len(axes[path]), sides[path]) for path in axes)):
        spans = {
            path: first + np.arange(sides[path]) for path, first in zip(axes, corner, strict=True)
        }
        places = grid
        for dim, (path, span) in enumerate(spans.items()):
            beyond = np.expand_dims(span >= len(axes[path]), list(np.delete(range(grid.ndim), dim)))
            places = np.where(beyond, -1, places.take(span, dim, mode="clip"))
        yield Subgrid(
            map_numbers(lambda value, _spec, _path: real(value), points[grid[corner]]),
            paths,
            tuple(real(list(axes[path].values())).take(spans[path], mode="clip") for path in paths),
            places.ravel(),
        )


def _sides(points: Sequence[Simulation], axes: Axes) -> Mapping[str, int]:
    shapes = {jax.tree.structure(point): point for point in points}.values()
    numeric = set(axes).intersection(*map(numbers_of, shapes))
    largest = max(shape.member_count * shape.parameter_count for shape in shapes)
    room, sides = min(_MOST_POINTS, math.ceil(_MOST_COEFFICIENTS / largest)), dict.fromkeys(axes, 1)
    for part in (*_DOWNSTREAM_FIRST, ""):
        for path in (path for path in axes if path in numeric and path.startswith(part)):
            numeric.remove(path)
            sides[path] = evenly(len(axes[path]), room)
            room //= sides[path]
    return sides
