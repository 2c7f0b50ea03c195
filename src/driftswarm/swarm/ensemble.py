"""A learner, its swarm and their synthesis as one online predictor."""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from driftswarm.core import draws
from driftswarm.core.component import Component, PyTree, named_parts, part
from driftswarm.core.tracing import after, working_numbers
from driftswarm.core.validation import Checker, validate
from driftswarm.learners.erm import ERM
from driftswarm.learners.learner import Learner, Observation, Task
from driftswarm.models.fits import combined, members_of, simplified
from driftswarm.models.linear import Linear
from driftswarm.models.losses import Loss, Squared
from driftswarm.models.model import Model, size_of
from driftswarm.swarm.events import Events
from driftswarm.swarm.swarm import DEFAULT_SCALE, Swarm
from driftswarm.synthesis.auto import Auto
from driftswarm.synthesis.rule import Rule


class EnsembleState(NamedTuple):
    """Everything that an `Ensemble` has learned, as a pytree of plain arrays."""

    learner: PyTree
    offsets: jax.Array
    """Each member's distance from the base, as (coefficient, member), which vectorises best."""
    rules: dict[str, PyTree]
    key_data: jax.Array
    round: jax.Array


class Forecast(NamedTuple):
    """The predictions for one input."""

    members: jax.Array
    """Members first; member 0 is the base."""
    synthesis: dict[str, jax.Array]


class Ensemble(Component):
    """The swarm as a pure `init` / `predict` / `update` object, which the simulator also runs.

    >>> ensemble = Ensemble(swarm=Swarm(size=8))
    >>> state = ensemble.init(jax.random.key(0), jnp.zeros(3))
    >>> state = ensemble.update(state, jnp.ones(3), 2.0)
    >>> ensemble.predict(state, jnp.ones(3)).members.shape
    (9,)
    """

    model: Model = part(Model, Linear)
    loss: Loss = part(Loss, Squared)
    learner: Learner = part(Learner, ERM)
    swarm: Swarm = part(Swarm)
    synthesis: dict[str, Rule] = named_parts(Rule, lambda: {"auto": Auto()}, Auto)

    def init(self, key: jax.Array, params: PyTree) -> EnsembleState:
        """The state for the first round, given the model's starting parameters."""
        validate(self)
        params = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), params)
        checker, ratio = Checker("swarm"), self.swarm.mutation.drift_ratio
        self.swarm.check_against(checker, size_of(params))
        self.learner.check_task(Checker("learner"), Task(self.model, self.loss))
        checker.require(
            ratio is None, "mutation.drift_ratio", ratio, "needs a simulated world. Set scale."
        )
        return working_numbers(self).start(
            self.events(draws.checked_key(key), size_of(params)), key, params
        )

    def start(self, events: Events, key: jax.Array, params: PyTree) -> EnsembleState:
        """`init` with no checks, for mutations that are already planned."""
        return EnsembleState(
            learner=self.learner.init(params),
            offsets=self._scale * events.first(),
            rules={name: rule.init(self.swarm.size + 1) for name, rule in self.synthesis.items()},
            key_data=draws.checked_key(key),
            round=jnp.zeros((), jnp.int32),
        )

    def predict(self, state: EnsembleState, x: jax.Array, *, base: PyTree = None) -> Forecast:
        """Each member's and each rule's prediction for the input `x`.

        `base`, here and below, stands in for the learner's fit, for a caller who does the training.
        """
        apply = functools.partial(
            self.model.apply_swarm, offsets=state.offsets, x=jnp.asarray(x, float)
        )
        members = combined(apply, self._base(state, base))
        rules = self.synthesis.items()
        return Forecast(
            members, {name: rule.predict(state.rules[name], members) for name, rule in rules}
        )

    def update(
        self,
        state: EnsembleState,
        x: jax.Array,
        y: jax.Array,
        *,
        base: PyTree = None,
        increments: jax.Array | None = None,
    ) -> EnsembleState:
        """Learn from one round, then mutate for the next. Given a `base`, the learner sits out.

        `increments` are the mutation at unit scale, shaped like `state.offsets`, if it was drawn
        earlier. Otherwise it is drawn here, with the same result.
        """
        x, y, learner = jnp.asarray(x, float), jnp.asarray(y, float), state.learner
        if base is None:
            base = self.learner.params(learner)
            learner = self.learner.update(learner, Observation(x, y, self.model, self.loss))
        if increments is None:
            increments = self.events(state.key_data, len(state.offsets)).after(state.round, 1)[0]
        chex.assert_equal_shape([increments, state.offsets])
        members, offsets = after(self.predict(state, x, base=base).members, state.offsets)
        loss = functools.partial(self.loss, target=y)
        rules = self.synthesis.items()
        return EnsembleState(
            learner=learner,
            offsets=(1 - self.swarm.mutation.decay) * offsets + self._scale * increments,
            rules={name: rule.update(state.rules[name], members, loss) for name, rule in rules},
            key_data=state.key_data,
            round=state.round + 1,
        )

    def members(self, state: EnsembleState, *, base: PyTree = None) -> PyTree:
        """Every member's parameters, stacked members first."""
        return members_of(self._base(state, base), state.offsets)

    def weights(self, state: EnsembleState) -> dict[str, jax.Array]:
        """Each rule's weights over the members."""
        return {name: rule.weights(state.rules[name]) for name, rule in self.synthesis.items()}

    def events(self, key: jax.Array, parameters: int) -> Events:
        """The mutations that `key` stands for."""
        mutation = self.swarm.mutation
        return Events.plan(key, mutation.rate, mutation.law, self.swarm.size, parameters)

    def _base(self, state: EnsembleState, base: PyTree) -> PyTree:
        return simplified(self.model, self.learner.params(state.learner) if base is None else base)

    @property
    def _scale(self) -> jax.Array:
        scale = self.swarm.mutation.scale
        return jnp.asarray(DEFAULT_SCALE if scale is None else scale, float)
