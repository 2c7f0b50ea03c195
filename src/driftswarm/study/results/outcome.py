"""What is kept of finished runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from driftswarm.core.means import Floats, Mean
from driftswarm.study.execution.programs import Samples
from driftswarm.study.results.estimates import Ratio
from driftswarm.worlds.controls import CONTROLS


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

    def at(self, points: Any) -> "Pooled":
        """The estimates at some of the points."""
        rows: Pooled = jax.tree.map(lambda leaf: leaf[points] if np.ndim(leaf) else leaf, self)
        return rows

    @staticmethod
    def joined(parts: Sequence["Pooled"]) -> "Pooled":
        """Estimates over the same runs at different points, as one."""
        whole: Pooled = jax.tree.map(
            lambda *leaves: np.concatenate(leaves) if np.ndim(leaves[0]) else leaves[0], *parts
        )
        return whole


class Outcome(NamedTuple):
    """Consecutive runs at some grid points."""

    final_regret: Floats
    """As (point, predictor, run)."""
    pooled: Pooled
    controls: NDArray[np.float32]
    """As (point, control, run)."""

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
        outcome: Outcome = jax.tree.map(
            lambda leaf: np.array(leaf) if np.ndim(leaf) else leaf,
            Outcome(
                regret[..., -1].transpose(1, 2, 0),
                pooled,
                samples.controls.transpose(1, 2, 0).astype(np.float32),
            ),
        )
        return outcome

    def with_leaves(self, leaves: Sequence[Any]) -> "Outcome":
        """The outcome that is laid out like this one, and has these `leaves`."""
        values = [leaf if np.ndim(leaf) else int(leaf) for leaf in leaves]
        if len(values) < len(jax.tree.leaves(self)):  # as version 0.1 stored them
            values.append(no_controls(leaves[0]))
        outcome: Outcome = jax.tree.unflatten(jax.tree.structure(self), values)
        return outcome

    @property
    def runs(self) -> int:
        """How many runs it holds."""
        return int(self.final_regret.shape[-1])

    def merged(self, later: "Outcome") -> "Outcome":
        """These runs, then the `later` ones."""
        final = np.concatenate([self.final_regret, later.final_regret], -1)
        controls = np.concatenate([self.controls, later.controls], -1)
        return Outcome(final, self.pooled.merged(later.pooled), controls)


def no_controls(final_regret: Floats) -> NDArray[np.float32]:
    """The controls of runs that have none."""
    return np.full((len(final_regret), len(CONTROLS), final_regret.shape[-1]), np.nan, np.float32)
