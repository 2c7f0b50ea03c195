"""Learners whose fit is a ridge regression on some weighted past rounds."""

import abc

import jax

from driftswarm.backend.solvers import MOST_SIDE_BY_SIDE
from driftswarm.core.component import PyTree, Scalar, is_built_in, number
from driftswarm.core.doubled import Doubled
from driftswarm.predictors.learner import LinearLearner
from driftswarm.predictors.least_squares.normal_equations import in_precision_for, ridge_fit
from driftswarm.predictors.player import Player
from driftswarm.predictors.task import Task
from driftswarm.worlds.world import Round


class LeastSquares(LinearLearner):
    """A subclass keeps the sums of the normal equations, and the fit follows from those alone."""

    ridge: Scalar = number(0.1, at_least=0)

    @abc.abstractmethod
    def sums(self, state: PyTree) -> Doubled:
        """The weighted sums over the rounds that count."""

    def init_for(self, key: jax.Array, task: Task) -> PyTree:
        state = self.init(task.params)
        return in_precision_for(task, state) if is_built_in(type(self)) else state

    def params(self, state: PyTree) -> jax.Array:
        return ridge_fit(self.sums(state), self.ridge)


class RidgePlayer(Player):
    """Small systems are several times cheaper to solve side by side than one after another."""

    def fits(self, state: PyTree, rounds: Round) -> tuple[PyTree, PyTree]:
        if rounds.x.shape[-1] > MOST_SIDE_BY_SIDE:
            return super().fits(state, rounds)
        state, sums = self.scan(state, rounds, lambda state, *_: self.predictor.sums(state))
        return state, jax.vmap(ridge_fit, in_axes=(0, None))(sums, self.predictor.ridge)
