"""The protocol of a change detector."""

import abc

import jax
import jax.numpy as jnp

from driftswarm.core.component import Component, PyTree
from driftswarm.core.tracing import only_if, working_numbers
from driftswarm.core.validation import validate


class Detector(Component, abc.ABC):
    """The protocol of a test that watches a stream of numbers, and raises an alarm at a change.

    A subclass writes the pure methods `init` and `update`. Whoever uses it starts again from `init`
    after an alarm, as `Restart` does.

    Examples:
        >>> import jax.numpy as jnp
        >>> import driftswarm as ds
        >>> class Above(ds.Detector):
        ...     level: float = ds.number(10.0)
        ...     def init(self):
        ...         return ()
        ...     def update(self, state, value):
        ...         return state, value > self.level
        >>> Above().alarms(jnp.array([1.0, 20.0, 3.0])).tolist()
        [False, True, False]
    """

    @abc.abstractmethod
    def init(self) -> PyTree:
        """Make the state before any value.

        Returns:
            Any pytree of arrays. Every later state must have the same shapes and types.
        """

    @abc.abstractmethod
    def update(self, state: PyTree, value: jax.Array) -> tuple[PyTree, jax.Array]:
        """Take in one value.

        Args:
            state: The state from `init` or the latest `update`.
            value: One number, such as a round's loss.

        Returns:
            The next state, and a boolean that is true for an alarm.
        """

    def alarms(self, values: jax.Array) -> jax.Array:
        """Watch a whole stream, starting afresh after each alarm.

        Args:
            values: A vector of finite numbers, in their order.

        Returns:
            Whether each raised an alarm.

        Raises:
            StudyError: A setting is out of range.
        """
        validate(self)
        detector = working_numbers(self)

        def step(state: PyTree, value: jax.Array) -> tuple[PyTree, jax.Array]:
            state, alarm = detector.update(state, value)
            return only_if(alarm, lambda _: detector.init(), state), alarm

        return jax.lax.scan(step, detector.init(), jnp.asarray(values, float))[1]
