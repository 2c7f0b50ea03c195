"""A study: a simulation, how long and how often to run it, and what to sweep."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from driftswarm.core.component import Component, choice, count, number, static
from driftswarm.core.errors import StudyError, bad_value, suggest, unknown_key
from driftswarm.core.paths import get_path, set_paths
from driftswarm.core.tables import from_table, to_plain, to_table
from driftswarm.core.validation import Checker, check_used, is_default, validate
from driftswarm.simulation.simulate import LARGEST_SEED, MOST_RUNS, MOST_STEPS
from driftswarm.simulation.simulation import Simulation
from driftswarm.study.choosing import Contest
from driftswarm.study.sweep import Axes, as_changes, leaders_of, read_axes
from driftswarm.worlds.recorded import Recorded

C = TypeVar("C", bound=Component)
_TABLES = ("sweep", "choose")
_SETTINGS = (
    *("steps", "runs", "standard_error", "seed", "dtype", "reference"),
    *("together", "trial_runs", *_TABLES),
)
_USUAL_STEPS, _USUAL_RUNS, _MOST_RUNS_FOR_A_TARGET = 1000, 1000, 10**6


class Study(Component):
    """A simulation, how long and how often to run it, and which settings to sweep.

    `run` plays `runs` independent runs of `steps` rounds at every point of the sweep's grid. Every
    grid point and predictor sees the same draws in a given run, so differences are paired.

    Attributes:
        simulation: The world and its predictors.
        steps: The number of rounds in a run: by default 1,000, or all of a `Recorded` world.
        runs: The number of runs at each grid point, 1,000 by default. Beside a `standard_error` it
            is only a limit, and a million by default. In a `Recorded` world it is 1.
        standard_error: If given, the study stops once every mean final regret is that precise.
        seed: Picks the runs. Run number n has the key `run_key(seed, n)`.
        dtype: The working precision, "float32" or "float64".
        reference: The predictor that summaries subtract, in their columns `minus_<reference>`. By
            default it is "base", or else the first predictor.
        sweep: Maps dotted paths to lists of numbers, to ranges, or to dicts from labels to whole
            components. A range is a dict of `start`, `stop`, `points`, and a `spacing` of "linear"
            or "log". The grid is the product of these axes. "steps" may be one of them.
        together: Groups of swept paths that move together, value by value, as one axis. The first
            path of a group names that axis.
        choose: Maps paths of predictors' settings to grids, written as in `sweep`. At each grid
            point, each predictor gets the setting with the least regret in runs that are never
            scored. One predictor's grids multiply, and those of different predictors add.
        trial_runs: The number of those runs for each setting.

    Examples:
        >>> import driftswarm as ds
        >>> sweep = {"swarm.size": [8, 64], "environment.noise": [0.1, 0.5]}
        >>> study = ds.Study(steps=200, runs=50, sweep=sweep)
        >>> [(point.swarm.size, point.environment.noise) for point in study.points()]
        [(8, 0.1), (8, 0.5), (64, 0.1), (64, 0.5)]
    """

    checks_use_itself = True
    simulation: Simulation = dataclasses.field(default_factory=Simulation)
    steps: int = count(None, at_most=MOST_STEPS)
    runs: int = count(None, at_most=MOST_RUNS)
    standard_error: float | None = number(None, above=0)
    seed: int = count(0, at_least=0, at_most=LARGEST_SEED)
    dtype: str = choice("float32", "float64")
    reference: str | None = static()
    sweep: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    together: Any = static()
    choose: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    trial_runs: int = count(100, at_most=MOST_RUNS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.together, tuple) and all(isinstance(p, str) for p in self.together):
            object.__setattr__(self, "together", (self.together,) if self.together else None)
        world = getattr(self.simulation, "environment", None)
        rows = len(world.y) if isinstance(world, Recorded) and world.y.ndim else None
        if self.steps is None:
            object.__setattr__(self, "steps", rows or _USUAL_STEPS)
        if self.runs is None:
            usual = _USUAL_RUNS if self.standard_error is None else _MOST_RUNS_FOR_A_TARGET
            object.__setattr__(self, "runs", 1 if rows else usual)

    def check(self, checker: Checker) -> None:
        is_simulation = isinstance(self.simulation, Simulation)
        checker.require(
            is_simulation, "simulation", self.simulation, "has the wrong type. Use a Simulation."
        )
        validate(self.simulation, allow_unused=True)
        contest = self.contest
        for path in contest.grids.keys() & self.sweep.keys():
            raise bad_value("choose", path, "is swept too. Keep it in one of the two.")
        tried = [
            contest.trial_grid(trial, contest.first_picks).points
            for stage in contest.stages()
            for trial in stage
        ]
        problem = "would be ignored: there is nothing to choose. Remove it."
        is_used = tried or is_default(self, "trial_runs")
        checker.require(is_used, "trial_runs", self.trial_runs, problem)
        _, _, points, lengths = contest.grid(contest.first_picks)
        for each in (points, *tried):
            check_used(checker, each)
        names = list(points[0].entries)
        if self.reference not in (None, *names):
            fix = suggest(self.reference, names)
            raise bad_value("reference", self.reference, f"is not a predictor. {fix}")
        for point, steps in zip(points, lengths, strict=True):
            is_repeated = isinstance(point.environment, Recorded) and self.runs > 1
            problem = (
                "would repeat one recording. Use 1, or replay, which gives intervals over time."
            )
            checker.require(not is_repeated, "runs", self.runs, problem)
            problem = "changes which predictors there are. Give the others as baselines."
            checker.require(
                point is points[0] or list(point.entries) == names,
                "sweep",
                list(self.sweep),
                problem,
            )
            point.check_steps(steps)
            checker.require(
                self.standard_error is None or point.has_mean_regret,
                "standard_error",
                self.standard_error,
                "needs a mean regret, which jumps of infinite variance lack. Set runs alone.",
            )

    def points(self) -> list[Simulation]:
        """List the simulation at each grid point, with the last axis moving fastest.

        Returns:
            The simulations. With no sweep there is one. Whatever is to be chosen has the first
            value of its grid.

        Raises:
            StudyError: An axis is bad, or a grid point is not a valid simulation.
        """
        contest = self.contest
        return contest.grid(contest.first_picks).points

    def axes(self, table: str) -> Axes:
        """Read the grids of one of its tables, with ranges written out.

        Args:
            table: "sweep" or "choose".

        Returns:
            For each path, its values under their labels. A number is its own label.

        Raises:
            StudyError: A grid is bad.
        """
        return read_axes(getattr(self, table), table, self.simulation)

    @property
    def leaders(self) -> dict[str, str]:
        """For each swept path, the one that names its axis in the results."""
        return leaders_of(self.axes("sweep"), self.together)

    @property
    def contest(self) -> Contest:
        """The sweep and the grids to choose from, as the engine reads them."""
        axes = as_changes(self.axes("sweep"), self.leaders)
        return Contest(self.simulation, self.steps, axes, self.axes("choose"))

    @staticmethod
    def from_table(table: Mapping[str, Any]) -> "Study":
        """Build and check the study that a study file's table describes.

        Args:
            table: Nested dicts with the keys of a study file, as `tomllib` reads them.

        Returns:
            The study, with defaults for whatever the table leaves out.

        Raises:
            StudyError: A key is unknown, or a value is bad.

        Examples:
            >>> import driftswarm as ds
            >>> ds.Study.from_table({"swarm": {"size": 8}}).simulation.swarm.size
            8
        """
        settings, parts = _split(table)
        study = Study(simulation=from_table(Simulation, parts), **settings)
        validate(study)
        return study

    def to_table(self) -> dict[str, Any]:
        """Describe the study with every default filled in.

        Returns:
            Nested dicts with the keys of a study file, as `from_table` reads them.

        Examples:
            >>> import driftswarm as ds
            >>> ds.Study().to_table()["environment"]["drift"]["rate"]
            0.01
        """
        settings = {name: getattr(self, name) for name in _SETTINGS if name not in _TABLES}
        settings = {name: to_plain(value) for name, value in settings.items() if value is not None}
        choose = {"choose": self._listed("choose")} if self.choose else {}
        return {**settings, **to_table(self.simulation), "sweep": self._listed("sweep"), **choose}

    def _listed(self, name: str) -> dict[str, list[Any]]:
        table = {}
        for path, axis in self.axes(name).items():
            values = [
                value
                if path == "steps"
                else get_path(set_paths(self.simulation, {path: value}), path)
                for value in axis.values()
            ]
            table[path] = [
                {"label": label, **value} if isinstance(value, dict) else value
                for label, value in zip(axis, to_plain(values), strict=True)
            ]
        return table


def replace(original: C, changes: Mapping[str, Any]) -> C:
    """Make a checked copy of a study, simulation or component, with values set by dotted path.

    Setting a mutation's `scale` clears its `drift_ratio`, and the reverse. Setting what a study
    sweeps or chooses removes that grid, and setting a named rule or baseline to None removes it.

    Args:
        original: What to copy. It is left as it is.
        changes: The new values by path. Paths are the keys of a study file, and numbers may be
            traced. A component may be given as an instance, as a table, or by its kind.

    Returns:
        The copy.

    Raises:
        StudyError: A path is unknown, a value is bad, or a setting would have no effect.

    Examples:
        >>> import driftswarm as ds
        >>> study = ds.replace(ds.Study(), {"runs": 10, "swarm.size": 8})
        >>> study.runs, study.simulation.swarm.size
        (10, 8)
    """
    if not isinstance(original, Component) or not isinstance(changes, Mapping):
        raise StudyError("replace takes a study or component, then a dict from paths to values.")
    changed: C
    if isinstance(original, Study):
        paths = {str(path).removeprefix("simulation."): value for path, value in changes.items()}
        simulation = paths.pop("simulation", original.simulation)
        settings, parts = _split(paths)
        simulation = set_paths(simulation, parts)
        gone = [f"{name}." for name in Simulation.specs() if not getattr(simulation, name, True)]
        gone += [f"{path}." for path, value in parts.items() if value is None]
        for name in _TABLES:
            axes = {p: v for p, v in getattr(original, name).items() if not p.startswith((*gone,))}
            settings.setdefault(name, _without_axes_on(axes, paths))
        swept = settings["sweep"] if isinstance(settings["sweep"], Mapping) else ()
        groups = ([path for path in group if path in swept] for group in original.together or ())
        settings.setdefault("together", [group for group in groups if len(group) > 1])
        if original.choose and not settings["choose"]:
            settings.setdefault("trial_runs", Study.trial_runs)
        changed = original.with_fields({**settings, "simulation": simulation})
    else:
        changed = set_paths(original, changes)
    validate(changed)
    return changed


def _without_axes_on(sweep: Mapping[str, Any], paths: Iterable[str]) -> dict[str, Any]:
    """`sweep` without the axes that would override one of `paths`."""
    fixed = {path.replace("mutation.drift_ratio", "mutation.scale") for path in paths}
    return {
        axis: values
        for axis, values in sweep.items()
        if axis.replace("mutation.drift_ratio", "mutation.scale") not in fixed
    }


def _split(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The study's own settings, and those of its simulation."""
    parts = {key: value for key, value in values.items() if key not in _SETTINGS}
    for key, value in parts.items():
        if key.partition(".")[0] not in Simulation.specs():
            raise unknown_key("", key, value, [*_SETTINGS, *Simulation.specs()])
    return {key: values[key] for key in _SETTINGS if key in values}, parts
