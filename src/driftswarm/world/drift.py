"""How the true parameters move."""

import abc

import jax
import jax.numpy as jnp

from driftswarm.core import draws
from driftswarm.core.component import Component, PyTree, Scalar, number
from driftswarm.core.tracing import materialised, scan_rows


class Drift(Component, abc.ABC):
    """The protocol of a drift process. It is asked for several consecutive rounds at a time."""

    def init(self, key: jax.Array) -> PyTree:
        """Whatever the process must remember between calls."""
        return ()

    @abc.abstractmethod
    def advance(
        self, state: PyTree, key: jax.Array, rounds: jax.Array, truth: jax.Array
    ) -> tuple[PyTree, jax.Array, jax.Array]:
        """The next state, then the truth and whether it changed in each of `rounds`.

        `rounds` count from 0, and `truth` is that of the round before them. `key` is the same in
        every call, so draws must depend on the round.
        """

    @property
    @abc.abstractmethod
    def jump_variance(self) -> Scalar:
        """The variance of one coefficient's jump."""

    @property
    @abc.abstractmethod
    def variance_per_round(self) -> Scalar:
        """The variance that one coefficient gains in a round, on average."""


class NoDrift(Drift, kind="none"):
    """The truth never moves."""

    def advance(
        self, state: PyTree, key: jax.Array, rounds: jax.Array, truth: jax.Array
    ) -> tuple[PyTree, jax.Array, jax.Array]:
        return state, jnp.tile(truth, (len(rounds), 1)), jnp.zeros(len(rounds), bool)

    @property
    def jump_variance(self) -> Scalar:
        return 0.0

    @property
    def variance_per_round(self) -> Scalar:
        return 0.0


class PoissonDrift(Drift, kind="poisson"):
    """Each round is a change point with probability `rate`; `rate = 1` is a random walk.

    A jump moves every coefficient by an independent Gaussian of standard deviation `scale`.
    """

    rate: Scalar = number(0.01, at_least=0, at_most=1, probability=True)
    scale: Scalar = number(0.3, at_least=0)

    def advance(
        self, state: PyTree, key: jax.Array, rounds: jax.Array, truth: jax.Array
    ) -> tuple[PyTree, jax.Array, jax.Array]:
        changed = materialised(draws.uniform(draws.words(key, rounds, 0))) < jnp.float32(self.rate)
        jumps = draws.normal(draws.words(key, rounds[:, None], 1 + jnp.arange(len(truth))[None]))
        moves = jnp.where(changed[:, None], self.scale * jumps.astype(float), 0)
        _, path = scan_rows(lambda truth, move: (truth + move,) * 2, truth, moves)
        return state, path, changed

    @property
    def jump_variance(self) -> Scalar:
        return self.scale * self.scale

    @property
    def variance_per_round(self) -> Scalar:
        return self.rate * self.jump_variance
