"""Drift that the user lays down."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.core.component import PyTree, Scalar, Unused, static
from driftswarm.core.validation import Checker, is_numbers
from driftswarm.worlds.drift import Jumps


class ScheduledDrift(Jumps, kind="schedule"):
    """Drift that you lay down, as the rounds of its jumps or as the whole path of the truth.

    With `change_points` alone, every coefficient makes a random jump in each of those rounds. A
    `path` leaves nothing random, so the jumps' settings and the environment's `initial_scale`
    cannot be set beside it. A round is then a change point if its truth differs from the last.

    Attributes:
        scale: The standard deviation of each coefficient's jump, or its scale parameter if the
            law has no variance.
        law: The shape of the jumps, Gaussian by default.
        reversion: If given, the share of its distance from 0 that a coefficient loses as it jumps,
            which keeps the truth bounded. At 1 it is drawn anew.
        share: If given, the chance that a coefficient takes part in a jump. By default all do.
        change_points: The rounds in which the truth jumps, counted from 1, in rising order.
        path: A row of true parameters for each round or, with `change_points`, for each segment.

    Examples:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> import driftswarm as ds
        >>> drift = ds.ScheduledDrift(change_points=[3], path=[[1.0], [-1.0]])
        >>> _, path, changed = drift.advance((), jax.random.key(0), jnp.arange(4), jnp.zeros(1))
        >>> path[:, 0].tolist(), changed.tolist()
        ([1.0, 1.0, -1.0, -1.0], [False, False, True, False])
    """

    change_points: Any = static()
    path: Any = static()

    def check(self, checker: Checker) -> None:
        points, path = self.change_points, self.path
        given = points is not None or path is not None
        checker.require(given, "change_points", None, "is missing. Give change_points or a path.")
        if points is not None:
            whole = isinstance(points, tuple) and all(type(point) is int for point in points)
            rising = whole and all(a < b for a, b in itertools.pairwise((0, *points, 2**31)))
            fix = "Use a list of rounds from 1 on, in rising order."
            checker.require(rising, "change_points", points, f"is not a schedule. {fix}")
        if path is not None:
            fix = "Use a list of equally long lists of finite numbers."
            checker.require(is_numbers(path, 2), "path", path, f"is not a path. {fix}")
        if path is not None and points is not None:
            fix = f"Give {len(points) + 1} rows: the start, and one for each change point."
            checker.require(len(path) == len(points) + 1, "path", path, f"does not fit. {fix}")

    def check_against(self, checker: Checker, parameters: int, steps: int) -> None:
        if self.path is not None:
            fix = f"Give {parameters} numbers in each row, one for each true parameter."
            checker.require(
                len(self.path[0]) == parameters, "path", self.path, f"does not fit. {fix}"
            )
            enough = self.change_points is not None or len(self.path) >= steps
            fix = f"Give a row for each of the {steps} rounds, or use {len(self.path)} steps."
            checker.require(enough, "path", self.path, f"is too short. {fix}")

    def unused(self) -> dict[str, Unused]:
        why = Unused("the path leaves no jump to draw")
        return (
            {} if self.path is None else dict.fromkeys(("scale", "law", "reversion", "share"), why)
        )

    @property
    def sets_start(self) -> bool:
        return self.path is not None

    def init_for(self, key: jax.Array, truth: jax.Array) -> tuple[PyTree, jax.Array]:
        return self.init(key), truth if self.path is None else jnp.asarray(self.path[0], float)

    def changes(self, state: PyTree, key: jax.Array, rounds: jax.Array) -> tuple[PyTree, jax.Array]:
        return state, self._segment(rounds + 1) > self._segment(rounds)

    def advance(
        self, state: PyTree, key: jax.Array, rounds: jax.Array, truth: jax.Array
    ) -> tuple[PyTree, jax.Array, jax.Array]:
        if self.path is None:
            return super().advance(state, key, rounds, truth)
        path = jnp.asarray(np.array(self.path), float)
        now, before = (path[self._row(time)] for time in (rounds + 1, rounds))
        return state, now, jnp.any(now != before, 1)

    @property
    def has_variance(self) -> bool | jax.Array:
        return self.path is not None or super().has_variance

    @property
    def gaussian_jump_variance(self) -> Scalar | None:
        return super().gaussian_jump_variance if self.path is None else None

    def _segment(self, times: jax.Array) -> jax.Array:
        return jnp.searchsorted(np.array([0, *self.change_points], np.int32), times, "right") - 1

    def _row(self, times: jax.Array) -> jax.Array:
        if self.change_points is None:
            return jnp.clip(times - 1, 0, len(self.path) - 1)
        return self._segment(times)
