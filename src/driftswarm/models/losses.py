"""Losses: what a prediction costs once the target is known."""

import abc

import jax
import jax.numpy as jnp

from driftswarm.core.component import Component


class Loss(Component, abc.ABC):
    """The protocol of a loss."""

    @abc.abstractmethod
    def __call__(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        """The loss of each prediction, element by element."""


class Squared(Loss, kind="squared"):
    """(prediction - target)²."""

    def __call__(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        return jnp.square(prediction - target)
