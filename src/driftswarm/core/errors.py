"""The one error that bad input raises, and the phrases its messages share."""

import difflib
import reprlib
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


class StudyError(ValueError):
    """The error that bad input raises. The message names the key, the value and the fix.

    It is a `ValueError`.

    Examples:
        >>> import driftswarm as ds
        >>> try:
        ...     ds.replace(ds.Environment(), {"noise": -1})
        ... except ds.StudyError as error:
        ...     print(str(error).split(".")[0])
        noise = -1 is out of range
    """


def join(path: str, name: str) -> str:
    """The dotted path of `name` inside `path`."""
    return f"{path}.{name}" if path else name


def bad_value(path: str, value: Any, problem: str) -> StudyError:
    """An error for a value that cannot stand at `path`; `problem` ends with the fix."""
    is_scalar = isinstance(value, np.generic | np.ndarray | jax.Array) and value.shape == ()
    concrete = is_scalar and not isinstance(value, jax.core.Tracer)
    shown = value.item() if concrete and jnp.issubdtype(value.dtype, jnp.number) else value
    return StudyError(f"{path} = {_BRIEF.repr(shown)} {problem}")


def suggest(name: object, choices: Iterable[str]) -> str:
    """The nearest of `choices` to a mistyped `name`, then all of them."""
    known = list(choices)
    if not known:
        return "Remove it: nothing can be set there."
    nearest = difflib.get_close_matches(str(name)[:100].lower(), known, n=1)
    guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return f"{guess}Choose from: {', '.join(known)}."


def unknown_key(
    path: str, name: str, value: object, choices: Iterable[str], kind: str | None = None
) -> StudyError:
    """An error for a key that does not exist inside `path`, which holds a `kind` if it has one."""
    whose = f" for kind {kind!r}" if kind else ""
    home = _HOMES.get(name, path)
    move = f"Its place is {join(home, name) if home else 'the top of the file'}."
    fix = suggest(name, choices) if home == path or path.startswith("baselines") else move
    return bad_value(join(path, name), value, f"is an unknown key{whose}. {fix}")


# Keys that have one place in a study, and are easily put in another table.
_HOMES = {
    **dict.fromkeys(("steps", "runs", "standard_error", "seed", "dtype", "reference"), ""),
    **dict.fromkeys(("together", "trial_runs"), ""),
    **dict.fromkeys(("features", "noise", "initial_scale", "correlation", "drift"), "environment"),
    **dict.fromkeys(("size", "mutation"), "swarm"),
    **dict.fromkeys(("drift_ratio", "decay"), "swarm.mutation"),
}
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 80
