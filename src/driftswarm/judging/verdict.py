"""Whether a swarm helps, judged on losses over time."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from driftswarm.core.means import Floats
from driftswarm.predictors.committee.blending import SWARMS

HELPS, HURTS, CANNOT_TELL = "helps", "hurts", "cannot tell"
_RESAMPLES = 4000
_FEWEST_ROWS = 100
_NEGLIGIBLE = 0.01


class Effect(NamedTuple):
    """The share by which one predictor's loss is below another's, with its interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        sign = -1 if self.value < 0 else 1
        ends = " to ".join(f"{end:.1%}" for end in sorted((sign * self.low, sign * self.high)))
        reach = f" (95% interval {ends})" if math.isfinite(self.low) else ""
        return f"{abs(self.value):.1%} {'more' if sign < 0 else 'less'} loss{reach}"


@dataclasses.dataclass(frozen=True)
class Verdict:
    """The better swarm against the best single-model baseline. Printing it gives the sentences."""

    outcome: str
    """"helps", "hurts" or "cannot tell"."""
    swarm: str
    baseline: str
    effect: Effect
    added: Effect
    """What the swarms add to `auto`."""
    use: str
    suspicious: bool
    """Whether the fit is so exact that a feature probably leaks the target."""
    doubt: str
    """Why the interval alone does not decide, if it does not."""

    def __str__(self) -> str:
        words = {HELPS: "a swarm helps", HURTS: "a swarm hurts", CANNOT_TELL: "cannot tell"}
        if self.suspicious:
            return (
                "Verdict: cannot tell. The fit is suspiciously exact, so a feature or forecast "
                "probably gives the target away.\nLeave out any that would not be known before "
                "it, and replay again."
            )
        doubt = f" {self.doubt}" if self.doubt else ""
        slight = ": they add under 1%" * (abs(self.added.value) < _NEGLIGIBLE)
        return (
            f"Verdict: {words[self.outcome]}. Against {self.baseline}, the best "
            f"single-model baseline, {self.swarm} has {self.effect}.{doubt}\n"
            f"With the swarms, auto has {self.added} than without them{slight}.\n"
            f"Use {self.use}."
        )


def effect(losses: Floats, others: Floats, comparisons: int = 1) -> Effect:
    """By the bootstrap over blocks of about √n consecutive times, since losses come in spells."""
    length = math.isqrt(len(losses))
    own, other = (np.add.reduceat(each, range(0, len(each), length)) for each in (losses, others))
    picks = _picks(len(own))
    with np.errstate(all="ignore"):
        value = np.nan_to_num(1 - own.sum() / other.sum(), neginf=-np.inf)
        if len(losses) < _FEWEST_ROWS:
            return Effect(float(value), math.nan, math.nan)
        totals = (np.einsum("ij,j", picks, each) for each in (own, other))
        resampled = np.sort(np.nan_to_num(1 - np.divide(*totals), neginf=-np.inf))
    tail = round(0.025 / comparisons * (_RESAMPLES - 1))
    return Effect(float(value), float(resampled[tail]), float(resampled[-1 - tail]))


@functools.lru_cache(maxsize=16)
def _picks(blocks: int) -> Floats:
    """How often each resample holds each block."""
    draws = np.random.default_rng(0).multinomial(blocks, np.full(blocks, 1 / blocks), _RESAMPLES)
    return draws.astype(np.float32 if blocks > 100 else float)


def judge(
    losses: Mapping[str, Floats], without_swarms: Floats, suspicious: bool, wild: bool, seams: bool
) -> Verdict:
    """The verdict on each predictor's `losses` at each scored time, the simplest predictor first.

    A gain is not put down to drift if there are `wild` values, or `seams` between series.
    """
    means = {name: float(each.mean()) for name, each in losses.items()}
    singles = [name for name in means if name not in (*SWARMS, "auto")]
    swarm, baseline = (min(names, key=means.__getitem__) for names in (SWARMS, singles))
    found = effect(losses[swarm], losses[baseline], comparisons=len(SWARMS))
    outcome = HELPS if found.low > 0 else HURTS if found.high < 0 else CANNOT_TELL
    doubts = {
        "There are too few rows, at distinct times, for an interval.": math.isnan(found.low),
        "That is under 1%, too little to count.": outcome != CANNOT_TELL
        and abs(found.value) < _NEGLIGIBLE,
        "But series start or end along the way, which may explain that. Set series.": (
            outcome == HELPS and seams
        ),
        "But the values that are far from the others may explain that.": outcome == HELPS and wild,
    }
    doubt = next((words for words, holds in doubts.items() if holds), "")
    outcome = CANNOT_TELL if doubt or suspicious else outcome

    use = next(name for name in singles if means[name] <= (1 + _NEGLIGIBLE) * means[baseline])
    for name in ("auto",) if seams else (swarm, "auto"):
        gain = effect(losses[name], losses[use])
        use = name if gain.low > 0 and gain.value > _NEGLIGIBLE else use
    added = effect(losses["auto"], without_swarms)
    return Verdict(outcome, swarm, baseline, found, added, use, suspicious, doubt)
