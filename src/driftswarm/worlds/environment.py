"""The environment: a drifting truth, and the inputs and targets drawn from it."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.devices import by_device
from driftswarm.backend.sequences import discounted_sums
from driftswarm.backend.shortcuts import if_any, stays_at
from driftswarm.core import draws
from driftswarm.core.component import (
    PyTree,
    Scalar,
    Unused,
    count,
    idle_if_zero,
    number,
    part,
)
from driftswarm.core.derivatives import without_derivative
from driftswarm.core.validation import Checker
from driftswarm.models.linear import Linear
from driftswarm.models.model import Model
from driftswarm.worlds.drift import Drift, PoissonDrift
from driftswarm.worlds.laws import Gaussian, Law, require_variance
from driftswarm.worlds.world import Round, World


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
    evaluation: jax.Array

    @staticmethod
    def of(key: jax.Array) -> "WorldKeys":
        """The streams of the run with this `key`, after those of its predictors and its model."""
        return WorldKeys(*draws.split(key, 2 + len(WorldKeys._fields))[2:])


class Environment(World, kind="simulated"):
    """The built-in world, with Gaussian inputs and a true function whose parameters drift.

    The true parameters β start from N(0, initial_scale²·I) and follow `drift`. Each round draws::

        x ~ N(0, Σ), where Σ_jk = correlation^|j − k|
        y = model(β, x) + noise·ε, where ε comes from noise_law

    A model that gives probabilities draws labels of 0 or 1 instead. Since the law of the inputs is
    known, predictors can be scored on their expected loss. To change how the data is drawn, give
    it a `Drift`, `Law` or `Model` of your own, or subclass `World`.

    Attributes:
        features: The length of an input.
        noise: The standard deviation of the noise on a target.
        initial_scale: The standard deviation of each true parameter at the start.
        correlation: The correlation of neighbouring features, between −1 and 1.
        drift: How the true parameters move, by default a `PoissonDrift`.
        model: The true function, by default `Linear`. Learners may fit another model.
        noise_law: The shape of the noise, Gaussian by default. It must have a finite variance.
        evaluation_inputs: Unless truth and model are both linear, risk is averaged over so many
            inputs, which each run draws once.
        evaluation_stride: The number of rounds that share those inputs out between them, at least
            8 to a round. That is faster and adds no bias, but each round's score is noisier. At 1
            every round uses them all.

    References:
        J. M. D. Kruijssen, "Flawed in Nature, Perfect through Evolution", arXiv 2609.00129.

    Examples:
        With no noise, the target is x·β:

        >>> import jax
        >>> import driftswarm as ds
        >>> world = ds.Environment(features=2, noise=0.0)
        >>> now = world.first_round(jax.random.key(0))
        >>> round(abs(float(now.y - now.x @ now.truth)), 4)
        0.0
        >>> round(world.drift_variance, 6)  # 2 features · rate 0.01 · scale 0.3²
        0.0018
    """

    noise: Scalar = number(0.3, at_least=0)
    initial_scale: Scalar = number(1.0, at_least=0)
    correlation: Scalar = number(0.0, above=-1, below=1)
    drift: Drift = part(Drift, PoissonDrift)
    model: Model = part(Model, Linear)
    noise_law: Law = part(Law, Gaussian)
    evaluation_inputs: int = count(128, at_most=10**6)
    evaluation_stride: int = count(16, at_most=1024)

    @property
    def parameter_count(self) -> int:
        """The number of true parameters."""
        return self.model.parameter_count(self.features)

    def check(self, checker: Checker) -> None:
        for method in ("init", "step", "advance", "inputs", "unit_start", "unit_noise"):
            own = getattr(type(self), method) is getattr(Environment, method)
            problem = (
                "cannot be overridden, because risks are worked out for the data as it is drawn "
                "here. Use a Drift, Law or Model of your own, or subclass World."
            )
            checker.require(own, method, f"{type(self).__name__}.{method}", problem)
        self.model.check_against(checker.at("model"), self.features)
        self.drift.check_against(checker.at("drift"), self.parameter_count, 1)
        require_variance(checker, "noise_law", self.noise_law)

    def unused(self) -> dict[str, Unused]:
        found = idle_if_zero(self.noise, "there is no noise", "noise_law")
        found |= idle_if_zero(self.features - 1, "there is only one feature", "correlation")
        if self.model.gives_probabilities:
            why = Unused("a truth that gives probabilities draws labels, and adds no noise")
            found |= dict.fromkeys(("noise", "noise_law"), why)
        if self.drift.sets_start:
            found["initial_scale"] = Unused("the drift's path sets the first truth")
        return found

    @property
    def drift_variance(self) -> Scalar:
        variance = self.parameter_count * self.drift.known_variance
        has_variance = self.drift.has_variance
        if isinstance(has_variance, jax.Array):
            return jnp.where(has_variance, variance, jnp.inf)
        return variance if has_variance else math.inf

    def check_steps(self, checker: Checker, steps: int) -> None:
        self.drift.check_against(checker.at("drift"), self.parameter_count, steps)

    def init(self, key: jax.Array) -> WorldState:
        keys = WorldKeys.of(key)
        return WorldState(
            self.initial_scale * self.unit_start(keys.start), self.drift.init(keys.drift)
        )

    def step(self, state: WorldState, key: jax.Array, time: jax.Array) -> tuple[WorldState, Round]:
        state, rounds = self.advance(state, key, jnp.asarray(time, jnp.int32)[None])
        return state, jax.tree.map(lambda leaf: leaf[0], rounds)

    def advance(
        self, state: WorldState, key: jax.Array, rounds: jax.Array
    ) -> tuple[WorldState, Round]:
        keys = WorldKeys.of(key)
        drift, truth, changed = self.drift.play(state.drift, keys.drift, rounds, state.truth)
        x = self.inputs(keys.inputs, rounds)
        clean = jax.vmap(self.model.apply_flat)(truth, x)
        if self.model.gives_probabilities:
            chance = without_derivative("A number of a world with labels", clean)
            y = (draws.uniform(draws.words(keys.noise, rounds, 0)) < chance).astype(float)
        else:
            y = clean + self.noise * self.unit_noise(keys.noise, rounds)
        return WorldState(truth[-1], drift), Round(x, y, changed, clean, truth)

    def unit_start(self, key: jax.Array) -> jax.Array:
        """Draw the first true parameters, before they are scaled.

        Args:
            key: The JAX key of the stream of the start.

        Returns:
            A standard normal vector.
        """
        return draws.normal(draws.words(key, 0, jnp.arange(self.parameter_count))).astype(float)

    def unit_noise(self, key: jax.Array, rounds: jax.Array) -> jax.Array:
        """Draw the noise on some targets, before it is scaled.

        Args:
            key: The JAX key of the stream of noise.
            rounds: A vector of the rounds' numbers.

        Returns:
            A draw from `noise_law` for each round.
        """
        return self.noise_law.sample(draws.words(key, rounds, 0)).astype(float)

    def inputs(self, key: jax.Array, rounds: jax.Array) -> jax.Array:
        """Draw inputs from N(0, Σ).

        Args:
            key: The JAX key of the stream of inputs.
            rounds: A vector of the rounds' numbers. An input depends only on its number and `key`.

        Returns:
            An array of shape (rounds, features).
        """
        features = jnp.arange(self.features)[:, None]
        white = draws.normal(draws.words(key, rounds[None], features)).astype(float)

        def correlated(white: jax.Array) -> jax.Array:
            fresh = jnp.sqrt((1 - self.correlation) * (1 + self.correlation))
            innovations = jnp.where(features == 0, 1, fresh) * white
            return discounted_sums(self.correlation, jnp.zeros_like(white[0]), innovations)

        def if_needed(white: jax.Array) -> jax.Array:
            is_white = stays_at(jnp.asarray(self.correlation, float), 0.0)
            return if_any(~is_white, white, correlated, white)

        return by_device(if_needed, correlated, white).T
