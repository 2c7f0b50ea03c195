"""A learner, its swarm and their synthesis as one online predictor."""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from driftswarm.core import draws
from driftswarm.core.component import Component, PyTree, named_parts, part
from driftswarm.core.derivatives import jumping
from driftswarm.core.errors import StudyError
from driftswarm.core.sums import spread
from driftswarm.core.tracing import after, materialised, working_numbers
from driftswarm.core.validation import Checker, validate
from driftswarm.learners.erm import ERM
from driftswarm.learners.learner import Learner, Observation, Task
from driftswarm.models.fits import combined, members_of, simplified
from driftswarm.models.linear import Linear
from driftswarm.models.losses import Loss, Squared, shaped_like
from driftswarm.models.model import Model
from driftswarm.swarm.controller import Feedback
from driftswarm.swarm.events import Events
from driftswarm.swarm.swarm import Swarm
from driftswarm.synthesis.auto import Auto
from driftswarm.synthesis.rule import RoundLoss, Rule, inherited


class EnsembleState(NamedTuple):
    """Everything that an `Ensemble` has learned, as a pytree of plain arrays."""

    learner: PyTree
    offsets: jax.Array
    """Each member's distance from the base, as (coefficient, member), which vectorises best."""
    rules: dict[str, PyTree]
    controller: PyTree
    selection: PyTree
    key_data: jax.Array
    round: jax.Array


class Forecast(NamedTuple):
    """The predictions for one round."""

    members: jax.Array
    """Members first; member 0 is the base."""
    synthesis: dict[str, jax.Array]


