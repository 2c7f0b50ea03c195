"""Code that differs by device. The variant is chosen when a program is lowered."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax

T = TypeVar("T")
_PLATFORM = jax.make_user_context(None)  # so that `jit` keeps the traces of each apart


@contextlib.contextmanager
def variants_for(platform: str) -> Iterator[None]:
    """Trace only the variants for this `platform`. They give the same results on any device."""
    with _PLATFORM("cpu" if platform == "cpu" else "accelerator"):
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
