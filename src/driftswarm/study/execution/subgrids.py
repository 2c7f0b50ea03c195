"""Subgrids: neighbouring grid points that run as one program, and share whatever work they can."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from driftswarm.backend.batches import evenly
from driftswarm.core.component import map_numbers, numbers_of
from driftswarm.core.paths import get_path
from driftswarm.core.tables import holds_users_code
from driftswarm.simulation.loop import Recording
from driftswarm.simulation.simulation import Simulation
from driftswarm.study.execution.times import Times
from driftswarm.study.execution.users_code import Code
from driftswarm.study.sweep import Grid

_MOST_POINTS = 16  # by then, shared work is a small part of each point's
_MOST_COEFFICIENTS = 10**6
# Axes on the parts that come first leave the most work to share.
_DOWNSTREAM_FIRST = ("baselines", "synthesis", "swarm", "learner")


@dataclasses.dataclass(frozen=True)
class Subgrid:
    """A box of grid points, which differ from `simulation` only in the numbers at `paths`."""

    simulation: Simulation
    recording: Recording
    paths: tuple[tuple[str, ...], ...]
    """For each side of the box, those that move along it."""
    values: dict[str, NDArray[np.floating]]
    """By path, with an axis for each side that it moves along. An overhang repeats the last."""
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
        sides = tuple(each.shape for each in self.values.values())
        return traced, self.recording, self.paths, sides


def with_code(subgrids: Iterable[Subgrid], codes: dict[Any, Code | None]) -> Iterator[Subgrid]:
    """The subgrids, each with its `code` if it holds any of the user's own, which `codes` keeps."""
    for subgrid in subgrids:
        simulation, recording = subgrid.simulation, subgrid.recording
        if (shape := (_shape(simulation), recording)) not in codes:
            codes[shape] = Code.of(simulation, recording) if holds_users_code(simulation) else None
        yield dataclasses.replace(subgrid, code=codes[shape])


def _shape(simulation: Simulation) -> tuple[Any, ...]:
    leaves, structure = jax.tree.flatten(simulation)
    types = ((getattr(x, "shape", ()), getattr(x, "dtype", type(x))) for x in leaves)
    return structure, *types


def cut_subgrids(grid: Grid, times: Times, dtype: str) -> Iterator[Subgrid]:
    """Cover the grid. The cut depends on the study alone, so stored blocks suit any device."""
    real: Callable[[Any], Any] = np.dtype(dtype).type  # or 1 and 1.0 would compile apart
    sides, numbers = _sides(grid), np.arange(len(grid.points)).reshape(grid.shape)
    spanned = [dim for dim, side in enumerate(sides) if side > 1]
    paths = tuple(grid.paths[dim] for dim in spanned)
    for corner in itertools.product(*map(range, itertools.repeat(0), grid.shape, sides)):
        spans = np.ix_(
            *(first + np.arange(side) for first, side in zip(corner, sides, strict=True))
        )
        ends = [np.minimum(span, size - 1) for span, size in zip(spans, grid.shape, strict=True)]
        box = np.reshape(numbers[*ends], [sides[dim] for dim in spanned])
        beyond = sum(span - end for span, end in zip(spans, ends, strict=True))
        values = {}
        for path in dict.fromkeys(itertools.chain(*paths)):
            own = box[*(slice(None) if path in moved else 0 for moved in paths)]
            found = [get_path(grid.points[place], path) for place in own.flat]
            values[path] = real(found).reshape(own.shape)
        yield Subgrid(
            map_numbers(lambda value, _spec, _path: real(value), grid.points[numbers[corner]]),
            times.recording(grid.steps[numbers[corner]]),
            paths,
            values,
            np.where(np.ravel(beyond) > 0, -1, box.ravel()),
        )


def _sides(grid: Grid) -> list[int]:
    shapes = {jax.tree.structure(point): point for point in grid.points}.values()
    numbers = set.intersection(*(set(numbers_of(shape)) for shape in shapes))
    numeric = [dim for dim, paths in enumerate(grid.paths) if paths and numbers.issuperset(paths)]
    largest = max(shape.member_count * shape.parameter_count for shape in shapes)
    room, sides = min(_MOST_POINTS, math.ceil(_MOST_COEFFICIENTS / largest)), [1] * len(grid.shape)
    for part in (*_DOWNSTREAM_FIRST, ""):
        for dim in [dim for dim in numeric if grid.paths[dim][0].startswith(part)]:
            numeric.remove(dim)
            sides[dim] = evenly(grid.shape[dim], room)
            room //= sides[dim]
    return sides
