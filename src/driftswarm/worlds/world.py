"""The protocol of a world."""

import abc
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.hints import take_row
from driftswarm.core import draws
from driftswarm.core.component import Component, PyTree, Scalar, count
from driftswarm.core.validation import Checker


class Round(NamedTuple):
    """What a world does in one round. Predictors are shown only `x` and `y`, or the `lesson`.

    `World.step` returns one. It is a named tuple, and so a pytree.

    Attributes:
        x: The input, a vector of features.
        y: The target: one number, or a vector for several outputs, or one-hot for classes.
        changed: Whether the round is a change point.
        ideal: What the true function predicts for `x`, if that is known.
        truth: Anything that `record="truth"` should keep, such as the true parameters. If it is an
            array, the length of its path is measured.
        lesson: The input and target to learn from after this round, if they are not `x` and `y`,
            as when labels come late. A target of NaN teaches nothing.
        conditions: Whatever else moves, by name, which `record="truth"` also keeps.

    Examples:
        >>> import jax.numpy as jnp
        >>> import driftswarm as ds
        >>> now = ds.Round(x=jnp.array([1.0, 2.0]), y=3.5, ideal=3.0)
        >>> now.y - now.ideal, now.changed
        (0.5, False)
    """

    x: Any
    y: Any
    changed: Any = False
    ideal: Any = None
    truth: Any = None
    lesson: Any = None
    conditions: Any = None


class World(Component, abc.ABC):
    """The protocol of a source of data. Give one to a simulation as its `environment`.

    A subclass writes the pure method `step`, and `init` if it has to remember something. Regret
    in it is the loss on each round's own target, above that of the round's `ideal` prediction::

        regret = Σ loss(prediction, y) − loss(ideal, y)

    With no `ideal`, it is the summed loss itself. A round that is not finite is not scored.

    Attributes:
        features: The length of an input.

    Examples:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> import driftswarm as ds
        >>> class Turning(ds.World):
        ...     def step(self, state, key, time):
        ...         x = jax.random.normal(key, (self.features,))
        ...         y = jnp.cos(time / 50) * x[0]
        ...         return state, ds.Round(x, y, ideal=y)
        >>> _, first = Turning(features=2).step((), jax.random.key(0), 0)
        >>> bool(first.y == first.x[0])
        True
    """

    features: int = count(4, at_most=4096)

    def init(self, key: jax.Array) -> PyTree:
        """Make the state for the first round.

        Args:
            key: The run's JAX key, for any draw that is to last for the whole run.

        Returns:
            Any pytree of arrays. By default it is empty.
        """
        return ()

    @abc.abstractmethod
    def step(self, state: PyTree, key: jax.Array, time: jax.Array) -> tuple[PyTree, Round]:
        """Play one round.

        Args:
            state: What `init` or the previous step returned.
            key: A JAX key that is fresh in each round.
            time: The number of the round, from 0. Rounds are played in chunks, so some may lie
                past the end of the run; those are not counted.

        Returns:
            The next state, with the structure, shapes and types of `state`, and the `Round`. Its
            `x` must have the shape (features,), and its `y` the `output_shape`.
        """

    def advance(self, state: PyTree, key: jax.Array, rounds: jax.Array) -> tuple[PyTree, Round]:
        """Play several consecutive rounds, by default with a `step` for each.

        Args:
            state: The state before the first of them.
            key: The run's JAX key, which is the same in every call.
            rounds: A vector of the rounds' numbers, which count from 0.

        Returns:
            The state after the last of them, and a `Round` with a row for each.
        """

        def step(state: PyTree, time: jax.Array) -> tuple[PyTree, Round]:
            state, now = self.step(state, draws.fresh_key(key, time), time)
            return state, self._checked(now)

        return jax.lax.scan(step, state, rounds)

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of a target: () for one number, or (k,) for k outputs or classes."""
        return ()

    @property
    def may_have_labels(self) -> bool:
        """False if its targets are known not to lie between 0 and 1."""
        return True

    @property
    def tells_every_target(self) -> bool:
        """Whether every round is known to be finite and to have no `lesson`, which is faster."""
        return False

    @property
    def drift_variance(self) -> Scalar:
        """The variance that the true parameters gain in a round, which `drift_ratio` refers to.

        It is summed over the parameters, and is NaN where it is not known.
        """
        return math.nan

    def check_steps(self, checker: Checker, steps: int) -> None:
        """Refuse a run that the world cannot play.

        Args:
            checker: Call its `require(condition, name, value, problem)` for each demand.
            steps: The number of rounds in the run.
        """
        key = jax.ShapeDtypeStruct((2,), np.uint32)
        jax.eval_shape(lambda key: self.first_round(draws.as_key((key[0], key[1]))), key)

    def _checked(self, now: Round) -> Round:
        checker, whose = Checker(), type(self).__name__
        checker.require(isinstance(now, Round), "step", whose, "must give a state and a ds.Round.")
        outputs = self.output_shape
        shapes = {"x": (self.features,), "y": outputs, "changed": (), "ideal": outputs}
        for name, shape in shapes.items():
            found = shape if getattr(now, name) is None else jnp.shape(getattr(now, name))
            problem = f"gives {name} the shape {found}, where it needs {shape}."
            checker.require(found == shape, "step", whose, problem)
        is_flag = not jnp.issubdtype(jnp.result_type(now.changed), jnp.floating)
        checker.require(
            is_flag, "step", whose, "gives a real number as changed. Name it, as ideal=."
        )
        x, y = (jnp.asarray(each, float) for each in (now.x, now.y))
        lesson = now.lesson and tuple(jnp.asarray(each, float) for each in now.lesson)
        fits = not lesson or [each.shape for each in lesson] == [x.shape, y.shape]
        checker.require(fits, "step", whose, "gives a lesson that is not shaped like (x, y).")
        return now._replace(x=x, y=y, changed=jnp.asarray(now.changed, bool), lesson=lesson)

    def first_round(self, key: jax.Array) -> Round:
        """Play the first round of a run.

        Args:
            key: The run's JAX key.

        Returns:
            That `Round`.
        """
        _, rounds = self.advance(self.init(key), key, jnp.zeros(1, jnp.int32))
        return take_row(rounds, jnp.int32(0))


def scored_part(now: Round) -> tuple[Round, jax.Array]:
    """The round, with zeros for its data unless that is finite; and whether it is to be scored."""
    counts = jnp.isfinite(now.x).all() & jnp.isfinite(now.y).all()
    data = jax.tree.map(lambda leaf: jnp.where(counts, leaf, 0), (now.x, now.y, now.ideal))
    return Round(data[0], data[1], ideal=data[2]), counts
