"""Playing a swarm: its mutations are drawn a tile at a time, and its members scored as it goes."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.devices import by_device
from driftswarm.backend.hints import after, materialised, recomputed_if_cheap, take_row
from driftswarm.backend.reductions import min_last, sum_last, weighted_columns
from driftswarm.backend.shortcuts import if_each
from driftswarm.core.component import PyTree
from driftswarm.core.tracing import float_limits
from driftswarm.models.fits import WeightedMembers, combined, members_of, simplified
from driftswarm.predictors.player import Player, Rows, player_for
from driftswarm.predictors.swarm.increments import TILE_ROUNDS, Increments
from driftswarm.predictors.swarm.state import EnsembleState
from driftswarm.worlds.risk import Risk
from driftswarm.worlds.world import Round

_TIE_ROUNDING = 4
_Given = tuple[PyTree, Round, PyTree]
"""The base's fit, the round, and the risk's reference; or a row of them for each round."""


class _Best(NamedTuple):
    """The base's score, the least score, and whose that is."""

    base: jax.Array
    least: jax.Array
    member: jax.Array

    @staticmethod
    def of(scores: jax.Array) -> "_Best":
        comparable = jnp.where(jnp.isnan(scores), jnp.inf, scores)
        return _Best(scores[0], min_last(comparable), jnp.argmin(comparable))


def _scores(risk: Risk, base: PyTree, offsets: jax.Array, reference: PyTree) -> tuple[Any, Any]:
    statistics = combined(risk.model, lambda fit: risk.statistics(fit, offsets, reference), base)
    return statistics, materialised(risk.excess(statistics, reference))


def _best_in_full(risk: Risk, base: PyTree, offsets: jax.Array, reference: PyTree) -> _Best:
    return _Best.of(_scores(risk, base, offsets, risk.in_full(reference))[1])


