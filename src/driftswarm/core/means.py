"""A mean over runs and its standard error, in float64 on the host."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Places: TypeAlias = NDArray[np.intp]


class Mean(NamedTuple):
    """A mean over runs, with the squared deviations from it (Chan et al. 1979)."""

    runs: int
    value: Floats
    squares: Floats

    @staticmethod
    def of(samples: Floats) -> "Mean":
        """The mean over the first axis."""
        value = samples.mean(0)
        return Mean(len(samples), value, ((samples - value[None]) ** 2).sum(0))

    @staticmethod
    def given(runs: int, value: Floats, standard_error: Floats) -> "Mean":
        """The mean that was reported like this."""
        squares = np.square(standard_error) * (runs * (runs - 1.0)) if runs > 1 else 0 * value
        return Mean(runs, value, squares)

    def merged(self, other: "Mean") -> "Mean":
        """The mean over both sets of runs."""
        return Mean(*_merged(self, other, np.square))

    @property
    def standard_error(self) -> Floats:
        """NaN for a single run."""
        return np.sqrt(self.squares / np.float64(self.runs * (self.runs - 1) or np.nan))


class JointMean(NamedTuple):
    """The mean of a vector over runs, with the summed products of its entries' deviations."""

    runs: int
    value: Floats
    products: Floats

    @staticmethod
    def of(samples: Floats) -> "JointMean":
        """The mean over the first axis, of vectors along the last."""
        value = samples.mean(0)
        apart = (samples - value[None]).transpose(*range(1, samples.ndim), 0)
        return JointMean(len(samples), value, apart @ apart.swapaxes(-1, -2))

    @staticmethod
    def given(runs: int, value: Floats, covariance: Floats) -> "JointMean":
        """The mean that was reported like this."""
        products = covariance * (runs * (runs - 1.0)) if runs > 1 else 0 * _outer(value)
        return JointMean(runs, value, products)

    def merged(self, other: "JointMean") -> "JointMean":
        """The mean over both sets of runs."""
        return JointMean(*_merged(self, other, _outer))

    @property
    def covariance(self) -> Floats:
        """That of the mean itself; NaN for a single run."""
        return self.products / np.float64(self.runs * (self.runs - 1) or np.nan)


def _merged(
    first: Mean | JointMean, other: Mean | JointMean, square: Callable[[Floats], Floats]
) -> tuple[int, Floats, Floats]:
    """The runs, mean and summed deviations of both, where `square` multiplies a gap by itself."""
    runs, gap = first.runs + other.runs, other.value - first.value
    between = square(gap) * (first.runs * other.runs / runs)
    return runs, first.value + gap * (other.runs / runs), first[2] + other[2] + between


def _outer(vectors: Floats) -> Floats:
    return vectors[..., :, None] * vectors[..., None, :]
