"""Linear models with several outputs, or several classes."""

import jax
import jax.numpy as jnp

from driftswarm.backend.reductions import dot_first
from driftswarm.core.component import count
from driftswarm.models.model import MOST_OUTPUTS, Model


class LinearMap(Model, kind="linear_map"):
    """The linear model with several outputs, f(x; θ) = xθ.

    Its parameters are a matrix with a column for each output, and start from 0. A loss is averaged
    over the outputs.

    Attributes:
        outputs: The length of a target.

    Examples:
        >>> import driftswarm as ds
        >>> ds.LinearMap(outputs=2).apply(jnp.array([[1.0, 2.0]]), jnp.array([3.0])).tolist()
        [3.0, 6.0]
    """

    outputs: int = count(2, at_least=2, at_most=MOST_OUTPUTS)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.outputs,)

    @property
    def linear_in_parameters(self) -> bool:
        return type(self).apply is LinearMap.apply

    def init(self, key: jax.Array, features: int) -> jax.Array:
        return jnp.zeros((features, self.outputs))

    def apply(self, params: jax.Array, x: jax.Array) -> jax.Array:
        return dot_first(params, x[:, None])

    def apply_swarm(self, base: jax.Array, offsets: jax.Array, x: jax.Array) -> jax.Array:
        if self.outdated("apply_swarm", "init", "apply", "mutable"):
            return super().apply_swarm(base, offsets, x)
        return _by_member(base, offsets, x).T


class Softmax(Model, kind="softmax"):
    """The linear classifier for several classes, f(x; θ) = softmax(xθ).

    Its parameters are a matrix with a column for each class, and start from 0. As the truth of an
    `Environment` it draws one-hot labels. Its loss is `CrossEntropy`.

    Attributes:
        classes: How many classes there are.

    Examples:
        >>> import driftswarm as ds
        >>> params = jnp.log(jnp.array([[1.0, 3.0]]))
        >>> [round(q, 2) for q in ds.Softmax(classes=2).apply(params, jnp.ones(1)).tolist()]
        [0.25, 0.75]
    """

    classes: int = count(3, at_least=2, at_most=MOST_OUTPUTS)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.classes,)

    @property
    def gives_probabilities(self) -> bool:
        return True

    def init(self, key: jax.Array, features: int) -> jax.Array:
        return jnp.zeros((features, self.classes))

    def apply(self, params: jax.Array, x: jax.Array) -> jax.Array:
        return jax.nn.softmax(self.logit(params, x))

    def logit(self, params: jax.Array, x: jax.Array) -> jax.Array:
        return dot_first(params, x[:, None])

    def apply_swarm(self, base: jax.Array, offsets: jax.Array, x: jax.Array) -> jax.Array:
        if self.outdated("apply_swarm", "init", "apply", "logit", "mutable"):
            return super().apply_swarm(base, offsets, x)
        return jax.nn.softmax(_by_member(base, offsets, x), 0).T


def _by_member(base: jax.Array, offsets: jax.Array, x: jax.Array) -> jax.Array:
    """xθ as (output, member), since it is along the members that operations vectorise."""
    moves = dot_first(offsets.reshape(*base.shape, -1), x[:, None, None])
    return dot_first(base, x[:, None])[:, None] + moves
