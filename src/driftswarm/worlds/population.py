"""Expected loss in an `Environment`, whose law of inputs is known."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.hints import materialised
from driftswarm.backend.reductions import MOST_UNROLLED, dot_first, spread
from driftswarm.core import draws
from driftswarm.core.component import PyTree
from driftswarm.core.tracing import float_limits, safe_sqrt
from driftswarm.models.linear import Linear
from driftswarm.models.losses import CrossEntropy, Loss, Squared, mean_over_outputs
from driftswarm.models.model import Model
from driftswarm.models.several import LinearMap
from driftswarm.worlds.conditions import shifted
from driftswarm.worlds.environment import Environment, WorldKeys
from driftswarm.worlds.quadrature import CostTable, noise_nodes
from driftswarm.worlds.risk import Risk
from driftswarm.worlds.world import Round

_FEWEST_INPUTS = 8  # in a round, since fewer would save next to nothing


class PopulationRisk(Risk, abc.ABC):
    """Expected loss above that of the true function."""

    environment: Environment

    def irreducible(self, reference: PyTree) -> jax.Array:
        """The expected loss of the true function."""
        if _is_squared(self.loss):
            return jnp.square(self.environment.noise)
        noise = self.environment.noise * noise_nodes(self.environment)
        return self.loss(noise, jnp.zeros(())).mean()


def is_linear(environment: Environment, model: Model, loss: Loss) -> bool:
    """Whether a fit's risk follows from its mean squared error, with no evaluation inputs."""
    is_steady = not (environment.has_shift or environment.has_uneven_noise)
    is_alike = type(environment.model) is type(model) and type(model) in (Linear, LinearMap)
    return is_alike and (is_steady or _is_squared(loss))


def is_exact(environment: Environment, model: Model, loss: Loss) -> bool:
    """Whether excess risk has a closed form, in the coefficients of one output."""
    return is_linear(environment, model, loss) and _is_squared(loss) and not model.output_shape


def population_risk(
    environment: Environment, model: Model, loss: Loss, key: jax.Array, of_fits: bool = True
) -> PopulationRisk:
    """The exact risk where there is one, or else that on the evaluation inputs of a run's `key`."""
    is_plain = _is_squared(loss) or environment.model.gives_probabilities
    draws_noise = environment.has_uneven_noise and not is_plain
    table = None if is_plain or draws_noise else CostTable.of_errors(environment, loss)
    if of_fits and is_linear(environment, model, loss):
        table = table and table.of_normal_errors(loss)
        kind = ShiftedRisk if environment.has_shift else LinearRisk
        return kind(environment=environment, model=model, loss=loss, table=table)
    key, count = WorldKeys.of(key).evaluation, environment.evaluation_inputs
    return SampledRisk(
        environment=environment,
        model=model,
        loss=loss,
        table=table,
        inputs=environment.inputs(key, jnp.arange(count)),
        noise=environment.drawn_noise(key, jnp.arange(count) + count + 1) if draws_noise else None,
        phase=(draws.words(key, count, 0)[0] % environment.evaluation_stride).astype(jnp.int32),
    )


class LinearRisk(PopulationRisk):
    """A function of the errors' variance (θ - β)ᵀΣ(θ - β), and for squared loss that itself.

    Here Σ_jk = correlation^|j - k|, and a statistic is θ - β. Several outputs have their mean.
    """

    def reference(self, now: Round) -> jax.Array:
        return jnp.asarray(now.truth)

    def statistics(self, base: jax.Array, offsets: jax.Array, reference: jax.Array) -> jax.Array:
        return spread(base.ravel() - reference, offsets.shape[1]) + offsets

    def excess(self, statistics: jax.Array, reference: jax.Array) -> jax.Array:
        if not self.model.output_shape:
            return self._cost(statistics, reference)
        by_output = statistics.reshape(self.environment.features, -1)
        return self._cost(by_output, reference).reshape(-1, statistics.shape[1]).mean(0)

    def _cost(self, errors: jax.Array, reference: Any) -> jax.Array:
        variance = self._variance(errors)
        if self.table is None:
            return variance
        costs = self.table.cost(self.loss, safe_sqrt(materialised(variance)))
        return jnp.where(variance <= float_limits().max, costs, jnp.inf)

    def _variance(self, statistics: jax.Array) -> jax.Array:
        correlation = self.environment.correlation

        # Σ is an AR(1) covariance, so the form is a sum of squares of discounted tail sums of the
        # error: linear in the number of features, and never negative.
        def absorb(
            sums: tuple[jax.Array, jax.Array], error: jax.Array
        ) -> tuple[tuple[jax.Array, jax.Array], None]:
            tail, squares = sums
            return (error + correlation * tail, squares + tail * tail), None

        if len(statistics) <= MOST_UNROLLED:
            *errors, last = jnp.unstack(statistics)
            sums = (last, jnp.zeros_like(last))
            for error in reversed(errors):
                sums, _ = absorb(sums, error)
        else:
            sums = (statistics[-1], jnp.zeros_like(statistics[-1]))
            sums, _ = jax.lax.scan(absorb, sums, statistics[:-1], reverse=True, unroll=16)
        tail, squares = sums
        return tail * tail + (1 - correlation) * (1 + correlation) * squares


