"""Reading a filter swarm that format 1 stored, when it was a bank of separate swarms."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.core.tracing import chosen, safe_divide
from driftswarm.predictors.filters import hypotheses
from driftswarm.predictors.filters.filter_mixture import Filters
from driftswarm.predictors.filters.filter_swarm import SwarmBelief
from driftswarm.predictors.filters.habits import Habits
from driftswarm.predictors.filters.noise import Noise
from driftswarm.predictors.filters.population import Population
from driftswarm.predictors.filters.wildness import Wildness

# The worlds that an untold swarm weighed: 16 with jumps, and then 32 with a walk.
_RATES, _SIZES = np.repeat([0.002, 0.02], 8), np.tile(np.geomspace(0.3, 3e4, 8), 2)
_WALKS = np.array([0, 1e-7, *np.geomspace(5e-7, 300, 30)])
_PAST_ANY_OPENING = 2**30


def swarm_of_format_1(fresh: SwarmBelief, stored: Iterator[jax.Array]) -> SwarmBelief:
    """A swarm with the stored one's mean, covariance and noise, and its odds on each world.

    It raises `LookupError` if the arrays are not those of a swarm like the `fresh` one.
    """
    population, size = fresh.population, len(fresh.start)
    is_untold = population.habits is not None
    arrays: list[Any] = [next(stored, None) for _ in range(5 * (1 + is_untold) + 3)]
    if arrays[-1] is None or arrays[0].shape[:1] != (size,) or population.filters.blocks.count > 1:
        raise LookupError
    *groups, rounds, _, (inputs, length) = arrays
    means, covariances, noises, weights, evidence = (groups[n::5] for n in range(5))
    if [each.shape for each in evidence] != ([(16,), (32,)] if is_untold else [(1,)]):
        raise LookupError

    def together(parts: list[jax.Array]) -> jax.Array:
        return jnp.concatenate([each.reshape(*each.shape[:-2], -1) for each in parts], -1)

    worlds = jax.nn.softmax(jnp.concatenate(evidence))
    odds, noise = jnp.split(worlds, [len(evidence[0])]), together(noises)
    shares = together([each * own[None] for each, own in zip(weights, odds, strict=False)])
    moved, covariance = (
        together(means) - fresh.start[:, None],
        together(covariances) * noise[None, None],
    )
    whole = Filters(moved[None], covariance[None]).pooled(shares).repeated(len(population.weight))
    later = population._replace(
        filters=whole._replace(traits=population.filters.traits), age=jnp.int32(_PAST_ANY_OPENING)
    )
    if is_untold:
        signal = length * jnp.mean(
            whole.mean[..., 0] ** 2 + jnp.diag(whole.covariance[0, ..., 0])[None]
        )
        later = _with_habits(later, worlds, rounds, shares @ noise, signal)
    later = later._replace(
        weight=jnp.pad(later.ancestry, (0, len(later.weight) - len(later.ancestry)))
    )
    units = fresh.units._replace(
        inputs=inputs, length=length, prior=jnp.full(size, safe_divide(1, length))
    )
    has_learned = (inputs > 0) & (shares @ noise > 0)
    return chosen(has_learned, SwarmBelief(later, fresh.start, units), fresh)


def _with_habits(
    population: Population,
    worlds: jax.Array,
    rounds: jax.Array,
    noise: jax.Array,
    signal: jax.Array,
) -> Population:
    """Each stored world gives its odds to the nearest walk, or its jumps to the nearest size."""
    plan, jumping, walking = (
        hypotheses.untold(1, False, 1, np.inf),
        *jnp.split(worlds, [len(_RATES)]),
    )

    def nearest(old: Any, new: Any, length: int) -> Any:
        apart = np.subtract.outer(np.log(old + 1e-6), np.log(new + 1e-6))
        return np.eye(length)[np.abs(apart).argmin(1)]

    lanes = walking @ nearest(_WALKS, plan.walks[: hypotheses.GRADED.stop], plan.lanes)
    events = rounds * (jumping * _RATES) @ nearest(_SIZES, plan.jumps, plan.kinds + 1)
    traits, ones = population.filters.traits, jnp.ones_like(population.weight)
    traits = traits._replace(
        noise=Noise(jnp.log(noise) * ones, ones / jnp.maximum(rounds, 1)),
        events=jnp.outer(events, ones),
    )
    return population._replace(
        filters=population.filters._replace(traits=traits),
        ancestry=lanes + jumping.sum() * plan.odds,
        wildness=Wildness.unknown(population.filters.blocks.width)._replace(errors=jnp.int32(2)),
        habits=Habits(rounds, signal, *jnp.zeros(2)),
    )
