"""Choosing each predictor's settings from grids of its own, at each point of a sweep.

A *trial* plays some predictors at each of their settings. Predictors with equally many settings
share one, each at its own first setting, then its second, and so on. So grids add up, and never
multiply. The swarm's rules are tried after its base has been chosen, since they build on it.
"""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftswarm.core.component import numbers_of
from driftswarm.core.errors import StudyError, bad_value, suggest
from driftswarm.core.means import Floats
from driftswarm.core.paths import set_paths
from driftswarm.simulation.simulation import Simulation
from driftswarm.study.sweep import MOST_POINTS, Axes, Changes, Grid
from driftswarm.worlds.recorded import Recorded

Picks = dict[str, NDArray[np.intp]]
"""For each path, the place of its chosen value in its grid, at each point of the sweep."""
_SWARM = "swarm."  # stands for what all of the swarm's rules share, and can be nobody's name


class Trial(NamedTuple):
    """Some predictors with the paths of each, and the paths that all of them share."""

    own: dict[str, list[str]]
    shared: list[str]
    has_swarm: bool


@dataclasses.dataclass(frozen=True)
class Contest:
    """A simulation, the axes of its sweep as lists of changes, and the `grids` to choose from."""

    simulation: Simulation
    steps: int
    axes: Sequence[Sequence[Changes]]
    grids: Axes

    @property
    def first_picks(self) -> Picks:
        """The first value of every grid."""
        return {path: np.zeros([*map(len, self.axes)], np.intp) for path in self.grids}

    def grid(self, picks: Picks) -> Grid:
        """The sweep, with these `picks`."""
        return Grid.of(self.simulation, self.steps, self.axes, self._values(picks))

    def chosen(self, play: Callable[[Grid], Floats]) -> Picks:
        """The best settings, where `play` gives regret by grid point and sorted predictor."""
        picks = self.first_picks
        for stage in self.stages():
            regrets: dict[str, Floats] = {}
            for trial in stage:
                grid = self.trial_grid(trial, picks)
                found = np.nan_to_num(play(grid), nan=np.inf).T.reshape(-1, *grid.shape)
                names = sorted(grid.points[0].entries)
                regrets |= {name: found[names.index(name)] for name in trial.own}
            picks |= self._best(stage, regrets)
        return picks

    def stages(self) -> list[list[Trial]]:
        """The trials, in groups of which each needs the choices of the one before."""
        paths = collections.defaultdict(list)
        for path in self.grids:
            paths[self._owner(path)].append(path)
        shared, rules = paths.pop(_SWARM, []), self.simulation.synthesis
        if shared and not rules:
            problem = "has no rule to be judged by. Give the swarm a synthesis rule."
            raise bad_value("choose", shared[0], problem)
        alone = {name: own for name, own in paths.items() if name not in rules}
        weighed = {name: paths.get(name, []) for name in rules if shared or name in paths}
        stages = (self._trials(alone, [], False), self._trials(weighed, shared, True))
        return [trials for trials in map(list, stages) if trials]

    def trial_grid(self, trial: Trial, picks: Picks) -> Grid:
        """The sweep's axes, then one for the shared settings, and one for each predictor's own."""
        axes = [
            [{p: v for p, v in changes.items() if self._bears_on(p, trial)} for changes in axis]
            for axis in self.axes
        ]
        axes = [axis if axis[0] else [{}] for axis in axes]
        sweep = tuple(slice(len(axis)) for axis in axes)
        settled = {
            path: values[*sweep, None, None]
            for path, values in self._values(picks).items()
            if trial.has_swarm and self._owner(path) == "base"
        }
        own = zip(*map(self._settings, trial.own.values()), strict=True)
        axes += [self._settings(trial.shared), [dict(collections.ChainMap(*each)) for each in own]]
        if (size := math.prod(map(len, axes))) > MOST_POINTS:
            raise StudyError(
                f"choose has {size:,} settings for {', '.join(trial.own)}, over all grid points. "
                f"That is past the limit of {MOST_POINTS:,}. Use fewer."
            )
        grid = Grid.of(self._only(trial), self.steps, axes, settled, "In choose")
        points, steps = zip(*map(_unscored, grid.points, grid.steps), strict=True)
        return grid._replace(points=list(points), steps=list(steps))

    def _trials(
        self, paths: Mapping[str, list[str]], shared: list[str], has_swarm: bool
    ) -> Iterator[Trial]:
        groups: dict[Any, dict[str, list[str]]] = collections.defaultdict(dict)
        for name, own in paths.items():
            alone = Trial({name: own}, shared, has_swarm)
            swept = [any(self._bears_on(path, alone) for path in axis[0]) for axis in self.axes]
            # Anything but a real number compiles anew for each value, which the rest are spared.
            tried = set_paths(self.simulation, self._settings(own)[0])
            apart = None if set(own) <= set(numbers_of(tried)) else name
            groups[len(self._settings(own)), tuple(swept), apart][name] = own
        return (Trial(own, shared, has_swarm) for own in groups.values())

    def _best(self, stage: list[Trial], regrets: Mapping[str, Floats]) -> Picks:
        """The shared setting is that of the best predictor, and each takes its best there."""
        shape, shared = tuple(map(len, self.axes)), stage[0].shared
        regrets = {n: np.broadcast_to(r, shape + r.shape[-2:]) for n, r in regrets.items()}
        common = np.min([each.min(-1) for each in regrets.values()], 0).argmin(-1)
        picks = self._places(shared, common)
        for name, own in (pair for trial in stage for pair in trial.own.items()):
            there = np.take_along_axis(regrets[name], common[..., None, None], -2)[..., 0, :]
            picks |= self._places(own, there.argmin(-1))
        return picks

    def _places(self, paths: list[str], setting: Any) -> Picks:
        places = np.unravel_index(setting, [len(self.grids[path]) for path in paths] + [1])
        return dict(zip(paths, map(np.asarray, places), strict=False))

    def _settings(self, paths: list[str]) -> list[Changes]:
        if math.prod(len(self.grids[path]) for path in paths) > MOST_POINTS:
            raise bad_value("choose", paths, f"is past the limit of {MOST_POINTS:,} settings.")
        values = itertools.product(*(self.grids[path].values() for path in paths))
        return [dict(zip(paths, each, strict=True)) for each in values]

    def _values(self, picks: Picks) -> dict[str, NDArray[np.object_]]:
        grids = {path: np.fromiter(self.grids[path].values(), object) for path in picks}
        return {path: grids[path][places[..., None]][..., 0] for path, places in picks.items()}

    def _owner(self, path: str) -> str:
        """The predictor whose setting it is."""
        group, name, *_ = *path.split("."), ""
        if group in ("baselines", "synthesis"):
            if name not in (known := getattr(self.simulation, group)):
                raise bad_value(
                    "choose", path, f"names none of the {group}. {suggest(name, known)}"
                )
            return name
        if group not in ("learner", "swarm"):
            fix = "Use a path in baselines, learner, swarm or synthesis, or sweep it."
            if group in self.simulation.baselines:
                fix = f"Did you mean baselines.{path}?"
            raise bad_value("choose", path, f"is not a predictor's own setting. {fix}")
        return "base" if group == "learner" else _SWARM

    def _bears_on(self, path: str, trial: Trial) -> bool:
        group, name, *_ = *path.split("."), ""
        if group in ("baselines", "synthesis"):
            return name in trial.own
        bearings = {"learner": trial.has_swarm or "base" in trial.own, "swarm": trial.has_swarm}
        return bearings.get(group, group != "scores")

    def _only(self, trial: Trial) -> Simulation:
        kept: dict[str, Any] = {
            group: {
                n: each for n, each in getattr(self.simulation, group).items() if n in trial.own
            }
            for group in ("baselines", "synthesis")
        }
        gone = {part: None for part in ("learner", "swarm") if not self._bears_on(part, trial)}
        return self.simulation.with_fields({**kept, **gone, "scores": {}})


def _unscored(point: Simulation, steps: int) -> tuple[Simulation, int]:
    """A recording has no other runs, so its trials play the rows that the study does not score."""
    if not isinstance(world := point.environment, Recorded):
        return point, steps
    # The last targets of the warm-up may not have been told by the time that scoring starts.
    if (told := world.warm_up - world.delay) <= 0:
        raise StudyError(
            "choose needs data that is never scored, and a recording has only one run. Set "
            "environment.warm_up to the number of first rows to choose on, above any delay."
        )
    return set_paths(point, {"environment.warm_up": 0}), told
