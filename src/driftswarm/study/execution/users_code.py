"""A digest of what a user's own code computes at this moment, which no table can say."""

import contextlib
import dis
import functools
import gc
import hashlib
import inspect
import site
import sysconfig
import types
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.extend.core
import numpy as np
from jax._src.config import embedded_constants_max_bytes

from driftswarm.backend.devices import variants_for
from driftswarm.core.errors import StudyError
from driftswarm.core.tracing import working_numbers
from driftswarm.simulation.loop import Recording, Run
from driftswarm.simulation.simulation import Simulation

_THIS_PROCESS = uuid.uuid4().hex
_TRACING = jax.make_user_context()
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages())
_Plain = str | bytes | int | float | complex | np.generic | None
_CALLBACKS = ("pure_callback", "io_callback")


class Code(NamedTuple):
    """The program that a simulation traced to, and the process that traced it."""

    digest: str
    process: str

    @staticmethod
    def of(simulation: Simulation, recording: Recording) -> "Code":
        """Trace a whole run. Unchanged code gives the same digest in any process."""

        def play(simulation: Simulation, key: jax.Array) -> Any:
            run = Run(working_numbers(simulation), key, recording)
            return run.trajectory(run.advance(run.start(), 0, recording.chunks))

        _forget_stale_copies(simulation)
        with traced_afresh(), variants_for("cpu"):
            key = jax.ShapeDtypeStruct((2,), "uint32")
            traced = jax.jit(play, keep_unused=True).trace(simulation, key)
            program = traced.lower(lowering_platforms=("cpu",)).as_text()
        names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(simulation)]
        called = _contents(list(dict.fromkeys(_callbacks(traced.jaxpr.jaxpr))), set())
        digest = hashlib.sha256("\n".join([program, *names, *called]).encode())
        return Code(digest.hexdigest(), _THIS_PROCESS)

    def confirm(self, simulation: Simulation, recording: Recording) -> None:
        """Refuse to run elsewhere as other code: a worker keeps the modules that it imported."""
        if self.process != _THIS_PROCESS and Code.of(simulation, recording).digest != self.digest:
            raise StudyError(
                "Your own Python code computes something else on a worker than it does here. "
                "Give every host the same files, and restart the workers."
            )


@contextlib.contextmanager
def traced_afresh() -> Iterator[None]:
    """Within it, JAX uses no earlier trace, and copies every array that code closes over.

    JAX knows a function by its identity, so it misses a change to a helper, a global or an array.
    It also leaves large arrays out of a program, and reads them again at each call.
    """
    with _TRACING(uuid.uuid4().int), embedded_constants_max_bytes(2**62):
        yield


def _forget_stale_copies(simulation: Simulation) -> None:
    """JAX rounds a NumPy array once, and reuses that copy while any trace holds it."""
    reached, waiting = dict[int, Any](), list[Any]([simulation])
    while waiting:
        if id(value := waiting.pop()) not in reached:
            reached[id(value)] = value
            waiting += [] if isinstance(value, np.ndarray | jax.Array | _Plain) else _parts(value)
    for array in reached.values():
        if type(array) is np.ndarray and array.dtype.name in ("float64", "int64"):
            copy = np.asarray(jax.device_put(array))
            if copy.tobytes() != array.astype(copy.dtype).tobytes():
                jax.clear_caches()
                gc.collect()


def _callbacks(jaxpr: Any) -> Iterator[Any]:
    """The Python functions that a program calls as it runs, which its text does not show."""
    for equation in jaxpr.eqns:
        if equation.primitive.name in _CALLBACKS:
            yield equation.params["callback"]
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from _callbacks(inner)


def _contents(value: Any, seen: set[int]) -> Iterator[str]:
    """All that `value` holds or refers to, as text. Libraries are known by their names alone."""
    if isinstance(value, _Plain):
        yield repr(value)
    elif isinstance(value, np.ndarray | jax.Array):
        yield f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    elif id(value) not in seen:
        yield str(getattr(value, "__name__", type(value).__name__))
        for part in _parts(value):
            yield from _contents(part, seen | {id(value)})


def _parts(value: Any) -> list[Any]:
    match value:
        case Mapping():
            return [*value, *value.values()]
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(value, key=repr)
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case types.CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case types.FunctionType():
            filled = (cell for cell in value.__closure__ or () if cell != types.CellType())
            closed_over = [cell.cell_contents for cell in filled]
            if not _is_users(value):
                return closed_over
            defaults = [value.__defaults__, value.__kwdefaults__]
            return [value.__code__, defaults, closed_over, _globals_used(value)]
        case type():
            members = inspect.getmembers(value) if _is_users(value) else []
            return [each for name, each in members if name == "__call__" or name[:2] != "__"]
        case types.ModuleType():
            return []
    slots = inspect.getmembers(type(value), inspect.ismemberdescriptor)
    held = [getattr(value, name, None) for name, _ in slots if not name.startswith("__")]
    return [type(value), getattr(value, "__dict__", None), held]


def _globals_used(function: types.FunctionType) -> list[Any]:
    codes, steps = [function.__code__], list[dis.Instruction]()
    for code in codes:  # the list grows by each function that is defined inside another
        steps += dis.get_instructions(code)
        codes += filter(inspect.iscode, code.co_consts)
    used = [function.__globals__.get(step.argval) for step in steps if step.opname == "LOAD_GLOBAL"]
    modules = [each for each in used if inspect.ismodule(each) and _is_users(each)]
    names = [name for code in codes for name in code.co_names]
    return used + [vars(module).get(name) for module in modules for name in names]


def _is_users(value: Any) -> bool:
    if getattr(value, "__module__", None) == "__main__":
        return True
    try:
        return not inspect.getfile(value).startswith(_LIBRARIES)
    except (TypeError, OSError):  # it is built in
        return False