class SwarmPlayer(Player):
    """Beside its results, it records its `weights`, `members`, scale and wins as diagnostics."""

    def __post_init__(self) -> None:
        self.increments: Increments = self.predictor.increments(self.key, self.task.mutable_count)

    def play(self, state: EnsembleState, rounds: Round, references: PyTree) -> tuple[PyTree, Rows]:
        if not self.task.clean:  # a round that is skipped would leave the tiles out of step
            return self.scan(state, rounds, self.observe, references)
        base = player_for(self.predictor.base, self.key, self.task)
        learner, fits = base.fits(state.learner, rounds)
        fits = jax.vmap(functools.partial(simplified, self.task.model))(fits)
        length, given = len(rounds.y), (fits, rounds, references)
        variants = (
            self._by_increments,
            self._by_increments if length % TILE_ROUNDS else self._by_marks,
        )
        state, tiles = by_device(*variants, state._replace(learner=None), given)
        rows = jax.tree.map(lambda leaf: leaf.reshape(length, *leaf.shape[2:]), tiles)
        return state._replace(learner=learner), jax.vmap(self._scored)(rows, references)

    def _by_increments(self, state: EnsembleState, given: _Given) -> tuple[EnsembleState, Rows]:
        """A CPU draws only the mutations that happen, and keeps a tile of them in its cache."""
        first, length = state.round, len(given[1].y)
        side = math.gcd(length, TILE_ROUNDS)

        def play_tile(state: EnsembleState, _: None) -> tuple[EnsembleState, Rows]:
            tile = self.increments.after(state.round, side)

            def play_round(state: EnsembleState, _: None) -> tuple[EnsembleState, Rows]:
                row = materialised(take_row(given, state.round - first))
                rows, offsets = after(self._commit(state, *row), state.offsets)
                increments = take_row(tile, state.round & (side - 1))
                return self._stepped(state._replace(offsets=offsets), row, increments), rows

            return jax.lax.scan(recomputed_if_cheap(play_round), state, length=side)

        return jax.lax.scan(play_tile, state, length=length // side)

    def _by_marks(self, state: EnsembleState, given: _Given) -> tuple[EnsembleState, Rows]:
        """An accelerator marks a chunk's mutations at once, and fuses a tile's rounds."""
        periods = len(given[1].y) // TILE_ROUNDS

        def play_tile(state: EnsembleState, tile: Any) -> tuple[EnsembleState, Rows]:
            def play_round(state: EnsembleState, row: Any) -> tuple[EnsembleState, Rows]:
                increments = self.increments.marked(tile[0], state.round, row[0])
                return self._stepped(state, row[1], increments), self._commit(state, *row[1])

            places = np.arange(TILE_ROUNDS, dtype=np.uint32)
            return jax.lax.scan(play_round, state, (places, tile[1]), unroll=True)

        tiled = jax.tree.map(
            lambda leaf: leaf.reshape(periods, TILE_ROUNDS, *leaf.shape[1:]), given
        )
        tiles = self.increments.marks(state.round, periods), tiled
        return jax.lax.scan(
            jax.checkpoint(play_tile, prevent_cse=False), state, tiles, unroll=2 - periods % 2
        )

    def _stepped(self, state: EnsembleState, row: _Given, increments: jax.Array) -> Any:
        return self.predictor.step(state, self.seen(row[1]), row[0], increments)

    def observe(self, state: EnsembleState, now: Round, reference: PyTree) -> Rows:
        base = self.predictor.base_fit(state, self.task.model)
        return self._scored(self._commit(state, base, now, reference), reference)

    @staticmethod
    def reach(swarm: Any, paths: tuple[str, ...]) -> PyTree:
        is_own = all(path.startswith(("learner.", "swarm.", "synthesis.")) for path in paths)

        def axis(*parts: str) -> Any:
            is_hit = any(path.startswith(f"{part}.") for path in paths for part in parts)
            return None if is_own and not is_hit else 0

        adapting = axis("swarm", "learner")
        return EnsembleState(
            learner=axis("learner"),
            offsets=adapting if swarm.is_steered or swarm.selects else axis("swarm"),
            controller=adapting,
            selection=adapting,
            rules={name: axis("learner", "swarm", f"synthesis.{name}") for name in swarm.rules},
            key_data=None,  # type: ignore[arg-type]
            round=None,  # type: ignore[arg-type]
        )

    def _commit(self, state: EnsembleState, base: PyTree, now: Round, reference: PyTree) -> Rows:
        """The members' scores, each rule's statistic, and what is recorded."""
        swarm, model, risk, offsets = self.predictor, self.task.model, self.risk, state.offsets
        assert risk is not None
        weights = materialised(swarm.weights(state))
        statistics, members = _scores(risk, base, offsets, reference)
        mutants, best = members[1:], _Best.of(members)
        if risk.takes_turns:
            needed = (reference.weight > 0) | ("iterates" in self.wanted)
            unknown = jax.tree.map(jnp.zeros_like, best)
            best = if_each(needed, unknown, _best_in_full, risk, base, offsets, reference)
        scores = {
            "base": members[0],
            # With no mutants the swarm is its base, and so is its typical member.
            "mean_member": sum_last(mutants) / len(mutants) if len(mutants) else members[0],
        }
        mixtures = {name: weighted_columns(statistics, w)[:, None] for name, w in weights.items()}
        rows: Rows = {"excess": materialised(scores), "mixtures": materialised(mixtures)}
        rows["best"] = materialised((best.base, best.least))
        rows |= {"scale": swarm.scale(state.controller)} if swarm.is_steered else {}

        diagnostics: dict[str, Callable[[], Any]] = {
            "weights": lambda: weights,
            "members": lambda: members_of(model, base, offsets),
        }
        rows["diagnostics"] = {n: make() for n, make in diagnostics.items() if n in self.wanted}
        if "predictions" in self.wanted:
            made = swarm.predictions(state, model, base, now.x)
            in_turn = made[jnp.minimum(1 + state.round % max(len(mutants), 1), len(mutants))]
            rows["predictions"] = swarm.forecasts(state, made)
            rows["predictions"] |= {"base": made[0], "mean_member": in_turn}
        if "iterates" in self.wanted:
            alone = {"best_member": jax.nn.one_hot(best.member, len(members))}
            rows["iterates"] = {"base": base} | {
                name: simplified(model, WeightedMembers(each, base, offsets))
                for name, each in (weights | alone).items()
            }
        return rows

    def _scored(self, rows: Rows, reference: PyTree) -> Rows:
        """The rules' scores too, with everything under the names that the results use."""
        assert self.risk is not None
        rows = dict(rows)
        mixtures, excess = rows.pop("mixtures"), dict(rows["excess"])
        for name, statistic in mixtures.items():
            excess[name] = materialised(self.risk.excess(statistic, reference)[0])
        # A compiler may round equal members differently, and a tie must never count as a win.
        base, best = rows.pop("best")
        won = best < base - _TIE_ROUNDING * float_limits().eps * jnp.abs(base)
        if self.risk.takes_turns:
            lead = reference.weight * (base - best)
            best = jnp.where(jnp.isfinite(lead), excess["base"] - lead, reference.weight * best)
        rows["excess"] = excess | {"best_member": jnp.where(won, best, excess["base"])}
        mutation = self.predictor.mutation
        scale = rows.pop("scale", mutation.set_scale)
        series = {"mutation_scale": scale, "mutation_variance": mutation.rate * scale**2}
        wanted = {name: each for name, each in series.items() if name in self.wanted}
        own = {"diagnostics": rows.pop("diagnostics") | wanted, "events": {"wins": won}}
        if not self.predictor.is_itemised:
            rows = {field: {self.name: named["rule"]} for field, named in rows.items()}
        return rows | {field: {self.name: found} for field, found in own.items()}
