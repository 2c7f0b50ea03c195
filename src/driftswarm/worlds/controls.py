"""Control variates: numbers of a run's world alone, which explain regret and have a mean of 0.

None depends on a predictor, so they serve any. All are in units of the draws that make them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.sequences import discounted_squares
from driftswarm.core.sums import RunningSum
from driftswarm.core.tracing import safe_divide
from driftswarm.worlds.drift import Jumps, NoDrift, PoissonDrift, RenewalDrift
from driftswarm.worlds.environment import Environment, WorldKeys
from driftswarm.worlds.laws import Gaussian, Laplace, Law, StudentT, UniformLaw
from driftswarm.worlds.world import Round, World

_STRIDE = 4  # lags are followed over so many rounds at a time, of which a chunk has a whole number
_MEMORIES = (20, 3, 120, 300, 50, 8, 800)
_LAGS = (*(f"lag_{rounds}" for rounds in _MEMORIES), "lag_all")
CONTROLS = (_LAGS[-1], _LAGS[0], "start", *_LAGS[1:3], "noise", *_LAGS[3:-1], "changes")
"""Their names, with the most useful first."""
_ORDER = np.array([(*_LAGS, "changes", "noise", "start").index(name) for name in CONTROLS])
_LEAST_JUMP = 1e-3  # as a share of the truth's size, below which rounding would bias a lag
_LEAST_DEGREES = 8  # with fewer, a square's variance has no variance, and nor has a regression's


def has_controls(world: World) -> bool:
    """Whether the means of the controls are known in this `world`."""
    if not isinstance(world, Environment):
        return False
    is_known = type(world.drift) in (NoDrift, PoissonDrift, RenewalDrift)
    return (
        is_known
        and getattr(world.drift, "is_plain_walk", True)
        and all(type(law) in (Gaussian, Laplace, UniformLaw, StudentT) for law in _laws(world))
    )


class Controls(NamedTuple):
    """The running state of all but the control that the first truth gives."""

    lags: jax.Array
    """How far each moving average of the truth is behind it, as (memory, coefficient)."""
    expected: jax.Array
    """The mean square of a lag, for each memory."""
    totals: RunningSum

    @staticmethod
    def empty(world: Environment) -> "Controls":
        """The state before any round."""
        lags = jnp.zeros((len(_MEMORIES) + 1, world.parameter_count))
        return Controls(lags, lags[:, 0], RunningSum.zeros((len(CONTROLS) - 1,)))

    def including(
        self,
        world: Environment,
        key: jax.Array,
        times: jax.Array,
        before: jax.Array,
        rounds: Round,
        played: jax.Array,
    ) -> "Controls":
        """After those of the `rounds` that were `played`, from the truth `before` them."""
        keys, drift, counted = WorldKeys.of(key), world.drift, played.astype(float)
        later, squares = (self.lags, self.expected), jnp.zeros_like(self.expected)
        # Only Poisson timing has a simple mean. Otherwise the means are those given the timing.
        happened = rounds.changed.astype(float)
        chance = jnp.full_like(happened, drift.rate) if type(drift) is PoissonDrift else happened
        if isinstance(drift, Jumps):
            moves = jnp.diff(rounds.truth[_STRIDE - 1 :: _STRIDE], axis=0, prepend=before[None])
            fixed = np.tile(np.exp(-_STRIDE / np.array(_MEMORIES)), (len(moves), 1))
            forever = 1 - _STRIDE / jnp.maximum(times[::_STRIDE], 2 * _STRIDE).astype(float)
            chances, weights = (each.reshape(-1, _STRIDE).sum(1) for each in (chance, counted))
            later, squares = discounted_squares(
                jnp.column_stack([fixed, forever]),
                later,
                moves * safe_divide(1, drift.scale),
                chances,
                weights,
            )
        noise = jnp.square(world.unit_noise(keys.noise, times)) - 1
        noise = noise.mean(1) if world.output_shape else noise
        others = jnp.sum(counted[None] * jnp.stack([happened - chance, noise]), 1)
        return Controls(*later, self.totals.add(jnp.concatenate([squares, others])))

    def values(self, world: Environment, key: jax.Array, steps: int) -> jax.Array:
        """Each of `CONTROLS`: 0 if it rests on rare events or rounding, and NaN for wild tails."""
        start = jnp.mean(jnp.square(world.unit_start(WorldKeys.of(key).start))) - 1
        rate = getattr(world.drift, "rate", 0.0)
        are_common = rate * steps >= 1
        are_exact = getattr(world.drift, "scale", 0.0) > _LEAST_JUMP * world.initial_scale
        used = [are_common & are_exact] * len(self.lags) + [are_common & ((1 - rate) * steps >= 1)]
        used += [not world.model.gives_probabilities, True]
        tame = [law.degrees > _LEAST_DEGREES for law in _laws(world) if isinstance(law, StudentT)]
        values = jnp.where(jnp.array(used), jnp.append(self.totals.total, start), 0)
        return jnp.where(jnp.array([True, *tame]).all(), values[_ORDER], jnp.nan)


def _laws(world: Environment) -> list[Law]:
    return [world.noise_law, *([world.drift.law] if isinstance(world.drift, Jumps) else [])]
