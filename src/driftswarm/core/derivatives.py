"""Guards that turn a derivative which would be wrong into an error."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from driftswarm.core.errors import StudyError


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


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def jumping(_what: str, value: jax.Array, _witness: jax.Array) -> jax.Array:
    """`value`, an output that moves in jumps whenever a witness of its shape moves at all.

    `grad` raises, but only if it uses this output; `jvp` gives it a tangent of NaN.
    """
    return value


@jumping.defjvp
def _undefined_tangent(what: str, primals: Any, tangents: Any) -> Any:
    return jumping(what, *primals), _undefined.bind(tangents[1], what=what)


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
