"""The swarm in a loop of your own, with every member and rule in view."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.core import draws
from driftswarm.core.component import Component, PyTree, Unused, named_parts, part
from driftswarm.core.derivatives import jumping
from driftswarm.core.errors import StudyError
from driftswarm.core.tracing import compiled_if_eager, nan_unless, only_if, working_numbers
from driftswarm.core.validation import Checker, validate
from driftswarm.models.fits import members_of, predicted, simplified
from driftswarm.models.linear import Linear
from driftswarm.models.losses import Loss, Squared
from driftswarm.models.model import Model
from driftswarm.predictors.least_squares.erm import ERM
from driftswarm.predictors.predictor import Predictor
from driftswarm.predictors.rules.auto import Auto
from driftswarm.predictors.rules.rule import Rule
from driftswarm.predictors.screening import screened
from driftswarm.predictors.swarm.state import EnsembleState
from driftswarm.predictors.swarm.swarm import SET_BESIDE_THE_SWARM, ItemisedSwarm, Swarm
from driftswarm.predictors.task import Observation, Task


class Forecast(NamedTuple):
    """The predictions for one round, as `Ensemble.predict` gives them.

    Attributes:
        members: Each member's prediction, with members on the first axis. Member 0 is the base.
        synthesis: Each rule's combined prediction, by the rule's name.

    Examples:
        Nine members and one rule each predict five inputs.

        >>> import driftswarm as ds
        >>> ensemble = ds.Ensemble(swarm=ds.Swarm(size=8))
        >>> state = jax.eval_shape(ensemble.init, jax.random.key(0), jnp.zeros(3))
        >>> forecast = jax.eval_shape(ensemble.predict, state, jnp.ones((5, 3)))
        >>> forecast.members.shape, forecast.synthesis["auto"].shape
        ((9, 5), (5,))
    """

    members: jax.Array
    synthesis: dict[str, jax.Array]


class Ensemble(Component):
    """The swarm as a pure `init` / `predict` / `update` object, which the simulator also runs.

    Member i predicts with the base's fit plus its own offset, and each rule gives a weighted mean
    of the members. A round is one input or a minibatch, and its loss is the mean over all that is
    predicted. With `learner=None` the caller does the training, and passes the parameters as
    `base`.

    A row that is not finite teaches nothing, and `state.skipped` counts it. A setting that is out
    of range raises `StudyError`; a traced one cannot raise, so it turns the results to NaN.

    Attributes:
        model: The function of parameters and input that every member predicts with.
        loss: What a prediction costs.
        learner: What fits the base, by default `ERM`. It is None if the caller does the training.
        swarm: The number of mutants, and their mutation, controller and selection. Its own
            `learner` and `rule` stay unset.
        synthesis: The rules that combine the members, by name. By default there is one, `"auto"`.

    References:
        Kruijssen, *Flawed in Nature, Perfect through Evolution* (arXiv 2609.00129).

    Examples:
        One step of SGD at this rate takes the base, which is member 0, to the target.

        >>> import driftswarm as ds
        >>> ensemble = ds.Ensemble(
        ...     learner=ds.Optax(learning_rate=0.5),
        ...     swarm=ds.Swarm(size=2),
        ...     synthesis={"mean": ds.Uniform()},
        ... )
        >>> @jax.jit
        ... def after(x, y):
        ...     state = ensemble.init(jax.random.key(0), jnp.zeros(1))
        ...     return ensemble.predict(ensemble.update(state, x, y), x)
        >>> members = after(jnp.ones(1), 2.0).members.tolist()
        >>> len(members), members[0]
        (3, 2.0)
    """

    model: Model = part(Model, Linear)
    loss: Loss = part(Loss, Squared)
    learner: Predictor | None = part(Predictor, ERM, optional=True)
    swarm: Swarm = part(Swarm)
    synthesis: dict[str, Rule] = named_parts(Rule, lambda: {"auto": Auto()}, Auto)

    def init(self, key: jax.Array, params: PyTree) -> EnsembleState:
        """Make the state for the first round, in which the mutants have mutated once.

        Args:
            key: One Threefry key, such as `jax.random.key(0)`, from which all mutations are drawn.
            params: The model's starting parameters.

        Returns:
            The state that the other methods take.

        Raises:
            StudyError: A setting is out of range, or the parts do not suit the model or the loss.
        """
        validate(self)
        task = Task(model=self.model, loss=self.loss, params=self.model.as_parameters(params))
        (swarm, working, in_range), checker = self._checked(task.mutable_count), Checker()
        ItemisedSwarm.of(self.learner, self.swarm, self.synthesis).check_task(checker, task)
        task = task.with_fields({"model": working.model, "loss": working.loss})
        key = draws.checked_key(key)
        state = swarm.init_for(key, task) if self.learner else swarm.start(key, task.mutable_count)
        offsets = nan_unless(in_range & checker.in_range, state.offsets)
        return state._replace(offsets=offsets, skipped=jnp.int32(0))

    def predict(self, state: EnsembleState, x: PyTree, *, base: PyTree = None) -> Forecast:
        """Give each member's and each rule's prediction.

        Args:
            state: The state from `init` or the latest `update`.
            x: One input, or a minibatch with a row for each input.
            base: Parameters that stand in for the learner's fit, if the caller does the training.

        Returns:
            The `Forecast` for `x`.

        Raises:
            StudyError: There is neither a learner nor a `base`.
        """
        in_range = self._in_range(len(state.offsets))
        return nan_unless(
            in_range, self._forecast(state, self.model.as_input(x, len(state.offsets)), base)
        )

    @compiled_if_eager
    def _forecast(self, state: EnsembleState, x: PyTree, base: PyTree) -> Forecast:
        swarm, working = self._working()
        fit = working._base(swarm, state, base)
        with jax.default_matmul_precision("highest"):
            members = swarm.predictions(state, working.model, fit, x)
        forecasts = swarm.forecasts(state, members).items()
        synthesis = {name: self._guarded(state, base, each, name) for name, each in forecasts}
        return Forecast(self._guarded(state, base, members), synthesis)

    def update(
        self,
        state: EnsembleState,
        x: PyTree,
        y: jax.Array,
        *,
        base: PyTree = None,
        increments: jax.Array | None = None,
    ) -> EnsembleState:
        """Learn from one round, then mutate for the next.

        Args:
            state: The state before the round.
            x: One input, or a minibatch with a row for each input.
            y: The target of each input.
            base: Parameters that stand in for the learner's fit, as they were before this round's
                training. Given these, the learner sits out.
            increments: The mutation at unit scale, shaped like `state.offsets`, if it was drawn
                earlier. Otherwise it is drawn here, with the same result.

        Returns:
            The next state.

        Raises:
            StudyError: There is neither a learner nor a `base`.
        """
        in_range, x = self._in_range(len(state.offsets)), self.model.as_input(x, len(state.offsets))
        y = jnp.asarray(y, float if self.loss.elementwise else None)
        state = self._updated(state, x, y, base, increments)
        return state._replace(offsets=nan_unless(in_range, state.offsets))

    @compiled_if_eager
    def _updated(
        self, state: EnsembleState, x: PyTree, y: jax.Array, base: PyTree, increments: Any
    ) -> EnsembleState:
        swarm, working = self._working()
        fit = working._base(swarm, state, base)
        seen = Observation(x, y, working.model, working.loss)
        seen, kept = screened(seen, lambda x: predicted(seen.model, fit, x))

        def learn(state: EnsembleState) -> EnsembleState:
            learner = swarm.base.learn(state.learner, seen) if base is None else state.learner
            return swarm.step(state, seen, fit, increments)._replace(learner=learner)

        with jax.default_matmul_precision("highest"):
            state = only_if(kept.any(), learn, state)
        return state._replace(skipped=state.skipped + jnp.sum(~kept, dtype=jnp.int32))

    def members(self, state: EnsembleState, *, base: PyTree = None) -> PyTree:
        """Give every member's parameters.

        Args:
            state: The state from `init` or the latest `update`.
            base: Parameters that stand in for the learner's fit, if the caller does the training.

        Returns:
            The parameters, stacked with members first. Leaves that never mutate are not stacked.

        Raises:
            StudyError: There is neither a learner nor a `base`.
        """
        swarm, working, in_range = self._checked(len(state.offsets))
        members = members_of(self.model, working._base(swarm, state, base), state.offsets)
        return nan_unless(in_range, self._guarded(state, base, members))

    def weights(self, state: EnsembleState) -> dict[str, jax.Array]:
        """Give each rule's weights for the coming round.

        Args:
            state: The state from `init` or the latest `update`.

        Returns:
            A vector over the members that sums to 1, by the name of each rule.
        """
        swarm, _, in_range = self._checked(len(state.offsets))
        weights = swarm.weights(state).items()
        return nan_unless(in_range, {n: self._guarded(state, None, w, n) for n, w in weights})

    def scale(self, state: EnsembleState) -> jax.Array:
        """Give the scale of the latest mutations, which a controller steers.

        Args:
            state: The state from `init` or the latest `update`.

        Returns:
            The standard deviation of a mutation. With no controller it is the mutation's own.
        """
        swarm, _, in_range = self._checked(len(state.offsets))
        scale = swarm.scale(state.controller)
        guarded = self._guarded(state, None, scale) if swarm.is_steered else scale
        return nan_unless(in_range, guarded)

    def unused(self) -> dict[str, Unused]:
        return SET_BESIDE_THE_SWARM

    def _checked(self, coefficients: int) -> tuple[Swarm, "Ensemble", jax.Array | bool]:
        """The swarm and all the settings in working numbers; whether those traced are in range."""
        in_range = self._in_range(coefficients)
        return *self._working(), in_range

    def _in_range(self, coefficients: int) -> jax.Array | bool:
        checker, in_range = Checker(), validate(self)
        self.swarm.check_size(checker.at("swarm"), coefficients)
        return in_range & checker.in_range

    def _working(self) -> tuple[Swarm, "Ensemble"]:
        working = working_numbers(self)
        return ItemisedSwarm.of(working.learner, working.swarm, working.synthesis), working

    def _guarded(
        self, state: EnsembleState, base: PyTree, outputs: PyTree, rule: str | None = None
    ) -> PyTree:
        """`outputs` of the swarm or of one `rule`, with no derivative if they move in jumps."""
        if self.swarm.selects or (base is None and self.learner and not self.learner.continuous):
            return jumping("the swarm's forecast", outputs, state)
        if rule is not None and not self.synthesis[rule].continuous:
            return jumping(rule, outputs, state.rules[rule])
        return outputs

    def _base(self, swarm: Swarm, state: EnsembleState, base: PyTree) -> PyTree:
        if base is None and self.learner is None:
            raise StudyError("This ensemble has no learner. Pass the model's parameters as base=.")
        return swarm.base_fit(state, self.model) if base is None else simplified(self.model, base)
