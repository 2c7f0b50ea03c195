"""The paper's swarm as a predictor."""

import functools
from typing import ClassVar

import chex
import jax
import jax.numpy as jnp

from driftswarm.backend.hints import after, materialised
from driftswarm.backend.reductions import spread
from driftswarm.core import draws
from driftswarm.core.component import Part, PyTree, Unused, count, idle_if_zero, named_parts, part
from driftswarm.core.tracing import compiled_if_eager
from driftswarm.core.validation import Checker, check_field
from driftswarm.models.fits import WeightedMembers, combined, simplified
from driftswarm.models.losses import shaped_like
from driftswarm.models.model import Model
from driftswarm.predictors.learner import Learner
from driftswarm.predictors.least_squares.erm import ERM
from driftswarm.predictors.player import played_by
from driftswarm.predictors.predictor import Entry, Predictor
from driftswarm.predictors.rules.auto import Auto
from driftswarm.predictors.rules.rule import RoundLoss, Rule, inherited
from driftswarm.predictors.swarm.controller import Controller, Feedback, NoController
from driftswarm.predictors.swarm.increments import Increments
from driftswarm.predictors.swarm.mutation import Mutation
from driftswarm.predictors.swarm.player import SwarmPlayer
from driftswarm.predictors.swarm.selection import NoSelection, Selection
from driftswarm.predictors.swarm.state import EnsembleState
from driftswarm.predictors.task import Observation, Task, row_weights
from driftswarm.predictors.wrappers.wrapper import Composite

MOST_COEFFICIENTS = 10**8
"""The limit on members times parameters, which keeps every cell's address within 32 bits."""
MEMBER_ENTRIES = ("base", "mean_member", "best_member")


