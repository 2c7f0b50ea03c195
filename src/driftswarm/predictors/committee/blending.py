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
from driftswarm.predictors.rules.rule import Rule

SWARMS = ("swarm", "filter_swarm")
MIXER = MLPoly(gradient_trick=True)
_RULES = MIXER, Auto()
_MOST_ERRORS = 3
_EVEN_ODDS = 0.5 + 1e-6  # still on the side of the last class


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
        return {"repeat": last}

    def taught(self, state: Repeats, said: Said, y: jax.Array, units: Units) -> Repeats:
        same = jnp.nan_to_num(1 - jnp.abs(y - said["last"]).clip(max=1))
        return Repeats(state.rows + jnp.isfinite(said["last"]), state.same + same)


@dataclasses.dataclass(frozen=True)
class Combination:
    """It says its `name`: a blend of the `members` and the `guests`.

    ML-Poly finds a lasting mixture, and the rule `auto` switches. A third rule weighs those two.
    """

    name: str
    members: tuple[str, ...]
    guests: tuple[str, ...]

    def init(self, brief: Brief) -> PyTree:
        count = len(self.members) + len(self.guests)
        return tuple(rule.init(count) for rule in _RULES), MIXER.init(len(_RULES))

    def says(self, state: PyTree, heard: Said, units: Units) -> Said:
        views, paired = self._views(heard), zip(_RULES, state[0], strict=True)
        blends = jnp.stack([mixed(rule, own, views) for rule, own in paired])
        return {self.name: mixed(MIXER, state[1], blends), f"{self.name}_views": blends}

    def taught(self, state: PyTree, said: Said, y: jax.Array, units: Units) -> PyTree:
        views, paired = self._views(said), zip(_RULES, state[0], strict=True)
        states = tuple(weighed(rule, own, views, y) for rule, own in paired)
        return states, weighed(MIXER, state[1], said[f"{self.name}_views"], y)

    def _views(self, said: Said) -> jax.Array:
        guests = (bounded(said[view_of(name)], said["ends"]) for name in self.guests)
        views = jnp.stack([*(said[name] for name in self.members), *guests])
        # It goes on where a forecast is missing, or a user's predictor has diverged.
        views = jnp.where(jnp.isnan(views), said["kalman"], views)
        if "forecast" not in said:
            return views
        # An input that is new may be a slip, so there the models cannot stray far from a forecast.
        centre, reach = said["forecast"], _MOST_ERRORS * said["usual_error"]
        is_held = (said["is_new"] > 0) & jnp.isfinite(centre)
        return jnp.where(is_held, views.clip(centre - reach, centre + reach), views)
