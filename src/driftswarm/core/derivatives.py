"""Guards that turn a derivative which would be wrong into an error."""

import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from driftswarm.core.errors import StudyError

T = TypeVar("T")


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def without_derivative(_path: str, value: jax.Array) -> jax.Array:
    """`value`, an input that sets the odds of a discrete event. Differentiating it raises."""
    return value


def _refuse_derivative(path: str, primals: Any, tangents: Any) -> Any:
    if not isinstance(tangents[0], SymbolicZero):
        raise StudyError(
            f"{path} cannot be differentiated along one run: it sets the odds of discrete events, "
            "so the derivative would be a wrong 0. Differentiate ds.expectation instead."
        )
    return primals[0], tangents[0]


without_derivative.defjvp(_refuse_derivative, symbolic_zeros=True)


def jumping(what: str, outputs: T, causes: Any) -> T:
    """`outputs`, which move in jumps whenever any number in the pytree `causes` moves.

    `grad` raises, but only if it uses one of them; `jvp` gives them tangents of NaN.
    """
    arrays = map(jnp.asarray, jax.tree.leaves(causes))
    cause = sum(
        each.sum(dtype=float) for each in arrays if jnp.issubdtype(each.dtype, jnp.floating)
    )

    def guard(output: jax.Array) -> jax.Array:
        return _jumping(what, output, jax.lax.stop_gradient(output) + cause)

    guarded: T = jax.tree.map(guard, outputs)
    return guarded


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _jumping(_what: str, value: jax.Array, _witness: jax.Array) -> jax.Array:
    return value


def _undefined_tangent(what: str, primals: Any, tangents: Any) -> Any:
    still = isinstance(tangents[1], SymbolicZero)
    return _jumping(what, *primals), tangents[0] if still else _undefined.bind(
        tangents[1], what=what
    )


_jumping.defjvp(_undefined_tangent, symbolic_zeros=True)


def _refuse_transpose(_cotangent: Any, _tangent: Any, *, what: str) -> Any:
    raise StudyError(
        f"There is no valid gradient through {what}: it moves in jumps, which a derivative along "
        "one run misses. Use another output, or differentiate ds.expectation."
    )


def _not_a_number(tangent: jax.Array, *, what: str) -> jax.Array:
    return tangent + jnp.full_like(tangent, jnp.nan)


_undefined = Primitive("undefined_tangent")
_undefined.def_impl(_not_a_number)
_undefined.def_abstract_eval(lambda tangent, *, what: tangent)
mlir.register_lowering(_undefined, mlir.lower_fun(_not_a_number, multiple_results=False))
batching.defvectorized(_undefined)
ad.deflinear2(_undefined, _refuse_transpose)  # which skips an output that nothing uses
