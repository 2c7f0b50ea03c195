"""A swarm that mutates its doubt, not its parameters, and selects by likelihood."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.hints import materialised
from driftswarm.backend.reductions import sum_last
from driftswarm.core.component import Scalar, Unused, count, number
from driftswarm.core.errors import bad_value
from driftswarm.core.tracing import float_limits
from driftswarm.core.validation import Checker
from driftswarm.models.model import Model
from driftswarm.predictors.filters import hypotheses
from driftswarm.predictors.filters.blocks import Blocks
from driftswarm.predictors.filters.feature_units import FeatureUnits
from driftswarm.predictors.filters.filter import Filter, FilterState, in_turn
from driftswarm.predictors.filters.guesses import mutated
from driftswarm.predictors.filters.hypotheses import LABEL_NOISE, Hypotheses
from driftswarm.predictors.filters.linearising import Coordinates, Question
from driftswarm.predictors.filters.population import Population
from driftswarm.predictors.task import Task

_LEAST_NOISE = 1e-5  # as a share of a jump's variance, past which float32 cannot follow
_TRAIT_ROWS = 40  # about so many numbers of each member, beside its covariance
_USUAL_SIZE = {True: 16, False: 7}  # by whether it is told


class SwarmBelief(NamedTuple):
    """The swarm, the parameters that it started from, and the scales of their slopes."""

    population: Population
    start: jax.Array
    units: FeatureUnits


class FilterSwarm(Filter, kind="filter_swarm"):
    """A swarm of Kalman filters, whose mutations are guesses that the world has just changed.

    In each round, copies of the whole mixture are widened by a jump. If the world did jump, one of
    them soon takes over, since the filters are weighted by their likelihood. With θᵢ the mean of
    filter i::

        wᵢ ∝ wᵢ·(likelihood of y under filter i)
        θ = Σ wᵢ·θᵢ

    Guesses of a like age are merged smoothly, so the swarm keeps its size and can be
    differentiated. It fits any model, by linearising it at θ, and only the leaves that the model's
    mask picks. Real targets are fitted by squared error and labels by log loss, whatever loss it is
    scored on. It gives a `predictive_variance` and a `change_chance`.

    Told nothing, it has 64 filters. It learns the noise, any random walk, and how often there are
    jumps of each size, fresh draws of the truth, changes of noise and wild targets. You may instead
    tell it the `rate` and `scale` of the jumps and the `noise`, and then it expects nothing else.

    Attributes:
        rate: The chance of a jump in each round.
        scale: The standard deviation of each parameter's move in a jump.
        noise: The standard deviation of the noise in a real target. Labels have none.
        size: The number of stages from a new guess to a settled filter. By default it is 16 if
            told, and 7 if not.
        memory: About how many targets its rates and its noise rest on. It applies only if not told.
        recent: How many of the latest rounds count as "just now" for `change_chance`.
        block: The most parameters whose covariance is kept together. By default up to 256 are one
            block, and past that blocks narrow so that the cost is at most linear.

    References:
        The design is ours. Its relatives are the interacting multiple model filter (Blom and
        Bar-Shalom 1988), the mixture Kalman filter (Chen and Liu 2000), Bayesian online
        change-point detection (Adams and MacKay 2007) and BONE (Duran-Martin et al. 2025).

    Examples:
        Told that there is little noise, it takes its first target almost at face value.

        >>> import driftswarm as ds
        >>> filters = ds.FilterSwarm(rate=0.01, scale=0.3, noise=0.01, size=2)
        >>> @jax.jit
        ... def fit(seen):
        ...     return filters.params(filters.update(filters.init(jnp.zeros(1)), seen))
        >>> round(fit(ds.Task(features=1).observation([1.0], 2.0)).item(), 1)
        2.0
    """

    rate: Scalar | None = number(None, at_least=0, at_most=1)
    scale: Scalar | None = number(None, at_least=0)
    noise: Scalar | None = number(None, at_least=0)
    size: int | None = count(None, at_least=2, at_most=1024)
    memory: Scalar = number(2000.0, at_least=2)
    recent: int = count(8, at_most=1024)

    def check(self, checker: Checker) -> None:
        super().check(checker)
        is_told = any(each is not None for each in (self.rate, self.scale, self.noise))
        for name in ("rate", "scale"):
            value = getattr(self, name)
            checker.require(value is not None or not is_told, name, value, _MISSING)

    def check_task(self, checker: Checker, task: Task) -> None:
        problem = self._problem_with_noise(task.model)
        checker.require(not problem, "noise", self.noise, problem)

    def unused(self) -> dict[str, Unused]:
        told = {"memory": Unused("a swarm that is told the world weighs no other worlds")}
        return {} if self.rate is None else told

    def change_chance(self, state: FilterState) -> jax.Array:
        """Give the chance that the truth jumped in the last `recent` rounds.

        A random walk, a change of noise and a wild target are not jumps. None is looked for in the
        opening, which lasts for a dozen rounds and a little over one for each parameter.

        Args:
            state: The state from `init` or the latest `update`.

        Returns:
            One number from 0 to 1.
        """
        return jnp.minimum(state.belief.population.changes.sum(), 1)

    def working_size(self, parameters: int) -> int:
        blocks = Blocks.of(parameters, self.block)
        members = 1 + self._ages if self.rate is not None else hypotheses.members(self._ages)
        return 2 * members * (blocks.count * blocks.width**2 + _TRAIT_ROWS)

    @property
    def _ages(self) -> int:
        return (self.size or _USUAL_SIZE[self.rate is not None]) - 1

    def _hypotheses(self, coordinates: Coordinates) -> Hypotheses:
        has_labels, size = coordinates.has_labels, coordinates.size
        rounds = size if has_labels else size / math.prod(coordinates.model.output_shape)
        ages = self._ages
        if self.rate is None or self.scale is None:
            return hypotheses.untold(rounds, has_labels, ages, self.memory)
        noise: Scalar = LABEL_NOISE
        if self.noise is not None:
            least = jnp.maximum(_LEAST_NOISE * size * self.scale**2, float_limits().tiny ** 0.5)
            noise = jnp.maximum(self.noise**2, least)
        return hypotheses.told(rounds, has_labels, ages, self.rate, self.scale**2 / noise, noise)

    def _problem_with_noise(self, model: Model) -> str:
        if model.gives_probabilities:
            return "" if self.noise is None else "has no effect, since labels have none. Remove it."
        return _MISSING if self.noise is None and self.rate is not None else ""

    def _prior(self, coordinates: Coordinates, start: jax.Array, blocks: Blocks) -> SwarmBelief:
        if problem := self._problem_with_noise(coordinates.model):
            raise bad_value("noise", self.noise, problem)
        population = Population.first(self._hypotheses(coordinates), blocks, self.recent)
        return SwarmBelief(population, start, FeatureUnits.unknown(len(start)))

    def _mean(self, belief: SwarmBelief) -> tuple[jax.Array, jax.Array]:
        moved = belief.population.mean[: len(belief.start)]
        return materialised(belief.start + moved), belief.population.shares[1]

    def _variance(self, state: FilterState, slopes: jax.Array) -> jax.Array:
        plan, population = self._hypotheses(state.coordinates), state.belief.population
        variance: jax.Array = population.variance(plan, slopes)
        if not (delay := state.coordinates.delay):
            return variance
        if self.rate is None or self.scale is None:
            return variance + delay * population.drift(plan)  # type: ignore[no-any-return]
        return variance + delay * self.rate * self.scale**2 * sum_last(slopes * slopes)

    def _learned(self, state: FilterState, fit: jax.Array, questions: Question) -> SwarmBelief:
        (population, start, units), plan = state.belief, self._hypotheses(state.coordinates)
        blocks, squares = population.filters.blocks, jnp.square(questions.slopes).mean(0)
        # The slopes of a network's weights differ by design, and say nothing of their units.
        may_differ = self.rate is None and (state.is_linear is None or state.is_linear)
        units, jump, new = units.including(squares, may_differ)

        def answered(population: Population, question: Question) -> Population:
            at_start = question.value + sum_last(question.slopes * (start - fit))
            return population.observed(plan, question.slopes, at_start, question.answer)

        population = in_turn(answered, population.unsure(plan, blocks.diagonal(new)), questions)
        shape = blocks.diagonal(jump if self.rate is None else jnp.ones_like(jump))
        return SwarmBelief(mutated(population, plan, shape, sum_last(squares) > 0), start, units)


_MISSING = (
    "is missing. Give all of rate, scale and, for real targets, noise; or none, to learn them."
)
