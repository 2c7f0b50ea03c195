"""Predictors that fit the parameters of a model."""

import abc
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.hints import scan_rows
from driftswarm.core.component import PyTree
from driftswarm.core.derivatives import jumping
from driftswarm.core.errors import StudyError
from driftswarm.core.tracing import compiled_if_eager, nan_unless, only_if, working_numbers
from driftswarm.core.validation import Checker, validate
from driftswarm.models.fits import predicted
from driftswarm.models.linear import Linear
from driftswarm.models.losses import shaped_like
from driftswarm.models.model import Model
from driftswarm.predictors.predictor import Predictor
from driftswarm.predictors.screening import learn_screened
from driftswarm.predictors.task import Observation, Task


class LearnerState(NamedTuple):
    """The state of a learner that is used as a `Predictor`: its `own`, and the task it is for."""

    own: PyTree
    task: Task


class Learner(Predictor):
    """A predictor that fits the parameters of the task's model.

    A subclass writes `init(params)`, `params(state)` and `update(state, observation)`. The model
    then does the predicting, risk can be exact, and a swarm can mutate the fit.

    Every learner also answers to the `Predictor` protocol, as `init(key, task)`,
    `predict(state, x)` and `update(state, x, y)`. In that form it checks its settings, takes
    minibatches, and skips rows that are not finite.

    Examples:
        The slope of (3 - θ)² at 0 is -6, so one step of gradient descent reaches 0.25·6.

        >>> import driftswarm as ds
        >>> class Descent(ds.Learner):
        ...     rate: float = ds.number(0.25, above=0)
        ...
        ...     def init(self, params):
        ...         return params
        ...
        ...     def params(self, state):
        ...         return state
        ...
        ...     def update(self, state, observation):
        ...         return state - self.rate * jax.grad(observation.objective)(state)
        >>> learner, x = Descent(), jnp.ones(1)
        >>> state = learner.init(jax.random.key(0), ds.Task(features=1))
        >>> float(learner.predict(learner.update(state, x, 3.0), x))
        1.5
    """

    @abc.abstractmethod
    def init(self, params: PyTree) -> PyTree:
        """Make the state for the first round.

        To be given a random key, the task and its horizon too, override `init_for` as well.
        A caller may also use the `Predictor` form, `init(key, task)`.

        Args:
            params: The model's starting parameters.

        Returns:
            Any pytree of arrays. Every later state must have the same shapes and types.
        """

    @abc.abstractmethod
    def params(self, state: PyTree) -> PyTree:
        """Give the fit for the coming round.

        Args:
            state: The state from `init` or the latest `update`.

        Returns:
            The model's parameters, in the structure of the starting ones.
        """

    @abc.abstractmethod
    def update(self, state: PyTree, observation: Observation) -> PyTree:
        """Learn from one round.

        A caller may also use the `Predictor` form, `update(state, x, y)`, on a state from
        `init(key, task)`.

        Args:
            state: The state before the round.
            observation: The round's `x` and `y`, which are finite, and its `objective(params)`.

        Returns:
            The next state, with the same structure, shapes and types.
        """

    def predict(self, state: LearnerState, x: jax.Array) -> jax.Array:
        """Apply the model to an input, under the current fit. A subclass must not override this.

        Args:
            state: A state from `init(key, task)` or `update(state, x, y)`.
            x: One input, or a minibatch with a row for each input.

        Returns:
            One number for each input.

        Raises:
            StudyError: A setting is out of range, or `x` has the wrong number of features.
        """
        in_range, task = validate(self), _task_of(state)
        return nan_unless(in_range, _predicted(self, state, task.as_input(x)))

    def init_for(self, key: jax.Array, task: Task) -> PyTree:
        """Make the first state from a key and the whole task.

        By default it calls `init(task.params)`.

        Args:
            key: A JAX key for this run.
            task: The number of features, the model, the loss, the starting parameters and the
                horizon.

        Returns:
            The state that `params`, `predicted`, `learn` and `update(state, observation)` take.
        """
        return self.init(task.params)

    def predicted(self, state: PyTree, model: Model, x: PyTree) -> jax.Array:
        """Predict, as a wrapper does. By default it applies the model under `params(state)`.

        Args:
            state: The state from `init_for` or `learn`.
            model: The task's model.
            x: One input, or a minibatch with a row for each input.

        Returns:
            One number for each input.
        """
        return predicted(model, self.params(state), x)

    def learn(self, state: PyTree, observation: Observation) -> PyTree:
        """Learn from one round, as a wrapper does, by way of `update(state, observation)`.

        Args:
            state: The state from `init_for` or an earlier `learn`.
            observation: The round, which may be a minibatch.

        Returns:
            The next state.
        """
        return self.update(state, observation)

    @property
    def has_fit(self) -> bool:
        return type(self).predicted is Learner.predicted

    def check(self, checker: Checker) -> None:
        problem = "overrides predict, but a Learner predicts by its params. Subclass Predictor."
        checker.require(type(self).predict is Learner.predict, "kind", type(self).__name__, problem)

    if not TYPE_CHECKING:  # the two forms share their names, so the arguments tell them apart

        def __getattribute__(self, name: str) -> Any:
            found = super().__getattribute__(name)
            return functools.partial(_FORMS[name], self, found) if name in _FORMS else found


