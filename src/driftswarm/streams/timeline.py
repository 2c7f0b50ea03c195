"""What is known when: a predictor played on a stream, which hears of each target in its time."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import jax
import numpy as np
from numpy.typing import NDArray

from driftswarm.backend.compiler import cpu_options
from driftswarm.backend.devices import variants_for
from driftswarm.core.component import PyTree
from driftswarm.core.means import Floats
from driftswarm.core.tables import holds_users_code
from driftswarm.core.tracing import working_numbers
from driftswarm.models.model import Model
from driftswarm.predictors.player import player_for
from driftswarm.predictors.predictor import Predictor
from driftswarm.predictors.task import Observation, Task
from driftswarm.predictors.wrappers.delayed import Delayed
from driftswarm.predictors.wrappers.wrapper import Wrapped
from driftswarm.simulation.loop import play_rounds
from driftswarm.study.execution.users_code import traced_afresh
from driftswarm.worlds.world import Round

Places: TypeAlias = NDArray[np.intp]
CHUNK = 512  # rows in one call; fixed, so that a row's result does not depend on later rows
_MOST_PROGRAMS = 64


class _Scheduled(Delayed):
    """Each input comes with the ages of the rows whose targets are known once it is predicted."""

    def predicted(self, state: Wrapped, model: Model, x: PyTree) -> jax.Array:
        return self.learner.predicted(state.inner, model, x[0])

    def update(self, state: Wrapped, observation: Observation) -> Wrapped:
        x, oldest, count = observation.x
        queue = state.own.pushed(x, observation.y)

        def teach(done: jax.Array, inner: PyTree) -> PyTree:
            return self.taught(inner, queue, oldest - done, observation)

        return Wrapped(jax.lax.fori_loop(0, count, teach, state.inner), queue)


class Online:
    """A predictor and its state, fed the rows of a stream in order.

    Row r is predicted once the first `known[r]` rows are learned from. NaN marks what is missing.
    """

    def __init__(self, predictor: Predictor, known: Places) -> None:
        self._oldest, self._due = np.arange(len(known)) - known, np.diff(known, append=known[-1])
        longest = (1 << int(self._oldest.max()).bit_length()) - 1  # so that few sizes are compiled
        self._predictor = _Scheduled(learner=predictor, rounds=longest)
        self._is_users, self._played, self._state = holds_users_code(predictor), 0, None
        self._given: Predictor | None = self._predictor if self._is_users else None

    def feed(self, x: Floats, y: Floats) -> Any:
        """Its predictions for the next rows, which are a whole number of chunks or the last."""
        found = []
        with _on_the_cpu():
            for first in range(0, len(y), CHUNK):
                own, rows = slice(first, first + CHUNK), slice(self._played, self._played + CHUNK)
                x_, y_, oldest, due = (
                    np.pad(each, [(0, CHUNK - len(each))] + [(0, 0)] * (each.ndim - 1))
                    for each in (x[own], y[own], self._oldest[rows], self._due[rows])
                )
                found.append(self._play(Round((x_, oldest, due), y_, np.zeros(CHUNK, bool))))
                self._played += CHUNK
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(y)], *found)

    def _play(self, rounds: Round) -> Any:
        if self._state is None:
            # As constants, our own settings let the compiler take their work out of the loop.
            numbers, structure = jax.tree.flatten(self._predictor)
            own = () if self._is_users else (structure, *numbers)
            with (
                variants_for("cpu"),
                traced_afresh() if self._is_users else contextlib.nullcontext(),
            ):
                self._state = _compiled(_start, *own)(self._given, rounds)
                advance = _compiled(_advance, *own).lower(self._given, self._state, rounds)
                self._program = advance.compile()
        self._state, predictions = self._program(self._given, self._state, rounds)
        return predictions


def _player(predictor: Predictor, rounds: Round) -> Any:
    task = Task(features=rounds.x[0].shape[1], clean=True)  # since the queue leaves out any gaps
    wanted = frozenset({"predictions"})
    return player_for(working_numbers(predictor), jax.random.key(0), task, wanted=wanted)


def _start(predictor: Predictor, rounds: Round) -> PyTree:
    # Rounds may turn a Python number into an array, which a compiled program would refuse.
    state = _player(predictor, rounds).start()
    return jax.tree.map(
        lambda leaf: jax.lax.convert_element_type(leaf, jax.typeof(leaf).dtype), state
    )


def _advance(predictor: Predictor, state: PyTree, rounds: Round) -> tuple[PyTree, PyTree]:
    states, rows = play_rounds({"": _player(predictor, rounds)}, {"": state}, rounds)
    return states[""], rows["predictions"][""]


@functools.lru_cache(maxsize=_MOST_PROGRAMS)
def _compiled(function: Callable[..., Any], structure: Any = None, *numbers: float) -> Any:
    """`function` of a predictor, which may be given once and for all as a flattened pytree."""

    def call(predictor: Predictor | None, *rest: Any) -> Any:
        return function(predictor or jax.tree.unflatten(structure, numbers), *rest)

    return jax.jit(call, compiler_options=cpu_options())


@contextlib.contextmanager
def _on_the_cpu() -> Iterator[None]:
    """One row at a time gains nothing from an accelerator, and real data needs float64."""
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield
