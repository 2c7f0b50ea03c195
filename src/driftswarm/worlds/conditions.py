"""Conditions: what may move in an `Environment` besides its truth."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.core import draws
from driftswarm.core.component import PyTree, parts_of
from driftswarm.core.errors import join
from driftswarm.core.validation import Checker
from driftswarm.worlds.drift import Drift
from driftswarm.worlds.laws import StudentT
from driftswarm.worlds.rotation import RotatingDrift

DRIFTS = {
    "input_mean": "input_mean_drift",
    "input_scale": "input_scale_drift",
    "noise_scale": "noise_drift",
}
"""Each condition, and the environment's field that moves it."""


class Condition(NamedTuple):
    """A vector that a `drift` moves from 0. A scale is the exponential of that vector."""

    name: str
    drift: Drift
    size: int

    def init(self, key: jax.Array) -> tuple[PyTree, jax.Array]:
        """The drift's state and the vector, before any round."""
        return self.drift.init_for(self._own(key), jnp.zeros(self.size))

    def advance(
        self, state: tuple[PyTree, jax.Array], key: jax.Array, rounds: jax.Array
    ) -> tuple[tuple[PyTree, jax.Array], jax.Array]:
        """The later state, and a row of the condition for each round."""
        later, path, _ = self.drift.play(state[0], self._own(key), rounds, state[1])
        return (later, path[-1]), jnp.exp(path) if self._is_scale else path

    def check(self, checker: Checker, steps: int) -> None:
        """Refuse a drift that would do nothing, or leave regret with no mean."""
        checker = checker.at(DRIFTS[self.name])
        for path, each in parts_of(self.drift):
            kind = join(path, "kind")
            problem = "would turn a vector that starts at 0. Use another drift."
            checker.require(not isinstance(each, RotatingDrift), kind, each.kind, problem)
            is_tame = not isinstance(each, StudentT) or (not self._is_scale and each.has_variance)
            problem = "has tails so heavy that regret would have no mean. Use another law."
            checker.require(is_tame, kind, each.kind, problem)
        self.drift.check_against(checker, self.size, steps)

    @property
    def _is_scale(self) -> bool:
        return self.name.endswith("scale")

    def _own(self, key: jax.Array) -> jax.Array:
        return draws.split(key, len(DRIFTS))[list(DRIFTS).index(self.name)]


def shifted(inputs: jax.Array, conditions: Mapping[str, jax.Array] | None) -> jax.Array:
    """Rows of centred `inputs`, under the `conditions` of one round, or of a round for each."""
    if conditions and "input_scale" in conditions:
        inputs *= jnp.atleast_2d(conditions["input_scale"])
    if conditions and "input_mean" in conditions:
        inputs += jnp.atleast_2d(conditions["input_mean"])
    return inputs
