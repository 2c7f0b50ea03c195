"""Online to batch: one predictor from a whole run, and the bound on its risk."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike
from numpy.typing import NDArray

from driftswarm.core import draws
from driftswarm.core.component import Choice, Count, PyTree
from driftswarm.core.errors import StudyError, bad_value
from driftswarm.core.means import Mean
from driftswarm.core.tracing import working_numbers
from driftswarm.core.validation import Checker, check_field, is_numbers
from driftswarm.models.fits import Average, predicted, simplified
from driftswarm.models.model import Model
from driftswarm.simulation.loop import Recording
from driftswarm.simulation.simulate import MOST_RUNS, check_run, play, run_key
from driftswarm.simulation.simulation import Simulation
from driftswarm.theory.closed_forms import batch_bound
from driftswarm.worlds.environment import Environment
from driftswarm.worlds.population import population_risk
from driftswarm.worlds.quadrature import check_integrable
from driftswarm.worlds.regret import FIRST_TRUTH, StaticRegret
from driftswarm.worlds.world import Round

_RECORDS = frozenset({"iterates", "truth", "data"})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BatchPredictor:
    """One predictor that gives the mean of a run's predictions.

    Call it on one input, or on a row for each of many. For the fits θ₁ to θ_T it predicts::

        (f(x; θ₁) + ... + f(x; θ_T)) / T

    That is a mean of predictions, not of parameters. `online_to_batch` makes one from a simulated
    run, and `from_iterates` from your own training loop.

    Attributes:
        model: The model f.
        fit: For a model that is linear in its parameters, the mean parameters, since that is the
            same thing. For any other it holds every round's fit.
        features: The length of an input.

    References:
        N. Cesa-Bianchi, A. Conconi and C. Gentile, "On the Generalization Ability of On-Line
        Learning Algorithms", IEEE Transactions on Information Theory 50(9), 2004.

    Examples:
        >>> import jax.numpy as jnp
        >>> import driftswarm as ds
        >>> iterates = jnp.array([[0.0, 2.0], [4.0, 0.0]])
        >>> batch = ds.BatchPredictor.from_iterates(ds.Linear(), iterates, features=2)
        >>> batch.fit.tolist(), float(batch([1.0, 1.0]))
        ([2.0, 1.0], 3.0)
    """

    model: Model
    fit: PyTree
    features: int = dataclasses.field(metadata={"static": True})

    @staticmethod
    def from_iterates(model: Model, iterates: PyTree, features: int) -> "BatchPredictor":
        """Average the predictions of a sequence of fits.

        Args:
            model: The model that they are parameters of.
            iterates: The parameters, with every leaf stacked along its first axis.
            features: The length of an input.

        Returns:
            The averaged predictor.
        """
        return BatchPredictor(model, simplified(model, Average(iterates)), features)

    def __call__(self, x: ArrayLike) -> jax.Array:
        """Predict the target of each input.

        Args:
            x: An array whose last axis is the features.

        Returns:
            The predictions, in the shape of `x` without its last axis.

        Raises:
            StudyError: That axis has the wrong length.
        """
        x = jnp.asarray(x, float)
        if x.shape[-1:] != (self.features,):
            raise bad_value(
                "x.shape", x.shape, f"does not fit. End it with {self.features} features."
            )
        with jax.default_matmul_precision("highest"):
            rows = jax.vmap(functools.partial(predicted, self.model, self.fit))
            return rows(x.reshape(-1, self.features)).reshape(x.shape[:-1])


def online_to_batch(
    simulation: Simulation, key: jax.Array, steps: int, predictor: str = "base"
) -> BatchPredictor:
    """Play the run that `simulate` would, and average what one predictor predicts in its rounds.

    For a convex loss, the result has at most the mean risk of the rounds' own fits. Unless the
    model is linear in its parameters, it keeps every fit, so its memory grows with the rounds.

    Args:
        simulation: The world and its predictors.
        key: The run's JAX key.
        steps: The number of rounds.
        predictor: The name of the predictor to average.

    Returns:
        A `BatchPredictor`, to call on new inputs.

    Raises:
        StudyError: A setting is bad, or the predictor is unknown, is "mean_member", or has no
            parameters to keep.

    References:
        N. Cesa-Bianchi, A. Conconi and C. Gentile, "On the Generalization Ability of On-Line
        Learning Algorithms", IEEE Transactions on Information Theory 50(9), 2004.

    Examples:
        When every input and target is 1, the fast learner's fits are 0, 1 and 1:

        >>> import jax
        >>> import driftswarm as ds
        >>> world = ds.Recorded(x=[[1.0]] * 3, y=[1.0] * 3)
        >>> rivals = {"slow": ds.Optax(learning_rate=0.25), "fast": ds.Optax(learning_rate=0.5)}
        >>> simulation = ds.Simulation(environment=world, learner=None, baselines=rivals)
        >>> batch = ds.online_to_batch(simulation, jax.random.key(0), steps=3, predictor="fast")
        >>> round(float(batch([3.0])), 4)
        2.0
    """
    _check(simulation, steps, predictor)
    batch: BatchPredictor = _averaged(
        working_numbers(simulation), draws.checked_key(key), steps, predictor
    )
    return batch


@dataclasses.dataclass(frozen=True)
class BatchReport:
    """Risks, with an entry for each run. The theorem compares their means, not single runs."""

    predictor: str
    batch_risk: NDArray[np.float64]
    """Of the averaged predictor."""
    iterate_risk: NDArray[np.float64]
    """The mean over the run's rounds of each fit's risk."""
    bound: NDArray[np.float64] | None
    """R(u) + regret/T; None if an assumption fails."""
    failed_assumptions: tuple[str, ...]

    def __str__(self) -> str:
        rows = {"averaged predictor": self.batch_risk, "iterates' mean": self.iterate_risk}
        if self.bound is not None:
            rows |= {
                "R(u) + regret/T": self.bound,
                "bound minus averaged": self.bound - self.batch_risk,
            }
        lines = [
            f"Risk of {self.predictor}: mean ± standard error over {len(self.batch_risk)} runs"
        ]
        if diverged := np.sum(~np.isfinite(self.batch_risk + self.iterate_risk)):
            return f"{self.predictor} diverged in {diverged} of {len(self.batch_risk)} runs."
        for name, values in rows.items():
            mean = Mean.of(values)
            lines.append(f"  {name:<21}{mean.value:.5g} ± {mean.standard_error:.2g}")
        return "\n".join([*lines, *(f"No bound: {reason}." for reason in self.failed_assumptions)])


def batch_report(
    simulation: Simulation,
    steps: int,
    predictor: str = "base",
    *,
    runs: int = 200,
    seed: int = 0,
    comparator: PyTree = None,
) -> BatchReport:
    """Measure the averaged predictor, the iterates and the online-to-batch bound over many runs.

    With R the population risk, f̄ the averaged predictor and u any fixed predictor, the bound is::

        E R(f̄) ≤ R(u) + E regret/T

    Regret here sums the observed loss above that of u over T rounds. The bound needs no drift, a
    convex loss and no hindsight. Under drift, risks are those under the last round's truth.

    Args:
        simulation: An `Environment` and its predictors.
        steps: The number of rounds, T.
        predictor: The name of the predictor to average.
        runs: The number of runs, at least 2.
        seed: Picks the runs, as a study's does.
        comparator: The fixed u, as the model's parameters or a flat list of them. By default it
            is any list that the simulation's static regret gives, or else the true function.

    Returns:
        A report that prints as means with their standard errors. For each run it has the averaged
        predictor's `batch_risk`, the mean `iterate_risk` of the rounds' fits, and the `bound`. If
        an assumption fails, `bound` is None and `failed_assumptions` says why.

    Raises:
        StudyError: `online_to_batch` would refuse, the world is not an `Environment`, or the
            comparator does not fit the model.

    References:
        N. Cesa-Bianchi, A. Conconi and C. Gentile, "On the Generalization Ability of On-Line
        Learning Algorithms", IEEE Transactions on Information Theory 50(9), 2004.

    Examples:
        For a convex loss, averaging helps in every run:

        >>> import driftswarm as ds
        >>> world = ds.Environment(features=1, drift=ds.NoDrift())
        >>> simulation = ds.Simulation(environment=world, learner=ds.Optax(), swarm=None)
        >>> report = ds.batch_report(simulation, steps=20, runs=4)
        >>> (report.batch_risk < report.iterate_risk).tolist(), report.failed_assumptions
        ([True, True, True, True], ())
    """
    _check(simulation, steps, predictor)
    world = _simulated(simulation)
    check_integrable(Checker(), world, simulation.loss)
    check_field(Checker(), "runs", runs, Count(2, MOST_RUNS))
    if comparator is None and isinstance(simulation.regret, StaticRegret):
        given = simulation.regret.comparator
        comparator = None if given == FIRST_TRUTH else given
    if comparator is not None:
        comparator = _as_parameters(simulation, comparator)
    assumptions = {
        "the world drifts, so the data are not identically distributed": (
            world.drift_variance == 0
        ),
        "the loss is not convex": simulation.loss.convex,
        f"{predictor} uses hindsight": simulation.deployable[predictor],
    }
    failed = tuple(reason for reason, met in assumptions.items() if not met)
    keys = run_key(seed, jnp.arange(runs))
    measured = _measured(working_numbers(simulation), keys, comparator, steps, predictor)
    batch, iterates, bound = (np.asarray(values, np.float64) for values in measured)
    return BatchReport(predictor, batch, iterates, None if failed else bound, failed)


def _check(simulation: Simulation, steps: int, predictor: str) -> None:
    check_run(simulation, steps)
    check_field(Checker(), "predictor", predictor, Choice(tuple(simulation.deployable)))
    if predictor == "mean_member":
        problem = "is a mean of risks, and predicts nothing. Use a uniform synthesis rule."
        raise bad_value("predictor", predictor, problem)
    if predictor in simulation.predictors and not simulation.predictors[predictor].has_fit:
        raise bad_value("predictor", predictor, "has no parameters to keep. Use a Learner.")


def _simulated(simulation: Simulation) -> Environment:
    if not isinstance(simulation.environment, Environment):
        raise StudyError("The report needs population risks, which only an Environment has.")
    world = simulation.environment
    if world.conditions or world.has_uneven_noise or world.output_shape:
        raise StudyError("The report needs one output, and inputs and noise whose law is fixed.")
    return world


def _as_parameters(simulation: Simulation, given: PyTree) -> PyTree:
    wanted = simulation.model.init(jax.random.key(0), simulation.environment.features)
    flat, unravel = ravel_pytree(wanted)
    if isinstance(given, list | tuple) and is_numbers(given, 1) and len(given) == len(flat):
        return unravel(jnp.asarray(given, float))
    try:
        return jax.tree.map(
            lambda like, leaf: jnp.asarray(leaf, float).reshape(like.shape), wanted, given
        )
    except (TypeError, ValueError):
        shapes = jax.tree.map(jnp.shape, wanted)
        raise StudyError(
            f"comparator does not fit the model. Use parameters of shapes {shapes}."
        ) from None


@functools.partial(jax.jit, static_argnames=("steps", "predictor"))
def _averaged(simulation: Simulation, key: jax.Array, steps: int, predictor: str) -> BatchPredictor:
    iterates = play(simulation, key, Recording(steps, extras=_RECORDS)).iterates[predictor]
    with jax.default_matmul_precision("highest"):
        return BatchPredictor.from_iterates(
            simulation.model, iterates, simulation.environment.features
        )


@functools.partial(jax.jit, static_argnames=("steps", "predictor"))
def _measured(
    simulation: Simulation, keys: jax.Array, comparator: PyTree, steps: int, predictor: str
) -> Any:
    world, model, loss = _simulated(simulation), simulation.model, simulation.loss
    recording = Recording(steps, extras=_RECORDS)

    def one_run(key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        run = play(simulation, key, recording)
        iterates = run.iterates[predictor]
        risk = population_risk(world, model, loss, key)
        reference = risk.reference(Round(run.x[-1], run.y[-1], truth=run.truth[-1]))
        least = risk.irreducible(reference)

        def risk_of(fit: PyTree) -> jax.Array:
            return least + risk.excess(risk.statistic(fit, reference), reference)[0]

        if comparator is None:
            compared, comparator_risk = jax.vmap(world.model.apply_flat)(run.truth, run.x), least
        else:
            compared = jax.vmap(model.apply, (None, 0))(comparator, run.x)
            comparator_risk = risk_of(comparator)
        own = jax.vmap(functools.partial(predicted, model))(iterates, run.x)
        regret = jnp.sum(loss(own, run.y) - loss(compared, run.y))
        return (
            risk_of(BatchPredictor.from_iterates(model, iterates, world.features).fit),
            jax.lax.map(risk_of, iterates).mean(),
            batch_bound(comparator_risk, regret, steps),
        )

    with jax.default_matmul_precision("highest"):
        return jax.lax.map(one_run, keys)
