"""Empirical risk minimisation over all past rounds."""

from typing import Any

import jax
import jax.numpy as jnp

from driftswarm.backend.solvers import cholesky, forward_solve
from driftswarm.backend.variants import by_device
from driftswarm.core.component import Scalar, number
from driftswarm.core.doubled import Doubled
from driftswarm.predictors.conditioning import ConditioningPlayer, moves_by_round
from driftswarm.predictors.least_squares.normal_equations import empty_sums, including
from driftswarm.predictors.least_squares.ridge import LeastSquares, RidgePlayer
from driftswarm.predictors.player import played_by
from driftswarm.predictors.task import Observation
from driftswarm.worlds.world import Round

_MOST_SOLVED_APART = 8  # up to so many features, a CPU is faster at solving every round afresh


class _ERMPlayer(ConditioningPlayer):
    """With no discount, ridge regression is the posterior mean under noise of variance 1."""

    by_round = RidgePlayer.fits

    def fits(self, state: Doubled, rounds: Round) -> tuple[Doubled, jax.Array]:
        at_once = super().fits
        is_small = rounds.x.shape[1] <= _MOST_SOLVED_APART
        return by_device(self.by_round if is_small else at_once, at_once, state, rounds)

    @staticmethod
    def at_once(learner: "ERM", state: Doubled, rounds: Round) -> tuple[Any, jax.Array]:
        x, y, (length, features) = rounds.x, rounds.y, rounds.x.shape
        sums = state.high.reshape(-1, features)
        root, is_solved = cholesky(sums[:-1] + learner.ridge * jnp.eye(features))
        # In these coordinates the belief before the chunk has the covariance I.
        white = forward_solve(root, jnp.vstack([x, sums[-1]]).T).T
        inputs, mean = white[:-1], white[-1]
        factor, is_sound = cholesky(inputs @ inputs.T + jnp.eye(length))
        moves = moves_by_round(factor, forward_solve(factor, inputs), y - inputs @ mean)
        fits = jax.lax.linalg.triangular_solve(root, mean[None] + moves[:-1], lower=True)
        later = state.plus(state.of((jnp.column_stack([x, y]).T @ x).ravel()))
        return (later, fits), is_solved & is_sound & (learner.discount == 1)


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
