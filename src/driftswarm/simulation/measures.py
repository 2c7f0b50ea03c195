"""What is measured of a run beside regret: how far the truth moved, and the predictors' scores."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.reductions import dot_first
from driftswarm.core.component import PyTree
from driftswarm.core.sums import RunningSum
from driftswarm.core.tracing import is_real, safe_sqrt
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
    def empty(scores: Mapping[str, Score], predictions: Mapping[str, PyTree]) -> "Scored":
        """Before any round, given the shape of each predictor's prediction."""
        sums = {
            label: {
                name: RunningSum.zeros(jax.eval_shape(score.terms, like, like).shape)
                for name, like in predictions.items()
            }
            for label, score in scores.items()
        }
        return Scored(jnp.int32(0), sums)

    def including(
        self,
        scores: Mapping[str, Score],
        predictions: Mapping[str, jax.Array],
        rounds: Round,
        played: jax.Array,
    ) -> "Scored":
        """After those of the `rounds` that were `played`."""
        rounds, counts = jax.vmap(scored_part)(rounds)

        def term(score: Score, prediction: jax.Array, y: jax.Array, counts: jax.Array) -> jax.Array:
            terms = jnp.asarray(score.terms(prediction, y), float)
            return jnp.where(counts, jnp.where(jnp.isfinite(prediction).all(), terms, jnp.nan), 0)

        terms, counts = jax.vmap(term, (None, 0, 0, 0)), counts & played
        sums = {
            label: {
                name: total.add(terms(scores[label], predictions[name], rounds.y, counts).sum(0))
                for name, total in totals.items()
            }
            for label, totals in self.sums.items()
        }
        return Scored(self.rounds + counts.sum(dtype=jnp.int32), sums)

    def values(self, scores: Mapping[str, Score]) -> dict[str, dict[str, jax.Array]]:
        """Each score of each predictor."""
        rounds = self.rounds.astype(float)
        return {
            label: {name: scores[label].value(each.total / rounds) for name, each in sums.items()}
            for label, sums in self.sums.items()
        }
