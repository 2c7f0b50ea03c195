"""Integrating the noise out of a loss, for any law."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.hints import materialised
from driftswarm.core.component import is_built_in
from driftswarm.core.validation import Checker
from driftswarm.models.losses import Loss
from driftswarm.worlds.environment import Environment

_LATTICE = (4181, 2584)  # consecutive Fibonacci numbers, which spread points most evenly
_ERRORS, _ERRORS_AT_ONCE = np.geomspace(0.03, 1e5, 512), 16  # in units of the noise
_STEP = 1 / 80
_SPREADS = np.exp(_STEP * np.arange(-2048, 2048))  # from 1e-11 to 1e11
_QUANTILES = np.arange(-720, 152)  # in steps, which span 1e-4 to 6.6 standard deviations


def check_integrable(checker: Checker, environment: Environment, loss: Loss) -> None:
    """Refuse a user's loss on real targets unless it depends only on the size of the error."""
    if is_built_in(type(loss)) or environment.model.gives_probabilities:
        return
    with jax.ensure_compile_time_eval():
        errors = jnp.array([0.125, -0.125, 0.75, -0.75, 3.0, -3.0, 40.0, -40.0])[:, None]
        targets = jnp.array([0.0, 1.5, -2.0])[None]
        anywhere = loss(targets + errors, targets + 0 * errors)
        alike = jnp.allclose(anywhere, loss(jnp.abs(errors), 0 * errors), 1e-3, 1e-6)
    problem = (
        "depends on more than the size of the error, so its population risk is unknown. "
        'Use regret = "static", which adds up observed losses.'
    )
    checker.require(alike, "loss", loss, problem)


def noise_nodes(environment: Environment) -> jax.Array:
    """Equally likely values of the noise at unit scale: its law, sampled on an even lattice."""
    count, stride = _LATTICE
    places = np.arange(count) * np.array([[1], [stride]]) % count
    first, second = jnp.asarray(((places + 0.5) / count * 2**32).astype(np.uint32))
    return environment.noise_law.sample((first, second)).astype(float)


class CostTable(NamedTuple):
    """Expected loss above that of no error, over size², at sizes that are evenly spaced in log."""

    ratios: jax.Array
    smallest: jax.Array
    largest: jax.Array
    is_plain: jax.Array
    """Whether the cost is the loss itself, so that the ratios are not needed."""

    @staticmethod
    def of_errors(environment: Environment, loss: Loss) -> "CostTable":
        """The cost of an error of each size."""
        noiseless = jnp.asarray(environment.noise == 0)
        unit = jnp.where(noiseless, 1, environment.noise)
        errors, noise = unit * jnp.asarray(_ERRORS, float), unit * noise_nodes(environment)

        def expected(error: jax.Array) -> jax.Array:
            both_signs = (loss(error, noise) + loss(error, -noise)) / 2
            return jnp.mean(both_signs - loss(jnp.zeros(()), noise))

        costs = jnp.maximum(jax.lax.map(expected, errors, batch_size=_ERRORS_AT_ONCE), 0)
        return CostTable(costs / errors**2, errors[0], errors[-1], noiseless)

    def of_normal_errors(self, loss: Loss) -> "CostTable":
        """The mean cost of a normal error with each standard deviation.

        On a logarithmic grid, averaging over the error's size is a convolution.
        """
        sizes = _SPREADS[0] * np.exp(
            _STEP * np.arange(_QUANTILES[0], _QUANTILES[-1] + len(_SPREADS))
        )
        errors, z = jnp.asarray(sizes, float), np.exp(_STEP * _QUANTILES)
        weights = _STEP * z**3 * np.exp(-z * z / 2) * math.sqrt(2 / math.pi)
        costs = self.cost(loss, errors) - jnp.where(self.is_plain, loss(0 * errors, 0 * errors), 0)
        ratios = jnp.correlate(costs / errors**2, jnp.asarray(weights, float), precision="highest")
        smallest, largest = jnp.asarray(_SPREADS[[0, -1]], float)
        return CostTable(ratios, smallest, largest, jnp.asarray(False))

    def cost(self, loss: Loss, error: jax.Array) -> jax.Array:
        """The cost at each size, by interpolation."""
        size, last = jnp.minimum(jnp.abs(error), self.largest), len(self.ratios) - 1
        steps = last / jnp.log(self.largest / self.smallest)
        place = materialised(jnp.log(jnp.maximum(size / self.smallest, 1)) * steps)
        below = jnp.clip(place.astype(jnp.int32), 0, last - 1)
        low, high = (
            materialised(
                self.ratios.at[each].get(mode="promise_in_bounds", wrap_negative_indices=False)
            )
            for each in (below, below + 1)
        )
        ratio = low + (place - below) * (high - low)
        # Past the table the noise no longer matters, and the cost grows as the loss does.
        plain, reached = loss(error, jnp.zeros(())), loss(size, jnp.zeros(()))
        return jnp.where(self.is_plain, plain, ratio * size * size + (plain - reached))
