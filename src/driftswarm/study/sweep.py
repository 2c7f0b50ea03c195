"""Sweeps: axes over a simulation's settings, and the grid that is their product."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from numpy.typing import NDArray

from driftswarm.core.component import Component, Count, choice, count, number, parts_of
from driftswarm.core.errors import StudyError, bad_value, suggest
from driftswarm.core.paths import set_paths
from driftswarm.core.tables import from_table
from driftswarm.core.validation import Checker, check_field, check_names, validate
from driftswarm.simulation.simulate import MOST_STEPS
from driftswarm.simulation.simulation import Simulation

MOST_POINTS = 10_000
MOST_AXES = 8
Axes: TypeAlias = dict[str, dict[Any, Any]]
"""For each path, its values under their labels. A number is its own label."""
Changes: TypeAlias = dict[str, Any]
_NO_AXES = (
    *("runs", "standard_error", "seed", "dtype", "reference"),
    *("synthesis", "baselines", "regret", "scores"),
)


class Grid(NamedTuple):
    """Valid simulations and the lengths of their runs, with the last axis moving fastest."""

    shape: tuple[int, ...]
    paths: tuple[tuple[str, ...], ...]
    """For each axis, those that move along it."""
    points: list[Simulation]
    steps: list[int]

    @staticmethod
    def of(
        simulation: Simulation,
        steps: int,
        axes: Sequence[Sequence[Changes]],
        by_point: Mapping[str, NDArray[np.object_]],
        where: str = "In the sweep",
    ) -> "Grid":
        """The product of `axes`. Further paths have their values `by_point`."""
        shape, points, lengths = tuple(map(len, axes)), [], []
        by_point = {path: np.broadcast_to(values, shape) for path, values in by_point.items()}
        for place in np.ndindex(shape):
            changes = {path: values[place] for path, values in by_point.items()}
            for axis, index in zip(axes, place, strict=True):
                changes |= axis[index]
            try:
                lengths.append(changes.pop("steps", steps))
                check_field(Checker(), "steps", lengths[-1], Count(1, MOST_STEPS))
                points.append(set_paths(simulation, changes))
                validate(points[-1], allow_unused=True)
            except StudyError as error:
                raise StudyError(f"{where}, {error}") from None
        # Equal values are one object, and a component's own comparison may fail on its arrays.
        names = {path: np.vectorize(id)(values) for path, values in by_point.items()}
        paths = tuple(
            (*axis[0], *(path for path, each in names.items() if np.diff(each, axis=dim).any()))
            for dim, axis in enumerate(axes)
        )
        return Grid(shape, paths, points, list(map(int, lengths)))


def read_axes(table: Any, name: str, simulation: Simulation) -> Axes:
    """The axes of a sweep, or the grids to choose from, as a user wrote them."""
    if not isinstance(table, Mapping):
        raise bad_value(name, table, "has the wrong type. Use a table from paths to lists.")
    return {path: _read_axis(name, path, values, simulation) for path, values in table.items()}


def leaders_of(axes: Axes, together: Any) -> dict[str, str]:
    """For each swept path, the one that names its axis: the first of its group, or itself."""
    groups, leaders = [] if together is None else together, dict[str, str]()
    is_nested = isinstance(groups, tuple | list) and all(isinstance(g, tuple) for g in groups)
    if not is_nested or not all(len(group) > 1 for group in groups):
        raise bad_value("together", together, 'is not a list of groups. Use [["a.b", "c.d"]].')
    for group in groups:
        for path in group:
            if path not in axes:
                raise bad_value("together", path, f"is not swept. {suggest(path, axes)}")
            if path in leaders:
                raise bad_value("together", path, "comes twice. Name each path once.")
            if len(axes[path]) != len(axes[group[0]]):
                counts = " and ".join(str(len(axes[each])) for each in (group[0], path))
                raise bad_value("together", group, f"has {counts} values. Give equally many.")
            leaders[path] = group[0]
    return {path: leaders.get(path, path) for path in axes}


def as_changes(axes: Axes, leaders: Mapping[str, str]) -> list[list[Changes]]:
    """Each axis as the changes that its values make, refusing a grid that is too large."""
    groups = [
        sorted((path for path in axes if leaders[path] == name), key=lambda path: path != name)
        for name in dict.fromkeys(leaders.values())
    ]
    if len(groups) > MOST_AXES:
        raise StudyError(f"sweep has {len(groups)} axes, past the limit of {MOST_AXES}. Use fewer.")
    if (points := math.prod(len(axes[paths[0]]) for paths in groups)) > MOST_POINTS:
        raise StudyError(
            f"sweep has {points:,} grid points, past the limit of {MOST_POINTS:,}. Use fewer."
        )
    return [
        [
            dict(zip(paths, values, strict=True))
            for values in zip(*(axes[path].values() for path in paths), strict=True)
        ]
        for paths in groups
    ]


def _read_axis(name: str, path: Any, values: Any, simulation: Simulation) -> dict[Any, Any]:
    key = f'{name}."{path}"'
    if path in ("together", "trial_runs"):
        raise bad_value(key, values, "is not a path. Its place is the top of the file.")
    if not isinstance(path, str) or path in _NO_AXES:
        raise bad_value(key, values, "cannot be an axis. Sweep one setting of the simulation.")
    if is_range(values):
        values = _range(key, values)
        if _is_count(simulation, path):
            values = list(dict.fromkeys(map(round, values)))
    if isinstance(values, jax.Array | np.ndarray):
        values = values.tolist()
    if not isinstance(values, Mapping | Sequence) or isinstance(values, str) or not values:
        raise bad_value(key, values, "is not an axis. Use a list of one or more values.")
    if len(values) > MOST_POINTS:
        raise bad_value(
            key, values, f"is past the limit of {MOST_POINTS:,} grid points. Use fewer."
        )
    pairs = values.items() if isinstance(values, Mapping) else map(_labelled, values)
    axis: dict[Any, Any] = {}
    for label, value in pairs:
        if not isinstance(label, int | float | str):
            raise bad_value(key, value, "has the wrong type. Use numbers, or tables with a label.")
        if label in axis:
            raise bad_value(key, label, "comes twice. Make each value, or each label, distinct.")
        axis[label] = value
    if isinstance(values, Mapping) or any(isinstance(label, str) for label in axis):
        check_names(Checker(), key, axis)
    return axis


def _is_count(simulation: Simulation, path: str) -> bool:
    parent, _, field = path.rpartition(".")
    holder = dict(parts_of(simulation)).get(parent)
    return path == "steps" or isinstance(holder and holder.specs().get(field), Count)


def is_range(values: Any) -> bool:
    """Whether an axis is written as a table of a range's keys, not as labelled components."""
    return (
        isinstance(values, Mapping)
        and not _Range.specs().keys().isdisjoint(values)
        and not any(isinstance(value, Mapping | Component) for value in values.values())
    )


class _Range(Component):
    start: float = number()
    stop: float = number()
    points: int = count(at_least=2, at_most=MOST_POINTS)
    spacing: str = choice("linear", "log")

    def check(self, checker: Checker) -> None:
        for name in ("start", "stop") if self.spacing == "log" else ():
            value = getattr(self, name)
            checker.require(value > 0, name, value, "cannot end a log range. Use more than 0.")


def _range(key: str, table: Mapping[str, Any]) -> list[float]:
    ends = from_table(_Range, table, key)
    validate(ends, key)
    space = np.geomspace if ends.spacing == "log" else np.linspace
    # Rounded, so that results can be selected by the values that a user would type.
    values = [float(f"{value:.12g}") for value in space(ends.start, ends.stop, ends.points)]
    whole = isinstance(ends.start, int) and all(value.is_integer() for value in values)
    return [int(value) for value in values] if whole else values


def _labelled(value: Any) -> tuple[Any, Any]:
    if isinstance(value, Mapping):
        table = dict(value)
        return table.pop("label", table.get("kind")), table
    if isinstance(value, Component):
        return value.kind, value
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        value = value.tolist()
    return value, value
