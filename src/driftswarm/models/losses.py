"""Losses: what a prediction costs once the target is known."""

import abc
import dataclasses
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp

from driftswarm.core.component import Component, Scalar, number, static
from driftswarm.core.errors import StudyError
from driftswarm.core.tracing import float_limits
from driftswarm.core.validation import Checker


class Loss(Component, abc.ABC):
    """The protocol of a loss: what a prediction costs once the target is known.

    A subclass writes the pure method `unclipped`, and an instance is called as
    `loss(prediction, target)`. Any loss can be clipped at a `bound`, as the paper's are::

        loss(prediction, target) = min(unclipped(prediction, target), bound)

    For an `Environment` to give its dynamic regret, a loss for real targets must depend only on
    the size of the error.

    Attributes:
        bound: The level at which the loss is clipped, above 0. None leaves it unclipped.
        convex_unclipped: A class variable. Set it to True if `unclipped` is convex in the
            prediction.
        smooth_unclipped: A class variable. Set it to False if the slope of `unclipped` jumps.
        needs_probabilities: A class variable. Set it to True if predictions must be probabilities.
        elementwise: A class variable, which says whether targets are shaped like predictions.

    References:
        J. M. D. Kruijssen, "Flawed in Nature, Perfect through Evolution", arXiv 2609.00129.

    Examples:
        >>> import jax.numpy as jnp
        >>> import driftswarm as ds
        >>> class Quartic(ds.Loss):
        ...     convex_unclipped = True
        ...     def unclipped(self, prediction, target):
        ...         return (prediction - target) ** 4
        >>> Quartic(bound=20.0)(jnp.array([1.0, 2.0, 3.0]), 0.0).tolist()
        [1.0, 16.0, 20.0]
    """

    convex_unclipped: ClassVar[bool] = False
    needs_probabilities: ClassVar[bool] = False
    elementwise: ClassVar[bool] = True
    smooth_unclipped: ClassVar[bool] = True
    bound: Scalar | None = number(None, above=0)

    @abc.abstractmethod
    def unclipped(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        """Give the loss of each prediction, element by element, before any clipping.

        Args:
            prediction: An array of predictions, of any shape.
            target: The targets, which broadcast against `prediction`.

        Returns:
            A loss for each prediction, in the shape that the two broadcast to.
        """

    def __call__(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        """Give the loss of each prediction, clipped at any `bound`.

        Args:
            prediction: An array of predictions, of any shape.
            target: The targets, which broadcast against `prediction`.

        Returns:
            The losses. A prediction that has diverged keeps a loss that is not finite.
        """
        return self._clipped(self.unclipped(prediction, target), prediction)

    def of_logit(self, logit: jax.Array, target: jax.Array) -> jax.Array:
        """Give the loss of the probability sigmoid(`logit`). Override it to avoid rounding.

        Args:
            logit: An array of the log-odds of a label of 1.
            target: The labels, which broadcast against `logit`.

        Returns:
            The losses, clipped at any `bound`.
        """
        return self(jax.nn.sigmoid(logit), target)

    def of_class_logits(self, logits: jax.Array, target: jax.Array) -> jax.Array:
        """Give the loss of the probabilities softmax(`logits`). Override it to avoid rounding.

        Args:
            logits: An array with an entry for each class on its last axis.
            target: The labels.

        Returns:
            The losses, clipped at any `bound`.
        """
        return self(jax.nn.softmax(logits), target)

    def _clipped(self, loss: jax.Array, prediction: jax.Array) -> jax.Array:
        if self.bound is None:
            return loss
        sound = jnp.isfinite(prediction if self.elementwise else loss)
        return jnp.where((loss > self.bound) & sound, self.bound, loss)

    @property
    def smooth(self) -> bool:
        """Whether its slope is continuous."""
        return self.smooth_unclipped and self.bound is None

    @property
    def convex(self) -> bool:
        """Whether the loss is convex in the prediction. Clipping always breaks that."""
        known = self.convex_unclipped and not self.outdated("convex_unclipped", "unclipped")
        return known and self.bound is None


class Squared(Loss, kind="squared"):
    """The squared error, (prediction − target)², which is the default loss.

    It has no factor of 1/2, so its slope is twice the error.

    Attributes:
        bound: The level at which the loss is clipped, above 0. None leaves it unclipped.

    Examples:
        >>> import driftswarm as ds
        >>> float(ds.Squared()(4.0, 1.0)), float(ds.Squared(bound=5.0)(4.0, 1.0))
        (9.0, 5.0)
    """

    convex_unclipped = True

    def unclipped(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        return jnp.square(prediction - target)


class Absolute(Loss, kind="absolute"):
    """The absolute error, `|prediction − target|`.

    Large errors weigh less than under `Squared`. The slope jumps at an error of 0.

    Attributes:
        bound: The level at which the loss is clipped, above 0. None leaves it unclipped.

    Examples:
        >>> import driftswarm as ds
        >>> float(ds.Absolute()(1.0, 4.0))
        3.0
    """

    smooth_unclipped = False
    convex_unclipped = True

    def unclipped(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        return jnp.abs(prediction - target)


class Huber(Loss, kind="huber"):
    """Huber's loss, which is quadratic for small errors and linear for large ones.

    For an error of size r, and δ = `delta`, it is::

        r²/2          if r ≤ δ
        δ·(r − δ/2)   otherwise

    Attributes:
        bound: The level at which the loss is clipped, above 0. None leaves it unclipped.
        delta: The size of error at which the loss turns linear, above 0.

    References:
        P. J. Huber, "Robust Estimation of a Location Parameter", The Annals of Mathematical
        Statistics 35(1), 1964.

    Examples:
        >>> import jax.numpy as jnp
        >>> import driftswarm as ds
        >>> ds.Huber(delta=1.0)(jnp.array([0.5, 3.0]), 0.0).tolist()
        [0.125, 2.5]
    """

    convex_unclipped = True
    delta: Scalar = number(1.0, above=0)

    def unclipped(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        error = jnp.abs(prediction - target)
        inner = jnp.minimum(error, self.delta)
        return inner * (error - inner / 2)


class Log(Loss, kind="log"):
    """The log loss, or cross-entropy, of a predicted probability.

    For a label y of 0 or 1, and a predicted chance q that it is 1, the loss is::

        −log(y·q + (1 − y)·(1 − q))

    The probability given to the label is taken as at least a rounding unit, so the loss is finite.
    `of_logit` needs no such floor. In a simulation the model must give probabilities, and so must
    the truth of an `Environment`.

    Attributes:
        bound: The level at which the loss is clipped, above 0. None leaves it unclipped.

    Examples:
        The two labels cost −log 0.8 and −log 0.2:

        >>> import driftswarm as ds
        >>> [round(float(ds.Log()(0.8, label)), 3) for label in (1, 0)]
        [0.223, 1.609]
    """

    convex_unclipped = True
    needs_probabilities = True

    def unclipped(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        given = target * prediction + (1 - target) * (1 - prediction)
        return -jnp.log(jnp.maximum(given, float_limits().epsneg))

    def of_logit(self, logit: jax.Array, target: jax.Array) -> jax.Array:
        if self.outdated("of_logit", "unclipped", "__call__"):
            return super().of_logit(logit, target)
        # A sigmoid rounds to 0 or 1, which would leave the worst mistakes with no gradient.
        return self._clipped(jax.nn.softplus(logit) - target * logit, logit)


class CrossEntropy(Loss, kind="cross_entropy"):
    """The log loss for several classes, −log of the chance that was given to the right one.

    Classes lie on the last axis. A target is one-hot, or in your own loop may be the number of its
    class. The chance is taken as at least a rounding unit, but `of_class_logits` needs no floor.

    Attributes:
        bound: The level at which the loss is clipped, above 0. None leaves it unclipped.

    Examples:
        >>> import driftswarm as ds
        >>> chances = jnp.array([0.25, 0.25, 0.5])
        >>> round(float(ds.CrossEntropy()(chances, jnp.array([0.0, 0.0, 1.0]))), 3)
        0.693
    """

    convex_unclipped = True
    needs_probabilities = True
    elementwise = False

    def unclipped(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        return _surprise(jnp.log(jnp.maximum(prediction, float_limits().epsneg)), target)

    def of_class_logits(self, logits: jax.Array, target: jax.Array) -> jax.Array:
        if self.outdated("of_class_logits", "unclipped", "__call__"):
            return super().of_class_logits(logits, target)
        return self._clipped(_surprise(jax.nn.log_softmax(logits), target), logits)


def _surprise(log_chances: jax.Array, target: jax.Array) -> jax.Array:
    if jnp.ndim(target) < log_chances.ndim:
        classes = log_chances.shape[-1]
        one_hot = jnp.expand_dims(target, -1) == jnp.broadcast_to(
            jnp.arange(classes), log_chances.shape
        )
        target = jnp.where(one_hot.any(-1, keepdims=True), one_hot, jnp.nan)  # no such class
    return -(target * log_chances).sum(-1)


class CustomLoss(Loss):
    """A loss made from any function, such as optax's, for an `Ensemble` in your own loop.

    Its targets need not be shaped like the predictions, so they may be the numbers of classes. A
    simulation refuses it, since it has no population risk. Subclass `Loss` for that.

    Attributes:
        bound: The level at which the loss is clipped, above 0. None leaves it unclipped.
        function: The pure function that maps `(prediction, target)` to the loss.

    Examples:
        Equal odds on two classes cost log 2:

        >>> import jax.numpy as jnp
        >>> import optax
        >>> import driftswarm as ds
        >>> loss = ds.CustomLoss(function=optax.softmax_cross_entropy_with_integer_labels)
        >>> round(float(loss(jnp.zeros(2), jnp.array(1))), 3)
        0.693
    """

    elementwise = False
    function: Callable[[jax.Array, jax.Array], jax.Array] = static(dataclasses.MISSING)

    def unclipped(self, prediction: jax.Array, target: jax.Array) -> jax.Array:
        return self.function(prediction, target)


def check_outputs(checker: Checker, loss: Loss, outputs: tuple[int, ...]) -> None:
    """Refuse a log loss that is meant for another number of classes."""
    if isinstance(loss, Log | CrossEntropy):
        right = CrossEntropy if outputs else Log
        labels = f"{outputs[0]} classes" if outputs else "labels of 0 or 1"
        problem = f'is not for {labels}. Use "{right.kind}".'
        checker.require(isinstance(loss, right), "loss.kind", loss.kind, problem)


def mean_over_outputs(
    losses: jax.Array, predictions: jax.Array, outputs: tuple[int, ...]
) -> jax.Array:
    """One loss for each prediction of the shape `outputs`, if there is still one for each entry."""
    return losses.mean(-1) if outputs and losses.ndim == predictions.ndim else losses


def shaped_like(prediction: jax.Array, target: jax.Array, who: str) -> jax.Array:
    """`target` in the shape of `prediction`. Only axes of length 1 may differ: none broadcasts."""
    sides = [[side for side in jnp.shape(each) if side != 1] for each in (prediction, target)]
    if sides[0] != sides[1]:
        raise StudyError(
            f"{who} needs targets shaped like the predictions, {prediction.shape}, not "
            f"{jnp.shape(target)}. For classes, predict probabilities and give one-hot targets, "
            "or use CrossEntropy, which takes their numbers too."
        )
    return jnp.reshape(target, prediction.shape)
