"""What makes two studies the same, so that one may reuse the other's runs."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jaxlib

import driftswarm
from driftswarm.core.component import parts_of
from driftswarm.core.paths import get_path
from driftswarm.core.tables import with_defaults
from driftswarm.predictors.filters.blocks import Blocks
from driftswarm.predictors.filters.filter_swarm import FilterSwarm
from driftswarm.predictors.filters.kalman import Kalman
from driftswarm.simulation.simulation import Simulation
from driftswarm.study.study import Study
from driftswarm.worlds.regret import FIRST_TRUTH, StaticRegret

FORMAT_VERSION = 1
FILTERS = "filters"
OLD_FILTERS = "its runs come from the filters of version 0.1, and cannot be mixed with new ones"
_AMOUNT = ("runs", "standard_error", "reference")  # how much is done and shown, not which study


def versions() -> dict[str, str]:
    """The versions of the libraries that decide a result."""
    return {each.__name__: each.__version__ for each in (driftswarm, jax, jaxlib)}


def describe(study: Study, points: Sequence[Simulation], code: Sequence[str]) -> dict[str, str]:
    """The resolved `study` as JSON, what any static regret is against, and a digest of `code`."""
    described = {"study": json.dumps(study.to_table(), default=str)}
    if any(comparators := {_comparator(point) for point in points}):
        described["comparator"] = " or ".join(sorted(comparators))
    if any(map(_has_new_filters, points)):
        described[FILTERS] = "2"
    if code:
        described["code"] = hashlib.sha256("".join(code).encode()).hexdigest()
    return described


def _has_new_filters(point: Simulation) -> bool:
    """Whether it has a filter that learned otherwise in version 0.1."""
    return any(
        isinstance(each, FilterSwarm)
        or (isinstance(each, Kalman) and Blocks.of(point.parameter_count, each.block).count > 1)
        for _, each in parts_of(point)
    )


def _comparator(point: Simulation) -> str:
    """What static regret is measured against."""
    if not isinstance(regret := point.regret, StaticRegret):
        return ""
    if regret.is_hindsight(point.environment, point.model, point.loss):
        return "hindsight"
    return FIRST_TRUTH if regret.comparator in (None, FIRST_TRUTH) else "given"


def identity(described: dict[str, Any]) -> str:
    """A digest that is equal for descriptions of the same study."""
    table = _values(described)
    essence = [table, list(table["sweep"]), described.get("code")]
    essence += [described[FILTERS]] if FILTERS in described else []
    return hashlib.sha256(json.dumps(essence, sort_keys=True).encode()).hexdigest()


def difference(stored: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    """How two described studies differ, in words, if they do."""
    there, here = _values(stored), _values(wanted)
    if found := next(_differences(there, here), None):
        return found
    if list(there["sweep"]) != list(here["sweep"]):
        return "its sweep has the axes in another order"
    if stored.get("code") != wanted.get("code"):
        return "your own Python code, or the version of driftswarm or JAX that runs it, has changed"
    return OLD_FILTERS if stored.get(FILTERS) != wanted.get(FILTERS) else None


def _values(described: dict[str, Any]) -> dict[str, Any]:
    """Versions differ in the settings that they have and write, so defaults are filled in anew."""
    table = with_defaults(Simulation, with_defaults(Study, json.loads(described["study"])))
    if table["regret"].get("kind") == "static":  # version 0.1 never compared with hindsight
        table["regret"].setdefault("comparator", described.get("comparator", FIRST_TRUTH))
    for axes in table.keys() & {"sweep", "choose"}:
        table[axes] = {
            path: [_on_axis(table, path, value) for value in values]
            for path, values in table[axes].items()
        }
    return {key: value for key, value in table.items() if key not in _AMOUNT}


def _on_axis(table: dict[str, Any], path: str, value: Any) -> Any:
    """A swept part, with its defaults. Only its place in the `table` says what it is."""
    if not isinstance(value, dict):
        return value
    return get_path(with_defaults(Simulation, _placed(table, path, value)), path)


def _placed(table: dict[str, Any], path: str, value: Any) -> dict[str, Any]:
    name, _, rest = path.partition(".")
    return table | {name: _placed(table.get(name, {}), rest, value) if rest else value}


def _differences(stored: object, wanted: object, path: str = "") -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(wanted, dict):
        for key in stored | wanted:
            yield from _differences(stored.get(key), wanted.get(key), f"{path}.{key}".lstrip("."))
    elif stored != wanted:
        there, here = ("not set" if value is None else value for value in (stored, wanted))
        yield f"{path} is {there} there, and {here} here"
