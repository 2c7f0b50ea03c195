"""How a predictor is scored in a round."""

import abc
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from driftswarm.core.component import Component, PyTree, static
from driftswarm.core.errors import StudyError
from driftswarm.core.tracing import float_limits
from driftswarm.models.fits import combined
from driftswarm.models.losses import Loss, mean_over_outputs
from driftswarm.models.model import Model
from driftswarm.worlds.quadrature import CostTable
from driftswarm.worlds.world import Round, scored_part


class Risk(Component, abc.ABC):
    """Scores predictors by their *statistics*.

    A statistic is a vector that fixes a predictor's score and is linear in its predictions, so a
    weighted mean of predictors has the weighted mean of their statistics.
    """

    model: Model
    loss: Loss
    table: CostTable | None = None
    """What errors cost, where that is looked up. It is slow to make, and the same in every run."""

    @property
    def takes_turns(self) -> bool:
        """Whether `in_turn` gives noisy scores, the least of which would be biased."""
        return False

    @abc.abstractmethod
    def reference(self, now: Round) -> PyTree:
        """What the other methods need to know about one round."""

    def in_turn(self, now: Round, time: jax.Array) -> PyTree:
        """A reference for the round numbered `time` that may be cheaper, but has no bias."""
        return self.reference(now)

    def in_full(self, reference: PyTree) -> PyTree:
        """The whole reference, from what `in_turn` gave."""
        return reference

    @abc.abstractmethod
    def statistics(self, base: PyTree, offsets: jax.Array, reference: PyTree) -> jax.Array:
        """A column for each of the members that are `offsets` away from `base`."""

    @abc.abstractmethod
    def excess(self, statistics: jax.Array, reference: PyTree) -> jax.Array:
        """The score of each column."""

    def statistic(self, fit: PyTree, reference: PyTree) -> jax.Array:
        """The single column of one fit."""

        def column(params: PyTree) -> jax.Array:
            return self.statistics(
                params, jnp.zeros((self.model.mutable_size(params), 1)), reference
            )

        statistic: jax.Array = combined(self.model, column, fit)
        return statistic

    def of_function(self, predict: Callable[[jax.Array], jax.Array], reference: PyTree) -> Any:
        """The score of a predictor that has no parameters, from what it predicts."""
        predictions = jax.vmap(predict)(self.inputs_of(reference))
        if predictions.shape[1:] != (outputs := self.model.output_shape):
            wanted = f"{outputs[0]} numbers" if outputs else "one number"
            raise StudyError(f"predict must give {wanted}, not shape {predictions.shape[1:]}.")
        return self.excess(self.as_columns(predictions[:, None]), reference)[0]

    def as_columns(self, predictions: jax.Array) -> jax.Array:
        """Predictions that are laid out as (input, member, any outputs), as statistics."""
        return finite(jnp.moveaxis(predictions, 1, -1).reshape(-1, predictions.shape[1]))

    def as_predictions(self, statistics: jax.Array) -> jax.Array:
        """The inverse of `as_columns`."""
        shape = (-1, *self.model.output_shape, statistics.shape[1])
        return jnp.moveaxis(statistics.reshape(shape), -1, 1)

    def cost(self, predictions: jax.Array, targets: jax.Array) -> jax.Array:
        """The loss of each prediction, over all its outputs."""
        losses = self.loss(predictions, targets)
        return mean_over_outputs(losses, predictions, self.model.output_shape)

    def unless_diverged(self, predictions: jax.Array, costs: jax.Array) -> jax.Array:
        """A bounded loss would otherwise hide a divergence."""
        is_sound = jnp.abs(predictions) < math.sqrt(float_limits().max)
        return jnp.where(is_sound.all(-1) if self.model.output_shape else is_sound, costs, jnp.inf)

    def inputs_of(self, reference: PyTree) -> jax.Array:
        """The inputs on which a statistic holds the predictions, if that is what it holds."""
        raise NotImplementedError


class ObservedLoss(Risk):
    """The loss on the round's own observation, above that of the `comparator`'s prediction."""

    comparator: Callable[[Round], jax.Array | None] = static()

    def reference(self, now: Round) -> tuple[jax.Array, ...]:
        now, counts = scored_part(now)
        rival = self.comparator(now)
        return now.x, now.y, jnp.zeros(()) if rival is None else self.cost(rival, now.y), counts

    def inputs_of(self, reference: PyTree) -> jax.Array:
        return jnp.expand_dims(reference[0], 0)

    def statistics(self, base: PyTree, offsets: jax.Array, reference: PyTree) -> jax.Array:
        return self.as_columns(self.model.apply_swarm(base, offsets, reference[0])[None])

    def excess(self, statistics: jax.Array, reference: PyTree) -> jax.Array:
        _, target, compared, counts = reference
        predictions = self.as_predictions(statistics)[0]
        costs = self.cost(predictions, target[None] if target.ndim else target) - compared
        return jnp.where(counts, self.unless_diverged(predictions, costs), 0)


def finite(predictions: jax.Array) -> jax.Array:
    """Diverged predictions as the largest float, which a weight of 0 does cancel."""
    largest = float_limits().max
    return jnp.where(jnp.abs(predictions) < largest, predictions, largest)
