"""What a predictor is asked to do, and what it is shown of one round."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.core.component import Component, PyTree, choice, count, part
from driftswarm.core.errors import StudyError, bad_value
from driftswarm.core.tracing import safe_divide
from driftswarm.models.custom import CustomModel
from driftswarm.models.fits import predicted
from driftswarm.models.linear import Linear, Logistic
from driftswarm.models.losses import Loss, Squared, shaped_like
from driftswarm.models.model import Model
from driftswarm.worlds.world import World


class Task(Component):
    """What a predictor is told before its first round.

    It needs the number of `features`, the starting `params`, or both.

    Attributes:
        features: The length of an input.
        model: The hypothesis class, for a predictor that fits parameters.
        loss: What a prediction costs.
        params: The parameters that learning starts from; by default, the model's own.
        horizon: The number of rounds to come, if that is known.
        delay: How many more rounds are predicted before a target is told. Filters widen their
            variances by it.
        environment: The true world. Only a predictor that declares `hindsight` is given it.
        clean: Whether every round's input and target are known to be finite.
        centred: Whether the inputs are also known to have a mean near 0.

    Raises:
        StudyError: Neither `features` nor `params` is given.

    Examples:
        >>> import driftswarm as ds
        >>> ds.Task(features=3).params.tolist()
        [0.0, 0.0, 0.0]
    """

    features: int | None = count(None)
    model: Model = part(Model, Linear)
    loss: Loss = part(Loss, Squared)
    params: PyTree = None
    horizon: int | None = count(None)
    environment: World | None = None
    clean: bool = choice(False, True)
    centred: bool = choice(False, True)
    delay: int = count(0, at_least=0)

    def __post_init__(self) -> None:
        if self.params is None and self.features is None:
            raise StudyError("A Task needs the number of features, or the starting params.")
        if self.params is None and self.features:
            object.__setattr__(self, "params", self.model.init(jax.random.key(0), self.features))
        if self.features is None and self.has_coefficients and hasattr(self.params, "shape"):
            object.__setattr__(self, "features", len(self.params))

    @property
    def has_coefficients(self) -> bool:
        """Whether the parameters are one coefficient for each feature."""
        return isinstance(self.model, Linear | Logistic)

    @property
    def mutable_count(self) -> int:
        """How many of the parameters a swarm can mutate."""
        if jax.tree.leaves(self.params):
            return self.model.mutable_size(self.params)
        return self.model.mutable_count(self.features or 0)

    def as_input(self, x: PyTree) -> PyTree:
        """Check a caller's input for one round, and convert it.

        Args:
            x: A vector of features, or a row of them for each input.

        Returns:
            `x` as an array of floats. With a `CustomModel` and no `features`, it is left as it is.

        Raises:
            StudyError: The shape of `x` does not fit the number of features.
        """
        if self.features is None:
            return x if isinstance(self.model, CustomModel) else jnp.asarray(x, float)
        x = jnp.asarray(x, float)
        if x.ndim not in (1, 2) or x.shape[-1] != self.features:
            raise bad_value("x.shape", x.shape, f"does not fit {self.features} features.")
        return x

    def observation(self, x: PyTree, y: jax.Array) -> "Observation":
        """Make an `Observation` of a caller's round.

        Args:
            x: One input or a minibatch, as for `as_input`.
            y: The target of each input.

        Returns:
            The round, with this task's model and loss.

        Raises:
            StudyError: The loss is for labels, and a target that is not being traced is not one.
        """
        y = jnp.asarray(y, float if self.loss.elementwise else None)
        if self.loss.needs_probabilities and not isinstance(y, jax.core.Tracer):
            self._check_labels(np.asarray(y))
        return Observation(self.as_input(x), y, self.model, self.loss)

    def _check_labels(self, y: np.ndarray) -> None:
        most = max(self.model.output_shape, default=2) - 1
        if (wrong := y[np.isfinite(y) & ((y < 0) | (y > most))]).size:
            raise bad_value("y", wrong[0].item(), f"is not a label. Number them from 0 to {most}.")


class Observation(NamedTuple):
    """One round's data, with the model and loss that it is judged by.

    A `Learner` is given one in each round. To teach an inner predictor something else, a wrapper
    passes on a changed copy, such as `observation._replace(y=...)`.

    Attributes:
        x: One input, or a minibatch with a row for each input.
        y: The target of each input.
        model: The task's model.
        loss: The task's loss.
        kept: For a minibatch, whether each row counts. One that does not is a copy of one that
            does. None means that all count.

    Examples:
        The parameters (1, 1) predict 1 + 2 = 3, which misses the target by 2.

        >>> import driftswarm as ds
        >>> seen = ds.Observation(jnp.array([1.0, 2.0]), jnp.array(5.0), ds.Linear(), ds.Squared())
        >>> float(seen.objective(jnp.ones(2))), float(seen.loss_of(jnp.array(4.0)))
        (4.0, 1.0)
    """

    x: jax.Array
    y: jax.Array
    model: Model
    loss: Loss
    kept: jax.Array | None = None

    def objective(self, params: PyTree) -> jax.Array:
        """Find the loss that some parameters would have had in this round.

        Args:
            params: Parameters of the model. The result can be differentiated with respect to them.

        Returns:
            One number, the mean loss over the rows that count.
        """
        model = self.model
        if not model.outdated("logit", "apply"):
            logit = model.over_round(functools.partial(model.logit, params), self.x)  # type: ignore[arg-type]
            if logit is not None:
                loss = self.loss.of_class_logits if model.output_shape else self.loss.of_logit
                return self._mean(loss, logit)
        return self.loss_of(predicted(model, params, self.x))

    def loss_of(self, prediction: jax.Array) -> jax.Array:
        """Find the loss of a prediction in this round.

        Args:
            prediction: What was predicted for `x`, with an entry for each target.

        Returns:
            One number, the mean loss over all that is predicted in the rows that count.
        """
        return self._mean(self.loss, prediction)

    def _mean(self, loss: Callable[..., jax.Array], prediction: jax.Array) -> jax.Array:
        y = shaped_like(prediction, self.y, "The loss") if self.loss.elementwise else self.y
        losses = loss(prediction if self.kept is None else filled(prediction, self.kept), y)
        if self.kept is not None and losses.shape[:1] == self.kept.shape:
            losses *= row_weights(self.kept, losses.ndim)
        return losses.mean() if losses.ndim else losses


def filled(rows: jax.Array, kept: jax.Array) -> jax.Array:
    """`rows`, with a copy of the first that is `kept` in place of each that is not."""
    rows = jnp.asarray(rows)
    return jnp.where(jnp.expand_dims(kept, range(1, rows.ndim)), rows, rows[jnp.argmax(kept)][None])


def row_weights(kept: jax.Array, dimensions: int) -> jax.Array:
    """Factors that turn a mean over all rows into one over those that are `kept`."""
    weights = kept.astype(float)
    return jnp.expand_dims(safe_divide(weights, weights.mean()), range(1, dimensions))
