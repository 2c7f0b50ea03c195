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
from driftswarm.models.losses import Loss
from driftswarm.models.model import Model
from driftswarm.worlds.quadrature import CostTable
from driftswarm.worlds.world import Round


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
        if predictions.ndim != 1:
            raise StudyError(f"predict must give one number, not shape {predictions.shape[1:]}.")
        return self.excess(finite(predictions)[:, None], reference)[0]

    def inputs_of(self, reference: PyTree) -> jax.Array:
        """The inputs on which a statistic holds the predictions, if that is what it holds."""
        raise NotImplementedError


class ObservedLoss(Risk):
    """The loss on the round's own observation, above that of the `comparator`'s prediction."""

    comparator: Callable[[Round], jax.Array | None] = static()

    def reference(self, now: Round) -> tuple[jax.Array, ...]:
        counts = jnp.isfinite(now.x).all() & jnp.isfinite(now.y)
        now = jax.tree.map(lambda leaf: jnp.where(counts, leaf, jnp.zeros_like(leaf)), now)
        rival = self.comparator(now)
        return now.x, now.y, jnp.zeros(()) if rival is None else self.loss(rival, now.y), counts

    def inputs_of(self, reference: PyTree) -> jax.Array:
        return jnp.expand_dims(reference[0], 0)

    def statistics(self, base: PyTree, offsets: jax.Array, reference: PyTree) -> jax.Array:
        return finite(self.model.apply_swarm(base, offsets, reference[0]))[None]

    def excess(self, statistics: jax.Array, reference: PyTree) -> jax.Array:
        _, target, compared, counts = reference
        costs = unless_diverged(statistics[0], self.loss(statistics[0], target) - compared)
        return jnp.where(counts, costs, 0)


def finite(predictions: jax.Array) -> jax.Array:
    """Diverged predictions as the largest float, which a weight of 0 does cancel."""
    largest = float_limits().max
    return jnp.where(jnp.abs(predictions) < largest, predictions, largest)


def unless_diverged(statistics: jax.Array, costs: jax.Array) -> jax.Array:
    """A bounded loss would otherwise hide a divergence."""
    return jnp.where(jnp.abs(statistics) < math.sqrt(float_limits().max), costs, jnp.inf)
