"""A simulation: one world, and everything that tries to predict it."""

from collections.abc import Mapping
from typing import Any, Self

import jax

from driftswarm.core.component import (
    Component,
    PyTree,
    Unused,
    arrays_of,
    map_parts,
    named_parts,
    part,
    parts_of,
)
from driftswarm.core.validation import Checker, is_default
from driftswarm.models.linear import Linear
from driftswarm.models.losses import CrossEntropy, Loss, Squared, check_outputs
from driftswarm.models.model import Model
from driftswarm.predictors.filters.filter import Filter
from driftswarm.predictors.least_squares.erm import ERM
from driftswarm.predictors.predictor import Entry, Predictor
from driftswarm.predictors.rules.auto import Auto
from driftswarm.predictors.rules.rule import Rule
from driftswarm.predictors.swarm.mutation import Mutation
from driftswarm.predictors.swarm.swarm import (
    MEMBER_ENTRIES,
    SET_BESIDE_THE_SWARM,
    ItemisedSwarm,
    Swarm,
)
from driftswarm.predictors.task import Task
from driftswarm.worlds.environment import Environment
from driftswarm.worlds.population import is_linear
from driftswarm.worlds.regret import DynamicRegret, IntervalRegret, Regret, StaticRegret
from driftswarm.worlds.scores import Score, require_labels
from driftswarm.worlds.world import World

MOST_PREDICTORS = 64
_NUMBERS: Any = (jax.core.Tracer, jax.typing.ArrayLike)


