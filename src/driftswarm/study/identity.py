"""What makes two studies the same, so that one may reuse the other's runs."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import jax
import jaxlib

import driftswarm
from driftswarm.core.tables import holds_users_code
from driftswarm.core.tracing import working_numbers
from driftswarm.simulation.engine import Recording
from driftswarm.simulation.simulate import play
from driftswarm.study.study import Study

FORMAT_VERSION = 1
_AMOUNT = ("runs", "standard_error")  # how much of a study is done, not which study it is


def versions() -> dict[str, str]:
    """The versions of the libraries that decide a result."""
    return {each.__name__: each.__version__ for each in (driftswarm, jax, jaxlib)}


def describe(study: Study) -> dict[str, str]:
    """The resolved `study` as JSON; and, for a user's own code, a digest of what it computes."""
    described = {"study": json.dumps(study.to_table())}
    own = {jax.tree.structure(point): point for point in study.points() if holds_users_code(point)}
    if own:
        digest, key = hashlib.sha256(), jax.ShapeDtypeStruct((2,), "uint32")
        with jax.enable_x64(study.dtype == "float64"):
            for point in own.values():
                traced = play.trace(
                    working_numbers(point), key, Recording(study.steps, study.steps)
                )
                digest.update(traced.lower(lowering_platforms=("cpu",)).as_text().encode())
        described["code"] = digest.hexdigest()
    return described


def identity(described: dict[str, Any]) -> str:
    """A digest that is equal for descriptions of the same study."""
    table = _values(described)
    essence = [table, list(table["sweep"]), described.get("code")]
    return hashlib.sha256(json.dumps(essence, sort_keys=True).encode()).hexdigest()


def difference(stored: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    """How two described studies differ, in words, if they do."""
    there, here = _values(stored), _values(wanted)
    if found := next(_differences(there, here), None):
        return found
    if list(there["sweep"]) != list(here["sweep"]):
        return "its sweep has the axes in another order"
    if stored.get("code") != wanted.get("code"):
        return "your own Python code, or the version of JAX that traces it, has changed"
    return None


def _values(described: dict[str, Any]) -> dict[str, Any]:
    table = json.loads(described["study"])
    return {key: value for key, value in table.items() if key not in _AMOUNT}


def _differences(stored: object, wanted: object, path: str = "") -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(wanted, dict):
        for key in stored | wanted:
            yield from _differences(stored.get(key), wanted.get(key), f"{path}.{key}".lstrip("."))
    elif stored != wanted:
        there, here = ("not set" if value is None else value for value in (stored, wanted))
        yield f"{path} is {there} there, and {here} here"
