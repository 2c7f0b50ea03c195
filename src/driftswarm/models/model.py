"""The protocol of a model, which serves as the truth or as the hypothesis class."""

import abc
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from driftswarm.core.component import Component, PyTree
from driftswarm.core.errors import bad_value
from driftswarm.core.validation import Checker

MOST_OUTPUTS = 1024


class Model(Component, abc.ABC):
    """The protocol of a model: a function f(x; θ) of one input vector and a pytree of parameters.

    A model serves as the class of functions that learners fit, as the truth of an `Environment`,
    or as both. A subclass writes the pure methods `init` and `apply`, and the other methods follow
    from those two. A classifier also overrides `gives_probabilities` and `logit`, and a model with
    several outputs or classes overrides `output_shape`.

    Examples:
        A linear model with an intercept:

        >>> import jax.numpy as jnp
        >>> import driftswarm as ds
        >>> class Affine(ds.Model):
        ...     def init(self, key, features):
        ...         return {"slopes": jnp.zeros(features), "intercept": jnp.zeros(())}
        ...     def apply(self, params, x):
        ...         return params["slopes"] @ x + params["intercept"]
        >>> params = {"slopes": jnp.array([1.0, 2.0]), "intercept": 0.5}
        >>> float(Affine().apply(params, jnp.array([3.0, 4.0]))), Affine().parameter_count(2)
        (11.5, 3)
    """

    @property
    def linear_in_parameters(self) -> bool:
        """Whether the mean of parameters predicts the mean of their predictions."""
        return False

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of a prediction: () for one number, or (k,) for k outputs or classes."""
        return ()

    @property
    def gives_probabilities(self) -> bool:
        """Whether it gives the chance of a 1, or of each class. As the truth, it draws labels."""
        return False

    @property
    def smooth(self) -> bool:
        """False if its gradient is known to move in jumps."""
        return True

    @abc.abstractmethod
    def init(self, key: jax.Array, features: int) -> PyTree:
        """Make the parameters that learning starts from.

        Args:
            key: A JAX key, for a random start.
            features: The length of an input, as a Python integer.

        Returns:
            Any pytree of floating-point arrays, with shapes that do not depend on `key`.
        """

    @abc.abstractmethod
    def apply(self, params: PyTree, x: jax.Array) -> jax.Array:
        """Predict the target of one input.

        Args:
            params: Parameters in the structure that `init` returns.
            x: One input, of shape (features,).

        Returns:
            An array of `output_shape`. If `gives_probabilities`, it is the chance of a label of 1,
            or of each class.
        """

    def logit(self, params: PyTree, x: jax.Array) -> jax.Array | None:
        """Give the log-odds whose sigmoid, or for classes whose softmax, is the prediction.

        Args:
            params: Parameters in the structure that `init` returns.
            x: One input, of shape (features,).

        Returns:
            An array of `output_shape`, or by default None, for a model that has no log-odds.
        """
        return None

    def apply_swarm(self, base: PyTree, offsets: jax.Array, x: jax.Array) -> jax.Array:
        """Predict one input with every member of a swarm. Override it only for speed.

        Args:
            base: The parameters that the members are offset from.
            offsets: A column for each member, with a row for each number that mutates.
            x: One input, of shape (features,).

        Returns:
            The members' predictions, with members on the first axis.
        """
        mutable = self.mutable(base)
        return jax.vmap(lambda move: self.apply(moved(base, move, mutable), x), in_axes=1)(offsets)

    def mutable(self, params: PyTree) -> list[bool]:
        """Say which leaves of the parameters mutate. By default all do.

        Args:
            params: Parameters in the structure that `init` returns.

        Returns:
            A Python boolean for each leaf, in the order of `jax.tree.leaves`.
        """
        return [True] * len(jax.tree.leaves(params))

    def mutable_size(self, params: PyTree) -> int:
        """How many of the numbers in `params` mutate."""
        return size_of(list(itertools.compress(jax.tree.leaves(params), self.mutable(params))))

    def as_parameters(self, params: PyTree) -> PyTree:
        """A caller's parameters, in the working precision."""
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, float), params)

    def as_input(self, x: PyTree, coefficients: int) -> PyTree:
        """Convert and check a caller's input for one round.

        Args:
            x: A vector of features, or a row of them for each input of a minibatch.
            coefficients: How many of the parameters mutate.

        Returns:
            The input, in the working precision.

        Raises:
            StudyError: Its shape does not fit those parameters.
        """
        x = jnp.asarray(x, float)
        if x.ndim not in (1, 2) or self.mutable_count(x.shape[-1]) != coefficients:
            fix = "Give a vector of features, or a row of them for each input."
            raise bad_value("x.shape", x.shape, f"does not fit {coefficients} parameters. {fix}")
        return x

    def over_round(self, function: Callable[[PyTree], jax.Array], x: PyTree) -> jax.Array:
        """Apply a function of one input to the input or inputs of a round.

        Args:
            function: Maps one input to an array.
            x: What `as_input` returned.

        Returns:
            The function's values. A minibatch's rows come out on the last axis but for outputs.
        """
        axis = -1 - len(self.output_shape)
        return jax.vmap(function, out_axes=axis)(x) if x.ndim > 1 else function(x)

    def apply_flat(self, flat: jax.Array, x: jax.Array) -> jax.Array:
        """Predict as `apply` does, from parameters in one vector.

        Args:
            flat: The parameters, in the order of `jax.flatten_util.ravel_pytree`.
            x: One input, of shape (features,).

        Returns:
            The prediction.
        """
        _, unravel = ravel_pytree(self.init(jax.random.key(0), len(x)))
        return self.apply(unravel(flat), x)

    def parameter_count(self, features: int) -> int:
        """How many numbers the parameters hold, for inputs of so many `features`."""
        return size_of(jax.eval_shape(lambda: self.init(jax.random.key(0), features)))

    def mutable_count(self, features: int) -> int:
        """How many numbers of the parameters mutate, for inputs of so many `features`."""
        return self.parameter_count(features)

    def check_against(self, checker: Checker, features: int) -> None:
        """Check whatever depends on the number of features.

        Args:
            checker: Call its `require(condition, name, value, problem)` for each demand.
            features: The length of an input.
        """


def shape_of(outputs: int) -> tuple[int, ...]:
    """The shape of a prediction with so many `outputs`."""
    return (outputs,) if outputs > 1 else ()


def probabilities(logits: jax.Array, outputs: int) -> jax.Array:
    """The chance of a label of 1, or with several `outputs` of each class on the last axis."""
    return jax.nn.softmax(logits) if outputs > 1 else jax.nn.sigmoid(logits)


def moved(params: PyTree, move: jax.Array, mutable: list[bool]) -> PyTree:
    """`params` with the flat vector `move` added to its `mutable` leaves."""
    leaves, structure = jax.tree.flatten(params)
    start = 0
    for index, leaf in enumerate(leaves):
        if mutable[index]:
            piece, start = move[start : start + leaf.size], start + leaf.size
            leaves[index] = leaf + piece.reshape(leaf.shape)
    return jax.tree.unflatten(structure, leaves)


def size_of(params: PyTree) -> int:
    """How many numbers `params` holds."""
    return sum(leaf.size for leaf in jax.tree.leaves(params))
