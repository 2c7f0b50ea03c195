"""What a filter swarm learns of wild targets: how wild they are, and whether to set them aside."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.reductions import sum_last
from driftswarm.core.component import Scalar

_USUAL_WILDNESS, _MILD = 20.0**2, 10.0**2  # squared errors, over the noise variance
_ONE_SIDED, _FREQUENT = (10.0, 16.0), (0.07, 0.1)  # the ranges over which trust sets in


class Wildness(NamedTuple):
    """Running sums, each over about the swarm's memory."""

    rate: jax.Array
    """The chance that the next target is wild."""
    targets: jax.Array
    squares: jax.Array
    count: jax.Array  # type: ignore[assignment]
    logarithms: jax.Array
    tilt: jax.Array
    """The slopes of the wild targets, each with the sign of its error."""
    tilt_squares: jax.Array
    errors: jax.Array
    """How many errors other than 0 were seen, up to 2. Before those, there is no scale."""

    @staticmethod
    def unknown(parameters: int) -> "Wildness":
        """Before any target."""
        zero = jnp.zeros(())
        return Wildness(zero, zero, zero, zero, zero, jnp.zeros(parameters), zero, jnp.int32(0))

    @property
    def usual(self) -> jax.Array:
        """The typical squared error of a wild target, over the noise variance."""
        return jnp.exp((np.log(_USUAL_WILDNESS) + self.logarithms) / (1 + self.count))

    @property
    def trust(self) -> jax.Array:
        """From 0 to 1, how sure it is that the wild targets are part of the law.

        Counts and rainfall have many large errors on one side. To set those aside would be to
        predict the commonest target, and not the mean.
        """
        sidedness = sum_last(self.tilt * self.tilt) / (self.tilt_squares + 1)
        # Mild ones are more like a tail than like glitches, so fewer of them will do.
        frequency = self.count / (self.targets + 1) * jnp.clip(_MILD / self.usual, 1, 4)
        return _ramp(sidedness, *_ONE_SIDED) * _ramp(frequency, *_FREQUENT)

    def including(
        self,
        y: jax.Array,
        slopes: jax.Array,
        error: jax.Array,
        wild: jax.Array,
        log_surprise: jax.Array,
        memory: Scalar,
    ) -> "Wildness":
        """After a target. `wild` is each member's weight, times its chance of a wild target."""
        # A swarm that trusts its targets finds none wild, so it must not forget why.
        doubt = 1 - self.trust
        discount, side = 1 - doubt / memory, sum_last(wild * jnp.sign(error))
        direction = slopes * jax.lax.rsqrt(sum_last(slopes * slopes) + 1e-30)
        return Wildness(
            self.rate,
            discount * self.targets + doubt,
            discount * self.squares + doubt * jax.lax.stop_gradient(y * y),
            discount * self.count + sum_last(wild),
            discount * self.logarithms + sum_last(wild * log_surprise),
            discount * self.tilt + side * direction,
            discount * self.tilt_squares + side * side,
            jnp.minimum(self.errors + (error[0] != 0), 2),
        )


def _ramp(value: jax.Array, start: float, end: float) -> jax.Array:
    return jnp.clip((value - start) / (end - start), 0, 1)
