"""Finding steps in a user's own code, across which a derivative along one run is blind."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from driftswarm.core.component import Component, is_built_in, parts_of
from driftswarm.core.derivatives import has_steps
from driftswarm.models.losses import Loss
from driftswarm.models.model import Model
from driftswarm.predictors.gradient import Optax
from driftswarm.predictors.predictor import Predictor
from driftswarm.predictors.rules.rule import Rule
from driftswarm.predictors.swarm.controller import Controller
from driftswarm.predictors.task import Observation
from driftswarm.simulation.simulation import Simulation
from driftswarm.worlds.drift import Drift
from driftswarm.worlds.environment import Environment
from driftswarm.worlds.laws import Law
from driftswarm.worlds.world import World


def steps_in_users_code(simulation: Simulation) -> bool:
    """Whether code from outside compares, rounds or takes the sign of a real number."""
    foreign_task = _is_foreign(simulation.model) or _is_foreign(simulation.loss)
    return any(
        isinstance(part, Controller) or has_steps(functools.partial(_one_round, part, simulation))
        for _, part in parts_of(simulation)
        if _is_foreign(part) or (foreign_task and isinstance(part, Optax))
    )


def _is_foreign(part: Component) -> bool:
    held = (getattr(part, name, None) for name in ("function", "optimizer", "schedule"))
    return not is_built_in(type(part)) or any(
        callable(each) or hasattr(each, "init") for each in held
    )


def _one_round(part: Component, simulation: Simulation) -> Any:
    """What `part` computes in a round."""
    world, key = simulation.environment, jax.random.key(0)
    y = jnp.zeros(world.output_shape)
    seen = Observation(jnp.zeros(world.features), y, simulation.model, simulation.loss)
    match part:
        case Predictor():
            state = part.init_for(key, simulation.task(simulation.model.init(key, world.features)))
            return part.predicted(part.learn(state, seen), seen.model, seen.x)
        case World():
            return part.first_round(key)
        case Rule():
            return part.weights(part.update(part.init(2), jnp.stack([y, y]), seen.loss_of))
        case Model():
            return part.apply(part.init(key, world.features), seen.x)
        case Loss():
            return jax.value_and_grad(lambda guess: part(guess, y).sum())(y)
        case Drift() if isinstance(world, Environment):
            size = next((c.size for c in world.conditions if c.drift is part), None)
            state, truth = part.init_for(key, jnp.zeros(size or world.parameter_count))
            return part.advance(state, key, jnp.zeros(1, jnp.int32), truth)
        case Law() if jax.tree.leaves(part):
            return part.sample((jnp.zeros(1, jnp.uint32), jnp.zeros(1, jnp.uint32)))
    return None
