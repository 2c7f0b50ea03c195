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
from driftswarm.core.tracing import float_limits
from driftswarm.predictors.filters.evidence import Evidence, relative
from driftswarm.predictors.filters.hypotheses import Hypotheses
from driftswarm.predictors.filters.wildness import Wildness

UNKNOWN = 1e6
"""The vagueness of an estimate that rests on nothing."""
_LEAST_WILDNESS = 3.0**2  # a squared error, over the noise variance
# In the opening no rate is known, so some members trust the targets and some do not.
_TRUSTING, _WARY, _OPENING_WILDNESS, _WILD_START = 1e-4, 0.2, 400.0, 0.01
_MOST_SURPRISE, _LEAST_DENSITY = 1e20, 1e-12


class Noise(NamedTuple):
    """Each member's estimate of the noise variance."""

    logarithm: jax.Array
    vagueness: jax.Array
    """One over the number of targets that it rests on."""

    @property
    def caution(self) -> jax.Array:
        """Student's factor on a variance, n/(n - 2), in a form that is finite for few targets."""
        vagueness = jnp.minimum(self.vagueness, 1)
        # One target may be tiny by chance. With none, no scale is known, and no factor is right.
        lone = jnp.where(self.vagueness > 2, 0, 1e5 * vagueness**20)
        return 1 + 2 * vagueness + 100 * vagueness**4 + lone


class Judged(NamedTuple):
    """What each member makes of a target."""

    evidence: Evidence
    noise: Noise
    rescaling: jax.Array
    """The factor on its covariance."""
    wild: jax.Array
    """The chance that the target was wild."""
    log_surprise: jax.Array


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
    limits, own = float_limits(), materialised(jnp.exp(noise.logarithm))
    precision = materialised(1 / (own + doubt))
    # Rounding is noise too. Without it, a filter that meets no noise would chase it.
    size = jax.lax.stop_gradient(y * y + wildness.squares / (wildness.targets + 1))
    squared = error * error + materialised(limits.eps**2 * size)
    surprise = materialised(jnp.minimum(squared * precision, _MOST_SURPRISE))
    targets = 1 / noise.vagueness
    tails = materialised((targets + 1) / 2 * jnp.log1p(surprise * noise.vagueness))
    peak = jnp.sqrt(precision / (np.pi * (2 + noise.vagueness)))  # near enough Student's
    has_changed = is_new = jnp.zeros(len(error), bool)
    if plan.learns_rates:
        has_changed, is_new = (plan.of_kind(-1, ages) & ~is_opening for ages in (None, 1))
        opening_rate = np.where(plan.is_wary, _WARY, _TRUSTING)
        rate = jnp.where(is_opening, opening_rate, jnp.where(is_new, _WARY, wildness.rate))
        narrow = 1 / (1 + is_opening * _OPENING_WILDNESS + wildness.usual * own * precision)
        if_wild = rate / np.pi * jnp.sqrt(narrow * precision) / (1 + surprise * narrow)
        if_tame = materialised(
            (1 - rate) * peak * (exp_minus(tails) + _LEAST_DENSITY * wildness.trust)
        )
        likelihood = materialised(if_wild + if_tame + limits.tiny**0.5)
        wild = 1 - if_tame / likelihood
    else:
        likelihood, wild = peak * relative(-tails, jnp.ones(())), jnp.zeros_like(error)

    # The first error sets the scale. A late member takes that one for wild, and uses the second.
    has_erred, is_first = error != 0, materialised(wildness.errors == 0)
    is_fresh = materialised(is_first | (plan.is_late & has_erred & (wildness.errors == 1)))
    if_late = _WILD_START * jax.lax.rsqrt(jnp.where(has_erred, squared + limits.tiny, 1))
    likelihood = jnp.where(is_first, 1, jnp.where(is_fresh, if_late, likelihood))
    wild = materialised(jnp.where(is_fresh, is_first & plan.is_late, wild))
    tame, pull = 1 - wild, error * precision
    evidence = Evidence(likelihood, tame * pull, tame * (precision - wild * pull * pull))

    # After a change of noise the covariance stands, and only part of an error is evidence of it.
    # But a new guess takes the whole error for noise, lest noise pass for drift for good.
    share = jnp.where(is_new, 1, tame * jnp.where(has_changed, own * precision, 1))
    whole = materialised(jnp.minimum(squared / own, _MOST_SURPRISE))
    surprise = jnp.where(is_new, whole, surprise)
    share = jnp.where(has_erred | (targets > 2 / UNKNOWN), share, 0)
    targets = targets * (1 - 1 / plan.memory) + share
    factor = jnp.where(is_fresh & has_erred, surprise, 1 + share * (surprise - 1) / targets)
    factor = materialised(jnp.maximum(factor, 1e6 * limits.tiny / own))
    later = Noise(noise.logarithm + jnp.log(factor), 1 / targets)
    log_surprise = jnp.log(_LEAST_WILDNESS + whole)
    return materialised(
        Judged(evidence, later, jnp.where(has_changed, 1, factor), wild, log_surprise)
    )
