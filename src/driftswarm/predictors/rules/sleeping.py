"""Members that are absent in some rounds."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.core.component import PyTree, part
from driftswarm.core.validation import Checker
from driftswarm.models.losses import Loss
from driftswarm.predictors.rules.auto import Auto
from driftswarm.predictors.rules.rule import RoundLoss, Rule, inherited, mean_of_finite, normalise


class SleepingState(NamedTuple):
    """The inner rule's state, and a 1 for each member that was present in the latest round."""

    inner: PyTree
    present: jax.Array


class Sleeping(Rule, kind="sleeping"):
    """Any rule, for members that are absent in some rounds, which they show by predicting NaN.

    The prediction is the weighted mean of those present. An absent member is then treated as if it
    had predicted just that, so it neither gains nor loses. The inner rule's bound on regret then
    holds against each member over the rounds in which it was present. Without this wrapper, a rule
    takes NaN for divergence.

    Its `weights` are those for a round with the same members present as in the latest one.

    Attributes:
        rule: The rule inside, by default `Auto`.

    References:
        Chernov and Vovk (2009), *Prediction with Expert Evaluators' Advice*. The problem is that of
        Freund, Schapire, Singer and Warmuth (1997), *Using and Combining Predictors That
        Specialize*.

    Examples:
        The second member misses a round, and comes back with its weight intact.

        >>> import driftswarm as ds
        >>> rule = ds.Sleeping(rule=ds.Hedge())
        >>> state = rule.update(rule.init(2), jnp.array([1.0, jnp.nan]), jnp.square)
        >>> round(float(rule.predict(state, jnp.array([2.0, 4.0]))), 3)
        3.0
    """

    rule: Rule = part(Rule, Auto)

    @property
    def continuous(self) -> bool:  # type: ignore[override]
        return self.rule.continuous

    @property
    def heavy_tailed_slopes(self) -> bool:  # type: ignore[override]
        return self.rule.heavy_tailed_slopes

    @property
    def follows_gradients(self) -> bool:
        return self.rule.follows_gradients

    def check_loss(self, checker: Checker, loss: Loss) -> None:
        self.rule.check_loss(checker.at("rule"), loss)

    def check(self, checker: Checker) -> None:
        self.rule.check_scored_by_weights(checker.at("rule"))

    def check_scored_by_weights(self, checker: Checker) -> None:
        if type(self).predict is not Sleeping.predict:
            super().check_scored_by_weights(checker)

    def init(self, members: int) -> SleepingState:
        return SleepingState(self.rule.init(members), jnp.ones(members))

    def weights(self, state: SleepingState) -> jax.Array:
        weights = state.present * self.rule.weights(state.inner)
        return normalise(jnp.where(weights.sum() > 0, weights, state.present))

    def predict(self, state: SleepingState, predictions: jax.Array) -> jax.Array:
        weights = self.rule.weights(state.inner)
        weighted, plain = (
            mean_of_finite(w, predictions) for w in (weights, jnp.ones_like(weights))
        )
        return jnp.where(jnp.isnan(weighted), plain, weighted)  # if none of those has any weight

    def update(
        self, state: SleepingState, predictions: jax.Array, loss: RoundLoss
    ) -> SleepingState:
        absent, own = jnp.isnan(predictions), self.predict(state, predictions)
        # If all are absent, all are given the same prediction, which favours none.
        filled = jnp.where(absent, jnp.where(jnp.isnan(own), 0, own)[None], predictions)
        present = jnp.isfinite(predictions).reshape(len(predictions), -1).any(1)
        return SleepingState(self.rule.update(state.inner, filled, loss), present.astype(float))

    def reindexed(self, state: SleepingState, parents: jax.Array) -> SleepingState:
        inner = self.rule.reindexed(state.inner, parents)
        return SleepingState(inner, inherited(state.present, parents))
