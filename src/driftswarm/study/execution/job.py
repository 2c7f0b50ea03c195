"""Computing a study: choosing its settings, and playing as many runs as it needs."""

import itertools
from typing import Any

import numpy as np
import xarray as xr

from driftswarm.core.means import Floats
from driftswarm.simulation.simulate import LARGEST_SEED
from driftswarm.simulation.trajectory import AGES
from driftswarm.study.choosing import Picks
from driftswarm.study.execution.checkpoints import Checkpoints
from driftswarm.study.execution.engine import Engine, Played
from driftswarm.study.execution.layout import ResultsSize
from driftswarm.study.execution.stopping import runs_wanted
from driftswarm.study.execution.times import MOST_TIMES, Times
from driftswarm.study.execution.users_code import Code
from driftswarm.study.execution.workers import LocalWorkers, Workers
from driftswarm.study.results.choices import choices, picks_of
from driftswarm.study.results.comparison import standard_errors
from driftswarm.study.results.dataset import assemble, outcome_of
from driftswarm.study.results.identity import describe
from driftswarm.study.results.outcome import Outcome
from driftswarm.study.study import Study
from driftswarm.study.sweep import Grid
from driftswarm.worlds.recorded import Recorded

_MOST_CURVES = 1000


class Job:
    """A valid study, laid out for its workers. Creating it compiles nothing."""

    def __init__(self, study: Study, workers: Workers | None = None) -> None:
        self.study, self.workers, self.contest = study, workers or LocalWorkers(), study.contest
        self._codes: dict[Any, Code | None] = {}
        self.picks = self.contest.first_picks
        grid = self.contest.grid(self.picks)
        self.times = Times(frozenset(grid.steps))
        self.has_mean = all(point.has_mean_regret for point in grid.points)
        self.size = self._size(grid, self.times, study.runs)
        self.most_runs = int(study.runs)
        if study.standard_error is not None:
            self.most_runs = max(1, min(self.most_runs, self.size.most_runs()))
        self.size.check(self.most_runs)
        self.first_runs = self.runs_wanted(None)
        self.engine = self._engine(grid)
        self.trials = [
            self._trial(self.contest.trial_grid(trial, self.picks))
            for stage in self.contest.stages()
            for trial in stage
        ]
        """As they would be played if every choice were the first."""
        subgrids = (each for engine in (self.engine, *self.trials) for each in engine.subgrids)
        digests = [each.code.digest for each in subgrids if each.code]
        self.described = describe(study, grid.points, digests)

    def runs_wanted(self, outcome: Outcome | None) -> int:
        """How many runs to have next. The study is finished once `outcome` has that many."""
        done, errors = outcome.runs if outcome else 0, np.zeros(0)
        if outcome and self.study.standard_error is not None:
            errors = standard_errors(self._assembled(self.times.linear, outcome))
        return max(done, runs_wanted(errors, done, self.study.standard_error, self.most_runs))

    def outcome_of(self, results: xr.Dataset) -> Outcome:
        """What the stored `results` of this study hold."""
        return outcome_of(results, self.engine.made_up)

    def compute(
        self,
        played: Played = lambda _done, _total: None,
        checkpoints: Checkpoints | None = None,
        earlier: xr.Dataset | None = None,
    ) -> xr.Dataset:
        """The study's results, going on from any `earlier` ones and `checkpoints`."""
        outcome = None if earlier is None else self.outcome_of(earlier)
        if self.trials:
            grids = self.contest.grids
            self.picks = (
                self._chosen(played, checkpoints) if earlier is None else picks_of(earlier, grids)
            )
            self.engine = self._engine(self.contest.grid(self.picks))
        while runs := range(outcome.runs if outcome else 0, self.runs_wanted(outcome)):
            later = self.engine.outcome(runs, played, checkpoints)
            outcome = outcome.merged(later) if outcome else later
        assert outcome is not None
        return self._assembled(self.times.linear, outcome)

    def placeholder(self) -> xr.Dataset:
        """Results with every name and label of the real ones, but two made-up runs of one time."""
        return self._assembled(self.times.linear[-1:], self.engine.made_up)

    def _chosen(self, played: Played, checkpoints: Checkpoints | None) -> Picks:
        numbers = itertools.count()

        def play(grid: Grid) -> Floats:
            engine, own = self._trial(grid), checkpoints and checkpoints.of_trial(next(numbers))
            final = engine.outcome(range(engine.runs), played, own).final_regret
            with np.errstate(all="ignore"):
                final = np.where(np.isfinite(final), final, np.nan)
                return np.asarray(final.mean(-1) if self.has_mean else np.median(final, -1))

        return self.contest.chosen(play)

    def _engine(self, grid: Grid) -> Engine:
        curves = 0 if self.has_mean else _MOST_CURVES
        return self._laid_out(grid, self.times, self.study.seed, self.first_runs, curves)

    def _trial(self, grid: Grid) -> Engine:
        """Its seed is past all that a study may have, so no study scores its runs."""
        is_recorded = all(isinstance(point.environment, Recorded) for point in grid.points)
        runs = 1 if is_recorded else self.study.trial_runs
        times = Times(frozenset(grid.steps), False)
        self._size(grid, times, runs).check(runs, "trial_runs")
        return self._laid_out(grid, times, self.study.seed + LARGEST_SEED + 1, runs, 0)

    def _laid_out(self, grid: Grid, times: Times, seed: int, runs: int, curves: int) -> Engine:
        return Engine(grid, times, seed, self.study.dtype, self.workers, runs, curves, self._codes)

    def _size(self, grid: Grid, times: Times, runs: int) -> ResultsSize:
        first, marks = grid.points[0], len(times.logarithmic)
        curves = 0 if self.has_mean else min(_MOST_CURVES, runs)
        beside_runs = (4 + curves) * MOST_TIMES + 8 * len(AGES) + marks * (marks + 2)
        return ResultsSize(len(grid.points), len(first.entries), len(first.scores), beside_runs)

    def _assembled(self, time: Any, outcome: Outcome) -> xr.Dataset:
        attrs = {**self.described, "device": self.workers.hardware.kind}
        times = {"time": time, "log_time": self.times.logarithmic}
        with np.errstate(all="ignore"):
            results = assemble(self.study, self.engine.grid, times, outcome, attrs)
        return results.assign(choices(results, self.contest.grids, self.picks))
