"""Sums that stay accurate over long runs, and reductions shaped for vector units."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

MOST_UNROLLED = 64
_LANES = 16
_MOST_SLICES = 16


class RunningSum(NamedTuple):
    """Kahan's compensated sum. A plain float32 sum of 10 million tenths is 9% too high."""

    total: jax.Array
    lost: jax.Array

    @staticmethod
    def zeros(shape: tuple[int, ...]) -> "RunningSum":
        """An empty sum in the working precision."""
        return RunningSum(jnp.zeros(shape), jnp.zeros(shape))

    def add(self, term: jax.Array) -> "RunningSum":
        """The sum with `term` added."""
        owed = term + self.lost
        total = self.total + owed
        return RunningSum(total, owed - (total - self.total))

    def scaled(self, factor: ArrayLike) -> "RunningSum":
        """The sum times `factor`."""
        return RunningSum(self.total * factor, self.lost * factor)

    def cleared_if(self, condition: jax.Array) -> "RunningSum":
        """An empty sum where `condition` holds, even if this one has overflowed."""
        return RunningSum(jnp.where(condition, 0, self.total), jnp.where(condition, 0, self.lost))


def dot_first(left: jax.Array, right: jax.Array) -> jax.Array:
    """The sum of products over the first axis. A short one is written out, so that it fuses."""
    if len(left) > MOST_UNROLLED:
        return (left * right).sum(0)
    total: jax.Array = functools.reduce(
        jnp.add, [left[row] * right[row] for row in range(len(left))]
    )
    return total


def sum_last(values: jax.Array) -> jax.Array:
    """The sum over the last axis."""
    return _fold(values, jnp.add, jnp.sum)


def min_last(values: jax.Array) -> jax.Array:
    """The least value along the last axis. There must be no NaN, so one instruction will do."""
    return _fold(values, lambda left, right: jnp.where(left < right, left, right), jnp.min)


def _fold(
    values: jax.Array,
    combine: Callable[[jax.Array, jax.Array], jax.Array],
    reduce: Callable[..., jax.Array],
) -> jax.Array:
    """XLA's CPU reductions are slow along the minor axis; combining whole slices first is not."""
    length = values.shape[-1]
    if length < 2 * _LANES:
        return reduce(values, -1)
    width = _LANES * max(1, length // (_LANES * _MOST_SLICES // 2))
    whole = length - length % width
    slices = [values[..., start : start + width] for start in range(0, whole, width)]
    folded = _fold(functools.reduce(combine, slices), combine, reduce)
    if whole == length:
        return folded
    return combine(folded, _fold(values[..., whole:], combine, reduce))
