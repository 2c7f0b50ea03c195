"""Least squares with an intercept at many memories at once, for features in any units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.hints import batch_max
from driftswarm.core.doubled import Compensated
from driftswarm.core.tracing import chosen, only_if
from driftswarm.predictors.least_squares.normal_equations import ridge_fit
from driftswarm.predictors.scaling import Scaling

# No NumPy array, since JAX would keep its float32 copy of one and use that in float64 too.
DISCOUNTS = (1.0, *(1 - 0.5**power for power in range(12, 0, -1)))
_LONGEST_RIDGE, _RIDGE = 1e-6, 0.3
_LEAST_CURVATURE, _PRIOR_LABELS = 0.01, 0.5
_SOLVED_EACH_ROW, _FEATURES_PER_PAUSE = 72, 32


class Moments(NamedTuple):
    """For each discount: the total weight, the means and co-moments of (x, y), and the slopes.

    The first discount never forgets. Where recent rows say little, the others' slopes stay those
    of the first. The ridges are in standard units.
    """

    weight: jax.Array
    mean: jax.Array
    products: jax.Array
    slopes: jax.Array
    scaling: Scaling

    @staticmethod
    def empty(size: int, has_labels: bool) -> "Moments":
        """Before any row. Labels start from a faint belief in even odds."""
        count = len(DISCOUNTS)
        mean, products = jnp.zeros((count, size + 1)), jnp.zeros((count, size + 1, size + 1))
        weight = jnp.full(count, _PRIOR_LABELS * has_labels, float)
        return Moments(weight, mean, products, mean[:, 1:], Scaling.empty(size))

    def outputs(self, x: jax.Array) -> jax.Array:
        """Each discount's prediction, which for labels is the log-odds."""
        return self.mean[:, -1] + jnp.sum(self.slopes * (x[None] - self.mean[:, :-1]), 1)

    def including(self, x: jax.Array, y: jax.Array, has_labels: bool) -> "Moments":
        """After one more row. A label is fitted as in one step of reweighted least squares."""
        discounts, weight = jnp.array(DISCOUNTS), jnp.ones_like(self.weight)
        kept, y = discounts * self.weight, y * weight
        if has_labels:
            chance = jax.nn.sigmoid(odds := self.outputs(x))
            weight = jnp.maximum(chance * (1 - chance), _LEAST_CURVATURE)
            y = odds + (y - chance) / weight
        apart = jnp.column_stack([jnp.broadcast_to(x, self.slopes.shape), y]) - self.mean
        share = weight / (kept + weight)
        outer = apart[:, :, None] * (apart * (kept * share)[:, None])[:, None]
        products = discounts[:, None, None] * self.products + outer
        scaling = self.scaling.including(x)
        ridge, gains = _RIDGE if has_labels else _LONGEST_RIDGE, scaling.gains

        def solved(products: jax.Array, ridge: jax.Array, centre: jax.Array) -> jax.Array:
            gram = products[:-1, :-1]
            moment = products[-1, :-1] - jnp.sum(gram * centre[None], 1)
            scaled = jnp.vstack([gram * gains[:, None], moment]) * gains[None]
            return centre + gains * ridge_fit(Compensated.of(scaled.ravel()), ridge)

        def refitted(before: jax.Array) -> jax.Array:
            ridges, centres = (
                jnp.where(discounts < 1, _RIDGE, ridge),
                (discounts < 1)[:, None] * before[:1],
            )
            return jax.vmap(solved)(products, ridges, centres)

        if len(x) <= _SOLVED_EACH_ROW:
            slopes = refitted(self.slopes)
        else:  # so that a row's cost grows as the square of the size, and not as its cube
            is_due = scaling.rows % (len(x) // _FEATURES_PER_PAUSE) == 0
            slopes = chosen(is_due, only_if(batch_max(is_due), refitted, self.slopes), self.slopes)
        return Moments(kept + weight, self.mean + apart * share[:, None], products, slopes, scaling)
