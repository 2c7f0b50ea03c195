"""Hints that steer how XLA fuses and loops."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from driftswarm.backend.compiler import FUSES_LOOPS
from driftswarm.backend.devices import for_accelerator

T = TypeVar("T")


def materialised(tree: T) -> T:
    """`tree`, which a CPU computes once and stores. Other devices are given no hint.

    Otherwise XLA's CPU compiler copies the computation into each consumer, and the merged loops
    often fail to vectorise. Use it only where a benchmark shows that it pays.
    """
    return jax.tree.map(_materialised.bind, tree)  # type: ignore[no-any-return]


# A primitive, so that the variant is chosen when a program is lowered for its device.
_materialised = Primitive("materialised")
_materialised.def_impl(jnp.asarray)
_materialised.def_abstract_eval(lambda value: value)
mlir.register_lowering(_materialised, lambda _context, value: [value])
_barrier = mlir.lower_fun(jax.lax.optimization_barrier, multiple_results=False)
mlir.register_lowering(_materialised, _barrier, platform="cpu")
batching.defvectorized(_materialised)
ad.deflinear2(_materialised, lambda cotangent, _value: [_materialised.bind(cotangent)])


def apart(function: Callable[..., T], counter: jax.Array, *arguments: Any) -> T:
    """`function(*arguments)`, which even older XLA fuses with nothing around it.

    That XLA drops barriers unless it has our settings, and in a user's own `jit` it has not. But it
    keeps a branch, and cannot know that the `counter` is never negative.
    """
    if FUSES_LOOPS or for_accelerator():
        return function(*arguments)
    like = jax.eval_shape(function, *arguments)
    found: T = jax.lax.cond(
        batch_max(counter) >= 0, function, lambda *_: jax.tree.map(jnp.zeros_like, like), *arguments
    )
    return found


def in_one_kernel(
    function: Callable[..., tuple[T, jax.Array]], *arguments: Any
) -> tuple[T, jax.Array]:
    """`function(*arguments)`, which a CPU compiles to one function, given `one_kernel_options`.

    XLA does so itself for a short loop, but a long one it plays as hundreds of small calls. The
    `function` must call no library, such as LAPACK, and its second result must be an array.
    """
    rest, marked = jax.jit(function)(*arguments)
    return rest, set_xla_metadata(marked, xla_cpu_small_call="true", inlineable="false")


def after(earlier: Any, buffer: jax.Array) -> tuple[Any, jax.Array]:
    """Both arguments, ordered so that `buffer` can be overwritten, not copied, once it is read.

    An accelerator only stores `earlier`, so that kernels which read `buffer` can merge.
    """
    if for_accelerator():
        return jax.lax.optimization_barrier(earlier), buffer
    return jax.lax.optimization_barrier((earlier, buffer))  # type: ignore[no-any-return]


def after_copies(copies: int, column: jax.Array, *others: jax.Array) -> jax.Array:
    """So many `copies` of a `column`, and then the `others`, along the last axis.

    A CPU does not vectorise a concatenation, and XLA would turn a plain sum of pads into one.
    """
    ends = np.cumsum([copies, *(each.shape[-1] for each in others)])
    if for_accelerator() or not others:
        return jnp.concatenate(
            [jnp.broadcast_to(column, (*column.shape[:-1], copies)), *others], -1
        )
    joined = column * np.expand_dims(np.arange(ends[-1]) < copies, tuple(range(column.ndim - 1)))
    for each, start, end in zip(others, ends, ends[1:], strict=False):
        joined += jnp.pad(each, [(0, 0)] * (each.ndim - 1) + [(start, ends[-1] - end)])
    return joined


def recomputed_if_cheap(step: Callable[..., T]) -> Callable[..., T]:
    """In a fused loop, reverse mode plays a `step` again faster than it stores one."""
    return jax.checkpoint(step, prevent_cse=False) if FUSES_LOOPS else step


def scan_rows(step: Callable[[T, Any], tuple[T, Any]], state: T, rows: Any) -> tuple[T, Any]:
    """`lax.scan`, with each row fetched once and no transposed copy of `rows` under `vmap`."""
    if for_accelerator():  # rounds in a row share their bookkeeping and some of their reads
        return jax.lax.scan(step, state, rows, unroll=4)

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
