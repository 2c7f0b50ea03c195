"""Any model as a linear one near a fit, which is all that a filter needs to know of it."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.reductions import sum_last
from driftswarm.core.component import PyTree
from driftswarm.core.errors import StudyError
from driftswarm.core.tracing import float_limits
from driftswarm.models.custom import CustomModel
from driftswarm.models.losses import shaped_like
from driftswarm.models.model import Model

_ROUNDING_UNITS = 1000  # a value and its slopes may be summed in another order


class Tangent(NamedTuple):
    """A model's outputs, or for labels its log-odds, and their slopes, as (row, output, ...)."""

    values: jax.Array
    slopes: jax.Array

    def is_proportional(self, fit: jax.Array) -> jax.Array:
        """Whether the values are slopes·`fit`, as they are if the model is linear in it."""
        terms = self.slopes * jnp.expand_dims(fit, range(self.values.ndim))
        room = _ROUNDING_UNITS * float_limits().eps * sum_last(jnp.abs(terms))
        return jnp.all(jnp.abs(sum_last(terms) - self.values) <= room)


class Question(NamedTuple):
    """One number that a row reveals: its value and slopes at the fit, and the `answer`."""

    value: jax.Array
    slopes: jax.Array
    answer: jax.Array
    asked: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Coordinates:
    """A model as a function of one vector, which holds the leaves that its mask picks."""

    model: Model
    fixed: tuple[Any, ...]
    """The other leaves, with None in the place of each that is picked."""
    structure: Any = dataclasses.field(metadata={"static": True})
    shapes: tuple[tuple[int, ...], ...] = dataclasses.field(metadata={"static": True})
    delay: int = dataclasses.field(metadata={"static": True})
    """How many rounds of unseen drift lie between the latest target and a prediction."""

    @staticmethod
    def of(model: Model, params: PyTree, delay: int = 0) -> tuple["Coordinates", jax.Array]:
        """The coordinates of `params`, and their vector."""
        leaves, structure = jax.tree.flatten(params)
        pairs = list(zip(leaves, model.mutable(params), strict=True))
        picked = [jnp.asarray(leaf, float) for leaf, flag in pairs if flag]
        fixed = tuple(None if flag else leaf for leaf, flag in pairs)
        if isinstance(model, CustomModel):  # a state has no use for a second set of parameters
            model = model.with_fields({"params": None})
        shapes = tuple(leaf.shape for leaf in picked)
        vector = jnp.concatenate([leaf.ravel() for leaf in picked])
        return Coordinates(model, fixed, structure, shapes, delay), vector

    @property
    def size(self) -> int:
        """The length of the vector."""
        return sum(map(math.prod, self.shapes))

    @property
    def has_labels(self) -> bool:
        """Whether targets are labels, and not real numbers."""
        return self.model.gives_probabilities

    @property
    def has_classes(self) -> bool:
        """Whether a label is one of several classes."""
        return self.has_labels and bool(self.model.output_shape)

    def params(self, vector: jax.Array) -> PyTree:
        """The model's parameters."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes[:-1]], dtype=int)
        pieces = map(jnp.reshape, jnp.split(vector, ends), self.shapes)
        leaves = [next(pieces) if leaf is None else leaf for leaf in self.fixed]
        return jax.tree.unflatten(self.structure, leaves)

    def around(self, params: PyTree) -> "Coordinates":
        """With the leaves that are not picked taken from `params`."""
        later = Coordinates.of(self.model, self.model.as_parameters(params), self.delay)[0]
        if jax.tree.map(jnp.shape, later) != jax.tree.map(jnp.shape, self):
            raise StudyError("params must have the structure and shapes of the starting ones.")
        return later

    def tangent(self, vector: jax.Array, x: PyTree) -> Tangent:
        """The linear model that touches this one at `vector`, for one input or a minibatch."""

        def at(x: PyTree) -> Tangent:
            values, pull_back = jax.vjp(lambda vector: self._outputs(vector, x), vector)
            if values.size > len(vector):
                return Tangent(values, jax.jacfwd(self._outputs)(vector, x))
            ones = jnp.eye(values.size).reshape(values.size, *values.shape)
            return Tangent(values, jax.vmap(pull_back)(ones)[0])

        is_batch = not isinstance(self.model, CustomModel) and x.ndim > 1
        values, slopes = jax.vmap(at)(x) if is_batch else at(x)
        outputs = math.prod(self.model.output_shape or values.shape[1:])
        return Tangent(values.reshape(-1, outputs), slopes.reshape(-1, outputs, len(vector)))

    def answers(self, prediction: jax.Array, y: jax.Array) -> jax.Array:
        """The targets `y` in the shape of a `prediction`. The number of a class turns one-hot."""
        if self.has_classes and y.size * prediction.shape[-1] == prediction.size:
            y = jax.nn.one_hot(y.reshape(prediction.shape[:-1]), prediction.shape[-1])
            y /= y.sum(-1, keepdims=True)  # so that a class which does not exist is not passed over
        y = shaped_like(prediction, y, "A filter").astype(float)
        return jnp.where((y < 0) | (y > 1), jnp.nan, y) if self.has_labels else y

    def questions(self, row: Tangent, y: jax.Array) -> Question:
        """What one row reveals, in turn.

        A class is found by asking "is it this one, and not a later one?" until the answer is yes.
        The chances of those answers multiply to the softmax.
        """
        if not self.has_classes:
            return Question(*row, y, jnp.ones(len(y), bool))
        is_later = np.triu(np.ones((len(y) - 1, len(y)), bool), 1)
        rivals = jnp.where(is_later, row.values[None], -jnp.inf)
        return Question(
            row.values[:-1] - jax.nn.logsumexp(rivals, 1),
            row.slopes[:-1] - jax.nn.softmax(rivals, 1) @ row.slopes,
            y[:-1],
            jnp.cumsum(y[::-1])[:0:-1] > 0,
        )

    def _outputs(self, vector: jax.Array, x: PyTree) -> jax.Array:
        model, params = self.model, self.params(vector)
        if not self.has_labels:
            return model.apply(params, x)
        logit = None if model.outdated("logit", "apply") else model.logit(params, x)
        if logit is not None:
            return logit
        least = float_limits().epsneg
        chance = jnp.clip(model.apply(params, x), least, 1 - least)
        return jnp.log(chance) if self.has_classes else jax.scipy.special.logit(chance)