class Simulation(Component):
    """One world, and everything that tries to predict it.

    In each round the truth may jump, mutants mutate, and every predictor commits, knowing only
    earlier rounds. Each is scored, and then learns from the round's input and target. `simulate`
    plays one run of it, and a `Study` plays many.

    Results call the learner "base". A swarm adds a line for each synthesis rule, "mean_member" for
    the mutants' mean, and "best_member", which uses hindsight. Baselines keep their own names.

    Attributes:
        environment: Where the data comes from. It may be any `World`, and is an `Environment` by
            default.
        model: The model that learners fit, `Linear` by default.
        loss: What a prediction costs, `Squared` by default.
        learner: The swarm's base, `ERM` by default. It may be None, or "none" in a file. With no
            learner there is no swarm, and only the baselines are played.
        swarm: The mutants around the learner. It may be None, or "none" in a file, and the learner
            then plays alone.
        synthesis: The rules that weigh the swarm's members, by name. By default it holds "auto",
            or nothing if there is no swarm.
        baselines: Any other predictors, swarms too, by name. They see the same data.
        regret: What the score adds up, `DynamicRegret` by default.
        scores: What else to measure of the predictions, such as `Accuracy`, by name.

    References:
        J. M. D. Kruijssen, "Flawed in Nature, Perfect through Evolution", arXiv 2609.00129.

    Examples:
        >>> import driftswarm as ds
        >>> list(ds.Simulation(baselines={"kalman": ds.Kalman()}).entries)
        ['base', 'auto', 'mean_member', 'kalman', 'best_member']
        >>> list(ds.Simulation(learner=None, baselines={"kalman": ds.Kalman()}).entries)
        ['kalman']
    """

    environment: World = part(World, Environment)
    model: Model = part(Model, Linear)
    loss: Loss = part(Loss, Squared)
    learner: Predictor | None = part(Predictor, ERM, optional=True)
    swarm: Swarm | None = part(Swarm, optional=True)
    synthesis: dict[str, Rule] = named_parts(Rule, lambda: {"auto": Auto()}, Auto)
    baselines: dict[str, Predictor] = named_parts(Predictor)
    regret: Regret = part(Regret, DynamicRegret)
    scores: dict[str, Score] = named_parts(Score)

    def __post_init__(self) -> None:
        for name in ("learner", "swarm"):
            if isinstance(given := getattr(self, name), str) and given == "none":
                object.__setattr__(self, name, None)
        if self.learner is None and is_default(self, "swarm"):
            object.__setattr__(self, "swarm", None)
        if self.swarm is None and is_default(self, "synthesis"):
            object.__setattr__(self, "synthesis", {})

    def with_fields(self, changes: Mapping[str, Any]) -> Self:
        if changes.get("learner", True) is None:
            changes = {"swarm": None, **changes}
        if changes.get("swarm", True) is None:
            changes = {"synthesis": {}, **changes}
        return super().with_fields(changes)

    @property
    def predictors(self) -> dict[str, Predictor]:
        """What is played, by name, with every `drift_ratio` turned into a scale."""

        def matched(each: Component) -> Component:
            return each.matched_to(self.environment) if isinstance(each, Mutation) else each

        return {name: map_parts(matched, each) for name, each in self._as_set.items()}

    @property
    def entries(self) -> dict[str, Entry]:
        """Every line of the results, in their order."""
        found: dict[str, Entry] = {}
        for name, each in self._as_set.items():
            found |= each.entries(name)
        return dict(sorted(found.items(), key=lambda each: each[0] == "best_member"))

    @property
    def deployable(self) -> dict[str, bool]:
        """Every predictor's name, and whether it does without hindsight."""
        return {name: not entry.hindsight for name, entry in self.entries.items()}

    @property
    def parameter_count(self) -> int:
        """The number of the model's parameters."""
        return self.model.parameter_count(self.environment.features)

    @property
    def member_count(self) -> int:
        """How many sets of parameters are played: the members of every swarm, or at least 1."""
        return sum(each.size + 1 for _, each in parts_of(self) if isinstance(each, Swarm)) or 1

    @property
    def evaluation_inputs(self) -> int:
        """How many inputs a run is scored on, where some predictor's risk needs them."""
        world, have_fits = self.environment, all(each.has_fit for each in self._as_set.values())
        if not isinstance(world, Environment) or isinstance(
            self.regret, StaticRegret | IntervalRegret
        ):
            return 0
        return (
            0 if have_fits and is_linear(world, self.model, self.loss) else world.evaluation_inputs
        )

    @property
    def follows_kinked_gradients(self) -> bool:
        """Whether something learns from a slope that jumps, as the absolute loss's does."""
        learners = [
            each.base if isinstance(each, Swarm) else each for each in self._as_set.values()
        ]
        by_any, by_learners = (
            any(each.follows_gradients for each in group)
            for group in (self._as_set.values(), learners)
        )
        by_learners |= any(isinstance(each, Filter) for _, each in parts_of(self))
        return (by_any and not self.loss.smooth) or (by_learners and not self.model.smooth)

    @property
    def has_mean_regret(self) -> bool:
        """False if jumps have infinite variance and nothing bounds the loss."""
        world = self.environment
        is_wild = isinstance(world, Environment) and not world.drift.has_variance
        return self.loss.bound is not None or not is_wild

    def task(self, params: PyTree = ()) -> Task:
        """Describe what its predictors are asked to do.

        Args:
            params: The model's parameters that they start from.

        Returns:
            The `Task` to give to a predictor's `init`.
        """
        world = self.environment
        settings = {"features": world.features, "model": self.model, "loss": self.loss}
        is_centred = isinstance(world, Environment) and not world.has_shift
        settings |= {"clean": world.tells_every_target, "centred": is_centred}
        settings |= {"delay": world.delay} if isinstance(world, Environment) else {}
        return Task(**settings, params=params, environment=world)  # type: ignore[arg-type]

    def check_steps(self, steps: int) -> None:
        """Raise `StudyError` if the world cannot last for `steps` rounds."""
        self.environment.check_steps(Checker("environment"), steps)

    def check(self, checker: Checker) -> None:
        self.model.check_against(checker.at("model"), self.environment.features)
        models = {"model": self.model}
        if isinstance(self.environment, Environment):
            models["environment.model"] = self.environment.model
        outputs = self.environment.output_shape
        given, wanted = (
            f"{s[0]} numbers" if s else "one" for s in (self.model.output_shape, outputs)
        )
        problem = f"predicts {given}, where a target has {wanted}. Give both as many."
        checker.require(self.model.output_shape == outputs, "model.kind", self.model.kind, problem)
        check_outputs(checker, self.loss, outputs)
        for path, model in models.items():
            checker.require(
                model.gives_probabilities or not self.loss.needs_probabilities,
                "loss.kind",
                self.loss.kind,
                f"needs probabilities, which {path} does not give. Make {path} "
                f"{'softmax' if outputs else 'logistic'}, or use another loss.",
            )
        if self.loss.needs_probabilities:
            require_labels(checker, "loss.kind", self.loss.kind, self.environment)
        problem = "has no population risk, so it works only in an Ensemble. Subclass Loss."
        has_risk = self.loss.elementwise or isinstance(self.loss, CrossEntropy)
        checker.require(has_risk, "loss", self.loss, problem)
        problem = 'leaves the swarm nothing to copy. Set swarm = "none" too, and no synthesis.'
        checker.require(self.learner or not self.swarm, "learner", "none", problem)
        problem = "leaves nothing to play. Give a learner, or some baselines."
        checker.require(self.learner or self.baselines, "learner", "none", problem)
        problem = "would be ignored: there is no swarm to weigh. Remove it."
        checker.require(self.swarm or not self.synthesis, "synthesis", [*self.synthesis], problem)
        for path, value in arrays_of(self).items():
            holds_arrays = all(isinstance(x, _NUMBERS) for x in jax.tree.leaves(value))
            problem = "has the wrong type. Keep arrays in it, and anything else in a ds.static()."
            checker.require(holds_arrays, path, value, problem)
        taken = set(MEMBER_ENTRIES)
        for group in ("synthesis", "baselines"):
            for name in getattr(self, group):
                checker.require(name not in taken, group, name, "is a name in use. Choose another.")
                taken.add(name)
                problem = f"is past the limit of {MOST_PREDICTORS} predictors."
                checker.require(len(taken) <= MOST_PREDICTORS, group, name, problem)
        for name, each in self._as_set.items():
            own = checker if self.swarm else checker.at("learner")
            each.check_task(own if name == "base" else checker.at(f"baselines.{name}"), self.task())
            delay = getattr(self.environment, "delay", 0)
            problem = f"cannot go with {name}, which hears of each change point at once."
            checker.require(not (delay and each.hindsight), "environment.delay", delay, problem)
        for name, score in self.scores.items():
            score.check_against(checker.at(f"scores.{name}"), self.environment)
        self.regret.check_against(checker, self.environment, self.model, self.loss)

    def unused(self) -> dict[str, Unused]:
        why = Unused("this regret is exact, and needs no such inputs", harmless=True)
        is_idle = isinstance(self.environment, Environment) and not self.evaluation_inputs
        names = ("environment.evaluation_inputs", "environment.evaluation_stride")
        found = dict.fromkeys(names if is_idle else (), why)
        return found | (SET_BESIDE_THE_SWARM if self.swarm else {})

    @property
    def _as_set(self) -> dict[str, Predictor]:
        """The learner, with any swarm around it, goes by the name "base"."""
        first = self.swarm and ItemisedSwarm.of(self.learner, self.swarm, self.synthesis)
        return ({"base": first or self.learner} if self.learner else {}) | self.baselines
