"""The least regret that any deployable predictor could have."""

from typing import Any, NamedTuple, NoReturn, cast

import jax
import jax.numpy as jnp

from driftswarm.backend.shortcuts import if_any
from driftswarm.core.component import PyTree
from driftswarm.core.errors import StudyError
from driftswarm.core.validation import Checker
from driftswarm.predictors.conditioning import ConditioningPlayer
from driftswarm.predictors.filters.belief import Belief
from driftswarm.predictors.learner import Learner
from driftswarm.predictors.player import played_by
from driftswarm.predictors.task import Observation, Task
from driftswarm.worlds.environment import Environment
from driftswarm.worlds.laws import Gaussian
from driftswarm.worlds.population import is_exact
from driftswarm.worlds.world import Round

_HUGE_JUMP = 1e3  # times the variance of the noise


class FloorState(NamedTuple):
    """The filter's belief, and the true variances of the noise and of a jump."""

    belief: Belief
    noise: jax.Array
    jump: jax.Array


class _FloorPlayer(ConditioningPlayer):
    def at_once(self, state: FloorState, rounds: Round) -> tuple[Any, jax.Array]:
        steps = jnp.where(rounds.changed, state.jump, 0)
        belief, fits, sound = state.belief.through(steps, rounds.x, rounds.y, state.noise)
        return (state._replace(belief=belief), fits), sound


@played_by(_FloorPlayer)
class Floor(Learner, kind="floor"):
    """A Kalman filter told the true prior, noise, jump size and change points, in hindsight.

    It is the Bayes predictor given more than any deployable one knows, so none has lower expected
    regret. Its covariance P grows only at a change point, by P ← P + (variance of a jump)·I, and it
    hears of a change after that round is scored.

    It has no settings, since it reads them from the `Environment`. That must have a linear truth,
    Gaussian noise and random Gaussian jumps, and the task a linear model with squared loss.

    References:
        This bound is our addition to the paper.

    Examples:
        The true prior and noise both have variance 1, so the fit moves halfway to the target.

        >>> import driftswarm as ds
        >>> world = ds.Environment(features=1, noise=1.0, initial_scale=1.0)
        >>> floor, task = ds.Floor(), ds.Task(features=1, environment=world)
        >>> @jax.jit
        ... def after(x, y):
        ...     return floor.predict(floor.update(floor.init(jax.random.key(0), task), x, y), x)
        >>> round(float(after(jnp.ones(1), 4.0)), 3)
        2.0
    """

    @property
    def hindsight(self) -> bool:
        return True

    def check_task(self, checker: Checker, task: Task) -> None:
        world = task.environment
        if not isinstance(world, Environment):
            raise _untold()
        needs = {
            "a linear truth and model with squared loss": is_exact(world, task.model, task.loss),
            "Gaussian noise of one size": type(world.noise_law) is Gaussian
            and not world.has_uneven_noise,
            "random Gaussian jumps": world.drift.gaussian_jump_variance is not None
            and not world.drift.outdated("gaussian_jump_variance", "advance"),
        }
        for need, met in needs.items():
            fix = 'For a strong baseline, use kind = "segment", "kalman" or "optax".'
            checker.require(met, "kind", self.kind, f"is a floor only for {need}. {fix}")

    def init_for(self, key: jax.Array, task: Task) -> FloorState:
        world = cast("Environment", task.environment)
        variances = world.noise**2, world.drift.gaussian_jump_variance
        noise, jump = (jnp.asarray(each, float) for each in variances)
        return FloorState(Belief.prior(task.params, world.initial_scale**2), noise, jump)

    def init(self, params: PyTree) -> NoReturn:
        """Refuse to start from parameters alone. Use `init(key, task)`, with an `environment`.

        Args:
            params: The model's starting parameters.

        Raises:
            StudyError: Always, since parameters say nothing of the true world.
        """
        raise _untold()

    def params(self, state: FloorState) -> jax.Array:
        return state.belief.mean.total

    def reveal(self, state: FloorState, changed: jax.Array) -> FloorState:
        widened = state.belief.widened(jnp.where(changed, state.jump, 0))
        is_huge = changed & (state.jump > _HUGE_JUMP * state.noise)
        return state._replace(
            belief=if_any(is_huge, widened, Belief.jolted, state.belief, state.jump)
        )

    def update(self, state: FloorState, observation: Observation) -> FloorState:
        belief = state.belief.observed(observation.x, observation.y, state.noise)
        return state._replace(belief=belief)


def _untold() -> StudyError:
    return StudyError("Floor needs the true world, so it runs only in a simulation. Use Kalman.")
