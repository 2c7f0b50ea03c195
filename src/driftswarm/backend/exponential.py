"""The exponential that weights members, which XLA's general one takes twice as long over."""

import math

import jax
import jax.numpy as jnp

from driftswarm.backend.devices import WithSlope, for_accelerator

_UNDERFLOW = 87.0  # exp(-x) leaves the normal float32 numbers just past here
_LOG_2_HIGH = 0.693359375  # so short that whole multiples of it are exact
_LOG_2_LOW = math.log(2) - _LOG_2_HIGH


@WithSlope
def exp_minus(x: jax.Array) -> jax.Array:
    """exp(-x) for x >= 0, to rounding."""
    if x.dtype != jnp.float32 or for_accelerator():
        return jnp.exp(-x)
    halvings = jnp.floor(x * (1 / math.log(2)) + 0.5)
    rest = (halvings * _LOG_2_HIGH - x) + halvings * _LOG_2_LOW
    series = jnp.full_like(x, 1 / math.factorial(7))
    for order in range(6, -1, -1):
        series = series * rest + 1 / math.factorial(order)
    exponent = jax.lax.bitcast_convert_type(2.0**23 + 127 - halvings, jnp.int32) << 23
    power = jax.lax.bitcast_convert_type(exponent, jnp.float32)
    return jnp.where(x > _UNDERFLOW, 0, series * power)


exp_minus.defjvps(lambda tangent, value, _x: -value * tangent)
