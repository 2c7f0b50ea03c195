"""Projected online gradient descent."""

import jax
import jax.numpy as jnp

from driftswarm.core.component import Scalar, choice, number
from driftswarm.predictors.convex.convex_learner import ConvexLearner, Objective, projected


class OGD(ConvexLearner, kind="ogd"):
    """Projected online gradient descent, within a ball around the starting parameters.

    With Π the projection on the ball, and a step η, each round is::

        θ ← Π(θ - η·∇loss(θ))

    Take convex losses with gradients no longer than G, and a ball of diameter D. At a constant
    step, its regret against any comparators in the ball with path length P is at most
    (7D²/4 + DP)/η + ηG²T/2.

    Attributes:
        learning_rate: The step η.
        radius: How far θ may move from its start.
        anneal: Whether the step in round t is `learning_rate`/√t.

    References:
        Zinkevich (2003), *Online Convex Programming and Generalized Infinitesimal Gradient Ascent*.

    Examples:
        The slope of (3 - θ)² at 0 is -6, so the step reaches 1.5, and the ball ends at 1.

        >>> import driftswarm as ds
        >>> ogd, x = ds.OGD(learning_rate=0.25, radius=1.0), jnp.ones(1)
        >>> state = ogd.update(ogd.init(jax.random.key(0), ds.Task(features=1)), x, 3.0)
        >>> round(float(ogd.predict(state, x)), 3)
        1.0
    """

    learning_rate: Scalar = number(0.01, at_least=0)
    radius: Scalar = number(10.0, above=0)
    anneal: bool = choice(False, True)

    def first_memory(self, size: int, horizon: int | None) -> jax.Array:
        return jnp.ones((), jnp.int32)

    def step(
        self, point: jax.Array, memory: jax.Array, objective: Objective
    ) -> tuple[jax.Array, jax.Array]:
        rate = self.learning_rate * (jax.lax.rsqrt(memory.astype(float)) if self.anneal else 1)
        return projected(point - rate * jax.grad(objective)(point), self.radius), memory + 1
