"""The fits before every round of a chunk, from one Cholesky factor.

If a chunk's targets and the coefficients are jointly Gaussian, the factor of their covariance
whitens the targets in their order. Each whitened error then moves the mean once and for all, which
is what a filter does round by round, and no fit depends on a later target.
"""

import abc
from typing import Any

import jax
import jax.numpy as jnp

from driftswarm.backend.sequences import running_sums
from driftswarm.backend.solvers import forward_solve
from driftswarm.backend.variants import one_at_a_time, shortcut, unless_rarely
from driftswarm.core.component import PyTree
from driftswarm.predictors.player import Player
from driftswarm.worlds.world import Round


def moves_by_round(factor: jax.Array, gains: jax.Array, errors: jax.Array) -> jax.Array:
    """How far the mean has moved before each round, and after the last.

    `factor` is that of the targets' covariance, and `errors` are those of the first mean. `gains`
    is the whitened targets' covariance with the coefficients.
    """
    steps = gains * forward_solve(factor, errors[:, None])
    start = jnp.zeros_like(steps[0])
    return jnp.vstack([start, running_sums(start, steps)])


class ConditioningPlayer(Player, abc.ABC):
    """It takes a chunk at once, unless that would lose digits or a row might not be finite."""

    @staticmethod
    @abc.abstractmethod
    def at_once(learner: Any, state: PyTree, rounds: Round) -> tuple[Any, jax.Array]:
        """What `fits` gives, and whether it can be trusted."""

    def by_round(self, state: PyTree, rounds: Round) -> tuple[PyTree, PyTree]:
        """The same result, which is always sound."""
        return super().fits(state, rounds)

    def fits(self, state: PyTree, rounds: Round) -> tuple[PyTree, PyTree]:
        if not self.task.clean:
            return self.by_round(state, rounds)

        # Rules for derivatives and batches cannot close over traced numbers, so these take them.
        def plain(parts: Any, state: PyTree, rounds: Round) -> tuple[PyTree, PyTree]:
            return type(self)(*parts).by_round(state, rounds)

        def fast(parts: Any, state: PyTree, rounds: Round) -> tuple[PyTree, PyTree]:
            found, sound = one_at_a_time(self.at_once, parts[0], state, rounds)
            return unless_rarely(~sound, found, plain, parts, state, rounds)

        parts = self.predictor, self.key, self.task
        return shortcut(fast, plain)(parts, state, Round(rounds.x, rounds.y, rounds.changed))
