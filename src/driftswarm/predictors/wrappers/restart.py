"""A predictor that starts afresh when its losses change."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.shortcuts import if_any
from driftswarm.core.component import PyTree, part
from driftswarm.predictors.detectors.adwin import ADWIN
from driftswarm.predictors.detectors.detector import Detector
from driftswarm.predictors.task import Observation, Task
from driftswarm.predictors.wrappers.wrapper import Wrapped, Wrapper


class Watch(NamedTuple):
    """The detector's state, the inner predictor's first, and the number of restarts."""

    detector: PyTree
    first: PyTree
    restarts: jax.Array


class Restart(Wrapper, kind="restart"):
    """A predictor that forgets everything whenever a detector finds a change in its losses.

    In each round the detector is shown the loss of the inner predictor's prediction. On an alarm,
    or a loss that is not finite, both go back to their first states, and the predictor then learns
    from that round. `restarts(state)` counts these.

    Attributes:
        learner: The predictor inside, by default `ERM`.
        detector: What watches the losses, by default `ADWIN`.

    Examples:
        After the target jumps from 0 to 9, the old rounds are dropped.

        >>> import driftswarm as ds
        >>> detector = ds.PageHinkley(min_instances=1)
        >>> restart = ds.Restart(learner=ds.Optax(learning_rate=0.25), detector=detector)
        >>> state = restart.init(jax.random.key(0), ds.Task(features=1))
        >>> state = restart.update(state, jnp.ones((3, 1)), jnp.zeros(3))
        >>> for y in (0.0, 9.0):
        ...     state = restart.update(state, jnp.ones(1), y)
        >>> int(restart.restarts(state))
        1
    """

    detector: Detector = part(Detector, ADWIN)

    @property
    def continuous(self) -> bool:
        return False

    def init_for(self, key: jax.Array, task: Task) -> Wrapped:
        first = self.learner.init_for(key, task)
        return Wrapped(first, Watch(self.detector.init(), first, jnp.int32(0)))

    def update(self, state: Wrapped, observation: Observation) -> Wrapped:
        prediction = self.learner.predicted(state.inner, observation.model, observation.x)
        loss, watch = jax.lax.stop_gradient(observation.loss_of(prediction)), state.own
        detector, alarm = self.detector.update(watch.detector, loss)
        alarm |= ~jnp.isfinite(loss)
        inner, detector = if_any(
            alarm, (state.inner, detector), lambda: (watch.first, self.detector.init())
        )
        later = Watch(detector, watch.first, watch.restarts + alarm)
        return Wrapped(self.learner.learn(inner, observation), later)

    def restarts(self, state: PyTree) -> jax.Array:
        """Count the restarts so far.

        Args:
            state: The state from `init`, `init_for` or the latest `update`.

        Returns:
            A whole number.
        """
        wrapped = state if isinstance(state, Wrapped) else state.own
        return jnp.asarray(wrapped.own.restarts)
