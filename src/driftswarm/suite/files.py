"""The file in which the command is given your learners."""

import runpy
from pathlib import Path
from typing import Any

from driftswarm.core.component import NamedParts
from driftswarm.core.errors import StudyError, unknown_key
from driftswarm.core.tables import parse_field
from driftswarm.predictors.predictor import Predictor
from driftswarm.study.files import read_table

_KEYS = ("learners", "choose")


def load_learners(path: Path) -> dict[str, Any]:
    """The `learners` and any `choose` that a Python file defines, or that a TOML file holds."""
    if path.suffix.lower() == ".py":
        if not path.is_file():
            raise StudyError(f"Cannot read {path}: there is no such file.")
        table = {key: value for key, value in runpy.run_path(str(path)).items() if key in _KEYS}
    else:
        table = read_table(path)
        for key in table.keys() - set(_KEYS):
            raise unknown_key("", key, table[key], _KEYS)
        table["learners"] = parse_field(
            table.get("learners", {}), NamedParts(Predictor), "learners"
        )
    if not table.get("learners"):
        raise StudyError(f"{path} has no learners. Give a table or dict of that name, by name.")
    return table
