"""Drift among a few regimes that come back."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.core import draws
from driftswarm.core.component import Scalar, choice, count, number, part
from driftswarm.worlds.drift import Drift, RenewalDrift
from driftswarm.worlds.laws import Gaussian, Law


class Regimes(NamedTuple):
    """The rounds until the next change point, the present regime, and the regimes' centre."""

    countdown: jax.Array
    regime: jax.Array
    centre: jax.Array


class RecurringDrift(Drift, kind="recurring"):
    """A truth that switches among a few fixed regimes, so that old knowledge is useful again.

    Each run draws its regimes once, around the environment's first truth β₀. Regime k is
    β₀ + scale·z_k/√2, so that a switch moves each coefficient with the standard deviation `scale`.
    Change points are timed as in `RenewalDrift`.

    Attributes:
        regimes: How many there are.
        order: Whether a change leads to a "random" other regime, or to the next in a "cycle".
        rate: The mean number of change points per round, from 0 to 1.
        dispersion: How much the segments' lengths vary. 0 is regular.
        scale: The standard deviation of each coefficient's move in a switch.
        law: The shape of the draws z, Gaussian by default.

    Examples:
        Two regimes that take turns every second round:

        >>> import jax
        >>> import driftswarm as ds
        >>> drift = ds.RecurringDrift(regimes=2, rate=0.5, dispersion=0.0)
        >>> world, key = ds.Environment(features=1, drift=drift), jax.random.key(0)
        >>> truth = world.advance(world.init(key), key, jnp.arange(6))[1].truth[:, 0]
        >>> (truth == truth[0]).tolist()
        [True, False, False, True, True, False]
    """

    regimes: int = count(3, at_least=2, at_most=10**4)
    order: str = choice("random", "cycle")
    rate: Scalar = number(0.01, at_least=0, at_most=1, probability=True)
    dispersion: Scalar = number(1.0, at_least=0, at_most=100, probability=True)
    scale: Scalar = number(1.0, at_least=0)
    law: Law = part(Law, Gaussian)

    def init_for(self, key: jax.Array, truth: jax.Array) -> tuple[Regimes, jax.Array]:
        first = jnp.zeros(1, jnp.int32)
        state = Regimes(self._timing.init(key), first[0], truth)
        return state, self._truths(key, truth, first)[0]

    def advance(
        self, state: Regimes, key: jax.Array, rounds: jax.Array, truth: jax.Array
    ) -> tuple[Regimes, jax.Array, jax.Array]:
        countdown, changed = self._timing.changes(state.countdown, key, rounds)
        skipped = draws.words(draws.split(key, 2)[1], rounds, 0)[0] % (self.regimes - 1)
        moves = changed * (1 + (self.order == "random") * skipped.astype(jnp.int32))
        regime = (state.regime + jnp.cumsum(moves, dtype=jnp.int32)) % self.regimes
        path = self._truths(key, state.centre, regime)
        return Regimes(countdown, regime[-1], state.centre), path, changed

    @property
    def variance_per_round(self) -> Scalar:
        return self.rate * self.scale * self.scale

    @property
    def has_variance(self) -> bool | jax.Array:
        return self.law.has_variance

    @property
    def _timing(self) -> RenewalDrift:
        return RenewalDrift(rate=self.rate, dispersion=self.dispersion)

    def _truths(self, key: jax.Array, centre: jax.Array, regime: jax.Array) -> jax.Array:
        words = draws.words(draws.split(key, 1)[0], regime[:, None], jnp.arange(len(centre))[None])
        return centre[None] + self.scale * math.sqrt(0.5) * self.law.sample(words).astype(float)
