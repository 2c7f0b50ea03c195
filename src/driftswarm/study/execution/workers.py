"""Where blocks run: the seam that a cluster also fits, and this machine's own devices."""

import abc
import collections
import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeAlias

import jax

from driftswarm.backend.compiler import is_cpu, single_threaded_blas
from driftswarm.core.errors import bad_value
from driftswarm.core.host import free_memory, usable_cores
from driftswarm.study.execution.blocks import Block, BlockState
from driftswarm.study.execution.layout import Hardware

Devices: TypeAlias = Any
"""None, a platform's name, a number of devices, a `jax.Device` or a sequence of them."""
Submit: TypeAlias = Callable[[Block, BlockState, float], Future[BlockState]]
"""Starts a time slice of about so many seconds."""

_BLOCKS_PER_ACCELERATOR = 2  # one keeps the device busy while the other pools results
_SLICES_ON: collections.Counter[Any] = collections.Counter()
_CHOOSING = threading.Lock()


class Workers(abc.ABC):
    """Something that plays slices of blocks, through a `concurrent.futures` executor."""

    hardware: Hardware

    @abc.abstractmethod
    def pool(self, limit: int) -> contextlib.AbstractContextManager[Submit]:
        """A way to submit slices, `limit` of which fit in memory at once. Leaving cancels them."""

    def slots(self) -> int:
        """How many slices could run at this moment."""
        return self.hardware.slots

    def storable(self, state: BlockState) -> BlockState | None:
        """What a slice gave, in full; or None if it is too soon to fetch that again."""
        return state


class LocalWorkers(Workers):
    """Threads that send blocks to this machine's cores or accelerators."""

    def __init__(self, devices: Devices = None) -> None:
        self.devices = choose_devices(devices)
        self.hardware = hardware_of(self.devices)

    @contextlib.contextmanager
    def pool(self, limit: int) -> Iterator[Submit]:
        stop = threading.Event()
        executor: Executor = ThreadPoolExecutor(limit, "driftswarm")
        with single_threaded_blas() if is_cpu(self.hardware.platform) else contextlib.nullcontext():
            try:
                yield lambda block, state, seconds: executor.submit(
                    play_slice, block, state, seconds, self.devices, stop.is_set
                )
            finally:
                stop.set()
                executor.shutdown(cancel_futures=True)


def play_slice(
    block: Block,
    state: BlockState,
    seconds: float,
    devices: Sequence[Any],
    stopped: Callable[[], bool] = lambda: False,
) -> BlockState:
    """Play a time slice on whichever of `devices` is least busy."""
    with _CHOOSING:
        device = min(devices, key=_SLICES_ON.__getitem__)
        _SLICES_ON[device] += 1
    try:
        return block.play_slice(state, device, seconds, stopped)
    finally:
        with _CHOOSING:
            _SLICES_ON[device] -= 1


def choose_devices(devices: Devices) -> list[Any]:
    """The local devices that a user's choice stands for. By default, all of JAX's default kind."""
    default = jax.default_device.value if devices is None else None
    wanted = devices if default is None else default
    if isinstance(wanted, str):
        try:
            return list(jax.local_devices(backend=wanted))
        except RuntimeError:
            fix = f'Use "{jax.default_backend()}", or install JAX for that platform.'
            raise bad_value("devices", wanted, f"is not a platform that JAX finds. {fix}") from None
    local = jax.local_devices()
    if wanted is None or (type(wanted) is int and 1 <= wanted <= len(local)):
        return list(local[:wanted])
    chosen = list(wanted) if isinstance(wanted, Sequence) else [wanted]
    known = all(isinstance(each, jax.Device) for each in chosen)
    if not known or len({each.platform for each in chosen}) != 1:
        raise bad_value(
            "devices",
            devices,
            f"is not a choice of devices. Use a platform's name, a number from 1 to {len(local)}, "
            "or some of jax.local_devices() that share a platform.",
        )
    return list(dict.fromkeys(chosen))


def hardware_of(devices: Sequence[Any]) -> Hardware:
    """What these local `devices` offer. CPU devices share the same cores, however many they are."""
    platform, kind = devices[0].platform, devices[0].device_kind
    if platform == "cpu":
        slots = max(usable_cores(), len(devices))
        return Hardware(platform, kind, free_memory(), sharing=slots, slots=slots, lanes=slots)
    # Some platforms and allocators report no limit, and a share of the host's is the best guess.
    limits = [(device.memory_stats() or {}).get("bytes_limit") for device in devices]
    memory = min(limit or free_memory() // len(devices) for limit in limits)
    sharing = _BLOCKS_PER_ACCELERATOR
    return Hardware(platform, kind, memory, sharing, sharing * len(devices), lanes=len(devices))
