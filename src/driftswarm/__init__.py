"""A JAX simulator for learning under drift."""

import importlib
from typing import TYPE_CHECKING, Any

from driftswarm.core.component import choice, count, number, part, static
from driftswarm.core.errors import StudyError
from driftswarm.models.custom import CustomModel
from driftswarm.models.linear import Linear, Logistic
from driftswarm.models.losses import Absolute, CrossEntropy, CustomLoss, Huber, Log, Loss, Squared
from driftswarm.models.mlp import MLP
from driftswarm.models.model import Model
from driftswarm.models.several import LinearMap, Softmax
from driftswarm.predictors.committee.committee import Committee
from driftswarm.predictors.convex.ader import Ader
from driftswarm.predictors.convex.cbce import CBCE
from driftswarm.predictors.convex.coin_betting import CoinBetting
from driftswarm.predictors.convex.ogd import OGD
from driftswarm.predictors.convex.ons import ONS
from driftswarm.predictors.detectors.adwin import ADWIN
from driftswarm.predictors.detectors.detector import Detector
from driftswarm.predictors.detectors.page_hinkley import PageHinkley
from driftswarm.predictors.filters.filter_swarm import FilterSwarm
from driftswarm.predictors.filters.floor import Floor
from driftswarm.predictors.filters.kalman import Kalman
from driftswarm.predictors.filters.run_length import RunLength
from driftswarm.predictors.gradient import Optax
from driftswarm.predictors.learner import Learner
from driftswarm.predictors.least_squares.erm import ERM
from driftswarm.predictors.least_squares.segment import Segment
from driftswarm.predictors.least_squares.window import Window
from driftswarm.predictors.predictor import Predictor
from driftswarm.predictors.rules.adahedge import AdaHedge
from driftswarm.predictors.rules.adanormalhedge import AdaNormalHedge
from driftswarm.predictors.rules.allora import Allora
from driftswarm.predictors.rules.auto import Auto
from driftswarm.predictors.rules.boa import BOA
from driftswarm.predictors.rules.fixed_share import FixedShare
from driftswarm.predictors.rules.hedge import Hedge
from driftswarm.predictors.rules.leader import Leader
from driftswarm.predictors.rules.ml_poly import MLPoly
from driftswarm.predictors.rules.rule import Rule
from driftswarm.predictors.rules.sleeping import Sleeping
from driftswarm.predictors.rules.uniform import Uniform
from driftswarm.predictors.screening import skip_bad_rows
from driftswarm.predictors.swarm.adaptive import Adaptive
from driftswarm.predictors.swarm.controller import Controller, Feedback, NoController
from driftswarm.predictors.swarm.ensemble import Ensemble, Forecast
from driftswarm.predictors.swarm.mutation import Mutation
from driftswarm.predictors.swarm.selection import NoSelection, Resample, Selection
from driftswarm.predictors.swarm.state import EnsembleState
from driftswarm.predictors.swarm.stored import restore_state
from driftswarm.predictors.swarm.swarm import Swarm
from driftswarm.predictors.task import Observation, Task
from driftswarm.predictors.wrappers.bank import Bank
from driftswarm.predictors.wrappers.delayed import Delayed
from driftswarm.predictors.wrappers.frozen import Frozen
from driftswarm.predictors.wrappers.hybrid import Hybrid
from driftswarm.predictors.wrappers.restart import Restart
from driftswarm.predictors.wrappers.standardised import Standardised
from driftswarm.predictors.wrappers.wrapper import Wrapped, Wrapper
from driftswarm.simulation.conformance import ConformanceError, check
from driftswarm.simulation.expectation import expectation
from driftswarm.simulation.simulate import run_key, simulate
from driftswarm.simulation.simulation import Simulation
from driftswarm.simulation.trajectory import AGES, Trajectory
from driftswarm.simulation.tune import Tuned, tune
from driftswarm.streams.recorded_file import RecordedFile
from driftswarm.study.execution.compilation_cache import cache_compiled_code
from driftswarm.study.files import load_study
from driftswarm.study.study import Study, replace
from driftswarm.worlds.drift import Drift, NoDrift, PoissonDrift, RenewalDrift
from driftswarm.worlds.environment import Environment
from driftswarm.worlds.gradual import GradualDrift
from driftswarm.worlds.laws import Gaussian, Laplace, Law, StudentT, UniformLaw
from driftswarm.worlds.recorded import Recorded
from driftswarm.worlds.recurring import RecurringDrift
from driftswarm.worlds.regret import DynamicRegret, IntervalRegret, Regret, StaticRegret
from driftswarm.worlds.rotation import RotatingDrift
from driftswarm.worlds.schedule import ScheduledDrift
from driftswarm.worlds.scores import Accuracy, Calibration, Coverage, LogScore, MeanLoss, Score
from driftswarm.worlds.world import Round, World

