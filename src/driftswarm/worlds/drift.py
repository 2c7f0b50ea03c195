"""How the true parameters move."""

import abc
import math
from typing import Any

import jax
import jax.numpy as jnp

from driftswarm.backend.hints import materialised, scan_rows
from driftswarm.backend.sequences import linear_recurrence, running_sums
from driftswarm.core import draws
from driftswarm.core.component import (
    Component,
    PyTree,
    Scalar,
    Unused,
    idle_if_zero,
    is_built_in,
    number,
    part,
)
from driftswarm.core.validation import Checker
from driftswarm.worlds.laws import Gaussian, Law

_TIMING_DRAWS = 2  # the coordinates of a round that decide whether it is a change point
_NEVER = 2.0**30  # longer than any run


class Drift(Component, abc.ABC):
    """The protocol of a drift process, which moves the true parameters of an `Environment`.

    A subclass writes the pure method `advance`, and `init` if it has to remember something. It
    also gives `variance_per_round` if a mutation's `drift_ratio` should work with it.

    Examples:
        A truth that creeps upwards in every round:

        >>> import jax
        >>> import jax.numpy as jnp
        >>> import driftswarm as ds
        >>> class Ramp(ds.Drift):
        ...     slope: float = ds.number(0.5)
        ...     def advance(self, state, key, rounds, truth):
        ...         moves = jnp.full((len(rounds), len(truth)), self.slope)
        ...         return state, truth[None] + moves.cumsum(0), jnp.ones(len(rounds), bool)
        >>> _, path, _ = Ramp().advance((), jax.random.key(0), jnp.arange(3), jnp.zeros(1))
        >>> path.tolist()
        [[0.5], [1.0], [1.5]]
    """

    def init(self, key: jax.Array) -> PyTree:
        """Make whatever the process must remember between calls.

        Args:
            key: A JAX key, for any draw that is to last for the whole run.

        Returns:
            Any pytree of arrays. By default it is empty.
        """
        return ()

    def init_for(self, key: jax.Array, truth: jax.Array) -> tuple[PyTree, jax.Array]:
        """Start from the environment's first truth. Override this if the state depends on it.

        Args:
            key: As for `init`.
            truth: The true parameters before any round, as a flat vector.

        Returns:
            The first state, by default `init(key)`, and the truth to go on from.
        """
        return self.init(key), truth

    @abc.abstractmethod
    def advance(
        self, state: PyTree, key: jax.Array, rounds: jax.Array, truth: jax.Array
    ) -> tuple[PyTree, jax.Array, jax.Array]:
        """Move the truth through some consecutive rounds.

        Args:
            state: What `init` or the previous call returned.
            key: A key that is fresh in each call, so draw from it as from any JAX key.
            rounds: A vector of the rounds' numbers, which count from 0.
            truth: The true parameters of the round before them, as a flat vector.

        Returns:
            A tuple of the next state, with the structure, shapes and types of `state`; the truth
            in each round, of shape (rounds, parameters); and whether each round is a change point,
            as booleans of shape (rounds,).
        """

    def play(
        self, state: PyTree, key: jax.Array, rounds: jax.Array, truth: jax.Array
    ) -> tuple[PyTree, jax.Array, jax.Array]:
        """Call `advance` so that the draws do not depend on how a run's rounds are grouped.

        Args:
            state: As for `advance`.
            key: The one key of the whole run.
            rounds: As for `advance`.
            truth: As for `advance`.

        Returns:
            What `advance` returns.
        """
        if self._is_built_in:  # whose draws are addressed by round
            return self.advance(state, key, rounds, truth)

        def step(carry: tuple[PyTree, jax.Array], round_: jax.Array) -> tuple[Any, Any]:
            fresh = draws.fresh_key(key, round_)
            state, path, changed = self.advance(carry[0], fresh, round_[None], carry[1])
            return (state, path[0]), (path[0], changed[0])

        (state, _), (path, changed) = jax.lax.scan(step, (state, truth), rounds)
        return state, path, changed

    @property
    def _is_built_in(self) -> bool:
        return all(
            is_built_in(getattr(self, name, self.advance)) for name in ("advance", "changes")
        )

    @property
    def sets_start(self) -> bool:
        """Whether it puts a truth of its own in place of the first."""
        return False

    @property
    def known_variance(self) -> Scalar:
        """`variance_per_round`, or NaN if a subclass has changed the process and not that."""
        methods = ("advance", "changes")
        is_stale = self.outdated("variance_per_round", *methods) and not self._is_built_in
        return math.nan if is_stale else self.variance_per_round

    @property
    def variance_per_round(self) -> Scalar:
        """The variance that a coefficient gains in a round, which `drift_ratio` refers to.

        It is NaN unless a subclass gives it.
        """
        return math.nan

    def total_variance(self, parameters: int, initial_scale: Scalar) -> Scalar:
        """Sum `variance_per_round` over the coefficients. Override this if they differ.

        Args:
            parameters: The number of true parameters.
            initial_scale: The standard deviation of each at the start.

        Returns:
            The mean squared length of one round's move, or NaN if that is not known.
        """
        return parameters * self.known_variance

    @property
    def has_variance(self) -> bool | jax.Array:
        """Whether jumps have a finite variance."""
        return True

    @property
    def gaussian_jump_variance(self) -> Scalar | None:
        """The variance of a coefficient's jump if jumps are independent Gaussians, or else None."""
        return None

    def check_against(self, checker: Checker, parameters: int, steps: int) -> None:
        """Check whatever depends on the number of true parameters, or on a run's length.

        Args:
            checker: Call its `require(condition, name, value, problem)` for each demand.
            parameters: The number of true parameters.
            steps: The number of rounds in the run.
        """


