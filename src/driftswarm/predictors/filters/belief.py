"""A Gaussian belief about coefficients that walk, which stays definite in float32.

The textbook covariance loses definiteness once the prior variance is about a million times the
noise variance, and widening a square root of it costs O(p³). So the covariance is held in two
parts, as S Sᵀ + W. The root S carries the prior. W is the covariance that a filter would have if it
had known the start, so a vague prior never enters it, and each round widens it again. An
ordinary update costs O(p²).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.solvers import cholesky
from driftswarm.core.component import Scalar
from driftswarm.core.sums import RunningSum
from driftswarm.core.tracing import float_limits, safe_divide, safe_sqrt
from driftswarm.predictors.conditioning import moves_by_round


class Belief(NamedTuple):
    """The distribution N(`mean`, `root`·`root`ᵀ + `walk`)."""

    mean: RunningSum
    root: jax.Array
    walk: jax.Array

    @staticmethod
    def prior(mean: jax.Array, variance: Scalar) -> "Belief":
        """N(`mean`, `variance`·I)."""
        root = safe_sqrt(variance) * jnp.eye(len(mean))
        return Belief(RunningSum.zeros(mean.shape).add(mean), root, jnp.zeros_like(root))

    def widened(self, variance: Scalar) -> "Belief":
        """The belief with `variance`·I added to its covariance."""
        eye = jnp.broadcast_to(jnp.eye(self.walk.shape[-1]), self.walk.shape)
        return self._replace(walk=self.walk + variance * eye)

    def jolted(self, variance: Scalar) -> "Belief":
        """As `widened`, in O(p³), for a variance that dwarfs the noise and does not come again."""

        def orthogonalise(rows: jax.Array, index: jax.Array) -> tuple[jax.Array, jax.Array]:
            # One step of modified Gram-Schmidt, which yields a column of the new root.
            overlaps = jnp.sum(rows * rows[index][None], 1)
            inverse_norm = safe_divide(1, safe_sqrt(overlaps[index]))
            column = overlaps * inverse_norm
            return rows - column[:, None] * (rows[index] * inverse_norm)[None], column

        size = len(self.root)
        wide = jnp.concatenate([self.root, safe_sqrt(variance) * jnp.eye(size)], 1)
        return self._replace(root=jax.lax.scan(orthogonalise, wide, jnp.arange(size))[1].T)

    def observed(self, x: jax.Array, y: jax.Array, noise_variance: Scalar) -> "Belief":
        """The posterior after seeing y = x·β + noise."""
        return self.corrected(x, y - jnp.sum(self.mean.total * x), with_rounding(noise_variance, y))

    def doubt(self, x: jax.Array) -> jax.Array:
        """The variance of x·β."""
        pull, spread = ((each * x[:, None]).sum(0) for each in (self.walk, self.root))
        return jnp.sum(spread * spread) + jnp.maximum(jnp.sum(pull * x), 0)

    def corrected(self, x: jax.Array, error: jax.Array, noise_variance: Scalar) -> "Belief":
        """The posterior after the mean missed x·β + noise by this `error`.

        To the root, the walk is more noise, and Potter's update applies. The walk then makes up
        for its share of whatever error is left.
        """
        pull, spread = ((each * x[:, None]).sum(0) for each in (self.walk, self.root))
        noise = noise_variance + jnp.maximum(jnp.sum(pull * x), 0)
        variance = jnp.sum(spread * spread) + noise
        gain = safe_divide(jnp.sum(self.root * spread[None], 1), variance)
        left = safe_sqrt(safe_divide(noise, variance))
        shrink = gain / (1 + left) + pull * safe_divide(left, noise)
        taken = pull * safe_divide(1, safe_sqrt(noise))
        return Belief(
            self.mean.add((gain + safe_divide(pull, variance)) * error),
            self.root - shrink[:, None] * spread[None],
            self.walk - taken[:, None] * taken[None],
        )

    def through(
        self, steps: jax.Array, x: jax.Array, y: jax.Array, noise_variance: Scalar
    ) -> tuple["Belief", jax.Array, jax.Array]:
        """Widen by each of `steps` and observe each row in turn, all at once.

        It gives the last belief, the mean before each row, and whether half the digits were kept.
        """
        covariance, walked, rows = self.root @ self.root.T + self.walk, jnp.cumsum(steps), len(y)
        # Only the lower triangle is read, where a column is the earlier of two rounds.
        crossed = covariance @ x.T + walked[None] * x.T
        targets = x @ crossed + jnp.diag(with_rounding(noise_variance, y))
        last = covariance + walked[-1] * jnp.eye(len(covariance))
        factor, sound = cholesky(jnp.block([[targets, crossed.T], [crossed, last]]))
        moves = moves_by_round(
            factor[:rows, :rows], factor[rows:, :rows].T, y - x @ self.mean.total
        )
        later = Belief(self.mean.add(moves[-1]), factor[rows:, rows:], jnp.zeros_like(covariance))
        return later, self.mean.total[None] + moves[:-1], sound


def with_rounding(noise_variance: Scalar, y: jax.Array) -> jax.Array:
    """Rounding is noise too. Without it, a filter told of no noise would chase it."""
    return noise_variance + jnp.square(float_limits().eps * jax.lax.stop_gradient(y))
