"""The suite's rivals, and the grids that they are tuned on."""

from typing import Any, NamedTuple

import numpy as np

from driftswarm.predictors.convex.ader import Ader
from driftswarm.predictors.convex.cbce import CBCE
from driftswarm.predictors.convex.coin_betting import CoinBetting
from driftswarm.predictors.convex.ogd import OGD
from driftswarm.predictors.convex.ons import ONS
from driftswarm.predictors.detectors.page_hinkley import PageHinkley
from driftswarm.predictors.filters.filter_swarm import FilterSwarm
from driftswarm.predictors.filters.kalman import Kalman
from driftswarm.predictors.filters.run_length import RunLength
from driftswarm.predictors.gradient import Optax
from driftswarm.predictors.least_squares.erm import ERM
from driftswarm.predictors.predictor import Predictor
from driftswarm.predictors.wrappers.restart import Restart

SWARM = "swarm"
_SETTINGS = 32  # the same for all, which is fair, and lets one program try them


class Entrant(NamedTuple):
    """A predictor, and the grids for paths inside it."""

    predictor: Predictor
    grids: dict[str, Any]


def _spread(start: float, stop: float, points: int = _SETTINGS) -> list[float]:
    return [float(f"{value:.2g}") for value in np.geomspace(start, stop, points)]


RIVALS = {
    "erm": Entrant(ERM(), {}),
    "forgetting": Entrant(
        ERM(), {"discount": [1, *(round(1 - g, 4) for g in _spread(0.002, 0.5, 31))]}
    ),
    "kalman": Entrant(Kalman(), {"process_variance": [0, *_spread(1e-5, 1, 31)]}),
    "run_length": Entrant(
        RunLength(), {"rate": _spread(1e-8, 0.1, 8), "noise_variance": [0.03, 0.09, 0.5, 3]}
    ),
    "restart": Entrant(
        Restart(detector=PageHinkley(min_instances=5, mode="up")),
        {"detector.threshold": _spread(0.2, 500, 8), "detector.delta": [0, 0.1, 0.5, 2.5]},
    ),
    "sgd": Entrant(Optax(), {"learning_rate": _spread(0.003, 2)}),
    "adam": Entrant(Optax(optimizer="adam"), {"learning_rate": _spread(0.003, 1)}),
    "ogd": Entrant(OGD(), {"learning_rate": _spread(0.003, 2)}),
    "ons": Entrant(ONS(), {"learning_rate": _spread(1, 300, 8), "ridge": [1, 10, 100, 1000]}),
    "ader": Entrant(
        Ader(), {"learning_rate": [0.001, 0.006, 0.03, 0.15], "meta_rate": _spread(0.01, 100, 8)}
    ),
    "cbce": Entrant(
        CBCE(), {"learning_rate": _spread(0.03, 2, 8), "loss_range": [0.01, 0.1, 1, 10]}
    ),
    "coin_betting": Entrant(CoinBetting(), {"wealth": _spread(0.1, 300)}),
    "filter_swarm": Entrant(FilterSwarm(), {}),
}
SWARM_GRIDS = {
    "swarm.mutation.scale": _spread(0.01, 2, 8),
    "swarm.mutation.decay": [0, 0.002, 0.01, 0.05],
}
BASES = ("erm", "sgd")
"""The swarm's base is the first of these that applies."""
