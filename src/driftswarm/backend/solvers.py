"""Linear solves, shaped for batches of small systems."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.hints import materialised
from driftswarm.backend.variants import one_at_a_time

MOST_ELIMINATED = 16


def solve_positive(matrix: jax.Array, vector: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The solution of a positive definite system, and whether it kept half its digits."""
    if len(matrix) > MOST_ELIMINATED:
        return one_at_a_time(_by_cholesky, matrix, vector)
    solutions, sounds = _eliminate(jnp.concatenate([matrix, vector[None]])[..., None])
    return solutions[:, 0], sounds[0]


def cholesky(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The lower factor of a positive definite matrix, and whether it kept half its digits."""
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    return factor, jnp.all(_is_sound(jnp.diagonal(factor) ** 2, jnp.diagonal(matrix)))


def forward_solve(factor: jax.Array, columns: jax.Array) -> jax.Array:
    """The inverse of a lower triangular `factor`, times `columns`."""
    return jax.lax.linalg.triangular_solve(factor, columns, left_side=True, lower=True)


def _by_cholesky(matrix: jax.Array, vector: jax.Array) -> tuple[jax.Array, jax.Array]:
    factor, sound = cholesky(matrix)
    return jax.scipy.linalg.cho_solve((factor, True), vector), sound


def _is_sound(pivot: jax.Array, diagonal: jax.Array) -> jax.Array:
    """A pivot far below its diagonal entry has lost that many digits to cancellation."""
    return pivot > math.sqrt(np.finfo(pivot.dtype).eps) * diagonal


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
        factors = rows[1:, column, None] / pivot[None, None]
        is_column = (jnp.arange(size) == column)[None, :, None]
        rows = materialised(jnp.where(is_column, factors, rows[1:] - factors * rows[:1]))
    return rows[0], sound


@_eliminate.def_vmap
def _eliminate_batch(size: int, _batched: list[bool], systems: jax.Array) -> Any:
    solution, sound = _eliminate(jnp.moveaxis(systems, 0, 2).reshape(*systems.shape[1:3], -1))
    solution = jnp.moveaxis(solution.reshape(len(solution), size, -1), 1, 0)
    return (solution, sound.reshape(size, -1)), (True, True)
