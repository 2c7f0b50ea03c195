"""Paths and names in words, for figures and tables that go into a paper."""

from collections.abc import Mapping
from typing import Any

_WORDS = {
    "steps": "rounds",
    "path_length": "mean path length",
    "changes": "mean number of change points",
    "environment": "world",
    "environment.features": "number of features",
    "environment.model": "true model",
    "environment.delay": "delay of labels",
    "environment.missing_rate": "share of missing labels",
    "environment.drift.rate": "rate of change points",
    "environment.drift.scale": "size of jumps",
    "environment.drift.degrees": "degrees turned per round",
    "swarm.size": "number of mutants",
    "swarm.mutation.rate": "mutations per round",
    "swarm.mutation.drift_ratio": "drift ratio",
}


def in_words(path: str) -> str:
    """A setting's path, as a phrase in lower case."""
    if path in _WORDS:
        return _WORDS[path]
    group, *rest = path.split(".")
    if group in ("baselines", "synthesis", "scores") and rest:
        owner, *rest = rest
        return spaced(f"{' '.join(rest)} of {owner}" if rest else owner)
    if group == "environment" or (group == "swarm" and rest):
        return spaced(" ".join(rest))
    return spaced(f"{' '.join(rest)} of the {group}" if rest else group)


def spaced(name: str) -> str:
    """A name, with spaces for its underscores."""
    return name.replace("_", " ")


def capitalised(phrase: str) -> str:
    """A phrase as a heading."""
    return phrase[:1].upper() + phrase[1:]


def point_name(point: Mapping[str, Any]) -> str:
    """A grid point, as its paths and values."""
    return ", ".join(f"{path} = {value_name(value)}" for path, value in point.items())


def point_in_words(point: Mapping[str, Any]) -> str:
    """A grid point, as a heading."""
    return capitalised(point_name({in_words(path): value for path, value in point.items()}))


def value_name(value: Any, digits: int = 6) -> str:
    """A value on an axis."""
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)
