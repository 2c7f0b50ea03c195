"""A predictor that sees its inputs and targets in standard units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.hints import batch_max
from driftswarm.core.component import PyTree
from driftswarm.core.tracing import chosen, only_if, safe_divide
from driftswarm.core.validation import Checker
from driftswarm.models.linear import Linear
from driftswarm.models.model import Model
from driftswarm.predictors.scaling import Scaling
from driftswarm.predictors.task import Observation, Task
from driftswarm.predictors.wrappers.wrapper import Wrapped, Wrapper

_SETTLING_ROWS = 32
_SLACK, _TARGET_SLACK = 2.0, 10.0  # a step size has to suit the features, but hardly the target
_LARGEST_INPUT = 10.0


class Frame(NamedTuple):
    """The running moments of the features and then the target, and the units that are in use."""

    moments: Scaling
    centre: jax.Array
    gains: jax.Array
    intercept: jax.Array
    """A 1 to put before the features, or nothing."""
    has_labels: jax.Array

    def including(self, row: jax.Array) -> "Frame":
        """After one more row. Once settled, a unit stays put while it is nearly right.

        Were it to follow every wobble of the moments, a law that stands still would seem to move.
        But a linear law holds about the running means exactly, so there the centre follows them.
        """
        moments = self.moments.including(row)
        is_settled = (self.gains > 0) & (moments.rows > _SETTLING_ROWS)
        slack = jnp.full_like(row, _SLACK).at[-1].set(_TARGET_SLACK)
        gains = jnp.clip(self.gains, moments.gains / slack, moments.gains * slack)
        room = is_settled * safe_divide(1, gains) * (self.has_labels | (not len(self.intercept)))
        centre = jnp.clip(self.centre, moments.mean - room, moments.mean + room)
        gains = jnp.where(is_settled, gains, moments.gains)
        return self._replace(moments=moments, centre=centre, gains=gains)

    def input(self, x: jax.Array) -> jax.Array:
        """One input in standard units."""
        return jnp.append(self.intercept, (x - self.centre[:-1]) * self.gains[:-1])

    @property
    def of_target(self) -> tuple[jax.Array, jax.Array]:
        """The target's origin and unit."""
        origin, unit = self.centre[-1], safe_divide(1, self.gains[-1])
        return jnp.where(self.has_labels, 0, origin), jnp.where(self.has_labels, 1, unit)


class Kept(NamedTuple):
    """The frame; and the first rows and first state, to teach those again once it has settled."""

    frame: Frame
    first_rows: jax.Array
    first_state: PyTree


class Standardised(Wrapper, kind="standardised"):
    """A predictor that sees features and targets centred and scaled by the rounds so far.

    Each column becomes z = (value - mean)/spread, and predictions and variances are mapped back to
    the target's units. Labels are left as they are. A learner of the linear or logistic model also
    gains an intercept, as a first feature of 1.

    The spread is about the standard deviation. The units settle after 32 rows, which the inner
    predictor is then taught afresh, and from then on they stay put while they are nearly right.
    A wild value is capped before it enters the moments, and a row with a feature beyond ±10 counts
    for less in a linear fit. The task must give the number of features, and a predictor with
    hindsight is refused.

    Attributes:
        learner: The predictor inside, by default `ERM`.

    Examples:
        Thanks to the intercept, two rows are enough to find the line y = x/10 + 5.

        >>> import driftswarm as ds
        >>> scaled = ds.Standardised(learner=ds.ERM(ridge=0.0))
        >>> @jax.jit
        ... def after(x, y):
        ...     state = scaled.init(jax.random.key(0), ds.Task(features=1))
        ...     return scaled.predict(scaled.update(state, x, y), jnp.array([500.0]))
        >>> round(float(after(jnp.array([[100.0], [300.0]]), jnp.array([15.0, 35.0]))), 2)
        55.0
    """

    def init_for(self, key: jax.Array, task: Task) -> Wrapped:
        columns, inner = (task.features or 0) + 1, self._inner_task(task)
        intercept = jnp.ones((inner.features or 0) - (task.features or 0))
        inner = inner.with_fields({"params": None}) if len(intercept) else inner
        state = self.learner.init_for(key, inner)
        zeros, has_labels = jnp.zeros(columns), jnp.asarray(task.model.gives_probabilities)
        frame = Frame(Scaling.empty(columns), zeros, zeros, intercept, has_labels)
        return Wrapped(state, Kept(frame, jnp.zeros((_SETTLING_ROWS, columns)), state))

    def predicted(self, state: Wrapped, model: Model, x: PyTree) -> jax.Array:
        frame: Frame = state.own.frame
        z, (origin, unit) = jnp.vectorize(frame.input, signature="(p)->(q)")(x), frame.of_target
        return origin + unit * self.learner.predicted(state.inner, model, z)

    def predictive_variance(self, state: Wrapped, x: jax.Array) -> jax.Array | None:
        frame: Frame = state.own.frame
        variance = self.learner.predictive_variance(state.inner, frame.input(x))
        return None if variance is None else variance * frame.of_target[1] ** 2

    def update(self, state: Wrapped, observation: Observation) -> Wrapped:
        kept: Kept = state.own
        rows = jnp.column_stack([jnp.atleast_2d(observation.x), jnp.ravel(observation.y)])
        frame, _ = jax.lax.scan(lambda frame, row: (frame.including(row), None), kept.frame, rows)

        def teach(inner: PyTree, rows: jax.Array) -> tuple[PyTree, None]:
            z, (origin, unit) = jax.vmap(frame.input)(rows[:, :-1]), frame.of_target
            y = safe_divide(rows[:, -1] - origin, unit)
            if len(frame.intercept) and isinstance(observation.model, Linear):
                shrink = _LARGEST_INPUT / jnp.maximum(jnp.abs(z).max(1), _LARGEST_INPUT)
                z, y = z * shrink[:, None], y * shrink
            z, y = z.reshape(*observation.x.shape[:-1], -1), y.reshape(jnp.shape(observation.y))
            return self.learner.learn(inner, observation._replace(x=z, y=y)), None

        inner, first_rows = teach(state.inner, rows)[0], kept.first_rows
        if observation.x.ndim == 1:  # minibatches settle the units at once
            first_rows = first_rows.at[kept.frame.moments.rows.astype(int)].set(
                rows[0], mode="drop"
            )
            settles = frame.moments.rows == _SETTLING_ROWS

            def afresh(inner: PyTree) -> PyTree:
                again, _ = jax.lax.scan(teach, kept.first_state, first_rows[:, None])
                return chosen(settles, again, inner)

            inner = only_if(batch_max(settles), afresh, inner)
        return Wrapped(inner, Kept(frame, first_rows, kept.first_state))

    def check_task(self, checker: Checker, task: Task) -> None:
        problem = "cannot be standardised: the number of features is unknown. Give it in the task."
        checker.require(task.features, "learner", self.learner.kind, problem)
        problem = "cannot be standardised for several outputs or classes. Use it as it is."
        checker.require(not task.model.output_shape, "learner", self.learner.kind, problem)
        problem = "uses hindsight in the world's own units. Use a deployable predictor."
        checker.require(not self.hindsight, "learner", self.learner.kind, problem)
        super().check_task(checker, self._inner_task(task))

    def _inner_task(self, task: Task) -> Task:
        if task.has_coefficients and self.learner.has_fit:
            task = task.with_fields({"features": (task.features or 0) + 1, "params": ()})
        return task.with_fields({"clean": True, "centred": True})
