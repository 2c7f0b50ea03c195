"""Components to and from the plain nested tables of a study file."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from driftswarm.core.component import (
    Component,
    NamedParts,
    Number,
    Part,
    Spec,
    default_of,
    is_built_in,
)
from driftswarm.core.errors import StudyError, bad_value, join, suggest, unknown_key

C = TypeVar("C", bound=Component)
_MOST_LISTED = 10_000  # a larger array is described by its digest


def from_table(family: type[C], table: Any, path: str = "", default: type[C] | None = None) -> C:
    """Build a component of `family`; `default` is its class where `table` gives no `kind`.

    A `kind` only picks among classes that are already defined, so a table cannot run code.
    """
    if isinstance(table, family):
        return table
    kinds = family.kinds()
    if kinds and isinstance(table, str):
        table = {"kind": table}
    if not isinstance(table, Mapping):
        raise bad_value(path, table, f"has the wrong type. Use a table, such as [{path}].")
    values, cls = dict(table), default or family
    if kinds:
        kind = values.pop("kind", cls.kind)
        if kind is None:
            raise StudyError(f"{join(path, 'kind')} is missing. Choose from: {', '.join(kinds)}.")
        if not isinstance(kind, str) or kind not in kinds:
            raise bad_value(join(path, "kind"), kind, f"is unknown. {suggest(kind, kinds)}")
        cls = kinds[kind]
    specs = settings_of(cls)
    for name, value in values.items():
        if name not in specs:
            kind = cls.kind if len(kinds) > 1 else None
            raise unknown_key(
                path, name, value, [*specs, "kind"] if kind and specs else specs, kind
            )
    for name, spec in specs.items():
        usual, where = default_of(cls.__dataclass_fields__[name]), join(path, name)
        if name in values:
            values[name] = parse_field(values[name], spec, where, usual)
        elif usual is dataclasses.MISSING:
            raise StudyError(f"{where} is missing. Give it a value.")
    return cls(**values)


def settings_of(cls: type[Component]) -> dict[str, Spec | None]:
    """The fields that a user may set, as opposed to those that a component works out."""
    return {name: spec for name, spec in cls.specs().items() if cls.__dataclass_fields__[name].init}


def parse_field(value: Any, spec: Spec | None, path: str, usual: Any = None) -> Any:
    """Turn tables into components where `spec` asks for them, by default of `usual`'s class."""
    if isinstance(spec, Part):
        if spec.optional and _is_none(value):
            return None
        default = type(usual) if isinstance(usual, spec.family) else None
        return from_table(spec.family, value, path, default)
    if isinstance(spec, NamedParts):
        tables = (Mapping, Component)
        if not isinstance(value, Mapping) or not all(isinstance(v, tables) for v in value.values()):
            raise bad_value(path, value, f"has the wrong type. Use tables, such as [{path}.NAME].")
        kinds = spec.family.kinds()
        return {
            name: from_table(spec.family, table, join(path, name), kinds.get(name, spec.usual))
            for name, table in value.items()
        }
    return value


def _is_none(value: Any) -> bool:
    """TOML has no null, so a part that is left out is spelt as a kind."""
    return value is None or (
        isinstance(value, str | Mapping) and value in ("none", {"kind": "none"})
    )


def to_table(component: Component) -> dict[str, Any]:
    """Every value of `component`, defaults included, as `from_table` reads them."""
    cls = type(component)
    table: dict[str, Any] = {}
    if cls.kind or cls.__base__ is not Component:
        table["kind"] = cls.kind or f"{cls.__module__}.{cls.__qualname__}"
    for name, spec in settings_of(cls).items():
        value = getattr(component, name)
        if value is not None:
            table[name] = float(value) if isinstance(spec, Number) else to_plain(value)
        elif isinstance(spec, Part) and default_of(cls.__dataclass_fields__[name]) is not None:
            table[name] = "none"
    return table


def with_defaults(family: type[Component], table: Mapping[str, Any]) -> dict[str, Any]:
    """A table that `to_table` wrote, with today's default for each setting that it lacks.

    Nothing is built or checked, so the table may hold values that are now refused.
    """
    cls = family.kinds().get(table["kind"]) if "kind" in table else family
    filled = ({"kind": cls.kind} if cls and cls.kind else {}) | dict(table)
    for field in dataclasses.fields(cls) if cls else ():
        name, spec = field.name, field.metadata.get("spec")
        default = default_of(field)
        if name not in table and spec:
            if default is not None and default is not dataclasses.MISSING:
                filled[name] = to_plain(default)
        elif isinstance(table.get(name), Mapping) and isinstance(spec, Part):
            usual = spec.family if default is None or "kind" in table[name] else type(default)
            filled[name] = with_defaults(usual, table[name])
        elif name in table and isinstance(spec, NamedParts):
            filled[name] = {key: with_defaults(spec.family, t) for key, t in table[name].items()}
    return filled


def to_plain(value: Any) -> Any:
    """`value` with components as tables and arrays as lists."""
    if isinstance(value, Component):
        return to_table(value)
    if isinstance(value, Mapping):
        return {name: to_plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return value.tolist() if value.size <= _MOST_LISTED else _digest(np.asarray(value))
    if value is None or isinstance(value, str | int | float):
        return value
    leaves = jax.tree.leaves(value)
    return "<Python code>" if len(leaves) == 1 and leaves[0] is value else to_plain(leaves)


def _digest(array: np.ndarray[Any, Any]) -> str:
    return (
        f"<{array.dtype}{list(array.shape)}, SHA-256 {hashlib.sha256(array.tobytes()).hexdigest()}>"
    )


def holds_users_code(value: Any) -> bool:
    """Whether `value` holds a class, function or other object, which no table can pin down."""
    if isinstance(value, Component):
        fields = [getattr(value, name) for name in value.specs()]
        return not is_built_in(type(value)) or holds_users_code(fields)
    if isinstance(value, Mapping | list | tuple):
        return any(map(holds_users_code, value.values() if isinstance(value, Mapping) else value))
    return not isinstance(value, str | int | float | jax.Array | np.ndarray | np.generic | None)
