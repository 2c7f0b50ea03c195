"""The protocol of an online learner."""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax

from driftswarm.core.component import Component, PyTree
from driftswarm.core.tracing import scan_rows
from driftswarm.models.losses import Loss
from driftswarm.models.model import Model
from driftswarm.world.environment import Environment


class Observation(NamedTuple):
    """One round's data, with the model and loss that it is judged by."""

    x: jax.Array
    y: jax.Array
    model: Model
    loss: Loss

    def objective(self, params: PyTree) -> jax.Array:
        """The loss that `params` would have had in this round."""
        return self.loss(self.model.apply(params, self.x), self.y)


class Learner(Component, abc.ABC):
    """Fits a model's parameters one observation at a time."""

    hindsight: ClassVar[bool] = False
    """Whether it is told things that no deployed learner could know."""

    @abc.abstractmethod
    def init(self, params: PyTree) -> PyTree:
        """The state before any round, given the model's starting parameters."""

    @abc.abstractmethod
    def params(self, state: PyTree) -> PyTree:
        """The fit for the coming round."""

    @abc.abstractmethod
    def update(self, state: PyTree, observation: Observation) -> PyTree:
        """Learn from one round."""

    def play(
        self, state: PyTree, observations: Observation, changed: jax.Array
    ) -> tuple[PyTree, PyTree]:
        """Learn from consecutive rounds; give the last state, and the fit held before each."""
        return self.scan(state, observations, changed, self.params)

    def scan(
        self,
        state: PyTree,
        observations: Observation,
        changed: jax.Array,
        keep: Callable[[PyTree], PyTree],
    ) -> tuple[PyTree, PyTree]:
        """`update` on each row of `observations`, stacking `keep(state)` from before each."""

        def step(state: PyTree, row: tuple[jax.Array, ...]) -> tuple[PyTree, PyTree]:
            x, y, changed = row
            informed = self.reveal(state, changed) if self.hindsight else state
            return self.update(informed, observations._replace(x=x, y=y)), keep(state)

        return scan_rows(step, state, (observations.x, observations.y, changed))

    def told(self, environment: Environment) -> "Learner":
        """This learner, knowing the world's true settings. Called only if `hindsight` is set."""
        return self

    def reveal(self, state: PyTree, changed: jax.Array) -> PyTree:
        """Hear whether the round just scored was a change point. Only if `hindsight` is set."""
        return state
