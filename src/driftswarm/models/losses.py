"""Losses: what a prediction costs once the target is known."""

import abc
from typing import ClassVar

import jax
import jax.numpy as jnp

from driftswarm.core.component import Component, Scalar, number
from driftswarm.core.tracing import float_limits


class Loss(Component, abc.ABC):
    """The protocol of a loss. Any loss can be clipped at a `bound`, as the paper's are.

    A loss for real targets must depend only on the size of the error.
    """

    convex_unclipped: ClassVar[bool] = False
    needs_probabilities: ClassVar[bool] = False
    bound: Scalar | None = number(None, above=0)

    @abc.abstractmethod
    def unclipped(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        """The loss of each prediction, element by element, before any clipping."""

    def __call__(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        """The loss. A prediction that has diverged keeps a loss that is not finite."""
        return self._clipped(self.unclipped(prediction, target), prediction)

    def of_logit(self, logit: jax.Array, target: jax.Array) -> jax.Array:
        """The loss of the probability sigmoid(`logit`)."""
        return self(jax.nn.sigmoid(logit), target)

    def _clipped(self, loss: jax.Array, prediction: jax.Array) -> jax.Array:
        if self.bound is None:
            return loss
        return jnp.where((loss > self.bound) & jnp.isfinite(prediction), self.bound, loss)

    @property
    def convex(self) -> bool:
        """Whether the loss is convex in the prediction. Clipping always breaks that."""
        return self.convex_unclipped and self.bound is None


class Squared(Loss, kind="squared"):
    """(prediction - target)²."""

    convex_unclipped = True

    def unclipped(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        return jnp.square(prediction - target)


class Absolute(Loss, kind="absolute"):
    """|prediction - target|."""

    convex_unclipped = True

    def unclipped(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        return jnp.abs(prediction - target)


class Huber(Loss, kind="huber"):
    """error²/2 up to an error of `delta`, and linear beyond."""

    convex_unclipped = True
    delta: Scalar = number(1.0, above=0)

    def unclipped(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        error = jnp.abs(prediction - target)
        inner = jnp.minimum(error, self.delta)
        return inner * (error - inner / 2)


class Log(Loss, kind="log"):
    """-log of the probability given to a label of 0 or 1, taken as at least a rounding unit."""

    convex_unclipped = True
    needs_probabilities = True

    def unclipped(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        given = target * prediction + (1 - target) * (1 - prediction)
        return -jnp.log(jnp.maximum(given, float_limits().epsneg))

    def of_logit(self, logit: jax.Array, target: jax.Array) -> jax.Array:
        # A sigmoid rounds to 0 or 1, which would leave the worst mistakes with no gradient.
        return self._clipped(jax.nn.softplus(logit) - target * logit, logit)
