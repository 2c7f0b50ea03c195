"""The members of a filter swarm, and their selection by the likelihood of each target."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.hints import apart, materialised
from driftswarm.backend.reductions import sum_last, weighted_sum
from driftswarm.predictors.filters import evidence
from driftswarm.predictors.filters.blocks import Blocks
from driftswarm.predictors.filters.filter_mixture import Filters
from driftswarm.predictors.filters.habits import Habits
from driftswarm.predictors.filters.hypotheses import PRIOR_ROUNDS, Hypotheses
from driftswarm.predictors.filters.noise import UNKNOWN, Judged, Noise, judged
from driftswarm.predictors.filters.wildness import Wildness

_LEAST_WEIGHT = 1e-12  # so that a lane which lost long ago can come back


class Traits(NamedTuple):
    """What each member holds beside its belief. None marks what this swarm has no use for."""

    noise: Noise | None
    events: jax.Array | None
    """How many changes of each kind it has been through, and then how many wild targets."""
    latest: jax.Array | None
    """As a ring, the chance that its latest change is in each recent round or the coming one."""
    doubt: jax.Array | None
    """For labels, the variance of its log-odds at a usual input."""

    def including(self, verdict: Judged) -> "Traits":
        """After a real target."""
        if self.events is None:
            return self._replace(noise=verdict.noise)
        is_wild = np.arange(len(self.events))[:, None] == len(self.events) - 1
        return self._replace(noise=verdict.noise, events=self.events + is_wild * verdict.wild[None])


class Population(NamedTuple):
    """The members' beliefs about the parameters' distance from their start, and their weights."""

    filters: Filters
    weight: jax.Array
    ancestry: jax.Array
    """The share of the young members' weight that came from each lane, and will go back to it."""
    age: jax.Array
    """How many of the opening rounds have passed."""
    coming: Any
    """Which row of the members' `latest` stands for the coming round."""
    wildness: Wildness | None
    habits: Habits | None

    @staticmethod
    def first(plan: Hypotheses, blocks: Blocks, recent: int = 0) -> "Population":
        """Before any round. It will know the chance of a change in each of the `recent` rounds."""
        zeros, learns_noise = jnp.zeros(plan.members), plan.noise is None
        traits = Traits(
            Noise(zeros, zeros + UNKNOWN) if learns_noise else None,
            jnp.zeros((plan.kinds + 1, plan.members)) if plan.learns_rates else None,
            jnp.zeros((recent + 1, plan.members)) if recent else None,
            jnp.asarray(plan.priors * plan.noise, float) if plan.has_labels else None,
        )
        return Population(
            Filters.certain(blocks, plan.members, traits),
            zeros + 1 / plan.members,
            jnp.asarray(plan.odds, float),
            jnp.int32(0),
            jnp.int32(0) if recent else None,
            Wildness.unknown(blocks.count * blocks.width) if learns_noise else None,
            Habits(*jnp.zeros(4)) if plan.learns_rates else None,
        )

    @property
    def shares(self) -> tuple[jax.Array, jax.Array]:
        """Each member's part in the mean, and the factor that moderates its log-odds.

        For labels, a vague member counts for less, since its size says little about its odds.
        """
        if self.filters.traits.doubt is None:
            return self.weight, jnp.ones(())
        moderated = self.weight * evidence.moderation(self.filters.traits.doubt)
        return moderated / sum_last(moderated), sum_last(moderated)

    @property
    def mean(self) -> jax.Array:
        """The mixture's mean, with any padding."""
        return weighted_sum(self.filters.mean, self.shares[0]).ravel()

    @property
    def changes(self) -> jax.Array:
        """The chance that the latest change was in the last round, in the one before, and so on."""
        ring = weighted_sum(self.filters.traits.latest, self.weight)
        return ring[(self.coming - jnp.arange(1, len(ring))) % len(ring)]

    def change_chance_at(self, age: int) -> jax.Array:
        """The chance that the latest change was so many rounds ago."""
        latest = self.filters.traits.latest
        return weighted_sum(latest[(self.coming - age) % len(latest)], self.weight)

    def variance(self, plan: Hypotheses, slopes: jax.Array) -> jax.Array:
        """That of a target that is not wild, in a round with no change."""
        view, weight = self.filters.view(slopes), self.weight
        if plan.learns_rates:  # a rare, huge jump would widen every interval
            weight = jnp.where(plan.is_newborn & (self.age >= plan.opening), 0, weight)
        variances = noise_of(plan, self.filters) + view.variances(self.weight)
        variances *= 1 if plan.noise is not None else self.filters.traits.noise.caution
        return sum_last(weight * variances) / sum_last(weight)

    def drift(self, plan: Hypotheses) -> jax.Array:
        """The variance that an untold swarm expects the output to gain in a round."""
        assert self.habits is not None
        traits, settled = self.filters.traits, self.weight[: plan.lanes]
        noise = jnp.exp(weighted_sum(traits.noise.logarithm, self.weight))
        walk = weighted_sum(self.habits.walks(plan), settled + (1 - settled.sum()) * self.ancestry)
        sizes = jnp.append(plan.jumps * noise, 2 * self.habits.signal)  # the last is a redraw's
        events = weighted_sum(traits.events[: len(sizes)], self.weight)
        return walk * noise + weighted_sum(sizes, events) / (self.habits.targets + PRIOR_ROUNDS)

    def unsure(self, plan: Hypotheses, shape: jax.Array) -> "Population":
        """With a prior covariance of this `shape`, for parameters that have none yet."""
        size = plan.priors * noise_of(plan, self.filters)
        if self.habits is not None:
            size = jnp.where(self.age < plan.opening, size, self.habits.signal)
        return self._replace(filters=self.filters.widened(shape, materialised(size)))

    def observed(
        self, plan: Hypotheses, slopes: jax.Array, at_start: jax.Array, y: jax.Array
    ) -> "Population":
        """The posterior after a target `y`, where the output is `at_start` + `slopes`·distance."""
        view, traits = self.filters.view(slopes), self.filters.traits
        at_start, y, is_opening = materialised((at_start, y, self.age < plan.opening))
        weight = jnp.maximum(self.weight, plan.of_lanes(np.full(plan.lanes, _LEAST_WEIGHT)))
        error, wildness = y - at_start - view.output, self.wildness
        rescaling = units = jnp.ones(())
        if plan.has_labels:
            found = materialised(evidence.of_label(at_start + view.output, view.doubt, y))
            traits = traits._replace(doubt=evidence.usual_doubt(traits.doubt, view.doubt, found))
        elif wildness is None:
            found = materialised(
                evidence.of_number(error, view.doubt, noise_of(plan, self.filters), weight)
            )
        else:
            verdict = judged(plan, traits.noise, wildness, error, view.doubt, y, is_opening)
            found = verdict.evidence
        weight = evidence.reweighted(weight, found)
        if wildness is not None:
            padded, wild = self.filters.blocks.split(slopes).ravel(), weight * verdict.wild
            wildness = wildness.including(y, padded, error, wild, verdict.log_surprise, plan.memory)
            traits = traits.including(verdict)
            # The first error is what gives a doubt its units.
            rescaling, units = verdict.rescaling, verdict.rescaling * (wildness.errors > 0)
        filters = apart(
            Filters.corrected, self.age, self.filters._replace(traits=()), view, found, rescaling
        )._replace(traits=traits)
        later = self._replace(filters=filters, weight=weight, wildness=wildness)
        if self.habits is None:
            return later
        view, trust = view._replace(doubt=view.doubt * units), jnp.where(is_opening, 0, weight)
        return later._replace(
            habits=self.habits.including(plan, view, found, later.shares[0], trust)
        )


def noise_of(plan: Hypotheses, filters: Filters) -> jax.Array:
    """Each member's noise variance."""
    if plan.noise is None:
        return jnp.exp(filters.traits.noise.logarithm)
    return jnp.full(filters.mean.shape[-1], plan.noise, float)
