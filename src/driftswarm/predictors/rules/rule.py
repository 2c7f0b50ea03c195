"""The protocol of a synthesis rule."""

import abc
from collections.abc import Callable
from typing import ClassVar, TypeAlias

import jax
import jax.numpy as jnp

from driftswarm.backend.hints import materialised
from driftswarm.backend.reductions import min_last, sum_last
from driftswarm.core.component import Component, PyTree, choice, is_built_in
from driftswarm.core.derivatives import has_slope
from driftswarm.core.tracing import safe_divide
from driftswarm.core.validation import Checker
from driftswarm.models.losses import Loss

RoundLoss: TypeAlias = Callable[[jax.Array], jax.Array]
"""The loss of a prediction against this round's target."""


class Rule(Component, abc.ABC):
    """The protocol of a synthesis rule, which weights members by their past predictions.

    A subclass writes three pure methods: `init`, `weights` and `update`. The combined prediction is
    Σ wᵢ·predictionᵢ. Weights start uniform and always sum to 1. A member whose loss is not finite
    gets weight 0, unless that is true of all of them.

    Examples:
        This one weights by 1/(1 + latest loss). Losses of 0 and 4 give weights of 5/6 and 1/6.

        >>> import driftswarm as ds
        >>> class Inverse(ds.Rule):
        ...     def init(self, members):
        ...         return jnp.ones(members)
        ...
        ...     def weights(self, state):
        ...         return state / state.sum()
        ...
        ...     def update(self, state, predictions, loss):
        ...         scores = jnp.nan_to_num(1 / (1 + jax.vmap(loss)(predictions)))
        ...         return jnp.where(scores.any(), scores, 1.0)
        >>> rule = Inverse()
        >>> state = rule.update(rule.init(2), jnp.array([0.0, 2.0]), jnp.square)
        >>> round(float(jax.jit(rule.predict)(state, jnp.array([6.0, 12.0]))), 3)
        7.0
    """

    continuous: ClassVar[bool] = True
    """False if weights move in jumps as losses change."""
    heavy_tailed_slopes: ClassVar[bool] = False
    """True if derivatives along runs, though right, have no mean."""

    @property
    def follows_gradients(self) -> bool:
        """Whether it uses the slope of the loss."""
        return False

    def check_loss(self, checker: Checker, loss: Loss) -> None:
        """Refuse a loss that this rule could learn nothing from. By default, none is refused.

        Args:
            checker: Knows this rule's path in the study. To refuse, call
                `checker.require(condition, field, value, problem)`.
            loss: The task's loss.
        """

    def check_scored_by_weights(self, checker: Checker) -> None:
        """Refuse a rule with its own `predict`, where only its weights would be used.

        Args:
            checker: Knows this rule's path in the study.

        Raises:
            StudyError: The rule overrides `predict`.
        """
        problem = "overrides predict, which only an Ensemble calls. Express it by weights."
        checker.require(type(self).predict is Rule.predict, "kind", type(self).__name__, problem)

    @abc.abstractmethod
    def init(self, members: int) -> PyTree:
        """Make the state for the first round.

        Args:
            members: How many members there are, as a Python integer. A swarm's base counts as one.

        Returns:
            Any pytree of arrays, whose weights are uniform.
        """

    @abc.abstractmethod
    def weights(self, state: PyTree) -> jax.Array:
        """Give the weight of each member in the coming round.

        Args:
            state: The state from `init` or the latest `update`.

        Returns:
            A vector with an entry for each member, which sums to 1.
        """

    @abc.abstractmethod
    def update(self, state: PyTree, predictions: jax.Array, loss: RoundLoss) -> PyTree:
        """Learn from one round.

        Args:
            state: The state before the round.
            predictions: What the members predicted, with members on the first axis. The shape is
                `(members,)` for one input, and `(members, rows)` for a minibatch.
            loss: A function from one member's prediction, or a combination, to its mean loss in
                this round. `jax.vmap(loss)(predictions)` gives every member's.

        Returns:
            The next state, with the same structure, shapes and types.
        """

    def reindexed(self, state: PyTree, parents: jax.Array) -> PyTree:
        """Follow selection, which has replaced each member by a copy of its parent.

        By default, every array whose last axis has an entry for each member is reindexed.

        Args:
            state: The state before selection.
            parents: A vector of integers. Member i is now a copy of member `parents[i]`.

        Returns:
            The state in which each member has its parent's record.
        """
        return jax.tree.map(
            lambda leaf: inherited(leaf, parents) if leaf.shape[-1:] == parents.shape else leaf,
            state,
        )

    def predict(self, state: PyTree, predictions: jax.Array) -> jax.Array:
        """Combine the members' predictions.

        A rule that overrides this is refused wherever only its weights would be used, as in a
        simulation or a `Bank`. An `Ensemble` accepts it.

        Args:
            state: The state from `init` or the latest `update`.
            predictions: What the members predict, with members on the first axis.

        Returns:
            The weighted mean of those that are finite, or NaN if none of those has any weight.
        """
        return mean_of_finite(self.weights(state), predictions)


