"""Compiled programs: each is compiled once while it is needed, and then released.

A program holds hundreds of memory maps, and a process may have only some 65,000.
"""

import collections
import contextlib
import dataclasses
import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from driftswarm.backend.devices import variants_for
from driftswarm.core import draws
from driftswarm.core.host import return_freed_memory
from driftswarm.simulation.loop import Progress
from driftswarm.simulation.simulate import seed_words
from driftswarm.study.execution.layout import Layout
from driftswarm.study.execution.programs import Samples, programs
from driftswarm.study.execution.subgrids import Subgrid
from driftswarm.study.execution.users_code import traced_afresh

Saved = tuple[NDArray[np.uint8], ...]
"""A batch's state as bytes: a digest of its names, shapes and types, and then each leaf."""


class Compiled:
    """The programs for one shape of subgrid and batch, on the default device.

    They are compiled ahead of time, so nothing can trace them again, and JAX's caches let go of
    them when this object does.
    """

    def __init__(self, subgrid: Subgrid, layout: Layout, platform: str) -> None:
        recording = subgrid.recording
        self._structure, self._runs = jax.tree.structure(subgrid.simulation), layout.runs
        if subgrid.code:
            subgrid.code.confirm(subgrid.simulation, recording)
        start, advance, finish = programs(recording, subgrid.paths, layout.width, platform)
        given = self.arguments(subgrid, 0, 0)
        with variants_for(platform), traced_afresh() if subgrid.code else contextlib.nullcontext():
            starting = start.trace(*given)
            advancing = advance.trace(*given, starting.out_info, 0, 0)
            self._state = advancing.out_info
            # A state that starts as a Python 0 may go on as a float.
            self._is_promoted = _form(self._state) != _form(starting.out_info)
            if self._is_promoted:
                advancing = advance.trace(*given, self._state, 0, 0)
            traces = (starting, advancing, finish.trace(*given, self._state))
            lowered = [each.lower() for each in traces]
        with ThreadPoolExecutor(len(lowered)) as pool:  # XLA compiles a program on one core
            compiling = [pool.submit(_compiled, each, jax.enable_x64.value) for each in lowered]
        self._start, self._advance, self._finish = (each.result() for each in compiling)
        self._form = _form(self._state)

    @property
    def state_bytes(self) -> int:
        """The size of a batch's state."""
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(self._state))

    def arguments(self, subgrid: Subgrid, seed: int, first_run: int) -> tuple[Any, ...]:
        """What the other methods are `given`, for the batch that starts at `first_run`."""
        # The same code may come as other objects, as it does with every message to a worker.
        simulation = jax.tree.unflatten(self._structure, jax.tree.leaves(subgrid.simulation))
        runs = np.arange(self._runs, dtype=np.uint32) + np.uint32(first_run)
        return simulation, subgrid.values, seed_words(seed), runs

    def start(self, given: tuple[Any, ...]) -> Progress:
        """The batch before its first round."""
        progress: Progress = self._start(*given)
        if self._is_promoted:
            progress = jax.tree.map(lambda a, b: a.astype(b.dtype), progress, self._state)
        return progress

    def advance(self, given: tuple[Any, ...], progress: Progress, first: int, last: int) -> Any:
        """The progress once the chunks from `first` up to `last` have been played."""
        return jax.block_until_ready(self._advance(*given, progress, first, last))

    def finish(self, given: tuple[Any, ...], progress: Progress) -> Samples:
        """What the finished runs yield."""
        samples: Samples = self._finish(*given, progress)
        return samples

    def saved(self, progress: Progress) -> Saved:
        """`progress`, in a form that can be stored or sent."""
        leaves = [np.frombuffer(self._form, np.uint8), *map(draws.raw, jax.tree.leaves(progress))]
        return tuple(np.asarray(leaf).ravel().view(np.uint8) for leaf in leaves)

    def restored(self, saved: Saved, fresh: Progress) -> Progress | None:
        """The `saved` progress, unless there is none or it is laid out unlike a `fresh` one."""
        if not saved or saved[0].tobytes() != self._form:
            return None
        leaves, structure = jax.tree.flatten(fresh)
        progress: Progress = jax.tree.unflatten(structure, map(_like, leaves, saved[1:]))
        return progress


def _compiled(lowered: Any, is_double: bool) -> Any:
    with jax.enable_x64(is_double):  # a setting that is local to a thread
        return lowered.compile()


def _form(state: Progress) -> bytes:
    leaves = jax.tree.leaves_with_path(state)
    form = [(jax.tree_util.keystr(path), leaf.shape, str(leaf.dtype)) for path, leaf in leaves]
    return hashlib.sha256(repr(form).encode()).digest()


def _like(leaf: jax.Array, data: NDArray[np.uint8]) -> jax.Array:
    plain = draws.raw(leaf)
    array: jax.Array = jax.device_put(data.view(plain.dtype).reshape(plain.shape))
    if draws.is_typed_key(leaf):
        array = jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf))
    return array


@dataclasses.dataclass
class _Entry:
    compiling: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    on: dict[Any, Compiled] = dataclasses.field(default_factory=dict)


class ProgramCache:
    """The programs that this process used last. Threads that need the same one compile it once."""

    def __init__(self) -> None:
        self._entries = collections.OrderedDict[Any, _Entry]()
        self._looking_up = threading.Lock()

    def get(self, subgrid: Subgrid, layout: Layout, device: Any, keep: int) -> Compiled:
        """The programs for `subgrid`, after releasing all but the `keep` that were used last."""
        key = (subgrid.program, layout.width, layout.runs, jax.enable_x64.value)
        with self._looking_up:
            entry = self._entries.setdefault(key, _Entry())
            self._entries.move_to_end(key)
            while len(self._entries) > keep:
                self._entries.popitem(last=False)
        with entry.compiling:
            if device not in entry.on:
                entry.on[device] = Compiled(subgrid, layout, device.platform)
                return_freed_memory()  # the compiler's, which is many times the program's
            return entry.on[device]


PROGRAMS = ProgramCache()
