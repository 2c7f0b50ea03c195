"""The pure predictor that `replay` plays, and that a forecaster holds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.solvers import MOST_SIDE_BY_SIDE
from driftswarm.core.component import PyTree, Scalar, choice, count, named_parts, number
from driftswarm.core.errors import bad_value
from driftswarm.core.tracing import compiled_if_eager, nan_unless, only_if
from driftswarm.core.validation import Checker, validate
from driftswarm.predictors.committee.advice import Advice
from driftswarm.predictors.committee.blending import SWARMS, Combination, Family, Last
from driftswarm.predictors.committee.filters import VIEWS, Filters
from driftswarm.predictors.committee.inputs import MEMORIES, Inputs
from driftswarm.predictors.committee.interval import Interval
from driftswarm.predictors.committee.member import Brief, Member, Said, Stage
from driftswarm.predictors.committee.models import Guest, LeastSquares, Mutants, task_for, view_of
from driftswarm.predictors.least_squares.forgetting import DISCOUNTS
from driftswarm.predictors.predictor import Predictor
from driftswarm.predictors.task import Task

MOST_COLUMNS = 512
INTERVAL = ("auto_low", "auto_high")
NAMES_IN_USE = (
    *("base", "last", "forgetting", "kalman", "forecast", *SWARMS, "auto", *INTERVAL),
    *("row", "time", "series", "target", "scored", "verdict", "use", "coverage"),
    *("without_swarms", "jumps", "learned", "is_whole", "ordinal"),
)


class CommitteeState(NamedTuple):
    """What each stage has learned, the latest target, and how many rows ago that was."""

    stages: tuple[PyTree, ...]
    last: jax.Array
    wait: jax.Array


class Committee(Predictor):
    """All the predictors of `replay` as one, which predicts their combination, `auto`.

    It is pure, so it can be jitted, scanned, and vmapped over series. It needs no tuning, and takes
    columns in any units. It remembers the latest target itself, and has no derivative that means
    anything. A `Forecaster` holds one as its `predictor`, and plays it in float64.

    An input `x` holds the features, then a code for each categorical column, and then the present
    forecasts. A code is a whole number from 0 to 1,023, and a missing forecast is NaN. A row that
    lacks a feature is predicted as NaN. It teaches nothing, and nor does one that lacks its target.
    Before the first target `predictions` gives NaN, and `predict` gives 0, or even odds.

    Attributes:
        categories: How many columns of `x` are codes.
        forecasts: How many columns of `x` are forecasts.
        lags: By default the models also see the latest target, and at 0 they do not. A larger
            number says that the last so many features are past targets, which you supply.
        classes: Whether the target is 0 or 1. Every prediction is then the chance of a 1.
        level: The share of targets that the interval should cover. Classes have no interval.
        predictors: Your own, by name. Each sees the models' inputs in standard units.

    Examples:
        >>> import driftswarm as ds
        >>> committee = ds.Committee()
        >>> x = jax.random.normal(jax.random.key(0), (200, 1))
        >>> state = committee.init(jax.random.key(0), ds.Task(features=1))
        >>> step = lambda state, row: (committee.update(state, *row), None)
        >>> state, _ = jax.lax.scan(step, state, (x, 2 * x[:, 0] + 5))
        >>> round(float(committee.predict(state, jnp.ones(1))), 1)
        7.0
    """

    categories: int = count(0, at_least=0, at_most=MOST_COLUMNS)
    forecasts: int = count(0, at_least=0, at_most=MOST_COLUMNS)
    lags: int | None = count(None, at_least=0, at_most=MOST_COLUMNS)
    classes: bool = choice(False, True)
    level: Scalar = number(0.9, above=0, below=1)
    predictors: dict[str, Predictor] = named_parts(Predictor)

    def init(self, key: jax.Array, task: Task) -> CommitteeState:
        in_range = validate(self)
        self.check_task(Checker(), task)
        brief = brief_of(self, key, task.features or 0)
        stages = tuple(stage.init(brief) for stage in stages_of(self, task.features or 0))
        return nan_unless(
            in_range, CommitteeState(stages, jnp.full((), jnp.nan, float), jnp.ones(()))
        )

    def predict(self, state: CommitteeState, x: jax.Array) -> jax.Array:
        return jnp.where(
            jnp.isnan(state.last), 0.5 * self.classes, self.predictions(state, x)["auto"]
        )

    def predictions(self, state: CommitteeState, x: jax.Array) -> dict[str, jax.Array]:
        """Give every predictor's forecast for one input, and the ends of the interval.

        Args:
            state: The state from `init` or the latest `update`.
            x: One input.

        Returns:
            One number for each predictor, by name; and unless the target is a class, `auto_low`
            and `auto_high`.

        Raises:
            StudyError: `x` is not one input of the length that the state was made for.
        """
        said = _said(self, state, self._checked(state, x))
        is_whole = jnp.isfinite(said["inputs"]).all()
        return {
            name: jnp.where(is_whole, each, jnp.nan) for name, each in shown(self, said).items()
        }

    def update(self, state: CommitteeState, x: jax.Array, y: jax.Array) -> CommitteeState:
        return _updated(self, state, self._checked(state, x), jnp.asarray(y, float).reshape(()))

    @property
    def continuous(self) -> bool:
        return False

    def check_task(self, checker: Checker, task: Task) -> None:
        least = self.categories + self.forecasts + (self.lags or 0)
        problem = f"must count all of x, which has {least} codes, forecasts and lags."
        has_room = task.features is not None and task.features >= least
        checker.require(has_room, "task.features", task.features, problem)
        problem = "predicts one number. Play one committee for each output."
        checker.require(not task.model.output_shape, "kind", "Committee", problem)
        problem = "does not suit a model of probabilities. Set it to True."
        checker.require(
            self.classes or not task.model.gives_probabilities, "classes", False, problem
        )
        inner = task_for(_inputs(self, task.features or 0) + 1, self.classes)
        for name, each in self.predictors.items():
            problem = "is a name in use. Choose another."
            checker.require(name not in NAMES_IN_USE, "predictors", name, problem)
            problem = "uses hindsight, which real data cannot give."
            checker.require(not each.hindsight, "predictors", name, problem)
            each.check_task(checker.at(f"predictors.{name}"), inner)

    def _checked(self, state: CommitteeState, x: jax.Array) -> jax.Array:
        x, inputs = jnp.asarray(x, float), state.stages[0][0].origin.shape[-1] - 1
        if x.ndim != 1 or state.last.ndim or _inputs(self, len(x)) != inputs:
            fix = "Give one input and one state, or use jax.vmap."
            raise bad_value("x.shape", x.shape, f"does not fit this committee's state. {fix}")
        return x


def features_of(committee: Committee, columns: int) -> int:
    """How many of an input's `columns` are plain numbers."""
    return columns - committee.categories - committee.forecasts


