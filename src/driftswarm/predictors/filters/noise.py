"""Learning the size of the noise, and telling wild targets from it.

Each member's covariance scales with its estimate of the noise, which is then learned in closed
form (West and Harrison's unknown-variance filter). A wild target has a Cauchy law instead.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.exponential import exp_minus
from driftswarm.backend.hints import materialised
from driftswarm.backend.reductions import sum_last
from driftswarm.core.tracing import float_limits
from driftswarm.predictors.filters.evidence import Evidence, relative
from driftswarm.predictors.filters.hypotheses import Hypotheses

UNKNOWN = 1e6
"""The vagueness of an estimate that rests on nothing."""
_USUAL_WILDNESS, _LEAST_WILDNESS = 20.0**2, 3.0**2  # squared errors over the noise variance
# In the opening no rate is known, so some members trust the targets and some do not.
_TRUSTING, _WARY, _OPENING_WILDNESS, _WILD_START = 1e-4, 0.2, 400.0, 0.01
_MOST_SURPRISE, _LEAST_DENSITY = 1e25, 1e-12


class Noise(NamedTuple):
    """Each member's estimate of the noise variance."""

    logarithm: jax.Array
    vagueness: jax.Array
    """One over the number of targets that it rests on."""


class Wildness(NamedTuple):
    """The chance of a wild target, and how many there were and how wild."""

    rate: jax.Array
    count: jax.Array  # type: ignore[assignment]
    logarithms: jax.Array
    errors: jax.Array
    """How many errors other than 0 were seen, up to 2. Before those, there is no scale."""

    @staticmethod
    def unknown() -> "Wildness":
        """Before any target."""
        return Wildness(jnp.zeros(()), jnp.zeros(()), jnp.zeros(()), jnp.int32(0))

    def including(self, judged: "Judged", weight: jax.Array, plan: Hypotheses) -> "Wildness":
        """After a target, which members that now have this `weight` have `judged`."""
        wild, discount = weight * judged.wild, 1 - 1 / plan.memory
        return Wildness(
            self.rate,
            discount * self.count + sum_last(wild),
            discount * self.logarithms + sum_last(wild * judged.log_surprise),
            jnp.minimum(self.errors + judged.has_erred, 2),
        )


class Judged(NamedTuple):
    """What each member makes of a target."""

    evidence: Evidence
    noise: Noise
    rescaling: jax.Array
    """The factor on its covariance."""
    wild: jax.Array
    """The chance that the target was wild."""
    log_surprise: jax.Array
    has_erred: jax.Array


def judged(
    plan: Hypotheses,
    noise: Noise,
    wildness: Wildness,
    error: jax.Array,
    doubt: jax.Array,
    y: jax.Array,
    is_opening: jax.Array,
) -> Judged:
    """Weigh a target `y`, given each member's `error` and the variance `doubt` of its output."""
    limits, places = float_limits(), np.arange(plan.members) - plan.lanes
    own = materialised(jnp.exp(noise.logarithm))
    precision = materialised(1 / (own + doubt))
    # Rounding is noise too. Without it, a filter that meets no noise would chase it.
    squared = error * error + jnp.square(limits.eps * jax.lax.stop_gradient(y))
    surprise = materialised(jnp.minimum(squared * precision, _MOST_SURPRISE))
    targets = 1 / noise.vagueness
    tails = materialised((targets + 1) / 2 * jnp.log1p(surprise * noise.vagueness))
    peak = jnp.sqrt(precision / (np.pi * (2 + noise.vagueness)))  # near enough Student's
    likelihood = peak * relative(-tails, jnp.ones(()))
    wild = log_surprise = jnp.zeros_like(error)
    has_changed = is_new = is_late = jnp.zeros(len(error), bool)
    if plan.learns_rates:
        has_changed, is_new = (plan.of_kind(-1, ages) & ~is_opening for ages in (None, 1))
        is_late = jnp.asarray((places >= 0) & (places % 8 == 1))
        opening_rate = jnp.where(is_late | ((places >= 0) & (places % 4 == 3)), _WARY, _TRUSTING)
        rate = jnp.where(is_opening, opening_rate, jnp.where(is_new, _WARY, wildness.rate))
        usual = jnp.exp((np.log(_USUAL_WILDNESS) + wildness.logarithms) / (1 + wildness.count))
        narrow = 1 / (1 + is_opening * _OPENING_WILDNESS + usual * own * precision)
        if_wild = rate / np.pi * jnp.sqrt(narrow * precision) / (1 + surprise * narrow)
        if_tame = materialised((1 - rate) * peak * exp_minus(tails))
        likelihood = materialised(if_wild + _LEAST_DENSITY * peak + if_tame)
        wild = 1 - if_tame / likelihood
        log_surprise = jnp.log(_LEAST_WILDNESS + jnp.minimum(squared / own, _MOST_SURPRISE))

    # The first error sets the scale. A late member takes that one for wild, and uses the second.
    has_erred, is_first = materialised((error[0] != 0, wildness.errors == 0))
    is_fresh = materialised(is_first | (is_late & (wildness.errors == 1)))
    if_late = _WILD_START * jax.lax.rsqrt(jnp.where(has_erred, squared + limits.tiny, 1))
    likelihood = jnp.where(is_first, 1, jnp.where(is_fresh & has_erred, if_late, likelihood))
    wild = materialised(jnp.where(is_fresh, is_first & is_late, wild))
    tame, pull = 1 - wild, error * precision
    evidence = Evidence(likelihood, tame * pull, tame * (precision - wild * pull * pull))

    # After a change of noise the covariance stands, and only part of an error is evidence of it.
    share = jnp.where(is_new, 1, tame) * jnp.where(has_changed, own * precision, 1)
    share = jnp.where(is_fresh, tame * has_erred, share)
    targets = targets * (1 - 1 / plan.memory) + share
    factor = jnp.where(
        is_fresh, jnp.where(has_erred, surprise, 1), 1 + share * (surprise - 1) / targets
    )
    factor = materialised(jnp.maximum(factor, 1e6 * limits.tiny / own))
    later = Noise(noise.logarithm + jnp.log(factor), 1 / targets)
    rescaling = jnp.where(has_changed, 1, factor)
    return materialised(Judged(evidence, later, rescaling, wild, log_surprise, has_erred))