class Ensemble(Component):
    """The swarm as a pure `init` / `predict` / `update` object, which the simulator also runs.

    A round is one input or a minibatch, and its loss is the mean over all that is predicted. With
    `learner=None` the caller does the training, and passes the parameters as `base`.

    >>> ensemble = Ensemble(swarm=Swarm(size=8))
    >>> state = ensemble.init(jax.random.key(0), jnp.zeros(3))
    >>> state = ensemble.update(state, jnp.ones(3), 2.0)
    >>> ensemble.predict(state, jnp.ones((5, 3))).members.shape
    (9, 5)
    """

    model: Model = part(Model, Linear)
    loss: Loss = part(Loss, Squared)
    learner: Learner | None = part(Learner, ERM, optional=True)
    swarm: Swarm = part(Swarm)
    synthesis: dict[str, Rule] = named_parts(Rule, lambda: {"auto": Auto()}, Auto)

    def init(self, key: jax.Array, params: PyTree) -> EnsembleState:
        """The state for the first round, given the model's starting parameters."""
        validate(self)
        params = self.model.as_parameters(params)
        checker, ratio = Checker("swarm"), self.swarm.mutation.drift_ratio
        coefficients = self.model.mutable_size(params)
        self.swarm.check_against(checker, coefficients)
        if self.learner is not None:
            self.learner.check_task(Checker("learner"), Task(self.model, self.loss))
        checker.require(
            ratio is None, "mutation.drift_ratio", ratio, "needs a simulated world. Set scale."
        )
        working = working_numbers(self)
        return working.start(working.events(draws.checked_key(key), coefficients), key, params)

    def start(self, events: Events, key: jax.Array, params: PyTree) -> EnsembleState:
        """`init` with no checks, for mutations that are already planned."""
        swarm, members, scale = self.swarm, self.swarm.size + 1, self.swarm.mutation.set_scale
        offsets = scale * events.first()
        return EnsembleState(
            learner=None if self.learner is None else self.learner.init(params),
            offsets=offsets,
            rules={name: rule.init(members) for name, rule in self.synthesis.items()},
            controller=swarm.controller.init(offsets, scale),
            selection=swarm.selection.init(members),
            key_data=draws.checked_key(key),
            round=jnp.zeros((), jnp.int32),
        )

    def predict(self, state: EnsembleState, x: PyTree, *, base: PyTree = None) -> Forecast:
        """Each member's and each rule's prediction for the input `x`.

        `base`, here and below, stands in for the learner's fit, for a caller who does the training.
        """
        members = self._predictions(state, self._input(state, x), self._base(state, base))
        synthesis = {
            name: rule.predict(state.rules[name], members) for name, rule in self.synthesis.items()
        }
        if self.swarm.selects or (base is None and self.learner and not self.learner.continuous):
            return jumping("the swarm's forecast", Forecast(members, synthesis), state)
        for name in (name for name, rule in self.synthesis.items() if not rule.continuous):
            synthesis[name] = jumping(name, synthesis[name], state.rules[name])
        return Forecast(members, synthesis)

    def update(
        self,
        state: EnsembleState,
        x: PyTree,
        y: jax.Array,
        *,
        base: PyTree = None,
        increments: jax.Array | None = None,
    ) -> EnsembleState:
        """Learn from one round, then mutate for the next. Given a `base`, the learner sits out.

        `increments` are the mutation at unit scale, shaped like `state.offsets`, if it was drawn
        earlier. Otherwise it is drawn here, with the same result.
        """
        x, y = self._input(state, x), jnp.asarray(y, float if self.loss.elementwise else None)
        fit = self._base(state, base)
        if base is None and self.learner is not None:
            with jax.default_matmul_precision("highest"):
                seen = Observation(x, y, self.model, self.loss)
                state = state._replace(learner=self.learner.learn(state.learner, seen))
        if increments is None:
            events = working_numbers(self).events(state.key_data, len(state.offsets))
            increments = events.after(state.round, 1)[0]
        chex.assert_equal_shape([increments, state.offsets])

        members, offsets = after(self._predictions(state, x, fit), state.offsets)
        loss = functools.partial(self.loss.of_round, target=y)
        rules = self.synthesis.items()
        state = state._replace(
            offsets=offsets,
            rules={name: rule.update(state.rules[name], members, loss) for name, rule in rules},
        )
        mutation = self.swarm.mutation
        if self.swarm.is_steered:
            rate, decay = jnp.asarray(mutation.rate, float), jnp.asarray(mutation.decay, float)
            target = shaped_like(members[0], y, "The controller")
            feedback = Feedback(members, target, offsets, rate, decay, self.swarm.selects)
            state = state._replace(
                controller=self.swarm.controller.update(state.controller, feedback)
            )
        if self.swarm.selects:
            state = self._selected(state, members, loss)
        kept, scale = (
            spread(jnp.asarray(factor, float), len(members))[None]
            for factor in (1 - mutation.decay, self.scale(state))
        )
        offsets = kept * state.offsets + scale * increments
        return state._replace(offsets=offsets, round=state.round + 1)

    def members(self, state: EnsembleState, *, base: PyTree = None) -> PyTree:
        """Every member's parameters, stacked members first. Leaves that never mutate are not."""
        return members_of(self.model, self._base(state, base), state.offsets)

    def weights(self, state: EnsembleState) -> dict[str, jax.Array]:
        """Each rule's weights over the members."""
        return {name: rule.weights(state.rules[name]) for name, rule in self.synthesis.items()}

    def scale(self, state: EnsembleState) -> jax.Array:
        """The scale of the latest mutations, which a controller steers."""
        swarm = self.swarm
        return (
            swarm.controller.scale(state.controller)
            if swarm.is_steered
            else swarm.mutation.set_scale
        )

    def events(self, key: jax.Array, parameters: int) -> Events:
        """The mutations that `key` stands for."""
        mutation = self.swarm.mutation
        return Events.plan(key, mutation.rate, mutation.law, self.swarm.size, parameters)

    def _input(self, state: EnsembleState, x: PyTree) -> PyTree:
        return self.model.as_input(x, len(state.offsets))

    def _predictions(self, state: EnsembleState, x: PyTree, base: PyTree) -> jax.Array:
        def on_input(x: PyTree) -> jax.Array:
            apply = functools.partial(self.model.apply_swarm, offsets=state.offsets, x=x)
            predictions: jax.Array = combined(apply, base)
            return predictions

        with jax.default_matmul_precision("highest"):
            return self.model.over_round(on_input, x)

    def _selected(self, state: EnsembleState, members: jax.Array, loss: RoundLoss) -> EnsembleState:
        words = draws.words(state.key_data, state.round, 0)
        scores, parents = self.swarm.selection.select(
            state.selection, jax.vmap(loss)(members), words
        )
        parents, rules = materialised(parents), self.synthesis.items()
        return state._replace(
            offsets=inherited(state.offsets, parents),
            rules={name: rule.reindexed(state.rules[name], parents) for name, rule in rules},
            selection=scores,
        )

    def _base(self, state: EnsembleState, base: PyTree) -> PyTree:
        if base is None and self.learner is None:
            raise StudyError("This ensemble has no learner. Pass the model's parameters as base=.")
        fit = self.learner.params(state.learner) if base is None and self.learner else base
        return simplified(self.model, fit)
