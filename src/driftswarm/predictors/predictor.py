"""The protocol that every predictor follows."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.core.component import Component, PyTree, direct_parts, parts_of
from driftswarm.core.validation import Checker
from driftswarm.models.model import Model
from driftswarm.predictors.task import Observation, Task


def _abstract(method: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """An abstract method that a `Learner` may give other arguments, as type checkers must know."""
    return abc.abstractmethod(method)


class Entry(NamedTuple):
    """What is known, before any run, of one line of the results."""

    role: str
    hindsight: bool
    continuous: bool
    heavy_tailed_slopes: bool


class Predictor(Component, abc.ABC):
    """Anything that predicts a target from an input, and then learns from it.

    A subclass writes three pure methods: `init`, `predict` and `update`. Its state is any pytree
    of arrays whose shapes and types stay the same. It can then be a baseline in a study, a part
    of a wrapper, one of the `predictors` of `replay`, or the body of your own scan.

    A simulation scores it by calling `predict` on inputs that it never learns from. If it fits the
    parameters of a model, subclass `Learner` instead, which can be scored exactly.

    Examples:
        This one predicts the latest target.

        >>> import driftswarm as ds
        >>> class Last(ds.Predictor):
        ...     def init(self, key, task):
        ...         return jnp.zeros(())
        ...
        ...     def predict(self, state, x):
        ...         return state
        ...
        ...     @ds.skip_bad_rows
        ...     def update(self, state, x, y):
        ...         return y
        >>> last, x = Last(), jnp.ones(2)
        >>> state = last.init(jax.random.key(0), ds.Task(features=2))
        >>> float(last.predict(last.update(state, x, 3.0), x))
        3.0
    """

    @_abstract
    def init(self, key: jax.Array, task: Task) -> PyTree:
        """Make the state for the first round.

        Args:
            key: A JAX key for this run. To draw in later rounds, keep it in the state.
            task: The number of features, the model, the loss, the starting parameters and the
                horizon.

        Returns:
            Any pytree of arrays. Every later state must have the same shapes and types.
        """

    @abc.abstractmethod
    def predict(self, state: PyTree, x: jax.Array) -> jax.Array:
        """Predict the target of one input. It may be called many times a round.

        Args:
            state: The state from `init` or the latest `update`.
            x: A vector of features.

        Returns:
            One number, the mean of the target. For labels that is the probability of a 1.
        """

    @_abstract
    def update(self, state: PyTree, x: jax.Array, y: jax.Array) -> PyTree:
        """Learn from one round.

        A row that is not finite must teach nothing. Decorating with `skip_bad_rows` sees to that.

        Args:
            state: The state before the round.
            x: The round's vector of features.
            y: The target that `x` turned out to have.

        Returns:
            The next state, with the same structure, shapes and types.
        """

    def predictive_variance(self, state: PyTree, x: jax.Array) -> jax.Array | None:
        """Say how uncertain the target of one input is. Overriding this is optional.

        Args:
            state: The state from `init` or the latest `update`.
            x: A vector of features.

        Returns:
            The variance of the target, noise included, or None if the predictor has none.
        """
        return None

    def change_chance(self, state: PyTree) -> jax.Array | None:
        """Say how likely it is that the world has just changed. Overriding this is optional.

        Args:
            state: The state from `init` or the latest `update`.

        Returns:
            The chance of a change in the last few rounds, or None if the predictor has none.
        """
        return None

    # Wrappers and the loop go through the next three, which spare a learner's state its task.

    def init_for(self, key: jax.Array, task: Task) -> PyTree:
        """Make the first state, as a wrapper does. By default it calls `init`.

        Args:
            key: A JAX key for this run.
            task: What is to be learned.

        Returns:
            The state that `predicted` and `learn` take.
        """
        return self.init(key, task)

    def predicted(self, state: PyTree, model: Model, x: PyTree) -> jax.Array:
        """Predict, as a wrapper does. By default it calls `predict` on each input.

        Args:
            state: The state from `init_for` or `learn`.
            model: The task's model.
            x: One input, or a minibatch with a row for each input.

        Returns:
            One number for each input.
        """
        return model.over_round(lambda x: self.predict(state, x), x)

    def learn(self, state: PyTree, observation: Observation) -> PyTree:
        """Learn from one round, as a wrapper does. By default it calls `update` on each row.

        Args:
            state: The state from `init_for` or an earlier `learn`.
            observation: The round, which may be a minibatch.

        Returns:
            The next state.
        """
        x, y, kept = observation.x, observation.y, observation.kept
        if kept is None or jnp.ndim(x) != 2:
            return self.update(state, x, y)
        rows = x, jnp.where(kept, y, jnp.nan)
        return jax.lax.scan(lambda state, row: (self.update(state, *row), None), state, rows)[0]

    def reveal(self, state: PyTree, changed: jax.Array) -> PyTree:
        """Hear whether the round just scored was a change point.

        A simulation calls it only on a predictor whose `hindsight` is true, after the round is
        scored and before it is learned from.

        Args:
            state: The state that the round was predicted from.
            changed: A boolean scalar, true if the truth jumped in this round.

        Returns:
            The state that learns from the round. By default it is unchanged.
        """
        return state

    @property
    def has_fit(self) -> bool:
        """Whether it is a `Learner` whose `params` give its predictions."""
        return False

    @property
    def hindsight(self) -> bool:
        """Whether it, or a part of it, is told what no deployed predictor could know."""
        return any(each.hindsight for each in self._inner.values())

    @property
    def continuous(self) -> bool:
        """False if its predictions move in jumps as its numbers or its data change."""
        return all(getattr(each, "continuous", True) for each in direct_parts(self).values())

    @property
    def follows_gradients(self) -> bool:
        """False if it is known never to use the slope of the loss or the model."""
        return True

    def check_task(self, checker: Checker, task: Task) -> None:
        """Refuse a task that it makes no sense for. By default, its parts are asked.

        Args:
            checker: Knows this predictor's path in the study. To refuse, call
                `checker.require(condition, field, value, problem)`.
            task: The task that it is about to be given.

        Raises:
            StudyError: It, or a part of it, cannot do the task.
        """
        for path, each in self._inner.items():
            deaf = each.hindsight and type(self).reveal is Predictor.reveal
            problem = "uses hindsight, so the predictor around it must pass on reveal."
            checker.require(not deaf, path, each.kind, problem)
            each.check_task(checker.at(path), task)

    def entries(self, name: str) -> dict[str, Entry]:
        """List the lines that it has in the results.

        Args:
            name: The name under which it is played.

        Returns:
            What is known of each line before any run, by name. By default there is one, a baseline.
        """
        wild = any(getattr(each, "heavy_tailed_slopes", False) for _, each in parts_of(self))
        return {name: Entry("baseline", self.hindsight, self.continuous, wild)}

    @property
    def _inner(self) -> dict[str, "Predictor"]:
        return {path: p for path, p in direct_parts(self).items() if isinstance(p, Predictor)}
