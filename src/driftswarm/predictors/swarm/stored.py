"""Reading back the state of an `Ensemble` that was stored as a list of arrays."""

from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.core.component import PyTree
from driftswarm.core.doubled import Doubled
from driftswarm.core.errors import StudyError
from driftswarm.predictors.filters.belief import Belief
from driftswarm.predictors.filters.filter_swarm import SwarmBelief
from driftswarm.predictors.filters.format_1 import swarm_of_format_1
from driftswarm.predictors.least_squares.window import WindowState
from driftswarm.predictors.swarm.adaptive import AdaptiveState
from driftswarm.predictors.swarm.state import EnsembleState
from driftswarm.predictors.swarm.step_size import StepSizeState

_ADDED_SINCE_FORMAT_1 = {EnsembleState: "skipped", Belief: "walk"}
_ROUNDED_IN_FORMAT_1 = ("sums", "previous", "tails")


def restore_state(like: EnsembleState, leaves: Iterable[Any]) -> EnsembleState:
    """Rebuild the state of an `Ensemble` from arrays that this version or an earlier one stored.

    Args:
        like: A fresh state of the same ensemble, from its `init`.
        leaves: The stored arrays, in the order of `jax.tree.leaves(state)`.

    Returns:
        The stored state, in the structure of `like`.

    Raises:
        StudyError: The arrays come from an ensemble with other parts or sizes.

    Examples:
        >>> import driftswarm as ds
        >>> fresh = jax.jit(ds.Ensemble(swarm=ds.Swarm(size=8)).init)(jax.random.key(0), np.ones(3))
        >>> later = fresh._replace(round=jnp.int32(7))
        >>> stored = [np.asarray(leaf) for leaf in jax.tree.leaves(later)]
        >>> int(ds.restore_state(fresh, stored).round)
        7
    """
    stored = [jnp.asarray(leaf) for leaf in leaves]
    for read in (_read, _read_format_1):
        remaining = iter(stored)
        try:
            state: EnsembleState = read(like, remaining)
        except LookupError:
            continue
        if next(remaining, None) is None:
            return state
    wanted, given = ([np.shape(leaf) for leaf in each] for each in (jax.tree.leaves(like), stored))
    raise StudyError(
        f"Arrays of shapes {given} are not a state of this ensemble, whose arrays have shapes "
        f"{wanted}. Build the ensemble as it was when they were stored."
    )


def _read(like: PyTree, stored: Iterator[jax.Array]) -> PyTree:
    def take(leaf: jax.Array) -> jax.Array:
        found = next(stored, None)
        if found is None or (found.shape, found.dtype) != (leaf.shape, leaf.dtype):
            raise LookupError
        return found

    return jax.tree.map(take, like)


def _read_format_1(like: PyTree, stored: Iterator[jax.Array]) -> PyTree:
    changed: Any = (*_ADDED_SINCE_FORMAT_1, WindowState, AdaptiveState, StepSizeState, SwarmBelief)

    def field(node: Any, name: str) -> PyTree:
        fresh = getattr(node, name)
        if name == _ADDED_SINCE_FORMAT_1.get(type(node)):
            return fresh
        if isinstance(node, WindowState) and name in _ROUNDED_IN_FORMAT_1:
            return Doubled.of(_read(fresh.high, stored))
        # The two controllers shared one state, which held the arrays of both.
        if isinstance(node, StepSizeState) and name == "centre":
            next(stored, None), next(stored, None)
        found = _read_format_1(fresh, stored)
        if isinstance(node, AdaptiveState) and name == "sums":
            next(stored, None), next(stored, None)
        return found

    def part(node: Any) -> PyTree:
        if isinstance(node, SwarmBelief):
            return swarm_of_format_1(node, stored)
        if isinstance(node, changed):
            return node._make([field(node, name) for name in node._fields])
        return _read(node, stored)

    return jax.tree.map(part, like, is_leaf=lambda node: isinstance(node, changed))
