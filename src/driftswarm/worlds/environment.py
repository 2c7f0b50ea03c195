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
from driftswarm.models.model import MOST_OUTPUTS, Model
from driftswarm.worlds.conditions import DRIFTS, Condition, shifted
from driftswarm.worlds.drift import Drift, PoissonDrift
from driftswarm.worlds.laws import Gaussian, Law, require_variance
from driftswarm.worlds.world import Round, World


class WorldState(NamedTuple):
    """The world between rounds."""

    truth: jax.Array
    drift: PyTree
    conditions: dict[str, PyTree]
    untold: tuple[jax.Array, jax.Array] | None
    """The inputs and targets that are still delayed, the oldest first."""


class WorldKeys(NamedTuple):
    """The world's independent random streams."""

    start: jax.Array
    drift: jax.Array
    inputs: jax.Array
    noise: jax.Array
    evaluation: jax.Array
    conditions: jax.Array
    missing: jax.Array

    @staticmethod
    def of(key: jax.Array) -> "WorldKeys":
        """The streams of the run with this `key`, after those of its predictors and its model."""
        return WorldKeys(*draws.split(key, 2 + len(WorldKeys._fields))[2:])


class Environment(World, kind="simulated"):
    """The built-in world, with Gaussian inputs and a true function whose parameters drift.

    The true parameters β start from N(0, initial_scale²·I) and follow `drift`. Each round draws::

        x ~ N(0, Σ), where Σ_jk = correlation^|j − k|
        y = model(β, x) + noise·ε, where ε comes from noise_law

    A model that gives probabilities draws labels instead: 0 or 1, or one-hot for classes. Since the
    law of the inputs is known, predictors can be scored on their expected loss. To change how the
    data is drawn, give it a `Drift`, `Law` or `Model` of your own, or subclass `World`.

    Any drift can also move the inputs' mean m, the log s of their scale, or the log n of the
    noise's. Each starts at 0. The input is then m + exp(s)·x, and the noise is exp(n) times as
    large. Only the truth's drift makes change points.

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
        input_mean_drift: What moves m, for covariate shift. By default nothing does.
        input_scale_drift: What moves s. By default nothing does.
        noise_drift: What moves n. By default nothing does.
        outlier_rate: If given, the chance that a round's noise is `outlier_scale` times as large.
        outlier_scale: That factor.
        missing_rate: If given, the chance that a round's target is never told. The round is still
            scored, but teaches nothing.
        delay: How many more rounds are predicted before a round's target is told.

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
    input_mean_drift: Drift | None = part(Drift, None)
    input_scale_drift: Drift | None = part(Drift, None)
    noise_drift: Drift | None = part(Drift, None)
    outlier_rate: Scalar | None = number(None, at_least=0, at_most=1, probability=True)
    outlier_scale: Scalar = number(10.0, at_least=0)
    missing_rate: Scalar | None = number(None, at_least=0, at_most=1, probability=True)
    delay: int = count(0, at_least=0, at_most=10**5)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.model.output_shape

    @property
    def conditions(self) -> list[Condition]:
        """Whatever moves besides the truth."""
        return [
            Condition(name, drift, self.features if name.startswith("input") else 1)
            for name, field in DRIFTS.items()
            if (drift := getattr(self, field)) is not None
        ]

    @property
    def has_shift(self) -> bool:
        """Whether the law of the inputs moves."""
        return self.input_mean_drift is not None or self.input_scale_drift is not None

    @property
    def has_uneven_noise(self) -> bool:
        """Whether the noise's size differs between rounds."""
        return self.noise_drift is not None or self.outlier_rate is not None

    @property
    def may_have_labels(self) -> bool:
        return self.model.gives_probabilities

    @property
    def tells_every_target(self) -> bool:
        return not self.delay and self.missing_rate is None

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
        self.check_steps(checker, 1)
        require_variance(checker, "noise_law", self.noise_law)

    def unused(self) -> dict[str, Unused]:
        of_noise = ("noise_law", "noise_drift", "outlier_rate", "outlier_scale")
        found = idle_if_zero(self.noise, "there is no noise", *of_noise)
        if self.outlier_rate is None:
            found["outlier_scale"] = Unused("there is no outlier_rate")
        found |= idle_if_zero(self.features - 1, "there is only one feature", "correlation")
        if self.model.gives_probabilities:
            why = Unused("a truth that gives probabilities draws labels, and adds no noise")
            found |= dict.fromkeys(("noise", *of_noise), why)
        if self.drift.sets_start:
            found["initial_scale"] = Unused("the drift's path sets the first truth")
        return found

    @property
    def drift_variance(self) -> Scalar:
        variance = self.drift.total_variance(self.parameter_count, self.initial_scale)
        has_variance = self.drift.has_variance
        if isinstance(has_variance, jax.Array):
            return jnp.where(has_variance, variance, jnp.inf)
        return variance if has_variance else math.inf

    def check_steps(self, checker: Checker, steps: int) -> None:
        self.drift.check_against(checker.at("drift"), self.parameter_count, steps)
        for condition in self.conditions:
            condition.check(checker, steps)

    def init(self, key: jax.Array) -> WorldState:
        keys = WorldKeys.of(key)
        first = self.initial_scale * self.unit_start(keys.start)
        drift, truth = self.drift.init_for(keys.drift, first)
        conditions = {each.name: each.init(keys.conditions) for each in self.conditions}
        x, y = jnp.zeros((self.delay, self.features)), jnp.zeros((self.delay, *self.output_shape))
        return WorldState(truth, drift, conditions, (x, y + jnp.nan) if self.delay else None)

    def step(self, state: WorldState, key: jax.Array, time: jax.Array) -> tuple[WorldState, Round]:
        state, rounds = self.advance(state, key, jnp.asarray(time, jnp.int32)[None])
        return state, jax.tree.map(lambda leaf: leaf[0], rounds)

    def advance(
        self, state: WorldState, key: jax.Array, rounds: jax.Array
    ) -> tuple[WorldState, Round]:
        keys = WorldKeys.of(key)
        drift, truth, changed = self.drift.play(state.drift, keys.drift, rounds, state.truth)
        moving, conditions = {}, {}
        for each in self.conditions:
            moving[each.name], conditions[each.name] = each.advance(
                state.conditions[each.name], keys.conditions, rounds
            )
        x = shifted(self.inputs(keys.inputs, rounds), conditions)
        clean = jax.vmap(self.model.apply_flat)(truth, x)
        if self.model.gives_probabilities:
            y = _labels(keys.noise, rounds, clean)
        else:
            noise = self.drawn_noise(keys.noise, rounds)
            if (scale := conditions.get("noise_scale")) is not None:
                noise *= scale if self.output_shape else scale[:, 0]
            y = clean + noise
        untold, lesson = self._told(state.untold, keys.missing, rounds, x, y)
        later = WorldState(truth[-1], drift, moving, untold)
        return later, Round(x, y, changed, clean, truth, lesson, conditions or None)

    def _told(
        self, untold: PyTree, key: jax.Array, rounds: jax.Array, x: jax.Array, y: jax.Array
    ) -> tuple[PyTree, PyTree]:
        """What is still delayed after these rounds, and each one's lesson."""
        if self.missing_rate is not None:
            y = jnp.where(self._happens(key, rounds, 0, self.missing_rate), jnp.nan, y)
        if not self.delay:
            return None, None if self.tells_every_target else (x, y)
        queued = [jnp.concatenate(pair) for pair in zip(untold, (x, y), strict=True)]
        return tuple(q[len(x) :] for q in queued), tuple(q[: len(x)] for q in queued)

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
            A draw from `noise_law` for each round and output.
        """
        if not self.output_shape:
            return self.noise_law.sample(draws.words(key, rounds, 0)).astype(float)
        words = draws.words(key, rounds[:, None], jnp.arange(self.output_shape[0])[None])
        return self.noise_law.sample(words).astype(float)

    def drawn_noise(self, key: jax.Array, rounds: jax.Array) -> jax.Array:
        """Draw the noise on some targets, with its outliers, before any `noise_drift` acts.

        Args:
            key: The JAX key of the stream of noise.
            rounds: A vector of the rounds' numbers.

        Returns:
            The noise on each round's target.
        """
        noise = self.noise * self.unit_noise(key, rounds)
        if self.outlier_rate is None:
            return noise
        is_outlier = self._happens(key, rounds, MOST_OUTPUTS, self.outlier_rate)
        return jnp.where(is_outlier, self.outlier_scale * noise, noise)

    def _happens(self, key: jax.Array, rounds: jax.Array, place: int, chance: Scalar) -> jax.Array:
        """A coin for each round, shaped to broadcast against the targets."""
        coins = jnp.less(draws.uniform(draws.words(key, rounds, place)), jnp.float32(chance))
        return coins[:, None] if self.output_shape else coins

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


def _labels(key: jax.Array, rounds: jax.Array, chances: jax.Array) -> jax.Array:
    chances = without_derivative("A number of a world with labels", chances)
    quantile = draws.uniform(draws.words(key, rounds, 0))
    if chances.ndim == 1:
        return (quantile < chances).astype(float)
    passed = quantile[:, None] >= jnp.cumsum(chances[:, :-1], 1)
    one_hot: jax.Array = jax.nn.one_hot(passed.sum(1), chances.shape[1], dtype=float)
    return one_hot
