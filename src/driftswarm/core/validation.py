"""Checks on components, shared by study files and the Python API."""

import dataclasses
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.core.component import (
    Choice,
    Component,
    Count,
    NamedParts,
    Number,
    Part,
    Spec,
    Unused,
    default_of,
    parts_of,
)
from driftswarm.core.errors import bad_value, join, suggest

LONGEST_NAME = 60
_BOUNDS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "at_most": operator.le,
    "below": operator.lt,
}


@dataclasses.dataclass(frozen=True)
class Checker:
    """Raises on a condition that is known to fail, and collects those that are traced."""

    path: str = ""
    traced: list[jax.Array] = dataclasses.field(default_factory=list)

    def at(self, name: str) -> "Checker":
        """The checker for the part called `name`."""
        return Checker(join(self.path, name), self.traced)

    @property
    def in_range(self) -> jax.Array | bool:
        """Whether every traced condition holds."""
        return jnp.stack(self.traced).all() if self.traced else True

    def require(self, condition: Any, name: str, value: object, problem: str) -> None:
        """Demand `condition` of field `name`. `problem` follows "name = value", with the fix."""
        if isinstance(condition, jax.core.Tracer):
            self.traced.append(jnp.asarray(condition))
        elif not condition:
            # Under `grad` alone a value is a tracer, yet comparisons with it are concrete.
            known = value.to_concrete_value() if isinstance(value, jax.core.Tracer) else value
            raise bad_value(join(self.path, name), known, problem)


def validate(component: Component, path: str = "", allow_unused: bool = False) -> jax.Array | bool:
    """Raise `StudyError` for any bad value in `component`, or one that would be ignored.

    A traced value cannot raise, so the result says whether all of those are in range.
    """
    checker = Checker(path)
    _check_component(checker, component)
    if not (allow_unused or component.checks_use_itself):
        check_used(checker, [component])
    return checker.in_range


def check_used(checker: Checker, points: Sequence[Component]) -> None:
    """Refuse a setting that is not at its default, if none of the `points` that have it use it."""
    unused = [_unused_settings(point) for point in points]
    for path in dict.fromkeys(path for found in unused for path in found):
        settings = [found[path] for found in unused if path in found]
        parent, _, name = path.rpartition(".")
        holders = (dict(parts_of(point)).get(parent) for point in points)
        if sum(hasattr(holder, name) for holder in holders) > len(settings):
            continue
        for value, default, why in settings:
            is_usual = _is_same(value, settings[0][0] if why.harmless else default)
            checker.require(is_usual, path, value, f"would be ignored: {why.reason}. Remove it.")


def _unused_settings(component: Component) -> dict[str, tuple[Any, Any, Unused]]:
    """By path: the value, the default, and why it has no effect."""
    found = {}
    for path, part in parts_of(component):
        for inner, why in part.unused().items():
            *parents, name = inner.split(".")
            holder = functools.reduce(getattr, parents, part)
            default = default_of(holder.__dataclass_fields__[name])
            found[join(path, inner)] = getattr(holder, name), default, why
    return found


def is_default(component: Component, name: str) -> bool:
    """Whether the field `name` is known to hold its default."""
    value, field = getattr(component, name), component.__dataclass_fields__[name]
    is_plain = all(isinstance(leaf, int | float) for leaf in jax.tree.leaves(value))
    return is_plain and bool(value == default_of(field))


def _is_same(value: Any, usual: Any) -> Any:
    if value is usual or value is None or usual is None or isinstance(value, Component):
        return value is usual or (type(value) is type(usual) and value == usual)
    return abs(value - usual) <= 1e-6 * abs(usual)  # it may have been rounded to float32


def check_field(checker: Checker, name: str, value: Any, spec: Spec | None) -> None:
    """Check one value against its declaration."""
    match spec:
        case Number() if not (value is None and spec.optional):
            _check_number(checker, name, value, spec)
        case Count(at_least, at_most, optional) if not (value is None and optional):
            wanted = f"a whole number from {at_least:,} to {at_most:,}"
            traced = isinstance(value, jax.core.Tracer)
            checker.require(not traced, name, "<traced>", "fixes a shape. Pass a Python int.")
            whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
            checker.require(whole, name, value, f"has the wrong type. Use {wanted}.")
            in_range = at_least <= value <= at_most
            checker.require(in_range, name, value, f"is out of range. Use {wanted}.")
        case Choice(options):
            if not any(type(value) is type(option) and value == option for option in options):
                fix = suggest(value, (str(option).lower() for option in options))
                checker.require(False, name, value, f"is not an option. {fix}")
        case Part(family, optional) if not (value is None and optional):
            if not isinstance(value, family):  # the advice costs more than the check
                examples = ", ".join(sorted(f"{cls.__name__}()" for cls in family.kinds().values()))
                wanted = f"Use {examples or family.__name__ + '()'}, or an instance of a subclass."
                checker.require(False, name, value, f"has the wrong type. {wanted}")
            _check_component(checker.at(name), value)
        case NamedParts(family):
            wanted = f"Use a dict from names to {family.__name__} instances."
            checker.require(isinstance(value, dict), name, value, f"has the wrong type. {wanted}")
            check_names(checker, name, value)
            for label, item in value.items():
                checker.require("." not in label, name, label, "has a dot. Use a name without.")
                check_field(checker.at(name), label, item, Part(family))


def check_names(checker: Checker, name: str, named: Mapping[Any, Any]) -> None:
    """Check names that the user chose, which end up in tables and legends."""
    for label in named:
        printable = isinstance(label, str) and label.isprintable() and label.strip()
        checker.require(
            printable and len(label) <= LONGEST_NAME,
            name,
            label,
            f"cannot be a name. Use 1 to {LONGEST_NAME} printable characters.",
        )


def is_numbers(value: Any, dimensions: int) -> bool:
    """Whether `value` is a non-empty, rectangular nest of finite numbers."""
    try:
        array = np.array(value)
    except ValueError:
        return False
    shaped = array.ndim == dimensions and array.size > 0
    return shaped and array.dtype.kind in "fi" and bool(np.isfinite(array).all())


def _check_component(checker: Checker, component: Component) -> None:
    for name, spec in component.specs().items():
        check_field(checker, name, getattr(component, name), spec)
    component.check(checker)


def _check_number(checker: Checker, name: str, value: Any, spec: Number) -> None:
    bounds = {word: getattr(spec, word) for word in _BOUNDS if getattr(spec, word) is not None}
    limits = " and ".join(f"{word.replace('_', ' ')} {bound:g}" for word, bound in bounds.items())
    fix = f"Use a finite number that is {limits}." if limits else "Use a finite number."
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        real = jnp.isdtype(value.dtype, ("integral", "real floating"))
        single = f"Use one number, and jax.vmap or a sweep for several. {fix}"
        checker.require(value.ndim == 0, name, value, f"has the wrong type. {single}")
    else:
        real = isinstance(value, int | float) and not isinstance(value, bool)
    checker.require(real, name, value, f"has the wrong type. {fix}")
    if isinstance(value, jax.core.Tracer):
        checker.require(jnp.isfinite(value), name, value, f"is not finite. {fix}")
    else:
        value = value.item() if hasattr(value, "item") else value
        finite = abs(value) <= float(np.finfo(np.float32).max)
        checker.require(finite, name, value, f"is not finite in float32. {fix}")
    for word, bound in bounds.items():
        checker.require(_BOUNDS[word](value, bound), name, value, f"is out of range. {fix}")