class NoDrift(Drift, kind="none"):
    """A truth that never moves.

    There are no change points, and the rounds are independent and identically distributed. A study
    file calls it "none".

    Examples:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> import driftswarm as ds
        >>> _, path, changed = ds.NoDrift().advance(
        ...     (), jax.random.key(0), jnp.arange(2), jnp.array([1.0, 2.0])
        ... )
        >>> path.tolist(), changed.tolist()
        ([[1.0, 2.0], [1.0, 2.0]], [False, False])
    """

    def advance(
        self, state: PyTree, key: jax.Array, rounds: jax.Array, truth: jax.Array
    ) -> tuple[PyTree, jax.Array, jax.Array]:
        return state, jnp.tile(truth, (len(rounds), 1)), jnp.zeros(len(rounds), bool)

    @property
    def variance_per_round(self) -> Scalar:
        return 0.0

    @property
    def gaussian_jump_variance(self) -> Scalar:
        return 0.0


class Jumps(Drift):
    """At each change point every coefficient moves by an independent draw of size `scale`."""

    scale: Scalar = number(0.3, at_least=0)
    law: Law = part(Law, Gaussian)
    reversion: Scalar | None = number(None, at_least=0, at_most=1)
    share: Scalar | None = number(None, at_least=0, at_most=1, probability=True)

    @abc.abstractmethod
    def changes(self, state: PyTree, key: jax.Array, rounds: jax.Array) -> tuple[PyTree, jax.Array]:
        """Decide which of some consecutive rounds are change points.

        Args:
            state: What `init` or the previous call returned.
            key: The key that `advance` was given.
            rounds: A vector of the rounds' numbers, which count from 0.

        Returns:
            The next state, and a boolean for each round.
        """

    def advance(
        self, state: PyTree, key: jax.Array, rounds: jax.Array, truth: jax.Array
    ) -> tuple[PyTree, jax.Array, jax.Array]:
        state, changed = self.changes(state, key, rounds)
        coordinates = _TIMING_DRAWS + jnp.arange(len(truth))[:, None]
        jumps = self.law.sample(draws.words(key, rounds[None], coordinates)).astype(float)
        is_hit = changed[None]
        if self.share is not None:
            words = draws.words(key, rounds[None], coordinates + len(truth))
            is_hit &= draws.uniform(words) < jnp.float32(self.share)
        moves = materialised(jnp.where(is_hit, self.scale * jumps, 0))
        if self.reversion is None:
            return state, running_sums(truth, moves.T), changed
        kept = jnp.where(is_hit, 1 - jnp.asarray(self.reversion, float), 1)
        return state, linear_recurrence(kept.T, truth, moves.T), changed

    @property
    def is_plain_walk(self) -> bool:
        """Whether every coefficient adds up all its jumps."""
        return self.reversion is None and self.share is None

    @property
    def has_variance(self) -> bool | jax.Array:
        return self.law.has_variance

    @property
    def gaussian_jump_variance(self) -> Scalar | None:
        return (
            self.scale * self.scale if type(self.law) is Gaussian and self.is_plain_walk else None
        )


class RandomJumps(Jumps):
    """Change points that come at a `rate` per round, on average."""

    rate: Scalar = number(0.01, at_least=0, at_most=1, probability=True)

    @property
    def variance_per_round(self) -> Scalar:
        variance = self.rate * self.scale * self.scale * (1 if self.share is None else self.share)
        # A coefficient that has settled also moves by what it loses, which adds r/(2 - r) times.
        return variance if self.reversion is None else 2 * variance / (2 - self.reversion)

    def unused(self) -> dict[str, Unused]:
        rate = self.rate if self._is_built_in else None
        of_jumps = ("scale", "law", "reversion", "share", "dispersion")
        names = [name for name in of_jumps if name in self.specs()]
        return idle_if_zero(rate, "at a rate of 0 nothing jumps", *names)


