"""Adaptive windowing.

The window is only ever added to, since an alarm starts it afresh. So where its buckets end depends
on its width alone, and it is enough to remember the mean up to each such place. A place is kept in
the ring for the largest power of two that divides it, which takes one write in each round.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.shortcuts import if_any
from driftswarm.core.component import Scalar, count, number
from driftswarm.core.sums import RunningSum
from driftswarm.predictors.detectors.detector import Detector

_LEVELS = 30  # enough for the longest run


class Buckets(NamedTuple):
    """The count, mean and summed squared deviations of the values, and their earlier means."""

    width: jax.Array
    mean: RunningSum
    squares: RunningSum
    means: jax.Array


class ADWIN(Detector, kind="adwin"):
    """Adaptive windowing, which raises an alarm if some cut leaves two parts with unlike means.

    It groups the n values so far into buckets whose sizes double with age, and tries a cut between
    buckets. With v the values' variance, and parts of n₀ and n₁ values, the means must differ by::

        √(2·m·v·d) + (2/3)·m·d, where d = ln(2·ln(n)/delta)
        m = 1/(n₀ - min_window_length + 1) + 1/(n₁ - min_window_length + 1)

    The second term is meant for values between 0 and 1. The settings, their defaults and the alarms
    are those of River's `ADWIN`.

    Attributes:
        delta: The significance level. A smaller one gives fewer false alarms.
        clock: It tries the cuts once in so many values.
        max_buckets: How many buckets it keeps of each size.
        min_window_length: The fewest values on either side of a cut.
        grace_period: How many values pass before any alarm.

    References:
        Bifet and Gavaldà (2007), *Learning from Time-Changing Data with Adaptive Windowing*.

    Examples:
        The first test after the change finds it.

        >>> import driftswarm as ds
        >>> values = jnp.repeat(jnp.array([0.0, 5.0]), 100)
        >>> jnp.flatnonzero(ds.ADWIN().alarms(values)).tolist()
        [127]
    """

    delta: Scalar = number(0.002, above=0, below=1)
    clock: int = count(32)
    max_buckets: int = count(5, at_least=2, at_most=64)
    min_window_length: int = count(5)
    grace_period: int = count(10, at_least=0)

    def init(self) -> Buckets:
        empty = RunningSum.zeros(())
        return Buckets(jnp.int32(0), empty, empty, jnp.zeros(_LEVELS * self._ring))

    def update(self, state: Buckets, value: jax.Array) -> tuple[Buckets, jax.Array]:
        width, apart = state.width + 1, value - state.mean.total
        mean = state.mean.add(apart / width.astype(float))
        means = state.means.at[self._slot(width)].set(mean.total, mode="promise_in_bounds")
        later = Buckets(width, mean, state.squares.add(apart * (value - mean.total)), means)
        is_due = (width % self.clock == 0) & (width > self.grace_period)
        return later, if_any(is_due, jnp.zeros_like(is_due), self._has_cut, later)

    @property
    def _ring(self) -> int:
        return self.max_buckets + 2

    def _slot(self, place: jax.Array) -> jax.Array:
        level = jax.lax.population_count((place & -place) - 1)
        return level * self._ring + (place >> (level + 1)) % self._ring

    def _has_cut(self, window: Buckets) -> jax.Array:
        most, shortest = self.max_buckets, self.min_window_length
        level = jnp.arange(_LEVELS, dtype=jnp.int32)[:, None]

        def formed(level: jax.Array) -> jax.Array:
            """How many buckets of this level there have been. Two merge once there are too many."""
            return jnp.maximum(((window.width + most - 1) >> level) - (most - 1), 0)

        bucket = 2 * formed(level + 1) + jnp.arange(1, most + 1, dtype=jnp.int32)[None]
        before = jnp.where(bucket <= formed(level), bucket << level, 0)
        after = window.width - before
        is_cut = (before >= shortest) & (after >= shortest)
        width, before = window.width.astype(float), jnp.maximum(before, 1)
        # The older part's distance from the whole mean fixes that from the newer part's mean.
        gap = jnp.abs(window.means[self._slot(before)] - window.mean.total)
        gap *= width / jnp.maximum(after, 1).astype(float)
        spans = (jnp.maximum(part - shortest + 1, 1).astype(float) for part in (before, after))
        doubt = jnp.log(2 * jnp.log(width) / self.delta) * sum(1 / span for span in spans)
        needed = jnp.sqrt(2 * doubt * window.squares.total / width) + 2 / 3 * doubt
        return jnp.any(is_cut & (gap > needed))
