"""Swarms of Kalman filters, in which a mutation is the guess that the world has just jumped.

Covariances are in units of the noise variance, which each filter can then learn in closed form
(West and Harrison's unknown-variance filter). The last two axes of every array are the members and
the swarms, across which each step vectorises.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.hints import materialised
from driftswarm.backend.reductions import dot_first
from driftswarm.core.component import Scalar
from driftswarm.core.tracing import float_limits, safe_divide

_ROUNDING_UNITS = 4


class Filters(NamedTuple):
    """Several swarms of equally many filters."""

    mean: jax.Array
    covariance: jax.Array
    noise: jax.Array
    """Each filter's estimate of the noise variance."""
    weight: jax.Array
    """Each filter's share of its swarm."""
    evidence: jax.Array
    """Each swarm's discounted log likelihood, up to a constant that all share."""

    @staticmethod
    def certain(mean: jax.Array, noise: Scalar, members: int, swarms: int) -> "Filters":
        """Filters that all hold `mean`, with no doubt yet."""
        shape, size = (members, swarms), len(mean)
        return Filters(
            jnp.broadcast_to(mean[:, None, None], (size, *shape)),
            jnp.zeros((size, size, *shape)),
            jnp.full(shape, noise, float),
            jnp.full(shape, 1 / members, float),
            jnp.zeros(swarms),
        )

    @property
    def fits(self) -> jax.Array:
        """Each swarm's mean, as (coefficient, swarm)."""
        return _over_members(self.mean, self.weight)

    def widened(self, shape: jax.Array, size: jax.Array) -> "Filters":
        """With the matrix `shape`, times each filter's `size`, added to its covariance."""
        return self._replace(covariance=self.covariance + _times(shape, size))

    def mutated(self, shape: jax.Array, rate: jax.Array, size: jax.Array) -> "Filters":
        """After a jump of covariance `size`·`shape` that has the chance `rate`, in each swarm.

        The exact posterior would double its members. Instead the weakest is merged with a widened
        copy of the whole mixture, which keeps the mixture's mean and covariance.
        """
        members = len(self.weight)
        weakest = materialised(jnp.arange(members)[:, None] == jnp.argmin(self.weight, 0)[None])
        parts = self.weight * jnp.where(weakest, 1, rate[None])
        total = parts.sum(0)
        shares = materialised(jnp.where(total[None] > 0, safe_divide(parts, total[None]), weakest))
        mean, covariance, noise = self._merged(shares)
        covariance = materialised(covariance + _times(shape, safe_divide(rate, total) * size))
        return Filters(
            jnp.where(weakest[None], mean[:, None], self.mean),
            jnp.where(weakest[None, None], covariance[:, :, None], self.covariance),
            jnp.where(weakest, noise[None], self.noise),
            jnp.where(weakest, total[None], self.weight * (1 - rate)[None]),
            self.evidence,
        )

    def pooled(self) -> "Filters":
        """Swarms of one filter, each replaced by the mixture of them all."""
        as_members = Filters._make(
            [*(jnp.swapaxes(each, -1, -2) for each in self[:-1]), self.evidence]
        )
        merged = as_members._merged(jax.nn.softmax(self.evidence)[:, None])
        mean, covariance, noise = (
            jnp.broadcast_to(new[..., None], old.shape)
            for new, old in zip(merged, self, strict=False)
        )
        return Filters(mean, covariance, noise, self.weight, self.evidence)

    def _merged(self, shares: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The mean, covariance and noise of each swarm's mixture with these `shares`."""
        mean, noise = _over_members(self.mean, shares), _over_members(self.noise, shares)
        unit = safe_divide(1, jnp.sqrt(noise))
        apart = (self.mean - mean[:, None]) * unit[None, None]
        # Each filter's covariance is in units of its own noise.
        own = jnp.where(noise[None] > 0, safe_divide(self.noise, noise[None]), 1)
        spreads = self.covariance * own[None, None] + apart[:, None] * apart[None]
        return mean, _over_members(spreads, shares), noise

    def observed(
        self, x: jax.Array, y: jax.Array, rounds: jax.Array | None, discount: Scalar
    ) -> "Filters":
        """The posterior after y = x·β + noise.

        The noise is known if `rounds` is None. Otherwise its estimates rest on that many rounds.
        """
        limits = float_limits()
        spread = materialised(dot_first(self.covariance, x[:, None, None, None]))
        variance = materialised(1 + jnp.maximum(dot_first(spread, x[:, None, None]), 0))
        error = materialised(y - dot_first(self.mean, x[:, None, None]))
        squared, noise = error * error / variance, jnp.maximum(self.noise, 1e6 * limits.tiny)
        surprise = jnp.minimum(squared / noise, 1e-6 * limits.max)
        if rounds is None:
            misfit, later_noise = jnp.log(variance) + surprise, self.noise
        else:  # Student's t, and nothing to judge by until some error has been seen
            tails = (rounds + 1) * jnp.log1p(safe_divide(surprise, rounds))
            misfit = jnp.where(rounds > 0, jnp.log(variance) + jnp.log(noise) + tails, 0)
            later_noise = self.noise + (squared - self.noise) / (rounds + 1)
        misfit = misfit / 2
        least = misfit.min(0)
        odds = jnp.maximum(self.weight, 1e-30) * jnp.exp(least[None] - misfit)
        total = odds.sum(0)

        gain = spread * jax.lax.rsqrt(variance)[None]
        # Widening the diagonal by its own rounding error keeps the subtraction positive definite.
        margin = 1 + _ROUNDING_UNITS * limits.eps * jnp.eye(len(x))[:, :, None, None]
        return Filters(
            self.mean + spread * (error / variance)[None],
            self.covariance * margin - gain[:, None] * gain[None],
            later_noise,
            odds / total[None],
            discount * self.evidence + jnp.log(total) - least,
        )


def _over_members(values: jax.Array, weights: jax.Array) -> jax.Array:
    """The weighted sum over the members' axis."""
    weights = jnp.expand_dims(weights, range(1, values.ndim - 1))
    return dot_first(jnp.moveaxis(values, -2, 0), weights)


def _times(matrix: jax.Array, factors: jax.Array) -> jax.Array:
    return jnp.expand_dims(matrix, range(2, 2 + factors.ndim)) * factors[None, None]
