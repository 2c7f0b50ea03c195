"""Components: frozen dataclasses that are pytrees, and whose fields declare the study schema."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, TypeVar, dataclass_transform

import jax
import numpy as np

from driftswarm.core.errors import join

if TYPE_CHECKING:
    from driftswarm.core.validation import Checker

Scalar: TypeAlias = float | jax.Array
PyTree: TypeAlias = Any


@dataclasses.dataclass(frozen=True)
class Number:
    """A real number and its range. It is a leaf, so it can be traced, swept and differentiated."""

    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None
    optional: bool = False
    probability: bool = False
    """It sets the odds of a discrete event, so its pathwise derivative would be a wrong zero."""


@dataclasses.dataclass(frozen=True)
class Count:
    """A whole number and its range. It is static, because it fixes the shape of arrays."""

    at_least: int
    at_most: int
    optional: bool = False


@dataclasses.dataclass(frozen=True)
class Choice:
    """One of a few static values."""

    options: tuple[object, ...]


@dataclasses.dataclass(frozen=True)
class Part:
    """A nested component of the given family."""

    family: type[Component]
    optional: bool = False


@dataclasses.dataclass(frozen=True)
class NamedParts:
    """Components of the given family, under names that the user chooses."""

    family: type[Component]
    usual: type[Component] | None = None
    """The class of a table that gives no `kind`, and whose name is not one."""


@dataclasses.dataclass(frozen=True)
class Static:
    """Anything else that is fixed at compile time. The component checks it itself."""


@dataclasses.dataclass(frozen=True)
class Unused:
    """Why a setting has no effect. Any value but its default is refused."""

    reason: str
    harmless: bool = False
    """Whether it is plain to see why, as with no mutants, so that only a sweep of it is refused."""


def idle_if_zero(value: Any, reason: str, *names: str) -> dict[str, Unused]:
    """`names` as harmlessly unused, if `value` is known to be 0."""
    is_zero = isinstance(value, int | float | np.number) and value == 0
    return dict.fromkeys(names if is_zero else (), Unused(reason, harmless=True))


class FrozenTable(dict[str, Any]):
    """A table that can be a static field."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


Spec: TypeAlias = Number | Count | Choice | Part | NamedParts | Static


def number(default: Any = dataclasses.MISSING, **limits: Any) -> Any:
    """Declare a field of a component that holds a real number.

    The field is a leaf of the pytree, so it can be traced, swept, differentiated and tuned. Its
    range is checked when the component is played, or changed by `replace`.

    Args:
        default: The value unless one is given. If it is left out, the field must be set. A default
            of None lets the field hold None.
        **limits: Any of the bounds `at_least`, `above`, `at_most` and `below`. Add
            `probability=True` if the number sets the odds of a discrete event, so that
            `expectation` takes differences for it.

    Returns:
        A dataclass field, to assign in the body of the class.

    Examples:
        >>> import driftswarm as ds
        >>> class Scaled(ds.Squared):
        ...     weight: float = ds.number(2.0, above=0)
        ...     def unclipped(self, prediction, target):
        ...         return self.weight * (prediction - target) ** 2
        >>> Scaled()(3.0, 1.0), Scaled(weight=0.5)(3.0, 1.0)
        (8.0, 2.0)
    """
    spec = Number(optional=default is None, **limits)
    return dataclasses.field(default=default, metadata={"spec": spec})


def count(default: Any = dataclasses.MISSING, *, at_least: int = 1, at_most: int = 10**9) -> Any:
    """Declare a field of a component that holds a whole number.

    The field is static, so it may fix the shape of an array. It can be swept, and each distinct
    value compiles its own program.

    Args:
        default: The value unless one is given. If it is left out, the field must be set. A default
            of None lets the field hold None.
        at_least: The least value allowed.
        at_most: The greatest value allowed.

    Returns:
        A dataclass field, to assign in the body of the class.

    Examples:
        >>> import driftswarm as ds
        >>> class Power(ds.Loss):
        ...     order: int = ds.count(4, at_most=8)
        ...     def unclipped(self, prediction, target):
        ...         return abs(prediction - target) ** self.order
        >>> Power()(3.0, 1.0), Power(order=3)(3.0, 1.0)
        (16.0, 8.0)
    """
    spec = Count(at_least, at_most, optional=default is None)
    return dataclasses.field(default=default, metadata={"spec": spec, "static": True})


