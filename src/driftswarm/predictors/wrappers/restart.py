"""A predictor that starts afresh when its losses change."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.hints import scan_rows
from driftswarm.backend.meshes import varying_like
from driftswarm.backend.reductions import sum_last
from driftswarm.backend.shortcuts import if_any
from driftswarm.core.component import PyTree, part
from driftswarm.core.tracing import chosen
from driftswarm.predictors.detectors.adwin import ADWIN
from driftswarm.predictors.detectors.detector import Detector
from driftswarm.predictors.least_squares.erm import ERM
from driftswarm.predictors.player import Player, played_by, player_for
from driftswarm.predictors.task import Observation, Task
from driftswarm.predictors.wrappers.wrapper import Wrapped, Wrapper
from driftswarm.worlds.world import Round

_MOST_BY_ROUND = 6


class Watch(NamedTuple):
    """The detector's state, the inner predictor's first, and the number of restarts."""

    detector: PyTree
    first: PyTree
    restarts: jax.Array


class _Search(NamedTuple):
    """The state after the latest `restart` in a chunk, and the fits, which are right up to it."""

    state: Wrapped
    fits: jax.Array
    restart: jax.Array


class _RestartPlayer(Player):
    """Least squares takes a chunk at once, and again from each alarm with earlier rows at 0.

    Rows of zeros leave empty sums empty. With many features, that beats a solve in every round.
    """

    def fits(self, state: Wrapped, rounds: Round) -> tuple[Wrapped, PyTree]:
        restart, places = self.predictor, jnp.arange(len(rounds.y), dtype=jnp.int32)
        is_large = self.task.centred and rounds.x.shape[1] > _MOST_BY_ROUND
        if not (is_large and self.task.clean and type(restart.learner) is ERM):
            return super().fits(state, rounds)
        # Restarts have no derivative, and a loop of unknown length could not give one.
        restart, task, state, rounds = jax.lax.stop_gradient((restart, self.task, state, rounds))
        player, fresh = player_for(restart.learner, self.key, task), restart.detector.init()

        def play_on(search: _Search) -> _Search:
            x = jnp.where((places >= search.restart)[:, None], rounds.x, 0)
            inner, fits = player.fits(search.state.inner, rounds._replace(x=x))
            fits = jnp.where((places > search.restart)[:, None], fits, search.fits)

            def watch(detector: PyTree, row: Any) -> tuple[PyTree, jax.Array]:
                later, alarm = restart.watched(detector, row[1])
                return chosen(row[0] > search.restart, later, detector), alarm

            losses = task.loss(sum_last(fits * rounds.x), rounds.y)
            own = search.state.own
            detector, alarms = scan_rows(watch, own.detector, (places, losses))
            first = jnp.min(jnp.where(alarms & (places > search.restart), places, len(places)))
            again = Wrapped(own.first, Watch(fresh, own.first, own.restarts + 1))
            done = Wrapped(inner, own._replace(detector=detector))
            return _Search(chosen(first < len(places), again, done), fits, first)

        start = varying_like(_Search(state, jnp.zeros_like(rounds.x), jnp.int32(-1)), rounds)
        end = jax.lax.while_loop(lambda search: search.restart < len(places), play_on, start)
        return end.state, end.fits


@played_by(_RestartPlayer)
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
        detector, alarm = self.watched(watch.detector, loss)
        inner, detector = if_any(
            alarm, (state.inner, detector), lambda: (watch.first, self.detector.init())
        )
        later = Watch(detector, watch.first, watch.restarts + alarm)
        return Wrapped(self.learner.learn(inner, observation), later)

    def watched(self, detector: PyTree, loss: jax.Array) -> tuple[PyTree, jax.Array]:
        """Show the detector one round's loss.

        Args:
            detector: The detector's state.
            loss: The inner predictor's loss.

        Returns:
            The detector's next state, and whether to restart.
        """
        detector, alarm = self.detector.update(detector, loss)
        return detector, alarm | ~jnp.isfinite(loss)

    def restarts(self, state: PyTree) -> jax.Array:
        """Count the restarts so far.

        Args:
            state: The state from `init`, `init_for` or the latest `update`.

        Returns:
            A whole number.
        """
        wrapped = state if isinstance(state, Wrapped) else state.own
        return jnp.asarray(wrapped.own.restarts)
