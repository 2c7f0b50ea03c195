"""Selection, which is our addition: the paper's swarm mutates but never selects."""

import abc

import jax
import jax.numpy as jnp

from driftswarm.backend.exponential import exp_minus
from driftswarm.backend.hints import materialised
from driftswarm.backend.reductions import sum_last
from driftswarm.backend.sequences import cumulative
from driftswarm.core import draws
from driftswarm.core.component import Component, PyTree, Scalar, number
from driftswarm.core.tracing import float_limits, safe_divide
from driftswarm.predictors.rules.hedge import behind_leader, penalties

_RECENT_DISCOUNT = 0.98


class Selection(Component, abc.ABC):
    """The protocol of selection, which replaces mutants by copies of other members.

    A subclass writes two pure methods, `init` and `select`. A copy inherits its parent's offset and
    its record in every rule. Selection keeps its own scores, so synthesis rules do not affect it.

    References:
        Selection is our addition. The paper's swarm mutates but never selects.

    Examples:
        Here every mutant becomes a copy of the round's best member.

        >>> import driftswarm as ds
        >>> class Best(ds.Selection):
        ...     def init(self, members):
        ...         return ()
        ...
        ...     def select(self, state, losses, words):
        ...         return state, jnp.full(len(losses), jnp.nanargmin(losses)).at[0].set(0)
        >>> jax.jit(Best().select)((), jnp.array([3.0, 2.0, 1.0, 4.0]), None)[1].tolist()
        [0, 2, 2, 2]
    """

    @abc.abstractmethod
    def init(self, members: int) -> PyTree:
        """Make the state for the first round.

        Args:
            members: How many members there are, the base included, as a Python integer.

        Returns:
            Any pytree of arrays.
        """

    @abc.abstractmethod
    def select(
        self, state: PyTree, losses: jax.Array, words: draws.Words
    ) -> tuple[PyTree, jax.Array]:
        """Choose each member's parent, after a round and before the next mutation.

        Args:
            state: The state before the round.
            losses: A vector of each member's loss in the round, with the base's first. That of a
                member that has diverged is not finite.
            words: Two random 32-bit words, fresh in each round.

        Returns:
            The next state, and a vector of integers with the member that each becomes a copy of.
            Member 0 must stay itself.
        """


class NoSelection(Selection, kind="none"):
    """No selection, so every mutant lives on. It is the default.

    References:
        This is the swarm of
        Kruijssen, *Flawed in Nature, Perfect through Evolution* (arXiv 2609.00129).

    Examples:
        >>> import driftswarm as ds
        >>> ds.NoSelection().select((), jnp.array([3.0, 2.0, 1.0]), None)[1].tolist()
        [0, 1, 2]
    """

    def init(self, members: int) -> tuple[()]:
        return ()

    def select(
        self, state: PyTree, losses: jax.Array, words: draws.Words
    ) -> tuple[PyTree, jax.Array]:
        return state, jnp.arange(len(losses))


class Resample(Selection, kind="resample"):
    """Selection in which mutants with lower losses leave more copies.

    In each round, a mutant leaves copies in proportion to::

        exp(-pressure·loss / recent loss)

    The recent loss is the mutants' mean over about 50 rounds, so there are no units. Copies are
    dealt systematically, as in a particle filter: mutants that tie all survive. The base stays as
    it is, and leaves no copies.

    Attributes:
        pressure: How strongly low losses are favoured. A value of 0.5 would be a Gaussian
            likelihood; for minibatches, raise it with their size.

    References:
        The design is ours. The paper's swarm mutates but never selects.

    Examples:
        Members 1 and 3 tie and the other two mutants are far worse, so each leaves two copies.

        >>> import driftswarm as ds
        >>> selection, words = ds.Resample(pressure=10.0), (jnp.uint32(2**31), jnp.uint32(0))
        >>> losses = jnp.array([1.0, 0.0, 9.0, 0.0, 9.0])
        >>> jax.jit(selection.select)(selection.init(5), losses, words)[1].tolist()
        [0, 1, 1, 3, 3]
    """

    pressure: Scalar = number(0.35, at_least=0, probability=True)

    def init(self, members: int) -> jax.Array:
        """Make the state for the first round.

        Args:
            members: How many members there are, which the state does not depend on.

        Returns:
            Discounted sums of the mean loss and of 1, which both start at 0.
        """
        return jnp.zeros(2)

    def select(
        self, state: jax.Array, losses: jax.Array, words: draws.Words
    ) -> tuple[jax.Array, jax.Array]:
        losses, mutants = losses[1:], len(losses) - 1
        if not mutants:
            return state, jnp.zeros(1, jnp.int32)
        sound = jnp.abs(losses) < float_limits().max / (100 * mutants)
        mean = safe_divide(sum_last(jnp.where(sound, jnp.abs(losses), 0)), sound.sum(dtype=float))
        state = _RECENT_DISCOUNT * state + jnp.stack([mean, jnp.ones(())])
        rate = self.pressure * safe_divide(state[1], state[0])
        shares = cumulative(exp_minus(penalties(rate, behind_leader(losses))))
        # Place k goes to the first mutant whose cumulative share passes k plus one uniform draw.
        stretch, draw = materialised((mutants / shares[-1], draws.uniform(words)))
        ends = jnp.ceil(shares * stretch - draw).astype(jnp.int32)
        ends = materialised(jnp.where(jnp.arange(mutants) < mutants - 1, ends, mutants))
        passed = (
            jnp.zeros(mutants, jnp.int32).at[ends].add(1, mode="drop", wrap_negative_indices=False)
        )
        return state, jnp.append(jnp.int32(0), 1 + cumulative(passed))
