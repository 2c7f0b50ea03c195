"""What a run returns.

Examples:
    >>> import driftswarm as ds
    >>> ds.AGES[14:22].tolist(), int(ds.AGES[-1])
    ([14, 15, 16, 20, 24, 28, 32, 40], 3584)
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.core.component import PyTree

AGES = np.array([*range(16), *(step << octave for octave in range(2, 10) for step in (4, 5, 6, 7))])
"""The numbers of rounds since a change point at which recovery is measured.

They are 0 to 15, and then four to an octave up to 3,584. Age 0 is the change point itself. They
label the last axis of a trajectory's `age_counts` and `age_totals`, and the `age` of results.

Examples:
    >>> import driftswarm as ds
    >>> ds.AGES[14:22].tolist(), int(ds.AGES[-1])
    ([14, 15, 16, 20, 24, 28, 32, 40], 3584)
"""

PARTS = ("start", "gap", "adaptation")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Trajectory:
    """The results of one run, as `simulate` returns them.

    Dicts are keyed by predictor, and arrays over time have a row for each of `time`. Whatever was
    not recorded is None. It is a pytree, so under `jax.vmap` each array gains an axis of runs.

    Attributes:
        time: The recorded rounds, counted from 1. The last is always the final round.
        regret: Excess risk, summed over every round so far.
        excess: Excess risk in the recorded round.
        changed: Whether the recorded round was a change point.
        age_counts: The number of rounds that came each of `AGES` rounds after the latest change
            point.
        age_totals: Excess risk, summed over those rounds.
        before_changes: Regret before the first change point.
        counts: For each swarm, its `wins`. The simulation's own swarm goes by the name "base".
        path_length: The summed distance between the truths of consecutive rounds, if the world
            has a truth.
        scores: The value of each of the simulation's `scores`, by its name and then by predictor.
            `best_member` makes no predictions, so it has none.
        diagnostics: For each swarm, its `mutation_scale`, and any recorded `weights` and `members`.
        predictions: With `record="predictions"`, what each deployable predictor said of the
            round's input.
        variances: With `record="variances"`, the predictive variance of each predictor that has
            one.
        change_chances: With `record="change_chances"`, each predictor's chance that the world had
            just changed before the round, if it has one.
        iterates: With `record="iterates"`, the round's fit of each predictor that has one.
        recorded: With a dict of functions in `record`, what each made of the predictors' states,
            under the function's name.
        truth: With `record="truth"`, the true parameters.
        conditions: With `record="truth"`, those of `input_mean`, `input_scale` and `noise_scale`
            that move.
        x: With `record="data"`, the inputs.
        y: With `record="data"`, the targets.

    Examples:
        Every input and target is 1, and both learners start from 0. The slow one halves its error
        in each round, so its losses are 1, 1/4 and 1/16. The fast one's are 1, 0 and 0.

        >>> import jax
        >>> import driftswarm as ds
        >>> world = ds.Recorded(x=[[1.0]] * 3, y=[1.0] * 3)
        >>> rivals = {"slow": ds.Optax(learning_rate=0.25), "fast": ds.Optax(learning_rate=0.5)}
        >>> simulation = ds.Simulation(environment=world, learner=None, baselines=rivals)
        >>> run = ds.simulate(simulation, jax.random.key(0), steps=3)
        >>> run.time.tolist(), run.excess["slow"].tolist(), int(run.changes)
        ([1, 2, 3], [1.0, 0.25, 0.0625], 0)
    """

    time: jax.Array
    regret: dict[str, jax.Array]
    excess: dict[str, jax.Array]
    changed: jax.Array
    age_counts: jax.Array
    age_totals: dict[str, jax.Array]
    before_changes: dict[str, jax.Array]
    counts: dict[str, dict[str, jax.Array]]
    diagnostics: dict[str, dict[str, PyTree]] | None = None
    predictions: dict[str, jax.Array] | None = None
    variances: dict[str, jax.Array] | None = None
    iterates: dict[str, PyTree] | None = None
    recorded: dict[str, PyTree] | None = None
    truth: jax.Array | None = None
    x: jax.Array | None = None
    y: jax.Array | None = None
    conditions: dict[str, jax.Array] | None = None
    path_length: jax.Array | None = None
    scores: dict[str, dict[str, jax.Array]] | None = None
    change_chances: dict[str, jax.Array] | None = None

    @property
    def changes(self) -> jax.Array:
        """The number of change points."""
        return self.age_counts[..., 0]

    @property
    def split(self) -> dict[str, dict[str, jax.Array]]:
        """Each predictor's final regret as "start", "gap" and "adaptation", which add up to it.

        They are the rounds before the first change point, the gaps at change points, and the cost
        of adapting in the rounds after them.
        """
        parts = {}
        for name, regret in self.regret.items():
            start, gap = self.before_changes[name], self.age_totals[name][..., 0]
            adapting = jnp.where(self.age_counts[..., 1] > 0, regret[..., -1] - start - gap, 0)
            parts[name] = dict(zip(PARTS, (start, gap, adapting), strict=True))
        return parts

    @property
    def wins(self) -> Any:
        """The number of change points at which a mutant had strictly less risk than the base.

        Like the other properties of the swarm, it is None if the simulation has none.
        """
        return self.counts.get("base", {}).get("wins")

    @property
    def win_rate(self) -> Any:
        """The share of this run's change points that a mutant won; NaN if it had none."""
        return None if self.wins is None else self.wins / self.changes.astype(float)

    @property
    def mutation_scale(self) -> Any:
        """The scale of the round's mutations, which a controller steers."""
        return self._of_the_swarm("mutation_scale")

    @property
    def weights(self) -> Any:
        """With `record="weights"`, each rule's weights as (time, member). Member 0 is the base."""
        return self._of_the_swarm("weights")

    @property
    def members(self) -> PyTree:
        """With `record="members"`, the members' parameters as (time, member, ...)."""
        return self._of_the_swarm("members")

    def _of_the_swarm(self, name: str) -> Any:
        return (self.diagnostics or {}).get("base", {}).get(name)
