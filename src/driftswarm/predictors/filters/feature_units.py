"""Telling whether features share a scale, for a learner whose prior needs one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.hints import materialised
from driftswarm.backend.reductions import sum_last
from driftswarm.core.tracing import safe_divide

_MEMORY = 2000
_EVIDENCE = 36  # Gaussian features of one scale reach this with odds below 1e-7
_EARLY_CAUTION = 30
_NARROWEST_PRIOR = 0.5  # as a share of a jump's variance


class FeatureUnits(NamedTuple):
    """For each feature: how often it was not 0, its mean square then, and its prior so far."""

    rounds: jax.Array
    square: jax.Array
    prior: jax.Array
    inputs: jax.Array
    """The number of inputs other than 0."""
    length: jax.Array
    """Their mean squared length."""

    @staticmethod
    def unknown(features: int) -> "FeatureUnits":
        """Before any input."""
        return FeatureUnits(*jnp.zeros((3, features)), *jnp.zeros(2))

    def including(
        self, squares: jax.Array, may_differ: jax.Array | bool
    ) -> tuple["FeatureUnits", jax.Array, jax.Array]:
        """After an input with these `squares`; each variance in a jump; and what each prior gains.

        A variance is one over a squared scale. It is shared until a likelihood ratio rules out that
        the features have one scale, since a few values of one feature say little about its own.
        The prior is given with the first input, and widened if it proves too narrow.
        """
        moved, total = squares > 0, sum_last(squares)
        inputs = jnp.minimum(self.inputs + (total > 0), _MEMORY)
        length = self.length + safe_divide((total > 0) * (total - self.length), inputs)
        if may_differ is False:
            shared = jnp.full_like(squares, safe_divide(1, length))
            return self._replace(inputs=inputs, length=length), shared, shared * (self.inputs == 0)
        rounds = jnp.minimum(self.rounds + moved, _MEMORY)
        square = materialised(self.square + safe_divide(moved * (squares - self.square), rounds))
        seen = rounds > 0
        ratio = jnp.where(seen, safe_divide(square * sum_last(seen * 1.0), sum_last(square)), 1)
        evidence = jnp.max(jnp.where(ratio < 1, rounds * (ratio - 1 - jnp.log(ratio)), 0))
        # The scales part gradually, so that no result moves in a jump.
        differ = materialised(may_differ * jnp.clip(4 * (evidence / _EVIDENCE - 1), 0, 1))
        # A first few values may be small by chance, which must not make a coefficient wild.
        cautious = len(square) * square * (1 + safe_divide(_EARLY_CAUTION, rounds**3))
        own = safe_divide(1, (1 - differ) * length + differ * jnp.where(seen, cautious, length))
        variance = materialised(own * jnp.where(seen, 1, 1 - differ))
        wanted = variance * jnp.where(self.inputs == 0, 1, differ * _NARROWEST_PRIOR)
        gained = materialised(jnp.maximum(wanted - self.prior, 0))
        return FeatureUnits(rounds, square, self.prior + gained, inputs, length), variance, gained
