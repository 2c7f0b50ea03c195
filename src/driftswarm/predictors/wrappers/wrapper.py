"""What every predictor that is built around others shares."""

from typing import NamedTuple

import jax

from driftswarm.core.component import PyTree, direct_parts, is_built_in, part
from driftswarm.core.errors import StudyError
from driftswarm.core.validation import Checker
from driftswarm.models.model import Model
from driftswarm.predictors.learner import Learner
from driftswarm.predictors.least_squares.erm import ERM
from driftswarm.predictors.predictor import Predictor
from driftswarm.predictors.task import Task


class Composite(Learner):
    """A learner whose parts need a key and the task, so that it starts from `init_for`."""

    def init(self, params: PyTree) -> PyTree:
        """Make the state for the first round, with a fixed key and the default model and loss.

        To choose those, call `init(key, task)` instead.

        Args:
            params: The starting parameters of a linear model.

        Returns:
            The state that `init_for` gives.
        """
        return self.init_for(jax.random.key(0), Task(params=params))

    @property
    def follows_gradients(self) -> bool:
        parts = direct_parts(self).values()
        return any(getattr(each, "follows_gradients", False) for each in parts)

    def check(self, checker: Checker) -> None:
        super().check(checker)
        cls, problem = type(self), "overrides init, which is not called. Override init_for."
        checker.require(cls.init is Composite.init, "kind", cls.__name__, problem)
        is_used = self.has_fit or is_built_in(cls.params) or not is_built_in(cls.predicted)
        problem = "overrides params, but what is inside it has none. Override predicted."
        checker.require(is_used, "kind", cls.__name__, problem)


class Wrapped(NamedTuple):
    """The state of a `Wrapper`.

    Attributes:
        inner: The state of the predictor inside, as from its `init_for` or `learn`.
        own: Any pytree that the wrapper keeps for itself. By default it is empty.

    Examples:
        `Frozen` keeps the number of rounds that it will still learn from.

        >>> import driftswarm as ds
        >>> frozen = ds.Frozen(learner=ds.Optax(), rounds=5)
        >>> state = frozen.init_for(jax.random.key(0), ds.Task(features=2))
        >>> state.inner.params.tolist(), int(state.own)
        ([0.0, 0.0], 5)
    """

    inner: PyTree
    own: PyTree = ()


class Wrapper(Composite):
    """A predictor that changes how or when another one, its `learner`, learns.

    A subclass writes `update(state, observation)`, where the state is a `Wrapped`. It teaches the
    inner predictor with `self.learner.learn(state.inner, observation)`. To keep something of its
    own, it extends `init_for`. Predictions, parameters, variances and hindsight all pass through,
    so it works around any predictor, and is scored exactly if that one is.

    Attributes:
        learner: The predictor inside, by default `ERM`.

    Examples:
        One step of SGD at this rate lands on the target, which was clipped from 9 to 1.

        >>> import driftswarm as ds
        >>> class Clipped(ds.Wrapper):
        ...     def update(self, state, observation):
        ...         calm = observation._replace(y=observation.y.clip(-1, 1))
        ...         return state._replace(inner=self.learner.learn(state.inner, calm))
        >>> clipped, x = Clipped(learner=ds.Optax(learning_rate=0.5)), jax.numpy.ones(1)
        >>> state = clipped.init(jax.random.key(0), ds.Task(features=1))
        >>> float(clipped.predict(jax.jit(clipped.update)(state, x, 9.0), x)), clipped.has_fit
        (1.0, True)
    """

    learner: Predictor = part(Predictor, ERM)

    def init_for(self, key: jax.Array, task: Task) -> Wrapped:
        """Make the state for the first round. Extend this to keep something in `own`.

        Args:
            key: A JAX key for this run.
            task: What is to be learned.

        Returns:
            A `Wrapped`, whose `inner` is the inner predictor's first state.
        """
        return Wrapped(self.learner.init_for(key, task))

    def params(self, state: Wrapped) -> PyTree:
        if not self.has_fit:
            raise StudyError(f"This {type(self).__name__} has no parameters to give. Use predict.")
        return self.learner.params(state.inner)  # type: ignore[attr-defined]

    def predicted(self, state: Wrapped, model: Model, x: PyTree) -> jax.Array:
        """Give the inner predictor's prediction. Override this to change it.

        A wrapper that overrides it has no fit, so it is no longer scored exactly.

        Args:
            state: The `Wrapped` from `init_for` or the latest `update`.
            model: The task's model.
            x: One input, or a minibatch with a row for each input.

        Returns:
            One number for each input.
        """
        if self.has_fit:
            return super().predicted(state, model, x)
        return self.learner.predicted(state.inner, model, x)

    def predictive_variance(self, state: Wrapped, x: jax.Array) -> jax.Array | None:
        return self.learner.predictive_variance(state.inner, x)

    def change_chance(self, state: Wrapped) -> jax.Array | None:
        return self.learner.change_chance(state.inner)

    def reveal(self, state: Wrapped, changed: jax.Array) -> Wrapped:
        return state._replace(inner=self.learner.reveal(state.inner, changed))

    @property
    def has_fit(self) -> bool:
        return self.learner.has_fit and type(self).predicted is Wrapper.predicted
