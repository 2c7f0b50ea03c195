"""Playing one predictor through a chunk of rounds.

A `Player` shows its predictor one round at a time. Some of our own classes have a faster one that
works on the whole chunk. It is chosen by the exact class, so no subclass ever sees a later round.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import jax

from driftswarm.backend.hints import scan_rows
from driftswarm.core.component import PyTree
from driftswarm.models.fits import predicted, simplified
from driftswarm.predictors.predictor import Predictor
from driftswarm.predictors.screening import learn_screened
from driftswarm.predictors.task import Observation, Task
from driftswarm.worlds.risk import Risk
from driftswarm.worlds.world import Round

Rows: TypeAlias = dict[str, Any]
"""What is recorded of rounds: by the field of a trajectory, and then by predictor."""
P = TypeVar("P", bound=type[Predictor])
_FAST_PLAYERS: dict[type[Predictor], type["Player"]] = {}


@dataclasses.dataclass
class Player:
    """A predictor in one run. With no `risk` it is not scored; `wanted` names what to record."""

    predictor: Any
    key: jax.Array
    task: Task
    name: str = ""
    risk: Risk | None = None
    wanted: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        """Prepare whatever lasts for the whole run."""

    def start(self) -> PyTree:
        """The predictor's state before any round."""
        return self.predictor.init_for(self.key, self.task)

    def play(self, state: PyTree, rounds: Round, references: PyTree) -> tuple[PyTree, Rows]:
        """Play the `rounds`, which are scored against the risk's `references`."""
        if not self.predictor.has_fit or self.wanted & {"variances", "change_chances"}:
            return self.scan(state, rounds, self.observe, references)
        state, fits = self.fits(state, rounds)
        return state, jax.vmap(self._observe_fit)(fits, rounds, references)

    def observe(self, state: PyTree, now: Round, reference: PyTree) -> Rows:
        """What is recorded of one round, before it is learned from."""
        predictor, predict = self.predictor, self._function(state)
        if predictor.has_fit:
            rows = self._observe_fit(predictor.params(state), now, reference)
        else:
            rows = self.named(predictions=lambda: predict(now.x))
            if self.risk is not None:
                rows["excess"] = {self.name: self.risk.of_function(predict, reference)}
        return rows | self.named(
            variances=lambda: predictor.predictive_variance(state, now.x),
            change_chances=lambda: predictor.change_chance(state),
        )

    def fits(self, state: PyTree, rounds: Round) -> tuple[PyTree, PyTree]:
        """Learn from the `rounds`; give the last state, and the fit held before each."""
        return self.scan(state, rounds, lambda state, *_: self.predictor.params(state))

    def scan(
        self, state: PyTree, rounds: Round, keep: Callable[..., PyTree], extra: PyTree = None
    ) -> tuple[PyTree, PyTree]:
        """Learn round by round, and stack `keep(state, round, extra)` from before each."""
        predictor = self.predictor

        def step(state: PyTree, row: tuple[Round, PyTree]) -> tuple[PyTree, PyTree]:
            kept, seen = keep(state, *row), self.seen(row[0])
            state = predictor.reveal(state, row[0].changed) if predictor.hindsight else state
            return learn_screened(predictor, state, seen, self.task.clean), kept

        return scan_rows(step, state, (rounds, extra))

    @staticmethod
    def reach(predictor: Any, paths: tuple[str, ...]) -> PyTree:
        """The parts of its state that the settings at `paths` can affect, as axes for `vmap`."""
        return 0

    def seen(self, now: Round) -> Observation:
        """All that a predictor is shown of a round."""
        x, y = now.lesson or (now.x, now.y)
        return Observation(x, y, self.task.model, self.task.loss)

    def named(self, **records: Callable[[], Any]) -> Rows:
        """Those of the `records` that are wanted and exist, under this predictor's name."""
        made = {field: make() for field, make in records.items() if field in self.wanted}
        return {field: {self.name: value} for field, value in made.items() if value is not None}

    def _function(self, state: PyTree) -> Callable[[jax.Array], jax.Array]:
        return functools.partial(self.predictor.predicted, state, self.task.model)

    def _observe_fit(self, fit: PyTree, now: Round, reference: PyTree) -> Rows:
        model = self.task.model
        fit = simplified(model, fit)
        rows = self.named(iterates=lambda: fit, predictions=lambda: predicted(model, fit, now.x))
        if self.risk is not None:
            score = self.risk.excess(self.risk.statistic(fit, reference), reference)
            rows["excess"] = {self.name: score[0]}
        return rows


def played_by(player: type[Player]) -> Callable[[P], P]:
    """Give a class of ours, and none of its subclasses, a faster `player`."""

    def register(predictor: P) -> P:
        _FAST_PLAYERS[predictor] = player
        return predictor

    return register


def player_class(predictor: Predictor) -> type[Player]:
    """The kind of player that `predictor` has."""
    return _FAST_PLAYERS.get(type(predictor), Player)


def player_for(predictor: Predictor, key: jax.Array, task: Task, **settings: Any) -> Player:
    """The player of `predictor`. Only one that declares hindsight is told the true world."""
    told = task if predictor.hindsight else task.with_fields({"environment": None})
    return player_class(predictor)(predictor, key, told, **settings)
