"""The output folder, which never loses another study's results or a user's own file."""

import contextlib
import errno
import hashlib
import itertools
import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import filelock
import xarray as xr

from driftswarm.core.errors import StudyError
from driftswarm.study.results.identity import OLD_FILTERS, difference
from driftswarm.study.results.netcdf import EDITED, decoded, encoded

RESULTS = "results.nc"
ELSEWHERE = "Choose another output folder."
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)


class Folder:
    """A folder that holds one study's or replay's results, and the files drawn from them."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.own = self.path / ".driftswarm"
        self._digests = self.own / "written.json"
        self.history = self.own / "history.npz"
        """What a replay has played."""
        self.replay_digest = self.own / "replay"
        """What version 0.1 kept of that."""
        self._loaded: dict[tuple[int, ...], xr.Dataset] = {}

    def load(self) -> xr.Dataset:
        """The stored results, unless they have changed since they were written."""
        file = self.path / RESULTS
        if not file.is_file():
            raise StudyError(f"{self.path} is not a folder with a {RESULTS}. Give a run's --out.")
        status = file.stat()
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if stamp not in self._loaded:
            content = file.read_bytes()
            results, written = decoded(content, file), self._written().get(RESULTS)
            if written is not None and hashlib.sha256(content).hexdigest() not in written:
                raise StudyError(f"{file} {EDITED}")
            self._loaded = {stamp: results}
        return self._loaded[stamp]

    def earlier(
        self, described: dict[str, str], runs: int, names: Iterable[str]
    ) -> xr.Dataset | None:
        """Any results here of the `described` study. Refuse to lose other runs, or a file."""
        if self._holds_replay:
            raise StudyError(f"{self.path} holds a replay. {ELSEWHERE}")
        if not os.path.lexists(self.path / RESULTS):
            self._check_free(names)
            return None
        results = self.load()
        if (found := difference(results.attrs, described)) not in (None, OLD_FILTERS):
            raise StudyError(f"{self.path} holds a different study: {found}. {ELSEWHERE}")
        if results.sizes["run"] > runs:
            raise StudyError(
                f"runs = {runs} would discard some of the {results.sizes['run']} runs in "
                f"{self.path}. {ELSEWHERE}"
            )
        return results

    def check_replay(self, names: Iterable[str]) -> None:
        """Refuse to write a replay's files `names` over anything but those of a replay."""
        if os.path.lexists(self.path / RESULTS) or any(self.own.glob("blocks-*")):
            raise StudyError(f"{self.path} holds a study. {ELSEWHERE}")
        if not self._holds_replay:
            self._check_free(names)

    @property
    def _holds_replay(self) -> bool:
        return self.history.exists() or self.replay_digest.exists()

    def _check_free(self, names: Iterable[str]) -> None:
        for name in filter(self._is_users, names):
            raise StudyError(f"{self.path / name} would be overwritten. {ELSEWHERE}")

    def is_drawn(self, names: Iterable[str]) -> bool:
        """Whether the files called `names` are all here."""
        return all((self.path / name).exists() for name in names)

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Create the folder, and keep other processes out of it."""
        with contextlib.ExitStack() as stack:
            try:
                self.own.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(self.own / "lock", blocking=False))
            except filelock.Timeout:
                raise StudyError(f"Another run is writing to {self.path}. {ELSEWHERE}") from None
            except (OSError, NotImplementedError) as error:
                if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                    raise StudyError(f"Cannot write to {self.path}: {error.strerror}.") from None
                raise StudyError(
                    f"The file system of {self.path} has no file locks (flock), which keep two "
                    "runs from writing there at once. Mount it with locks, or choose an output "
                    "folder on another one."
                ) from None
            yield

    def store(self, results: xr.Dataset, drawn: Iterable[str]) -> None:
        """Write the results, after clearing away the files `drawn` from any earlier ones."""
        content = encoded(results)
        for name in drawn:
            self._protect(name)
            (self.path / name).unlink(missing_ok=True)
        self.write({RESULTS: content})

    def write(self, files: Mapping[str, bytes]) -> None:
        """Write each file whole or not at all. One that a user has edited is first set aside."""
        for name, content in files.items():
            digest = hashlib.sha256(content).hexdigest()
            self._protect(name, digest)
            # The process may die between the two writes, so both contents count as ours.
            digests = {name: [digest, _digest(self.path / name)]}
            self.replace(self._digests, json.dumps(self._written() | digests).encode())
            self.replace(self.path / name, content)

    def _protect(self, name: str, incoming: str | None = None) -> None:
        if self._is_users(name, incoming):
            _set_aside(self.path / name)

    def _is_users(self, name: str, incoming: str | None = None) -> bool:
        file = self.path / name
        ours = (incoming, *self._written().get(name, ()))
        return os.path.lexists(file) and (not (found := _digest(file)) or found not in ours)

    def _written(self) -> dict[str, list[str]]:
        """The digests of each file as it was last written, and just before."""
        try:
            return dict(json.loads(self._digests.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}  # so every file counts as the user's

    def replace(self, file: Path, content: bytes | Callable[[BinaryIO], None]) -> None:
        """Write `file` whole or not at all, even if the process dies or the disk fills up.

        A large `content` is best given as a function that writes it.
        """
        partial = self.own / "partial"
        try:
            with partial.open("w+b") as stream:
                content(stream) if callable(content) else stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(file)
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise OSError(
                f"Cannot write to {self.path}: {error.strerror}. What was stored is safe, and the "
                "same command goes on from there."
            ) from error


def _digest(file: Path) -> str:
    if file.is_symlink() or not file.is_file():
        return ""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _set_aside(file: Path) -> None:
    names = (file.with_stem(f"{file.stem}.edited-{number}") for number in itertools.count(1))
    kept = file.rename(next(name for name in names if not os.path.lexists(name)))
    warnings.warn(f"{file} had been edited, so it is kept as {kept.name}.", stacklevel=2)
