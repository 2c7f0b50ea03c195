"""The Kalman filter."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.core.component import Scalar, number
from driftswarm.core.tracing import float_limits
from driftswarm.models.linear import Linear
from driftswarm.predictors.conditioning import ConditioningPlayer
from driftswarm.predictors.filters import evidence
from driftswarm.predictors.filters.belief import Belief, with_rounding
from driftswarm.predictors.filters.blocks import Blocks
from driftswarm.predictors.filters.filter import Filter, FilterState, in_turn
from driftswarm.predictors.filters.linearising import Coordinates, Question
from driftswarm.predictors.player import played_by
from driftswarm.worlds.world import Round


class KalmanBelief(NamedTuple):
    """One `Belief`, or a stack with one for each block."""

    gaussian: Belief
    doubt: jax.Array | None
    """For labels, the variance of the log-odds at a usual input."""


class _KalmanPlayer(ConditioningPlayer):
    def fits(self, state: FilterState, rounds: Round) -> tuple[Any, Any]:
        is_plain = type(self.task.model) is Linear and state.belief.gaussian.root.ndim == 2
        return super().fits(state, rounds) if is_plain else self.by_round(state, rounds)

    def at_once(self, state: FilterState, rounds: Round) -> tuple[Any, jax.Array]:
        learner, gaussian = self.predictor, state.belief.gaussian
        steps = jnp.full(len(rounds.y), learner.process_variance)
        gaussian, fits, sound = gaussian.through(steps, rounds.x, rounds.y, learner.noise_variance)
        return (state._replace(belief=KalmanBelief(gaussian, None)), fits), sound


@played_by(_KalmanPlayer)
class Kalman(Filter, kind="kalman"):
    """The Kalman filter, whose fit is the posterior mean if the truth β is a random walk.

    The prior is N(θ₀, `prior_variance`·I), around the starting parameters θ₀. With J the slopes of
    the model's output f at the mean θ, each round turns that mean and the covariance P into::

        P ← P + process_variance·I
        k = PJᵀ / (JPJᵀ + noise_variance)
        θ ← θ + k·(y - f)
        P ← P - kJP

    For the linear model J is x, and that is exact. For any other it is the extended Kalman filter,
    on the leaves that the model's mask picks. Real targets are fitted by squared error and labels
    by log loss, whatever loss it is scored on. It gives a `predictive_variance`.

    It holds P in a form that stays definite in float32, however vague the prior. The defaults are
    the true values of the default environment.

    Attributes:
        process_variance: The variance that each parameter gains in a round.
        noise_variance: The variance of a real target around the truth. Labels have none.
        prior_variance: The variance of each parameter before any round.
        block: The most parameters whose covariance is kept together. By default up to 256 are one
            block, and past that blocks narrow so that the cost is at most linear.

    References:
        Kalman (1960), *A New Approach to Linear Filtering and Prediction Problems*. Singhal and Wu
        (1989) trained networks with it, and Puskorius and Feldkamp (1991) did so in blocks.

    Examples:
        The prior and the noise both have variance 1, so the fit moves halfway to the target.

        >>> import driftswarm as ds
        >>> kalman, x = ds.Kalman(process_variance=0.0, noise_variance=1.0), jnp.ones(1)
        >>> @jax.jit
        ... def after(y):
        ...     state = kalman.update(kalman.init(jax.random.key(0), ds.Task(features=1)), x, y)
        ...     return kalman.predict(state, x), kalman.predictive_variance(state, x)
        >>> [round(float(each), 3) for each in after(4.0)]
        [2.0, 1.5]
    """

    process_variance: Scalar = number(0.0009, at_least=0)
    noise_variance: Scalar = number(0.09, at_least=0)
    prior_variance: Scalar = number(1.0, at_least=0)

    def _prior(self, coordinates: Coordinates, start: jax.Array, blocks: Blocks) -> KalmanBelief:
        gaussian = (
            Belief.prior(start, self.prior_variance)
            if blocks.count == 1
            else jax.vmap(Belief.prior, (0, None))(blocks.split(start), self.prior_variance)
        )
        return KalmanBelief(gaussian, jnp.zeros(()) if coordinates.has_labels else None)

    def _mean(self, belief: KalmanBelief) -> tuple[jax.Array, jax.Array]:
        doubt = jnp.zeros(()) if belief.doubt is None else belief.doubt
        return belief.gaussian.mean.total.ravel(), evidence.moderation(doubt)

    def _variance(self, state: FilterState, slopes: jax.Array) -> jax.Array:
        widened = state.belief.gaussian.widened(
            (1 + state.coordinates.delay) * self.process_variance
        )
        return _doubts(widened, slopes).sum() + self.noise_variance

    def _learned(self, state: FilterState, fit: jax.Array, questions: Question) -> KalmanBelief:
        def answered(belief: KalmanBelief, question: Question) -> KalmanBelief:
            gaussian, (output, slopes, y, _) = belief.gaussian, question
            output += jnp.sum(slopes * (gaussian.mean.total.ravel()[: len(fit)] - fit))
            if belief.doubt is None:
                noise = with_rounding(self.noise_variance, y)
                return KalmanBelief(_corrected(gaussian, slopes, y - output, noise), None)
            # The real target, and its noise, that would have had the label's effect.
            doubt = _doubts(gaussian, slopes).sum()
            found = evidence.of_label(output, doubt, y)
            firmness = jnp.maximum(found.firmness, float_limits().eps / (1 + doubt))
            later = _corrected(gaussian, slopes, found.pull / firmness, 1 / firmness - doubt)
            return KalmanBelief(later, evidence.usual_doubt(belief.doubt, doubt, found))

        gaussian = state.belief.gaussian.widened(self.process_variance)
        return in_turn(answered, KalmanBelief(gaussian, state.belief.doubt), questions)


def _doubts(gaussian: Belief, slopes: jax.Array) -> jax.Array:
    """Each block's part of the variance of the output."""
    if gaussian.root.ndim == 2:
        return gaussian.doubt(slopes)
    return jax.vmap(Belief.doubt)(gaussian, Blocks(*gaussian.root.shape[:2]).split(slopes))


def _corrected(gaussian: Belief, slopes: jax.Array, error: jax.Array, noise: jax.Array) -> Belief:
    """To each block, the doubt of the others is more noise."""
    if gaussian.root.ndim == 2:
        return gaussian.corrected(slopes, error, noise)
    doubts, split = _doubts(gaussian, slopes), Blocks(*gaussian.root.shape[:2]).split(slopes)
    others = jnp.maximum(doubts.sum() - doubts, 0)
    return jax.vmap(Belief.corrected, (0, 0, None, 0))(gaussian, split, error, noise + others)
