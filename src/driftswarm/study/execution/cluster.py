"""Blocks on a Dask cluster that the user started."""

import contextlib
import dataclasses
import logging
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from typing import Any

from driftswarm.core.errors import StudyError, bad_value
from driftswarm.study.execution.blocks import Block, BlockState
from driftswarm.study.execution.layout import Hardware
from driftswarm.study.execution.workers import (
    Submit,
    Workers,
    choose_devices,
    hardware_of,
    play_slice,
)
from driftswarm.study.results.identity import versions

_CONNECT_SECONDS = 10
_FIRST_WORKER_SECONDS = 60
_ASK_AGAIN_SECONDS = 0.2
_RECOUNT_SECONDS = 5
_ABANDONED_SECONDS = 600
_MOST_BYTES_SENT = 2**20
_FETCHED_BYTES_PER_SECOND = 1e6  # for each block, to store a larger state now and then
_SAME_INSTALL = "Install the same versions of driftswarm and JAX on every host."


@contextlib.contextmanager
def joined(scheduler: Any, devices: str | int | None) -> Iterator["Cluster"]:
    """The cluster at the address `scheduler`, or that of a `distributed.Client`."""
    try:
        import distributed  # noqa: PLC0415  (an optional extra)
    except ModuleNotFoundError:
        raise StudyError("A scheduler needs Dask. Install driftswarm's extra, [dask].") from None
    if not isinstance(devices, str | int | None):
        fix = "Use a platform's name or a number, which each worker applies to its own devices."
        raise bad_value("devices", devices, f"cannot name a cluster's devices. {fix}")
    if not isinstance(scheduler, str | distributed.Client) or not scheduler:
        raise bad_value("scheduler", scheduler, "is not an address or a distributed.Client.")
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Sending large graph")  # a stored state, sent once
        try:
            client: Any = scheduler
            if isinstance(scheduler, str):
                stack.enter_context(_without_dasks_logs())
                made = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
                client = stack.enter_context(made)
        except (OSError, ValueError) as error:
            fix = "Give the address that `dask scheduler` printed."
            raise bad_value("scheduler", scheduler, f"cannot be reached: {error}. {fix}") from None
        try:
            yield Cluster(client, devices)
        except distributed.KilledWorker as error:
            raise ConnectionError(f"The cluster could not finish a block: {error!r}") from None
        except Exception as error:
            is_cut_off = isinstance(error, CancelledError | distributed.comm.core.CommClosedError)
            if isinstance(error, StudyError) or (client.status == "running" and not is_cut_off):
                raise
            raise ConnectionError(
                "The connection to the scheduler was lost. Start it, and run again."
            ) from None


@contextlib.contextmanager
def _without_dasks_logs() -> Iterator[None]:
    """Our own client's troubles end in one error, which its tracebacks would bury."""
    handlers = list(logging.getLogger("distributed").handlers)

    def is_shown(_record: logging.LogRecord) -> bool:
        return False

    for handler in handlers:
        handler.addFilter(is_shown)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_shown)


def _offers(client: Any, devices: str | int | None) -> list[Hardware]:
    """What the workers offer, once at least one has answered."""
    deadline = time.monotonic() + _FIRST_WORKER_SECONDS
    while True:
        offers = []
        for address, offer in client.run(_offer, versions(), devices, on_error="return").items():
            if isinstance(offer, Hardware):
                offers.append(offer)
            elif not isinstance(offer, OSError | CancelledError):  # or it has just died
                fix = "" if isinstance(offer, StudyError) else f" {_SAME_INSTALL}"
                raise StudyError(f"The worker at {address} is refused: {offer}{fix}")
        if offers:
            return offers
        if time.monotonic() > deadline:
            raise StudyError(
                f"The scheduler has had no worker for {_FIRST_WORKER_SECONDS} s. "
                "Start one with `dask worker`."
            )
        time.sleep(_ASK_AGAIN_SECONDS)


