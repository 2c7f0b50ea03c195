"""What filters share: they learn any model from its tangent, one number at a time."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from driftswarm.backend.hints import scan_rows
from driftswarm.core.component import PyTree, count
from driftswarm.core.tracing import chosen, only_if
from driftswarm.models.fits import predicted
from driftswarm.models.linear import Linear
from driftswarm.models.model import Model
from driftswarm.predictors.filters.blocks import Blocks
from driftswarm.predictors.filters.linearising import Coordinates, Question, Tangent
from driftswarm.predictors.learner import Learner, LearnerState
from driftswarm.predictors.task import Observation, Task

T = TypeVar("T")


class FilterState(NamedTuple):
    """A filter's own `belief`, and the model that it is about."""

    belief: Any
    coordinates: Coordinates
    is_linear: jax.Array | None
    """Whether every output so far was proportional to the fit. None if that is known."""


class Filter(Learner):
    """A learner that holds a distribution over the leaves that the model's mask picks.

    Attributes:
        block: The most parameters whose covariance is kept together. By default up to 256 are one
            block, and past that blocks narrow so that the cost is at most linear.
    """

    block: int | None = count(None, at_most=2**14)

    @abc.abstractmethod
    def _prior(self, coordinates: Coordinates, start: jax.Array, blocks: Blocks) -> Any:
        """The belief before any round."""

    @abc.abstractmethod
    def _mean(self, belief: Any) -> tuple[jax.Array, jax.Array]:
        """The mean with any padding; and for labels, the factor that moderates its log-odds."""

    @abc.abstractmethod
    def _variance(self, state: FilterState, slopes: jax.Array) -> jax.Array:
        """That of a real target with these `slopes`."""

    @abc.abstractmethod
    def _learned(self, state: FilterState, fit: jax.Array, questions: Question) -> Any:
        """The belief after one row, whose `questions` were linearised at the `fit`."""

    def init(self, params: PyTree) -> FilterState:
        """Make the state for the first round of the linear model. For another, give a task.

        Args:
            params: The starting coefficients.

        Returns:
            The state that `init_for` gives.
        """
        return self._first(Linear(), params, 0)

    def init_for(self, key: jax.Array, task: Task) -> FilterState:
        return (
            self._first(task.model, task.params, task.delay)
            if _is_ours(self)
            else self.init(task.params)
        )

    @property
    def follows_gradients(self) -> bool:
        return False  # of the loss; a simulation sees for itself that it uses the model's

    def working_size(self, parameters: int) -> int:
        """Count the numbers that a round goes over often, so that a study can plan its batches.

        Args:
            parameters: How many parameters it learns.

        Returns:
            By default 0, which leaves the plan as it is for one small matrix.
        """
        return 0

    def params(self, state: FilterState) -> PyTree:
        return state.coordinates.params(self._fit(state))

    def with_params(self, state: T, params: PyTree) -> T:
        """Take new values for the leaves that the mask leaves out, if you train those yourself.

        Args:
            state: The state from `init` or the latest `update`.
            params: All of the model's parameters. Those that the filter learns are ignored.

        Returns:
            The state whose `params` hold these values.

        Raises:
            StudyError: They differ in structure from the starting parameters.
        """
        own: Any = state
        if isinstance(own, LearnerState):
            own = own._replace(own=self.with_params(own.own, params))
        else:
            own = own._replace(coordinates=own.coordinates.around(params))
        return own  # type: ignore[no-any-return]

    def predictive_variance(self, state: FilterState, x: jax.Array) -> jax.Array:
        """Give the variance of the coming round's target, noise included.

        Args:
            state: The state from `init` or the latest `update`.
            x: One input, or a minibatch.

        Returns:
            An array in the shape of the prediction. For a label of chance q it is q·(1 - q).
        """
        coordinates, model = state.coordinates, state.coordinates.model
        x = model.as_input(x, coordinates.size)
        mean = predicted(model, self.params(state), x)
        if coordinates.has_labels:
            return mean * (1 - mean)
        slopes = coordinates.tangent(self._fit(state), x).slopes.reshape(mean.size, -1)
        return jax.vmap(lambda row: self._variance(state, row))(slopes).reshape(mean.shape)

    def update(self, state: FilterState, observation: Observation) -> FilterState:
        coordinates, fit, x = state.coordinates, self._fit(state), observation.x
        tangent = coordinates.tangent(fit, x)
        prediction = jax.eval_shape(lambda: predicted(coordinates.model, self.params(state), x))
        y = coordinates.answers(prediction, observation.y).reshape(tangent.values.shape)
        if state.is_linear is not None:
            state = state._replace(is_linear=state.is_linear & tangent.is_proportional(fit))

        def learned(belief: Any, row: tuple[Tangent, jax.Array]) -> Any:
            return self._learned(state._replace(belief=belief), fit, coordinates.questions(*row))

        if len(y) == 1 and observation.kept is None:
            row = jax.tree.map(lambda each: each[0], (tangent, y))
            return state._replace(belief=learned(state.belief, row))

        def step(belief: Any, row: Any) -> tuple[Any, None]:
            return only_if(row[0], lambda belief: learned(belief, row[1:]), belief), None

        kept = jnp.ones(1, bool) if observation.kept is None else observation.kept.ravel()
        rows = jnp.repeat(kept, len(y) // len(kept)), tangent, y
        return state._replace(belief=scan_rows(step, state.belief, rows)[0])

    def _first(self, model: Model, params: PyTree, delay: int) -> FilterState:
        coordinates, start = Coordinates.of(model, params, delay)
        belief = self._prior(coordinates, start, Blocks.of(len(start), self.block))
        return FilterState(
            belief, coordinates, None if model.linear_in_parameters else jnp.bool(True)
        )

    def _fit(self, state: FilterState) -> jax.Array:
        mean, factor = self._mean(state.belief)
        mean = mean[: state.coordinates.size]
        if not state.coordinates.has_labels:
            return mean
        return mean * jnp.where(state.is_linear is None or state.is_linear, factor, 1)


def in_turn(answered: Callable[[T, Question], T], belief: T, questions: Question) -> T:
    """The `belief` once each of the `questions` that was asked is `answered`."""
    if len(questions.value) == 1:
        return answered(belief, jax.tree.map(lambda each: each[0], questions))

    def step(belief: T, question: Question) -> tuple[T, None]:
        return chosen(question.asked, answered(belief, question), belief), None

    return jax.lax.scan(step, belief, questions)[0]


def _is_ours(learner: Filter) -> bool:
    """A subclass that writes its own `init` must have it called."""
    return type(learner).init is Filter.init
