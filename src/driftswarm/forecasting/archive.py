"""Settings and arrays as one NumPy archive, which ends in its own checksum."""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from driftswarm.core.errors import StudyError

FORMAT = 1
_SETTINGS, _DIGEST = "settings.json", 64
Arrays = dict[str, np.ndarray]


def packed(settings: Mapping[str, Any], arrays: Arrays) -> memoryview:
    """The bytes of the file. The same contents give the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        file.comment = bytes(_DIGEST)
        file.writestr(zipfile.ZipInfo(_SETTINGS), json.dumps({"format": FORMAT, **settings}))
        for name, array in arrays.items():
            with file.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    content = buffer.getbuffer()
    content[-_DIGEST:] = _digest(content)
    return content


def unpacked(path: Path) -> tuple[dict[str, Any], Arrays]:
    """What `packed` was given."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise StudyError(
            f"Cannot read {path}: {error.strerror}. Give a forecaster's folder."
        ) from None
    if content[-_DIGEST:] != _digest(memoryview(content)):
        raise StudyError(
            f"{path} is damaged, or is not a forecaster. Use a copy of it, or replay the data "
            "into a new folder."
        )
    with np.load(io.BytesIO(content), allow_pickle=False) as file:
        settings = json.loads(file[_SETTINGS])
        if settings["format"] != FORMAT:
            raise StudyError(
                f"{path} has format version {settings['format']}, and this driftswarm reads up to "
                f"{FORMAT}. Upgrade it."
            )
        return settings, {name: file[name] for name in file if name != _SETTINGS}


def _digest(content: memoryview) -> bytes:
    return hashlib.sha256(content[:-_DIGEST]).hexdigest().encode()
