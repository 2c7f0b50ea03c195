"""A small multi-layer perceptron."""

import itertools
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.hints import materialised
from driftswarm.backend.reductions import dot_first
from driftswarm.core import draws
from driftswarm.core.component import choice, count
from driftswarm.models.model import MOST_OUTPUTS, Model, probabilities, shape_of

Layers: TypeAlias = list[jax.Array]
_ACTIVATIONS = {"tanh": jnp.tanh, "relu": jax.nn.relu}


class MLP(Model, kind="mlp"):
    """A small multi-layer perceptron.

    The parameters are a list with a matrix for each layer, whose last row is the bias. They start
    from N(0, I). A layer maps its n inputs h to::

        (hW + b) / √(n + 1)

    It is divided by the root of its number of rows so that parameters of unit size are sensible in
    every layer: for the start, for the truth and for mutations alike.

    Attributes:
        width: The number of units in each hidden layer.
        depth: The number of hidden layers.
        activation: What follows each hidden layer, "tanh" or "relu".
        probability: Whether a sigmoid follows the last layer, to give the chance of a label of 1.
            With several outputs it is a softmax, which gives the chance of each class.
        outputs: The number of outputs or classes.

    Examples:
        With all parameters and inputs at 1, each layer gives (3 + 1)/2 = 2, then (6 + 1)/2:

        >>> import jax.numpy as jnp
        >>> import driftswarm as ds
        >>> model = ds.MLP(width=3, activation="relu")
        >>> float(model.apply([jnp.ones((4, 3)), jnp.ones((4, 1))], jnp.ones(3)))
        3.5
        >>> model.parameter_count(features=3)
        16
    """

    width: int = count(8, at_most=1024)
    depth: int = count(1, at_most=8)
    activation: str = choice(*_ACTIVATIONS)
    probability: bool = choice(False, True)
    outputs: int = count(1, at_most=MOST_OUTPUTS)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return shape_of(self.outputs)

    @property
    def gives_probabilities(self) -> bool:
        return self.probability

    @property
    def smooth(self) -> bool:
        return self.activation != "relu"

    def init(self, key: jax.Array, features: int) -> Layers:
        flat = draws.normal(draws.words(key, 0, jnp.arange(self._size(features))))
        return self._layers(flat.astype(float), features)

    def apply(self, params: Layers, x: jax.Array) -> jax.Array:
        return self._linked(self._output(params, x))

    def logit(self, params: Layers, x: jax.Array) -> jax.Array | None:
        return self._output(params, x) if self.probability else None

    def apply_swarm(self, base: Layers, offsets: jax.Array, x: jax.Array) -> jax.Array:
        if self.outdated("apply_swarm", "init", "apply", "mutable"):
            return super().apply_swarm(base, offsets, x)
        moves = self._layers(offsets, len(x))
        layers = [layer[..., None] + move for layer, move in zip(base, moves, strict=True)]
        return self._linked(self._forward(materialised(layers), x))

    def parameter_count(self, features: int) -> int:
        if self.outdated("parameter_count", "init"):
            return super().parameter_count(features)
        return self._size(features)

    def _size(self, features: int) -> int:
        return sum(rows * columns for rows, columns in self._shapes(features))

    def _output(self, params: Layers, x: jax.Array) -> jax.Array:
        return self._forward([layer[..., None] for layer in params], x)[0]

    def _forward(self, layers: Layers, x: jax.Array) -> jax.Array:
        """Members lie on the last axis of each layer, where every operation vectorises."""
        values = x[:, None]
        for index, layer in enumerate(layers):
            values = _ACTIVATIONS[self.activation](values) if index else values
            values = (dot_first(layer[:-1], values[:, None]) + layer[-1]) * len(layer) ** -0.5
        return values.T if self.outputs > 1 else values[0]

    def _linked(self, output: jax.Array) -> jax.Array:
        return probabilities(output, self.outputs) if self.probability else output

    def _shapes(self, features: int) -> list[tuple[int, int]]:
        sizes = [features, *[self.width] * self.depth, self.outputs]
        return [(inputs + 1, outputs) for inputs, outputs in itertools.pairwise(sizes)]

    def _layers(self, flat: jax.Array, features: int) -> Layers:
        shapes = self._shapes(features)
        pieces = jnp.split(flat, np.cumsum([rows * columns for rows, columns in shapes[:-1]]))
        return [
            piece.reshape(shape + flat.shape[1:])
            for piece, shape in zip(pieces, shapes, strict=True)
        ]
