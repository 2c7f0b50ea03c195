"""The fits before every round of a chunk, from one Cholesky factor.

If a chunk's targets and the coefficients are jointly Gaussian, the factor of their covariance
whitens the targets in their order. Each whitened error then moves the mean once and for all, which
is what a filter does round by round, and no fit depends on a later target.
"""

import abc
from typing import ClassVar

import jax
import jax.numpy as jnp

from driftswarm.backend.devices import by_device
from driftswarm.backend.sequences import running_sums
from driftswarm.backend.shortcuts import if_any
from driftswarm.backend.solvers import solve_lower
from driftswarm.core.component import PyTree
from driftswarm.predictors.player import Player
from driftswarm.worlds.world import Round


def moves_by_round(factor: jax.Array, gains: jax.Array, errors: jax.Array) -> jax.Array:
    """How far the mean has moved before each round, and after the last.

    `factor` is that of the targets' covariance, and `errors` are those of the first mean. `gains`
    is the whitened targets' covariance with the coefficients.
    """
    steps = gains * solve_lower(factor, errors[:, None])
    start = jnp.zeros_like(steps[0])
    return jnp.vstack([start, running_sums(start, steps)])


class ConditioningPlayer(Player, abc.ABC):
    """It takes a chunk at once, unless that would lose digits or a row might not be finite."""

    most_when_small: ClassVar[int] = 24
    """Up to so many features, factors cost a CPU more than they save."""

    @abc.abstractmethod
    def at_once(self, state: PyTree, rounds: Round) -> tuple[tuple[PyTree, PyTree], jax.Array]:
        """What `fits` gives, and whether it can be trusted."""

    def by_round(self, state: PyTree, rounds: Round) -> tuple[PyTree, PyTree]:
        """The same result, which is always sound."""
        return super().fits(state, rounds)

    def when_small(self, state: PyTree, rounds: Round) -> tuple[PyTree, PyTree]:
        """The same result, for a CPU and few features."""
        return self.by_round(state, rounds)

    def fits(self, state: PyTree, rounds: Round) -> tuple[PyTree, PyTree]:
        if not (self.task.clean and self.task.centred):
            return self.by_round(state, rounds)

        def factored(state: PyTree, rounds: Round) -> tuple[PyTree, PyTree]:
            found, sound = self.at_once(state, rounds)
            return if_any(~sound, found, self.by_round, state, rounds)

        if rounds.x.shape[1] > self.most_when_small:
            return factored(state, rounds)
        return by_device(self.when_small, factored, state, rounds)
