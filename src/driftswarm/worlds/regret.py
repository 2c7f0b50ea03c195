"""The two kinds of regret."""

import abc
from typing import Any

import jax
import jax.numpy as jnp

from driftswarm.core.component import Component, static
from driftswarm.core.validation import Checker, is_numbers
from driftswarm.models.losses import Loss
from driftswarm.models.model import Model
from driftswarm.worlds.environment import Environment
from driftswarm.worlds.population import population_risk
from driftswarm.worlds.quadrature import check_integrable
from driftswarm.worlds.risk import ObservedLoss, Risk
from driftswarm.worlds.world import World


class Regret(Component, abc.ABC):
    """The protocol of a kind of regret, which says what each round adds to a predictor's score.

    Give one to a simulation as its `regret`. The two kinds are `DynamicRegret`, which compares
    with each round's true function, and `StaticRegret`, which compares with one fixed predictor.

    Examples:
        >>> import driftswarm as ds
        >>> simulation = ds.replace(ds.Simulation(), {"regret": "static"})
        >>> simulation.regret, isinstance(simulation.regret, ds.Regret)
        (StaticRegret(comparator=None), True)
    """

    @abc.abstractmethod
    def risk(self, world: World, model: Model, loss: Loss, key: jax.Array, of_fits: bool) -> Risk:
        """Set up the scoring of one run.

        Args:
            world: The simulation's environment.
            model: The model that predictors fit.
            loss: The simulation's loss.
            key: The run's JAX key.
            of_fits: Whether the predictors to be scored have parameters of the model. If not, they
                can be scored only through their predictions.

        Returns:
            A `driftswarm.worlds.risk.Risk`, which gives a predictor's excess in each round.
        """

    @abc.abstractmethod
    def check_against(self, checker: Checker, world: World, model: Model, loss: Loss) -> None:
        """Refuse a simulation that cannot be scored in this way.

        Args:
            checker: Call its `require(condition, name, value, problem)` for each demand.
            world: The simulation's environment.
            model: The model that predictors fit.
            loss: The simulation's loss.
        """


class DynamicRegret(Regret, kind="dynamic"):
    """Regret as population risk, above that of each round's true function.

    This is the default. In an `Environment`, each round adds the predictor's expected loss minus
    the true function's. For a linear truth and model with squared loss, that is exactly::

        (θ − β)ᵀ Σ (θ − β)

    Under any other loss it is a function of that number. For other models it is estimated, without
    bias, on the environment's evaluation inputs. In any other `World`, a round adds the observed
    loss above that of its `ideal` prediction, or the loss itself if it has none.

    References:
        J. M. D. Kruijssen, "Flawed in Nature, Perfect through Evolution", arXiv 2609.00129.
        Comparing with the true function is ours. The paper compares with the best in the class,
        so ours also counts approximation error.

    Examples:
        A learner starts from θ = 0, so against β = (1, 2) its first round costs 1² + 2²:

        >>> import jax
        >>> import driftswarm as ds
        >>> world = ds.Environment(features=2, drift=ds.ScheduledDrift(path=[[1.0, 2.0]]))
        >>> simulation = ds.Simulation(
        ...     environment=world, learner=ds.Optax(), swarm=None, regret=ds.DynamicRegret()
        ... )
        >>> ds.simulate(simulation, jax.random.key(0), steps=1).regret["base"].tolist()
        [5.0]
    """

    def risk(self, world: World, model: Model, loss: Loss, key: jax.Array, of_fits: bool) -> Risk:
        if isinstance(world, Environment):
            return population_risk(world, model, loss, key, of_fits)
        return ObservedLoss(model=model, loss=loss, comparator=lambda now: now.ideal)

    def check_against(self, checker: Checker, world: World, model: Model, loss: Loss) -> None:
        if isinstance(world, Environment):
            check_integrable(checker, world, loss)


class StaticRegret(Regret, kind="static"):
    """Regret as observed loss, above that of one fixed predictor.

    A learner can beat the fixed predictor u, so this regret can be negative::

        regret = Σ loss(prediction, y) − loss(u(x), y)

    Attributes:
        comparator: The parameters of u, for the simulation's model, as a flat list. By default u
            is the true function of the first round, which only an `Environment` has.

    Examples:
        The comparator always loses 1, while the learner loses 1, 0 and 0:

        >>> import jax
        >>> import driftswarm as ds
        >>> simulation = ds.Simulation(
        ...     environment=ds.Recorded(x=[[1.0]] * 3, y=[1.0] * 3),
        ...     learner=ds.Optax(learning_rate=0.5),
        ...     swarm=None,
        ...     regret=ds.StaticRegret(comparator=[0.0]),
        ... )
        >>> ds.simulate(simulation, jax.random.key(0), steps=3).regret["base"].tolist()
        [0.0, -1.0, -2.0]
    """

    comparator: Any = static()

    def risk(self, world: World, model: Model, loss: Loss, key: jax.Array, of_fits: bool) -> Risk:
        if self.comparator is None and isinstance(world, Environment):
            rival, fixed = world.model, world.first_round(key).truth
        else:
            rival, fixed = model, jnp.asarray(self.comparator, float)
        return ObservedLoss(
            model=model, loss=loss, comparator=lambda now: rival.apply_flat(fixed, now.x)
        )

    def check_against(self, checker: Checker, world: World, model: Model, loss: Loss) -> None:
        given, count = self.comparator, model.parameter_count(world.features)
        fits = is_numbers(given, 1) and len(given) == count
        fix = f"Use a list of {count} finite numbers, one for each of the model's parameters."
        is_known = fits or (given is None and isinstance(world, Environment))
        checker.require(is_known, "regret.comparator", given, f"does not fit the model. {fix}")
