"""Results as the bytes of a netCDF file, which carries its own checksum wherever it is copied."""

import hashlib
import io
from pathlib import Path

import xarray as xr

from driftswarm.core.errors import StudyError
from driftswarm.study.results.dataset import VARIABLES
from driftswarm.study.results.identity import FORMAT_VERSION

EDITED = "is damaged, or has been edited. Move it away to compute the study again."
# Readers ignore what follows an HDF5 file's end. Its own checksums would leave out names and text.
_CHECKSUM_MARK = b"\ndriftswarm sha256 "
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def encoded(results: xr.Dataset) -> bytes:
    """The file's content."""
    netcdf = results.to_netcdf(engine="h5netcdf")
    return b"".join([netcdf, _CHECKSUM_MARK, hashlib.sha256(netcdf).digest()])


def _needed(results: xr.Dataset) -> set[str]:
    has_swarm = "best_member" in results.indexes.get("predictor", ())
    absent = ("controls",) if has_swarm else ("controls", "win_", "mutation_")
    return {name for name in VARIABLES if not name.startswith(absent)}


def decoded(content: bytes, file: Path) -> xr.Dataset:
    """The results in the `content` of `file`; a `StudyError` if it is damaged or foreign."""
    marked, checksum = memoryview(content)[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
    netcdf, mark = marked[: -len(_CHECKSUM_MARK)], marked[-len(_CHECKSUM_MARK) :]
    if mark == _CHECKSUM_MARK and hashlib.sha256(netcdf).digest() != checksum:
        raise StudyError(f"{file} {EDITED}")
    try:
        with xr.open_dataset(io.BytesIO(content), engine="h5netcdf") as stored:
            version = stored.attrs.get("format_version") if "study" in stored.attrs else None
            results = stored.load() if version == FORMAT_VERSION else None
    except Exception:  # whatever damage makes the libraries raise
        version = results = None
    if results is not None and set(results.data_vars) >= _needed(results):
        return results
    if version in (None, FORMAT_VERSION):
        raise StudyError(f"{file} is damaged, or is not driftswarm's. It was left as it is.")
    raise StudyError(f"{file} has format version {version}. Upgrade driftswarm to read it.")
