"""Helpers that keep control flow cheap and derivatives honest under JAX's transformations."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.meshes import varying_like
from driftswarm.core.component import Component, Number, map_numbers
from driftswarm.core.derivatives import without_derivative
from driftswarm.core.tables import holds_users_code

C = TypeVar("C", bound=Component)
T = TypeVar("T")


def is_real(value: Any) -> bool:
    """Whether `value` is a float, or an array of them, or the type of such an array."""
    return isinstance(value, float) or jnp.issubdtype(getattr(value, "dtype", int), jnp.floating)


def chosen(condition: jax.Array, if_true: T, if_false: T) -> T:
    """`jnp.where` on every leaf of two pytrees."""
    tree: T = jax.tree.map(functools.partial(jnp.where, condition), if_true, if_false)
    return tree


def only_if(condition: jax.Array, step: Callable[[T], T], state: T) -> T:
    """`step(state)` if `condition` holds, or else `state`, at no cost that grows with its size."""
    if not isinstance(condition, jax.core.Tracer):  # an eager `cond` would compile in every call
        return step(state) if condition else state
    later: T = jax.lax.cond(condition, step, lambda same: same, varying_like(state, condition))
    return later


def compiled_if_eager(function: Callable[..., T]) -> Callable[..., T]:
    """Decorate a pure function of a valid component and arrays, so that an eager call is quick.

    A user's own code is still run line by line.
    """
    compiled = jax.jit(function)

    @functools.wraps(function)
    def call(component: Component, *arguments: Any) -> T:
        parts = jax.tree.leaves((component, arguments), lambda node: isinstance(node, Component))
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(parts))
        # `jit` would miss a later change to anything that a user's code refers to.
        compiles = not is_traced and not holds_users_code(parts)
        return (compiled if compiles else function)(component, *arguments)

    return call


def nan_unless(in_range: jax.Array | bool, tree: T) -> T:
    """`tree`, with NaN for every real number unless traced settings are `in_range`."""
    if in_range is True:
        return tree

    def poisoned(leaf: jax.Array) -> jax.Array:
        return leaf * jnp.where(in_range, 1, jnp.nan) if is_real(leaf) else leaf

    result: T = jax.tree.map(poisoned, tree)
    return result


def working_numbers(component: C) -> C:
    """`component` with its numbers as arrays of the working precision, safe to differentiate."""

    def convert(value: Any, spec: Number, path: str) -> jax.Array:
        array = jnp.asarray(value, float)
        return without_derivative(path, array) if spec.probability else array

    with jax.ensure_compile_time_eval():  # so that what is known stays known inside a caller's loop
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
