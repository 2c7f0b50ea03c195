"""What one target says to a filter whose belief about the model's output is Gaussian."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.hints import materialised
from driftswarm.backend.reductions import min_last, sum_last
from driftswarm.core.component import Scalar

_PROBIT = np.pi / 8  # at which the normal distribution function has the sigmoid's slope
_DOUBT_GAIN = 0.2
_LEAST_CHANCE = 1e-12


class Evidence(NamedTuple):
    """A target's likelihood, up to a factor, and two derivatives of its log by the mean output.

    For slopes J, the posterior's mean is θ + `pull`·PJᵀ, and its covariance P - `firmness`·PJᵀJP.
    """

    likelihood: jax.Array
    pull: jax.Array
    firmness: jax.Array


def of_number(error: jax.Array, doubt: jax.Array, noise: Scalar, weight: jax.Array) -> Evidence:
    """Kalman's update of members with this `weight`, whose outputs have the variance `doubt`."""
    precision = 1 / (doubt + noise)
    pull = error * precision
    return Evidence(relative((jnp.log(precision) - error * pull) / 2, weight), pull, precision)


def of_label(logit: jax.Array, doubt: jax.Array, label: jax.Array) -> Evidence:
    """For a `label` of 0 or 1, by the probit approximation (MacKay 1992)."""
    factor = moderation(doubt)
    odds = factor * logit
    yes, no = jax.nn.sigmoid(odds), jax.nn.sigmoid(-odds)
    likelihood = label * yes + (1 - label) * no + _LEAST_CHANCE
    return Evidence(likelihood, factor * (label * no - (1 - label) * yes), factor**2 * yes * no)


def relative(log_likelihood: jax.Array, weight: jax.Array) -> jax.Array:
    """Likelihoods over the best among members that have any `weight`."""
    alive = materialised(jnp.where(weight > 0, jnp.maximum(log_likelihood, -1e30), -jnp.inf))
    return jnp.exp(alive + jax.lax.stop_gradient(min_last(-alive)))


def reweighted(weight: jax.Array, found: Evidence) -> jax.Array:
    """Bayes' rule."""
    odds = materialised(weight * found.likelihood)
    return materialised(odds * materialised(1 / sum_last(odds)))


def moderation(doubt: jax.Array) -> jax.Array:
    """The factor on log-odds of variance `doubt` whose sigmoid is about their mean chance."""
    return jax.lax.rsqrt(1 + _PROBIT * doubt)


def usual_doubt(before: jax.Array, doubt: jax.Array, found: Evidence) -> jax.Array:
    """A running mean of the `doubt` that is left at an input, once its label has been `found`."""
    return before + _DOUBT_GAIN * (doubt * (1 - found.firmness * doubt) - before)
