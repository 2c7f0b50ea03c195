"""The user's present forecasts, combined and corrected."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.core.component import PyTree
from driftswarm.core.tracing import chosen
from driftswarm.predictors.committee.blending import MIXER, mixed, weighed
from driftswarm.predictors.committee.bounds import SPARE_ROWS, bounded
from driftswarm.predictors.committee.member import Brief, Said, Units
from driftswarm.predictors.least_squares.forgetting import DISCOUNTS, Moments
from driftswarm.predictors.rules.sleeping import Sleeping

_SLEEPING = Sleeping(rule=MIXER)
_CUES, _GAIN = 2, 0.02


class Record(NamedTuple):
    """The state of `Advice`."""

    plain: PyTree
    errors: jax.Array
    """Each forecast's latest error, and then their mixture's."""
    shifted: PyTree
    moments: Moments
    corrections: PyTree
    squared_error: jax.Array


@dataclasses.dataclass(frozen=True)
class Advice:
    """It says `forecast`, the mixture of the forecasts that a row has, and that `corrected`.

    It also says the mixture's `usual_error`.

    Forecasts' errors often last, and a forecast often moves too much or too little. So each also
    competes with its latest error added. And the mixture's error is regressed on its latest error
    and on the move that it forecasts.
    """

    def init(self, brief: Brief) -> Record:
        count = brief.forecasts
        return Record(
            _SLEEPING.init(count),
            jnp.zeros(count + 1),
            _SLEEPING.init(2 * count),
            Moments.empty(_CUES, False),
            MIXER.init(2 + len(DISCOUNTS)),
            jnp.zeros(()),
        )

    def says(self, state: Record, heard: Said, units: Units) -> Said:
        given, ends = heard["forecasts"], heard["ends"]
        # One that leaves the bounds while another stays within them is taken for a slip.
        is_within = (given >= ends[0]) & (given <= ends[1])
        given = jnp.where(is_within | ~is_within.any() | (units.rows <= SPARE_ROWS), given, jnp.nan)
        advice = bounded(jnp.append(given, given + state.errors[:-1]), ends)
        plain = _SLEEPING.predict(state.plain, advice[: len(given)])
        cues = jnp.stack([state.errors[-1], heard["last"] - plain])
        views = jnp.hstack(
            [plain, _SLEEPING.predict(state.shifted, advice), plain + state.moments.outputs(cues)]
        )
        views = bounded(views, ends)
        corrected = mixed(MIXER, state.corrections, views)
        return {"advice": advice, "cues": cues, "corrections": views} | {
            "forecast": plain,
            "corrected": corrected,
            "usual_error": jnp.sqrt(state.squared_error),
        }

    def taught(self, state: Record, said: Said, y: jax.Array, units: Units) -> Record:
        misses, error = said["advice"] - y, y - said["forecast"]
        own = misses[: len(misses) // 2]
        is_whole = jnp.isfinite(error) & jnp.isfinite(said["cues"]).all()
        moments = state.moments.including(
            jnp.nan_to_num(said["cues"]), jnp.nan_to_num(error), False
        )
        gain = jnp.maximum(_GAIN, 2 / (units.rows + 1))
        return Record(
            _SLEEPING.update(state.plain, own, jnp.square),
            jnp.nan_to_num(jnp.append(-own, error)),
            _SLEEPING.update(state.shifted, misses, jnp.square),
            chosen(is_whole, moments, state.moments),
            weighed(MIXER, state.corrections, said["corrections"], y),
            state.squared_error + jnp.nan_to_num(gain * (error**2 - state.squared_error)),
        )
