"""A JAX simulator for learning under drift."""

import importlib
from typing import TYPE_CHECKING, Any

from driftswarm.core.component import choice, count, number, part
from driftswarm.core.errors import StudyError
from driftswarm.learners.erm import ERM
from driftswarm.learners.floor import Floor
from driftswarm.learners.kalman import Kalman
from driftswarm.learners.learner import Learner, Observation
from driftswarm.learners.segment import Segment
from driftswarm.learners.window import Window
from driftswarm.models.linear import Linear
from driftswarm.models.losses import Loss, Squared
from driftswarm.models.model import Model
from driftswarm.simulation.simulate import run_key, simulate
from driftswarm.simulation.simulation import Simulation
from driftswarm.simulation.trajectory import AGES, Trajectory
from driftswarm.study.files import load_study
from driftswarm.study.study import Study, replace
from driftswarm.swarm.ensemble import Ensemble, EnsembleState, Forecast
from driftswarm.swarm.swarm import Mutation, Swarm
from driftswarm.synthesis.allora import Allora
from driftswarm.synthesis.fixed_share import FixedShare
from driftswarm.synthesis.hedge import Hedge
from driftswarm.synthesis.rule import Rule
from driftswarm.synthesis.uniform import Uniform
from driftswarm.world.drift import Drift, NoDrift, PoissonDrift
from driftswarm.world.environment import Environment

if TYPE_CHECKING:
    from driftswarm.report import plot
    from driftswarm.running import run
    from driftswarm.study.comparison import compare, summary

__version__ = "0.1.0"
__all__ = [
    "AGES",
    "ERM",
    "Allora",
    "Drift",
    "Ensemble",
    "EnsembleState",
    "Environment",
    "FixedShare",
    "Floor",
    "Forecast",
    "Hedge",
    "Kalman",
    "Learner",
    "Linear",
    "Loss",
    "Model",
    "Mutation",
    "NoDrift",
    "Observation",
    "PoissonDrift",
    "Rule",
    "Segment",
    "Simulation",
    "Squared",
    "Study",
    "StudyError",
    "Swarm",
    "Trajectory",
    "Uniform",
    "Window",
    "choice",
    "compare",
    "count",
    "load_study",
    "number",
    "part",
    "plot",
    "replace",
    "run",
    "run_key",
    "simulate",
    "summary",
]

# These need pandas, xarray or matplotlib, which a user of the pure JAX parts should not wait for.
_LAZY = {"compare": "study.comparison", "summary": "study.comparison", "run": "running"}


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("driftswarm.report.plot")
    if name in _LAZY:
        return getattr(importlib.import_module(f"driftswarm.{_LAZY[name]}"), name)
    raise AttributeError(f"module 'driftswarm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
