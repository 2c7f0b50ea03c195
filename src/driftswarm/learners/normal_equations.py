"""Ridge regression from sums of products, solved afresh in every round.

Recursive updates of an inverse are cheaper, but they drift and then diverge in float32.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp

from driftswarm.core.component import Scalar
from driftswarm.core.sums import RunningSum, dot_first
from driftswarm.core.tracing import batch_max, float_limits, materialised, safe_divide, varying_like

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
        factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
        solution = jax.scipy.linalg.cho_solve((factor, True), vector)
        sound = jnp.all(_is_sound(jnp.diagonal(factor) ** 2, jnp.diagonal(matrix)))
    fit: jax.Array = jax.lax.cond(
        batch_max(~sound),
        lambda: jnp.where(sound, solution, _solve_singular(gram, matrix, vector, solution)),
        lambda: solution,
    )
    return fit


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


def _solve_singular(
    gram: jax.Array, matrix: jax.Array, vector: jax.Array, direct: jax.Array
) -> jax.Array:
    """The solution with no part along directions that the data cannot tell from zero."""
    resolution = 4 * len(gram) * float_limits().eps
    # Each is scaled to a unit diagonal, so that the rank does not depend on the features' units.
    both = jnp.stack([matrix, gram])
    units = safe_divide(1, jnp.sqrt(jnp.diagonal(both, axis1=1, axis2=2)))
    values, vectors = jnp.linalg.eigh(both * units[:, :, None] * units[:, None, :])
    resolved = values > resolution

    basis = units[0, :, None] * vectors[0]
    inverses = safe_divide(1, jnp.where(resolved[0], values[0], 0))
    # At full rank, elimination keeps a digit or two more than eigenvectors do.
    solution = jnp.where(resolved[0].all(), direct, basis @ (inverses * (vector @ basis)))

    # Eigenvalues ascend, so the leading columns of Q span the unresolved directions.
    denoised = jnp.where(jnp.abs(vectors[1]) > resolution, vectors[1], 0)
    orthogonal, _ = jnp.linalg.qr(jnp.where(units[1] > 0, units[1], 1)[:, None] * denoised)
    unseen = jnp.where(resolved[1, None], 0, orthogonal)
    shortest: jax.Array = solution - unseen @ (solution @ unseen)
    return shortest
