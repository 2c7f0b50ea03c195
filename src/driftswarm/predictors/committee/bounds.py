"""How far a prediction may go: the range of the known targets, unless the fit has earned more."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.hints import batch_max
from driftswarm.backend.solvers import inverted
from driftswarm.core.tracing import float_limits, only_if, safe_divide, safe_sqrt
from driftswarm.predictors.least_squares.forgetting import Moments

_MARGIN = 0.25
_NEW_GROUND = 0.1  # as a share of a feature's range; less than this, the margin covers
SPARE_ROWS = 10
_TRUST, _PRECISION = 4, 0.1


class Extremes(NamedTuple):
    """Of each input and then the target, in units whose origin is one of their values."""

    low: jax.Array
    high: jax.Array

    def including(self, row: jax.Array) -> "Extremes":
        """After one more row."""
        return Extremes(jnp.minimum(self.low, row), jnp.maximum(self.high, row))

    def is_new(self, x: jax.Array, rows: jax.Array) -> jax.Array:
        """Whether an input is far outside the range of so many earlier `rows`."""
        low, high = self.low[:-1], self.high[:-1]
        outside = jnp.maximum(low - x, x - high) > _NEW_GROUND * (high - low)
        return jnp.any(outside) & (rows > len(x) + SPARE_ROWS)

    def ends(self, moments: Moments, x: jax.Array, wait: jax.Array) -> jax.Array:
        """The range of the targets, with room for a trend that lasts for the `wait`.

        An input that is new widens it, if least squares can be trusted that far out.
        """
        rows, is_new = moments.weight[0], self.is_new(x, moments.weight[0])
        room = (self.high[-1] - self.low[-1]) * jnp.maximum(_MARGIN, safe_divide(2 * wait, rows))

        def widened(ends: jax.Array) -> jax.Array:
            reached, spare = self._extrapolated(moments, x)
            wider = jnp.stack(
                [jnp.minimum(ends[0], reached - spare), jnp.maximum(ends[1], reached + spare)]
            )
            return jnp.where(is_new & ((reached < ends[0]) | (reached > ends[1])), wider, ends)

        ends = jnp.stack([self.low[-1] - room, self.high[-1] + room])
        return only_if(batch_max(is_new), widened, ends)

    def _extrapolated(self, moments: Moments, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Least squares' prediction, or the mean if that is not precise, and a margin for it.

        A feature is followed further out the more it has explained, by itself, against the noise.
        """
        rows, means = jnp.maximum(moments.weight[0], len(x) + 2), moments.mean[0]
        covariance, (low, high) = moments.products[0] / rows, (each[:-1] for each in self)
        gains = safe_divide(1, safe_sqrt(jnp.diag(covariance)[:-1].clip(0)))
        ridge = 4 * float_limits().eps ** 0.5 * jnp.eye(len(x))
        cross = covariance[:-1, -1] * gains
        inverse, slopes, _ = inverted(covariance[:-1, :-1] * jnp.outer(gains, gains) + ridge, cross)
        noise = (
            jnp.maximum(covariance[-1, -1] - jnp.sum(slopes * cross), 0)
            * rows
            / (rows - len(x) - 1)
        )
        explained = safe_divide(slopes**2, jnp.diag(inverse))
        reach, apart = jnp.maximum(high - means[:-1], means[:-1] - low), x - means[:-1]
        trusted = jnp.abs(apart) * noise <= reach * (noise + _TRUST * explained)
        followed = jnp.where(trusted, apart, x.clip(low, high) - means[:-1]) * gains
        move = jnp.sum(followed * slopes)
        is_precise = (
            noise / rows * jnp.sum(inverse * jnp.outer(followed, followed))
            < (_PRECISION * move) ** 2
        )
        return means[-1] + is_precise * move, _MARGIN * jnp.abs(move)


def bounded(predictions: jax.Array, ends: jax.Array) -> jax.Array:
    """Within the `ends`; NaN for one that has diverged."""
    return jnp.where(jnp.isfinite(predictions), predictions.clip(ends[0], ends[1]), jnp.nan)
