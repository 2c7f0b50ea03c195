"""Bernstein online aggregation."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.exponential import exp_minus
from driftswarm.core.component import Scalar, number
from driftswarm.predictors.rules.hedge import behind_leader
from driftswarm.predictors.rules.rule import LossRule, RoundLoss, in_largest_unit, normalise


class BOAState(NamedTuple):
    """R and V are kept in units of the `largest` regret so far, so squares cannot overflow."""

    regrets: jax.Array
    squares: jax.Array
    largest: jax.Array
    sound: jax.Array


class BOA(LossRule, kind="boa"):
    """Bernstein online aggregation: exponential weights that also charge for variance.

    A member's regret r in a round is the combination's loss minus its own. V sums r², B is the
    largest size of any r so far, and there are K members::

        η = min(1/(2B), √(ln K / V))
        R ← R + r - η·r²
        w ∝ η·exp(η·R)

    For a convex loss and a fixed η of at most 1/(2B), Σr is at most η·V + ln K/η.

    Attributes:
        gradient_trick: Whether to judge members by the loss's tangent at the combined prediction,
            so that for a convex loss the rule competes with the best fixed mixture of members.
        learning_rate: A fixed η for all members. By default each tunes its own, as above.

    References:
        Wintenberger (2017), *Optimal Learning with Bernstein Online Aggregation*. The paper
        estimates a range for each member, where B is one for all; and it charges r² at the rate
        from before the round, which may not yet allow for an r of that size.

    Examples:
        The mean prediction has a loss of 1, so the regrets are 1 and -3, and R is 0.9 and -3.9.

        >>> import driftswarm as ds
        >>> rule = ds.BOA(learning_rate=0.1)
        >>> after = jax.jit(lambda p: rule.weights(rule.update(rule.init(2), p, jnp.square)))
        >>> [round(w, 3) for w in after(jnp.array([0.0, 2.0])).tolist()]
        [0.618, 0.382]
    """

    learning_rate: Scalar | None = number(None, above=0)

    def init(self, members: int) -> BOAState:
        zeros = jnp.zeros(members)
        return BOAState(zeros, zeros, jnp.zeros(()), jnp.ones(members))

    def weights(self, state: BOAState) -> jax.Array:
        rates = self._rates(state.squares, state.largest)
        behind = behind_leader(jnp.where(state.sound > 0, -rates * state.regrets, jnp.inf))
        return normalise(exp_minus(behind) * (rates if self.learning_rate is None else 1))

    def update(self, state: BOAState, predictions: jax.Array, loss: RoundLoss) -> BOAState:
        regrets, sound = self.regrets(state, predictions, loss)
        largest, shrink, regrets = in_largest_unit(state.largest, regrets)
        squares = shrink**2 * state.squares + regrets**2
        charged = regrets - self._rates(squares, largest) * regrets**2
        return BOAState(shrink * state.regrets + charged, squares, largest, sound)

    def _rates(self, squares: jax.Array, largest: jax.Array) -> jax.Array:
        if self.learning_rate is not None:
            return self.learning_rate * largest
        return jax.lax.rsqrt(jnp.maximum(squares / math.log(max(len(squares), 2)), 4))
