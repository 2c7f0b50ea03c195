"""A filter swarm's mutation: new guesses of a change are born, and older ones merge.

The exact posterior has a member for every history of changes. Here, guesses of one kind and a
like age are merged, in shares that move smoothly with their weights. So the swarm keeps its size,
nothing is ever picked, and every result has a derivative.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.hints import apart, materialised
from driftswarm.backend.reductions import sum_last
from driftswarm.core.tracing import chosen
from driftswarm.predictors.filters.filter_mixture import Filters
from driftswarm.predictors.filters.hypotheses import Hypotheses
from driftswarm.predictors.filters.population import Population, Traits, noise_of

_NOTHING = 1e-18  # added to a weight before it divides; the derivative takes its square
_NEW_NOISE_TARGETS = 2.0


def mutated(
    population: Population, plan: Hypotheses, shape: jax.Array, is_begun: jax.Array
) -> Population:
    """The prior of the next round, in which any change has a covariance of this `shape`.

    The opening counts only rounds that have `is_begun`, so a stream may start with zeros.
    """
    if population.wildness is not None:
        is_begun &= population.wildness.errors > 0
    is_opening = population.age < plan.opening
    age = population.age + (is_opening & is_begun)
    is_opening, is_closing = materialised((is_opening, is_opening & (age == plan.opening)))
    filters, lanes, kinds = materialised(population.filters), plan.lanes, plan.kinds
    whole = filters.pooled(population.shares[0])
    later, share, sources = population._replace(age=age), jnp.zeros(plan.members), [whole]
    if kinds:
        later, rates = _with_rates(later, plan, whole)
        later, share, leaving = _flowed(later, plan, jnp.where(is_opening, 0, rates), is_opening)
        confirmed = filters.part(slice(-kinds, None)).pooled(leaving)
        sources = [
            chosen(is_closing, whole, confirmed),
            _newborn(population, plan, whole, shape),
            filters.part(slice(lanes, -kinds)),
        ]

    # After the opening, no lane should be favoured for a lucky guess of the signal's size.
    odds = plan.of_lanes(
        plan.odds * jnp.where(plan.is_faint, plan.members * population.weight[:lanes], 1)
    )
    weight = jnp.where(is_closing, odds / sum_last(odds), later.weight)
    share = materialised(jnp.where(is_closing, plan.of_lanes(~plan.is_faint), share))
    sources = apart(lambda first, *others: first.before(lanes, *others), age, *sources)
    filters = filters.merged(sources, share)
    walks = plan.walks if population.habits is None else population.habits.walks(plan)
    walks = jnp.where(age < plan.opening, plan.opening_walks, materialised(plan.of_lanes(walks)))
    walks = materialised(walks * noise_of(plan, filters))
    decays = plan.of_lanes(plan.decays, 1)
    filters = filters.shrunk(decays).widened(shape, walks)
    if (coming := population.coming) is not None:
        coming = (coming + 1) % len(filters.traits.latest)
    traits = _aged(plan, filters.traits, decays, walks, is_opening, coming)
    return later._replace(filters=filters._replace(traits=traits), weight=weight, coming=coming)


def _with_rates(
    population: Population, plan: Hypotheses, whole: Filters
) -> tuple[Population, jax.Array]:
    """The chance of each kind of change in the next round."""
    if population.habits is None:
        return population, jnp.asarray([plan.rate])
    rates, wild = population.habits.rates(plan, whole.traits.events[:, 0], noise_of(plan, whole)[0])
    if population.wildness is None:
        return population, rates
    # Where large errors are part of the law, they would pass for changes, so only walks are left.
    doubt = 1 - population.wildness.trust
    return population._replace(
        wildness=population.wildness._replace(rate=doubt * wild)
    ), doubt * rates


def _flowed(
    population: Population, plan: Hypotheses, rates: jax.Array, is_opening: jax.Array
) -> tuple[Population, jax.Array, jax.Array]:
    """Move weight from all members to the newborn, on through the ages, and back to the lanes.

    It also gives the share of each member that is new, and of each kind in what went back.
    """
    kinds, (settled, young) = plan.kinds, jnp.split(population.weight, [plan.lanes])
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
    inflow = materialised(jnp.concatenate([back * population.ancestry, rates, flow[:-kinds]]))
    left = jnp.maximum((1 - rate) * population.weight - jnp.pad(flow, (plan.lanes, 0)), 0)
    ancestry = population.ancestry * (sum_last(young) - back + _NOTHING) + rate * settled
    ancestry = jnp.where(is_opening, population.ancestry, ancestry / sum_last(ancestry))
    later = population._replace(weight=materialised(left + inflow), ancestry=ancestry)
    leaving = flow[-kinds:] + _NOTHING
    return later, inflow / (later.weight + _NOTHING), materialised(leaving / sum_last(leaving))


def _newborn(population: Population, plan: Hypotheses, whole: Filters, shape: jax.Array) -> Filters:
    """The whole mixture, after each kind of change."""
    born, sizes = whole.repeated(plan.kinds), plan.jumps * noise_of(plan, whole)[0]
    traits, kinds = born.traits, np.arange(plan.kinds)
    is_redraw, is_noise = kinds == len(plan.jumps), kinds > len(plan.jumps)
    if population.habits is not None:
        sizes = jnp.pad(sizes, (0, 2)) + is_redraw * population.habits.signal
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
        is_noise = plan.of_kind(-1) & plan.learns_rates
        is_born = plan.is_newborn & ~is_noise & ~is_opening
        latest = jnp.where((np.arange(len(latest)) == coming)[:, None], is_born[None], latest)
    if doubt is not None:
        doubt = doubt * decays * decays + walks
    return Traits(noise, events, latest, doubt)