class PoissonDrift(RandomJumps, kind="poisson"):
    """Jumps that come independently in each round, with a fixed chance.

    This is the default drift. At a change point every coefficient moves by an independent draw z
    from `law`, so `rate = 1` is a random walk::

        β ← β + scale·z   with probability rate

    Attributes:
        scale: The standard deviation of each coefficient's jump, or its scale parameter if the
            law has no variance.
        law: The shape of the jumps, Gaussian by default.
        reversion: If given, the share of its distance from 0 that a coefficient loses as it jumps,
            which keeps the truth bounded. At 1 it is drawn anew.
        share: If given, the chance that a coefficient takes part in a jump. By default all do.
        rate: The chance λ that a round is a change point, from 0 to 1.

    References:
        J. M. D. Kruijssen, "Flawed in Nature, Perfect through Evolution", arXiv 2609.00129.

    Examples:
        Each coefficient gains a variance of rate·scale² in a round:

        >>> import driftswarm as ds
        >>> ds.PoissonDrift(rate=0.25, scale=2.0).variance_per_round
        1.0
    """

    def changes(self, state: PyTree, key: jax.Array, rounds: jax.Array) -> tuple[PyTree, jax.Array]:
        quantile = draws.uniform(draws.words(key, rounds, 0))
        return state, quantile < jnp.float32(self.rate)


class RenewalDrift(RandomJumps, kind="renewal"):
    """Jumps between segments whose lengths are independent, from regular to bursty.

    Segments have whole lengths with mean 1/`rate`. A length is 1 plus a log-normal whose standard
    deviation is `dispersion` times its mean, rounded up or down at random so that the mean is
    kept. At a change point every coefficient moves by `scale` times an independent draw.

    Attributes:
        scale: The standard deviation of each coefficient's jump, or its scale parameter if the
            law has no variance.
        law: The shape of the jumps, Gaussian by default.
        reversion: If given, the share of its distance from 0 that a coefficient loses as it jumps,
            which keeps the truth bounded. At 1 it is drawn anew.
        share: If given, the chance that a coefficient takes part in a jump. By default all do.
        rate: The mean number λ of change points per round, from 0 to 1.
        dispersion: How much the lengths vary. 0 is regular, and above 1 is overdispersed.

    References:
        J. M. D. Kruijssen, "Flawed in Nature, Perfect through Evolution", arXiv 2609.00129.
        It asks only for independent lengths of finite variance. The log-normal is our choice.

    Examples:
        With no dispersion, every third round is a change point:

        >>> import jax
        >>> import jax.numpy as jnp
        >>> import driftswarm as ds
        >>> drift, key = ds.RenewalDrift(rate=1 / 3, dispersion=0.0), jax.random.key(0)
        >>> _, changed = drift.changes(drift.init(key), key, jnp.arange(6))
        >>> changed.astype(int).tolist()
        [0, 0, 1, 0, 0, 1]
    """

    dispersion: Scalar = number(1.0, at_least=0, at_most=100, probability=True)

    def init(self, key: jax.Array) -> jax.Array:
        """Draw the state, which is the number of rounds until the next change point."""
        return self._lengths(key, jnp.zeros(1, jnp.int32))[0]

    def changes(
        self, state: jax.Array, key: jax.Array, rounds: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        def count_down(left: jax.Array, length: jax.Array) -> tuple[jax.Array, jax.Array]:
            return jnp.where(left == 1, length, left - 1), left == 1

        return scan_rows(count_down, state, self._lengths(key, rounds + 1))

    def _lengths(self, key: jax.Array, starts: jax.Array) -> jax.Array:
        mean = 1 / jnp.maximum(jnp.float32(self.rate), 1e-30)
        # 1/rate is meant to be whole when it is within rounding of it.
        mean = jnp.where(jnp.abs(mean - jnp.round(mean)) < 3e-7 * mean, jnp.round(mean), mean)
        spread = jnp.sqrt(jnp.log1p(jnp.float32(self.dispersion) ** 2))
        normal = draws.normal(draws.words(key, starts, 0))
        extra = jnp.minimum((mean - 1) * jnp.exp(spread * (normal - spread / 2)), _NEVER)
        round_up = draws.uniform(draws.words(key, starts, 1)) < extra - jnp.floor(extra)
        return 1 + extra.astype(jnp.int32) + round_up
