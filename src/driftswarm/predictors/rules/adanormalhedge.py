"""A rule with no learning rate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.exponential import exp_minus
from driftswarm.core.component import Scalar, number
from driftswarm.predictors.rules.hedge import behind_leader
from driftswarm.predictors.rules.rule import LossRule, RoundLoss, in_largest_unit, normalise


class AdaNormalHedgeState(NamedTuple):
    """R and C, in units of the range of losses."""

    regrets: jax.Array
    sizes: jax.Array
    unit: jax.Array
    sound: jax.Array


class AdaNormalHedge(LossRule, kind="adanormalhedge"):
    """A rule with no learning rate, whose regret adapts to each member's own variation.

    A member's regret r in a round is the combination's loss minus its own, in units of the range
    of losses. R sums r, and C sums its size::

        w ∝ Φ(R + 1, C + 1) - Φ(R - 1, C + 1), where Φ(R, C) = exp(max(R, 0)²/(3C))

    For a convex loss and K members, R is at most √(3C·(ln K + ln B + ln(1 + ln K))), where
    B = 5/2 + (3/2)·ln(1 + T).

    Attributes:
        gradient_trick: Whether to judge members by the loss's tangent at the combined prediction,
            so that for a convex loss the rule competes with the best fixed mixture of members.
        loss_range: The unit of r. If a larger regret comes, its size takes over, so by default
            the unit is the largest so far.

    References:
        Luo and Schapire (2015), *Achieving All with No Parameters: AdaNormalHedge*.

    Examples:
        The second member's regret is -1 in these units, which leaves it no weight.

        >>> import driftswarm as ds
        >>> rule = ds.AdaNormalHedge()
        >>> after = jax.jit(lambda p: rule.weights(rule.update(rule.init(2), p, jnp.square)))
        >>> [round(w, 3) for w in after(jnp.array([0.0, 2.0])).tolist()]
        [1.0, 0.0]
    """

    loss_range: Scalar = number(0.0, at_least=0)

    def init(self, members: int) -> AdaNormalHedgeState:
        zeros, unit = jnp.zeros(members), jnp.asarray(self.loss_range, float)
        return AdaNormalHedgeState(zeros, zeros, unit, jnp.ones(members))

    def weights(self, state: AdaNormalHedgeState) -> jax.Array:
        up, down = (
            jnp.maximum(state.regrets + step, 0) ** 2 / (3 * state.sizes + 3) for step in (1, -1)
        )
        behind = behind_leader(jnp.where(state.sound > 0, -up, jnp.inf))
        scores = exp_minus(behind) * -jnp.expm1(down - up)
        return normalise(jnp.where(scores.sum() > 0, scores, state.sound))

    def update(
        self, state: AdaNormalHedgeState, predictions: jax.Array, loss: RoundLoss
    ) -> AdaNormalHedgeState:
        regrets, sound = self.regrets(state, predictions, loss)
        unit, shrink, regrets = in_largest_unit(state.unit, regrets)
        return AdaNormalHedgeState(
            shrink * state.regrets + regrets, shrink * state.sizes + jnp.abs(regrets), unit, sound
        )
