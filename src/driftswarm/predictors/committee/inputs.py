"""What the models see: the features, the latest target, and an effect for each category.

A category enters as its effect on the target, and not as a column of its own. So the models keep
their size however many categories arrive, and no prediction depends on those still to come.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.core.tracing import chosen
from driftswarm.predictors.committee.member import Brief, Said, Units

MOST_CATEGORIES = 1024
MEMORIES = (0.99, 0.8)
"""Each category has a lasting effect and a recent one, which discount its rows by these factors."""
_PRIOR_ROWS, _LEAST_CURVATURE = 0.25, 0.05


class Effects(NamedTuple):
    """Discounted means of what the other inputs left unexplained."""

    sums: jax.Array
    """As (column, category, memory, 2): the weighted sum, and then the weight."""
    usual: jax.Array
    """The mean effect over recent rows, which an intercept has taken up."""
    lowest: jax.Array
    highest: jax.Array


@dataclasses.dataclass(frozen=True)
class Inputs:
    """It says the `inputs`. It learns effects by backfitting to the filter swarm's errors."""

    has_latest: bool
    has_labels: bool

    def init(self, brief: Brief) -> Effects | None:
        if not brief.categories:
            return None
        sums = jnp.zeros((brief.categories, MOST_CATEGORIES, len(MEMORIES), 2))
        return Effects(sums, sums[:, 0, :, 0], *jnp.array([jnp.inf, -jnp.inf], float))

    def says(self, state: Effects | None, heard: Said, units: Units) -> Said:
        parts = [heard["x"], *[heard["last"][None]] * self.has_latest]
        if state is not None:
            own = state.sums.at[_places(heard)].get(mode="fill", fill_value=0)
            parts.append(jnp.ravel(own[..., 0] / (own[..., 1] + _PRIOR_ROWS)))
        inputs = jnp.concatenate(parts)
        # With no features, one that never moves leaves the intercept alone.
        return {"inputs": inputs if len(inputs) else jnp.zeros(1)}

    def taught(
        self, state: Effects | None, said: Said, y: jax.Array, units: Units
    ) -> Effects | None:
        if state is None:
            return None
        effects, slopes = (
            said[name][-state.usual.size :].reshape(state.usual.shape)
            for name in ("inputs", "slopes")
        )
        guess, places = said["swarm_views"][0], _places(said)
        lowest, highest = jnp.minimum(state.lowest, y), jnp.maximum(state.highest, y)
        # For labels this is a step of Newton's method on the log-odds.
        weight = jnp.maximum(guess * (1 - guess), _LEAST_CURVATURE) if self.has_labels else 1.0
        left = (y - guess) / weight + jnp.sum(slopes * (effects - state.usual), 1)
        left = left if self.has_labels else left.clip(lowest - highest, highest - lowest)
        own = state.sums.at[places].get(mode="fill", fill_value=0)
        terms = weight * jnp.stack([left, jnp.ones_like(left)], 1)[:, None]
        own = chosen(jnp.isfinite(guess), jnp.array(MEMORIES)[None, :, None] * own + terms, own)
        usual = state.usual + (effects - state.usual) * jnp.maximum(1 / units.rows, 1 - MEMORIES[0])
        return Effects(state.sums.at[places].set(own, mode="drop"), usual, lowest, highest)


def _places(row: Said) -> tuple[jax.Array, jax.Array]:
    """A code that is out of range has no effect, and learns none."""
    codes = row["categories"]
    codes = jnp.where((codes >= 0) & (codes < MOST_CATEGORIES), codes, MOST_CATEGORIES)
    return jnp.arange(len(codes)), codes.astype(jnp.int32)
