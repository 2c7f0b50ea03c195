"""What an untold filter swarm learns of how the world moves, beside its members' weights."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.hints import materialised
from driftswarm.backend.reductions import sum_last
from driftswarm.predictors.filters.evidence import Evidence
from driftswarm.predictors.filters.filter_mixture import View
from driftswarm.predictors.filters.hypotheses import GRADED, PRIOR_ROUNDS, WILD_COUNT, Hypotheses

_LEAST_SIGNAL = 0.02  # over the noise variance, so that a jump from nothing can still be found
_PRECISE_SIGNAL = 2000.0
_MOST_WILD = 0.2
_DOUBTFUL_COUNT = 0.2


class Habits(NamedTuple):
    """Running estimates, each over about the swarm's memory."""

    targets: jax.Array
    signal: jax.Array
    """The mean square of the output's distance from its start."""
    shift: jax.Array
    """The log of a factor on the graded walks, which moves one of them onto the best size."""
    information: jax.Array
    """How much the targets have said about the shift."""

    def including(
        self, plan: Hypotheses, view: View, found: Evidence, shares: jax.Array, weight: jax.Array
    ) -> "Habits":
        """After a target. The members' `shares` weigh the signal, and their `weight` the shift."""
        discount = 1 - 1 / plan.memory
        targets = discount * self.targets + 1
        square = sum_last(shares * (view.output * view.output + view.doubt))
        # The first rounds know little of the signal, so they are forgotten sooner.
        gain = (1 + 2 * (1 - jnp.minimum(targets / plan.memory, 1))) / (targets + 2)
        # One step of Gauss-Newton, with the slope taken from each lane's two neighbours.
        outputs, inner = view.output[GRADED], slice(GRADED.start + 1, GRADED.stop - 1)
        slopes = (outputs[2:] - outputs[:-2]) / (2 * _spacing(plan))
        curvature = jnp.maximum(found.firmness[inner], 0) * slopes * slopes
        information = discount * self.information + sum_last(weight[inner] * curvature)
        step = sum_last(weight[inner] * found.pull[inner] * slopes) / (1 + information)
        shift = jnp.clip(self.shift + step, -_spacing(plan), _spacing(plan))
        return Habits(targets, self.signal + gain * (square - self.signal), shift, information)

    def walks(self, plan: Hypotheses) -> Any:
        """Each lane's walk."""
        is_graded = np.isin(range(plan.lanes), range(GRADED.start, GRADED.stop))
        return plan.walks * jnp.where(is_graded, jnp.exp(self.shift), 1)

    def rates(
        self, plan: Hypotheses, events: jax.Array, noise: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The chance of each kind of change, and of a wild target, given how many were seen."""
        # Until one has happened, a jump that dwarfs the signal is less likely than a wild target.
        usual = 2 * (self.signal / noise + _LEAST_SIGNAL)
        sizes = np.pad(plan.jumps, (0, len(events) - len(plan.jumps)))
        prior = np.append(plan.counts, WILD_COUNT) / (1 + jnp.square(sizes / usual))
        # The chance of a redraw pulls the fit towards its start, which a precise fit cannot afford.
        prior /= 1 + (np.arange(len(events)) == len(plan.jumps)) * usual / _PRECISE_SIGNAL
        # A small count is mostly the prior's own echo, and would otherwise keep itself going.
        seen = events * events / (events + _DOUBTFUL_COUNT)
        rates = materialised((prior + seen) / (self.targets + PRIOR_ROUNDS))
        return rates[:-1] / (1 + sum_last(rates[:-1])), jnp.minimum(rates[-1], _MOST_WILD)


def _spacing(plan: Hypotheses) -> float:
    return float(np.log(plan.walks[GRADED][1] / plan.walks[GRADED][0]))
