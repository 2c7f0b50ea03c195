"""Steering the mutation scale while the swarm runs."""

import abc
from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.core.component import Component, PyTree, Scalar, number
from driftswarm.core.sums import sum_last
from driftswarm.core.tracing import float_limits, safe_divide, safe_sqrt

_RESPONSES_PER_MEMORY = 4.0


class Feedback(NamedTuple):
    """What a controller sees of a round: nothing that a deployed swarm would not."""

    predictions: jax.Array
    """Members first."""
    target: jax.Array
    offsets: jax.Array
    rate: jax.Array
    """The expected mutations per mutant and round."""
    decay: jax.Array


class Controller(Component, abc.ABC):
    """The protocol of a controller. It steers the scale of mutations, never their rate."""

    @abc.abstractmethod
    def init(self, members: int, scale: jax.Array) -> PyTree:
        """The state before any round, given the mutation's own `scale`."""

    @abc.abstractmethod
    def scale(self, state: PyTree) -> jax.Array:
        """The scale of the coming round's mutations."""

    @abc.abstractmethod
    def update(self, state: PyTree, feedback: Feedback) -> PyTree:
        """Learn from one round."""

    def reindexed(self, state: PyTree, parents: jax.Array) -> PyTree:
        """The state once each member has been replaced by a copy of its parent."""
        return state


class NoController(Controller, kind="none"):
    """The scale stays as it was set."""

    def init(self, members: int, scale: jax.Array) -> tuple[()]:
        return ()

    def scale(self, state: PyTree) -> jax.Array:
        raise TypeError("With no controller, the scale is the mutation's own.")

    def update(self, state: PyTree, feedback: Feedback) -> PyTree:
        return state


class AdaptiveState(NamedTuple):
    """The squared scale, the tracker, and discounted sums over recent rounds."""

    variance: jax.Array
    tracker: jax.Array
    """A coefficient on each member's distance from the cloud's mean prediction."""
    sums: jax.Array
    """Of 1, the lag, the cloud's spread in predictions and in parameters, and the lag's size."""


class Adaptive(Controller, kind="adaptive"):
    """Widens the cloud until its spread matches how far its centre lags behind the truth.

    The paper outlines such a controller; this rule is our own. A fast tracker regresses the
    centre's errors on the mutants' disagreements, by normalised steps of size `tracking`. The mean
    of its forecast times the next error measures the lag, free of noise. The scale is then set to
    close the gap between `width` times that lag and the spread over about `memory` rounds, which is
    also how long it remembers. A cloud cannot be narrowed, so one too wide just stops mutating.
    """

    memory: Scalar = number(100.0, at_least=2)
    tracking: Scalar = number(0.2, above=0, at_most=1)
    width: Scalar = number(1.0, above=0)

    def init(self, members: int, scale: jax.Array) -> AdaptiveState:
        return AdaptiveState(scale * scale, jnp.zeros(members), jnp.zeros(5))

    def scale(self, state: AdaptiveState) -> jax.Array:
        return safe_sqrt(state.variance)

    def update(self, state: AdaptiveState, feedback: Feedback) -> AdaptiveState:
        members = len(feedback.predictions)
        values = feedback.predictions.reshape(members, -1).T
        sound = jnp.abs(values) < float_limits().max ** 0.25
        values = jnp.where(sound, values - values[:, :1], 0)  # so that ties are exact
        centre = sum_last(values) / members
        apart = values - centre[:, None]
        error = feedback.target.ravel() - feedback.predictions[0].ravel() - centre
        forecast = sum_last(apart * state.tracker[None])
        offsets = feedback.offsets - feedback.offsets.mean(1, keepdims=True)
        spreads = jnp.mean(apart * apart), sum_last((offsets * offsets).sum(0)) / members
        lag = jnp.mean(forecast * error)
        terms = jnp.stack([jnp.ones(()), lag, *spreads, jnp.abs(lag)])
        sums = (1 - 1 / self.memory) * state.sums + terms
        rounds, lag, spread, offset_spread, size = sums

        # The recent spread in the step's divisor keeps an input near 0 from throwing the tracker.
        step = safe_divide(2 * self.tracking, members * (spreads[0] + spread / rounds))
        tracker = state.tracker + step * (apart * (error - forecast)[:, None]).mean(0)

        # The cloud can only widen, so it would ratchet up on noise if the lag were taken on trust.
        lag = jnp.maximum(lag - size / jnp.sqrt(rounds), 0)
        wanted = self.width * safe_divide(lag, spread) * offset_spread / rounds
        growth = jnp.maximum(wanted - spreads[1], 0) / self.memory
        growth += feedback.decay * (2 - feedback.decay) * wanted
        variance = safe_divide(growth, feedback.rate)
        # Until some mutant differs from the base, there is nothing to measure.
        blend = jnp.where(spread > 0, jnp.minimum(_RESPONSES_PER_MEMORY / rounds, 1), 0)
        later = AdaptiveState(state.variance + blend * (variance - state.variance), tracker, sums)
        usable = jnp.isfinite(later.variance + sums.sum() + step)
        kept: AdaptiveState = jax.tree.map(
            lambda new, old: jnp.where(usable, new, old), later, state
        )
        return kept

    def reindexed(self, state: AdaptiveState, parents: jax.Array) -> AdaptiveState:
        # A member's coefficient belonged to the offset that it has just lost.
        kept = parents == jnp.arange(len(parents))
        return state._replace(tracker=jnp.where(kept, state.tracker, 0))
