"""Study files."""

import os
import re
import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

from driftswarm.core.errors import StudyError
from driftswarm.study.study import Study
from driftswarm.study.sweep import is_range

LONGEST_FILE = 1_000_000


def load_study(path: str | os.PathLike[str] | None = None) -> Study:
    """Read and check a TOML study file.

    Args:
        path: The file, in UTF-8. With none, the built-in study is read, which is the one that
            `driftswarm init` writes.

    Returns:
        The `Study`, with defaults for whatever the file leaves out.

    Raises:
        StudyError: The file cannot be read, or does not describe a valid study.

    Examples:
        >>> import pathlib, tempfile
        >>> import driftswarm as ds
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "study.toml")
        ...     _ = path.write_text("swarm.size = 8")
        ...     study = ds.load_study(path)
        >>> study.simulation.swarm.size, study.steps
        (8, 1000)
    """
    table = read_table(path)
    if not table:
        raise StudyError(f"{path} sets nothing. `driftswarm init` writes a study to start from.")
    _anchor_files(table, Path(path or "").parent)
    return Study.from_table(table)


def read_table(path: str | os.PathLike[str] | None) -> dict[str, Any]:
    """What a TOML file holds, or else the built-in study."""
    try:
        text = built_in_text() if path is None else _read(Path(path))
        table = tomllib.loads(text)
        for name in ("sweep", "choose"):
            if isinstance(table.get(name), dict):
                table[name] = dict(_dotted(table[name]))
    except OSError as error:
        raise StudyError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise StudyError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from None
    except RecursionError:
        raise StudyError(f"{path} nests its values too deeply to be a study.") from None
    except StudyError:
        raise
    except ValueError as error:
        # The line's repr shows up invisible and look-alike characters.
        at = re.search(r"at line (\d+)", str(error))
        line = ascii(text.split("\n")[int(at[1]) - 1][:120]) if at else ""
        raise StudyError(f"{path} is not valid TOML: {error}. {line}".rstrip()) from None
    return table


def built_in_text() -> str:
    """The built-in study, with comments that explain each key."""
    return resources.files("driftswarm.study").joinpath("built_in.toml").read_text("utf-8")


def _read(path: Path) -> str:
    with path.open(encoding="utf-8-sig") as file:
        text = file.read(LONGEST_FILE + 1)
    if len(text) > LONGEST_FILE:
        raise StudyError(f"{path} is past the limit of {LONGEST_FILE:,} characters for a study.")
    return text


def _anchor_files(table: dict[str, Any], folder: Path) -> None:
    """A path in a study file starts from that file's folder."""

    def anchored(file: Any) -> Any:
        return str(folder / Path(file).expanduser()) if isinstance(file, str) else file

    sweep = table["sweep"] if isinstance(table.get("sweep"), dict) else {}
    swept = sweep["environment"] if isinstance(sweep.get("environment"), list) else []
    for world in (table.get("environment"), *swept):
        if isinstance(world, dict) and "file" in world:
            world["file"] = anchored(world["file"])
    if isinstance(files := sweep.get("environment.file"), list):
        sweep["environment.file"] = {str(file): anchored(file) for file in files}


def _dotted(table: dict[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    """TOML reads an unquoted `swarm.size` as nested tables, and users mean the quoted path."""
    pairs: list[tuple[str, Any]] = []
    for name, value in table.items():
        nested = isinstance(value, dict) and value and not is_range(value)
        pairs += _dotted(value, f"{prefix}{name}.") if nested else [(prefix + name, value)]
    if len(dict(pairs)) < len(pairs):
        raise StudyError("One path is named twice, once in quotes and once without. Keep one.")
    return pairs
