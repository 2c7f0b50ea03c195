"""Drift whose jumps take time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.sequences import running_sums
from driftswarm.core.component import PyTree, Scalar, count, part
from driftswarm.core.validation import Checker
from driftswarm.worlds.drift import Drift, PoissonDrift


class Transition(NamedTuple):
    """The inner drift's state, and its truths in the latest rounds, the oldest first."""

    inner: PyTree
    targets: jax.Array


class GradualDrift(Drift, kind="gradual"):
    """Another drift, each of whose moves is spread evenly over some rounds.

    The truth is the mean of the inner drift's truths over the latest `rounds` rounds, so a jump
    becomes a straight ramp. A change point is the round in which a ramp begins.

    Attributes:
        drift: The drift to smooth, by default a `PoissonDrift`.
        rounds: The length of a transition. At 1 it is a jump.

    Examples:
        >>> import jax
        >>> import driftswarm as ds
        >>> step = ds.ScheduledDrift(change_points=[2], path=[[0.0], [4.0]])
        >>> world = ds.Environment(features=1, drift=ds.GradualDrift(drift=step, rounds=4))
        >>> key = jax.random.key(0)
        >>> world.advance(world.init(key), key, jnp.arange(6))[1].truth[:, 0].tolist()
        [0.0, 1.0, 2.0, 3.0, 4.0, 4.0]
    """

    drift: Drift = part(Drift, PoissonDrift)
    rounds: int = count(50, at_most=10**5)

    def init_for(self, key: jax.Array, truth: jax.Array) -> tuple[Transition, jax.Array]:
        inner, truth = self.drift.init_for(key, truth)
        return Transition(inner, jnp.tile(truth, (self.rounds, 1))), truth

    def advance(
        self, state: Transition, key: jax.Array, rounds: jax.Array, truth: jax.Array
    ) -> tuple[Transition, jax.Array, jax.Array]:
        latest = state.targets[-1]
        inner, path, changed = self.drift.play(state.inner, key, rounds, latest)
        targets = jnp.concatenate([state.targets, path])
        # Each call finds the mean afresh, so that rounding cannot build up.
        start = latest + (state.targets - latest[None]).mean(0)
        ramps = running_sums(start, (path - targets[: len(path)]) / self.rounds)
        return Transition(inner, targets[len(path) :]), ramps, changed

    def total_variance(self, parameters: int, initial_scale: Scalar) -> Scalar:
        return self.drift.total_variance(parameters, initial_scale)

    @property
    def sets_start(self) -> bool:
        return self.drift.sets_start

    @property
    def has_variance(self) -> bool | jax.Array:
        return self.drift.has_variance

    def check_against(self, checker: Checker, parameters: int, steps: int) -> None:
        self.drift.check_against(checker.at("drift"), parameters, steps)
