"""Settings and arrays as one NumPy archive, which ends in its own checksum."""

import hashlib
import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from driftswarm.core.errors import StudyError

FORMAT = 1
_SETTINGS, _DIGEST, _BLOCK = "settings.json", 64, 2**20
Arrays = dict[str, np.ndarray]


def write(settings: Mapping[str, Any], arrays: Arrays, stream: BinaryIO) -> None:
    """Fill an empty `stream`, which can be read too. The same contents give the same bytes."""
    with zipfile.ZipFile(stream, "w") as file:
        file.comment = bytes(_DIGEST)
        file.writestr(zipfile.ZipInfo(_SETTINGS), json.dumps({"format": FORMAT, **settings}))
        for name, array in arrays.items():
            with file.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    digest = _digest(stream)
    stream.seek(-_DIGEST, os.SEEK_END)
    stream.write(digest)


def read(path: Path) -> tuple[dict[str, Any], Arrays]:
    """What `write` was given."""
    try:
        stream = path.open("rb")
    except OSError as error:
        fix = "Give a forecaster's folder."
        raise StudyError(f"Cannot read {path}: {error.strerror}. {fix}") from None
    with stream:
        if _digest(stream) != stream.read():
            raise StudyError(
                f"{path} is damaged, or is not a forecaster. Use a copy of it, or replay the data "
                "into a new folder."
            )
        stream.seek(0)
        with np.load(stream, allow_pickle=False) as file:
            settings = json.loads(file[_SETTINGS])
            if settings["format"] != FORMAT:
                raise StudyError(
                    f"{path} has format version {settings['format']}, and this driftswarm reads up "
                    f"to {FORMAT}. Upgrade it."
                )
            return settings, {name: file[name] for name in file if name != _SETTINGS}


def _digest(stream: BinaryIO) -> bytes:
    """That of all but the stream's own checksum, at whose start it leaves the stream."""
    digest, size = hashlib.sha256(), stream.seek(0, os.SEEK_END) - _DIGEST
    stream.seek(0)
    for start in range(0, size, _BLOCK):
        digest.update(stream.read(min(_BLOCK, size - start)))
    return digest.hexdigest().encode()