def choice(default: object, *others: object) -> Any:
    """Declare a field of a component that holds one of a few values.

    The field is static, so methods may branch on it with a plain `if`. It can be swept, and each
    distinct value compiles its own program.

    Args:
        default: The value unless one is given.
        *others: The other values allowed. All must be hashable.

    Returns:
        A dataclass field, to assign in the body of the class.

    Examples:
        >>> import driftswarm as ds
        >>> class Halved(ds.Squared):
        ...     half: bool = ds.choice(True, False)
        ...     def unclipped(self, prediction, target):
        ...         return (prediction - target) ** 2 / (2 if self.half else 1)
        >>> Halved()(3.0, 1.0), Halved(half=False)(3.0, 1.0)
        (2.0, 4.0)
    """
    spec = Choice((default, *others))
    return dataclasses.field(default=default, metadata={"spec": spec, "static": True})


def part(family: type[Any], default: Any = dataclasses.MISSING, optional: bool = False) -> Any:
    """Declare a field of a component that holds another component.

    Dotted paths reach through it, so the inner component's numbers can be swept and tuned too.

    Args:
        family: The class that the value must be an instance of, such as `Loss`.
        default: A class, or a function of no arguments, that makes the default value. If it is
            left out, `family` makes it. A default of None lets the field hold None.
        optional: Whether the field may hold None, whatever its default.

    Returns:
        A dataclass field, to assign in the body of the class.

    Examples:
        >>> import driftswarm as ds
        >>> class Doubled(ds.Loss):
        ...     inner: ds.Loss = ds.part(ds.Loss, ds.Huber)
        ...     def unclipped(self, prediction, target):
        ...         return 2 * self.inner(prediction, target)
        >>> ds.replace(Doubled(), {"inner.delta": 0.5}).inner.delta
        0.5
    """
    spec = Part(family, optional or default is None)
    factory = family if default is dataclasses.MISSING else default or type(None)
    return dataclasses.field(default_factory=factory, metadata={"spec": spec})


def named_parts(
    family: type[Any],
    default: Callable[[], Mapping[str, Any]] = dict,
    usual: type[Any] | None = None,
) -> Any:
    """Declare a field that maps names to components of `family`."""
    return dataclasses.field(default_factory=default, metadata={"spec": NamedParts(family, usual)})


def static(default: Any = None) -> Any:
    """Declare a field of a component for lists, tables, functions or anything else hashable.

    Lists and arrays are frozen into tuples, and dicts into a hashable kind of dict. Each distinct
    value compiles its own program. The library does not check the value, so the component's own
    `check` should.

    Args:
        default: The value unless one is given.

    Returns:
        A dataclass field, to assign in the body of the class.

    Examples:
        >>> import driftswarm as ds
        >>> class Shaped(ds.Loss):
        ...     shape: object = ds.static(abs)
        ...     def unclipped(self, prediction, target):
        ...         return self.shape(prediction - target)
        >>> Shaped()(1.0, 3.0), Shaped(shape=lambda error: error**4)(1.0, 3.0)
        (2.0, 16.0)
    """
    return dataclasses.field(default=default, metadata={"spec": Static(), "static": True})


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Component:
    """The base of everything that a study is built from.

    A subclass becomes a frozen, keyword-only dataclass and a pytree. Give it a `kind`, as in
    `class Mine(Learner, kind="mine")`, and study files can name it.
    """

    kind: ClassVar[str | None] = None
    checks_use_itself: ClassVar[bool] = False
    """Whether its `check` refuses unused settings, as a study does over its whole sweep."""
    _specs: ClassVar[dict[str, Spec | None]] = {}
    _static: ClassVar[set[str]] = set()
    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        cls.kind = kind
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        cls._specs = {field.name: field.metadata.get("spec") for field in dataclasses.fields(cls)}
        cls._static = {each.name for each in dataclasses.fields(cls) if each.metadata.get("static")}
        jax.tree_util.register_pytree_with_keys(cls, _flatten, _unflatten)

    def __post_init__(self) -> None:
        for name, spec in self.specs().items():
            if isinstance(spec, Static):
                object.__setattr__(self, name, _frozen(getattr(self, name)))

    def check(self, checker: Checker) -> None:
        """Check whatever involves several fields. Each field's own range already holds.

        Args:
            checker: Call its `require(condition, name, value, problem)` for each demand. A false
                condition raises `StudyError`, with the message "name = value problem".
        """

    def unused(self) -> dict[str, Unused]:
        """The settings that its other settings leave with no effect, by their paths inside it."""
        return {}

    def outdated(self, shortcut: str, *methods: str) -> bool:
        """Whether a subclass has replaced one of `methods` since `shortcut` was written for them.

        A fast path, or a claim such as convexity, holds only for the code that it was derived from.
        """
        for cls in type(self).__mro__:
            if shortcut in vars(cls):
                return False
            if not vars(cls).keys().isdisjoint(methods):
                return True
        raise AttributeError(shortcut)

    @classmethod
    def kinds(cls) -> dict[str, type[Self]]:
        """Every class of this family that a study file can name."""
        found = {cls.kind: cls} if cls.kind and not inspect.isabstract(cls) else {}
        for subclass in cls.__subclasses__():
            found |= subclass.kinds()
        return found

    @classmethod
    def specs(cls) -> dict[str, Spec | None]:
        """Each field's declaration; None for a plain dataclass field, which goes unchecked."""
        return cls._specs

    def with_fields(self, changes: Mapping[str, Any]) -> Self:
        """Copy the component with some fields set, unchecked.

        Override it where setting one field clears another.

        Args:
            changes: The new values, by the names of its own fields.

        Returns:
            The copy.
        """
        return dataclasses.replace(self, **changes)


