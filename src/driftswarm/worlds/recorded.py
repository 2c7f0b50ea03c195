"""The world that was recorded."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.core.component import Count, PyTree, count
from driftswarm.core.validation import Checker
from driftswarm.worlds.world import Round, World

_LARGEST_SOUND = 1e17  # in float32, a learner would skip a row with more


class Recorded(World):
    """A world that plays the rows of two arrays in order, the same in every run.

    It has no ideal prediction, so dynamic regret in it is the summed loss. A run may not have more
    steps than there are rows. A row that is not finite is neither scored nor learned from. To play
    a file, use `RecordedFile`.

    Attributes:
        features: The length of an input, which is taken from `x`.
        x: The inputs, with a row for each round.
        y: The targets, one number or one row for each round.
        delay: How many more rounds are predicted before a round's target is known.
        warm_up: How many of the first rows are learned from but not scored. A study's `choose`
            makes its choices on those.

    Examples:
        >>> import jax
        >>> import driftswarm as ds
        >>> world = ds.Recorded(x=[[1, 2], [3, 4]], y=[5, 6])
        >>> _, second = world.step((), jax.random.key(0), 1)
        >>> world.features, second.x.tolist(), float(second.y)
        (2, [3.0, 4.0], 6.0)
    """

    features: int = dataclasses.field(init=False, metadata={"spec": Count(1, 4096), "static": True})
    x: Any = dataclasses.field()
    y: Any = dataclasses.field()
    delay: int = count(0, at_least=0)
    warm_up: int = count(0, at_least=0)
    _is_sound: bool = dataclasses.field(init=False, repr=False, metadata={"static": True})

    def __post_init__(self) -> None:
        for name in ("x", "y"):
            if not isinstance(given := getattr(self, name), jax.Array):
                object.__setattr__(self, name, np.asarray(given, float))
        object.__setattr__(self, "features", self.x.shape[-1] if self.x.ndim else 1)
        is_sound = all(
            isinstance(each, np.ndarray) and (abs(each) < _LARGEST_SOUND).all()
            for each in (self.x, self.y)
        )
        object.__setattr__(self, "_is_sound", is_sound)
        super().__post_init__()

    @property
    def may_have_labels(self) -> bool:
        return not isinstance(self.y, np.ndarray) or not ((self.y < 0) | (self.y > 1)).any()

    @property
    def tells_every_target(self) -> bool:
        is_plain = not (self.delay or self.warm_up or self.outdated("_row", "step", "advance"))
        return is_plain and self._is_sound

    @property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(self.y.shape[1:])

    def step(self, state: PyTree, key: jax.Array, time: jax.Array) -> tuple[PyTree, Round]:
        x, y = self._row(time)
        if not (self.delay or self.warm_up):
            return state, Round(x, y)
        late_x, late_y = self._row(time - self.delay)
        lesson = late_x, jnp.where(time < self.delay, jnp.nan, late_y)
        return state, Round(x, jnp.where(time < self.warm_up, jnp.nan, y), lesson=lesson)

    def advance(self, state: PyTree, key: jax.Array, rounds: jax.Array) -> tuple[PyTree, Round]:
        if self.outdated("advance", "step"):
            return super().advance(state, key, rounds)
        return state, jax.vmap(lambda time: self._checked(self.step(state, key, time)[1]))(rounds)

    def check(self, checker: Checker) -> None:
        fits = self.x.ndim == 2 and self.y.ndim in (1, 2) and len(self.y) == len(self.x)
        problem = f"does not fit y's {self.y.shape}. Give a row of features for each target."
        checker.require(fits, "x.shape", self.x.shape, problem)

    def check_steps(self, checker: Checker, steps: int) -> None:
        problem = f"has too few rows for {steps:,} steps. Use {len(self.y):,} at most."
        checker.require(steps <= len(self.y), "x.shape", self.x.shape, problem)
        problem = f"leaves none of the {steps:,} steps to score. Use fewer."
        checker.require(self.warm_up < steps, "warm_up", self.warm_up, problem)

    def _row(self, time: jax.Array) -> tuple[jax.Array, jax.Array]:
        row = jnp.clip(time, 0, len(self.y) - 1)
        return jnp.asarray(self.x)[row], jnp.asarray(self.y)[row]
