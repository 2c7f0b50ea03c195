"""The linear model, whose excess risk under squared loss is known exactly."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.core.component import Scalar
from driftswarm.core.sums import MOST_UNROLLED, dot_first
from driftswarm.core.tracing import materialised
from driftswarm.models.model import Model, Risk


class Linear(Model, kind="linear"):
    """x·θ with no intercept, starting from θ = 0."""

    def init(self, key: jax.Array, features: int) -> jax.Array:
        return jnp.zeros(features)

    def apply(self, params: jax.Array, x: jax.Array) -> jax.Array:
        return dot_first(params, x)

    def apply_swarm(self, base: jax.Array, offsets: jax.Array, x: jax.Array) -> jax.Array:
        return materialised(self.apply(base, x)) + self.apply(offsets, x[:, None])

    def risk(self, correlation: Scalar) -> Risk:
        return QuadraticRisk(correlation)

    def parameter_count(self, features: int) -> int:
        return features


class QuadraticRisk(NamedTuple):
    """(θ - β)ᵀΣ(θ - β), where Σ_jk = correlation^|j - k|. A profile is the error θ - β."""

    correlation: Scalar

    def profiles(self, base: jax.Array, offsets: jax.Array, truth: jax.Array) -> jax.Array:
        return materialised(base - truth)[:, None] + offsets

    def excess(self, profiles: jax.Array, truth: jax.Array) -> jax.Array:
        # Σ is an AR(1) covariance, so the form is a sum of squares of discounted tail sums of the
        # error: linear in the number of features, and never negative.
        def absorb(
            sums: tuple[jax.Array, jax.Array], error: jax.Array
        ) -> tuple[tuple[jax.Array, jax.Array], None]:
            tail, squares = sums
            return (error + self.correlation * tail, squares + tail * tail), None

        sums = (profiles[-1], jnp.zeros_like(profiles[-1]))
        if len(profiles) <= MOST_UNROLLED:
            for feature in reversed(range(len(profiles) - 1)):
                sums, _ = absorb(sums, profiles[feature])
        else:
            sums, _ = jax.lax.scan(absorb, sums, profiles[:-1], reverse=True, unroll=16)
        tail, squares = sums
        return tail * tail + (1 - self.correlation) * (1 + self.correlation) * squares
