"""The blocks of an unfinished study, on disk."""

import copy
import hashlib
import io
import json
import re
import shutil
from pathlib import Path

import jax
import numpy as np

from driftswarm.core.errors import StudyError
from driftswarm.study.execution.blocks import BlockState
from driftswarm.study.results.folder import ELSEWHERE, Folder
from driftswarm.study.results.identity import FORMAT_VERSION, difference, identity, versions
from driftswarm.study.results.outcome import Outcome

_NAME = re.compile(r"(\d+)-(\d+)-(\d+)\.block")
_DESCRIPTION = "study.json"
_SEAL_BYTES = hashlib.sha256().digest_size


class Checkpoints:
    """A file for each block, named by its subgrid and runs, that holds its latest state."""

    def __init__(self, folder: Folder, described: dict[str, str]) -> None:
        self.folder, self.described, self.prefix = folder, described, ""
        # Another version may have named the same study's blocks otherwise.
        begun = sorted(folder.own.glob(f"blocks-{FORMAT_VERSION}-*"))
        new = folder.own / f"blocks-{FORMAT_VERSION}-{identity(described)[:20]}"
        self.path = next((path for path in begun if self._difference(path) is None), new)

    def of_trial(self, number: int) -> "Checkpoints":
        """The blocks of one of the trials by which the study chooses its settings."""
        trial = copy.copy(self)
        trial.prefix = f"trial{number}-"
        return trial

    def check(self, runs: int) -> None:
        """Refuse a folder with another study's blocks, or with runs that `runs` would discard."""
        for other in self.folder.own.glob("blocks-*"):
            if other != self.path and any(other.iterdir()):
                how = self._difference(other) or "another version began it"
                raise StudyError(
                    f"{self.folder.path} holds a different study, unfinished: {how}. {ELSEWHERE}"
                )
        begun = max((stop for spans in self.spans().values() for stop in spans.values()), default=0)
        if begun > runs:
            raise StudyError(
                f"runs = {runs} would discard some of the {begun} runs begun in "
                f"{self.folder.path}. {ELSEWHERE}"
            )

    def spans(self) -> dict[int, dict[int, int]]:
        """For each subgrid, where each stored block's runs start and stop."""
        spans: dict[int, dict[int, int]] = {}
        for file in sorted(self.path.glob(f"{self.prefix}*.block")):
            if found := _NAME.fullmatch(file.name.removeprefix(self.prefix)):
                subgrid, start, stop = map(int, found.groups())
                spans.setdefault(subgrid, {})[start] = stop
        return spans

    def load(self, subgrid: int, runs: range, like: Outcome) -> BlockState:
        """A block's stored state, laid out `like` this; a fresh one if its file is damaged."""
        file = self._file(subgrid, runs)
        try:
            content = file.read_bytes()
        except OSError:
            return BlockState()
        seal, payload = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
        if seal != self._seal(file, payload):
            return BlockState()
        with np.load(io.BytesIO(payload)) as stored:
            header, *arrays = stored.values()
        count, chunk, made_by = json.loads(header.item())
        outcome = like.with_leaves(arrays[:count]) if count else None
        # Finished runs hold in any version, but the engine's own state may not.
        batch = (chunk, tuple(arrays[count:])) if made_by == versions() else (0, ())
        return BlockState(outcome, *batch)

    def save(self, subgrid: int, runs: range, state: BlockState) -> None:
        """Store a block's state, whole or not at all."""
        if not (self.path / _DESCRIPTION).exists():
            self.path.mkdir(exist_ok=True)
            self.folder.replace(self.path / _DESCRIPTION, json.dumps(self.described).encode())
        leaves, buffer, file = (
            jax.tree.leaves(state.outcome),
            io.BytesIO(),
            self._file(subgrid, runs),
        )
        np.savez(buffer, json.dumps([len(leaves), state.chunk, versions()]), *leaves, *state.batch)
        payload = buffer.getvalue()
        self.folder.replace(file, self._seal(file, payload) + payload)

    def clear(self) -> None:
        """Remove the blocks, once the results hold all that they did."""
        shutil.rmtree(self.path, ignore_errors=True)

    def _file(self, subgrid: int, runs: range) -> Path:
        return self.path / f"{self.prefix}{subgrid}-{runs.start}-{runs.stop}.block"

    def _seal(self, file: Path, payload: bytes) -> bytes:
        """It covers the name too, so a file in the wrong place counts as damaged."""
        return hashlib.sha256(f"{self.path.name}/{file.name}".encode() + payload).digest()

    def _difference(self, blocks: Path) -> str | None:
        try:
            return difference(json.loads((blocks / _DESCRIPTION).read_bytes()), self.described)
        except (OSError, ValueError, LookupError, TypeError):
            return "its description cannot be read"
