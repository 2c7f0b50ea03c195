"""The two halves of a filter swarm's round: selection by a target, and then mutation.

The exact posterior has a member for every history of changes. Here, guesses of one kind and a
like age are merged, in shares that move smoothly with their weights. So the swarm keeps its size,
nothing is ever picked, and every result has a derivative.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.hints import materialised
from driftswarm.backend.reductions import sum_last, weighted_sum
from driftswarm.core.tracing import chosen
from driftswarm.predictors.filters import evidence
from driftswarm.predictors.filters.blocks import Blocks
from driftswarm.predictors.filters.filter_mixture import Filters, View
from driftswarm.predictors.filters.habits import Habits
from driftswarm.predictors.filters.hypotheses import Hypotheses
from driftswarm.predictors.filters.noise import UNKNOWN, Noise, Wildness, judged

_LEAST_WEIGHT = 1e-12  # so that a lane which lost long ago can come back
_NOTHING = 1e-18  # added to a weight before it divides; the derivative takes its square
_NEW_NOISE_TARGETS = 2.0


class Traits(NamedTuple):
    """What each member holds beside its belief. None marks what this swarm has no use for."""

    noise: Noise | None
    events: jax.Array | None
    """How many changes of each kind it has been through, and then how many wild targets."""
    latest: jax.Array | None
    """As a ring, the chance that its latest change is in each recent round or the coming one."""
    doubt: jax.Array | None
    """For labels, the variance of its log-odds at a usual input."""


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
            Wildness.unknown() if learns_noise else None,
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

    def variance(self, plan: Hypotheses, slopes: jax.Array) -> jax.Array:
        """That of a target that is not wild, in a round with no change."""
        view, places = self.filters.view(slopes), np.arange(plan.members) - plan.lanes
        is_newborn = (places >= 0) & (places < plan.kinds) & (self.age >= plan.opening)
        # If every round is a change, only the newborn are left.
        weight = self.weight * jnp.where(is_newborn & plan.learns_rates, _NOTHING, 1)
        variances = _noise(plan, self.filters) + view.variances(self.weight)
        return sum_last(weight * variances) / sum_last(weight)

    def unsure(self, plan: Hypotheses, shape: jax.Array) -> "Population":
        """With a prior covariance of this `shape`, for parameters that have none yet."""
        size = plan.priors * _noise(plan, self.filters)
        if self.habits is not None:
            size = jnp.where(self.age < plan.opening, size, self.habits.signal)
        return self._replace(filters=self.filters.widened(shape, materialised(size)))

    def observed(
        self, plan: Hypotheses, slopes: jax.Array, at_start: jax.Array, y: jax.Array
    ) -> "Population":
        """The posterior after a target `y`, where the output is `at_start` + `slopes`·distance."""
        view, traits = self.filters.view(slopes), self.filters.traits
        at_start, y, is_opening = materialised((at_start, y, self.age < plan.opening))
        output, verdict, measured = at_start + view.output, None, view
        weight = jnp.maximum(self.weight, plan.of_lanes(np.full(plan.lanes, _LEAST_WEIGHT)))
        if plan.has_labels:
            found = evidence.of_label(output, view.doubt, y)
            traits = traits._replace(doubt=evidence.usual_doubt(traits.doubt, view.doubt, found))
        elif self.wildness is None:
            found = evidence.of_number(y - output, view.doubt, _noise(plan, self.filters), weight)
        else:
            verdict = judged(
                plan, traits.noise, self.wildness, y - output, view.doubt, y, is_opening
            )
            found, traits = verdict.evidence, traits._replace(noise=verdict.noise)
        found = materialised(found)
        later = self._replace(weight=evidence.reweighted(weight, found))
        if verdict is not None and self.wildness is not None:
            later = later._replace(wildness=self.wildness.including(verdict, later.weight, plan))
            # The first error is what gives a doubt its units.
            units = verdict.rescaling * (later.wildness.errors > 0)  # type: ignore[union-attr]
            measured = view._replace(doubt=view.doubt * units)
            if plan.learns_rates:
                is_wild = np.arange(plan.kinds + 1)[:, None] == plan.kinds
                traits = traits._replace(events=traits.events + is_wild * verdict.wild[None])
        filters = self.filters.corrected(view, found, 1.0 if verdict is None else verdict.rescaling)
        later = later._replace(filters=filters._replace(traits=traits))
        return later._with_habits(plan, measured, found, is_opening)

    def _with_habits(
        self, plan: Hypotheses, view: View, found: evidence.Evidence, is_opening: jax.Array
    ) -> "Population":
        if self.habits is None:
            return self
        weight = jnp.where(is_opening, 0, self.weight)
        habits = self.habits.including(plan, view, found, self.shares[0], weight)
        return self._replace(habits=habits)

    def mutated(self, plan: Hypotheses, shape: jax.Array, is_begun: jax.Array) -> "Population":
        """The prior of the next round, in which any change has a covariance of this `shape`.

        The opening counts only rounds that have `is_begun`, so a stream may start with zeros.
        """
        if self.wildness is not None:
            is_begun &= self.wildness.errors > 0
        is_opening = self.age < plan.opening
        age = self.age + (is_opening & is_begun)
        is_opening, is_closing = materialised((is_opening, is_opening & (age == plan.opening)))
        filters, lanes, kinds = materialised(self.filters), plan.lanes, plan.kinds
        whole = filters.pooled(self.shares[0])
        later, share, sources = self._replace(age=age), jnp.zeros(plan.members), [whole]
        if kinds:
            later, rates = later._with_rates(plan, whole)
            later, share, leaving = later._flowed(plan, jnp.where(is_opening, 0, rates), is_opening)
            confirmed = filters.part(slice(-kinds, None)).pooled(leaving)
            sources = [
                chosen(is_closing, whole, confirmed),
                self._newborn(plan, whole, shape),
                filters.part(slice(lanes, -kinds)),
            ]

        # After the opening, no lane should be favoured for a lucky guess of the signal's size.
        odds = plan.of_lanes(
            plan.odds * jnp.where(plan.is_faint, plan.members * self.weight[:lanes], 1)
        )
        weight = jnp.where(is_closing, odds / sum_last(odds), later.weight)
        share = materialised(jnp.where(is_closing, plan.of_lanes(~plan.is_faint), share))
        filters = filters.merged(sources[0].before(lanes, *sources[1:]), share)
        walks = plan.walks if self.habits is None else self.habits.walks(plan)
        walks = jnp.where(
            age < plan.opening, plan.opening_walks, materialised(plan.of_lanes(walks))
        )
        walks = materialised(walks * _noise(plan, filters))
        decays = plan.of_lanes(plan.decays, 1)
        filters = filters.shrunk(decays).widened(shape, walks)
        coming = (
            self.coming if self.coming is None else (self.coming + 1) % len(filters.traits.latest)
        )
        traits = _aged(plan, filters.traits, decays, walks, is_opening, coming)
        return later._replace(filters=filters._replace(traits=traits), weight=weight, coming=coming)

    def _with_rates(self, plan: Hypotheses, whole: Filters) -> tuple["Population", jax.Array]:
        """The chance of each kind of change in the next round."""
        if self.habits is None:
            return self, jnp.asarray([plan.rate])
        rates, wild = self.habits.rates(plan, whole.traits.events[:, 0], _noise(plan, whole)[0])
        wildness = self.wildness and self.wildness._replace(rate=wild)
        return self._replace(wildness=wildness), rates

    def _flowed(
        self, plan: Hypotheses, rates: jax.Array, is_opening: jax.Array
    ) -> tuple["Population", jax.Array, jax.Array]:
        """Move weight from all members to the newborn, on through the ages, and back to the lanes.

        It also gives the share of each member that is new, and of each kind in what went back.
        """
        kinds, settled, young = plan.kinds, self.weight[: plan.lanes], self.weight[plan.lanes :]
        rate, in_lanes, eldest = sum_last(rates), sum_last(settled), sum_last(young[-kinds:])
        # A guess that is winning hurries on, to make room. One that is not must wait, since merging
        # would blur a better guess for good, where more data would simply have refuted it.
        ahead = jnp.pad(young[kinds:], (0, kinds))
        room = jnp.where(np.arange(len(young)) < kinds, 1, young / (young + ahead / 10 + _NOTHING))
        is_last = np.arange(len(young)) >= len(young) - kinds
        room = jnp.where(is_last, jnp.square(eldest / (eldest + 4 * in_lanes + _NOTHING)), room)
        leaks = (plan.leaks + (1 - plan.leaks) * young) * room
        flow = materialised(jnp.where(is_opening, 0, (1 - rate) * young * leaks))
        back = sum_last(flow[-kinds:])
        inflow = materialised(jnp.concatenate([back * self.ancestry, rates, flow[:-kinds]]))
        weight = jnp.maximum((1 - rate) * self.weight - jnp.pad(flow, (plan.lanes, 0)), 0) + inflow
        ancestry = self.ancestry * ((1 - rate) * sum_last(young) - back + _NOTHING) + rate * (
            settled + self.ancestry * sum_last(young)
        )
        ancestry = jnp.where(is_opening, self.ancestry, ancestry / sum_last(ancestry))
        leaving = flow[-kinds:] + _NOTHING
        later = self._replace(weight=materialised(weight), ancestry=ancestry)
        return (
            later,
            inflow / (later.weight + _NOTHING),
            materialised(leaving / sum_last(leaving)),
        )

    def _newborn(self, plan: Hypotheses, whole: Filters, shape: jax.Array) -> Filters:
        """The whole mixture, after each kind of change."""
        born, sizes = whole.repeated(plan.kinds), plan.jumps * _noise(plan, whole)[0]
        traits, kinds = born.traits, np.arange(plan.kinds)
        is_redraw, is_noise = kinds == len(plan.jumps), kinds > len(plan.jumps)
        if self.habits is not None:
            sizes = jnp.pad(sizes, (0, 2)) + is_redraw * self.habits.signal
            traits = traits._replace(events=traits.events + np.eye(plan.kinds + 1, plan.kinds))
        if traits.noise is not None:
            vagueness = jnp.where(is_noise, 1 / _NEW_NOISE_TARGETS, traits.noise.vagueness)
            traits = traits._replace(noise=traits.noise._replace(vagueness=vagueness))
        if traits.latest is not None:
            traits = traits._replace(latest=jnp.where(is_noise[None], traits.latest, 0))
        if traits.doubt is not None:
            traits = traits._replace(doubt=traits.doubt * ~is_redraw + sizes)
        born = born.shrunk(jnp.asarray(~is_redraw, float)).widened(shape, materialised(sizes))
        return born._replace(traits=traits)


def _aged(
    plan: Hypotheses,
    traits: Traits,
    decays: jax.Array,
    walks: jax.Array,
    is_opening: jax.Array,
    coming: Any,
) -> Traits:
    """The traits one round later."""
    noise, events, latest, doubt = traits
    if events is not None:
        events = events * (1 - 1 / plan.memory)
    if latest is not None:
        places = np.arange(plan.members) - plan.lanes
        is_born = (places >= 0) & (places < min(plan.kinds, len(plan.jumps) + 1)) & ~is_opening
        latest = jnp.where((np.arange(len(latest)) == coming)[:, None], is_born[None], latest)
    if doubt is not None:
        doubt = doubt * decays * decays + walks
    return Traits(noise, events, latest, doubt)


def _noise(plan: Hypotheses, filters: Filters) -> jax.Array:
    """Each member's noise variance."""
    if plan.noise is None:
        return jnp.exp(filters.traits.noise.logarithm)
    return jnp.full(filters.mean.shape[-1], plan.noise, float)
