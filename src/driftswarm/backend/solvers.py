"""Linear solves, shaped for batches of small systems."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.devices import WithSlope, for_accelerator
from driftswarm.backend.hints import materialised
from driftswarm.backend.meshes import varying_like
from driftswarm.backend.shortcuts import one_at_a_time

MOST_ELIMINATED = 16
MOST_SIDE_BY_SIDE = 28  # up to this size, elimination still beats LAPACK on a batch
_FEWEST_SIDE_BY_SIDE = 8
# Rules for derivatives are traced later, outside any setting that was in force.
_times = functools.partial(jnp.matmul, precision="highest")


def solve_positive(matrix: jax.Array, vector: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The solution of a positive definite system, and whether it kept half its digits."""
    if len(matrix) > MOST_SIDE_BY_SIDE or (len(matrix) > MOST_ELIMINATED and for_accelerator()):
        return one_at_a_time(_by_cholesky, matrix, vector)
    solutions, sounds = _eliminate(jnp.concatenate([matrix, vector[None]])[..., None])
    return solutions[:, 0], sounds[0]


@jax.custom_jvp
def inverted(matrix: jax.Array, vector: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A small positive definite matrix's inverse, that times `vector`, and whether they are sound.

    If they are not, both are 0.
    """

    def sweep(column: jax.Array, carry: Any) -> Any:  # Goodnight's operator, which keeps symmetry
        rows, sound = carry
        row, is_own = rows[column], (jnp.arange(len(rows)) == column).astype(rows.dtype)
        pivot, others = row[column], 1 - is_own
        pull = row * others - is_own
        kept = rows * others[:, None] * others[None]
        return kept - pull[:, None] * (pull / pivot)[None], sound & is_sound(
            pivot, diagonal[column]
        )

    diagonal, last = jnp.diagonal(matrix), jnp.append(vector, 0)
    system = jnp.vstack([jnp.column_stack([matrix, vector]), last])
    start = varying_like((system, jnp.ones((), bool)), system)
    rows, sound = jax.lax.fori_loop(0, len(matrix), sweep, start)
    rows = jnp.where(sound, rows, 0)
    return -rows[:-1, :-1], rows[-1, :-1], sound


@inverted.defjvp
def _slope_of_inverse(primals: Any, tangents: Any) -> tuple[Any, Any]:
    (inverse, solution, _), (matrix, vector) = (found := inverted(*primals)), tangents
    moves = (
        -_times(_times(inverse, matrix), inverse),
        _times(inverse, vector - _times(matrix, solution)),
    )
    return found, (*moves, np.zeros((), jax.dtypes.float0))


@WithSlope
def cholesky(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The factor of a matrix given as its lower triangle, and whether it kept half its digits."""
    return one_at_a_time(_factor, matrix)


@cholesky.defjvp
def _slope_of_cholesky(primals: Any, tangents: Any) -> tuple[Any, Any]:
    (factor, sound), move = cholesky(*primals), tangents[0]
    factor = jnp.where(sound, factor, jnp.eye(len(move)))  # or a NaN would reach a gradient
    whitened = solve_lower(factor, solve_lower(factor, jnp.tril(move) + jnp.tril(move, -1).T).T)
    slope = _times(factor, jnp.tril(whitened, -1) + jnp.eye(len(move)) * whitened / 2)
    return (factor, sound), (slope, np.zeros((), jax.dtypes.float0))


def solve_lower(factor: jax.Array, columns: jax.Array, transposed: bool = False) -> jax.Array:
    """The inverse of a lower triangular `factor`, or of its transpose, times `columns`."""

    def solver(transposed: bool) -> Callable[[Any, jax.Array], jax.Array]:
        solve = functools.partial(
            jax.lax.linalg.triangular_solve, left_side=True, lower=True, transpose_a=transposed
        )
        return lambda _, columns: one_at_a_time(solve, jax.lax.stop_gradient(factor), columns)

    solution: jax.Array = jax.lax.custom_linear_solve(
        lambda columns: _times(factor.T if transposed else factor, columns),
        columns,
        solver(transposed),
        solver(not transposed),
    )
    return solution


def _factor(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    own = np.diag_indices(len(matrix))  # `jnp.diagonal` would read the whole matrix
    return factor, jnp.all(is_sound(factor[own] ** 2, matrix[own]))


def _by_cholesky(matrix: jax.Array, vector: jax.Array) -> tuple[jax.Array, jax.Array]:
    factor, sound = _factor(matrix)
    return jax.scipy.linalg.cho_solve((factor, True), vector), sound


def is_sound(pivot: jax.Array | float, diagonal: jax.Array) -> jax.Array:
    """A pivot far below its diagonal entry has lost that many digits to cancellation."""
    return pivot > math.sqrt(np.finfo(diagonal.dtype).eps) * diagonal


@jax.custom_batching.custom_vmap
def _eliminate(system: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Gauss-Jordan elimination, unrolled: at this size a LAPACK call costs ten times as much.

    The last axis is a batch of systems, across which each step vectorises.
    """
    if system.shape[1] > MOST_ELIMINATED and system.shape[-1] < _FEWEST_SIDE_BY_SIDE:
        solution, sound = jax.lax.map(
            lambda one: _by_cholesky(one[:-1], one[-1]), jnp.moveaxis(system, -1, 0)
        )
        return solution.T, sound
    rows, sound = materialised(system), jnp.ones(system.shape[-1], bool)
    system, size = rows, system.shape[1]
    for column in range(size):
        pivot = rows[0, column]
        sound &= is_sound(pivot, system[column, column])
        factors = rows[1:, column, None] / pivot[None, None]
        is_column = (jnp.arange(size) == column)[None, :, None]
        rows = materialised(jnp.where(is_column, factors, rows[1:] - factors * rows[:1]))
    return rows[0], sound


@_eliminate.def_vmap
def _eliminate_batch(size: int, _batched: list[bool], systems: jax.Array) -> Any:
    solution, sound = _eliminate(jnp.moveaxis(systems, 0, 2).reshape(*systems.shape[1:3], -1))
    solution = jnp.moveaxis(solution.reshape(len(solution), size, -1), 1, 0)
    return (solution, sound.reshape(size, -1)), (True, True)