class Cluster(Workers):
    """Dask's workers. Dask itself reruns the slices of a worker that dies."""

    def __init__(self, client: Any, devices: str | int | None) -> None:
        self.client, self.devices = client, devices
        found = _offers(client, devices)
        if len(platforms := sorted({each.platform for each in found})) > 1:
            raise StudyError(f"The workers mix {' and '.join(platforms)}. Choose one with devices.")
        self.hardware = found[0]._replace(
            memory=min(each.memory for each in found),
            slots=sum(each.slots for each in found),
            lanes=sum(each.lanes for each in found),
        )
        self._slots, self._counted = self.hardware.slots, time.monotonic()
        self._last_seen = self._counted

    @contextlib.contextmanager
    def pool(self, limit: int) -> Iterator[Submit]:
        executor, wanted = self.client.get_executor(pure=False), versions()

        def submit(block: Block, state: BlockState, seconds: float) -> Future[BlockState]:
            kept = state.batch if isinstance(state.batch, _Kept) else None
            request = _Slice(block, None if kept else state, seconds)
            whole = self.client.submit(
                _play_slice, request, kept and kept.whole, wanted, self.devices, pure=False
            )
            since, answer = kept.since if kept else time.monotonic(), Future[BlockState]()

            def hear(summary: Future[tuple[BlockState, int]]) -> None:
                try:
                    later, size = summary.result()
                    batch: Any = _Kept(whole, size, since) if size else later.batch
                    answer.set_result(later._replace(batch=batch))
                except BaseException as error:  # which the study's own thread raises
                    answer.set_exception(error)

            executor.submit(_summary, whole, _MOST_BYTES_SENT).add_done_callback(hear)
            return answer

        try:
            yield submit
        finally:
            executor.shutdown(wait=False)

    def storable(self, state: BlockState) -> BlockState | None:
        if not isinstance(kept := state.batch, _Kept):
            return state
        if time.monotonic() < kept.since + kept.size / _FETCHED_BYTES_PER_SECOND:
            return None
        fetched: BlockState = kept.whole.result()
        kept.since = time.monotonic()
        return fetched

    def slots(self) -> int:
        if time.monotonic() > self._counted + _RECOUNT_SECONDS:  # workers come and go
            self._slots, self._counted = sum(self.client.nthreads().values()), time.monotonic()
            if self._slots:
                self._last_seen = self._counted
            elif self._counted > self._last_seen + _ABANDONED_SECONDS:
                raise ConnectionError("The cluster has no workers left. Start some, and run again.")
            else:
                wait = f"{_ABANDONED_SECONDS // 60} minutes"
                warnings.warn(f"The cluster has no workers. Waiting up to {wait}.", stacklevel=1)
        return max(self._slots, 1)


@dataclasses.dataclass
class _Kept:
    """Stands for a large batch, which stays on its worker."""

    whole: Any
    """Dask's future of the block's state."""
    size: int
    since: float
    """When the study last had a copy."""


class _Slice:
    """Opaque to Dask, which would look through tuples for tasks."""

    def __init__(self, block: Block, state: BlockState | None, seconds: float) -> None:
        self.block, self.state, self.seconds = block, state, seconds


def _check_versions(wanted: dict[str, str]) -> None:
    for name, version in versions().items():
        if version != wanted[name]:
            raise StudyError(f"A worker has {name} {version}, not {wanted[name]}. {_SAME_INSTALL}")


def _offer(wanted: dict[str, str], devices: str | int | None, dask_worker: Any) -> Hardware:
    """What each of this worker's threads can count on."""
    _check_versions(wanted)
    own, threads = hardware_of(choose_devices(devices)), dask_worker.state.nthreads
    on_cpu = own.platform == "cpu"
    memory = own.memory * (1 if on_cpu else min(own.lanes, threads))
    if on_cpu and dask_worker.memory_manager.memory_limit:
        memory = min(memory, dask_worker.memory_manager.memory_limit)
    lanes = threads if on_cpu else min(own.lanes, threads)
    return own._replace(memory=memory // threads, sharing=1, slots=threads, lanes=lanes)


def _play_slice(
    request: _Slice, kept: Any, wanted: dict[str, str], devices: str | int | None
) -> BlockState:
    _check_versions(wanted)  # a worker may have joined since the study began
    return play_slice(
        request.block, request.state or kept, request.seconds, choose_devices(devices)
    )


def _summary(state: BlockState, most_bytes: int) -> tuple[BlockState, int]:
    """The state, and 0; or if its batch is large, the rest of it and that size."""
    size = sum(each.nbytes for each in state.batch)
    return (state._replace(batch=()), size) if size > most_bytes else (state, 0)
