"""What a filter swarm holds possible before any data.

Its members are `lanes` of settled filters, each with a random walk of its own, and then the young
ones: a filter for each kind of change, at each of several ages. A size is the variance that the
model's output gains, over that of the noise, so none has units.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.core.component import Scalar

LABEL_NOISE = 4.0
"""A label at even odds says as much about its log-odds as a number with this noise variance."""
GRADED = slice(1, 11)
"""The lanes of an untold swarm whose walks rise in equal ratios."""

_GOLDEN_RATIO = (1 + 5**0.5) / 2
_FAINT_PRIORS, _FAINT_WALKS = (0.003, 0.05, 0.7), (0, 0, 1e-5)
_DECAYS = (0.92, 0.99)
_UNUSUAL_WALKS, _WALK_PENALTY = (3e-4, 0.1), 0.6  # over this range, prior odds fall as this power
_OPENING_WALKS = (0, 3e-4, 0, 0, 3e-3)  # as shares of a member's prior
_MOST_OPENING_PARAMETERS = 256
# A rate is learned as if so many such events had been seen already, in so many rounds.
_JUMP_COUNT, _NOISE_COUNT, WILD_COUNT, PRIOR_ROUNDS = 0.1, 0.03, 0.07, 100.0
_NOISE_LIFE = 30.0


class _Ranges(NamedTuple):
    priors: tuple[float, float]
    walks: tuple[float, float]
    jumps: tuple[float, float]
    decaying_walks: tuple[float, float]
    redraw_count: float
    """For real targets it is low, since two wild ones in a row would pass for a redraw."""


# Labels say little about log-odds past ±10, so data could never refute a larger guess.
_RANGES = {
    False: _Ranges((2, 3e3), (1e-5, 50), (1, 2e4), (3, 1), 0.025),
    True: _Ranges((0.05, 10), (1e-5, 5), (0.5, 50), (100, 0.3), 0.1),
}


@dataclasses.dataclass(frozen=True)
class Hypotheses:
    """The fixed part of a swarm. Arrays are by lane, by kind of change or by member."""

    walks: Any
    decays: Any
    """The share of a lane's distance from the start that is left after a round."""
    odds: Any
    is_faint: Any
    """Whether a lane stands for a signal that is too weak to be found in the opening."""
    priors: Any
    opening_walks: Any
    opening: int
    """For so many rounds the members stand for guesses of the signal's size, and none merge."""
    jumps: Any = ()
    """The sizes of the kinds of change that are jumps."""
    leaks: Any = ()
    """The share of each young member that grows one age older in a round."""
    counts: Any = ()
    """Where rates are learned, their prior. Two kinds then follow the jumps: redraws and noise."""
    rate: Scalar | None = None
    noise: Scalar | None = None
    """The variance of the noise, if it is known."""
    has_labels: bool = False
    memory: Scalar = np.inf

    @property
    def lanes(self) -> int:
        """How many members are settled."""
        return len(self.walks)

    @property
    def kinds(self) -> int:
        """How many kinds of change there are."""
        return len(self.counts) or len(self.jumps)

    @property
    def members(self) -> int:
        """How many filters there are."""
        return len(self.priors)

    @property
    def learns_rates(self) -> bool:
        """Whether it has to find out how often the world changes."""
        return bool(len(self.counts))

    @property
    def is_newborn(self) -> Any:
        """Which members guess at a change in the coming round."""
        return np.isin(range(self.members), range(self.lanes, self.lanes + self.kinds))

    @property
    def is_late(self) -> Any:
        """Which members take the very first target for wild: an eighth of the young."""
        return (
            np.isin(range(self.members), range(self.lanes + 1, self.members, 8)) & self.learns_rates
        )

    @property
    def is_wary(self) -> Any:
        """Which members expect wild targets in the opening: the late, and a quarter more."""
        return np.isin(range(self.members), range(self.lanes + 3, self.members, 4)) | self.is_late

    def of_lanes(self, values: Any, other: float = 0) -> jax.Array:
        """A value for each member: these for the lanes, and the `other` for the young."""
        return jnp.pad(jnp.asarray(values, float), (0, len(self.leaks)), constant_values=other)

    def of_kind(self, kind: int, ages: int | None = None) -> Any:
        """Which members stand for this `kind` of change, at the first so many `ages`."""
        found = np.zeros(self.members, bool)
        found[self.lanes + kind % self.kinds :: self.kinds][:ages] = True
        return found


