"""Running totals along the first axis. A CPU loops, where an accelerator would launch per row."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from driftswarm.backend.devices import by_device
from driftswarm.backend.hints import scan_rows

_Pair = tuple[jax.Array, jax.Array]


def running_sums(start: jax.Array, terms: jax.Array) -> jax.Array:
    """Row t is `start` plus the `terms` up to and including t."""
    return by_device(
        lambda: scan_rows(lambda total, term: (total + term,) * 2, start, terms)[1],
        lambda: start[None] + jnp.cumsum(terms, 0),
    )


def running_max(start: jax.Array, terms: jax.Array) -> jax.Array:
    """Row t is the largest of `start` and the `terms` up to and including t."""
    return by_device(
        lambda: scan_rows(lambda most, term: (jnp.maximum(most, term),) * 2, start, terms)[1],
        lambda: jnp.maximum(start, jax.lax.cummax(terms)),
    )


def discounted_sums(discount: ArrayLike, start: jax.Array, terms: jax.Array) -> jax.Array:
    """Row t is `discount` times the row before, or `start`, plus term t."""

    def step(total: jax.Array, term: jax.Array) -> _Pair:
        return (discount * total + term,) * 2

    def compose(earlier: _Pair, later: _Pair) -> _Pair:
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    def in_parallel() -> jax.Array:
        factors = jnp.broadcast_to(
            discount, (len(terms), *(jnp.shape(discount) or start.ndim * (1,)))
        )
        powers, sums = jax.lax.associative_scan(compose, (factors, terms))
        totals: jax.Array = powers * start[None] + sums
        return totals

    return by_device(lambda: jax.lax.scan(step, start, terms)[1], in_parallel)


def sums_by_slot(slots: jax.Array, terms: jax.Array, count: int) -> jax.Array:
    """For each of `count` slots, the sum of its rows of `terms`. Other slots are dropped."""

    def in_fixed_order() -> jax.Array:  # which a scatter on an accelerator does not keep
        is_own = jnp.arange(count)[:, None] == slots[None]
        is_own = jnp.expand_dims(is_own, range(2, terms.ndim + 1))
        return jnp.where(is_own, terms[None], 0).sum(1, dtype=terms.dtype)

    empty = jnp.zeros((count, *terms.shape[1:]), terms.dtype)
    return by_device(lambda: empty.at[slots].add(terms, mode="drop"), in_fixed_order)
