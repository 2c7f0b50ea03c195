"""The output folder, which never loses another study's results or a user's own file."""

import contextlib
import hashlib
import itertools
import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import filelock
import xarray as xr

from driftswarm.core.errors import StudyError
from driftswarm.core.tables import holds_users_code
from driftswarm.study.results import FORMAT_VERSION, VARIABLES, describe
from driftswarm.study.study import Study

RESULTS = "results.nc"
_OWN = ".driftswarm"
_ELSEWHERE = "Choose another output folder."


class Folder:
    """A folder that holds one study's results, and the files that are drawn from them."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._digests = self.path / _OWN / "written.json"

    def load(self) -> xr.Dataset:
        """The stored results."""
        file = self.path / RESULTS
        if not file.is_file():
            raise StudyError(f"{self.path} is not a folder with a {RESULTS}. Give a run's --out.")
        try:
            with xr.open_dataset(file, engine="h5netcdf") as stored:
                version = stored.attrs.get("format_version") if "study" in stored.attrs else None
                results = stored.load() if version == FORMAT_VERSION else None
        except (OSError, ValueError, KeyError, RuntimeError):
            version = results = None
        if results is not None and set(results.data_vars) >= set(VARIABLES):
            return results
        if version in (None, FORMAT_VERSION):
            raise StudyError(f"{file} is damaged, or is not driftswarm's. It was left as it is.")
        raise StudyError(f"{file} has format version {version}. Upgrade driftswarm to read it.")

    def finished(self, study: Study, names: Iterable[str]) -> xr.Dataset | None:
        """The results of `study` if they are here, or None if it may store them under `names`."""
        if not os.path.lexists(self.path / RESULTS):
            for name in names:
                if self._is_users(name):
                    raise StudyError(f"{self.path / name} would be overwritten. {_ELSEWHERE}")
            return None
        results = self.load()
        stored, wanted = json.loads(results.attrs["study"]), json.loads(describe(study))
        stored_runs, _ = stored.pop("runs"), wanted.pop("runs")
        if difference := next(_differences(stored, wanted), None):
            raise StudyError(f"{self.path} holds a different study: {difference}. {_ELSEWHERE}")
        if list(stored["sweep"]) != list(wanted["sweep"]):
            raise StudyError(
                f"{self.path} holds this sweep with its axes in another order. {_ELSEWHERE}"
            )
        if any(map(holds_users_code, study.points())):
            raise StudyError(
                f"{self.path} holds results of your own Python code, which may have changed since. "
                f"Open its {RESULTS} with xarray to reuse them. {_ELSEWHERE}"
            )
        if stored_runs > study.runs:
            raise StudyError(
                f"runs = {study.runs} would discard some of the {stored_runs} runs in "
                f"{self.path}. {_ELSEWHERE}"
            )
        return results if stored_runs == study.runs else None

    def is_drawn(self, names: Iterable[str]) -> bool:
        """Whether the files called `names` are all here."""
        return all((self.path / name).exists() for name in names)

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Create the folder, and keep other processes out of it."""
        with contextlib.ExitStack() as stack:
            try:
                (self.path / _OWN).mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(self.path / _OWN / "lock", blocking=False))
            except filelock.Timeout:
                raise StudyError(f"Another run is writing to {self.path}. {_ELSEWHERE}") from None
            except OSError as error:
                raise StudyError(f"Cannot write to {self.path}: {error.strerror}.") from None
            yield

    def store(self, results: xr.Dataset, drawn: Iterable[str]) -> None:
        """Write the results, after clearing away the files `drawn` from any earlier ones."""
        for name in drawn:
            self._protect(name)
            (self.path / name).unlink(missing_ok=True)
        self.write({RESULTS: bytes(results.to_netcdf(engine="h5netcdf"))})

    def write(self, files: Mapping[str, bytes]) -> None:
        """Write each file whole or not at all. One that a user has edited is first set aside."""
        for name, content in files.items():
            digest = hashlib.sha256(content).hexdigest()
            self._protect(name, digest)
            self._replace(self.path / name, content)
            self._replace(self._digests, json.dumps(self._written() | {name: digest}).encode())

    def _protect(self, name: str, incoming: str | None = None) -> None:
        if self._is_users(name, incoming):
            _set_aside(self.path / name)

    def _is_users(self, name: str, incoming: str | None = None) -> bool:
        file = self.path / name
        return os.path.lexists(file) and _digest(file) not in (incoming, self._written().get(name))

    def _written(self) -> dict[str, str]:
        """The digest of each file as it was last written."""
        try:
            return dict(json.loads(self._digests.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}  # so every file counts as the user's

    def _replace(self, file: Path, content: bytes) -> None:
        partial = self.path / _OWN / "partial"
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)


def _differences(stored: object, wanted: object, path: str = "") -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(wanted, dict):
        for key in stored | wanted:
            yield from _differences(stored.get(key), wanted.get(key), f"{path}.{key}".lstrip("."))
    elif stored != wanted:
        there, here = ("not set" if value is None else value for value in (stored, wanted))
        yield f"{path} is {there} there, and {here} here"


def _digest(file: Path) -> str:
    if file.is_symlink() or not file.is_file():
        return "not a file of ours"
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _set_aside(file: Path) -> None:
    names = (file.with_stem(f"{file.stem}.edited-{number}") for number in itertools.count(1))
    kept = file.rename(next(name for name in names if not os.path.lexists(name)))
    warnings.warn(f"{file} had been edited, so it is kept as {kept.name}.", stacklevel=2)
