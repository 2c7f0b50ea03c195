"""The members that weigh what others have said."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.hints import materialised
from driftswarm.core.component import PyTree
from driftswarm.core.tracing import chosen
from driftswarm.predictors.committee.bounds import bounded
from driftswarm.predictors.committee.member import Brief, Said, Units
from driftswarm.predictors.committee.models import view_of
from driftswarm.predictors.rules.auto import Auto
from driftswarm.predictors.rules.ml_poly import MLPoly
from driftswarm.predictors.rules.rule import RoundLoss, Rule

SWARMS = ("swarm", "filter_swarm")
MIXER = MLPoly(gradient_trick=True)
_EVEN_ODDS = 0.5 + 1e-6  # still on the side of the last class


class Blend(Rule):
    """ML-Poly over two rules: itself, which finds a lasting mixture, and `auto`, which switches."""

    def init(self, members: int) -> PyTree:
        return MIXER.init(members), Auto().init(members), MIXER.init(2)

    def weights(self, state: PyTree) -> jax.Array:
        lasting, switching = jnp.unstack(MIXER.weights(state[2]))
        return lasting * MIXER.weights(state[0]) + switching * Auto().weights(state[1])

    def update(self, state: PyTree, predictions: jax.Array, loss: RoundLoss) -> PyTree:
        inner = list(zip((MIXER, Auto()), state, strict=False))
        blends = jnp.stack([rule.predict(own, predictions) for rule, own in inner])
        updated = (rule.update(own, predictions, loss) for rule, own in inner)
        return *updated, MIXER.update(state[2], blends, loss)


def mixed(rule: Rule, state: PyTree, views: jax.Array) -> jax.Array:
    """The first view is taken out first, so that views which agree do so exactly."""
    views = materialised(views)
    return materialised(views[0] + rule.predict(state, views - views[0]))


def weighed(rule: Rule, state: PyTree, views: jax.Array, y: jax.Array) -> PyTree:
    """The rule's state after it has judged the `views` by squared error, if there were any."""
    has_views = jnp.isfinite(views[0])
    errors = materialised(jnp.where(has_views, views - y, 0))
    return chosen(has_views, rule.update(state, errors, jnp.square), state)


@dataclasses.dataclass(frozen=True)
class Family:
    """It says its `name`: a mixture of the `size` predictions that its `views` hold."""

    name: str
    views: tuple[str, ...]
    size: int

    def init(self, brief: Brief) -> PyTree:
        return MIXER.init(self.size)

    def says(self, state: PyTree, heard: Said, units: Units) -> Said:
        return {self.name: mixed(MIXER, state, self._views(heard))}

    def taught(self, state: PyTree, said: Said, y: jax.Array, units: Units) -> PyTree:
        return weighed(MIXER, state, self._views(said), y)

    def _views(self, said: Said) -> jax.Array:
        return bounded(jnp.concatenate([said[name] for name in self.views]), said["ends"])


class Repeats(NamedTuple):
    """How many labels had one before them, and how many of those were the same."""

    rows: jax.Array
    same: jax.Array


@dataclasses.dataclass(frozen=True)
class Last:
    """It says `repeat`: the last target, or the last class with its chance of coming again."""

    has_labels: bool

    def init(self, brief: Brief) -> Repeats:
        return Repeats(*jnp.zeros(2))

    def says(self, state: Repeats, heard: Said, units: Units) -> Said:
        last, chance = heard["last"], jnp.maximum((state.same + 1) / (state.rows + 2), _EVEN_ODDS)
        last = last * chance + (1 - last) * (1 - chance) if self.has_labels else last
        return {"repeat": jnp.where(units.rows > 0, last, jnp.nan)}

    def taught(self, state: Repeats, said: Said, y: jax.Array, units: Units) -> Repeats:
        same = jnp.nan_to_num(1 - jnp.abs(y - said["last"]).clip(max=1))
        return Repeats(state.rows + jnp.isfinite(said["last"]), state.same + same)


@dataclasses.dataclass(frozen=True)
class Combination:
    """It says its `name`: a blend of the `members` and the `guests`."""

    name: str
    members: tuple[str, ...]
    guests: tuple[str, ...]

    def init(self, brief: Brief) -> PyTree:
        return Blend().init(len(self.members) + len(self.guests))

    def says(self, state: PyTree, heard: Said, units: Units) -> Said:
        return {self.name: mixed(Blend(), state, self._views(heard))}

    def taught(self, state: PyTree, said: Said, y: jax.Array, units: Units) -> PyTree:
        return weighed(Blend(), state, self._views(said), y)

    def _views(self, said: Said) -> jax.Array:
        guests = (bounded(said[view_of(name)], said["ends"]) for name in self.guests)
        views = jnp.stack([*(said[name] for name in self.members), *guests])
        # It goes on where a forecast is missing, or a user's predictor has diverged.
        return jnp.where(jnp.isnan(views), said["kalman"], views)
