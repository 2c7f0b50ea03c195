"""All seven claims at once."""

from concurrent.futures import ThreadPoolExecutor

from driftswarm.theory.averaging import averaging_claims
from driftswarm.theory.claims import Claim
from driftswarm.theory.swarm_map import abstract
from driftswarm.theory.theorems import theorem_1, theorem_2, theorem_3, theorem_4


def verify(seed: int = 0) -> list[Claim]:
    """Measure every claim. Most of the time goes into compiling, so two are in hand at once."""
    pool = ThreadPoolExecutor(1, "driftswarm")
    try:
        theorems = [
            pool.submit(each, seed) for each in (theorem_1, theorem_2, theorem_3, theorem_4)
        ]
        averaging = pool.submit(averaging_claims, seed)
        mapped = abstract(seed)
        return [*(theorem.result() for theorem in theorems), mapped, *averaging.result()]
    finally:
        pool.shutdown(cancel_futures=True)
