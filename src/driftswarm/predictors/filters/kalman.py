"""The Kalman filter."""

from typing import Any

import jax
import jax.numpy as jnp

from driftswarm.core.component import Scalar, number
from driftswarm.predictors.conditioning import ConditioningPlayer
from driftswarm.predictors.filters.belief import Belief
from driftswarm.predictors.learner import LinearLearner
from driftswarm.predictors.player import played_by
from driftswarm.predictors.task import Observation
from driftswarm.worlds.world import Round


class _KalmanPlayer(ConditioningPlayer):
    def at_once(self, state: Belief, rounds: Round) -> tuple[Any, jax.Array]:
        learner = self.predictor
        steps = jnp.full(len(rounds.y), learner.process_variance)
        belief, fits, sound = state.through(steps, rounds.x, rounds.y, learner.noise_variance)
        return (belief, fits), sound


@played_by(_KalmanPlayer)
class Kalman(LinearLearner, kind="kalman"):
    """The Kalman filter, whose fit is the posterior mean if the truth β is a random walk.

    It fits the linear model by squared error, whatever loss it is scored on, and gives a
    `predictive_variance`. The prior is N(0, `prior_variance`·I), or is centred on the starting
    parameters if those are not 0. In each round its mean θ and covariance P become::

        P ← P + process_variance·I
        k = Px / (xᵀPx + noise_variance)
        θ ← θ + k·(y - θ·x)
        P ← P - kxᵀP

    It holds P in a form that stays definite in float32, however vague the prior. The defaults are
    the true values of the default environment.

    Attributes:
        process_variance: The variance that each coefficient of β gains in a round.
        noise_variance: The variance of a target around x·β.
        prior_variance: The variance of each coefficient of β before any round.

    References:
        Kalman (1960), *A New Approach to Linear Filtering and Prediction Problems*.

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

    def init(self, params: jax.Array) -> Belief:
        return Belief.prior(params, self.prior_variance)

    def params(self, state: Belief) -> jax.Array:
        return state.mean.total

    def predictive_variance(self, state: Belief, x: jax.Array) -> jax.Array:
        """Give the variance of the coming round's target, noise included.

        Args:
            state: The state from `init` or the latest `update`.
            x: A vector of features, or a row of them for each input.

        Returns:
            xᵀPx + `process_variance`·‖x‖² + `noise_variance`, for each input.
        """
        doubt = jnp.sum(jnp.square(x @ state.root) + (x @ state.walk) * x, -1)
        return doubt + self.process_variance * jnp.sum(x * x, -1) + self.noise_variance

    def update(self, state: Belief, observation: Observation) -> Belief:
        widened = state.widened(self.process_variance)
        return widened.observed(observation.x, observation.y, self.noise_variance)
