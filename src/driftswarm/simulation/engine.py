"""The engine: a loop over stretches of rounds, with a scan over the rounds of each.

Within a stretch the world plays first, then each learner, then the swarm: nothing flows the other
way. Every predictor advances through its public `update`, so none can look ahead.
"""

import dataclasses
import math
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from driftswarm.core import draws
from driftswarm.core.compiler import FUSES_LOOPS
from driftswarm.core.component import PyTree
from driftswarm.core.sums import min_last, sum_last
from driftswarm.core.tracing import after, materialised, take_row
from driftswarm.learners.learner import Observation
from driftswarm.simulation.recording import Tally, Thinning
from driftswarm.simulation.simulation import Simulation
from driftswarm.simulation.trajectory import Trajectory
from driftswarm.swarm.ensemble import EnsembleState
from driftswarm.swarm.events import TILE_ROUNDS
from driftswarm.world.environment import Rounds, WorldKeys, WorldState

_LONGEST_STRETCH = 64 if FUSES_LOOPS else 32
Rows: TypeAlias = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Recording:
    """How long a run is, and what is kept of it."""

    steps: int
    every: int = 1
    extras: frozenset[str] = frozenset()

    @property
    def stretches(self) -> int:
        """How many stretches cover the run. Rounds past its end are played but not counted."""
        return math.ceil(self.steps / _LONGEST_STRETCH)

    @property
    def stretch(self) -> int:
        """The number of rounds in a stretch, which is a whole number of tiles."""
        return TILE_ROUNDS * math.ceil(self.steps / (self.stretches * TILE_ROUNDS))


class Progress(NamedTuple):
    """A run between two stretches."""

    world: WorldState
    ensemble: EnsembleState
    baselines: dict[str, PyTree]
    tally: Tally
    kept: Rows


