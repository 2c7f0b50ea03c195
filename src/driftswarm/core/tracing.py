"""Helpers that keep control flow cheap and derivatives honest under JAX's transformations."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.core.component import Component, Number, map_numbers
from driftswarm.core.derivatives import without_derivative

C = TypeVar("C", bound=Component)
T = TypeVar("T")


@jax.custom_batching.custom_vmap
def batch_max(value: jax.Array) -> jax.Array:
    """The largest element of `value`, across every enclosing `vmap` too.

    A batched predicate turns `cond` into both branches and makes `while_loop` copy its whole
    state. One taken from here is shared by the batch. It must only ever decide how much work is
    done, never a result.
    """
    return jnp.max(value)


@batch_max.def_vmap
def _batch_max_rule(_size: int, _batched: list[bool], value: jax.Array) -> tuple[jax.Array, bool]:
    return batch_max(value), False


def one_at_a_time(function: Callable[..., T]) -> Callable[..., T]:
    """`function` of arrays, which `vmap` turns into a loop, even if the batch is sharded."""
    looped = jax.custom_batching.custom_vmap(function)

    @looped.def_vmap
    def over_batch(size: int, batched: list[bool], *arrays: jax.Array) -> Any:
        shardings = [jax.typeof(each).sharding for each in itertools.compress(arrays, batched)]
        split = next((each for each in shardings if each.spec[0] is not None), None)

        def placed(array: jax.Array, *spec: Any) -> jax.Array:
            return array if split is None else jax.reshard(array, split.update(spec=jax.P(*spec)))

        def one(rows: list[jax.Array]) -> Any:
            given = iter(rows)
            return looped(
                *(next(given) if own else a for a, own in zip(arrays, batched, strict=True))
            )

        outputs = jax.lax.map(one, [placed(each) for each in itertools.compress(arrays, batched)])
        outputs = jax.tree.map(lambda each: placed(each, split and split.spec[0]), outputs)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return looped


def materialised(tree: T) -> T:
    """`tree`, computed once and stored.

    Otherwise XLA's CPU compiler copies the computation into each consumer, and the merged loops
    often fail to vectorise.
    """
    return jax.tree.map(jax.lax.optimization_barrier, tree)  # type: ignore[no-any-return]


def after(earlier: Any, buffer: jax.Array) -> tuple[Any, jax.Array]:
    """Both arguments, ordered so that `buffer` can be overwritten, not copied, once it is read."""
    return jax.lax.optimization_barrier((earlier, buffer))  # type: ignore[no-any-return]


def scan_rows(step: Callable[[T, Any], tuple[T, Any]], state: T, rows: Any) -> tuple[T, Any]:
    """`lax.scan`, with each row fetched once and no transposed copy of `rows` under `vmap`."""

    def indexed(carry: tuple[jax.Array, T], _: None) -> tuple[tuple[jax.Array, T], Any]:
        index, state = carry
        state, output = step(state, materialised(take_row(rows, index)))
        return (index + 1, state), output

    length = len(jax.tree.leaves(rows)[0])
    (_, state), outputs = jax.lax.scan(indexed, (jnp.int32(0), state), length=length)
    return state, outputs


def take_row(rows: T, index: jax.Array) -> T:
    """Row `index` of every array in `rows`."""
    take = functools.partial(
        jax.lax.dynamic_index_in_dim, index=index, keepdims=False, allow_negative_indices=False
    )
    return jax.tree.map(take, rows)  # type: ignore[no-any-return]


def varying_like(tree: T, inputs: Any) -> T:
    """`tree` unchanged, but marked as differing between devices wherever any of `inputs` does.

    `shard_map` refuses a loop whose state starts the same on all devices and then differs.
    """
    axes = frozenset().union(*map(_varying_axes, jax.tree.leaves(inputs)))

    def mark(leaf: jax.Array) -> jax.Array:
        missing = tuple(axes - _varying_axes(leaf))
        return jax.lax.pcast(leaf, missing, to="varying") if missing else leaf

    marked: T = jax.tree.map(mark, tree)
    return marked


def _varying_axes(value: Any) -> frozenset[str]:
    return frozenset(jax.typeof(value).manual_axis_type.varying)


def working_numbers(component: C) -> C:
    """`component` with its numbers as arrays of the working precision, safe to differentiate."""

    def convert(value: Any, spec: Number, path: str) -> jax.Array:
        array = jnp.asarray(value, float)
        return without_derivative(path, array) if spec.probability else array

    return map_numbers(convert, component)


def float_limits() -> "np.finfo[Any]":
    """The limits of the working precision."""
    return np.finfo(jax.dtypes.canonicalize_dtype(float))


def safe_divide(numerator: Any, denominator: Any) -> jax.Array:
    """The quotient, or 0 where `denominator` is 0, with finite derivatives there."""
    zero = denominator == 0
    return jnp.where(zero, 0, numerator / jnp.where(zero, 1, denominator))


def safe_sqrt(value: Any) -> jax.Array:
    """The square root, with a derivative of 0 at 0 in place of infinity."""
    zero = value == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, value)))