def _inputs(committee: Committee, columns: int) -> int:
    added = (len(MEMORIES) - 1) * committee.categories + (committee.lags is None)
    return max(columns - committee.forecasts + added, 1)


def brief_of(committee: Committee, key: jax.Array | None, columns: int) -> Brief:
    """What its members are told, if an input has so many `columns`."""
    inputs = _inputs(committee, columns)
    return Brief(key, inputs, committee.categories, committee.forecasts, committee.level)


def stages_of(committee: Committee, columns: int) -> tuple[Stage, ...]:
    """The filters, which cost as much as all the rest; least squares; yours; and the others."""
    labels, guests, lags = committee.classes, tuple(sorted(committee.predictors)), committee.lags
    features = features_of(committee, columns)
    fits = LeastSquares(labels, (features - (lags or 0), features + (lags is None)))
    advised = ("forecast", "corrected") if committee.forecasts else ()
    plain = ("base", "repeat", "forgetting", "kalman", *advised)
    others: list[Member] = [
        Mutants(),
        Last(labels),
        Family("forgetting", ("forgetting_views",), len(DISCOUNTS)),
        Family("kalman", ("kalman_views",), VIEWS),
        Family("filter_swarm", ("swarm_views", "kalman_views"), 2 * VIEWS),
        *([Advice()] if advised else []),
        Combination("without_swarms", plain, guests),
        Combination("auto", (*plain, *SWARMS), guests),
        *([] if labels else [Interval()]),
    ]
    return (
        Stage((Inputs(lags is None, labels), Filters(labels)), labels),
        Stage((fits,), labels, _inputs(committee, columns) > MOST_SIDE_BY_SIDE),
        *(Stage((Guest(n, committee.predictors[n], labels),), labels, True) for n in guests),
        Stage(tuple(others), labels),
    )


def shown(committee: Committee, said: Mapping[str, Any], arrays: Any = jnp) -> dict[str, Any]:
    """What users see of all that was `said` of one row, or of many with the rows last."""
    (low, high), found = said["ends"], {"base": said["base"], "last": said["repeat"]}
    found |= {name: said[name] for name in ("forgetting", "kalman", "forecast") if name in said}
    for name in committee.predictors:
        view = said[view_of(name)]
        found[name] = arrays.where(arrays.isfinite(view), view.clip(low, high), arrays.nan)
    found |= {name: said[name] for name in (*SWARMS, "auto")}
    # Until a row has been learned from, the latest target is all that there is to go by.
    found = {name: arrays.where(arrays.isnan(low), said["repeat"], found[name]) for name in found}
    if committee.forecasts:  # a single one as it was given, with no bounds
        found["forecast"] = said["forecasts"][0] if committee.forecasts == 1 else said["forecast"]
    return found | {name: said[name] for name in INTERVAL if name in said}


@compiled_if_eager
def _said(committee: Committee, state: CommitteeState, x: jax.Array) -> Said:
    features = features_of(committee, len(x))
    parts = jnp.split(x, [features, features + committee.categories])
    said = dict(zip(("x", "categories", "forecasts"), parts, strict=True))
    said |= {"last": state.last, "wait": state.wait}
    with jax.default_matmul_precision("highest"):
        for stage, own in zip(stages_of(committee, len(x)), state.stages, strict=True):
            said |= stage.says(own, said)
    return said


@compiled_if_eager
def _updated(
    committee: Committee, state: CommitteeState, x: jax.Array, y: jax.Array
) -> CommitteeState:
    said, stages = _said(committee, state, x), stages_of(committee, len(x))

    def taught(states: tuple[PyTree, ...]) -> tuple[PyTree, ...]:
        return tuple(stage.taught(own, said, y) for stage, own in zip(stages, states, strict=True))

    is_known = jnp.isfinite(y) & jnp.isfinite(said["x"]).all()
    with jax.default_matmul_precision("highest"):
        later = only_if(is_known & jnp.isfinite(said["inputs"]).all(), taught, state.stages)
    wait = jnp.where(is_known, 1, state.wait + 1)
    return CommitteeState(later, jnp.where(is_known, y, state.last), wait)