def untold(rounds_to_fit: float, has_labels: bool, ages: int, memory: Scalar) -> Hypotheses:
    """For any world. It takes `rounds_to_fit` to see as many numbers as there are parameters."""
    ranges = _RANGES[has_labels]
    graded = np.geomspace(*ranges.walks, GRADED.stop - GRADED.start)
    walks = np.concatenate([[0], graded, _FAINT_WALKS, ranges.decaying_walks])
    favour = np.repeat([2, 1, 0.7, 0.05], [1, len(graded), len(_FAINT_WALKS), len(_DECAYS)])
    is_faint = np.isin(range(len(walks)), GRADED.stop + np.arange(len(_FAINT_WALKS)))
    jumps = np.geomspace(*ranges.jumps, 6)
    lives = np.append(_lives(jumps, rounds_to_fit), [2 * rounds_to_fit, _NOISE_LIFE])
    leaks = _leaks(np.append(rounds_to_fit / 2 / jumps, [1, 1]), lives, ages, np)
    priors = _ladder(*ranges.priors, len(walks) + len(leaks))
    priors[: len(walks)][is_faint] = _FAINT_PRIORS
    young_walks = priors[len(walks) :] * np.resize(_OPENING_WALKS, len(leaks))
    return Hypotheses(
        walks=walks,
        decays=np.append(np.ones(len(walks) - len(_DECAYS)), _DECAYS),
        odds=_odds(walks, favour),
        is_faint=is_faint,
        priors=priors,
        opening_walks=np.append(walks, young_walks),
        opening=_opening(rounds_to_fit),
        jumps=jumps,
        leaks=leaks,
        counts=np.array(
            [*[_JUMP_COUNT] * len(jumps), ranges.redraw_count, _NOISE_COUNT * (not has_labels)]
        ),
        noise=LABEL_NOISE if has_labels else None,
        has_labels=has_labels,
        memory=memory,
    )


def members(ages: int) -> int:
    """How many filters an untold swarm has."""
    return untold(1, False, ages, np.inf).members


def told(
    rounds_to_fit: float, has_labels: bool, ages: int, rate: Scalar, jump: Scalar, noise: Scalar
) -> Hypotheses:
    """For jumps of this `rate`, in which each parameter gains `jump` times the `noise` variance."""
    jumps = jnp.reshape(jump, 1)
    size = jumps * rounds_to_fit + 1e-6
    return Hypotheses(
        walks=np.zeros(1),
        decays=np.ones(1),
        odds=np.ones(1),
        is_faint=np.zeros(1, bool),
        priors=np.geomspace(*(_RANGES[True].priors if has_labels else (0.4, 1e5)), 2 * ages + 3)[
            1::2
        ],
        opening_walks=jnp.full(1 + ages, rate * jump),
        opening=_opening(rounds_to_fit),
        jumps=jumps,
        leaks=_leaks(jnp.ones(1), _lives(size, rounds_to_fit), ages, jnp),
        rate=rate,
        noise=noise,
        has_labels=has_labels,
    )


def walks_only(
    rounds_to_fit: float, walks: Any, memory: Scalar, has_labels: bool = False
) -> Hypotheses:
    """For a bank of plain Kalman filters, which expect no jumps and no wild targets."""
    return Hypotheses(
        walks=walks,
        decays=np.ones(len(walks)),
        odds=_odds(walks, 1),
        is_faint=np.zeros(len(walks), bool),
        priors=_ladder(*(_RANGES[True].priors if has_labels else (1e-3, 1e5)), len(walks)),
        opening_walks=walks,
        opening=_opening(rounds_to_fit),
        noise=LABEL_NOISE if has_labels else None,
        has_labels=has_labels,
        memory=memory,
    )


def _odds(walks: Any, favour: Any) -> Any:
    """Slow drift is favoured, since fast drift soon proves itself."""
    odds = favour * np.clip(walks, *_UNUSUAL_WALKS) ** -_WALK_PENALTY
    return odds / odds.sum()


def _ladder(low: float, high: float, members: int) -> Any:
    """Guesses of the signal's size, spread evenly over any run of neighbouring members."""
    return low * (high / low) ** ((0.5 + _GOLDEN_RATIO * np.arange(members)) % 1)


def _opening(rounds_to_fit: float) -> int:
    return 12 + round(1.25 * min(rounds_to_fit, _MOST_OPENING_PARAMETERS))


def _lives(sizes: Any, rounds_to_fit: float) -> Any:
    """About how long it takes to confirm a jump, which is longer for a small one."""
    return 2 * rounds_to_fit * (1 + 8 / (sizes + 0.1))


def _leaks(first: Any, last: Any, ages: int, arrays: Any) -> Any:
    """From the `first` age to the `last`, the time that a guess stays rises in equal ratios."""
    first = arrays.maximum(first, 1)[None]
    stays = first * (arrays.maximum(last[None], first) / first) ** np.linspace(0, 1, ages)[:, None]
    return arrays.where(np.arange(ages)[:, None] == 0, 1, 1 / stays).ravel()
