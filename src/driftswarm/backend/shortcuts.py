"""A quick way and a careful way to the same result, chosen so that a batch can afford it."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from driftswarm.backend.devices import WithSlope, by_device
from driftswarm.backend.hints import batch_max

T = TypeVar("T")
_GROUPS, _SMALLEST_GROUP = 8, 256  # a smaller group would leave an accelerator idle


def one_at_a_time(function: Callable[..., T], *arguments: Any) -> T:
    """Call `function`, on a CPU for one member of any batch at a time. It has no reverse mode.

    There a batched LAPACK call blocks a pool thread while it waits for others of the same pool,
    so as many such calls at once as there are cores never return.
    """
    return by_device(jax.custom_batching.sequential_vmap(function), function, *arguments)


def if_each(condition: jax.Array, usual: T, rare: Callable[..., T], *arguments: Any) -> T:
    """As `if_any`, but a batch pays only for its members that need it, unless differentiated."""
    closed, given = with_explicit_arguments(rare, *arguments)
    function: Callable[..., T] = shortcut(
        lambda condition, usual, given: _for_each(condition, usual, closed, given),
        lambda condition, usual, given: if_any(condition, usual, closed, given),
    )
    return function(condition, usual, given)


def with_explicit_arguments(function: Callable[..., T], *arguments: Any) -> tuple[Any, Any]:
    """`function`, traced, and its one argument: a pair of all it closes over and its `arguments`.

    Rules for derivatives and batches cannot close over traced values, and a user's code may.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    jaxpr, structure = traced.jaxpr, jax.tree.structure(shapes)

    def closed(given: Any) -> Any:
        found = jax.core.eval_jaxpr(jaxpr, given[0], *jax.tree.leaves(given[1]))
        return jax.tree.unflatten(structure, found)

    return closed, (list(traced.consts), arguments)


def _for_each(condition: jax.Array, usual: T, rare: Callable[..., T], *arguments: Any) -> T:
    def one(condition: jax.Array, usual: T, arguments: Any) -> Any:
        return jax.lax.cond(condition, lambda: rare(*arguments), lambda: usual)

    def gathered(*given: Any) -> Any:
        batch = _in_groups(rare)(*jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], given))
        return jax.tree.map(lambda leaf: leaf[0], batch)

    variants = jax.custom_batching.sequential_vmap(one), gathered
    result: T = jax.lax.cond(
        batch_max(condition),
        lambda: by_device(*variants, condition, usual, arguments),
        lambda: usual,
    )
    return result


def _in_groups(rare: Callable[..., T]) -> Callable[..., T]:
    """`_for_each` over a first axis, into which any enclosing `vmap` is folded."""

    @jax.custom_batching.custom_vmap
    def mended(condition: jax.Array, usual: T, arguments: Any) -> Any:
        size = len(condition)
        group = max(min(size, _SMALLEST_GROUP), size // _GROUPS)
        (chosen,) = jnp.nonzero(condition, size=size + group, fill_value=size)

        def mend(number: jax.Array, found: T) -> Any:
            rows = jax.lax.dynamic_slice_in_dim(chosen, number * group, group)
            own = jax.tree.map(lambda leaf: leaf.at[rows].get(mode="clip"), arguments)
            made = jax.vmap(rare)(*own)
            return jax.tree.map(lambda old, new: old.at[rows].set(new, mode="drop"), found, made)

        if group == size:
            return mend(jnp.int32(0), usual)
        return jax.lax.fori_loop(0, -(-condition.sum() // group), mend, usual)

    @mended.def_vmap
    def folded(size: int, batched: Any, *given: Any) -> tuple[Any, Any]:
        def fold(leaf: jax.Array, is_batched: bool) -> jax.Array:
            leaf = leaf if is_batched else jnp.broadcast_to(leaf, (size, *leaf.shape))
            return leaf.reshape(size * leaf.shape[1], *leaf.shape[2:])

        found = mended(*jax.tree.map(fold, given, tuple(batched)))
        unfolded = jax.tree.map(
            lambda leaf: leaf.reshape(size, len(leaf) // size, *leaf.shape[1:]), found
        )
        return unfolded, jax.tree.map(lambda _: True, found)

    return mended


def if_any(condition: jax.Array, usual: T, rare: Callable[..., T], *arguments: Any) -> T:
    """`rare(*arguments)` if `condition` holds, or else `usual`. If any of a batch does, all pay."""

    @jax.checkpoint  # or the usual branch would have to store as much as this one
    def repaired(usual: T, *arguments: Any) -> T:
        mended: T = jax.tree.map(functools.partial(jnp.where, condition), rare(*arguments), usual)
        return mended

    result: T = jax.lax.cond(
        batch_max(condition), repaired, lambda same, *_: same, usual, *arguments
    )
    return result


@jax.custom_jvp
def stays_at(value: jax.Array, special: float) -> jax.Array:
    """Whether `value` is `special` and is not being differentiated."""
    return value == special


@functools.partial(stays_at.defjvp, symbolic_zeros=True)
def _moves(primals: Any, tangents: Any) -> tuple[jax.Array, Any]:
    stays = stays_at(*primals) & _is_still(tangents[0])
    return stays, np.zeros(stays.shape, jax.dtypes.float0)


def shortcut(fast: Callable[..., T], plain: Callable[..., T]) -> Callable[..., T]:
    """The function `fast`, which equals `plain` and leaves all derivatives to it."""
    function = WithSlope(lambda *given: _batch_first(fast(*given), given))

    def slope(primals: Any, tangents: Any) -> Any:
        # What has no tangent must stay out, since some numbers refuse to be differentiated.
        (leaves, structure), moves = jax.tree.flatten(primals), jax.tree.leaves(tangents)
        moving = {n: move for n, move in enumerate(moves) if not _is_still(move)}

        def of_moving(values: dict[int, jax.Array]) -> T:
            given = [values.get(n, leaf) for n, leaf in enumerate(leaves)]
            return _batch_first(plain(*jax.tree.unflatten(structure, given)), primals)

        return jax.jvp(of_moving, ({n: leaves[n] for n in moving},), (moving,))

    function.defjvp(slope, symbolic_zeros=True)
    return function


def _batch_first(found: T, given: Any) -> T:
    """`found`, which under `vmap` has a first axis for the batch if any of `given` has one."""
    leaves = (jnp.ravel(leaf)[:0] for leaf in jax.tree.leaves(given))
    nothing = jnp.stack([(leaf == leaf).any() for leaf in leaves]).any()
    same: T = jax.tree.map(lambda leaf: jnp.where(nothing, leaf, leaf), found)
    return same


def _is_still(tangent: Any) -> bool:
    return isinstance(tangent, SymbolicZero) or tangent.dtype == jax.dtypes.float0
