"""Bayesian online change-point detection."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.reductions import sum_last
from driftswarm.core.component import Scalar, count, number
from driftswarm.predictors.filters.filter_mixture import Filters
from driftswarm.predictors.learner import LearnerState, LinearLearner
from driftswarm.predictors.task import Observation


class RunLengthState(NamedTuple):
    """A filter for each guess, as one swarm; how many rounds each has seen; and the prior mean."""

    filters: Filters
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

    @property
    def continuous(self) -> bool:
        return False

    def init(self, params: jax.Array) -> RunLengthState:
        filters = self._fresh(params, self.size)
        filters = filters._replace(weight=jnp.eye(self.size, 1))
        return RunLengthState(filters, jnp.zeros(self.size, jnp.int32), params)

    def params(self, state: RunLengthState) -> jax.Array:
        return sum_last(state.filters.mean[..., 0] * state.filters.weight.T)

    def predictive_variance(self, state: RunLengthState, x: jax.Array) -> jax.Array:
        filters = state.filters
        means, weights = x @ filters.mean[..., 0], filters.weight[:, 0]
        doubts = jnp.einsum("...i,ijk,...j->...k", x, filters.covariance[..., 0], x)
        apart = means - (means @ weights)[..., None]
        return (self.noise_variance * (1 + doubts) + apart * apart) @ weights

    def run_lengths(self, state: RunLengthState | LearnerState) -> tuple[jax.Array, jax.Array]:
        """Give the posterior of the run length, for the coming round.

        Args:
            state: The state from `init` or the latest `update`.

        Returns:
            How many rounds each guess has learned from, and its probability.
        """
        own = state.own if isinstance(state, LearnerState) else state
        return own.lengths, own.filters.weight[:, 0]

    def update(self, state: RunLengthState, observation: Observation) -> RunLengthState:
        seen = state.filters.observed(observation.x, observation.y, None, 0.0)
        weakest = (jnp.arange(self.size) == jnp.argmin(seen.weight[:, 0]))[:, None]
        kept, fresh = jnp.where(weakest, 0, seen.weight), self._fresh(state.start, 1)
        filters = seen._replace(
            mean=jnp.where(weakest[None], fresh.mean, seen.mean),
            covariance=jnp.where(weakest[None, None], fresh.covariance, seen.covariance),
            weight=jnp.where(weakest, self.rate, kept * ((1 - self.rate) / kept.sum())),
        )
        return RunLengthState(filters, jnp.where(weakest[:, 0], 0, state.lengths + 1), state.start)

    def _fresh(self, start: jax.Array, members: int) -> Filters:
        size = jnp.full((members, 1), self.prior_variance / self.noise_variance)
        certain = Filters.certain(start, self.noise_variance, members, 1)
        return certain.widened(jnp.eye(len(start)), size)