class Run:
    """One run of a valid simulation, while it is being traced."""

    def __init__(self, simulation: Simulation, key: jax.Array, recording: Recording) -> None:
        self.simulation, self.recording = simulation, recording
        self.thinning = Thinning(recording.steps, recording.every, recording.stretch)
        self.names = sorted(simulation.deployable)
        self.ensemble = simulation.ensemble()
        self.baselines = {
            name: simulation.briefed(learner) for name, learner in simulation.baselines.items()
        }
        self.swarm_key, model_key, *world_keys = draws.split(key, 2 + len(WorldKeys._fields))
        self.world_keys = WorldKeys(*world_keys)
        self.params = simulation.model.init(model_key, simulation.environment.features)
        self.risk = simulation.model.risk(simulation.environment.correlation)
        self.events = self.ensemble.events(self.swarm_key, self.params)

    def start(self) -> Progress:
        """The run before its first round."""
        environment = self.simulation.environment
        world = environment.init(self.world_keys)
        ensemble = self.ensemble.start(self.events, self.swarm_key, self.params)

        def row() -> Rows:
            _, data = environment.advance(world, self.world_keys, jnp.arange(1))
            scores = jnp.zeros(len(self.names))
            extras = self._extras(ensemble, self.params, take_row(data, jnp.int32(0)))
            return {"regret": scores, "excess": scores, "changed": data.changed[0], **extras}

        baselines = {name: learner.init(self.params) for name, learner in self.baselines.items()}
        kept = self.thinning.allocate(jax.eval_shape(row))
        return Progress(world, ensemble, baselines, Tally.empty(len(self.names)), kept)

    def advance(self, progress: Progress, first: Any, last: Any) -> Progress:
        """Play the stretches from number `first` up to `last`."""
        with jax.default_matmul_precision("highest"):
            advanced: Progress = jax.lax.fori_loop(first, last, self._play_stretch, progress)
        return advanced

    def trajectory(self, progress: Progress) -> Trajectory:
        """The results, once every stretch has been played."""
        rows, tally = self.thinning.trim(progress.kept), progress.tally
        rows["age_totals"] = tally.age_totals.total.reshape(-1, len(self.names))
        for name in ("regret", "excess", "age_totals"):
            rows[name] = dict(zip(self.names, rows[name].T, strict=True))
        return Trajectory(
            time=self.thinning.time, wins=tally.wins, age_counts=tally.age_counts, **rows
        )

    def _play_stretch(self, stretch: jax.Array, progress: Progress) -> Progress:
        simulation, length = self.simulation, self.recording.stretch
        rounds = length * stretch.astype(jnp.int32) + jnp.arange(length, dtype=jnp.int32)
        world, data = simulation.environment.advance(progress.world, self.world_keys, rounds)
        data = materialised(data)
        seen = Observation(data.x, data.y, simulation.model, simulation.loss)

        learner, fits = self.ensemble.learner.play(progress.ensemble.learner, seen, data.changed)
        ensemble, (scores, profiles, extras) = self._play_swarm(
            progress.ensemble._replace(learner=None), data, fits
        )
        baselines, unmoved = {}, jnp.zeros((self.events.coefficients, 1))
        for name, baseline in self.baselines.items():
            baselines[name], fits = baseline.play(progress.baselines[name], seen, data.changed)
            profiles[name] = jax.vmap(self.risk.profiles, (0, None, 0))(fits, unmoved, data.truth)
        for name, profile in profiles.items():
            scores[name] = materialised(jax.vmap(self.risk.excess)(profile, data.truth)[:, 0])

        excess = jnp.stack([scores[name] for name in self.names], 1)
        played, won = rounds < self.recording.steps, scores["best_member"] < scores["base"]
        tally, regret = progress.tally.add(played, excess, data.changed, won)
        rows = {"regret": regret, "excess": excess, "changed": data.changed, **extras}
        kept = self.thinning.write(progress.kept, rounds[0], rows)
        return Progress(world, ensemble._replace(learner=learner), baselines, tally, kept)

    def _play_swarm(
        self, state: EnsembleState, data: Rounds, fits: PyTree
    ) -> tuple[EnsembleState, tuple[Rows, Rows, Rows]]:
        first, length = state.round, self.recording.stretch

        def play_tile(state: EnsembleState, _: None) -> tuple[EnsembleState, Any]:
            tile = self.events.after(state.round, TILE_ROUNDS)

            def play_round(state: EnsembleState, _: None) -> tuple[EnsembleState, Any]:
                now, base = materialised(take_row((data, fits), state.round - first))
                increments = take_row(tile, state.round & (TILE_ROUNDS - 1))
                rows = (*self._score(state, base, now.truth), self._extras(state, base, now))
                rows, offsets = after(rows, state.offsets)
                state = state._replace(offsets=offsets)
                return self.ensemble.update(
                    state, now.x, now.y, base=base, increments=increments
                ), rows

            return jax.lax.scan(play_round, state, length=TILE_ROUNDS)

        state, tiles = jax.lax.scan(play_tile, state, length=length // TILE_ROUNDS)
        return state, jax.tree.map(lambda leaf: leaf.reshape(length, *leaf.shape[2:]), tiles)

    def _score(self, state: EnsembleState, base: PyTree, truth: jax.Array) -> tuple[Rows, Rows]:
        """The members' excess risk, and each rule's profile, which is scored later in bulk."""
        profiles = self.risk.profiles(base, state.offsets, truth)
        # Computed once, so that a mutant which equals the base ties with it to the last bit.
        members = materialised(self.risk.excess(profiles, truth))
        mutants = members[1:]
        scores = {
            "base": members[0],
            # With no mutants the swarm is its base, and so is its typical member.
            "mean_member": sum_last(mutants) / len(mutants) if len(mutants) else members[0],
            "best_member": min_last(jnp.where(jnp.isnan(members), jnp.inf, members)),
        }
        mixtures = {
            name: sum_last(profiles * materialised(weights)[None])[:, None]
            for name, weights in self.ensemble.weights(state).items()
        }
        return materialised((scores, mixtures))

    def _extras(self, state: EnsembleState, base: PyTree, now: Rounds) -> Rows:
        wanted, extras = self.recording.extras, dict[str, Any]()
        if "weights" in wanted:
            extras["weights"] = self.ensemble.weights(state)
        if "members" in wanted:
            extras["members"] = self.ensemble.members(state, base=base)
        if "truth" in wanted:
            extras["truth"] = now.truth
        if "data" in wanted:
            extras |= {"x": now.x, "y": now.y}
        return extras
