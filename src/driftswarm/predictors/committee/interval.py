"""An interval around `auto`, by online conformal prediction.

Errors are divided by a forecast of their size. Each end tracks a quantile of those ratios by
gradient descent on the pinball loss, so it moves out after a miss and creeps in otherwise. Over a
long run the share of misses must then approach the one asked for, whatever the data do
(Angelopoulos, Candès and Tibshirani 2023, *Conformal PID Control for Time Series Prediction*).
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from driftswarm.core.component import PyTree
from driftswarm.core.tracing import chosen, safe_sqrt
from driftswarm.predictors.committee.blending import MIXER, mixed, weighed
from driftswarm.predictors.committee.member import Brief, Said, Units

_GAINS = (0.0, 0.01, 0.05, 0.2, 0.5)
_MEAN_SIZE = (2 / np.pi) ** 0.5  # of a standard normal error
_LEAST_STEP, _FIRST_STEP = 0.05, 1.0
_PATIENCE = 20  # feedback that comes later than so many rows would make the ends swing
_CAUTION = 2.0
_SPAN_IN_MOVES = 6  # about how many times the bounds are as wide as a long move of the target


class Calibration(NamedTuple):
    """The state of `Interval`."""

    tail: jax.Array
    rows: jax.Array
    sizes: jax.Array
    """The mean absolute error, over several memories."""
    mixer: PyTree
    quantiles: jax.Array
    """How many times that size the target may lie below `auto`, and above it."""
    wander: jax.Array
    """The mean squared move of the target in one step."""
    shortest_wait: jax.Array
    was_negative: jax.Array


@dataclasses.dataclass(frozen=True)
class Interval:
    """It says `auto_low` and `auto_high`, once `auto` has made one error."""

    def init(self, brief: Brief) -> Calibration:
        tail, zero = jnp.asarray((1 - brief.level) / 2, float), jnp.zeros(())
        quantiles, count = jnp.full(2, -ndtri(tail) / _MEAN_SIZE), len(_GAINS)
        return Calibration(
            tail, zero, jnp.zeros(count), MIXER.init(count), quantiles, zero, zero, zero > 0
        )

    def says(self, state: Calibration, heard: Said, units: Units) -> Said:
        sizes = jnp.where(state.rows > 0, state.sizes, jnp.nan)
        size = mixed(MIXER, state.mixer, sizes) * (1 + _CAUTION / jnp.maximum(state.rows, 1))
        # A row further ahead than usual rests on a latest target that has since moved on.
        furthest = jnp.square((heard["ends"][1] - heard["ends"][0]) / _SPAN_IN_MOVES)
        moved = (state.wander * (heard["wait"] - state.shortest_wait)).clip(0, furthest)
        size = jnp.hypot(size, _MEAN_SIZE * heard["persistence"] * safe_sqrt(moved))
        below, above = jnp.unstack(size * state.quantiles)
        floor = jnp.where(state.was_negative | (heard["auto"] < 0), -jnp.inf, 0)  # counts, say
        ends = {
            "auto_low": jnp.maximum(heard["auto"] - below, floor),
            "auto_high": heard["auto"] + above,
        }
        return ends | {"sizes": sizes, "calibrated": state.rows}

    def taught(self, state: Calibration, said: Said, y: jax.Array, units: Units) -> Calibration:
        error, rows, wait = jnp.abs(y - said["auto"]), state.rows + 1, said["wait"]
        slowing = 1 + (state.rows - said["calibrated"]) / _PATIENCE
        missed = jnp.stack([y < said["auto_low"], y > said["auto_high"]])
        step = (_LEAST_STEP + _FIRST_STEP / jnp.sqrt(rows)) / slowing
        # An interval of no width says nothing about how wide it should be.
        step = jnp.where(said["auto_high"] > said["auto_low"], step, 0)
        gains = jnp.maximum(jnp.array(_GAINS) / slowing, 2 / (rows + 1))
        wander = jnp.square(y - said["last"]) / wait
        later = Calibration(
            state.tail,
            rows,
            state.sizes + gains * (error - state.sizes),
            weighed(MIXER, state.mixer, said["sizes"], error),
            jnp.maximum(state.quantiles + step * (missed - state.tail), state.tail),
            state.wander + gains[1] * (wander - state.wander),
            jnp.where(rows > 1, jnp.minimum(state.shortest_wait, wait), wait),
            state.was_negative | (y < 0),
        )
        return chosen(jnp.isfinite(error), later, state)
