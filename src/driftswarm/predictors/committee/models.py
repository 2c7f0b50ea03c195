"""The members that fit the target apart from the filters: least squares, the swarm, and yours."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from driftswarm.backend.hints import materialised
from driftswarm.core.component import PyTree
from driftswarm.core.errors import StudyError
from driftswarm.core.tracing import working_numbers
from driftswarm.models.linear import Linear, Logistic
from driftswarm.models.losses import Log, Squared
from driftswarm.predictors.committee.bounds import Extremes, bounded
from driftswarm.predictors.committee.member import Brief, Said, Units
from driftswarm.predictors.gradient import Optax
from driftswarm.predictors.least_squares.forgetting import Moments
from driftswarm.predictors.predictor import Predictor
from driftswarm.predictors.swarm.adaptive import Adaptive
from driftswarm.predictors.swarm.mutation import Mutation
from driftswarm.predictors.swarm.swarm import Swarm
from driftswarm.predictors.task import Observation, Task
from driftswarm.predictors.wrappers.frozen import Frozen
from driftswarm.predictors.wrappers.standardised import Standardised

_SWARM_ON_ERRORS = Standardised(
    learner=Swarm(
        size=128,
        mutation=Mutation(rate=0.1, scale=0.01),
        controller=Adaptive(),
        learner=Frozen(learner=Optax(), rounds=0),
    )
)
_LEAST_EDGE = 1e-6


def task_for(inputs: int, has_labels: bool) -> Task:
    """What a predictor inside a committee is asked to do."""
    model, loss = (Logistic(), Log()) if has_labels else (Linear(), Squared())
    return Task(features=inputs, model=model, loss=loss, clean=True)


@dataclasses.dataclass(frozen=True)
class LeastSquares:
    """It says the `ends` of every prediction, its `forgetting_views`, and the first as `base`.

    It also says its `persistence`, the summed slope on the inputs that are `past` targets,
    and whether the input `is_new`.
    """

    has_labels: bool
    past: tuple[int, int]

    def init(self, brief: Brief) -> tuple[Moments, Extremes]:
        zeros = jnp.zeros(brief.inputs + 1)
        return Moments.empty(brief.inputs, self.has_labels), Extremes(zeros, zeros)

    def says(self, state: tuple[Moments, Extremes], heard: Said, units: Units) -> Said:
        (moments, extremes), x = state, materialised(units.inputs(heard["inputs"]))
        if self.has_labels:  # n rows cannot show that a chance is far below 1/n
            views, edge = jax.nn.sigmoid(moments.outputs(x)), 0.5 / (units.rows + 1)
            ends = jnp.array([0, 1]) + jnp.array([1, -1]) * jnp.maximum(edge, _LEAST_EDGE)
        else:
            views, ends = moments.outputs(x), extremes.ends(moments, x, heard["wait"])
        ends = materialised(units.restored(ends))
        views = materialised(bounded(units.restored(views), ends))
        persistence = jnp.sum(units.slopes(moments.slopes[0])[slice(*self.past)]).clip(0, 1)
        return {
            "ends": ends,
            "forgetting_views": views,
            "base": views[0],
            "persistence": persistence,
            "is_new": extremes.is_new(x, units.rows).astype(float),
        }

    def taught(
        self, state: tuple[Moments, Extremes], said: Said, y: jax.Array, units: Units
    ) -> tuple[Moments, Extremes]:
        x, y = materialised((units.inputs(said["inputs"]), units.target(y)))
        return state[0].including(x, y, self.has_labels), state[1].including(jnp.append(x, y))


@dataclasses.dataclass(frozen=True)
class Mutants:
    """It says `swarm`. Mutants around 0 model the base's errors, so they are offsets from it."""

    def init(self, brief: Brief) -> PyTree:
        return working_numbers(_SWARM_ON_ERRORS).init_for(brief.key, task_for(brief.inputs, False))

    def says(self, state: PyTree, heard: Said, units: Units) -> Said:
        x = units.inputs(heard["inputs"])
        move = working_numbers(_SWARM_ON_ERRORS).predicted(state, Linear(), x)
        return {"swarm": bounded(heard["base"] + units.step[-1] * move, heard["ends"])}

    def taught(self, state: PyTree, said: Said, y: jax.Array, units: Units) -> PyTree:
        error = jnp.where(jnp.isnan(said["base"]), 0, units.target(y) - units.target(said["base"]))
        seen = Observation(units.inputs(said["inputs"]), error, Linear(), Squared())
        return working_numbers(_SWARM_ON_ERRORS).learn(state, materialised(seen))


@dataclasses.dataclass(frozen=True)
class Guest:
    """A user's predictor, in standard units. It says the `view` of its name, with no bounds yet."""

    name: str
    predictor: Predictor = dataclasses.field(compare=False)
    has_labels: bool

    @property
    def _standardised(self) -> Any:
        return working_numbers(Standardised(learner=self.predictor))

    def init(self, brief: Brief) -> PyTree:
        return self._standardised.init_for(brief.key, task_for(brief.inputs, self.has_labels))

    def says(self, state: PyTree, heard: Said, units: Units) -> Said:
        model = task_for(1, self.has_labels).model
        found = self._standardised.predicted(state, model, units.inputs(heard["inputs"]))
        if jnp.ndim(found):
            raise StudyError(f"{self.name} must predict one number, not {found.shape}.")
        return {view_of(self.name): units.restored(found)}

    def taught(self, state: PyTree, said: Said, y: jax.Array, units: Units) -> PyTree:
        task = task_for(1, self.has_labels)
        seen = Observation(units.inputs(said["inputs"]), units.target(y), task.model, task.loss)
        return self._standardised.learn(state, seen)


def view_of(guest: str) -> str:
    """The name under which a guest speaks, which no other member uses."""
    return f"view of {guest}"
