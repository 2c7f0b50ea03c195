"""The kinds of regret."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.sequences import captured, running_sums
from driftswarm.core.component import Component, PyTree, count, static
from driftswarm.core.sums import RunningSum
from driftswarm.core.validation import Checker, is_numbers
from driftswarm.models.linear import Linear
from driftswarm.models.losses import Loss, Squared
from driftswarm.models.model import Model
from driftswarm.worlds.environment import Environment
from driftswarm.worlds.hindsight import (
    WholeRun,
    best_parameters,
    can_be_found,
    least_squares_by_interval,
)
from driftswarm.worlds.population import population_risk
from driftswarm.worlds.quadrature import check_integrable
from driftswarm.worlds.risk import ObservedLoss, Risk
from driftswarm.worlds.world import Round, World

FIRST_TRUTH = "first_truth"
_MOST_FEATURES = 128


class Regret(Component, abc.ABC):
    """The protocol of a kind of regret, which says what each round adds to a predictor's score.

    Give one to a simulation as its `regret`. `DynamicRegret` compares with each round's true
    function, `StaticRegret` with one fixed predictor, and `IntervalRegret` with the best one for
    each interval.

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

    def start(self, run: WholeRun, predictors: int) -> PyTree:
        """Work out whatever takes hindsight, before a run is played.

        Args:
            run: The run's world, model, loss, key and number of steps.
            predictors: How many lines the results have.

        Returns:
            The state that `settled` takes. By default it is None.
        """
        return None

    def settled(
        self, state: PyTree, run: WholeRun, rounds: Round, times: jax.Array, excess: jax.Array
    ) -> tuple[PyTree, jax.Array]:
        """Turn the risk's scores for some rounds into what they add to regret.

        Args:
            state: What `start` or the previous call returned.
            run: As for `start`.
            rounds: The rounds, with a row for each.
            times: Their numbers, from 0.
            excess: The scores, as (round, predictor).

        Returns:
            The next state, and what each round adds. By default that is its score.
        """
        return state, excess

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

    The same u serves for the whole run. A learner can beat it, so this regret can be negative::

        regret = Σ loss(prediction, y) − loss(u(x), y)

    Attributes:
        comparator: The parameters of u, for the simulation's model, as a flat list; or
            "first_truth", for the true function of an `Environment`'s first round. By default u is
            the best in hindsight. That is found for a linear model under an unclipped squared or
            Huber loss, and a logistic or softmax one under its log loss, with up to 1,024
            parameters. Elsewhere the default is "first_truth".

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

    def is_hindsight(self, world: World, model: Model, loss: Loss) -> bool:
        """Say whether u is the best fixed parameters in hindsight.

        Args:
            world: The simulation's environment.
            model: The model that predictors fit.
            loss: The simulation's loss.

        Returns:
            True if no comparator is given, and those parameters can be found.
        """
        return self.comparator is None and can_be_found(model, loss, world.features)

    def risk(self, world: World, model: Model, loss: Loss, key: jax.Array, of_fits: bool) -> Risk:
        if self.is_hindsight(world, model, loss):
            return _plain_loss(model, loss)
        if self.comparator in (None, FIRST_TRUTH) and isinstance(world, Environment):
            return _against(model, loss, world.model, world.first_round(key).truth)
        return _against(model, loss, model, jnp.asarray(self.comparator, float))

    def start(self, run: WholeRun, predictors: int) -> jax.Array | None:
        return best_parameters(run) if self.is_hindsight(*run[:3]) else None

    def settled(
        self, state: PyTree, run: WholeRun, rounds: Round, times: jax.Array, excess: jax.Array
    ) -> tuple[PyTree, jax.Array]:
        if state is None:
            return state, excess
        risk = _against(run.model, run.loss, run.model, state)
        *_, least, counts = jax.vmap(risk.reference)(rounds)
        return state, excess - jnp.where(counts, least, 0)[:, None]

    def check_against(self, checker: Checker, world: World, model: Model, loss: Loss) -> None:
        given, size = self.comparator, model.parameter_count(world.features)
        fits = is_numbers(given, 1) and len(given) == size
        has_truth = isinstance(world, Environment)
        is_first = has_truth and (
            given is None or (isinstance(given, str) and given == FIRST_TRUTH)
        )
        fix = f"Use a list of {size} finite numbers, one for each of the model's parameters"
        fix += f', or "{FIRST_TRUTH}".' if has_truth else "."
        is_known = fits or is_first or self.is_hindsight(world, model, loss)
        checker.require(is_known, "regret.comparator", given, f"does not fit the model. {fix}")


