"""What is measured of a run beside regret: how far the truth moved, and the predictors' scores."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.reductions import dot_first
from driftswarm.core.component import PyTree
from driftswarm.core.sums import RunningSum
from driftswarm.core.tracing import is_real, safe_sqrt
from driftswarm.predictors.player import Rows
from driftswarm.worlds.scores import Score
from driftswarm.worlds.world import Round, scored_part


class Path(NamedTuple):
    """The latest truth, and the summed distance between those of consecutive rounds."""

    latest: jax.Array
    length: RunningSum

    @staticmethod
    def empty(truth: PyTree) -> "Path | None":
        """The path before any round, if a round's `truth` is an array of real numbers."""
        return Path(jnp.zeros(truth.size), RunningSum.zeros(())) if is_real(truth) else None

    def including(self, truths: jax.Array, counts: jax.Array) -> "Path":
        """After some more rounds. The move into a round is added if it `counts`."""
        truths = truths.reshape(len(truths), -1).astype(float)
        moves = jnp.diff(truths, axis=0, prepend=self.latest[None]).T
        distances = jnp.where(counts, safe_sqrt(dot_first(moves, moves)), 0)
        return Path(truths[-1], self.length.add(distances.sum()))


class Scored(NamedTuple):
    """The number of rounds that were scored; and summed terms, by score and then by predictor."""

    rounds: jax.Array
    sums: dict[str, dict[str, RunningSum]]

    @staticmethod
    def empty(scores: Mapping[str, Score], said: Rows) -> "Scored":
        """Before any round, given the shapes of what the predictors have `said` of one."""
        sums = {
            label: {
                name: RunningSum.zeros(jax.eval_shape(score.terms, like, like, *more).shape)
                for name, (like, *more) in _judged(score, said).items()
            }
            for label, score in scores.items()
        }
        return Scored(jnp.int32(0), sums)

    def including(
        self,
        scores: Mapping[str, Score],
        said: Rows,
        rounds: Round,
        played: jax.Array,
    ) -> "Scored":
        """After those of the `rounds` that were `played`."""
        rounds, counts = jax.vmap(scored_part)(rounds)

        def term(
            score: Score, own: tuple[jax.Array, ...], y: jax.Array, counts: jax.Array
        ) -> jax.Array:
            terms = jnp.asarray(score.terms(own[0], y, *own[1:]), float)
            return jnp.where(counts, jnp.where(jnp.isfinite(own[0]).all(), terms, jnp.nan), 0)

        terms, counts = jax.vmap(term, (None, 0, 0, 0)), counts & played
        sums = {
            label: {
                name: self.sums[label][name].add(terms(score, own, rounds.y, counts).sum(0))
                for name, own in _judged(score, said).items()
            }
            for label, score in scores.items()
        }
        return Scored(self.rounds + counts.sum(dtype=jnp.int32), sums)

    def values(self, scores: Mapping[str, Score]) -> dict[str, dict[str, jax.Array]]:
        """Each score of each predictor."""
        rounds = self.rounds.astype(float)
        return {
            label: {name: scores[label].value(each.total / rounds) for name, each in sums.items()}
            for label, sums in self.sums.items()
        }


def _judged(score: Score, said: Rows) -> dict[str, tuple[PyTree, ...]]:
    """The prediction, and any variance, of each predictor that has what the `score` needs."""
    predictions = said["predictions"]
    if not score.needs_variance:
        return {name: (each,) for name, each in predictions.items()}
    variances = said.get("variances", {})
    return {
        name: (each, variances[name]) for name, each in predictions.items() if name in variances
    }
