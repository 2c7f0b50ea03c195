"""The untold filter swarm and a bank of Kalman filters, with an intercept."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.hints import materialised
from driftswarm.backend.reductions import weighted_sum
from driftswarm.predictors.committee.member import Brief, Said, Units
from driftswarm.predictors.filters import hypotheses
from driftswarm.predictors.filters.blocks import Blocks
from driftswarm.predictors.filters.evidence import moderation
from driftswarm.predictors.filters.guesses import mutated
from driftswarm.predictors.filters.hypotheses import Hypotheses
from driftswarm.predictors.filters.population import Population
from driftswarm.predictors.scaling import Scaling

LAG = 24
"""A round's chance of being a change point is read so many rounds later."""
VIEWS = 17
"""How many predictions each family makes."""
_MEMORY, _AGES = 2000.0, 4  # fewer ages than usual, since the bank and the lanes are mixed in too
_WHOLE, _WIDEST_BLOCK = 72, 32


class Beliefs(NamedTuple):
    """The state of `Filters`."""

    scaling: Scaling
    has_prior: jax.Array
    """For each coefficient, whether its input has moved."""
    bank: Population
    swarm: Population
    jumps: jax.Array


@dataclasses.dataclass(frozen=True)
class Filters:
    """Its priors and jumps are alike in every direction of standard units.

    It says `kalman_views` and `swarm_views`: each family's mean by likelihood, and then its
    settings' own predictions. It also says the swarm's `slopes`, and its `jumps`, which is its
    chance of a jump summed over the rounds up to `LAG` before this one.
    """

    has_labels: bool

    def init(self, brief: Brief) -> Beliefs:
        size = brief.inputs + 1
        blocks, (bank, swarm) = _blocks(size), self._plans(size)
        populations = Population.first(bank, blocks), Population.first(swarm, blocks, LAG)
        return Beliefs(Scaling.empty(size - 1), jnp.zeros(size, bool), *populations, jnp.zeros(()))

    def says(self, state: Beliefs, heard: Said, units: Units) -> Said:
        x = materialised(_design(state.scaling, units.inputs(heard["inputs"])))
        kalman, swarm = (units.restored(self._views(each, x)) for each in state[2:4])
        slopes = units.slopes(state.swarm.mean[1 : len(x)] * state.swarm.shares[1])
        return {"kalman_views": kalman, "swarm_views": swarm, "slopes": slopes, "jumps": state[4]}

    def taught(self, state: Beliefs, said: Said, y: jax.Array, units: Units) -> Beliefs:
        x, y = materialised((units.inputs(said["inputs"]), units.target(y)))
        scaling = state.scaling.including(x)
        x, moving = _design(scaling, x), jnp.append(True, scaling.gains > 0)
        jump, new = (_shape(scaling, each / len(x)) for each in (moving, moving & ~state.has_prior))
        bank, swarm = (
            mutated(
                each.unsure(plan, new).observed(plan, x, jnp.zeros(()), y), plan, jump, moving[0]
            )
            for each, plan in zip(state[2:4], self._plans(len(x)), strict=True)
        )
        return Beliefs(scaling, moving, bank, swarm, state.jumps + swarm.change_chance_at(LAG))

    def _views(self, population: Population, x: jax.Array) -> jax.Array:
        outputs, lanes = population.filters.outputs(x), len(population.ancestry)
        if self.has_labels:
            outputs = jax.nn.sigmoid(outputs * moderation(population.filters.traits.doubt))
        return jnp.append(weighted_sum(outputs, population.weight), outputs[:lanes])

    def _plans(self, size: int) -> tuple[Hypotheses, Hypotheses]:
        walks = np.append(0, np.geomspace(3e-7, 30 if self.has_labels else 300, VIEWS - 2))
        return (
            hypotheses.walks_only(size, walks, _MEMORY, self.has_labels),
            hypotheses.untold(size, self.has_labels, _AGES, _MEMORY),
        )


def _blocks(size: int) -> Blocks:
    return Blocks.of(size, size if size <= _WHOLE else _WIDEST_BLOCK)


def _design(scaling: Scaling, x: jax.Array) -> jax.Array:
    """Blocks cannot tie the slopes to the intercept, so there the inputs are centred instead."""
    return jnp.append(1.0, x if _blocks(len(x) + 1).count == 1 else x - scaling.mean)


def _shape(scaling: Scaling, variances: jax.Array) -> jax.Array:
    """The covariance of coefficients that have these `variances` in standard units."""
    if (blocks := _blocks(len(variances))).count == 1:
        return scaling.covariance(variances)[None]
    return blocks.diagonal(variances * jnp.append(1, scaling.gains**2))