class Ledger(NamedTuple):
    """What `IntervalRegret` keeps. An *end* is a number of rounds that ends a piece, or 0."""

    least: jax.Array
    """The least loss between each two ends."""
    at_ends: jax.Array
    """Each predictor's summed loss, at each end so far."""
    total: RunningSum
    worst: jax.Array


class IntervalRegret(Regret, kind="interval"):
    """The worst static regret over intervals, which is also called adaptive regret.

    Each interval has its own comparator, the best fixed parameters for it in hindsight::

        regret = max over intervals of (Σ loss(prediction, y) − min over u of Σ loss(u(x), y))

    The run is cut into equal `pieces`, and an interval is any stretch of them. Regret in a round is
    the worst over the intervals that have ended by then, so it grows in steps. It needs the linear
    model and the unclipped squared loss.

    Attributes:
        pieces: How many pieces there are. With as many as there are rounds, every interval counts.

    References:
        Hazan and Seshadhri (2009), *Efficient Learning Algorithms for Changing Environments*.

    Examples:
        The learner loses 1, 0, 4 and 0, and the best for the third round alone loses nothing:

        >>> import jax
        >>> import driftswarm as ds
        >>> simulation = ds.Simulation(
        ...     environment=ds.Recorded(x=[[1.0]] * 4, y=[1.0, 1.0, -1.0, -1.0]),
        ...     learner=ds.Optax(learning_rate=0.5),
        ...     swarm=None,
        ...     regret=ds.IntervalRegret(),
        ... )
        >>> ds.simulate(simulation, jax.random.key(0), steps=4).regret["base"].round(2).tolist()
        [1.0, 1.0, 4.0, 4.0]
    """

    pieces: int = count(32, at_most=256)

    def risk(self, world: World, model: Model, loss: Loss, key: jax.Array, of_fits: bool) -> Risk:
        return _plain_loss(model, loss)

    def start(self, run: WholeRun, predictors: int) -> Ledger:
        ends = self._ends(run.steps)
        least, zeros = least_squares_by_interval(run, ends), jnp.zeros((len(ends), predictors))
        return Ledger(least, zeros, RunningSum.zeros((predictors,)), zeros[0])

    def settled(
        self, state: Ledger, run: WholeRun, rounds: Round, times: jax.Array, excess: jax.Array
    ) -> tuple[Ledger, jax.Array]:
        ends, sums = self._ends(run.steps), running_sums(jnp.zeros_like(state.worst), excess)
        at_ends = captured(state.at_ends, ends, times[0] + 1, state.total.total[None] + sums)
        regrets = at_ends[None] - at_ends[:, None] - state.least[..., None]
        by_end = jnp.where((ends[:, None] < ends[None])[..., None], regrets, 0).max(0)
        has_ended = (ends[None] <= times[:, None] + 1)[..., None]
        worst = jnp.where(has_ended, by_end[None], 0).max(1)
        later = Ledger(state.least, at_ends, state.total.add(sums[-1]), worst[-1])
        return later, jnp.diff(worst, axis=0, prepend=state.worst[None])

    def check_against(self, checker: Checker, world: World, model: Model, loss: Loss) -> None:
        is_plain = type(model) is Linear and type(loss) is Squared and loss.bound is None
        problem = 'needs the linear model and the unclipped squared loss. Use "static".'
        checker.require(is_plain, "regret.kind", self.kind, problem)
        problem = f"is past the limit of {_MOST_FEATURES} for regret over intervals."
        is_small = world.features <= _MOST_FEATURES
        checker.require(is_small, "environment.features", world.features, problem)

    def _ends(self, steps: int) -> jax.Array:
        pieces = min(self.pieces, steps)
        return jnp.array([steps * piece // pieces for piece in range(pieces + 1)], jnp.int32)


def _plain_loss(model: Model, loss: Loss) -> ObservedLoss:
    return ObservedLoss(model=model, loss=loss, comparator=lambda _: None)


def _against(model: Model, loss: Loss, rival: Model, fixed: jax.Array) -> ObservedLoss:
    return ObservedLoss(
        model=model, loss=loss, comparator=lambda now: rival.apply_flat(fixed, now.x)
    )
