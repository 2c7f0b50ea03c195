"""The untold filter swarm and a bank of Kalman filters, with an intercept, for a replay."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.core.component import PyTree
from driftswarm.predictors.filters import hypotheses
from driftswarm.predictors.filters.blocks import Blocks
from driftswarm.predictors.filters.guesses import mutated
from driftswarm.predictors.filters.hypotheses import Hypotheses
from driftswarm.predictors.filters.population import Population
from driftswarm.predictors.predictor import Predictor
from driftswarm.predictors.scaling import Scaling
from driftswarm.predictors.task import Task

LAG = 24
"""A round's chance of being a change point is read so many rounds later."""
_WALKS = np.array([0, *np.geomspace(3e-7, 300, 15)])
_MEMORY, _AGES = 2000.0, 4  # fewer ages than usual, since the bank and the lanes are mixed in too


class Views(NamedTuple):
    """Each family's mean prediction by likelihood, and then its settings'."""

    kalman: jax.Array
    filter_swarm: jax.Array
    fit: jax.Array
    """The swarm's mean."""
    jumps: jax.Array
    """The swarm's chance of a jump, summed over the rounds up to `LAG` before the coming one."""


class EveryFilter(Predictor):
    """It predicts `Views`. Its priors and jumps are alike in every direction of standard units."""

    def init(self, key: jax.Array, task: Task) -> PyTree:
        size = len(task.params) + 1
        bank, swarm = _plans(size)
        blocks = Blocks(1, size)
        populations = Population.first(bank, blocks), Population.first(swarm, blocks, LAG)
        return Scaling.empty(size - 1), jnp.zeros(size, bool), populations, jnp.zeros(())

    def predict(self, state: PyTree, x: jax.Array) -> Views:  # type: ignore[override]
        (bank, swarm), x = state[2], jnp.append(1.0, x)
        kalman = jnp.append(x @ bank.mean, x @ bank.filters.mean[0])
        lanes = x @ swarm.filters.mean[0, :, : len(swarm.ancestry)]
        every = jnp.hstack([x @ swarm.mean, lanes, kalman])
        return Views(kalman, every, swarm.mean, state[3])

    def update(self, state: PyTree, x: jax.Array, y: jax.Array) -> PyTree:
        scaling, known, x = state[0].including(x), state[1], jnp.append(1.0, x)
        moving = jnp.append(True, scaling.gains > 0)
        jump, new = (scaling.covariance(each / len(x))[None] for each in (moving, moving & ~known))
        populations = tuple(
            mutated(
                each.unsure(plan, new).observed(plan, x, jnp.zeros(()), y), plan, jump, moving[0]
            )
            for each, plan in zip(state[2], _plans(len(x)), strict=True)
        )
        return scaling, moving, populations, state[3] + populations[1].changes[-1]


def _plans(size: int) -> tuple[Hypotheses, Hypotheses]:
    return hypotheses.walks_only(size, _WALKS, _MEMORY), hypotheses.untold(
        size, False, _AGES, _MEMORY
    )
