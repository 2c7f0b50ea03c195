"""A predictor that hears of its targets late."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.core.component import PyTree, count
from driftswarm.core.errors import bad_value
from driftswarm.core.tracing import only_if
from driftswarm.core.validation import Checker
from driftswarm.predictors.task import Observation, Task
from driftswarm.predictors.wrappers.wrapper import Wrapped, Wrapper


class Queue(NamedTuple):
    """A ring of the latest rows, each an input and then its target; NaN where there is none yet."""

    rows: jax.Array
    end: jax.Array

    def pushed(self, x: jax.Array, y: jax.Array) -> "Queue":
        """With one more row, in place of the oldest."""
        if jnp.shape(x) != (self.rows.shape[1] - jnp.size(y),):
            raise bad_value("x.shape", jnp.shape(x), "cannot be delayed. Give one input a round.")
        return Queue(self.rows.at[self.end].set(jnp.append(x, y)), (self.end + 1) % len(self.rows))


class Delayed(Wrapper, kind="delayed"):
    """A predictor that is told each round's target only after `rounds` more are predicted.

    The update of round t teaches the inner predictor the input and target of round t - `rounds`.
    It takes one input a round, and refuses a predictor that uses hindsight.

    Attributes:
        learner: The predictor inside, by default `ERM`.
        rounds: The length of the delay. At 0 there is none.

    Examples:
        SGD at this rate lands on each target, but here it has yet to hear of the second.

        >>> import driftswarm as ds
        >>> delayed, x = ds.Delayed(learner=ds.Optax(learning_rate=0.5), rounds=1), jnp.ones(1)
        >>> state = delayed.init(jax.random.key(0), ds.Task(features=1))
        >>> update = jax.jit(delayed.update)
        >>> float(delayed.predict(update(update(state, x, 3.0), x, 7.0), x))
        3.0
    """

    rounds: int = count(1, at_least=0, at_most=10**7)

    def init_for(self, key: jax.Array, task: Task) -> Wrapped:
        width = (task.features or 0) + math.prod(task.model.output_shape)
        rows = jnp.full((self.rounds + 1, width), jnp.nan, float)
        late = task.with_fields({"delay": task.delay + self.rounds})
        return Wrapped(self.learner.init_for(key, late), Queue(rows, jnp.int32(0)))

    def update(self, state: Wrapped, observation: Observation) -> Wrapped:
        queue = state.own.pushed(observation.x, observation.y)
        return Wrapped(self.taught(state.inner, queue, self.rounds, observation), queue)

    def taught(
        self, inner: PyTree, queue: Queue, age: int | jax.Array, like: Observation
    ) -> PyTree:
        """Teach the inner predictor one row from the queue.

        Args:
            inner: The inner predictor's state.
            queue: The latest rows.
            age: How many rounds ago the row came, where 0 is the latest.
            like: An observation that supplies the model and the loss.

        Returns:
            The inner state after that row, or unchanged if the row is missing or not finite.
        """
        row = queue.rows[(queue.end - 1 - age) % len(queue.rows)]
        is_whole = jnp.isfinite(row).all()
        row = jnp.where(is_whole, row, 0)  # or a NaN would reach a gradient
        outputs = like.model.output_shape
        x, y = jnp.split(row, [len(row) - math.prod(outputs)])
        seen = like._replace(x=x, y=y.reshape(outputs))
        return only_if(is_whole, lambda state: self.learner.learn(state, seen), inner)

    def check_task(self, checker: Checker, task: Task) -> None:
        problem = "uses hindsight, which cannot be delayed. Use a deployable predictor."
        checker.require(not self.hindsight, "learner", self.learner.kind, problem)
        super().check_task(checker, task)
