"""Getting and setting a component's values by dotted path."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from driftswarm.core.component import Component, NamedParts, Part, Spec
from driftswarm.core.errors import StudyError, bad_value, join, unknown_key
from driftswarm.core.tables import parse_field, settings_of


def get_path(node: Any, path: str) -> Any:
    """The value at a `path` that is known to exist."""
    for name in path.split("."):
        node = node[name] if isinstance(node, Mapping) else getattr(node, name)
    return node


def set_paths(
    node: Any, changes: Mapping[str, Any], path: str = "", spec: Spec | None = None
) -> Any:
    """A copy of `node` with each path set. Whole parts are set before the paths inside them."""
    if not isinstance(changes, Mapping) or not all(isinstance(key, str) for key in changes):
        raise StudyError(f"Changes are a dict from dotted paths to values, not {changes!r}.")
    values, specs = _children(node, spec)
    direct: dict[str, Any] = {}
    nested: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in changes.items():
        name, dot, rest = key.partition(".")
        if dot:
            nested[name][rest] = value
        elif name in specs and value is None and isinstance(spec, NamedParts):
            del values[name]
        elif name in specs:
            direct[name] = parse_field(value, specs[name], join(path, name), values[name])
        elif isinstance(spec, NamedParts):
            direct |= parse_field({name: value}, spec, path)
        elif name == "kind" and isinstance(node, Component) and node.kind:
            raise bad_value(
                join(path, name),
                value,
                f'cannot be set alone. Set {path} itself, to a kind or to {{kind = "...", ...}}.',
            )
        else:
            raise unknown_key(path, name, value, specs)
    values |= direct
    for name, inner in nested.items():
        if name not in values:
            raise unknown_key(path, name, inner, specs)
        if values[name] is None:
            fix = f"Set {join(path, name)} first, or leave this out."
            raise bad_value(
                join(path, f"{name}.{next(iter(inner))}"), inner, f"has no place. {fix}"
            )
        direct[name] = set_paths(values[name], inner, join(path, name), specs.get(name))
    return node.with_fields(direct) if isinstance(node, Component) else values | direct


def _children(node: Any, spec: Spec | None) -> tuple[dict[str, Any], dict[str, Spec | None]]:
    if isinstance(node, Component):
        specs = settings_of(type(node))
        return {name: getattr(node, name) for name in specs}, specs
    if isinstance(spec, NamedParts):
        return dict(node), dict.fromkeys(node, Part(spec.family))
    return {}, {}
