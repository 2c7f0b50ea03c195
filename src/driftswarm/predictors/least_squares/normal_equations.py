"""Ridge regression from sums of products, solved afresh in every round.

Recursive updates of an inverse are cheaper, but they drift and then diverge in float32.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from driftswarm.backend.devices import WithSlope
from driftswarm.backend.hints import materialised
from driftswarm.backend.meshes import varying_like
from driftswarm.backend.reductions import dot_first
from driftswarm.backend.shortcuts import if_each
from driftswarm.backend.solvers import solve_positive
from driftswarm.core.component import PyTree, Scalar
from driftswarm.core.doubled import Compensated, Doubled
from driftswarm.core.tracing import float_limits
from driftswarm.predictors.least_squares.ill_conditioned import solve_ill_conditioned
from driftswarm.predictors.task import Task


def including(sums: Doubled, x: jax.Array, y: jax.Array) -> Doubled:
    """`sums` plus one row's terms: the rows of x xᵀ, then y x. They are flat, to vectorise."""
    terms = sums.product(jnp.append(x, y)[:, None], x[None])
    return sums.plus(jax.tree.map(lambda part: materialised(part).ravel(), terms))


def in_precision_for(task: Task, state: PyTree) -> PyTree:
    """`state`, with cheaper sums if the features are known to be centred."""

    def is_sum(node: Any) -> bool:
        return isinstance(node, Doubled)

    cheaper = jax.tree.map(lambda n: Compensated(*n) if is_sum(n) else n, state, is_leaf=is_sum)
    return cheaper if task.centred else state


def empty_sums(features: int) -> Doubled:
    """The sums before any row."""
    return Doubled.of(jnp.zeros((features + 1) * features))


def ridge_fit(sums: Doubled, ridge: Scalar) -> jax.Array:
    """The θ that minimises the summed squared error plus `ridge`·‖θ‖²; the shortest if many do.

    The sums square the features' condition number. So rounded ones in float32 cannot see a
    direction whose spread is under a thousandth of the features' size, and doubled ones can.
    """
    eps = float(float_limits().eps)
    sums, rounding = (sums, 64 * eps**2) if type(sums) is Doubled else (Doubled.of(sums.high), eps)
    sums, ridge = varying_like((sums, jnp.asarray(ridge, float)), (sums, ridge))
    rows = jax.tree.map(lambda part: part.reshape(-1, math.isqrt(len(part))), sums)
    fit: jax.Array = _fit(4 * rows.high.shape[1] * rounding, rows.at(slice(-1)), ridge, rows.at(-1))
    return fit


@functools.partial(jax.jit, static_argnums=0)  # so that it is traced once
def _solve(resolution: float, gram: Doubled, ridge: jax.Array, vector: Doubled) -> jax.Array:
    matrix = gram.high + ridge * jnp.eye(len(gram.high))
    solution, sound = solve_positive(matrix, vector.high)

    def repair(gram: Doubled, ridge: jax.Array, vector: Doubled) -> jax.Array:
        return solve_ill_conditioned(gram, ridge, vector, resolution)

    return if_each(~sound, solution, repair, gram, ridge, vector)


_fit = WithSlope(_solve, nondiff_argnums=(0,))


@_fit.defjvp
def _slope_of_fit(resolution: float, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    def times(gram: Doubled, ridge: jax.Array, vector: jax.Array) -> jax.Array:
        return dot_first(gram.high, vector[:, None]) + ridge * vector

    (gram, ridge, _), fit = primals, _fit(resolution, *primals)
    slope = jax.lax.custom_linear_solve(
        functools.partial(times, gram, ridge),
        tangents[2].high - (tangents[0].high * fit[:, None]).sum(0) - tangents[1] * fit,
        lambda _, vector: _solve(resolution, gram, ridge, Doubled.of(vector)),
        symmetric=True,
    )
    return fit, slope