def _flatten(component: Component) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
    # `register_dataclass` gives equal structures to classes with the same fields, and jit then
    # sometimes runs one class's program for another. So the class is part of the static data.
    children, fixed = dict[str, Any](), dict[str, Any]()
    for name in component._specs:
        (fixed if name in component._static else children)[name] = getattr(component, name)
    keyed = [(jax.tree_util.GetAttrKey(name), child) for name, child in children.items()]
    return keyed, (type(component), tuple(children), tuple(fixed.items()))


def _unflatten(structure: tuple[Any, ...], children: Iterable[Any]) -> Any:
    cls, names, fixed = structure
    component = object.__new__(cls)
    vars(component).update(zip(names, children, strict=True), **dict(fixed))
    return component


class _FrozenList(tuple[Any, ...]):
    """Marks a list as frozen already, since it may be long and copies are frequent."""


def _frozen(value: Any) -> Any:
    if isinstance(value, _FrozenList):
        return value
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return FrozenTable({name: _frozen(item) for name, item in value.items()})
    is_list = type(value) in (list, tuple, range)
    return _FrozenList(map(_frozen, value)) if is_list else value


C = TypeVar("C", bound=Component)


def default_of(field: dataclasses.Field[Any]) -> Any:
    """What a field holds unless it is set; `dataclasses.MISSING` if it must be."""
    return field.default_factory() if callable(field.default_factory) else field.default


def direct_parts(component: Component) -> dict[str, Component]:
    """The components that the fields of `component` hold, by path."""
    found: dict[str, Component] = {}
    for name, spec in component.specs().items():
        value = getattr(component, name)
        if isinstance(spec, NamedParts):
            found |= {join(name, label): item for label, item in value.items()}
        elif isinstance(value, Component):
            found[name] = value
    return found


def parts_of(component: Component, path: str = "") -> Iterator[tuple[str, Component]]:
    """`component` and every component inside it, each with its path."""
    yield path, component
    for name, each in direct_parts(component).items():
        yield from parts_of(each, join(path, name))


def map_fields(function: Callable[[Any, Spec | None, str], Any], component: C, path: str = "") -> C:
    """Apply `function(value, declaration, path)` to every field that is set, innermost first."""

    def mapped(value: Any, spec: Spec | None, where: str) -> Any:
        if isinstance(spec, NamedParts):
            part = Part(spec.family)
            return {name: mapped(item, part, join(where, name)) for name, item in value.items()}
        value = map_fields(function, value, where) if isinstance(value, Component) else value
        return None if value is None else function(value, spec, where)

    later, specs = copy.copy(component), component.specs().items()
    vars(later).update({n: mapped(getattr(component, n), s, join(path, n)) for n, s in specs})
    return later


def map_numbers(function: Callable[[Any, Number, str], Any], component: C) -> C:
    """Apply `function(value, declaration, path)` to every number that is set in `component`."""
    return map_fields(
        lambda value, spec, path: (
            function(value, spec, path) if isinstance(spec, Number) else value
        ),
        component,
    )


def map_parts(function: Callable[[Component], Component], component: C) -> C:
    """Apply `function` to every component inside `component`."""
    return map_fields(lambda v, *_: function(v) if isinstance(v, Component) else v, component)


def numbers_of(component: Component) -> dict[str, tuple[Any, Number]]:
    """Every number that is set in `component`, with its declaration, by path."""
    found: dict[str, tuple[Any, Number]] = {}
    map_numbers(lambda value, spec, path: found.setdefault(path, (value, spec)), component)
    return found


def arrays_of(component: Component) -> dict[str, PyTree]:
    """Every ordinary field that holds arrays, such as a network's weights, by path."""
    return {
        join(path, name): value
        for path, each in parts_of(component)
        for name, spec in each.specs().items()
        if spec is None
        and name not in each._static
        and not isinstance(value := getattr(each, name), Component)
        and jax.tree.leaves(value)
    }


def with_numbers(component: C, values: Mapping[str, Any]) -> C:
    """`component` with other values for some numbers or arrays that it has, unchecked."""
    return map_fields(lambda value, _spec, path: values.get(path, value), component)


def is_built_in(definition: Any) -> bool:
    """Whether a class or function is this library's own."""
    return str(getattr(definition, "__module__", "")).startswith("driftswarm.")
