"""A committee's stages, compiled, and played on rows whose targets each come in their time."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.compiler import UNOPTIMISED, cpu_options, one_kernel_options
from driftswarm.backend.devices import variants_for
from driftswarm.backend.hints import in_one_kernel, materialised, take_row
from driftswarm.core.component import PyTree, static
from driftswarm.core.host import return_freed_memory
from driftswarm.core.means import Floats, Places
from driftswarm.core.tables import holds_users_code, to_plain
from driftswarm.core.tracing import only_if
from driftswarm.predictors.committee.committee import Committee, brief_of, shown, stages_of
from driftswarm.predictors.committee.member import Brief, Stage
from driftswarm.predictors.committee.models import Guest
from driftswarm.predictors.player import player_for
from driftswarm.predictors.predictor import Predictor
from driftswarm.predictors.task import Task
from driftswarm.simulation.loop import play_rounds
from driftswarm.study.execution.users_code import traced_afresh
from driftswarm.worlds.world import Round

CHUNK = 256  # the most rounds in one call; all calls share a program, and so their rounding
_MOST_PROGRAMS = 64


class Fields(NamedTuple):
    """The layout of a record, which is a row and all that is said of it, as one vector."""

    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    width: int

    def then(self, shapes: Mapping[str, tuple[int, ...]]) -> "Fields":
        """With further fields."""
        return Fields(
            (*self.shapes, *shapes.items()), self.width + sum(map(math.prod, shapes.values()))
        )

    def of(self, records: Any) -> dict[str, Any]:
        """Each field of one record, or of many that lie along the last axis."""
        found, start = {}, 0
        for name, shape in self.shapes:
            found[name] = records[start : start + shape[0]] if shape else records[start]
            start += math.prod(shape)
        return found


class _Scheduled(Predictor):
    """A stage, and a buffer of records. An input is the place of a row, and that of a lesson.

    The round's target is the lesson's, which is that row or an earlier one. So a stage never sees
    a target while it predicts, and is judged by what it said at the time.
    """

    stage: Stage = static()
    heard: Fields = static()
    said: Fields = static()
    brief: Brief = static()

    def init(self, key: jax.Array, task: Task) -> PyTree:
        return self.stage.init(self.brief._replace(key=key))

    def predict(self, state: PyTree, x: jax.Array) -> jax.Array:
        added = self.stage.says(state[0], self.heard.of(materialised(take_row(state[1], x[0]))))
        return jnp.hstack([added[name] for name, _ in self.said.shapes[len(self.heard.shapes) :]])

    def update(self, state: PyTree, x: jax.Array, y: jax.Array) -> PyTree:
        corner = x[0], jnp.int32(self.heard.width)
        records = jax.lax.dynamic_update_slice(state[1], self.predict(state, x)[None], corner)
        lesson = self.said.of(materialised(take_row(records, x[1])))
        later = only_if(~jnp.isnan(y), lambda own: self.stage.taught(own, lesson, y), state[0])
        return later, records


class _Program(NamedTuple):
    """One stage, compiled."""

    heard: int
    said: Fields
    first: PyTree
    advance: Callable[[], Any]
    """It gives the compiled function, once that is ready."""


class Engine:
    """The programs of a committee, for inputs of so many `columns`."""

    def __init__(self, committee: Committee, columns: int) -> None:
        widths = {"categories": committee.categories, "forecasts": committee.forecasts}
        widths = {"x": columns - sum(widths.values()), **widths}
        self.fields = Fields((), 0).then(
            {n: (w,) for n, w in widths.items()} | {"last": (), "wait": ()}
        )
        self.heard = self.fields
        """The layout of a row alone. `fields` goes on to all that is said of it."""
        brief = brief_of(committee, None, columns)._replace(level=float(committee.level))
        self._programs = []
        for stage in stages_of(committee, columns):
            guests = [each.predictor for each in stage.members if isinstance(each, Guest)]
            if holds_users_code(guests):  # which may have changed since it was last traced
                with traced_afresh():
                    self._programs.append(_program.__wrapped__(stage, self.fields, brief, ""))
            else:
                self._programs.append(_program(stage, self.fields, brief, repr(to_plain(guests))))
            self.fields = self._programs[-1].said
        self.first = tuple(each.first for each in self._programs)
        """The states before any row."""
        self.state_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(self.first))
        self.shown = list(shown(committee, self.fields.of(np.zeros(self.fields.width)), np))

    def play(
        self,
        states: PyTree,
        records: Floats,
        learned: Places,
        lessons: Places,
        y: Floats,
        helper: Executor | None,
    ) -> PyTree:
        """Fill in the last of the `records`, and give the later states.

        Each is predicted once so many of the `lessons` are `learned`, and a last entry says how
        many are by the end. Lessons are places among the records, with the targets `y`. A `helper`
        plays the first stage ahead of the rest.
        """
        chunks, states = list(_chunks(len(records), learned, lessons, y)), list(states)

        def play(stage: int, chunk: _Chunk) -> None:
            program = self._programs[stage]
            buffer = np.empty((2 * CHUNK, program.said.width))
            buffer[: len(chunk.places)] = records[chunk.places, : program.said.width]
            with _on_the_cpu():
                states[stage], filled = program.advance()(states[stage], buffer, *chunk.rounds)
            rows, own = chunk.places[: chunk.rows], slice(program.heard, program.said.width)
            records[rows, own] = np.asarray(filled)[: chunk.rows, own]

        ahead = [helper.submit(play, 0, chunk) for chunk in chunks] if helper else []
        for number, chunk in enumerate(chunks):
            if ahead:
                ahead[number].result()
            for stage in range(1 if ahead else 0, len(states)):
                play(stage, chunk)
        return tuple(states)


class _Chunk(NamedTuple):
    """The `places` of the records that one call needs. The first so many are its `rows`."""

    places: Places
    rows: int
    rounds: tuple[Any, Floats, Any]


def _chunks(records: int, learned: Places, lessons: Places, y: Floats) -> Iterator[_Chunk]:
    """Rounds that each predict a row, and then learn a lesson. Either may be idle."""
    due, first_row = np.diff(learned, prepend=0), records - len(learned) + 1
    lengths = np.append(due[0], np.maximum(due[1:], 1))
    turn = np.repeat(np.arange(len(due)), lengths)
    within = np.arange(len(turn)) - (lengths.cumsum() - lengths)[turn]
    predicts, learns = (within == 0) & (turn > 0), within < due[turn]
    lesson = learns.cumsum() - 1
    for start in range(0, len(turn), CHUNK):
        part = slice(start, start + CHUNK)
        asked, taught = np.flatnonzero(predicts[part]), np.flatnonzero(learns[part])
        rows, numbers = first_row + turn[part][asked] - 1, lesson[part][taught]
        sources, start_row = lessons[numbers], rows[0] if len(rows) else records
        earlier = sources[sources < start_row]
        # An idle prediction goes to a spare copy of a record.
        places = np.concatenate([rows, earlier, rows[:1] if len(rows) else earlier[:1]])
        places = places[: 2 * CHUNK]
        x, targets = np.full((CHUNK, 2), len(places) - 1, np.int32), np.full(CHUNK, np.nan)
        x[asked, 0], targets[taught] = range(len(rows)), y[numbers]
        x[taught, 1] = np.where(
            sources < start_row, len(rows) + np.arange(len(taught)), sources - start_row
        )
        yield _Chunk(places, len(rows), (x, targets, np.int32(len(turn[part]))))


@functools.lru_cache(maxsize=_MOST_PROGRAMS)
def _program(stage: Stage, heard: Fields, brief: Brief, _settings: str) -> _Program:
    """A guest is known by its `_settings`, since any arrays that it holds have no hash."""
    task = Task(features=2, params=(), clean=True)
    fusing = None if stage.calls_libraries else one_kernel_options()
    scheduled = _Scheduled(stage=stage, heard=heard, said=heard, brief=brief)

    def start() -> PyTree:
        # Rounds may turn a Python number into an array, which a compiled program would refuse.
        state = scheduled.init(jax.random.key(0), task)
        return jax.tree.map(
            lambda leaf: jax.lax.convert_element_type(leaf, jax.typeof(leaf).dtype), state
        )

    def advance(state: PyTree, buffer: jax.Array, x: jax.Array, y: jax.Array, count: Any) -> Any:
        player = player_for(scheduled.with_fields({"said": said}), jax.random.key(0), task)

        def play(number: jax.Array, carry: PyTree) -> PyTree:
            now = jax.tree.map(lambda leaf: leaf[None], take_row(Round(x, y, None), number))
            return play_rounds({"": player}, {"": carry}, now)[0][""]

        def loop(*carry: PyTree) -> Any:
            return jax.lax.fori_loop(jnp.int32(0), count, play, carry)

        return in_one_kernel(loop, state, buffer) if fusing else loop(state, buffer)

    with _on_the_cpu(), variants_for("cpu"):
        first = jax.jit(start, compiler_options=UNOPTIMISED)()
        added = jax.eval_shape(stage.says, first, heard.of(np.zeros(heard.width)))
        said = heard.then({name: each.shape for name, each in added.items()})
        rounds = np.zeros((CHUNK, 2), np.int32), np.zeros(CHUNK), np.int32(0)
        buffer = jax.ShapeDtypeStruct((2 * CHUNK, said.width), float)
        lowered = jax.jit(advance, compiler_options=fusing or cpu_options()).lower(
            first, buffer, *rounds
        )
    pool = ThreadPoolExecutor(1)  # so that the next stage is traced meanwhile
    compiled = pool.submit(_on_the_cpu()(lowered.compile))
    pool.submit(return_freed_memory)  # the compiler leaves hundreds of megabytes
    pool.shutdown(wait=False)
    return _Program(heard.width, said, first, compiled.result)


@contextlib.contextmanager
def _on_the_cpu() -> Iterator[None]:
    """One row at a time gains nothing from an accelerator, and real data needs float64."""
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield
