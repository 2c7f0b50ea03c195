"""The bookkeeping that builds a trajectory in memory that does not grow with its length."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.sequences import running_max, running_sums, sums_by_slot
from driftswarm.core.component import PyTree
from driftswarm.core.sums import RunningSum
from driftswarm.simulation.trajectory import AGES

_TOO_OLD = int(AGES[-1]) + 1
_NO_CHANGE_YET = _TOO_OLD + 1
_SLOTS = len(AGES) + 1  # the last is for the rounds before any change point
_SLOT_OF_AGE = np.full(_NO_CHANGE_YET + 1, _SLOTS, np.int32)
_SLOT_OF_AGE[[*AGES, _NO_CHANGE_YET]] = range(_SLOTS)


class Tally(NamedTuple):
    """Running totals over every round, recorded or not."""

    regret: RunningSum
    counts: PyTree
    """How many change points saw each of the predictors' events."""
    age: jax.Array
    age_counts: jax.Array
    age_totals: RunningSum

    @staticmethod
    def empty(predictors: int, events: PyTree) -> "Tally":
        """The totals before any round."""
        return Tally(
            regret=RunningSum.zeros((predictors,)),
            counts=jax.tree.map(lambda _: jnp.int32(0), events),
            age=jnp.int32(_NO_CHANGE_YET),
            age_counts=jnp.zeros(len(AGES), jnp.int32),
            age_totals=RunningSum.zeros((_SLOTS * predictors,)),
        )

    def add(
        self, played: jax.Array, excess: jax.Array, changed: jax.Array, events: PyTree
    ) -> tuple["Tally", jax.Array]:
        """Count those of some consecutive rounds that were `played`; give the regret after each."""
        excess = jnp.where(played[:, None], excess, 0)
        accrued, places = (
            running_sums(self.regret.lost, excess),
            jnp.arange(len(excess), dtype=jnp.int32),
        )
        before = -1 - self.age
        latest = running_max(before, jnp.where(changed, places, before))
        ages = jnp.minimum(
            places - latest, jnp.where(latest < 0, jnp.maximum(self.age, _TOO_OLD), _TOO_OLD)
        )
        slots = jnp.asarray(_SLOT_OF_AGE)[jnp.where(played, ages, _TOO_OLD)]
        by_age = sums_by_slot(slots, excess, _SLOTS)
        tally = Tally(
            regret=self.regret.add(accrued[-1] - self.regret.lost),
            counts=jax.tree.map(
                lambda count, event: count + jnp.sum(played & changed & event, dtype=jnp.int32),
                self.counts,
                events,
            ),
            age=ages[-1],
            age_counts=self.age_counts + sums_by_slot(slots, jnp.ones_like(slots), len(AGES)),
            age_totals=self.age_totals.add(by_age.ravel()),
        )
        return tally, self.regret.total[None] + accrued


@dataclasses.dataclass(frozen=True)
class Thinning:
    """Keeps rounds `every`, 2·`every`, ... and the last of `steps`, `batch` rounds at a time."""

    steps: int
    every: int
    batch: int

    @property
    def length(self) -> int:
        """How many rounds are kept."""
        return -(-self.steps // self.every)

    @property
    def time(self) -> jax.Array:
        """The kept rounds, counted from 1."""
        return self._round_of(jnp.arange(self.length, dtype=jnp.int32))

    def allocate(self, row: PyTree) -> PyTree:
        """Room for the whole run, given the shapes of one `row`."""
        length = self.length + self._slots_per_batch
        return jax.tree.map(lambda leaf: jnp.zeros((length, *leaf.shape), leaf.dtype), row)

    def write(self, kept: PyTree, played: jax.Array, rows: PyTree) -> PyTree:
        """Store the `rows` to keep, from the batch that follows `played` rounds."""
        # A slot whose round is still to come gets a stand-in, which a later batch overwrites.
        first = jnp.where(played < self.steps, played // self.every, self.length)
        slots = first + jnp.arange(self._slots_per_batch, dtype=jnp.int32)
        picks = jnp.minimum(self._round_of(slots) - played, self.batch) - 1
        return jax.tree.map(
            lambda store, leaf: jax.lax.dynamic_update_slice_in_dim(store, leaf[picks], first, 0),
            kept,
            rows,
        )

    def trim(self, kept: PyTree) -> PyTree:
        """`kept` without the spare room at its end."""
        return jax.tree.map(lambda store: store[: self.length], kept)

    @property
    def _slots_per_batch(self) -> int:
        return min(self.batch, (self.batch - 1) // self.every + 2)

    def _round_of(self, slots: jax.Array) -> jax.Array:
        return jnp.minimum(jnp.minimum(slots + 1, self.length) * self.every, self.steps)
