"""A user's own function as a model."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

from driftswarm.core.component import PyTree, choice, static
from driftswarm.core.validation import Checker
from driftswarm.models.model import Model


class CustomModel(Model):
    """Any `function(params, x)` that gives one number, starting from the pytree `params`.

    For Flax, pass `module.apply` and its variables. For Equinox, partition the module and combine
    it inside `function`. For a classifier, return the log-odds of a label of 1 and set `logits`.
    """

    function: Callable[[PyTree, jax.Array], jax.Array] = static(dataclasses.MISSING)
    params: PyTree
    logits: bool = choice(False, True)

    @property
    def gives_probabilities(self) -> bool:
        return self.logits

    def check_against(self, checker: Checker, features: int) -> None:
        leaves = jax.tree.leaves(self.params)
        real = all(
            isinstance(leaf, float) or jnp.issubdtype(getattr(leaf, "dtype", int), jnp.floating)
            for leaf in leaves
        )
        fix = "Use a pytree of floating-point arrays, and keep anything else inside function."
        checker.require(leaves and real, "params", self.params, f"has the wrong type. {fix}")
        try:
            params = jax.eval_shape(lambda: self.init(jax.random.key(0), features))
            jax.eval_shape(self.apply, params, jnp.zeros(features))
        except Exception as error:  # whatever the user's code raises
            fix = f"It must take (params, x) with {features} features, and give one number."
            checker.require(False, "function", self.function, f"failed: {error}. {fix}")

    def init(self, key: jax.Array, features: int) -> PyTree:
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, float), self.params)

    def apply(self, params: PyTree, x: jax.Array) -> jax.Array:
        output = self._output(params, x)
        return jax.nn.sigmoid(output) if self.logits else output

    def logit(self, params: PyTree, x: jax.Array) -> jax.Array | None:
        return self._output(params, x) if self.logits else None

    def _output(self, params: PyTree, x: jax.Array) -> jax.Array:
        return jnp.asarray(self.function(params, x), float).reshape(())
