"""Empirical risk minimisation over all past rounds."""

import jax

from driftswarm.core.component import Scalar, number
from driftswarm.core.sums import RunningSum
from driftswarm.learners.learner import Observation
from driftswarm.learners.least_squares import LeastSquares
from driftswarm.learners.normal_equations import empty_sums, products


class ERM(LeastSquares, kind="erm"):
    """The θ that minimises Σ `discount`^age·(y - θ·x)² + `ridge`·‖θ‖² over past rounds.

    With `discount = 1` it is the paper's base model; below 1 it forgets. The ridge does not fade.
    """

    discount: Scalar = number(1.0, at_least=0, at_most=1)

    def init(self, params: jax.Array) -> RunningSum:
        return empty_sums(len(params))

    def sums(self, state: RunningSum) -> jax.Array:
        return state.total

    def update(self, state: RunningSum, observation: Observation) -> RunningSum:
        return state.scaled(self.discount).add(products(observation.x, observation.y))
