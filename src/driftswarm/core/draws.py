"""Random draws addressed by (key, round, coordinate).

A draw depends on its address alone, never on the shape of the array it lands in, so batching and
tiling cannot change it. The generator is Threefry-2x32 (Salmon et al. 2011), as in `jax.random`,
but unrolled: on a CPU `jax.random` runs it as a loop that nothing can fuse with.
Draws are float32 whatever the working precision, so both precisions see the same world.
"""

import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from driftswarm.core.errors import bad_value

Words: TypeAlias = tuple[jax.Array, jax.Array]

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = np.uint32(0x1BD11BDA)
_SPLIT_ROUND = np.uint32(0xFFFFFFFF)  # past the last round that a simulation can reach
_BELOW_ONE = np.float32(1 - 2.0**-24)


def is_typed_key(value: object) -> bool:
    """Whether `value` is an array of JAX's key type, which NumPy cannot hold."""
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def raw(value: jax.Array) -> jax.Array:
    """The words of a typed key, or any other array as it is."""
    return jax.random.key_data(value) if is_typed_key(value) else value


def words(key: jax.Array, rounds: ArrayLike, coordinates: ArrayLike) -> Words:
    """Two random 32-bit words for each pair of broadcast `rounds` and `coordinates`."""
    address = jnp.asarray(rounds, jnp.uint32), jnp.asarray(coordinates, jnp.uint32)
    pair: Words = _threefry(raw(key), *address)
    return pair


def split(key: jax.Array, streams: int) -> jax.Array:
    """Independent keys. Asking for more leaves the earlier ones as they were."""
    # Unless the keys are stored, XLA compiles their generator anew into each of their uses.
    pair = words(jax.lax.optimization_barrier(raw(key)), _SPLIT_ROUND, np.arange(streams))
    return as_key(jax.lax.optimization_barrier(pair))


def fresh_key(key: jax.Array, time: ArrayLike) -> jax.Array:
    """A JAX key for the round numbered `time`, which no other draw from `key` shares."""
    return as_key(words(key, time, _SPLIT_ROUND))  # a coordinate that `jax.random` never reaches


def as_key(pair: Words) -> jax.Array:
    """The JAX key made of two words."""
    key: jax.Array = jax.random.wrap_key_data(jnp.stack(pair, -1), impl="threefry2x32")
    return key


def checked_key(key: jax.Array) -> jax.Array:
    """The two words of a user's key, which may be typed or raw."""
    data = raw(key)
    if getattr(data, "shape", None) != (2,) or data.dtype != jnp.uint32:
        raise bad_value(
            "key",
            key,
            'is not one Threefry key. Use jax.random.key(seed, impl="threefry2x32") or '
            "run_key(seed, run), and jax.vmap for several.",
        )
    return jnp.asarray(data)


def uniform(pair: Words) -> jax.Array:
    """Uniform on (0, 1). It uses all 64 bits, so `uniform(...) < q` is right even at q = 1e-15."""
    high, low = (word.astype(jnp.float32) for word in pair)
    return jnp.minimum((high + (low + 0.5) * 2.0**-32) * 2.0**-32, _BELOW_ONE)


def polar(pair: Words) -> tuple[jax.Array, jax.Array]:
    """A uniform draw on (0, 1), and the sine of an independent uniform angle."""
    radial = jnp.minimum((pair[0].astype(jnp.float32) + 0.5) * 2.0**-32, _BELOW_ONE)
    angle = (pair[1].astype(jnp.int32).astype(jnp.float32) + 0.5) * (math.pi * 2.0**-32)
    # Within a quarter turn this series is exact in float32, and unlike jnp.sin it vectorises.
    series = jnp.zeros_like(angle)
    for order in range(6, -1, -1):
        series = series * (angle * angle) + (-1) ** order / math.factorial(2 * order + 1)
    return radial, angle * series


def normal(pair: Words) -> jax.Array:
    """Standard normal, by the Box-Muller transform."""
    radial, sine = polar(pair)
    return jnp.sqrt(-2 * jnp.log(radial)) * sine


@jax.jit
def _threefry(key_data: jax.Array, left: jax.Array, right: jax.Array) -> Words:
    first, second = key_data[0], key_data[1]
    schedule = (first, second, first ^ second ^ _KEY_PARITY)
    left, right = jnp.broadcast_arrays(left + first, right + second)
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            left = left + right
            right = ((right << bits) | (right >> (32 - bits))) ^ left
        left = left + schedule[group % 3]
        right = right + schedule[(group + 1) % 3] + np.uint32(group)
    return left, right
