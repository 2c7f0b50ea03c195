"""A strongly adaptive learner, whose regret is small on every interval."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.reductions import sum_last
from driftswarm.core.component import Scalar, number
from driftswarm.core.tracing import float_limits
from driftswarm.predictors.convex.convex_learner import (
    ConvexLearner,
    Objective,
    losses_and_gradients,
    projected,
)
from driftswarm.predictors.rules.rule import normalise

_ROUNDING_UNITS = 64
_MOST_LEVELS = 30  # enough for the longest run


class Bettors(NamedTuple):
    """An expert for each length of interval, on the last axis, and the coming round, from 1."""

    points: jax.Array
    coins: jax.Array
    wealth: jax.Array
    weights: jax.Array
    round: jax.Array


class CBCE(ConvexLearner, kind="cbce"):
    """Coin betting for changing environments, a strongly adaptive learner.

    For each k, a fresh expert starts in every round that 2^k divides, and lives for 2^k rounds. It
    starts from the present θ, and runs `OGD` with steps of `learning_rate`/√age. Each expert bets
    on its own lead r, which is the experts' weighted mean loss minus its own::

        bet = wealth·Σr/age
        wealth ← wealth + bet·r
        θ = Σ wᵢ·θᵢ, where wᵢ ∝ max(betᵢ, 0)/sᵢ² and sᵢ is its first round

    On convex losses whose range is `loss_range`, the regret on every interval of n rounds that ends
    in round t is then of the order √(n·ln t). A round costs about log₂ T gradients.

    Attributes:
        learning_rate: Each expert's first step. The theory's is the ball's diameter over the
            longest gradient.
        radius: How far θ may move from its start.
        loss_range: The unit of a lead r, which is clipped to between -1 and 1.

    References:
        Jun, Orabona, Wright and Willett (2017), *Improved Strongly Adaptive Online Learning using
        Coin Betting*.

    Examples:
        The slope of (1 - θ)² at 0 is -2, so the first expert hands on 0.25·2 to the next two.

        >>> import driftswarm as ds
        >>> cbce, x = ds.CBCE(learning_rate=0.25), jnp.ones(1)
        >>> state = cbce.update(cbce.init(jax.random.key(0), ds.Task(features=1)), x, 1.0)
        >>> round(float(cbce.predict(state, x)), 3)
        0.5
    """

    learning_rate: Scalar = number(0.1, at_least=0)
    radius: Scalar = number(10.0, above=0)
    loss_range: Scalar = number(1.0, above=0)

    @property
    def continuous(self) -> bool:
        return False

    def first_memory(self, size: int, horizon: int | None) -> Bettors:
        levels = int(horizon).bit_length() if horizon else _MOST_LEVELS
        zeros = jnp.zeros(levels)
        points = jnp.zeros((size, levels))
        return Bettors(points, zeros, zeros + 1, zeros.at[0].set(1), jnp.int32(1))

    def step(
        self, point: jax.Array, memory: Bettors, objective: Objective
    ) -> tuple[jax.Array, Bettors]:
        losses, gradients = losses_and_gradients(objective, memory.points)
        age, _ = _ages_and_priors(memory.round, len(losses))
        bets = memory.wealth * memory.coins / age
        leads = sum_last(memory.weights * losses) - losses
        # A lone bet takes all the weight, however small it is, so rounding must not make one.
        is_real = jnp.abs(leads) > _ROUNDING_UNITS * float_limits().eps * jnp.abs(losses)
        leads = jnp.where(is_real, leads / self.loss_range, 0)
        leads = jnp.clip(leads, jnp.where(bets > 0, -1, 0), 1)
        rates = self.learning_rate * jax.lax.rsqrt(age)
        points = projected(memory.points - rates[None] * gradients, self.radius)

        age, priors = _ages_and_priors(memory.round + 1, len(losses))
        is_new, handed_on = age == 1, sum_last(points * memory.weights[None])
        points = jnp.where(is_new[None], handed_on[:, None], points)
        coins = jnp.where(is_new, 0, memory.coins + leads)
        wealth = jnp.where(is_new, 1, memory.wealth + bets * leads)
        scores = priors * jnp.maximum(wealth * coins / age, 0)
        weights = normalise(jnp.where(sum_last(scores) > 0, scores, priors))
        later = Bettors(points, coins, wealth, weights, memory.round + 1)
        return sum_last(points * weights[None]), later


def _ages_and_priors(time: jax.Array, levels: int) -> tuple[jax.Array, jax.Array]:
    """Each level's expert in round `time`. A level that has not begun has a prior of 0."""
    passed = time & (2 ** np.arange(levels, dtype=np.int32) - 1)
    began = time - passed
    # The paper's further factor, 1 + ⌊log₂ began⌋, is the same for all that are alive together.
    priors = jnp.where(began > 0, 1 / jnp.maximum(began, 1).astype(float) ** 2, 0)
    return (passed + 1).astype(float), priors
