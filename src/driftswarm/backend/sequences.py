"""Running totals along the first axis. A CPU loops, where an accelerator would launch per row."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from driftswarm.backend.devices import by_device, for_accelerator
from driftswarm.backend.hints import materialised, scan_rows
from driftswarm.backend.reductions import dot_first

_LANES = 16
_Pair = tuple[jax.Array, jax.Array]


def running_sums(start: jax.Array, terms: jax.Array) -> jax.Array:
    """Row t is `start` plus the `terms` up to and including t."""
    return by_device(
        lambda: scan_rows(lambda total, term: (total + term,) * 2, start, terms)[1],
        lambda: start[None] + jnp.cumsum(terms, 0),
    )


def cumulative(values: jax.Array) -> jax.Array:
    """`jnp.cumsum` of a vector, which a CPU takes a register at a time."""
    if for_accelerator():
        return jnp.cumsum(values)
    rows = materialised(jnp.pad(values, (0, -len(values) % _LANES)).reshape(-1, _LANES))
    steps = jnp.asarray(np.triu(np.ones((_LANES, _LANES))), values.dtype)
    within = materialised(dot_first(rows.T[:, :, None], steps[:, None]))
    if len(rows) > 1:
        within += jnp.pad(cumulative(within[:-1, -1]), (1, 0))[:, None]
    return within.ravel()[: len(values)]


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

    def in_parallel() -> jax.Array:
        powers, sums = _composed(jnp.full((len(terms), *start.ndim * (1,)), discount), terms)
        return powers * start[None] + sums

    return by_device(lambda: jax.lax.scan(step, start, terms)[1], in_parallel)


def linear_recurrence(factors: jax.Array, start: jax.Array, terms: jax.Array) -> jax.Array:
    """As `discounted_sums`, with a row of `factors` for each term."""

    def in_parallel() -> jax.Array:
        products, sums = _composed(factors, terms)
        return products * start[None] + sums

    def step(total: jax.Array, row: _Pair) -> _Pair:
        return (row[0] * total + row[1],) * 2

    return by_device(lambda: scan_rows(step, start, (factors, terms))[1], in_parallel)


def captured(kept: jax.Array, marks: ArrayLike, first: jax.Array, rows: jax.Array) -> jax.Array:
    """`kept`, a row for each of `marks`, with those filled in that `rows` reach from `first` on."""
    places = jnp.asarray(marks, jnp.int32) - first
    is_here = (places >= 0) & (places < len(rows))
    return jnp.where(is_here[:, None], rows.at[places].get(mode="clip"), kept)


def discounted_squares(
    discounts: jax.Array, start: _Pair, terms: jax.Array, variances: jax.Array, weights: jax.Array
) -> tuple[_Pair, jax.Array]:
    """Follow a discounted sum of the `terms` for each column of `discounts`, and its variance.

    It gives the last sums and variances. It also gives the total over rows, with these `weights`,
    of each sum's mean square less its variance.
    """

    def step(carry: tuple[_Pair, _Pair], row: tuple[jax.Array, ...]) -> tuple[Any, None]:
        ((sums, variance), totals), (discount, term, added, weight) = carry, row
        sums, variance = (
            discount[:, None] * sums + term[None],
            discount * discount * variance + added,
        )
        return (
            (sums, variance),
            (totals[0] + weight * sums * sums, totals[1] + weight * variance),
        ), None

    def in_turn() -> tuple[_Pair, jax.Array]:
        first = start, jax.tree.map(jnp.zeros_like, start)
        (last, totals), _ = scan_rows(step, first, (discounts, terms, variances, weights))
        return last, totals[0].mean(1) - totals[1]

    def in_parallel() -> tuple[_Pair, jax.Array]:
        each_term = jnp.broadcast_to(jnp.eye(len(terms))[:, None], (*discounts.shape, len(terms)))
        powers, shares = _composed(discounts[..., None], each_term)
        sums = powers * start[0][None] + shares @ terms
        variance = powers[..., 0] ** 2 * start[1][None] + shares**2 @ variances
        return (sums[-1], variance[-1]), weights @ (jnp.mean(sums * sums, 2) - variance)

    return by_device(in_turn, in_parallel)


def _composed(discounts: jax.Array, terms: jax.Array) -> _Pair:
    """The running products of `discounts`, and the discounted sums of `terms`."""

    def compose(earlier: _Pair, later: _Pair) -> _Pair:
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    return jax.lax.associative_scan(compose, (discounts, terms))  # type: ignore[no-any-return]


def sums_by_slot(slots: jax.Array, terms: jax.Array, count: int) -> jax.Array:
    """For each of `count` slots, the sum of its rows of `terms`. Other slots are dropped."""

    def in_fixed_order() -> jax.Array:  # which a scatter on an accelerator does not keep
        is_own = jnp.arange(count)[:, None] == slots[None]
        is_own = jnp.expand_dims(is_own, range(2, terms.ndim + 1))
        return jnp.where(is_own, terms[None], 0).sum(1, dtype=terms.dtype)

    empty = jnp.zeros((count, *terms.shape[1:]), terms.dtype)
    return by_device(lambda: empty.at[slots].add(terms, mode="drop"), in_fixed_order)
