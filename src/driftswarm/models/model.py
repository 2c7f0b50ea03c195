"""The protocol of a model, which serves as the truth or as the hypothesis class."""

import abc
from typing import ClassVar

import jax
from jax.flatten_util import ravel_pytree

from driftswarm.core.component import Component, PyTree
from driftswarm.core.validation import Checker


class Model(Component, abc.ABC):
    """A function of one input vector, with a pytree of parameters."""

    linear_in_parameters: ClassVar[bool] = False
    """Whether the mean of parameters predicts the mean of their predictions."""

    @property
    def gives_probabilities(self) -> bool:
        """Whether it predicts the chance of a label of 1. As the truth, it then draws labels."""
        return False

    @abc.abstractmethod
    def init(self, key: jax.Array, features: int) -> PyTree:
        """The parameters that learning starts from."""

    @abc.abstractmethod
    def apply(self, params: PyTree, x: jax.Array) -> jax.Array:
        """The prediction for one input."""

    def logit(self, params: PyTree, x: jax.Array) -> jax.Array | None:
        """The log-odds whose sigmoid is the prediction, if it is one."""
        return None

    def apply_swarm(self, base: PyTree, offsets: jax.Array, x: jax.Array) -> jax.Array:
        """The predictions of `displaced(base, offsets)`, members first."""
        return jax.vmap(self.apply, in_axes=(0, None))(displaced(base, offsets), x)

    def apply_flat(self, flat: jax.Array, x: jax.Array) -> jax.Array:
        """`apply` for parameters in one vector, in the order of `jax.flatten_util.ravel_pytree`."""
        _, unravel = ravel_pytree(self.init(jax.random.key(0), len(x)))
        return self.apply(unravel(flat), x)

    def parameter_count(self, features: int) -> int:
        """How many numbers the parameters hold."""
        return size_of(jax.eval_shape(lambda: self.init(jax.random.key(0), features)))

    def check_against(self, checker: Checker, features: int) -> None:
        """Check whatever depends on the number of features."""


def displaced(base: PyTree, offsets: jax.Array) -> PyTree:
    """`base` moved by each column of `offsets`, as parameters stacked members first."""
    flat, unravel = ravel_pytree(base)
    return jax.vmap(unravel)(flat[None] + offsets.T)


def size_of(params: PyTree) -> int:
    """How many numbers `params` holds."""
    return sum(leaf.size for leaf in jax.tree.leaves(params))
