"""Code that differs by device. The variant is chosen when a program is lowered."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import jax

T = TypeVar("T")
_PLATFORM = jax.make_user_context(None)  # so that `jit` keeps the traces of each apart
_VARIANTS = (None, "cpu", "accelerator")


def variants_for(platform: str) -> "contextlib._GeneratorContextManager[None]":
    """A context or decorator in which only the variants for this `platform` are traced.

    They give the same results on any device.
    """
    return _variant("cpu" if platform == "cpu" else "accelerator")


@contextlib.contextmanager
def _variant(name: str | None) -> Iterator[None]:
    with _PLATFORM(name):
        yield


def for_accelerator() -> bool:
    """Whether what is being traced is known to be an accelerator's variant."""
    return bool(_PLATFORM.value == "accelerator")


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


class WithSlope(Generic[T]):
    """A `jax.custom_jvp` whose rule is traced for the same variant as the function was.

    JAX traces a rule later. Under `vmap` it trusts the two to put the batch on the same axis.
    """

    def __init__(self, function: Callable[..., T], **settings: Any) -> None:
        functools.update_wrapper(self, function)
        self._variants: dict[str | None, jax.custom_jvp[T]] = {
            each: jax.custom_jvp(_variant(each)(function), **settings) for each in _VARIANTS
        }

    def __call__(self, *arguments: Any) -> T:
        return self._variants[_PLATFORM.value](*arguments)

    def defjvp(self, rule: Callable[..., Any], **settings: Any) -> None:
        for each, function in self._variants.items():
            function.defjvp(_variant(each)(rule), **settings)

    def defjvps(self, *rules: Callable[..., Any]) -> None:
        for each, function in self._variants.items():
            function.defjvps(*map(_variant(each), rules))
