"""A forecaster's memory as plain settings and arrays."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np

from driftswarm.core.errors import StudyError, bad_value
from driftswarm.core.tables import from_table, holds_users_code, to_table
from driftswarm.forecasting import archive
from driftswarm.forecasting.archive import Arrays
from driftswarm.forecasting.clock import Clock
from driftswarm.forecasting.engine import Engine
from driftswarm.forecasting.memory import Memory
from driftswarm.forecasting.past import Past
from driftswarm.forecasting.rows import Rows
from driftswarm.forecasting.schema import Schema
from driftswarm.forecasting.track import Backlog, Position, Track
from driftswarm.predictors.predictor import Predictor
from driftswarm.streams.calendar import Calendar

_PARTS: dict[str, Any] = {"backlog": Backlog, "position": Position, "pooled": Past, "open": Rows}


def described(memory: Memory) -> dict[str, Any]:
    """The settings that do not come from the data, as they are stored."""
    committee = memory.committee
    own = {name: _described(each) for name, each in committee.predictors.items()}
    lags = committee.lags and int(committee.lags)
    return {
        "delay": int(memory.delay),
        "lags": lags,
        "level": float(committee.level),
        "predictors": own,
    }


def contents(memory: Memory) -> tuple[dict[str, Any], Arrays]:
    """Its settings, and its arrays. Those of all the tracks lie end to end."""
    tracks = list(memory.tracks.values())
    settings = described(memory) | {
        "schema": dataclasses.asdict(memory.schema),
        "rows": memory.rows,
    }
    settings["series"] = {name: list(track.pasts) for name, track in memory.tracks.items()}
    leaves = zip(*(jax.tree.leaves(track.states) for track in tracks), strict=True)
    arrays = {
        name: _plainly_stacked(own)
        for name, own in zip(_state_names(memory.engine), leaves, strict=True)
    }
    for part in _PARTS:
        arrays |= _end_to_end(part, [getattr(track, part) for track in tracks])
    pasts = [past for track in tracks for past in track.pasts.values()]
    return settings, arrays | _end_to_end("pasts", pasts or [Past()])


def write(memory: Memory, stream: BinaryIO) -> None:
    """Write the file of a forecaster."""
    archive.write(*contents(memory), stream)


def restored(
    settings: Mapping[str, Any], arrays: Arrays, given: Mapping[str, Predictor], file: Path
) -> Memory:
    """The memory whose `contents` these are. Predictors of a user's own classes must be `given`."""
    own = _predictors(settings["predictors"], given, file)
    memory = Memory.blank(
        schema_of(settings),
        settings["delay"],
        lags=settings["lags"],
        level=settings["level"],
        predictors=own,
    )
    (likes, structure), names = jax.tree.flatten(memory.engine.first), _state_names(memory.engine)
    stored = {
        name: (a.shape[1:], a.dtype) for name, a in arrays.items() if name.startswith("state")
    }
    if stored != {n: (_plain(a).shape, _plain(a).dtype) for n, a in zip(names, likes, strict=True)}:
        raise StudyError(
            f"The states in {file} do not fit the predictors {', '.join(own)}. Give the classes as "
            "they were when it was saved."
        )
    parts = {part: _apart(part, kind, arrays) for part, kind in _PARTS.items()}
    pasts, tracks = iter(_apart("pasts", Past, arrays)), {}
    for number, (name, series) in enumerate(settings["series"].items()):
        leaves = (_typed(arrays[n][number], like) for n, like in zip(names, likes, strict=True))
        tracks[name] = Track(
            states=jax.tree.unflatten(structure, leaves),
            pasts={each: next(pasts) for each in series},
            **{part: each[number] for part, each in parts.items()},
        )
    return dataclasses.replace(memory, tracks=tracks, rows=settings["rows"])


def schema_of(settings: Mapping[str, Any]) -> Schema:
    """The schema among stored `settings`."""
    table = dict(settings["schema"])
    table["clock"] = table["clock"] and Clock(**table["clock"])
    table["classes"] = table["classes"] and tuple(table["classes"])
    unit, origin, cycle, slots = table["calendar"]
    table["calendar"] = Calendar(unit, origin, cycle, tuple(slots))
    return Schema(**table)


def stacked(*leaves: Any) -> Any:
    """Leaves of states on a new first axis. They stay in NumPy, which keeps float64."""
    return _typed(_plainly_stacked(leaves), leaves[0])


def _described(predictor: Predictor) -> dict[str, Any]:
    table = json.loads(json.dumps(to_table(predictor)))
    return {
        "settings": table,
        "is_built_in": not holds_users_code(predictor) and bool(predictor.kind),
    }


def _predictors(
    stored: Mapping[str, Any], given: Mapping[str, Predictor], file: Path
) -> dict[str, Predictor]:
    if not isinstance(given, Mapping) or not all(isinstance(p, Predictor) for p in given.values()):
        raise bad_value(
            "predictors", given, "has the wrong type. Use a dict of predictors by name."
        )
    for name in given.keys() - stored.keys():
        raise bad_value("predictors", name, f"is not among those of {file}: {list(stored)}.")
    found = {}
    for name, each in stored.items():
        if name not in given and not each["is_built_in"]:
            raise StudyError(
                f"{file} holds the predictor {name!r}, which has code of your own. Pass it as "
                f"load_forecaster(folder, predictors={{{name!r}: ...}})."
            )
        found[name] = given.get(name) or from_table(Predictor, each["settings"])  # type: ignore[type-abstract]
        if _anywhere(_described(found[name])["settings"]) != _anywhere(each["settings"]):
            problem = f"is not as it was saved. Its settings were {each['settings']}."
            raise bad_value("predictors", name, problem)
    return found


def _anywhere(table: Any) -> Any:
    """A table less its classes' modules, since a script's class may since have moved to one."""
    if not isinstance(table, dict):
        return table
    return {n: v.rpartition(".")[2] if n == "kind" else _anywhere(v) for n, v in table.items()}


def _state_names(engine: Engine) -> list[str]:
    paths = (path for path, _ in jax.tree.leaves_with_path(engine.first))
    return [f"state/{jax.tree_util.keystr(path, simple=True, separator='/')}" for path in paths]


def _is_key(leaf: Any) -> bool:
    return not isinstance(leaf.dtype, np.dtype)


def _plain(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _plainly_stacked(leaves: Sequence[Any]) -> Any:
    return np.stack([np.asarray(_plain(leaf)) for leaf in leaves])


def _typed(array: Any, like: Any) -> Any:
    return (
        jax.random.wrap_key_data(array, impl=jax.random.key_impl(like)) if _is_key(like) else array
    )


def _end_to_end(part: str, tuples: Sequence[Any]) -> Arrays:
    arrays = {}
    for field, values in zip(tuples[0]._fields, zip(*tuples, strict=True), strict=True):
        if np.ndim(values[0]):
            arrays[f"{part}/{field}/lengths"] = np.array([len(each) for each in values])
        whole = np.concatenate(values) if np.ndim(values[0]) else np.array(values)
        arrays[f"{part}/{field}"] = whole.astype(str) if whole.dtype == object else whole
    return arrays


def _apart(part: str, kind: Any, arrays: Arrays) -> list[Any]:
    fields = []
    for field in kind._fields:
        whole, lengths = arrays[f"{part}/{field}"], arrays.get(f"{part}/{field}/lengths")
        whole = whole.astype(object) if whole.dtype.kind == "U" else whole
        fields.append(whole.tolist() if lengths is None else np.split(whole, lengths.cumsum()[:-1]))
    return [kind(*values) for values in zip(*fields, strict=True)]
