"""The one loop, which plays predictors in a world, a chunk of rounds at a time.

In each chunk the world plays first, and then each predictor by itself: nothing flows the other way.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.compiler import CHUNK_MULTIPLE, LONGEST_CHUNK
from driftswarm.backend.hints import materialised, take_row
from driftswarm.backend.sequences import captured
from driftswarm.core import draws
from driftswarm.core.component import PyTree, parts_of
from driftswarm.predictors.filters.filter import Filter
from driftswarm.predictors.player import Player, Rows, player_for
from driftswarm.simulation.measures import Path, Scored
from driftswarm.simulation.recording import Tally, Thinning
from driftswarm.simulation.simulation import Simulation
from driftswarm.simulation.trajectory import Trajectory
from driftswarm.worlds.controls import Controls, has_controls
from driftswarm.worlds.hindsight import WholeRun
from driftswarm.worlds.world import Round

States = dict[str, PyTree]
_SCORED = frozenset({"predictions", "variances"})


@dataclasses.dataclass(frozen=True)
class Recording:
    """How long a run is, and what is kept of it."""

    steps: int
    every: int = 1
    extras: frozenset[str] = frozenset()
    functions: tuple[tuple[str, Callable[[States], PyTree]], ...] = ()
    """The caller's own functions of the predictors' states, by name."""
    marks: tuple[int, ...] = ()
    """Further rounds, from 1, after which regret is kept."""

    @property
    def chunks(self) -> int:
        """How many chunks cover the run. Rounds past its end are played but not counted."""
        return math.ceil(self.steps / LONGEST_CHUNK)

    @property
    def chunk(self) -> int:
        """The number of rounds in a chunk."""
        return CHUNK_MULTIPLE * math.ceil(self.steps / (self.chunks * CHUNK_MULTIPLE))


class Progress(NamedTuple):
    """A run between two chunks."""

    world: PyTree
    states: States
    tally: Tally
    kept: Rows
    controls: Controls | None
    path: Path | None
    hindsight: PyTree
    """What the regret keeps."""
    scored: Scored | None
    marked: jax.Array | None


def play_rounds(
    players: Mapping[str, Player], states: States, rounds: Round, times: Any = None
) -> tuple[States, Rows]:
    """Play consecutive `rounds`, and give the later states and the records. Scores need `times`."""
    later, found, risks = {}, [], {id(each.risk): each.risk for each in players.values()}
    references = {
        name: risk and materialised(jax.vmap(risk.in_turn)(rounds, times))
        for name, risk in risks.items()
    }
    for name, player in players.items():
        later[name], rows = player.play(states[name], rounds, references[id(player.risk)])
        found.append(rows)
    return later, _merged(found)


class Run:
    """One run of a valid simulation, while it is being traced."""

    def __init__(
        self, simulation: Simulation, key: jax.Array, recording: Recording, tables: PyTree = None
    ) -> None:
        """Given another run's `tables`, the compiler drops the work of making its own."""
        self.world: Any = simulation.environment
        self.recording, self.key = recording, key
        self.thinning = Thinning(recording.steps, recording.every, recording.chunk)
        self.names, self.scores = sorted(simulation.entries), simulation.scores
        self.regret = simulation.regret
        self.whole = WholeRun(self.world, simulation.model, simulation.loss, key, recording.steps)
        # Every predictor gets the same key, so that two swarms are paired as closely as can be.
        own_key, model_key = draws.split(key, 2)
        params = simulation.model.init(model_key, self.world.features)
        task = simulation.task(params).with_fields({"horizon": recording.steps})
        risk_of = functools.partial(simulation.regret.risk, self.world, task.model, task.loss, key)
        kinds = {each.has_fit for each in simulation.predictors.values()}
        risks = {kind: risk_of(kind) for kind in kinds}
        self.tables = tables or {kind: risk.table for kind, risk in risks.items()}
        risks = {
            kind: risk.with_fields({"table": self.tables[kind]}) for kind, risk in risks.items()
        }
        wanted = recording.extras | ({"predictions"} if self.scores else set())
        wanted |= {"variances" for score in self.scores.values() if score.needs_variance}
        self.players = {
            name: player_for(
                each, own_key, task, name=name, risk=risks[each.has_fit], wanted=wanted
            )
            for name, each in simulation.predictors.items()
        }

    def start(self) -> Progress:
        """The run before its first round."""
        world = self.world.init(self.key)
        states = {name: player.start() for name, player in self.players.items()}

        def first_row() -> tuple[Rows, PyTree, PyTree, Rows]:
            now = self.world.first_round(self.key)
            rows = _merged(
                player.observe(states[name], now, player.risk and player.risk.reference(now))
                for name, player in self.players.items()
            )
            rows, scores = rows | self._recorded(states), jnp.zeros(len(self.names))
            events = rows.pop("events", {})
            said = {field: rows.get(field, {}) for field in _SCORED}
            return events, said, now.truth, self._kept(rows, now, scores, scores)

        events, said, truth, row = jax.eval_shape(first_row)
        tally = Tally.empty(len(self.names), events)
        is_controlled = "controls" in self.recording.extras and has_controls(self.world)
        controls = Controls.empty(self.world) if is_controlled else None
        marks = self.recording.marks
        with jax.default_matmul_precision("highest"):
            hindsight = self.regret.start(self.whole, len(self.names))
        return Progress(
            world,
            states,
            tally,
            self.thinning.allocate(row),
            controls,
            Path.empty(truth),
            hindsight,
            Scored.empty(self.scores, said) if self.scores else None,
            jnp.zeros((len(marks), len(self.names))) if marks else None,
        )

    def advance(self, progress: Progress, first: Any, last: Any) -> Progress:
        """Play the chunks from number `first` up to `last`."""
        with jax.default_matmul_precision("highest"):
            advanced: Progress = jax.lax.fori_loop(first, last, self._play_chunk, progress)
        return advanced

    def play(self, progress: Progress) -> Progress:
        """Play every chunk. Reverse mode keeps about √T states, and √T rounds in full."""
        chunks = self.recording.chunks
        span = math.ceil(math.sqrt(self.recording.steps) / self.recording.chunk)

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def play_span(progress: Progress, first: jax.Array) -> tuple[Progress, None]:
            def step(offset: jax.Array, progress: Progress) -> Progress:
                return self._play_chunk(first + offset, progress)

            return jax.lax.fori_loop(0, span, step, progress), None

        with jax.default_matmul_precision("highest"):
            return jax.lax.scan(play_span, progress, jnp.arange(0, chunks, span))[0]

    def trajectory(self, progress: Progress) -> Trajectory:
        """The results, once every chunk has been played."""
        rows, tally = self.thinning.trim(progress.kept), progress.tally
        totals = tally.age_totals.total.reshape(-1, len(self.names))
        rows |= {"age_totals": totals[:-1], "before_changes": totals[-1]}
        for name in ("regret", "excess", "age_totals", "before_changes"):
            rows[name] = dict(zip(self.names, rows[name].T, strict=True))
        counts = jax.tree.map(lambda count: count.astype(float), tally.counts)
        rows["path_length"] = progress.path and progress.path.length.total
        rows["scores"] = progress.scored and progress.scored.values(self.scores)
        return Trajectory(
            time=self.thinning.time, counts=counts, age_counts=tally.age_counts, **rows
        )

    def _play_chunk(self, chunk: jax.Array, progress: Progress) -> Progress:
        length = self.recording.chunk
        times = length * chunk.astype(jnp.int32) + jnp.arange(length, dtype=jnp.int32)
        world, rounds = self.world.advance(progress.world, self.key, times)
        rounds = materialised(rounds)
        if self.recording.functions:  # which must see every state, so the rounds go one by one
            states, rows = jax.lax.scan(self._play_round, progress.states, (rounds, times))
        else:
            states, rows = play_rounds(self.players, progress.states, rounds, times)
        excess = materialised(jnp.stack([rows["excess"][name] for name in self.names], 1))
        hindsight, excess = self.regret.settled(
            progress.hindsight, self.whole, rounds, times, excess
        )
        played, events = times < self.recording.steps, rows.pop("events", {})
        tally, regret = progress.tally.add(played, excess, rounds.changed, events)
        kept = self.thinning.write(
            progress.kept, times[0], self._kept(rows, rounds, regret, excess)
        )
        controls = progress.controls and progress.controls.including(
            self.world, self.key, times, progress.world.truth, rounds, played
        )
        path = progress.path and progress.path.including(rounds.truth, played & (times > 0))
        scored = progress.scored and progress.scored.including(self.scores, rows, rounds, played)
        if (marked := progress.marked) is not None:
            marked = captured(marked, np.array(self.recording.marks), times[0] + 1, regret)
        return Progress(world, states, tally, kept, controls, path, hindsight, scored, marked)

    def _play_round(self, states: States, now: tuple[Round, jax.Array]) -> tuple[States, Rows]:
        later, rows = play_rounds(self.players, states, *jax.tree.map(lambda leaf: leaf[None], now))
        return later, take_row(rows, jnp.int32(0)) | self._recorded(states)

    def _recorded(self, states: States) -> Rows:
        found = {name: function(states) for name, function in self.recording.functions}
        return {"recorded": jax.tree.map(jnp.asarray, found)} if found else {}

    def _kept(self, rows: Rows, rounds: Round, regret: jax.Array, excess: jax.Array) -> Rows:
        rows = rows | {"regret": regret, "excess": excess, "changed": rounds.changed}
        for field in _SCORED - self.recording.extras:
            rows.pop(field, None)
        if "truth" in self.recording.extras:
            rows |= {"truth": rounds.truth, "conditions": rounds.conditions}
        return rows | ({"x": rounds.x, "y": rounds.y} if "data" in self.recording.extras else {})


def scoring_size(simulation: Simulation) -> int:
    """Scoring on inputs holds a prediction for each and, at worst, the model's hidden units too."""
    units = simulation.parameter_count // simulation.environment.features
    return simulation.evaluation_inputs * (1 + units)


def round_bytes(simulation: Simulation) -> int:
    """Roughly what one run's rounds work on, which is best kept in a cache."""
    member = (CHUNK_MULTIPLE + 2) * simulation.parameter_count + scoring_size(simulation)
    matrix = min(simulation.environment.features, 32) ** 2  # larger ones go one at a time
    filters = [each for _, each in parts_of(simulation) if isinstance(each, Filter)]
    matrices = sum(each.working_size(simulation.parameter_count) for each in filters)
    itemsize = jax.dtypes.canonicalize_dtype(float).itemsize
    return (member * simulation.member_count + max(matrix, matrices)) * itemsize


def _merged(records: Any) -> Rows:
    merged: Rows = {}
    for rows in records:
        for field, named in rows.items():
            merged[field] = merged.get(field, {}) | named
    return merged
