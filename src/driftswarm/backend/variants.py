"""Choosing between two ways of computing the same thing."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from driftswarm.backend.hints import batch_max

T = TypeVar("T")
_PLATFORM = jax.make_user_context(None)  # so that `jit` keeps the traces of each apart


@contextlib.contextmanager
def variants_for(platform: str) -> Iterator[None]:
    """Trace only the variants for this `platform`. They give the same results on any device."""
    with _PLATFORM("cpu" if platform == "cpu" else "accelerator"):
        yield


def by_device(cpu: Callable[..., T], accelerator: Callable[..., T], *arguments: Any) -> T:
    """Call the variant for whichever device the program is lowered for."""
    if _PLATFORM.value is not None:
        return (cpu if _PLATFORM.value == "cpu" else accelerator)(*arguments)
    result: T = jax.lax.platform_dependent(
        *arguments,
        cpu=variants_for("cpu")(cpu),
        default=variants_for("accelerator")(accelerator),
    )
    return result


def one_at_a_time(function: Callable[..., T], *arguments: Any) -> T:
    """Call `function`, on a CPU for one member of any batch at a time. It has no reverse mode.

    There a batched LAPACK call blocks a pool thread while it waits for others of the same pool,
    so as many such calls at once as there are cores never return. It also lets a `cond` skip work.
    """
    return by_device(jax.custom_batching.sequential_vmap(function), function, *arguments)


def unless_rarely(condition: jax.Array, usual: T, rare: Callable[..., T], *arguments: Any) -> T:
    """`rare(*arguments)` if `condition` holds, or else `usual`. A CPU pays only where it does."""

    def one(condition: jax.Array, usual: T, *arguments: Any) -> Any:
        return jax.lax.cond(condition, lambda: rare(*arguments), lambda: usual)

    result: T = jax.lax.cond(
        batch_max(condition),
        lambda: one_at_a_time(one, condition, usual, *arguments),
        lambda: usual,
    )
    return result


def unless_unsound(sound: jax.Array, found: T, careful: Callable[..., T], *arguments: Any) -> T:
    """`found`, or `careful(*arguments)` where that is not `sound`. It has a reverse mode."""

    @jax.checkpoint  # or the usual branch would have to store as much as this one
    def repaired(found: T, *arguments: Any) -> T:
        mended: T = jax.tree.map(functools.partial(jnp.where, sound), found, careful(*arguments))
        return mended

    result: T = jax.lax.cond(batch_max(~sound), repaired, lambda same, *_: same, found, *arguments)
    return result


@jax.custom_jvp
def stays_at(value: jax.Array, special: float) -> jax.Array:
    """Whether `value` is `special` and is not being differentiated, so that a special case holds."""
    return value == special


@functools.partial(stays_at.defjvp, symbolic_zeros=True)
def _moves(primals: Any, tangents: Any) -> tuple[jax.Array, Any]:
    stays = stays_at(*primals) & _is_still(tangents[0])
    return stays, np.zeros(stays.shape, jax.dtypes.float0)


def shortcut(fast: Callable[..., T], plain: Callable[..., T]) -> Callable[..., T]:
    """The function `fast`, which equals `plain` and leaves all derivatives to it."""
    function = jax.custom_jvp(fast)

    def slope(primals: Any, tangents: Any) -> Any:
        # What has no tangent must stay out, since some numbers refuse to be differentiated.
        (leaves, structure), moves = jax.tree.flatten(primals), jax.tree.leaves(tangents)
        moving = {n: move for n, move in enumerate(moves) if not _is_still(move)}

        def of_moving(values: dict[int, jax.Array]) -> T:
            given = [values.get(n, leaf) for n, leaf in enumerate(leaves)]
            return plain(*jax.tree.unflatten(structure, given))

        return jax.jvp(of_moving, ({n: leaves[n] for n in moving},), (moving,))

    function.defjvp(slope, symbolic_zeros=True)
    return function


def _is_still(tangent: Any) -> bool:
    return isinstance(tangent, SymbolicZero) or tangent.dtype == jax.dtypes.float0
