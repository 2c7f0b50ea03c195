"""The Page–Hinkley test."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.core.component import Scalar, choice, count, number
from driftswarm.core.sums import RunningSum
from driftswarm.core.tracing import float_limits
from driftswarm.predictors.detectors.detector import Detector

_SIGNS = {"both": (1, -1), "up": (1,), "down": (-1,)}


class PageHinkleyState(NamedTuple):
    """The count and mean of the values; and for each direction, a sum and its least so far."""

    seen: jax.Array
    mean: RunningSum
    sums: jax.Array
    least: jax.Array


class PageHinkley(Detector, kind="page_hinkley"):
    """The Page–Hinkley test, which adds up how far values lie from their mean so far.

    It raises an alarm once this sum has risen from its least by more than `threshold`. The test for
    a fall mirrors it::

        sum ← alpha·sum + value - mean - delta

    The settings, their defaults and the alarms are those of River's `PageHinkley`.

    Attributes:
        min_instances: How many values it sees before any alarm.
        delta: The size of change that is tolerated.
        threshold: How much evidence raises an alarm, in the units of the values.
        alpha: The factor on the sum in each round.
        mode: Whether it looks for a rise, "up", a fall, "down", or "both".

    References:
        Page (1954), *Continuous Inspection Schemes*; Hinkley (1971), *Inference about the
        Change-Point from Cumulative Sum Tests*.

    Examples:
        >>> import driftswarm as ds
        >>> values = jnp.repeat(jnp.array([0.0, 20.0]), 100)
        >>> jnp.flatnonzero(ds.PageHinkley().alarms(values)).tolist()
        [102]
    """

    min_instances: int = count(30)
    delta: Scalar = number(0.005, at_least=0)
    threshold: Scalar = number(50.0, at_least=0)
    alpha: Scalar = number(0.9999, at_least=0, at_most=1)
    mode: str = choice(*_SIGNS)

    def init(self) -> PageHinkleyState:
        sums = jnp.zeros(len(_SIGNS[self.mode]))
        return PageHinkleyState(jnp.int32(0), RunningSum.zeros(()), sums, sums + float_limits().max)

    def update(
        self, state: PageHinkleyState, value: jax.Array
    ) -> tuple[PageHinkleyState, jax.Array]:
        seen = state.seen + 1
        mean = state.mean.add((value - state.mean.total) / seen.astype(float))
        apart = jnp.asarray(_SIGNS[self.mode], float) * (value - mean.total)
        sums = self.alpha * state.sums + apart - self.delta
        least = jnp.minimum(state.least, sums)
        alarm = (seen >= self.min_instances) & jnp.any(sums - least > self.threshold)
        return PageHinkleyState(seen, mean, sums, least), alarm
