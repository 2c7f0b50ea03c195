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
_SETTINGS = 12  # the same for all, which is fair, and lets one program try them


class Entrant(NamedTuple):
    """A predictor, and the grids for paths inside it."""

    predictor: Predictor
    grids: dict[str, Any]


def _spread(start: float, stop: float, points: int = _SETTINGS) -> list[float]:
    return [float(f"{value:.2g}") for value in np.geomspace(start, stop, points)]


RIVALS = {
    "erm": Entrant(ERM(), {}),
    "forgetting": Entrant(ERM(), {"discount": [1, *(1 - gap for gap in _spread(0.005, 0.4, 11))]}),
    "kalman": Entrant(Kalman(), {"process_variance": [0, *_spread(1e-5, 0.3, 11)]}),
    "run_length": Entrant(
        RunLength(), {"rate": _spread(1e-4, 0.1, 4), "noise_variance": [0.09, 0.3, 1]}
    ),
    "restart": Entrant(
        Restart(detector=PageHinkley(min_instances=5, mode="up")),
        {"detector.threshold": _spread(1, 100, 6), "detector.delta": [0.05, 0.5]},
    ),
    "sgd": Entrant(Optax(), {"learning_rate": _spread(0.004, 1)}),
    "adam": Entrant(Optax(optimizer="adam"), {"learning_rate": _spread(0.004, 0.5)}),
    "ogd": Entrant(OGD(anneal=True), {"learning_rate": _spread(0.05, 10)}),
    "ons": Entrant(ONS(), {"learning_rate": _spread(1, 100, 6), "ridge": [3, 100]}),
    "ader": Entrant(
        Ader(), {"learning_rate": [0.001, 0.005, 0.025], "meta_rate": _spread(0.01, 10, 4)}
    ),
    "cbce": Entrant(CBCE(), {"learning_rate": _spread(0.03, 3, 6), "loss_range": [0.1, 1]}),
    "coin_betting": Entrant(CoinBetting(), {}),
    "filter_swarm": Entrant(FilterSwarm(), {}),
}
SWARM_GRIDS = {"swarm.mutation.scale": _spread(0.003, 1, 6), "swarm.mutation.decay": [0, 0.02]}
BASES = ("erm", "sgd")
"""The swarm's base is the first of these that applies."""
