"""The online Newton step."""

import jax
import jax.numpy as jnp

from driftswarm.backend.reductions import dot_first, sum_last
from driftswarm.backend.shortcuts import if_each
from driftswarm.backend.solvers import inverted
from driftswarm.core.component import Scalar, number
from driftswarm.core.tracing import safe_divide
from driftswarm.predictors.convex.convex_learner import ConvexLearner, Objective, projected

_PROJECTION_STEPS = 8


class ONS(ConvexLearner, kind="ons"):
    """The online Newton step, whose regret grows as log T on exp-concave losses.

    It sums the outer products of its gradients g in a matrix A, which starts at `ridge`·I. With Π
    the projection on a ball around the starting parameters, in the norm of A::

        A ← A + ggᵀ
        θ ← Π(θ - learning_rate·A⁻¹g)

    Take α-exp-concave losses with gradients no longer than G, p parameters, and a ball of diameter
    D. With γ = min(1/(4GD), α)/2, a `learning_rate` of 1/γ and a `ridge` of 1/(γD)², its static
    regret is at most 5(1/α + GD)·p·ln T. It forgets nothing, so it follows drift poorly.

    Attributes:
        learning_rate: The factor on the step, which the paper calls 1/γ.
        ridge: The start of A's diagonal, which the paper calls ε.
        radius: How far θ may move from its start.

    References:
        Hazan, Agarwal and Kale (2007), *Logarithmic Regret Algorithms for Online Convex
        Optimization*.

    Examples:
        The slope of (1 - θ)² at 0 is -2, so A is 1 + 4 and the step is 2/5.

        >>> import driftswarm as ds
        >>> ons, x = ds.ONS(learning_rate=1.0, ridge=1.0), jnp.ones(1)
        >>> state = ons.update(ons.init(jax.random.key(0), ds.Task(features=1)), x, 1.0)
        >>> round(float(ons.predict(state, x)), 3)
        0.4
    """

    learning_rate: Scalar = number(20.0, at_least=0)
    ridge: Scalar = number(100.0, above=0)
    radius: Scalar = number(10.0, above=0)

    def first_memory(self, size: int, horizon: int | None) -> jax.Array:
        """A matrix R with RᵀR = A⁻¹, which unlike A⁻¹ itself stays definite in float32."""
        return jnp.eye(size) * self.ridge**-0.5

    def step(
        self, point: jax.Array, memory: jax.Array, objective: Objective
    ) -> tuple[jax.Array, jax.Array]:
        white = sum_last(memory * jax.grad(objective)(point)[None])
        left = 1 / (1 + dot_first(white, white))
        direction = left * dot_first(memory, white[:, None])
        root = memory - white[:, None] * (direction / (1 + jnp.sqrt(left)))[None]
        free = point - self.learning_rate * direction
        is_outside = dot_first(free, free) > self.radius * self.radius
        return if_each(is_outside, free, _nearest, free, root, self.radius), root


def _nearest(point: jax.Array, root: jax.Array, radius: Scalar) -> jax.Array:
    """The projection is (I + λA⁻¹)⁻¹·point, for the λ that puts it on the sphere.

    One over its length is concave in λ, so Newton's method rises to the root from 0 (Moré and
    Sorensen 1983).
    """
    inverse = root.T @ root

    def newton(multiplier: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        shrink, nearest, _sound = inverted(jnp.eye(len(point)) + multiplier * inverse, point)
        squares, slope = nearest @ nearest, (shrink @ nearest) @ (inverse @ nearest)
        beyond = jnp.sqrt(jnp.maximum(squares / (radius * radius), 1)) - 1
        return multiplier + beyond * safe_divide(squares, slope), nearest

    _, tried = jax.lax.scan(newton, jnp.zeros_like(point[0]), length=_PROJECTION_STEPS)
    return projected(tried[-1], radius)
