"""Exact values of the claims.

All but `batch_bound` assume the linear model, squared loss, uncorrelated inputs, jumps of zero mean
and finite variance, and no decay.
"""

from typing import Any

import numpy as np
from scipy import stats

from driftswarm.core.errors import StudyError, bad_value

_NODES = 96


def erm_excess(noise: float, features: int, seen: Any) -> Any:
    """The mean excess risk of least squares on `seen` points, with no ridge and no drift."""
    if np.any(np.asarray(seen) <= features + 1):
        raise bad_value("seen", seen, f"gives no finite mean. Use more than {features + 1} points.")
    return noise**2 * features / (seen - features - 1)


def mutant_excess(rate: float, scale: float, rounds: Any) -> Any:
    """What a mutant adds to its base's excess risk after `rounds`, on average: μσ²t."""
    return rate * scale**2 * rounds


def jump_gap(jump_scale: float, features: int) -> float:
    """ρ = E‖δ‖², the least mean excess risk that a deployable predictor has at a change point."""
    return features * jump_scale**2


def drift_variance(rate: float, jump_scale: float, features: int) -> float:
    """V = λρ, the least slope of any deployable predictor's regret."""
    return rate * jump_gap(jump_scale, features)


def frozen_excess(variance: float, rounds: Any) -> Any:
    """V·t, for a model fixed at the first truth. Exact under Poisson drift."""
    return variance * rounds


def erm_excess_under_drift(variance: float, rounds: Any) -> Any:
    """V·t/3, which all-history least squares tends to."""
    return variance * rounds / 3


def best_member_gap(
    size: int, features: int, jump_scale: float, mutation_scale: float, rounds: int
) -> float:
    """ρ_N: the best member's mean excess risk at a change point in round `rounds`.

    The base equals the truth before the jump, every coefficient of the `size` mutants mutates in
    every round, and the laws are Gaussian. A mutant's risk is then a noncentral χ² given the jump.
    """
    for name, value in {"size": size, "features": features - 1, "rounds": rounds}.items():
        if value < 0:
            raise StudyError(f"{name} is too small. Use size ≥ 0, features ≥ 1 and rounds ≥ 0.")
    spread = rounds * mutation_scale**2
    if not (size and spread):
        return jump_gap(jump_scale, features)
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    nodes, weights = (nodes + 1) / 2, weights / 2
    # The integrals run over distances, in which both integrands are smooth.
    reach = stats.chi.isf(1e-12, features)
    density = reach * weights * stats.chi.pdf(reach * nodes, features)
    jump = jump_scale * reach * nodes[:, None]
    # Every mutant misses by at least about this much, so only the rest needs integrating.
    surely = np.maximum(jump - reach * np.sqrt(spread), 0)
    miss = surely + (jump - surely) * nodes[None]
    all_miss = stats.ncx2.sf(miss**2 / spread, features, jump**2 / spread) ** size
    gaps = surely[:, 0] ** 2 + (2 * miss * all_miss * (jump - surely)) @ weights
    return float(density @ gaps)


def batch_bound(comparator_risk: Any, regret: Any, steps: int) -> Any:
    """R(u) + regret/T, which bounds the averaged predictor's risk, as means over runs."""
    return comparator_risk + regret / steps