@played_by(SwarmPlayer)
class Swarm(Composite, kind="swarm"):
    """Mutants around a base, whose predictions a rule combines.

    Member 0 is the base's fit θ, and mutant i adds its own offset Mᵢ. Mutations accumulate in the
    offsets, and training never sees them. With the model f and the rule's weights w, it predicts::

        Σ wᵢ·f(x; θ + Mᵢ), where M₀ = 0

    As a baseline (`kind = "swarm"`) it is a predictor with its own `learner` and `rule`. As the
    `swarm` of a `Simulation` or an `Ensemble`, those two stay unset, because `learner` and
    `synthesis` are set beside it.

    Attributes:
        size: The number of mutants. With the base there are `size` + 1 members.
        mutation: How the offsets move in each round.
        controller: What steers the scale of mutations. By default nothing does.
        selection: What replaces mutants by copies of others. By default nothing does.
        learner: What fits the base, which must have parameters. In a baseline it defaults to `ERM`.
        rule: What weighs the members. In a baseline it defaults to `Auto`.

    References:
        Kruijssen, *Flawed in Nature, Perfect through Evolution* (arXiv 2609.00129).
        Selection and the `Auto` rule are ours.

    Examples:
        With a base of 2 and offsets of -1 and 3, the members' slopes are 2, 1 and 5.

        >>> import driftswarm as ds
        >>> swarm = ds.Swarm(size=2)
        >>> state = jax.eval_shape(swarm.init_for, jax.random.key(0), ds.Task(features=1))
        >>> state = state._replace(offsets=jnp.array([[0.0, -1.0, 3.0]]))
        >>> swarm.predictions(state, ds.Linear(), jnp.array([2.0]), jnp.array([10.0])).tolist()
        [20.0, 10.0, 50.0]
    """

    is_itemised: ClassVar[bool] = False
    size: int = count(64, at_least=0, at_most=10**6)
    mutation: Mutation = part(Mutation)
    controller: Controller = part(Controller, NoController)
    selection: Selection = part(Selection, NoSelection)
    learner: Predictor | None = part(Predictor, None, optional=True)
    rule: Rule | None = part(Rule, None, optional=True)

    def init_for(self, key: jax.Array, task: Task) -> EnsembleState:
        learner = self.base.init_for(draws.fresh_key(key, 0), task)
        return self.start(key, task.model.mutable_size(task.params))._replace(learner=learner)

    def params(self, state: EnsembleState) -> PyTree:
        """Give the fit for the coming round.

        Args:
            state: The state from `init` or the latest `update`.

        Returns:
            The rule's weights, together with the base's fit and the members' offsets.
        """
        weights = self.weights(state)["rule"]
        return WeightedMembers(weights, self.base.params(state.learner), state.offsets)

    def predicted(self, state: EnsembleState, model: Model, x: PyTree) -> jax.Array:
        if type(self).params is not Swarm.params:
            return super().predicted(state, model, x)
        members = self.predictions(state, model, self.base_fit(state, model), x)
        return self.forecasts(state, members)["rule"]

    def update(self, state: EnsembleState, observation: Observation) -> EnsembleState:
        later = self.step(state, observation, self.base_fit(state, observation.model))
        return later._replace(learner=self.base.learn(state.learner, observation))

    def reveal(self, state: EnsembleState, changed: jax.Array) -> EnsembleState:
        return state._replace(learner=self.base.reveal(state.learner, changed))

    def start(self, key: jax.Array, coefficients: int) -> EnsembleState:
        """Make the first state of all but the base.

        Args:
            key: The Threefry key from which all mutations are drawn.
            coefficients: How many of the model's parameters mutate.

        Returns:
            A state whose `learner` is None, and whose mutants have mutated once.
        """
        members, scale = self.size + 1, self.mutation.set_scale
        offsets = scale * self.increments(key, coefficients).first()
        return EnsembleState(
            learner=None,
            offsets=offsets,
            rules={name: rule.init(members) for name, rule in self.rules.items()},
            controller=self.steering.init(offsets, scale),
            selection=self.selection.init(members),
            key_data=draws.checked_key(key),
            round=jnp.zeros((), jnp.int32),
        )

    def step(
        self,
        state: EnsembleState,
        seen: Observation,
        base: PyTree,
        increments: jax.Array | None = None,
    ) -> EnsembleState:
        """Weigh, steer, select and mutate the members around a base that trains apart.

        Args:
            state: The state before the round.
            seen: The round.
            base: The base's fit before it learned from the round.
            increments: The mutation at unit scale, shaped like `state.offsets`. By default it is
                drawn here.

        Returns:
            The next state, with its `learner` unchanged.
        """
        if increments is None:
            own = type(self).increments is not Swarm.increments
            drawer = self if own else Swarm(size=self.size, mutation=self.mutation)
            increments = _drawn(drawer, state.key_data, state.round, state.offsets)
        chex.assert_equal_shape([increments, state.offsets])
        members, offsets = after(self.predictions(state, seen.model, base, seen.x), state.offsets)
        mutation, rules = self.mutation, self.rules.items()
        weighed = {name: r.update(state.rules[name], members, seen.loss_of) for name, r in rules}
        state = state._replace(offsets=offsets, rules=weighed)
        if self.is_steered:
            rate, decay = jnp.asarray(mutation.rate, float), jnp.asarray(mutation.decay, float)
            target = shaped_like(members[0], seen.y, "The controller")
            weights = None if seen.kept is None else row_weights(seen.kept, target.ndim)
            feedback = Feedback(members, target, offsets, rate, decay, self.selects, weights)
            state = state._replace(controller=self.steering.update(state.controller, feedback))
        if self.selects:
            state = self._selected(state, members, seen.loss_of)
        kept, scale = (
            spread(jnp.asarray(factor, float), len(members))[None]
            for factor in (1 - mutation.decay, self.scale(state.controller))
        )
        offsets = kept * state.offsets + scale * increments
        return state._replace(offsets=offsets, round=state.round + 1)

    def predictions(self, state: EnsembleState, model: Model, base: PyTree, x: PyTree) -> jax.Array:
        """Give what each member predicts.

        Args:
            state: The state that holds the offsets.
            model: The task's model.
            base: The fit that the offsets are added to.
            x: One input, or a minibatch with a row for each input.

        Returns:
            The predictions, with members on the first axis.
        """

        def on_input(x: PyTree) -> jax.Array:
            apply = functools.partial(model.apply_swarm, offsets=state.offsets, x=x)
            predictions: jax.Array = combined(model, apply, base)
            return predictions

        return model.over_round(on_input, x)

    def forecasts(self, state: EnsembleState, members: jax.Array) -> dict[str, jax.Array]:
        """Combine the members' predictions under each rule.

        Args:
            state: The state that holds the rules' records.
            members: What the members predict, with members on the first axis.

        Returns:
            Each rule's prediction, by name. A baseline's one rule is named `"rule"`.
        """
        return {name: rule.predict(state.rules[name], members) for name, rule in self.rules.items()}

    def weights(self, state: EnsembleState) -> dict[str, jax.Array]:
        """Give each rule's weights for the coming round.

        Args:
            state: The state from `init_for`, `learn` or `step`.

        Returns:
            A vector over the members that sums to 1, by the name of each rule.
        """
        return {name: rule.weights(state.rules[name]) for name, rule in self.rules.items()}

    def scale(self, controller_state: PyTree) -> jax.Array:
        """Give the scale of the coming mutations.

        Args:
            controller_state: The `controller` field of the swarm's state.

        Returns:
            The standard deviation of a mutation. With no controller it is the mutation's own.
        """
        return self.steering.scale(controller_state) if self.is_steered else self.mutation.set_scale

    def increments(self, key: jax.Array, coefficients: int) -> Increments:
        """Plan the mutations that a key stands for, at unit scale.

        Args:
            key: The swarm's key, such as `state.key_data`.
            coefficients: How many of the model's parameters mutate.

        Returns:
            A plan whose `first()` gives the mutations of round 0, and whose `after(round, 1)[0]`
            gives those that follow that round, each of shape `(coefficients, members)`.
        """
        return Increments.plan(key, self.mutation.rate, self.mutation.law, self.size, coefficients)

    def base_fit(self, state: EnsembleState, model: Model) -> PyTree:
        """Give the parameters of member 0.

        Args:
            state: The state from `init_for` or `learn`.
            model: The task's model.

        Returns:
            The base's fit for the coming round.
        """
        return simplified(model, self.base.params(state.learner))

    @property
    def base(self) -> Learner:
        """The `learner`, or its default."""
        return self.learner or ERM()  # type: ignore[return-value]

    @property
    def rules(self) -> dict[str, Rule]:
        """The `rule`, or its default."""
        return {"rule": self.rule or Auto()}

    @property
    def is_steered(self) -> bool:
        """Whether a controller sets the scale."""
        return type(self.controller).scale is not NoController.scale

    @property
    def selects(self) -> bool:
        """Whether mutants can be replaced."""
        return type(self.selection).select is not NoSelection.select

    @property
    def steering(self) -> Controller:
        """The controller at work."""
        return self.controller.under_selection() if self.selects else self.controller

    @property
    def has_fit(self) -> bool:
        return type(self).predicted is Swarm.predicted

    @property
    def continuous(self) -> bool:
        return super().continuous and not self.selects

    @property
    def follows_gradients(self) -> bool:
        return self.base.follows_gradients or any(r.follows_gradients for r in self.rules.values())

    def unused(self) -> dict[str, Unused]:
        why = Unused("under selection the controller follows the swarm's heading instead")
        names = self.controller.specs().keys() - self.steering.specs().keys()
        idle = ("controller", "selection", *(f"mutation.{name}" for name in Mutation.specs()))
        found = idle_if_zero(self.size, "the swarm has no mutants", *idle)
        return found | {f"controller.{name}": why for name in sorted(names)}

    def check(self, checker: Checker) -> None:
        super().check(checker)
        check_field(checker, "controller", self.steering, Part(Controller))
        for name in ("scale", "drift_ratio") if self.is_steered else ():
            value, fix = getattr(self.mutation, name), "Start it above 0."
            started = value is None or value > 0
            problem = f"leaves the controller nothing to measure. {fix}"
            checker.require(started, f"mutation.{name}", value, problem)

    def check_task(self, checker: Checker, task: Task) -> None:
        self.check_base(checker, task)
        self.check_size(checker, task.mutable_count)
        self.mutation.check_world(checker.at("mutation"), task.environment)
        self.rules["rule"].check_loss(checker.at("rule"), task.loss)
        self.rules["rule"].check_scored_by_weights(checker.at("rule"))

    def check_base(self, checker: Checker, task: Task) -> None:
        """Refuse a base that cannot do the task, or that has nothing to mutate.

        Args:
            checker: Knows this swarm's path in the study.
            task: The task that it is about to be given.

        Raises:
            StudyError: The base has no fit, or refuses the task.
        """
        problem = 'has no parameters for a swarm to mutate. Use a Learner, or swarm = "none".'
        checker.require(self.base.has_fit, "learner", type(self.base).__name__, problem)
        self.base.check_task(checker.at("learner"), task)

    def check_size(self, checker: Checker, parameters: int) -> None:
        """Check the settings that depend on how many parameters can mutate.

        Args:
            checker: Knows this swarm's path in the study.
            parameters: How many of the model's parameters mutate.

        Raises:
            StudyError: The mutation rate is above `parameters`, or all the members together have
                more than 10⁸ coefficients.
        """
        checker.require(
            self.mutation.rate <= parameters,
            "mutation.rate",
            self.mutation.rate,
            f"is more mutations per round than the model's {parameters} parameters. "
            f"Use at most {parameters}.",
        )
        checker.require(
            (self.size + 1) * parameters <= MOST_COEFFICIENTS,
            "size",
            self.size,
            f"is past the limit of {MOST_COEFFICIENTS:,} coefficients in a swarm. "
            f"Use at most {MOST_COEFFICIENTS // parameters - 1:,}.",
        )

    def _selected(self, state: EnsembleState, members: jax.Array, loss: RoundLoss) -> EnsembleState:
        words = draws.words(state.key_data, state.round, 0)
        scores, parents = self.selection.select(state.selection, jax.vmap(loss)(members), words)
        parents, rules = materialised(parents), self.rules.items()
        return state._replace(
            offsets=inherited(state.offsets, parents),
            rules={name: rule.reindexed(state.rules[name], parents) for name, rule in rules},
            selection=scores,
        )


