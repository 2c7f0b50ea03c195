"""A caller's `vmap`, cut into groups that fit a core's cache."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from driftswarm.backend.compiler import CACHE_BYTES, FUSES_LOOPS
from driftswarm.backend.devices import by_device
from driftswarm.backend.shortcuts import shortcut, with_explicit_arguments

T = TypeVar("T")


def evenly(total: int, most: int) -> int:
    """The size, of 1 to `most`, that cuts `total` into the fewest pieces with least padding."""
    return math.ceil(total / math.ceil(total / max(1, most)))


def in_cache(function: Callable[[Any, jax.Array], T], size: int, given: Any, key: jax.Array) -> T:
    """`function(given, key)`, which works on `size` bytes. A CPU takes many keys in groups."""
    # Before loops were fused, every operation cost a call, so the widest batch was the best.
    on_a_cpu = functools.partial(_in_groups, function, size) if FUSES_LOOPS else function
    return by_device(on_a_cpu, function, given, key)


def _in_groups(function: Callable[..., T], size: int, *arguments: Any) -> T:
    closed, given = with_explicit_arguments(function, *arguments)
    traced = jax.jit(closed)
    grouped: Any = jax.custom_batching.custom_vmap(traced)

    def batch(count: int, batched: Any, given: Any) -> tuple[Any, Any]:
        (leaves, structure), flags = jax.tree.flatten(given), jax.tree.leaves(batched)
        own = {n: leaves[n] for n, is_own in enumerate(flags) if is_own}

        def one(own: dict[int, jax.Array]) -> Any:
            return traced(jax.tree.unflatten(structure, (dict(enumerate(leaves)) | own).values()))

        # The batch may be sharded, so every device has a share of each group.
        devices = jax.device_count("cpu")
        width = devices * evenly(math.ceil(count / devices) or 1, CACHE_BYTES // size)
        if width >= count or not flags[-1]:  # with one key, the batch shares its draws
            found = jax.vmap(one, axis_size=count)(own)
        else:
            groups = jax.lax.map(jax.vmap(one), jax.tree.map(functools.partial(_cut, width), own))
            found = jax.tree.map(functools.partial(_joined, count), groups)
        return found, jax.tree.map(lambda _: True, found)

    grouped.def_vmap(batch)
    result: T = shortcut(grouped, traced)(given)
    return result


def _cut(width: int, rows: jax.Array) -> jax.Array:
    padded = jnp.concatenate([rows, rows[: -len(rows) % width]])
    return jnp.swapaxes(padded.reshape(width, len(padded) // width, *rows.shape[1:]), 0, 1)


def _joined(count: int, groups: jax.Array) -> jax.Array:
    rows = jnp.swapaxes(groups, 0, 1).reshape(math.prod(groups.shape[:2]), *groups.shape[2:])
    return rows[:count]
