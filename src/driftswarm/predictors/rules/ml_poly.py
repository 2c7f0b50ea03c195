"""Polynomial weights with a learning rate for each member."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.reductions import sum_last
from driftswarm.predictors.rules.rule import LossRule, RoundLoss, in_largest_unit, normalise


class MLPolyState(NamedTuple):
    """R and S are kept in units of the `largest` regret so far, so squares cannot overflow."""

    regrets: jax.Array
    squares: jax.Array
    largest: jax.Array
    sound: jax.Array


class MLPoly(LossRule, kind="ml_poly"):
    """Polynomial weights with a learning rate for each member, which need no tuning.

    A member's regret r in a round is the combination's loss minus its own. R sums r, S sums r²,
    and B is the largest r² of any member so far. Weights are uniform if no R is positive, and
    otherwise::

        w ∝ max(R, 0)/(B + S)

    Attributes:
        gradient_trick: Whether to judge members by the loss's tangent at the combined prediction,
            so that for a convex loss the rule competes with the best fixed mixture of members.

    References:
        Gaillard, Stoltz and van Erven (2014), *A Second-order Bound with Excess Losses*. The form
        is that of R's opera package.

    Examples:
        The mean prediction has a loss of 4, so the regrets are 4, 3 and -21. The weights are then
        as 4/(441 + 16) to 3/(441 + 9) to 0.

        >>> import driftswarm as ds
        >>> rule = ds.MLPoly()
        >>> after = jax.jit(lambda p: rule.weights(rule.update(rule.init(3), p, jnp.square)))
        >>> [round(w, 3) for w in after(jnp.array([0.0, 1.0, 5.0])).tolist()]
        [0.568, 0.432, 0.0]
    """

    def init(self, members: int) -> MLPolyState:
        zeros = jnp.zeros(members)
        return MLPolyState(zeros, zeros, jnp.zeros(()), jnp.ones(members))

    def weights(self, state: MLPolyState) -> jax.Array:
        scores = state.sound * jnp.maximum(state.regrets, 0) / (1 + state.squares)
        return normalise(jnp.where(sum_last(scores) > 0, scores, state.sound))

    def update(self, state: MLPolyState, predictions: jax.Array, loss: RoundLoss) -> MLPolyState:
        regrets, sound = self.regrets(state, predictions, loss)
        largest, shrink, regrets = in_largest_unit(state.largest, regrets)
        return MLPolyState(
            regrets=shrink * state.regrets + regrets,
            squares=shrink**2 * state.squares + regrets**2,
            largest=largest,
            sound=sound,
        )