if TYPE_CHECKING:
    from driftswarm import suite, theory
    from driftswarm.forecasting.forecaster import Forecaster, load_forecaster
    from driftswarm.judging.result import Replay
    from driftswarm.replaying import replay
    from driftswarm.report import plot
    from driftswarm.report.latex import latex
    from driftswarm.running import dry_run, run
    from driftswarm.study.results.comparison import compare, summary
    from driftswarm.study.results.exponents import exponent
    from driftswarm.theory.batch import BatchPredictor, batch_report, online_to_batch

__version__ = "0.2.0"
__all__ = [
    "ADWIN",
    "AGES",
    "BOA",
    "CBCE",
    "ERM",
    "MLP",
    "OGD",
    "ONS",
    "Absolute",
    "Accuracy",
    "AdaHedge",
    "AdaNormalHedge",
    "Adaptive",
    "Ader",
    "Allora",
    "Auto",
    "Bank",
    "BatchPredictor",
    "Calibration",
    "CoinBetting",
    "Committee",
    "ConformanceError",
    "Controller",
    "Coverage",
    "CrossEntropy",
    "CustomLoss",
    "CustomModel",
    "Delayed",
    "Detector",
    "Drift",
    "DynamicRegret",
    "Ensemble",
    "EnsembleState",
    "Environment",
    "Feedback",
    "FilterSwarm",
    "FixedShare",
    "Floor",
    "Forecast",
    "Forecaster",
    "Frozen",
    "Gaussian",
    "GradualDrift",
    "Hedge",
    "Huber",
    "Hybrid",
    "IntervalRegret",
    "Kalman",
    "Laplace",
    "Law",
    "Leader",
    "Learner",
    "Linear",
    "LinearMap",
    "Log",
    "LogScore",
    "Logistic",
    "Loss",
    "MLPoly",
    "MeanLoss",
    "Model",
    "Mutation",
    "NoController",
    "NoDrift",
    "NoSelection",
    "Observation",
    "Optax",
    "PageHinkley",
    "PoissonDrift",
    "Predictor",
    "Recorded",
    "RecordedFile",
    "RecurringDrift",
    "Regret",
    "RenewalDrift",
    "Replay",
    "Resample",
    "Restart",
    "RotatingDrift",
    "Round",
    "Rule",
    "RunLength",
    "ScheduledDrift",
    "Score",
    "Segment",
    "Selection",
    "Simulation",
    "Sleeping",
    "Softmax",
    "Squared",
    "Standardised",
    "StaticRegret",
    "StudentT",
    "Study",
    "StudyError",
    "Swarm",
    "Task",
    "Trajectory",
    "Tuned",
    "Uniform",
    "UniformLaw",
    "Window",
    "World",
    "Wrapped",
    "Wrapper",
    "batch_report",
    "cache_compiled_code",
    "check",
    "choice",
    "compare",
    "count",
    "dry_run",
    "expectation",
    "exponent",
    "latex",
    "load_forecaster",
    "load_study",
    "number",
    "online_to_batch",
    "part",
    "plot",
    "replace",
    "replay",
    "restore_state",
    "run",
    "run_key",
    "simulate",
    "skip_bad_rows",
    "static",
    "suite",
    "summary",
    "theory",
    "tune",
]

# These need pandas, xarray or matplotlib, which a user of the pure JAX parts should not wait for.
_LAZY = {
    "compare": "study.results.comparison",
    "summary": "study.results.comparison",
    "exponent": "study.results.exponents",
    "latex": "report.latex",
    "replay": "replaying",
    "Replay": "judging.result",
    **dict.fromkeys(("Forecaster", "load_forecaster"), "forecasting.forecaster"),
    "run": "running",
    "dry_run": "running",
    **dict.fromkeys(("BatchPredictor", "batch_report", "online_to_batch"), "theory.batch"),
}
_LAZY_MODULES = {"plot": "report.plot", "suite": "suite", "theory": "theory"}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"driftswarm.{_LAZY_MODULES[name]}")
    if name in _LAZY:
        return getattr(importlib.import_module(f"driftswarm.{_LAZY[name]}"), name)
    raise AttributeError(f"module 'driftswarm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
