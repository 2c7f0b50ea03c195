"""The protocols of a hypothesis class and of its population risk."""

import abc
from typing import Protocol

import jax
from jax.flatten_util import ravel_pytree

from driftswarm.core.component import Component, PyTree, Scalar


class Risk(Protocol):
    """Scores predictors by their *profiles*.

    A profile is a vector that fixes a predictor's risk and is linear in its predictions, so a
    weighted mean of predictors has the weighted mean of their profiles.
    """

    def profiles(self, base: PyTree, offsets: jax.Array, truth: jax.Array) -> jax.Array:
        """A column for each of the members that `displaced(base, offsets)` stands for."""

    def excess(self, profiles: jax.Array, truth: jax.Array) -> jax.Array:
        """Each column's risk above that of the true function, whose parameters are `truth`."""


class Model(Component, abc.ABC):
    """The protocol of a hypothesis class."""

    @abc.abstractmethod
    def init(self, key: jax.Array, features: int) -> PyTree:
        """The parameters that learning starts from."""

    @abc.abstractmethod
    def apply(self, params: PyTree, x: jax.Array) -> jax.Array:
        """The prediction for one input."""

    def apply_swarm(self, base: PyTree, offsets: jax.Array, x: jax.Array) -> jax.Array:
        """The predictions of `displaced(base, offsets)`, members first."""
        return jax.vmap(self.apply, in_axes=(0, None))(displaced(base, offsets), x)

    @abc.abstractmethod
    def risk(self, correlation: Scalar) -> Risk:
        """How this model is scored when neighbouring features have the given correlation."""

    def parameter_count(self, features: int) -> int:
        """How many numbers the parameters hold."""
        shapes = jax.eval_shape(lambda: self.init(jax.random.key(0), features))
        return sum(leaf.size for leaf in jax.tree.leaves(shapes))


def displaced(base: PyTree, offsets: jax.Array) -> PyTree:
    """`base` moved by each column of `offsets`, as parameters stacked members first."""
    flat, unravel = ravel_pytree(base)
    return jax.vmap(unravel)(flat[None] + offsets.T)
