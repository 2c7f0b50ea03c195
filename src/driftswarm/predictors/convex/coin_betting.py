"""A learner with no learning rate and no bound on its parameters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.reductions import dot_first
from driftswarm.core.component import Scalar, number
from driftswarm.core.tracing import safe_divide, safe_sqrt
from driftswarm.predictors.convex.convex_learner import ConvexLearner, Objective


class Purse(NamedTuple):
    """The summed coins, the wealth, the longest gradient so far, and the coming round."""

    coins: jax.Array
    wealth: jax.Array
    longest: jax.Array
    round: jax.Array


class CoinBetting(ConvexLearner, kind="coin_betting"):
    """Parameter-free learning, by betting on gradients with the Krichevsky–Trofimov estimator.

    It needs no step size, and no bound on the parameters. With θ measured from its start, the coin
    of round t is c = -∇loss(θ)/G, and::

        wealth ← wealth + c·θ
        θ ← wealth·Σc/(t + 1)

    On convex losses with gradients no longer than G, its static regret against any u is at most
    G·(‖u‖·√(T·ln(1 + 24T²‖u‖²/ε²)) + ε), where ε is the first wealth.

    Attributes:
        wealth: The first wealth ε. The bound hardly depends on it, but short runs do.
        gradient_bound: G. If a longer gradient comes, its length takes over, so by default G is
            the longest so far.

    References:
        Orabona and Pál (2016), *Coin Betting and Parameter-Free Online Learning*.

    Examples:
        The first coin is 1, and half of the wealth is bet on it.

        >>> import driftswarm as ds
        >>> bettor, x = ds.CoinBetting(), jnp.ones(1)
        >>> state = bettor.update(bettor.init(jax.random.key(0), ds.Task(features=1)), x, 3.0)
        >>> round(float(bettor.predict(state, x)), 3)
        0.5
    """

    wealth: Scalar = number(1.0, above=0)
    gradient_bound: Scalar = number(0.0, at_least=0)

    def first_memory(self, size: int, horizon: int | None) -> Purse:
        wealth, longest = (jnp.asarray(each, float) for each in (self.wealth, self.gradient_bound))
        return Purse(jnp.zeros(size), wealth, longest, jnp.int32(1))

    def step(
        self, point: jax.Array, memory: Purse, objective: Objective
    ) -> tuple[jax.Array, Purse]:
        gradient = jax.grad(objective)(point)
        longest = jnp.maximum(memory.longest, safe_sqrt(dot_first(gradient, gradient)))
        coin = gradient * safe_divide(-1, longest)
        later = Purse(
            memory.coins + coin, memory.wealth + dot_first(coin, point), longest, memory.round + 1
        )
        return later.coins * (later.wealth / later.round.astype(float)), later
