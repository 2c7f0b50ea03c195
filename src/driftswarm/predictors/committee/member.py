"""What the members of a committee share: how they speak and learn, and their units."""

import dataclasses
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp

from driftswarm.core.component import PyTree, Scalar
from driftswarm.core.tracing import float_limits, safe_divide

Said: TypeAlias = dict[str, jax.Array]
"""A row, and what has been said of it so far, in the user's own units.

A row has `x`, `categories` and `forecasts`; the `last` known target; and its `wait`, which is how
many steps ago that target was.
"""
_ROUNDING_UNITS = 4  # a column that moves by less than so many, or 1e-13 of its size, has not moved


class Brief(NamedTuple):
    """What members are told before the first row."""

    key: Any
    inputs: int
    """How many numbers the models see."""
    categories: int
    forecasts: int
    level: Scalar


class Units(NamedTuple):
    """For each input and then the target: its first value, and the size of its first move."""

    rows: jax.Array
    origin: jax.Array
    step: jax.Array
    """0 until the column has moved."""

    def including(self, row: jax.Array, has_labels: bool) -> "Units":
        """After one more row. Labels keep their own units."""
        origin = jnp.where(self.rows > 0, self.origin, row)
        step = jnp.where(self.step > 0, self.step, jnp.abs(_moves(row, origin)))
        if has_labels:
            origin, step = origin.at[-1].set(0), step.at[-1].set(1)
        return Units(self.rows + 1, origin, step)

    def inputs(self, x: jax.Array) -> jax.Array:
        """Inputs in these units."""
        return safe_divide(_moves(x, self.origin[:-1]), self.step[:-1])

    def target(self, y: jax.Array) -> jax.Array:
        """A target in these units."""
        return safe_divide(_moves(y, self.origin[-1]), self.step[-1])

    def restored(self, predictions: jax.Array) -> jax.Array:
        """Predictions in the target's own units. Before any target they are NaN."""
        return jnp.where(self.rows > 0, self.origin[-1] + self.step[-1] * predictions, jnp.nan)

    def slopes(self, measured: jax.Array) -> jax.Array:
        """Slopes in the user's own units."""
        return safe_divide(self.step[-1] * measured, self.step[:-1])


def _moves(values: jax.Array, origin: jax.Array) -> jax.Array:
    rounding = max(1e-13, _ROUNDING_UNITS * float(float_limits().eps))
    return jnp.where(jnp.abs(values - origin) <= rounding * jnp.abs(origin), 0, values - origin)


class Member(Protocol):
    """One who adds to what is said of a row, and learns once its target is known."""

    def init(self, brief: Brief) -> PyTree:
        """Its state before any row."""

    def says(self, state: PyTree, heard: Said, units: Units) -> Said:
        """What it adds to what it has `heard` from the earlier members."""

    def taught(self, state: PyTree, said: Said, y: jax.Array, units: Units) -> PyTree:
        """Its state after a row's target, given all that was `said` of the row at the time."""


@dataclasses.dataclass(frozen=True)
class Stage:
    """Members that are compiled together. A stage never hears from a later one."""

    members: tuple[Member, ...]
    has_labels: bool
    calls_libraries: bool = False
    """Whether it may call code that XLA does not compile itself, such as LAPACK."""

    def init(self, brief: Brief) -> PyTree:
        """Its units, and each member's state, before any row."""
        zeros = jnp.zeros(brief.inputs + 1)
        return Units(jnp.zeros(()), zeros, zeros), tuple(each.init(brief) for each in self.members)

    def says(self, state: PyTree, heard: Said) -> Said:
        """All that its members add to what it has `heard`."""
        added: Said = {}
        for member, own in zip(self.members, state[1], strict=True):
            added |= member.says(own, heard | added, state[0])
        return added

    def taught(self, state: PyTree, said: Said, y: jax.Array) -> PyTree:
        """Its state after a row's target."""
        units = state[0].including(jnp.append(said["inputs"], y), self.has_labels)
        paired = zip(self.members, state[1], strict=True)
        return units, tuple(member.taught(own, said, y, units) for member, own in paired)
