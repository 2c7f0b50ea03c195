"""The suite's worlds, as studies."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax

from driftswarm.core.errors import StudyError, bad_value, suggest
from driftswarm.core.paths import set_paths
from driftswarm.core.validation import validate
from driftswarm.predictors.predictor import Predictor
from driftswarm.simulation.simulate import simulate
from driftswarm.simulation.simulation import Simulation
from driftswarm.study.study import Study
from driftswarm.suite.rivals import BASES, RIVALS, SWARM, SWARM_GRIDS, Entrant

RUNS, _TRIAL_RUNS, _STEPS = 256, 32, 1000
_BOUNDED = {"kind": "poisson", "rate": 0.01, "reversion": 1.0}
_LABELS = {"environment.initial_scale": 2.0, "environment.drift": {"scale": 1.0, "reversion": 0.1}}
# Neither size is that of the features, so that no learner fits them by accident.
_CLASSES, _OUTPUTS = {"kind": "softmax", "classes": 5}, {"kind": "linear_map", "outputs": 3}
_SCORES: dict[str, Any] = {"scores": {"accuracy": {}, "calibration": {}}}


def _both(model: Any) -> dict[str, Any]:
    return {"model": model, "environment.model": model}


def _drift(**settings: Any) -> dict[str, Any]:
    return {"environment.drift": settings}


# Each is the default world with these changes. Worlds that set the same keys share their programs.
WORLDS: dict[str, dict[str, Any]] = {
    "stationary": _drift(rate=0.0),
    "rare_jumps": _drift(rate=0.003, scale=1.0),
    "jumps": _drift(rate=0.01, scale=0.3),
    "frequent_jumps": _drift(rate=0.1, scale=0.3),
    "random_walk": _drift(rate=1.0, scale=0.03),
    "mean_reverting": _drift(rate=1.0, scale=0.1, reversion=0.01, share=1.0),
    "redrawn": _drift(rate=0.01, scale=1.0, reversion=1.0, share=1.0),
    "partial_jumps": _drift(rate=0.02, scale=0.6, reversion=0.0, share=0.25),
    "recurring": _drift(kind="recurring"),
    "gradual": _drift(kind="gradual", drift={"scale": 1.0}),
    "rotation": _drift(kind="rotation"),
    "covariate_shift": {
        "environment.input_mean_drift": {**_BOUNDED, "scale": 1.0},
        "environment.input_scale_drift": {**_BOUNDED, "scale": 0.3},
    },
    "uneven_noise": {
        "environment.noise_drift": {**_BOUNDED, "scale": 0.5},
        "environment.outlier_rate": 0.02,
    },
    "late_labels": {"environment.delay": 10, "environment.missing_rate": 0.3},
    "several_outputs": _both(_OUTPUTS),
    "logistic": _both("logistic") | _LABELS | _SCORES | {"loss": "log"},
    "classes": _both(_CLASSES) | _LABELS | _SCORES | {"loss": "cross_entropy"},
    "network": _both("mlp"),
}


def studies(runs: int = RUNS, rivals: Iterable[str] | None = None) -> dict[str, Study]:
    """Give the standard worlds by name, each as a study of the rivals that apply to it.

    Each has 1,000 rounds of 4 features, and chooses every rival's settings on runs that it does not
    score. The paper's swarm is the study's own, and its rule is named "swarm". Its base is `erm`,
    or `sgd` where that does not apply.

    Args:
        runs: The number of scored runs in each world.
        rivals: The names of the rivals to hold, by default all. `erm` and `sgd` are added for the
            swarm, or if a world would have no rival.

    Returns:
        A `Study` for each world, which `replace` can change and `run` can play.

    Raises:
        StudyError: A rival is unknown.

    Examples:
        >>> import driftswarm as ds
        >>> study = ds.suite.studies()["rotation"]
        >>> study.simulation.environment.drift, "baselines.sgd.learning_rate" in study.choose
        (RotatingDrift(degrees=1.0), True)
    """
    names = entered(rivals, WORLDS)
    return {world: of_rivals(world, names, runs)[0] for world in WORLDS}


def entered(rivals: Iterable[str] | None, worlds: Iterable[str]) -> list[str]:
    """The rivals that were asked for, and the bases if the swarm or an empty world needs one."""
    names = picked("rivals", rivals, [*RIVALS, SWARM])
    needs_base = SWARM in names or any(
        all(refusal(world, RIVALS[name].predictor) for name in names) for world in worlds
    )
    return picked("rivals", [*names, *(BASES if needs_base else ())], [*RIVALS, SWARM])


def picked(what: str, names: Iterable[str] | None, known: list[str]) -> list[str]:
    """Those of the `known` names that a user asked for, by default all."""
    names = known if names is None else [names] if isinstance(names, str) else list(names)
    for name in names:
        if name not in known:
            raise bad_value(what, name, f"is unknown. {suggest(name, known)}")
    if not names:
        raise bad_value(what, names, "is empty. Name some, or leave it out for all.")
    return [name for name in known if name in names]


def of_rivals(world: str, names: list[str], runs: int) -> tuple[Study, str, dict[str, str]]:
    """The study of these rivals; the name of its swarm's base; and why others do not apply."""
    refusals = {name: refusal(world, each.predictor) for name, each in RIVALS.items()}
    entrants = {name: RIVALS[name] for name in names if name in RIVALS and not refusals[name]}
    base = next(name for name in BASES if not refusals[name])
    learner = entrants.pop(base) if SWARM in names else None
    study = _study(world, entrants, runs, learner)
    if learner:
        swarm = {"swarm": {}, "synthesis": {SWARM: {"kind": "auto"}}}
        simulation = set_paths(study.simulation, swarm)
        study = study.with_fields(
            {"simulation": simulation, "choose": {**study.choose, **SWARM_GRIDS}}
        )
    return study, base, {name: why for name, why in refusals.items() if why and name in names}


def of_entrant(world: str, name: str, entrant: Entrant, runs: int) -> Study:
    """The study of one predictor alone, on the same runs as the rivals'."""
    return _study(world, {name: entrant}, runs)


def refusal(world: str, predictor: Predictor, traces: bool = False) -> str:
    """Why a predictor does not apply to a world, if it does not. If it `traces`, it is tried."""
    simulation = _alone(world).with_fields({"baselines": {"it": predictor}})
    try:
        validate(simulation)
        if traces:
            jax.eval_shape(lambda: simulate(simulation, jax.random.key(0), 4).regret)
    except StudyError as error:
        return str(error).removeprefix("baselines.it.").split(". ")[0].rstrip(".")
    except Exception as error:  # whatever a user's code raises on a model that it is not meant for
        return f"it raised {type(error).__name__}: {' '.join(str(error).split())[:200]}".rstrip(".")
    return ""


def _alone(world: str) -> Simulation:
    simulation: Simulation = set_paths(Simulation(learner=None), WORLDS[world])
    return simulation


def _study(
    world: str, entrants: Mapping[str, Entrant], runs: int, base: Entrant | None = None
) -> Study:
    placed = {f"baselines.{name}": each for name, each in entrants.items()}
    placed = ({"learner": base} if base else {}) | placed
    simulation = set_paths(_alone(world), {path: each.predictor for path, each in placed.items()})
    choose = {
        f"{path}.{p}": grid for path, each in placed.items() for p, grid in each.grids.items()
    }
    trials: dict[str, Any] = {"trial_runs": _TRIAL_RUNS} if choose else {}
    return Study(simulation=simulation, steps=_STEPS, runs=runs, choose=choose, **trials)