def _init(learner: Learner, own: Callable[..., Any], *given: Any, **named: Any) -> PyTree:
    if len(given) + len(named) < 2:
        return own(*given, **named)
    arguments, checker = dict(zip(("key", "task"), given, strict=False), **named), Checker()
    task, in_range = arguments["task"], validate(learner)
    checker.require(isinstance(task, Task), "task", task, "is not a Task. Use Task(params=...).")
    task = task.with_fields({"params": task.model.as_parameters(task.params)})
    learner.check_task(checker, task)
    state = working_numbers(learner).init_for(arguments["key"], task)
    kept = task.with_fields({"params": (), "environment": None})
    return LearnerState(nan_unless(in_range & checker.in_range, state), kept)


def _update(
    learner: Learner, own: Callable[..., Any], state: PyTree, *given: Any, **named: Any
) -> PyTree:
    if len(given) + len(named) < 2:
        return own(state, *given, **named)
    row, task = dict(zip("xy", given, strict=False), **named), _task_of(state)
    in_range, seen = validate(learner), task.observation(**row)
    return LearnerState(nan_unless(in_range, _learned(learner, state, seen.x, seen.y)), task)


@compiled_if_eager
def _predicted(learner: Learner, state: LearnerState, x: jax.Array) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        mean = working_numbers(learner).predicted(state.own, state.task.model, x)
    return mean if learner.continuous else jumping(type(learner).__name__, mean, state.own)


@compiled_if_eager
def _learned(learner: Learner, state: LearnerState, x: jax.Array, y: jax.Array) -> PyTree:
    seen = Observation(x, y, state.task.model, state.task.loss)
    with jax.default_matmul_precision("highest"):
        return learn_screened(working_numbers(learner), state.own, seen, state.task.clean)


def _task_of(state: PyTree) -> Task:
    if not isinstance(state, LearnerState):
        raise StudyError(
            "predict(state, x) and update(state, x, y) need a state from init(key, task). Inside a "
            "Wrapper, call the inner predictor's predicted and learn instead."
        )
    return state.task


def _on_own_state(_: Learner, own: Callable[..., Any], state: PyTree, *given: Any) -> Any:
    return own(state.own if isinstance(state, LearnerState) else state, *given)


def _reveal(_: Learner, own: Callable[..., Any], state: PyTree, changed: jax.Array) -> PyTree:
    if isinstance(state, LearnerState):
        return state._replace(own=own(state.own, changed))
    return own(state, changed)


_FORMS: dict[str, Callable[..., Any]] = {"init": _init, "update": _update, "reveal": _reveal}
_FORMS |= dict.fromkeys(("params", "predictive_variance", "change_chance"), _on_own_state)


class LinearLearner(Learner):
    """A learner that fits x·θ by squared error, whatever loss it is scored on."""

    @property
    def follows_gradients(self) -> bool:
        return False

    def learn(self, state: PyTree, observation: Observation) -> PyTree:
        x = observation.x
        y = shaped_like(x[..., 0], observation.y, "The learner")
        if x.ndim == 1:
            return self.update(state, observation._replace(y=y))

        def step(state: PyTree, row: tuple[jax.Array, ...]) -> tuple[PyTree, None]:
            seen = Observation(row[0], row[1], observation.model, observation.loss)
            return only_if(row[2], lambda state: self.update(state, seen), state), None

        kept = jnp.ones(len(x), bool) if observation.kept is None else observation.kept
        return scan_rows(step, state, (x, y, kept))[0]

    def check_task(self, checker: Checker, task: Task) -> None:
        name = task.model.kind or type(task.model).__name__
        fix = 'Use "kalman", "filter_swarm" or "optax"; or in your own loop, learner=None.'
        linear = type(task.model).apply is Linear.apply
        checker.require(linear, "kind", self.kind, f"fits only the linear model, not {name}. {fix}")
