"""Scores that are reported beside regret, and that nothing learns from."""

import abc
from typing import ClassVar

import jax
import jax.numpy as jnp

from driftswarm.core.component import Component, Scalar, count, number, part
from driftswarm.core.validation import Checker
from driftswarm.models.losses import Loss, Squared, check_outputs
from driftswarm.worlds.environment import Environment
from driftswarm.worlds.world import World


class Score(Component, abc.ABC):
    """The protocol of a score, which judges the predictions that were made for each round's input.

    A subclass writes the pure method `terms`. The score is their mean over a run's rounds, or what
    `value` makes of that mean. Give it a name in a simulation's `scores`.

    Attributes:
        needs_variance: A class variable. If it is True, `terms` gets the predictive variance as a
            third argument, and a predictor that has none is not scored.

    Examples:
        The bias of the predictions, for a learner that predicts 0, 1 and 1:

        >>> import jax
        >>> import driftswarm as ds
        >>> class Bias(ds.Score):
        ...     def terms(self, prediction, target):
        ...         return prediction - target
        >>> simulation = ds.Simulation(
        ...     environment=ds.Recorded(x=[[1.0]] * 3, y=[1.0] * 3),
        ...     learner=ds.Optax(learning_rate=0.5),
        ...     swarm=None,
        ...     scores={"bias": Bias()},
        ... )
        >>> round(float(ds.simulate(simulation, jax.random.key(0), 3).scores["bias"]["base"]), 3)
        -0.333
    """

    needs_variance: ClassVar[bool] = False

    @abc.abstractmethod
    def terms(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        """Measure one round.

        Args:
            prediction: One number, or a vector with an entry for each output or class.
            target: The round's target, in the same shape. For classes it is one-hot.

        Returns:
            An array whose shape is the same in every round.
        """

    def value(self, means: jax.Array) -> jax.Array:
        """Turn the mean of `terms` into the score. By default it is the mean of their entries.

        Args:
            means: The mean of `terms` over the rounds that were scored.

        Returns:
            One number.
        """
        return jnp.mean(means)

    def check_against(self, checker: Checker, world: World) -> None:
        """Refuse a world that it makes no sense in. By default, none is refused.

        Args:
            checker: Call its `require(condition, name, value, problem)` for each demand.
            world: The simulation's environment.
        """


class _OfLabels(Score):
    def check_against(self, checker: Checker, world: World) -> None:
        require_labels(checker, "kind", self.kind, world)


class Accuracy(_OfLabels, kind="accuracy"):
    """The share of rounds in which the likeliest label was the right one. More is better.

    Examples:
        >>> import driftswarm as ds
        >>> float(ds.Accuracy().terms(jnp.array([0.2, 0.7, 0.1]), jnp.array([0.0, 1.0, 0.0])))
        1.0
    """

    def terms(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        if prediction.ndim:
            return target[jnp.argmax(prediction)]
        return jnp.where(prediction > 0.5, target, 1 - target)


class Calibration(_OfLabels, kind="calibration"):
    """The expected calibration error: how far stated chances are from how often things happen.

    Rounds are sorted into equal bins by the chance q that was given to a label of 1, or with
    classes to the likeliest class. With y saying whether that came true, the score over T rounds is
    Σ over bins of the size of Σ(y - q), divided by T. Less is better. Chance alone gives even the
    true function about √(bins/T)/3.

    Attributes:
        bins: How many bins there are.

    References:
        Naeini, Cooper and Hauskrecht (2015), *Obtaining Well Calibrated Probabilities Using
        Bayesian Binning*.

    Examples:
        >>> import driftswarm as ds
        >>> ds.Calibration(bins=2).terms(jnp.array(0.75), jnp.array(1.0)).tolist()
        [0.0, 0.25]
    """

    bins: int = count(10, at_most=1000)

    def terms(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        if prediction.ndim:
            prediction, target = prediction.max(), target[jnp.argmax(prediction)]
        own = jnp.clip(jnp.floor(prediction * self.bins), 0, self.bins - 1)
        return jnp.where(jnp.arange(self.bins) == own, target - prediction, 0)

    def value(self, means: jax.Array) -> jax.Array:
        return jnp.abs(means).sum()


class MeanLoss(Score, kind="loss"):
    """The mean of any loss, whichever one the predictors learn from. Less is better.

    On probabilities, the squared loss is the Brier score.

    Attributes:
        loss: The loss, by default `Squared`.

    Examples:
        >>> import driftswarm as ds
        >>> float(ds.MeanLoss(loss=ds.Absolute()).terms(jnp.array(1.0), jnp.array(4.0)))
        3.0
    """

    loss: Loss = part(Loss, Squared)

    def terms(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        return self.loss(prediction, target)

    def check_against(self, checker: Checker, world: World) -> None:
        check_outputs(checker, self.loss, world.output_shape)
        if self.loss.needs_probabilities:
            require_labels(checker, "loss.kind", self.loss.kind, world)


class _OfVariance(Score):
    needs_variance = True

    def check_against(self, checker: Checker, world: World) -> None:
        has_labels = isinstance(world, Environment) and world.may_have_labels
        fix = 'For labels, use "calibration", or "loss" with the log loss.'
        checker.require(not has_labels, "kind", self.kind, f"needs real targets. {fix}")


class Coverage(_OfVariance, kind="coverage"):
    """The share of targets inside the Gaussian interval with the predicted mean and variance.

    It should be near the `level`. A predictor with no `predictive_variance` is not scored.

    Attributes:
        level: The share that the interval is meant to hold.

    Examples:
        A 90% interval reaches 1.645 standard deviations to either side.

        >>> import driftswarm as ds
        >>> ds.Coverage().terms(jnp.zeros(2), jnp.array([3.2, 3.4]), jnp.array(4.0)).tolist()
        [True, False]
    """

    level: Scalar = number(0.9, above=0, below=1)

    def terms(self, prediction: jax.Array, target: jax.Array, variance: jax.Array) -> jax.Array:  # type: ignore[override]
        reach = jax.scipy.special.ndtri((1 + self.level) / 2)
        return jnp.square(target - prediction) <= reach * reach * variance


class LogScore(_OfVariance, kind="log_score"):
    """The log loss of the Gaussian with the predicted mean and variance. Less is better.

    A predictor with no `predictive_variance` is not scored. For an error e and a variance v it is::

        (log(2π·v) + e²/v) / 2

    References:
        Gneiting and Raftery (2007), *Strictly Proper Scoring Rules, Prediction, and Estimation*.

    Examples:
        >>> import driftswarm as ds
        >>> round(float(ds.LogScore().terms(0.0, 1.0, 1.0)), 3)
        1.419
    """

    def terms(self, prediction: jax.Array, target: jax.Array, variance: jax.Array) -> jax.Array:  # type: ignore[override]
        return -jax.scipy.stats.norm.logpdf(target, prediction, jnp.sqrt(variance))


def require_labels(checker: Checker, name: str, value: object, world: World) -> None:
    """Refuse the setting `name` in a world whose targets are not labels."""
    fix = "Make environment.model logistic or softmax."
    fix = fix if isinstance(world, Environment) else "Give targets of 0 or 1, or one-hot classes."
    checker.require(world.may_have_labels, name, value, f"needs labels. {fix}")
