"""A user's own function as a model."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from driftswarm.core.component import PyTree, choice, count, static
from driftswarm.core.errors import bad_value
from driftswarm.core.tracing import is_real
from driftswarm.core.validation import Checker
from driftswarm.models.model import MOST_OUTPUTS, Model, probabilities, shape_of


@dataclasses.dataclass(frozen=True)
class _Flattened:
    """A pytree of flags, in a form that can be static."""

    flags: tuple[Any, ...]
    structure: Any

    def __call__(self, _params: PyTree) -> PyTree:
        return jax.tree.unflatten(self.structure, self.flags)


class CustomModel(Model):
    """A model made from any `function(params, x)` over a pytree of parameters.

    For Flax, pass `module.apply` and its variables. For Equinox, partition the module and combine
    it inside `function`. For a classifier, return the log-odds of a label of 1 and set `logits`.

    In a simulation it takes one input and gives `outputs` numbers. In an `Ensemble` it gets each
    round's input as the caller passes it, may give any array, and needs no `params` of its own.

    Attributes:
        function: The pure function that maps parameters and an input to a prediction.
        params: The parameters that learning starts from. As the truth, only their shapes matter.
        logits: Whether `function` gives log-odds, so that the prediction is their sigmoid.
        mask: Picks the leaves that mutate, by default all floating-point ones. As in optax, it is
            a pytree of booleans that is a prefix of the parameters, or a function from the
            parameters to one.
        outputs: The number of outputs or classes in a simulation. With `logits` and more than
            one, the prediction is the softmax.

    Examples:
        >>> import jax.numpy as jnp
        >>> import driftswarm as ds
        >>> params = {"bias": 0.5, "slopes": jnp.array([1.0, 2.0])}
        >>> model = ds.CustomModel(
        ...     function=lambda p, x: p["slopes"] @ x + p["bias"],
        ...     params=params,
        ...     mask={"bias": False, "slopes": True},
        ... )
        >>> float(model.apply(params, jnp.array([3.0, 4.0])))
        11.5
        >>> model.parameter_count(2), model.mutable_count(2)
        (3, 2)
    """

    function: Callable[[PyTree, Any], jax.Array] = static(dataclasses.MISSING)
    params: PyTree = None
    logits: bool = choice(False, True)
    mask: Any = static()
    outputs: int = count(1, at_most=MOST_OUTPUTS)

    def __post_init__(self) -> None:
        flags, structure = jax.tree.flatten(self.mask)
        if flags and not any(map(callable, flags)):
            object.__setattr__(self, "mask", _Flattened(tuple(flags), structure))
        super().__post_init__()

    @property
    def output_shape(self) -> tuple[int, ...]:
        return shape_of(self.outputs)

    @property
    def gives_probabilities(self) -> bool:
        return self.logits

    def check_against(self, checker: Checker, features: int) -> None:
        leaves = jax.tree.leaves(self.params)
        fix = "Use a pytree of floating-point arrays, and keep anything else inside function."
        real = leaves and all(map(is_real, leaves))
        checker.require(real, "params", self.params, f"has the wrong type. {fix}")
        wanted = f"{self.outputs} numbers" if self.outputs > 1 else "one number"
        fix = f"It must take (params, x) with {features} features, and give {wanted}."
        try:
            params = jax.eval_shape(lambda: self.init(jax.random.key(0), features))
            shape = jax.eval_shape(self.apply, params, jnp.zeros(features)).shape
        except Exception as error:  # whatever the user's code raises
            checker.require(False, "function", self.function, f"failed: {error}. {fix}")
        fits = shape == self.output_shape
        checker.require(fits, "function", self.function, f"failed: it gave {shape}. {fix}")

    def init(self, key: jax.Array, features: int) -> PyTree:
        return self.as_parameters(self.params)

    def as_parameters(self, params: PyTree) -> PyTree:
        return jax.tree.map(
            lambda leaf: jnp.asarray(leaf, float if is_real(leaf) else None), params
        )

    def mutable(self, params: PyTree) -> list[bool]:
        leaves = jax.tree.leaves(params)
        if self.mask is None:
            return list(map(is_real, leaves))
        fix = "Use booleans in the structure of the parameters, or of their top levels."
        try:
            flags = jax.tree.leaves(jax.tree.broadcast(self.mask(params), params))
        except (TypeError, ValueError) as error:
            problem = f"does not fit the parameters: {str(error).splitlines()[0]} {fix}"
            raise bad_value("model.mask", "...", problem) from None
        chosen = [leaf for leaf, flag in zip(leaves, flags, strict=True) if flag is True]
        if not all(isinstance(flag, bool) for flag in flags):
            raise bad_value("model.mask", flags, f"has the wrong type. {fix}")
        if not chosen or not all(map(is_real, chosen)):
            raise bad_value("model.mask", flags, "must pick one or more floating-point leaves.")
        return flags

    def mutable_count(self, features: int) -> int:
        return self.mutable_size(jax.eval_shape(lambda: self.init(jax.random.key(0), features)))

    def as_input(self, x: PyTree, coefficients: int) -> PyTree:
        return x

    def over_round(self, function: Callable[[PyTree], jax.Array], x: PyTree) -> jax.Array:
        return function(x)

    def apply(self, params: PyTree, x: PyTree) -> jax.Array:
        output = self._output(params, x)
        return probabilities(output, self.outputs) if self.logits else output

    def logit(self, params: PyTree, x: PyTree) -> jax.Array | None:
        return self._output(params, x) if self.logits else None

    def _output(self, params: PyTree, x: PyTree) -> jax.Array:
        output = jnp.asarray(self.function(params, x), float)
        is_one_number = output.size == 1 and getattr(x, "ndim", None) == 1
        return output.reshape(()) if is_one_number else output
