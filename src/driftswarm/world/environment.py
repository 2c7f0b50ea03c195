"""The environment: a drifting truth, and the inputs and targets drawn from it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.core import draws
from driftswarm.core.component import Component, PyTree, Scalar, count, number, part
from driftswarm.core.sums import sum_last
from driftswarm.world.drift import Drift, PoissonDrift


class Rounds(NamedTuple):
    """What the world does in some rounds, one row for each."""

    truth: jax.Array
    changed: jax.Array
    x: jax.Array
    y: jax.Array


class WorldState(NamedTuple):
    """The world between rounds."""

    truth: jax.Array
    drift: PyTree


class WorldKeys(NamedTuple):
    """The world's independent random streams."""

    start: jax.Array
    drift: jax.Array
    inputs: jax.Array
    noise: jax.Array


class Environment(Component):
    """y = x·β + noise, where x ~ N(0, Σ), Σ_jk = `correlation`^|j - k|, and β follows `drift`.

    `noise` is a standard deviation, and β starts from N(0, `initial_scale`² I).
    """

    features: int = count(4, at_most=4096)
    noise: Scalar = number(0.3, at_least=0)
    initial_scale: Scalar = number(1.0, at_least=0)
    correlation: Scalar = number(0.0, above=-1, below=1)
    drift: Drift = part(Drift, PoissonDrift)

    def init(self, keys: WorldKeys) -> WorldState:
        """The world before its first round."""
        start = draws.normal(draws.words(keys.start, 0, jnp.arange(self.features))).astype(float)
        return WorldState(self.initial_scale * start, self.drift.init(keys.drift))

    def advance(
        self, state: WorldState, keys: WorldKeys, rounds: jax.Array
    ) -> tuple[WorldState, Rounds]:
        """Play the consecutive `rounds`, which count from 0."""
        drift, truth, changed = self.drift.advance(state.drift, keys.drift, rounds, state.truth)
        x = self.inputs(keys.inputs, rounds)
        noise = self.noise * draws.normal(draws.words(keys.noise, rounds, 0)).astype(float)
        return WorldState(truth[-1], drift), Rounds(truth, changed, x, sum_last(x * truth) + noise)

    def inputs(self, key: jax.Array, rounds: jax.Array) -> jax.Array:
        """One input for each of `rounds`."""
        features = jnp.arange(self.features)[:, None]
        white = draws.normal(draws.words(key, rounds[None], features)).astype(float)
        fresh = jnp.sqrt((1 - self.correlation) * (1 + self.correlation))

        def follow(previous: jax.Array, innovation: jax.Array) -> tuple[jax.Array, jax.Array]:
            return self.correlation * previous + fresh * innovation, previous

        _, x = jax.lax.scan(follow, white[0], jnp.roll(white, -1, 0))
        return x.T