@compiled_if_eager
def _drawn(swarm: Swarm, key: jax.Array, round_: jax.Array, offsets: jax.Array) -> jax.Array:
    """Apart from the rest of a step, so that it is compiled once even beside a user's own code."""
    return swarm.increments(key, len(offsets)).after(round_, 1)[0]


@played_by(SwarmPlayer)
class ItemisedSwarm(Swarm):
    """The swarm of a simulation or an `Ensemble`: its base, rules and members each have a result.

    Its settings are spelt as those two spell them, as `learner`, `swarm` and `synthesis`.
    """

    is_itemised: ClassVar[bool] = True
    synthesis: dict[str, Rule] = named_parts(Rule)

    @staticmethod
    def of(learner: Predictor | None, swarm: Swarm, synthesis: dict[str, Rule]) -> "ItemisedSwarm":
        """The settings of `swarm`, around `learner`."""
        problem = "is a subclass of Swarm, whose methods count only where it is a baseline."
        Checker().require(type(swarm) is Swarm, "swarm", type(swarm).__name__, problem)
        settings = {name: getattr(swarm, name) for name in Swarm.specs()}
        settings |= {"learner": learner, "synthesis": synthesis}
        return ItemisedSwarm(**settings)

    @property
    def rules(self) -> dict[str, Rule]:
        return self.synthesis

    def predicted(self, state: EnsembleState, model: Model, x: PyTree) -> jax.Array:
        return self.base.predicted(state.learner, model, x)

    @property
    def has_fit(self) -> bool:
        return True

    def entries(self, name: str) -> dict[str, Entry]:
        base = self.base.entries(name)[name]._replace(role="member")
        member = base._replace(continuous=base.continuous and not self.selects)
        rules = {
            name: Entry(
                "synthesis",
                base.hindsight,
                member.continuous and rule.continuous,
                base.heavy_tailed_slopes or rule.heavy_tailed_slopes,
            )
            for name, rule in self.rules.items()
        }
        best = member._replace(hindsight=True)
        return {"base": base, **rules, "mean_member": member, "best_member": best}

    def check_task(self, checker: Checker, task: Task) -> None:
        if self.learner is not None:
            self.check_base(checker, task)
        self.check_size(checker.at("swarm"), task.mutable_count)
        self.mutation.check_world(checker.at("swarm.mutation"), task.environment)
        for name, rule in self.rules.items():
            rule.check_loss(checker.at("synthesis").at(name), task.loss)
            if task.environment is not None:
                rule.check_scored_by_weights(checker.at("synthesis").at(name))


SET_BESIDE_THE_SWARM = {
    "swarm.learner": Unused("this swarm's base is the learner that is set beside it"),
    "swarm.rule": Unused("this swarm's rules are those of synthesis, which is set beside it"),
}