class LossRule(Rule):
    """A rule that judges members by their losses, or with `gradient_trick` by a linear stand-in.

    The stand-in is the loss's slope at the combined prediction, times a member's distance from it.
    For a convex loss the rule then competes with the best fixed *mixture* of members.
    """

    gradient_trick: bool = choice(False, True)

    @property
    def follows_gradients(self) -> bool:
        return self.gradient_trick

    def check_loss(self, checker: Checker, loss: Loss) -> None:
        if self.gradient_trick and loss.elementwise and not is_built_in(type(loss)):
            sloped = has_slope(lambda prediction: loss(prediction, jnp.zeros(())), 0.0)
            problem = "needs a slope, and the loss is made of steps. Turn it off."
            checker.require(sloped, "gradient_trick", True, problem)

    def losses(self, state: PyTree, predictions: jax.Array, loss: RoundLoss) -> jax.Array:
        """Judge each member in one round.

        Args:
            state: The state before the round.
            predictions: What the members predicted, with members on the first axis.
            loss: A function from one prediction to its mean loss in this round.

        Returns:
            Each member's loss, or with `gradient_trick` its linear stand-in. It is not finite for
            a member that has diverged.
        """
        losses = jax.vmap(loss)(predictions)
        if not self.gradient_trick:
            return losses
        sound = jnp.isfinite(losses)
        mask = jnp.expand_dims(sound, range(1, predictions.ndim))
        own = materialised(self.predict(state, jnp.where(mask, predictions, jnp.nan)))
        slope = jax.grad(loss)(own)
        linear = jax.vmap(lambda prediction: jnp.sum(slope * (prediction - own)))(predictions)
        return jnp.where(sound, linear, jnp.inf)

    def regrets(
        self, state: PyTree, predictions: jax.Array, loss: RoundLoss
    ) -> tuple[jax.Array, jax.Array]:
        """Compare each member with the combination in one round.

        Args:
            state: The state before the round.
            predictions: What the members predicted, with members on the first axis.
            loss: A function from one prediction to its mean loss in this round.

        Returns:
            The combination's loss minus each member's, or 0 where that is not finite; and for each
            member a 1 if it is sound, or a 0 if it has diverged.
        """
        losses = self.losses(state, predictions, loss)
        own = 0 if self.gradient_trick else loss(self.predict(state, predictions))
        regrets = jnp.where(jnp.isfinite(own - losses), own - losses, 0)
        return regrets, jnp.isfinite(losses).astype(float)


def mean_of_finite(weights: jax.Array, predictions: jax.Array) -> jax.Array:
    """The weighted mean over members of those `predictions` that are finite."""
    values = jnp.moveaxis(predictions, 0, -1)
    finite = jnp.isfinite(values)
    weights = jnp.where(finite, jnp.broadcast_to(weights, values.shape), 0)
    return sum_last(weights * jnp.where(finite, values, 0)) / sum_last(weights)


def inherited(values: jax.Array, parents: jax.Array) -> jax.Array:
    """Each member's parent's value, along the last axis."""
    return materialised(
        values.at[..., parents].get(mode="promise_in_bounds", wrap_negative_indices=False)
    )


def in_largest_unit(
    largest: jax.Array, regrets: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The `largest` size so far, the factor from the last unit to it, and `regrets` in it."""
    later = jnp.maximum(largest, -min_last(-jnp.abs(regrets)))
    return later, safe_divide(largest, later), safe_divide(regrets, later)


def normalise(scores: jax.Array) -> jax.Array:
    """Weights in proportion to non-negative `scores`; uniform if they are all 0."""
    total = sum_last(scores)
    return scores * safe_divide(1, total) + jnp.where(total == 0, 1 / len(scores), 0)
