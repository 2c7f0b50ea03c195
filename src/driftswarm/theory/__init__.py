"""The theory: closed forms, online-to-batch averaging, and checks of one against the other."""

from driftswarm.theory.averaging import averaging_claims
from driftswarm.theory.claims import Check, Claim
from driftswarm.theory.closed_forms import (
    batch_bound,
    best_member_gap,
    drift_variance,
    erm_excess,
    erm_excess_under_drift,
    frozen_excess,
    jump_gap,
    mutant_excess,
)
from driftswarm.theory.swarm_map import abstract, map_swarm
from driftswarm.theory.theorems import theorem_1, theorem_2, theorem_3, theorem_4
from driftswarm.theory.verification import verify

__all__ = [
    "Check",
    "Claim",
    "abstract",
    "averaging_claims",
    "batch_bound",
    "best_member_gap",
    "drift_variance",
    "erm_excess",
    "erm_excess_under_drift",
    "frozen_excess",
    "jump_gap",
    "map_swarm",
    "mutant_excess",
    "theorem_1",
    "theorem_2",
    "theorem_3",
    "theorem_4",
    "verify",
]
