"""What is kept of finished runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from driftswarm.core.means import Floats, JointMean, Mean
from driftswarm.study.execution.programs import Samples
from driftswarm.study.results.estimates import Ratio


class Pooled(NamedTuple):
    """Estimates over some runs. Every array has a row for each grid point."""

    regret: Mean
    excess_by_age: Ratio
    rates: dict[str, Ratio]
    regret_split: Mean
    series: dict[str, Mean]
    curves: Floats
    """The first runs' regret over time, runs last. They are kept only where it has no mean."""

    def merged(self, later: "Pooled") -> "Pooled":
        """The estimates over both sets of runs."""
        more_curves = later.curves.shape[-1]
        with np.errstate(all="ignore"):  # a diverged run makes its estimates NaN, as it should
            return Pooled(
                self.regret.merged(later.regret),
                self.excess_by_age.merged(later.excess_by_age),
                {name: each.merged(later.rates[name]) for name, each in self.rates.items()},
                self.regret_split.merged(later.regret_split),
                {name: each.merged(later.series[name]) for name, each in self.series.items()},
                np.concatenate([self.curves, later.curves], -1) if more_curves else self.curves,
            )


class Outcome(NamedTuple):
    """Consecutive runs at some grid points."""

    final_regret: Floats
    """As (point, predictor, run)."""
    pooled: Pooled
    controls: NDArray[np.float32]
    """As (point, control, run)."""
    per_run: dict[str, NDArray[np.float32]]
    """As (point, ..., run)."""
    marked: JointMean
    """Regret after the rounds that are evenly spaced in log."""

    @staticmethod
    def of(samples: Samples, curves: int) -> "Outcome":
        """Pool float64 `samples` where they lie, keeping the first `curves` whole."""
        regret, counts = samples.regret, samples.age_counts
        with np.errstate(all="ignore"):
            pooled = Pooled(
                Mean.of(regret),
                Ratio.of(samples.age_totals, counts[:, :, None]),
                {name: Ratio.of(each, counts[..., 0]) for name, each in samples.rates.items()},
                Mean.of(samples.split),
                {name: Mean.of(each) for name, each in samples.series.items()},
                regret[:curves].transpose(1, 2, 3, 0),
            )
            marked = JointMean.of(samples.marked)
        controls, per_run = jax.tree.map(
            lambda leaf: leaf.transpose(*range(1, leaf.ndim), 0).astype(np.float32),
            (samples.controls, samples.per_run),
        )
        outcome: Outcome = jax.tree.map(
            lambda leaf: np.array(leaf) if np.ndim(leaf) else leaf,
            Outcome(
                regret[..., -1].transpose(1, 2, 0),
                pooled,
                controls,
                per_run,
                marked,
            ),
        )
        return outcome

    def with_leaves(self, leaves: Sequence[Any]) -> "Outcome":
        """The outcome that is laid out like this one, and has these `leaves`."""
        values = [leaf if np.ndim(leaf) else int(leaf) for leaf in leaves]
        values += jax.tree.leaves(self.unknown(leaves[0]))[len(values) :]  # which 0.1 did not store
        outcome: Outcome = jax.tree.unflatten(jax.tree.structure(self), values)
        return outcome

    @property
    def runs(self) -> int:
        """How many runs it holds."""
        return int(self.final_regret.shape[-1])

    def unknown(self, final_regret: Floats) -> "Outcome":
        """This layout for other runs, with NaN for all that follows `pooled`."""
        points, runs = len(final_regret), final_regret.shape[-1]
        controls, per_run = jax.tree.map(
            lambda leaf: np.full((points, *leaf.shape[1:-1], runs), np.nan, np.float32),
            (self.controls, self.per_run),
        )
        means = (np.full((points, *each.shape[1:]), np.nan) for each in self.marked[1:])
        return Outcome(final_regret, self.pooled, controls, per_run, JointMean(runs, *means))

    def merged(self, later: "Outcome") -> "Outcome":
        """These runs, then the `later` ones."""
        by_run = jax.tree.map(lambda *both: np.concatenate(both, -1), self.by_run, later.by_run)
        return _assembled(by_run, _merged(self.estimates, later.estimates))

    @property
    def by_run(self) -> tuple[Any, ...]:
        """The parts that have a column for each run."""
        return self.final_regret, self.controls, self.per_run

    @property
    def estimates(self) -> tuple[Pooled, JointMean]:
        """The parts that pool the runs."""
        return self.pooled, self.marked

    def at_times(self, linear: NDArray[np.integer], marks: NDArray[np.integer]) -> "Outcome":
        """With its records over time moved to these places, and NaN where a place is -1."""

        def moved(values: Floats, places: NDArray[np.integer], axis: int = -1) -> Floats:
            if len(places) == values.shape[axis]:
                return values
            gaps = np.full_like(values.take([0], axis), np.nan)
            return np.concatenate([values, gaps], axis).take(places, axis)

        def over_time(mean: Mean) -> Mean:
            return Mean(mean.runs, moved(mean.value, linear), moved(mean.squares, linear))

        pooled = self.pooled._replace(
            regret=over_time(self.pooled.regret),
            series={name: over_time(each) for name, each in self.pooled.series.items()},
            curves=moved(self.pooled.curves, linear, -2),
        )
        runs, value, products = self.marked
        marked = JointMean(runs, moved(value, marks), moved(moved(products, marks), marks, -2))
        return self._replace(pooled=pooled, marked=marked)


class Gathering:
    """Puts the outcomes of blocks together. Each subgrid's must come in the order of their runs."""

    def __init__(self, points: int, runs: range) -> None:
        self._points, self._runs = points, runs
        self._by_run: Any = None
        self._estimates: dict[tuple[int, ...], tuple[Pooled, JointMean]] = {}

    def add(self, points: NDArray[np.integer], runs: range, outcome: Outcome) -> None:
        """Take in those `runs` at these `points`, of which any that are -1 are dropped."""
        self._by_run = self._by_run or jax.tree.map(
            lambda leaf: np.empty((self._points, *leaf.shape[1:-1], len(self._runs)), leaf.dtype),
            outcome.by_run,
        )
        own = slice(runs.start - self._runs.start, runs.stop - self._runs.start)
        for whole, part in zip(*map(jax.tree.leaves, (self._by_run, outcome.by_run)), strict=True):
            whole[points[points >= 0], ..., own] = part[points >= 0]
        earlier = self._estimates.get(key := tuple(points))
        self._estimates[key] = _merged(earlier, outcome.estimates) if earlier else outcome.estimates

    def whole(self) -> Outcome:
        """All the runs, at every point in its order."""
        order = np.argsort(np.concatenate(list(self._estimates)))[-self._points :]
        estimates = jax.tree.map(
            lambda *leaves: np.concatenate(leaves)[order] if np.ndim(leaves[0]) else leaves[0],
            *self._estimates.values(),
        )
        return _assembled(self._by_run, estimates)


def _merged(
    first: tuple[Pooled, JointMean], later: tuple[Pooled, JointMean]
) -> tuple[Pooled, JointMean]:
    with np.errstate(all="ignore"):
        return first[0].merged(later[0]), first[1].merged(later[1])


def _assembled(by_run: tuple[Any, ...], estimates: tuple[Pooled, JointMean]) -> Outcome:
    return Outcome(by_run[0], estimates[0], by_run[1], by_run[2], estimates[1])
