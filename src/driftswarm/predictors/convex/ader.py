"""Ader, which is optimal for dynamic regret."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.exponential import exp_minus
from driftswarm.backend.reductions import dot_first, sum_last
from driftswarm.core.component import Scalar, Unused, choice, count, number
from driftswarm.predictors.convex.convex_learner import (
    ConvexLearner,
    Objective,
    losses_and_gradients,
    projected,
)
from driftswarm.predictors.rules.hedge import behind_leader
from driftswarm.predictors.rules.rule import normalise

_USUAL_HORIZON = 10_000


class AderMemory(NamedTuple):
    """A column for each expert, their weights as -log w, and the rounds so far and in all."""

    points: jax.Array
    behind: jax.Array
    round: jax.Array
    horizon: jax.Array


class Ader(ConvexLearner, kind="ader"):
    """Experts that run `OGD` at doubling steps, with exponential weights on their parameters.

    Expert i starts with a weight in proportion to 1/(i(i + 1)). In each round::

        θ = Σ wᵢ·θᵢ
        wᵢ ∝ wᵢ·exp(-meta_rate·loss(θᵢ))
        θᵢ ← Π(θᵢ - 2^(i-1)·learning_rate·∇loss(θᵢ))

    Whatever is left unset takes the paper's value, for T rounds, gradients no longer than G and a
    ball of diameter D. On convex losses its regret against comparators of any path length P is then
    of the order √(T(1 + P)). Those values guard against the worst case, so tuning often gains much.

    Attributes:
        radius: How far θ may move from its start, which is D/2.
        gradient_bound: G, from which the two rates follow if they are unset.
        learning_rate: The first expert's step, by default (D/G)·√(7/(2T)).
        experts: Their number, by default ⌈log₂(1 + 4T/7)/2⌉ + 1.
        meta_rate: How sharply weights follow losses. By default it is √(8/T)/(GD), or half of
            that with `surrogate`.
        anneal: Whether the weights' rate in round t is `meta_rate`/√t. The paper's is constant.
        surrogate: Whether experts and weights see the loss's tangent at θ in place of the loss,
            as in the paper's improved form, which takes only one gradient.
        horizon: T. By default it is the task's, or 10,000 if the task has none.

    References:
        Zhang, Lu and Zhou (2018), *Adaptive Online Learning in Dynamic Environments*.

    Examples:
        The slope of (1 - θ)² at 0 is -2, so the experts reach 0.2 and 0.4. They weigh 3 to 1.

        >>> import driftswarm as ds
        >>> ader, x = ds.Ader(learning_rate=0.1, experts=2), jnp.ones(1)
        >>> state = ader.update(ader.init(jax.random.key(0), ds.Task(features=1)), x, 1.0)
        >>> round(float(ader.predict(state, x)), 3)
        0.25
    """

    radius: Scalar = number(10.0, above=0)
    gradient_bound: Scalar = number(100.0, above=0)
    learning_rate: Scalar | None = number(None, at_least=0)
    experts: int | None = count(None, at_most=64)
    meta_rate: Scalar | None = number(None, at_least=0)
    anneal: bool = choice(False, True)
    surrogate: bool = choice(False, True)
    horizon: int | None = count(None)

    def unused(self) -> dict[str, Unused]:
        if self.learning_rate is None or self.meta_rate is None:
            return {}
        names = ("gradient_bound", "horizon") if self.experts else ("gradient_bound",)
        return dict.fromkeys(names, Unused("all that follows from it is given"))

    def first_memory(self, size: int, horizon: int | None) -> AderMemory:
        horizon = self.horizon or horizon or _USUAL_HORIZON
        experts = self.experts or math.ceil(math.log2(1 + 4 * horizon / 7) / 2) + 1
        rank = np.arange(1, experts + 1)
        behind = jnp.asarray(np.log(rank * (rank + 1) / 2), float)
        return AderMemory(
            jnp.zeros((size, experts)), behind, jnp.int32(1), jnp.asarray(horizon, float)
        )

    def step(
        self, point: jax.Array, memory: AderMemory, objective: Objective
    ) -> tuple[jax.Array, AderMemory]:
        if self.surrogate:
            gradients = jax.grad(objective)(point)[:, None]
            losses = dot_first(gradients, memory.points)
        else:
            losses, gradients = losses_and_gradients(objective, memory.points)
        rates, meta_rate = self._rates(memory)
        behind = behind_leader(memory.behind + meta_rate * losses)
        points = projected(memory.points - rates[None] * gradients, self.radius)
        later = AderMemory(points, behind, memory.round + 1, memory.horizon)
        return sum_last(points * normalise(exp_minus(behind))[None]), later

    def _rates(self, memory: AderMemory) -> tuple[jax.Array, Scalar]:
        diameter, first, meta_rate = 2 * self.radius, self.learning_rate, self.meta_rate
        if first is None:
            first = diameter / self.gradient_bound * jnp.sqrt(3.5 / memory.horizon)
        if meta_rate is None:
            spread = self.gradient_bound * diameter * (2 if self.surrogate else 1)
            meta_rate = jnp.sqrt(8 / memory.horizon) / spread
        annealing = jax.lax.rsqrt(memory.round.astype(float)) if self.anneal else 1
        doublings = jnp.asarray(2.0 ** np.arange(len(memory.behind)), float)
        return first * doublings, meta_rate * annealing
