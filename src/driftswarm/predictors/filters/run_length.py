"""Bayesian online change-point detection."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.reductions import weighted_sum
from driftswarm.core.component import Scalar, count, number
from driftswarm.predictors.filters import evidence
from driftswarm.predictors.filters.blocks import Blocks
from driftswarm.predictors.filters.filter_mixture import Filters
from driftswarm.predictors.learner import LearnerState, LinearLearner
from driftswarm.predictors.task import Observation


class RunLengthState(NamedTuple):
    """A filter for each guess, its weight and how many rounds it has seen; and the prior mean."""

    filters: Filters
    weight: jax.Array
    lengths: jax.Array
    start: jax.Array


class RunLength(LinearLearner, kind="run_length"):
    """The run-length filter, which weighs every guess at when the truth was last drawn anew.

    It assumes that in each round, with the chance `rate`, the truth is drawn again from the prior
    N(start, `prior_variance`·I). Each guess at the run length, the number of rounds since then, has
    its own Bayesian regression and a weight::

        w(0) = rate, and w(r + 1) ∝ (1 - rate)·w(r)·(likelihood of y under guess r)
        θ = Σ w(r)·θ(r)

    The new guess takes the place of the least likely, so the result is exact for the first `size`
    rounds. It fits the linear model by squared error, whatever loss it is scored on. If the truth
    moves by small jumps, `FilterSwarm` is the better model.

    Attributes:
        rate: The chance of a change in each round.
        noise_variance: The variance of a target around x·β.
        prior_variance: The variance of each coefficient of a new truth.
        size: The number of guesses that it keeps.
        recent: How many of the latest rounds count as "just now" for `change_chance`.

    References:
        Adams and MacKay (2007), *Bayesian Online Changepoint Detection*; Fearnhead and Liu (2007),
        *On-line Inference for Multiple Changepoint Problems*.

    Examples:
        The fit moves halfway to the target, but there is an even chance that it no longer holds.

        >>> import driftswarm as ds
        >>> run_length, x = ds.RunLength(rate=0.5, noise_variance=1.0), jnp.ones(1)
        >>> state = run_length.init(jax.random.key(0), ds.Task(features=1))
        >>> round(float(run_length.predict(run_length.update(state, x, 4.0), x)), 3)
        1.0
    """

    rate: Scalar = number(0.01, at_least=0, below=1)
    noise_variance: Scalar = number(0.09, above=0)
    prior_variance: Scalar = number(1.0, at_least=0)
    size: int = count(16, at_least=2, at_most=4096)
    recent: int = count(8)

    @property
    def continuous(self) -> bool:
        return False

    def init(self, params: jax.Array) -> RunLengthState:
        filters, weight = self._fresh(params).repeated(self.size), jnp.eye(self.size)[0]
        return RunLengthState(filters, weight, jnp.zeros(self.size, jnp.int32), params)

    def params(self, state: RunLengthState) -> jax.Array:
        return weighted_sum(state.filters.mean[0], state.weight)

    def predictive_variance(self, state: RunLengthState, x: jax.Array) -> jax.Array:
        def variance(x: jax.Array) -> jax.Array:
            spread = state.filters.view(x).variances(state.weight)
            return self.noise_variance + weighted_sum(spread, state.weight)

        return jnp.vectorize(variance, signature="(p)->()")(x)  # type: ignore[no-any-return]

    def change_chance(self, state: RunLengthState) -> jax.Array:
        """Give the chance that the truth was drawn anew in the last `recent` rounds.

        Args:
            state: The state from `init` or the latest `update`.

        Returns:
            One number from 0 to 1. The first truth counts as a draw.
        """
        is_recent = (state.lengths > 0) & (state.lengths <= self.recent)
        return jnp.sum(state.weight * is_recent) / (1 - self.rate)

    def run_lengths(self, state: RunLengthState | LearnerState) -> tuple[jax.Array, jax.Array]:
        """Give the posterior of the run length, for the coming round.

        Args:
            state: The state from `init` or the latest `update`.

        Returns:
            How many rounds each guess has learned from, and its probability.
        """
        own = state.own if isinstance(state, LearnerState) else state
        return own.lengths, own.weight

    def update(self, state: RunLengthState, observation: Observation) -> RunLengthState:
        view = state.filters.view(observation.x)
        found = evidence.of_number(
            observation.y - view.output, view.doubt, self.noise_variance, state.weight
        )
        weight = evidence.reweighted(state.weight, found)
        weakest = jnp.arange(self.size) == jnp.argmin(weight)
        kept, fresh = jnp.where(weakest, 0, weight), self._fresh(state.start)
        filters = jax.tree.map(
            lambda new, old: jnp.where(jnp.broadcast_to(weakest, old.shape), new, old),
            fresh,
            state.filters.corrected(view, found),
        )
        weight = jnp.where(weakest, self.rate, kept * ((1 - self.rate) / kept.sum()))
        return RunLengthState(
            filters, weight, jnp.where(weakest, 0, state.lengths + 1), state.start
        )

    def _fresh(self, start: jax.Array) -> Filters:
        covariance = Blocks(1, len(start)).diagonal(jnp.full_like(start, self.prior_variance))
        return Filters(start[None, :, None], covariance[..., None])
