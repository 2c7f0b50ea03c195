"""A covariance kept only within blocks of neighbouring parameters, so that its cost is linear."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

_MOST_WHOLE = 256
_ENTRIES = 2**15  # past that, a covariance has about so many, until its blocks are the smallest
_SMALLEST = 2


class Blocks(NamedTuple):
    """`count` blocks of equal `width`. The last may be padded with parameters that do nothing."""

    count: int  # type: ignore[assignment]
    width: int

    @staticmethod
    def of(size: int, widest: int | None = None) -> "Blocks":
        """The fewest blocks that hold `size` parameters, with none wider than the `widest`."""
        usual = size if size <= _MOST_WHOLE else max(_ENTRIES // size, _SMALLEST)
        count = -(-size // (widest or usual))
        return Blocks(count, -(-size // count))

    def split(self, vector: jax.Array) -> jax.Array:
        """A `vector` of parameters as (block, parameter)."""
        return jnp.pad(vector, (0, self.count * self.width - len(vector))).reshape(self)

    def diagonal(self, vector: jax.Array) -> jax.Array:
        """The matrix with this diagonal, as (block, parameter, parameter)."""
        return self.split(vector)[:, None] * jnp.eye(self.width)[None]
