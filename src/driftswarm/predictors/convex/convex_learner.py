"""What the learners of online convex optimisation share: a point that moves from a start."""

import abc
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from driftswarm.backend.reductions import dot_first
from driftswarm.core.component import PyTree, Scalar
from driftswarm.models.model import moved, size_of
from driftswarm.predictors.gradient import require_slope
from driftswarm.predictors.learner import Learner
from driftswarm.predictors.task import Observation, Task

Objective: TypeAlias = Callable[[jax.Array], jax.Array]
"""The round's loss at a flat offset from the start."""


class ConvexState(NamedTuple):
    """The starting parameters, the flat offset from them, and what the method remembers."""

    start: PyTree
    point: jax.Array
    memory: PyTree


class ConvexLearner(Learner):
    """A subclass sees all of a model's parameters as one vector, which starts at 0."""

    @abc.abstractmethod
    def first_memory(self, size: int, horizon: int | None) -> PyTree:
        """What it remembers before any round, for a vector of this `size`."""

    @abc.abstractmethod
    def step(
        self, point: jax.Array, memory: PyTree, objective: Objective
    ) -> tuple[jax.Array, PyTree]:
        """The next point and memory."""

    def init(self, params: PyTree) -> ConvexState:
        return self._started(params, None)

    def init_for(self, key: jax.Array, task: Task) -> ConvexState:
        if self.outdated("init_for", "init"):
            return self.init(task.params)
        return self._started(task.params, task.horizon)

    def params(self, state: ConvexState) -> PyTree:
        return _at(state.start, state.point)

    def update(self, state: ConvexState, observation: Observation) -> ConvexState:
        require_slope(self.kind or type(self).__name__, observation, state.start)

        def objective(point: jax.Array) -> jax.Array:
            return observation.objective(_at(state.start, point))

        return ConvexState(state.start, *self.step(state.point, state.memory, objective))

    def _started(self, params: PyTree, horizon: int | None) -> ConvexState:
        size = size_of(params)
        return ConvexState(params, jnp.zeros(size), self.first_memory(size, horizon))


def projected(points: jax.Array, radius: Scalar) -> jax.Array:
    """The nearest point in the ball to a vector, or to each column of a matrix."""
    # No branch: on the sphere, a compiler may round the same comparison in two ways.
    beyond = jnp.maximum(dot_first(points, points) / (radius * radius), 1)
    return points * (1 / jnp.sqrt(beyond))[None]


def losses_and_gradients(objective: Objective, points: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The loss at each column of `points`, and a column for each gradient."""
    losses, pull_back = jax.vjp(jax.vmap(objective, 1), points)
    return losses, pull_back(jnp.ones_like(losses))[0]


def _at(start: PyTree, point: jax.Array) -> PyTree:
    return moved(start, point, [True] * len(jax.tree.leaves(start)))
