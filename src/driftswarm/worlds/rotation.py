"""A truth that turns."""

import jax
import jax.numpy as jnp

from driftswarm.core.component import Scalar, number
from driftswarm.core.doubled import Doubled
from driftswarm.core.validation import Checker
from driftswarm.worlds.drift import Drift


class RotatingDrift(Drift, kind="rotation"):
    """A truth that turns by the same angle in every round, and keeps its length.

    The first coefficient turns towards the second, the third towards the fourth, and so on. If
    their number is odd, the last stays put. Every round is a change point, as in a random walk.

    Attributes:
        degrees: The angle of one round's turn.

    Examples:
        >>> import jax
        >>> import driftswarm as ds
        >>> drift, key = ds.RotatingDrift(degrees=90.0), jax.random.key(0)
        >>> state, first = drift.init_for(key, jnp.array([2.0, 0.0]))
        >>> drift.advance(state, key, jnp.arange(3), first)[1].round().astype(int).tolist()
        [[0, 2], [-2, 0], [0, -2]]
    """

    degrees: Scalar = number(1.0, at_least=-180, at_most=180)

    def init_for(self, key: jax.Array, truth: jax.Array) -> tuple[jax.Array, jax.Array]:
        return truth, truth

    def advance(
        self, state: jax.Array, key: jax.Array, rounds: jax.Array, truth: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        angle, paired = jnp.radians(self._turned(rounds + 1))[:, None], len(state) // 2 * 2
        cos, sin, (across, up) = jnp.cos(angle), jnp.sin(angle), state[:paired].reshape(-1, 2).T
        across, up = across[None], up[None]
        turned = jnp.stack([cos * across - sin * up, sin * across + cos * up], -1)
        rest = jnp.tile(state[paired:], (len(rounds), 1))
        path = jnp.hstack([turned.reshape(len(rounds), paired), rest])
        return state, path, jnp.full(len(rounds), self.degrees != 0)

    def total_variance(self, parameters: int, initial_scale: Scalar) -> Scalar:
        with jax.ensure_compile_time_eval():
            chord = 2 * initial_scale * jnp.sin(jnp.radians(self.degrees) / 2)
            return parameters // 2 * 2 * chord * chord

    def check_against(self, checker: Checker, parameters: int, steps: int) -> None:
        problem = "needs two coefficients to turn. Use more features."
        checker.require(parameters > 1, "kind", self.kind, problem)

    def _turned(self, times: jax.Array) -> jax.Array:
        """The angle so far, less whole turns. A plain product would lose the angle in long runs."""
        degrees = jnp.asarray(self.degrees, float)
        parts = (times & 0xFFFF, times & ~0xFFFF)  # each of which a float holds exactly
        products = (Doubled.product(part.astype(float), degrees) for part in parts)
        return jnp.stack([jnp.fmod(half, 360) for each in products for half in each]).sum(0)
