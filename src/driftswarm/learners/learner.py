"""The protocol of an online learner."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import jax

from driftswarm.core.component import Component, PyTree
from driftswarm.core.tracing import scan_rows
from driftswarm.core.validation import Checker
from driftswarm.models.linear import Linear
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
        if (logit := self.model.logit(params, self.x)) is not None:
            return self.loss.of_logit(logit, self.y)
        return self.loss(self.model.apply(params, self.x), self.y)


class Task(NamedTuple):
    """What a learner is asked to do. Outside a simulation there is no `environment`."""

    model: Model
    loss: Loss
    environment: Environment | None = None


class Learner(Component, abc.ABC):
    """Fits a model's parameters one observation at a time."""

    @property
    def hindsight(self) -> bool:
        """Whether it is told things that no deployed learner could know."""
        return False

    def check_task(self, checker: Checker, task: Task) -> None:
        """Refuse a task that this learner makes no sense for."""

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

    def briefed(self, environment: Environment) -> "Learner":
        """This learner, ready to run. Only a hindsight learner is told about the world."""
        return self.told(environment) if self.hindsight else self

    def told(self, environment: Environment) -> "Learner":
        """This learner, knowing the world's true settings. Called only if `hindsight` is set."""
        return self

    def reveal(self, state: PyTree, changed: jax.Array) -> PyTree:
        """Hear whether the round just scored was a change point. Only if `hindsight` is set."""
        return state


class LinearLearner(Learner):
    """A learner that fits x·θ by squared error, whatever loss it is scored on."""

    def check_task(self, checker: Checker, task: Task) -> None:
        name = task.model.kind or type(task.model).__name__
        fix = 'Use kind = "optax", which trains any model.'
        linear = isinstance(task.model, Linear)
        checker.require(linear, "kind", self.kind, f"fits only the linear model, not {name}. {fix}")