class ShiftedRisk(LinearRisk):
    """For inputs of mean m and scale s, an error e costs (e·m)² + (s⊙e)ᵀΣ(s⊙e)."""

    def reference(self, now: Round) -> Any:
        return now.truth, now.conditions

    def statistics(self, base: jax.Array, offsets: jax.Array, reference: Any) -> jax.Array:
        return super().statistics(base, offsets, reference[0])

    def _cost(self, errors: jax.Array, reference: Any) -> jax.Array:
        mean, scale = (reference[1].get(name) for name in ("input_mean", "input_scale"))
        variance = self._variance(errors if scale is None else errors * scale[:, None])
        return variance if mean is None else variance + dot_first(errors, mean[:, None]) ** 2


class Sample(NamedTuple):
    """Some evaluation inputs, and what the `truth` predicts for them."""

    inputs: jax.Array
    ideal: jax.Array
    noise: jax.Array | None
    now: Round
    """The round's truth and conditions."""
    weight: jax.Array
    """How many rounds this one stands for, when all inputs are needed. It is 0 in most."""


class SampledRisk(PopulationRisk):
    """The mean over inputs that no learner sees. Noise and labels are integrated out, not drawn.

    The exception is `noise` of uneven size under a loss that is not squared. Each input then has
    its own draw, which is used with both signs.

    A statistic is the predictions for those inputs. Rounds take turns over them, which adds a
    little noise to a mean and no bias. The least of noisy scores would be biased, so that is found
    on all inputs: at every change point, and in one other round of each stride, from a random
    `phase`.
    """

    inputs: jax.Array
    noise: jax.Array | None
    phase: jax.Array

    @property
    def takes_turns(self) -> bool:
        return self._share < len(self.inputs)

    @property
    def _share(self) -> int:
        return max(-(-len(self.inputs) // self.environment.evaluation_stride), _FEWEST_INPUTS)

    def reference(self, now: Round) -> Sample:
        return self._sample(slice(None), now, jnp.ones(()))

    def in_turn(self, now: Round, time: jax.Array) -> Sample:
        if not self.takes_turns:
            return self.reference(now)
        stride, count, share = self.environment.evaluation_stride, len(self.inputs), self._share
        places = (time % -(-count // share) * share + jnp.arange(share, dtype=jnp.int32)) % count
        weight = jnp.where(now.changed, 1, stride * (time % stride == self.phase)).astype(float)
        return self._sample(places, now, weight)

    def in_full(self, reference: Sample) -> Sample:
        return self._sample(slice(None), reference.now, reference.weight)

    def inputs_of(self, reference: Sample) -> jax.Array:
        return reference.inputs

    def irreducible(self, reference: Sample) -> jax.Array:
        if self.environment.model.gives_probabilities:
            return self._label_loss(reference.ideal, reference.ideal).mean()
        return super().irreducible(reference)

    def statistics(self, base: PyTree, offsets: jax.Array, reference: Sample) -> jax.Array:
        apply = jax.vmap(self.model.apply_swarm, (None, None, 0))
        return materialised(self.as_columns(apply(base, offsets, reference.inputs)))

    def excess(self, statistics: jax.Array, reference: Sample) -> jax.Array:
        predictions, ideal = self.as_predictions(statistics), reference.ideal[:, None]
        if self.environment.model.gives_probabilities:
            least = materialised(self._label_loss(ideal, ideal))
            costs = self._label_loss(predictions, ideal) - least
        else:
            costs = self._error_cost(predictions - ideal, reference.noise)
            costs = mean_over_outputs(costs, predictions, self.model.output_shape)
        return self.unless_diverged(predictions, costs).mean(0)

    def _error_cost(self, errors: jax.Array, noise: jax.Array | None) -> jax.Array:
        if noise is None:
            return jnp.square(errors) if self.table is None else self.table.cost(self.loss, errors)
        loss, noise = self.loss, noise[:, None]
        return (loss(errors, noise) + loss(errors, -noise)) / 2 - loss(0 * noise, noise)

    def _sample(self, places: Any, now: Round, weight: jax.Array) -> Sample:
        inputs, noise = shifted(self.inputs[places], now.conditions), self.noise
        ideal = jax.vmap(self.environment.model.apply_flat, (None, 0))(now.truth, inputs)
        if noise is not None:
            noise = noise[places] * (now.conditions or {}).get("noise_scale", [1])[0]
        moving = Round(None, None, None, truth=now.truth, conditions=now.conditions)
        return Sample(inputs, ideal, noise, moving, weight)

    def _label_loss(self, prediction: jax.Array, chance: jax.Array) -> jax.Array:
        if not self.model.output_shape:
            if_one, if_zero = (self.loss(prediction, jnp.full((), y, float)) for y in (1, 0))
            return chance * if_one + (1 - chance) * if_zero
        if type(self.loss) is CrossEntropy and self.loss.bound is None:  # linear in its target
            return self.cost(prediction, chance)
        labels = jnp.expand_dims(jnp.eye(chance.shape[-1]), range(1, prediction.ndim))
        return (jax.vmap(self.cost, (None, 0), -1)(prediction, labels) * chance).sum(-1)


def _is_squared(loss: Loss) -> bool:
    return type(loss) is Squared and loss.bound is None
