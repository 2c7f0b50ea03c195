"""Reductions shaped for vector units."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from driftswarm.backend.devices import WithSlope, for_accelerator

MOST_UNROLLED = 64
_MOST_UNROLLED_NUMBERS = 8  # single numbers, which do not vectorise once they are written out
_LANES = 16
_MOST_SLICES = 16


# The derivatives below are given whole. Those of the slices would each pad a full array with zeros.


@WithSlope
def dot_first(left: jax.Array, right: jax.Array) -> jax.Array:
    """The sum of products over the first axis. A short one is written out, so that it fuses."""
    if left.ndim == right.ndim == 1 and len(left) > _MOST_UNROLLED_NUMBERS:
        return sum_last(left * right)
    if len(left) > MOST_UNROLLED or (for_accelerator() and left.ndim > 2):
        return (left * right).sum(0)
    total: jax.Array = functools.reduce(
        jnp.add, [left[row] * right[row] for row in range(len(left))]
    )
    return total


@WithSlope
def sum_last(values: jax.Array) -> jax.Array:
    """The sum over the last axis."""
    return _fold(values, jnp.add, jnp.sum)


@WithSlope
def weighted_columns(values: jax.Array, weights: jax.Array) -> jax.Array:
    """The sum of the columns of `values`, each times its weight."""
    if for_accelerator() and len(values) <= _LANES:
        # One reduction of rows that are shaped like the weights shares their other kernels' reads.
        rows = tuple(row * weights for row in values)
        zeros = (jnp.zeros((), values.dtype),) * len(rows)
        return jnp.stack(jax.lax.reduce(rows, zeros, lambda a, b: tuple(map(jnp.add, a, b)), (0,)))
    return sum_last(values * weights[None])


def weighted_sum(values: jax.Array, weights: jax.Array) -> jax.Array:
    """The sum over the last axis, with one of the `weights` on each term."""
    return sum_last(values * jnp.expand_dims(weights, range(values.ndim - 1)))


@WithSlope
def min_last(values: jax.Array) -> jax.Array:
    """The least value along the last axis. There must be no NaN, so one instruction will do."""
    return _fold(values, lambda left, right: jnp.where(left < right, left, right), jnp.min)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def spread(value: ArrayLike, length: int) -> jax.Array:
    """`value` repeated along a new last axis. In reverse mode it sums as `sum_last` does."""
    return jnp.broadcast_to(jnp.asarray(value)[..., None], (*jnp.shape(value), length))


@spread.defjvp
def _slope_of_spread(length: int, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    width = _LANES * max(1, length // (_LANES * _MOST_SLICES // 2))
    sizes = [min(width, length - start) for start in range(0, length, width)]
    pieces = {
        size: jnp.broadcast_to(tangents[0][..., None], (*tangents[0].shape, size)) for size in sizes
    }
    return spread(primals[0], length), jnp.concatenate([pieces[size] for size in sizes], -1)


def _slope_of_least(tangent: jax.Array, _least: jax.Array, values: jax.Array) -> jax.Array:
    # Not `values == least`: XLA may compute `values` twice, with different rounding.
    return jnp.take_along_axis(tangent, jnp.argmin(values, -1, keepdims=True), -1)[..., 0]


def _slope_of_dot(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    terms = zip(tangents, reversed(primals), strict=True)
    moves = [(move * other).sum(0) for move, other in terms if not isinstance(move, SymbolicZero)]
    total = dot_first(*primals)
    return total, functools.reduce(jnp.add, moves) if moves else jnp.zeros_like(total)


dot_first.defjvp(_slope_of_dot, symbolic_zeros=True)
weighted_columns.defjvps(
    lambda tangent, _sum, _values, weights: (tangent * weights[None]).sum(-1),
    lambda tangent, _sum, values, _weights: (values * tangent[None]).sum(-1),
)
sum_last.defjvps(lambda tangent, _total, _values: tangent.sum(-1))
min_last.defjvps(_slope_of_least)


def _fold(
    values: jax.Array,
    combine: Callable[[jax.Array, jax.Array], jax.Array],
    reduce: Callable[..., jax.Array],
) -> jax.Array:
    """XLA's CPU reductions are slow along the minor axis; combining whole slices first is not."""
    length = values.shape[-1]
    if length < 2 * _LANES or for_accelerator():
        return reduce(values, -1)
    width = _LANES * max(1, length // (_LANES * _MOST_SLICES // 2))
    whole = length - length % width
    slices = [values[..., start : start + width] for start in range(0, whole, width)]
    folded = _fold(functools.reduce(combine, slices), combine, reduce)
    if whole == length:
        return folded
    return combine(folded, _fold(values[..., whole:], combine, reduce))
