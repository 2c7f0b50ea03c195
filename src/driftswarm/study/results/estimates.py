"""Ratios, medians and slopes over runs, in float64."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from driftswarm.core.means import Floats

TERMS = ("total", "count", "total*total", "total*count", "count*count")
_LEAST_GAP = 1.2


class Ratio(NamedTuple):
    """A total over a count, both pooled over runs."""

    runs: int
    sums: Floats
    """Of each of `TERMS`, on the last axis."""

    @staticmethod
    def of(totals: Floats, counts: Floats) -> "Ratio":
        """The ratio of the sums over the first axis."""
        terms = (totals, counts, totals * totals, totals * counts, counts * counts)
        return Ratio(len(totals), np.stack(np.broadcast_arrays(*(t.sum(0) for t in terms)), -1))

    def merged(self, other: "Ratio") -> "Ratio":
        """The ratio over both sets of runs."""
        return Ratio(self.runs + other.runs, self.sums + other.sums)

    @property
    def counted(self) -> Floats:
        """The pooled count."""
        return np.asarray(self.sums[..., 1])

    @property
    def value(self) -> Floats:
        """NaN where nothing was counted."""
        return np.asarray(self.sums[..., 0] / self.counted)

    @property
    def standard_error(self) -> Floats:
        """Clustered by run, since the events within a run are not independent."""
        _, count, total_squares, products, count_squares = np.moveaxis(self.sums, -1, 0)
        residuals = total_squares - 2 * self.value * products + self.value**2 * count_squares
        correction = self.runs / (self.runs - 1) if self.runs > 1 else np.nan
        return np.asarray(np.sqrt(np.maximum(residuals, 0) * correction) / count)


def median_interval(samples: Floats, level: float = 0.95) -> tuple[Floats, Floats, Floats]:
    """The median over the last axis, and the order statistics that bracket it at `level`.

    It needs no moments. The ends are NaN with too few samples, and everything is if any sample is.
    """
    runs, ordered = samples.shape[-1], np.sort(samples)
    ordered = np.where(np.isfinite(samples).all(-1, keepdims=True), ordered, np.nan)
    outside = int(np.sum(special.bdtr(np.arange(runs), runs, 0.5) <= (1 - level) / 2))
    low, high = (
        ordered[..., end] if outside else ordered[..., 0] * np.nan
        for end in (outside - 1, -outside)
    )
    return np.median(ordered, -1), low, high


def critical_value(runs: int, level: float = 0.95) -> float:
    """How many standard errors a two-sided interval reaches; NaN for a single run."""
    return float(special.stdtrit(runs - 1, (1 + level) / 2))


@np.errstate(all="ignore")  # too few points, or none above zero, give NaN
def log_slope(x: Floats, y: Floats, is_used: Any) -> tuple[Floats, Floats, Floats]:
    """The least-squares slope of log `y` on log `x` along the last axis, and its two gradients."""

    def centred(values: Floats) -> Floats:
        logs = np.where(is_used, np.log(np.where(values > 0, values, np.nan)), 0)
        return np.where(is_used, logs - logs.sum(-1, keepdims=True) / count, 0)

    count = np.sum(is_used, -1, keepdims=True)
    u, v = centred(x), centred(y)
    spread = np.sum(u * u, -1, keepdims=True)
    slope = np.sum(u * v, -1, keepdims=True) / spread
    by_x, by_y = (np.where(is_used, each / spread, 0) for each in ((v - 2 * slope * u) / x, u / y))
    return slope[..., 0], by_x, by_y


def growth_exponent(
    times: Any, steps: Any, means: Floats, covariance: Floats
) -> tuple[Floats, Floats]:
    """The b in `means` = a + c·`times`^b, from a tenth of `steps` on; and its standard error.

    It is fitted to the gains between times, so that whatever the first rounds cost plays no part.
    """
    before, after = times[:-1].astype(float), times[1:].astype(float)
    # The last gap may be a sliver, whose gain would be mostly noise.
    is_used = (10 * before >= steps) & (after <= steps) & (after > _LEAST_GAP * before)
    rates = np.diff(np.eye(len(times)), axis=0) / (after - before)[:, None]
    known = times <= steps
    gains = np.where(known, means, 0) @ rates.T
    slope, _, by_gain = log_slope(np.sqrt(before * after), gains, is_used)
    weights, covariance = (
        by_gain @ rates,
        np.where(known[..., None] & known[..., None, :], covariance, 0),
    )
    variance = np.einsum("...i,...ij,...j->...", weights, covariance, weights)
    return slope + 1, np.where(np.isfinite(slope), np.sqrt(np.maximum(variance, 0)), np.nan)
