"""Any optax optimiser as a learner."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from driftswarm.core.component import PyTree, Scalar, number, static
from driftswarm.core.derivatives import has_slope
from driftswarm.core.errors import StudyError, suggest
from driftswarm.core.validation import Checker
from driftswarm.models.losses import Loss
from driftswarm.models.model import Model
from driftswarm.predictors.learner import Learner
from driftswarm.predictors.task import Observation, Task

DEFAULT_LEARNING_RATE = 0.01
_BY_SIGNS = ("lion", "rprop", "sign_sgd", "signum")


class OptaxState(NamedTuple):
    """The parameters, and the optimiser's state."""

    params: PyTree
    optimizer: PyTree


class Optax(Learner, kind="optax"):
    """One step of an optax optimiser per round, on any model and loss.

    The optimiser is given the gradient of the round's loss. With the default, plain SGD, that is::

        θ ← θ - learning_rate·schedule(round)·∇loss(θ)

    A loss or model whose slope is 0 everywhere is refused, since the fit would never move.

    Attributes:
        optimizer: The name of one of optax's that has a learning rate, or a function of that rate,
            such as `optax.adam`. It may instead be a finished transformation, which sets the other
            three itself, so they must then be left unset.
        learning_rate: The optimiser's rate, 0.01 if unset.
        options: Further keywords for the optimiser, such as `{"momentum": 0.9}`.
        schedule: A factor on the rate. It is a function of the round, or a table with the `name`
            and arguments of one of optax's schedules.

    Examples:
        The slope of (3 - θ)² at 0 is -6, so one step reaches 0.25·6.

        >>> import driftswarm as ds
        >>> sgd, x = ds.Optax(optimizer="sgd", learning_rate=0.25), jnp.ones(1)
        >>> state = sgd.init(jax.random.key(0), ds.Task(features=1))
        >>> float(sgd.predict(jax.jit(sgd.update)(state, x, 3.0), x))
        1.5
    """

    optimizer: Any = static("sgd")
    learning_rate: Scalar | None = number(None, at_least=0)
    options: Any = static()
    schedule: Any = static()

    @property
    def continuous(self) -> bool:
        return getattr(self.optimizer, "__name__", self.optimizer) not in _BY_SIGNS

    def check(self, checker: Checker) -> None:
        if isinstance(self.optimizer, optax.GradientTransformation):
            for name in ("learning_rate", "options", "schedule"):
                fix = "Set it inside the optimizer, or pass the optimizer by name."
                value = getattr(self, name)
                checker.require(value is None, name, value, f"would be ignored. {fix}")
        elif not callable(self.optimizer):
            _check_name(checker, "optimizer", self.optimizer, _optimizers())
        if self.schedule is not None and not callable(self.schedule):
            fix = 'Use a table such as {name = "linear_schedule", ...}, or a function.'
            table = isinstance(self.schedule, Mapping)
            checker.require(table, "schedule", self.schedule, f"has the wrong type. {fix}")
            _check_name(checker, "schedule.name", self.schedule.get("name"), _schedules())

    def check_task(self, checker: Checker, task: Task) -> None:
        if task.environment is None:
            return
        try:
            _trial_step.eval_shape(self, task.model, task.loss, task.features)
        except StudyError:
            raise
        except (TypeError, ValueError, AttributeError) as error:
            problem = f"cannot run with its options and schedule: {str(error).splitlines()[0]}."
            fix = "Check them against optax's documentation."
            checker.require(False, "optimizer", self.optimizer, f"{problem} {fix}")

    def init(self, params: PyTree) -> OptaxState:
        return OptaxState(params, self._transformation().init(params))

    def params(self, state: OptaxState) -> PyTree:
        return state.params

    def update(self, state: OptaxState, observation: Observation) -> OptaxState:
        require_slope("optax", observation, state.params)
        value, gradient = jax.value_and_grad(observation.objective)(state.params)
        extras = {"value": value, "grad": gradient, "value_fn": observation.objective}
        steps, optimizer = self._transformation().update(
            gradient, state.optimizer, state.params, **extras
        )
        return OptaxState(optax.apply_updates(state.params, steps), optimizer)

    def _transformation(self) -> optax.GradientTransformationExtraArgs:
        made = self.optimizer
        if not isinstance(made, optax.GradientTransformation):
            factory = made if callable(made) else _optimizers()[made]
            made = factory(self._rate(), **{**_finite_slopes(factory), **(self.options or {})})
        return optax.chain(made)  # which passes on only those extras that it takes

    def _rate(self) -> Any:
        rate = DEFAULT_LEARNING_RATE if self.learning_rate is None else self.learning_rate
        schedule = self.schedule
        if isinstance(schedule, Mapping):
            arguments = {name: _with_whole_keys(value) for name, value in schedule.items()}
            schedule = _schedules()[arguments.pop("name")](**arguments)
        return rate if schedule is None else lambda step: rate * schedule(step)


def require_slope(who: str, observation: Observation, params: PyTree) -> None:
    """Refuse a round whose gradient is 0 everywhere."""
    if not has_slope(observation.objective, params):
        raise StudyError(
            f"{who} would never move: the loss, or the model, is made of steps, so its slope is "
            "0 everywhere. Train on a smooth stand-in, such as the log loss."
        )


def _finite_slopes(factory: Callable[..., Any]) -> dict[str, float]:
    """Adam and its kin take the root of 0 for a unit that is off, and its slope is infinite."""
    option = inspect.signature(factory).parameters.get("eps_root")
    return {"eps_root": 1e-30} if option and option.default == 0 else {}


def _check_name(checker: Checker, field: str, name: Any, known: Mapping[str, Any]) -> None:
    if not (isinstance(name, str) and name in known):
        fix = suggest(name, known)
        checker.require(False, field, name, f"is not one that optax has by name. {fix}")


def _with_whole_keys(value: Any) -> Any:
    """TOML keys are text, but a piecewise schedule's boundaries are round numbers."""
    return {int(key): item for key, item in value.items()} if isinstance(value, Mapping) else value


@functools.partial(jax.jit, static_argnums=3)  # never compiled: jit only remembers the trace
def _trial_step(learner: Optax, model: Model, loss: Loss, features: int) -> PyTree:
    state = learner.init(model.init(jax.random.key(0), features))
    x, y = jnp.ones(features), jnp.ones(model.output_shape)
    return learner.update(state, Observation(x, y, model, loss))


@functools.cache
def _optimizers() -> dict[str, Callable[..., Any]]:
    """A study file can name these and `_schedules` only, so it still cannot run other code."""
    return _defined_in(optax.adam.__module__, lambda parameters: "learning_rate" in parameters[:1])


@functools.cache
def _schedules() -> dict[str, Callable[..., Any]]:
    return _defined_in(optax.linear_schedule.__module__, bool)


def _defined_in(module: str, accepts: Callable[[list[str]], bool]) -> dict[str, Callable[..., Any]]:
    return {
        name: function
        for name, function in inspect.getmembers(optax, inspect.isfunction)
        if function.__module__ == module and accepts(list(inspect.signature(function).parameters))
    }
