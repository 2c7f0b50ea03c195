"""Ridge regression from sums of products, solved afresh in every round.

Recursive updates of an inverse are cheaper, but they drift and then diverge in float32.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from driftswarm.core.component import Scalar
from driftswarm.core.sums import RunningSum, dot_first
from driftswarm.core.tracing import (
    batch_max,
    float_limits,
    materialised,
    safe_divide,
    varying_like,
)

MOST_ELIMINATED = 16


def products(x: jax.Array, y: jax.Array) -> jax.Array:
    """One observation's terms: the rows of x xᵀ, then y x. Flat, so that sums of them vectorise."""
    return materialised(materialised(jnp.append(x, y))[:, None] * x[None]).ravel()


def empty_sums(features: int) -> RunningSum:
    """The sum of no `products`."""
    return RunningSum.zeros(((features + 1) * features,))


def ridge_fit(sums: jax.Array, ridge: Scalar) -> jax.Array:
    """The θ that minimises the summed squared error plus `ridge`·‖θ‖²; the shortest if many do."""
    sums, ridge = varying_like((sums, ridge), (sums, ridge))
    rows = sums.reshape(-1, math.isqrt(len(sums)))
    gram, moment = rows[:-1], rows[-1]
    fit: jax.Array = jax.lax.custom_linear_solve(
        lambda vector: dot_first(gram, vector[:, None]) + ridge * vector,
        moment,
        lambda _, vector: _solve(gram, ridge, vector),
        symmetric=True,
    )
    return fit


def _solve(gram: jax.Array, ridge: Scalar, vector: jax.Array) -> jax.Array:
    matrix = gram + ridge * jnp.eye(len(gram))
    if len(gram) <= MOST_ELIMINATED:
        solutions, sounds = _eliminate(jnp.concatenate([matrix, vector[None]])[..., None])
        solution, sound = solutions[:, 0], sounds[0]
    else:
        solution, sound = _lapack(_cholesky, matrix, vector)
    fit: jax.Array = jax.lax.cond(
        batch_max(~sound),
        lambda: _lapack(_repair, sound, gram, matrix, vector, solution),
        lambda: solution,
    )
    return fit


def _lapack(function: Callable[..., Any], *arguments: jax.Array) -> Any:
    """Call `function`, on a CPU for one system of a batch at a time.

    There a batched LAPACK call blocks a pool thread while it waits for others of the same pool,
    so as many such calls at once as there are cores never return.
    """
    return jax.lax.platform_dependent(
        *arguments, cpu=jax.custom_batching.sequential_vmap(function), default=function
    )


def _cholesky(matrix: jax.Array, vector: jax.Array) -> tuple[jax.Array, jax.Array]:
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    sound = jnp.all(_is_sound(jnp.diagonal(factor) ** 2, jnp.diagonal(matrix)))
    return jax.scipy.linalg.cho_solve((factor, True), vector), sound


def _is_sound(pivot: jax.Array, diagonal: jax.Array) -> jax.Array:
    """A pivot far below its diagonal entry has lost that many digits to cancellation."""
    return pivot > math.sqrt(float_limits().eps) * diagonal


@jax.custom_batching.custom_vmap
def _eliminate(system: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Gauss-Jordan elimination, unrolled: at this size a LAPACK call costs ten times as much.

    The last axis is a batch of systems, across which each step vectorises.
    """
    rows, sound = materialised(system), jnp.ones(system.shape[-1], bool)
    system, size = rows, system.shape[1]
    for column in range(size):
        pivot = rows[0, column]
        sound &= _is_sound(pivot, system[column, column])
        factors = materialised(rows[1:, column, None] / pivot[None, None])
        is_column = (jnp.arange(size) == column)[None, :, None]
        rows = materialised(jnp.where(is_column, factors, rows[1:] - factors * rows[:1]))
    return rows[0], sound


@_eliminate.def_vmap
def _eliminate_batch(size: int, _batched: list[bool], systems: jax.Array) -> Any:
    solution, sound = _eliminate(jnp.moveaxis(systems, 0, 2).reshape(*systems.shape[1:3], -1))
    solution = jnp.moveaxis(solution.reshape(len(solution), size, -1), 1, 0)
    return (solution, sound.reshape(size, -1)), (True, True)


def _repair(sound: jax.Array, *system: jax.Array) -> Any:
    return jax.lax.cond(sound, lambda *system: system[-1], _solve_singular, *system)


def _solve_singular(
    gram: jax.Array, matrix: jax.Array, vector: jax.Array, direct: jax.Array
) -> jax.Array:
    """The solution with no part along directions that the data cannot tell from zero."""
    values, directions = _resolved_spectrum(matrix)
    truncated = directions @ safe_divide(vector @ directions, values)
    # At full rank, elimination keeps a digit or two more than eigenvectors do.
    solution = jnp.where(values.all(), direct, truncated)

    # Eigenvalues ascend, so the leading columns of Q span the unresolved directions.
    values, directions = _resolved_spectrum(gram)
    unseen = jnp.where(values[None] == 0, jnp.linalg.qr(directions)[0], 0)
    return solution - unseen @ (solution @ unseen)


def _resolved_spectrum(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Eigenvalues and directions, with 0 for whatever is within rounding of it.

    They are taken at a unit diagonal, so that the rank does not depend on the features' units.
    """
    resolution, diagonal = 4 * len(matrix) * float_limits().eps, jnp.diagonal(matrix)
    units = jax.lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1))
    values, vectors = jnp.linalg.eigh(matrix * units[:, None] * units[None])
    resolved = values > resolution
    # Back in the features' units, rounding in an unresolved direction could pass for signal.
    vectors = jnp.where(resolved[None] | (jnp.abs(vectors) > resolution), vectors, 0)
    return jnp.where(resolved, values, 0), units[:, None] * vectors
