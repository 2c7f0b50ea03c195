"""Empirical risk minimisation over all past rounds."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from driftswarm.backend.hints import scan_rows
from driftswarm.backend.reductions import sum_last
from driftswarm.backend.shortcuts import if_any, stays_at
from driftswarm.backend.solvers import MOST_ELIMINATED, cholesky, inverted, is_sound, solve_lower
from driftswarm.core.component import Scalar, number
from driftswarm.core.doubled import Doubled
from driftswarm.predictors.conditioning import ConditioningPlayer, moves_by_round
from driftswarm.predictors.least_squares.normal_equations import empty_sums, including
from driftswarm.predictors.least_squares.ridge import LeastSquares, RidgePlayer
from driftswarm.predictors.player import played_by
from driftswarm.predictors.task import Observation
from driftswarm.worlds.world import Round


class _ERMPlayer(ConditioningPlayer):
    """With no discount, ridge regression is the posterior mean under noise of variance 1.

    Each chunk starts afresh from the sums, so rounding cannot build up as in a recursion.
    """

    most_when_small = 32

    def by_round(self, state: Doubled, rounds: Round) -> tuple[Doubled, jax.Array]:
        return RidgePlayer(self.predictor, self.key, self.task).fits(state, rounds)

    def at_once(self, state: Doubled, rounds: Round) -> tuple[Any, jax.Array]:
        (length, features), (matrix, vector) = rounds.x.shape, self._system(state, rounds)
        # A factor over all the rounds would dwarf a small system, so that takes them in parts.
        parts = length // math.gcd(length, MOST_ELIMINATED) if features <= MOST_ELIMINATED else 1
        x, y = rounds.x.reshape(parts, -1, features), rounds.y.reshape(parts, -1)
        systems = jnp.vstack([matrix, vector])[None]
        if parts > 1:
            systems = jnp.cumsum(jnp.concatenate([systems, jax.vmap(_terms)(x[:-1], y[:-1])]), 0)
        fits, sound = jax.vmap(_fits)(systems[:, :-1], systems[:, -1], x, y)
        found = self._summed(state, rounds), fits.reshape(length, features)
        return found, sound.all() & self._remembers_all

    def when_small(self, state: Doubled, rounds: Round) -> tuple[Doubled, jax.Array]:
        def step(belief: Any, row: Any) -> tuple[Any, jax.Array]:
            (mean, covariance), (x, y) = belief, row
            pull = (covariance * x[:, None]).sum(0)
            unit = jax.lax.rsqrt(1 + jnp.abs(jnp.sum(pull * x)))
            later = mean + pull * (unit * unit * (y - jnp.sum(mean * x)))
            return (later, covariance - jnp.outer(unit * pull, unit * pull)), mean

        matrix, vector = self._system(state, rounds)
        covariance, mean, sound = inverted(matrix, vector)
        sound &= is_sound(1, jnp.max(rounds.x**2, 0) @ jnp.diagonal(covariance))
        found = self._summed(state, rounds), scan_rows(step, (mean, covariance), rounds[:2])[1]
        return if_any(~(sound & self._remembers_all), found, self.by_round, state, rounds)

    @property
    def _remembers_all(self) -> jax.Array:
        return stays_at(self.predictor.discount, 1.0)

    def _system(self, state: Doubled, rounds: Round) -> tuple[jax.Array, jax.Array]:
        sums = state.high.reshape(-1, rounds.x.shape[1])
        return sums[:-1] + self.predictor.ridge * jnp.eye(len(sums) - 1), sums[-1]

    def _summed(self, state: Doubled, rounds: Round) -> Doubled:
        return state.plus(state.of(_terms(rounds.x, rounds.y).ravel()))


def _terms(x: jax.Array, y: jax.Array) -> jax.Array:
    columns = jnp.vstack([x.T, y])
    if x.shape[1] > MOST_ELIMINATED:
        return columns @ x
    return sum_last(columns[:, None] * columns[None, :-1])  # a call of the library would cost more


def _fits(
    matrix: jax.Array, vector: jax.Array, x: jax.Array, y: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The solution of a system before each row is added to it, and whether all are sound."""
    root, is_solved = cholesky(matrix)
    # In these coordinates the belief before the first row has the covariance I.
    white = solve_lower(root, jnp.vstack([x, vector]).T).T
    inputs, mean = white[:-1], white[-1]
    factor, sound = cholesky(inputs @ inputs.T + jnp.eye(len(x)))
    moves = moves_by_round(factor, solve_lower(factor, inputs), y - inputs @ mean)
    return solve_lower(root, (mean[None] + moves[:-1]).T, transposed=True).T, is_solved & sound


@played_by(_ERMPlayer)
class ERM(LeastSquares, kind="erm"):
    """Empirical risk minimisation, as ridge regression on all past rounds.

    It fits the linear model by squared error, whatever loss it is scored on. The fit is the
    shortest θ that minimises::

        Σ discount^age·(y - θ·x)² + ridge·‖θ‖²

    The sum is over past rounds, and the latest has age 0.

    Attributes:
        ridge: The strength of the penalty on θ. It does not fade with the discount.
        discount: The factor on a round's weight for each round of age. Below 1 it forgets.

    References:
        With `discount = 1` it is our reading of the base model in
        Kruijssen, *Flawed in Nature, Perfect through Evolution* (arXiv 2609.00129).

    Examples:
        The least of (4 - θ)² + θ² is at 2.

        >>> import driftswarm as ds
        >>> erm, x = ds.ERM(ridge=1.0), jax.numpy.ones(1)
        >>> @jax.jit
        ... def after(y):
        ...     state = erm.init(jax.random.key(0), ds.Task(features=1))
        ...     return erm.predict(erm.update(state, x, y), x)
        >>> round(float(after(4.0)), 3)
        2.0
    """

    discount: Scalar = number(1.0, at_least=0, at_most=1)

    def init(self, params: jax.Array) -> Doubled:
        return empty_sums(len(params))

    def sums(self, state: Doubled) -> Doubled:
        return state

    def update(self, state: Doubled, observation: Observation) -> Doubled:
        return including(state.times(Doubled.of(self.discount)), observation.x, observation.y)
