"""The job that every contender does, and the outputs that each must produce."""

import math
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

PREDICTORS = ("base", "best_member", "mean_member", "hedge")
AGES = 16
"""Recovery is compared over this many rounds after a change point."""
BOUND, DELAY, FILTERS, FORGETTING, WINDOW = 4.0, 10, 16, 0.98, 100
OUTPUTS, PIECES, REGIMES, TRANSITION = 4, 20, 3, 50
FILL = 1 if jax.default_backend() == "cpu" else 64  # an accelerator needs more runs to be busy


class Workload(NamedTuple):
    """By default: Poisson drift, an all-history ridge base, a mutating swarm and Hedge."""

    features: int = 8
    mutants: int = 128
    mutation_rate: float = 0.1
    steps: int = 2000
    runs: int = 512
    drift_rate: float = 0.01
    jump_scale: float = 0.3
    noise: float = 0.3
    ridge: float = 0.1
    drift_ratio: float = 0.3
    learning_rate: float = 1.0
    discount: float = 0.95
    learner: str = "erm"
    rule: str = "hedge"
    selects: bool = False
    model: str = "linear"
    loss: str = "squared"
    hidden: int = 8
    """The width of the network, if the model is "mlp"."""
    step_size: float = 0.1
    evaluation_inputs: int = 128
    world: str = "jumps"

    @property
    def parameters(self) -> int:
        """How many coefficients a member has."""
        return (self.features + 2) * self.hidden + 1 if self.model == "mlp" else self.features

    @property
    def mutation_scale(self) -> float:
        """The scale that gives `drift_ratio`."""
        drift_variance = self.drift_rate * self.parameters * self.jump_scale**2
        return math.sqrt(self.drift_ratio * drift_variance / self.mutation_rate)

    @property
    def recorded(self) -> slice:
        """The rounds at which regret is reported: 250 of them, as in `ds.run`."""
        every = self.steps // 250
        return slice(every - 1, None, every)

    @property
    def member_steps(self) -> int:
        """The size of the job."""
        return self.runs * self.steps * (self.mutants + 1)


class Estimate(NamedTuple):
    """Means over runs, and their standard errors."""

    value: NDArray[np.float64]
    error: NDArray[np.float64]


class Outputs(NamedTuple):
    """A contender's results, with `PREDICTORS` on the last axis."""

    regret: Estimate
    """At each of `Workload.recorded`."""
    excess_by_age: Estimate
    win_rate: Estimate

    @staticmethod
    def pooled(
        regret: NDArray[np.floating], by_age: NDArray[np.floating], counts: NDArray[np.integer]
    ) -> "Outputs":
        """Pool per-run arrays. `counts` holds the rounds at each age, and then the wins."""
        return Outputs(
            _ratio(regret, np.ones((len(regret), 1, 1))),
            _ratio(by_age, counts[:, :AGES, None]),
            _ratio(counts[:, AGES], counts[:, 0]),
        )


def _ratio(totals: NDArray[np.number], counts: NDArray[np.number]) -> Estimate:
    value = totals.sum(0, dtype=np.float64) / counts.sum(0)
    return Estimate(value, np.sqrt(np.square(totals - value * counts).sum(0)) / counts.sum(0))
