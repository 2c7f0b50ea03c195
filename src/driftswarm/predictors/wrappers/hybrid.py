"""A filter on some of a network's parameters, beside another learner on the rest."""

from typing import Any, NamedTuple

import jax

from driftswarm.core.component import PyTree, part
from driftswarm.core.tracing import is_real
from driftswarm.core.validation import Checker
from driftswarm.models.custom import CustomModel
from driftswarm.predictors.filters.filter import Filter, FilterState
from driftswarm.predictors.filters.filter_swarm import FilterSwarm
from driftswarm.predictors.gradient import Optax
from driftswarm.predictors.learner import Learner
from driftswarm.predictors.task import Observation, Task
from driftswarm.predictors.wrappers.wrapper import Composite


class HybridState(NamedTuple):
    """The states of the two learners."""

    head: FilterState
    rest: PyTree


class Hybrid(Composite):
    """A filter learns the leaves that a `CustomModel`'s mask picks, and a learner trains the rest.

    The usual use is a filter swarm as a network's last layer, which follows a jump at once, while
    an optimiser slowly improves the features below it. In each round both learn from the same
    prediction. The gradient that `rest` follows is taken with the filter's fit held still.

    Attributes:
        head: A `FilterSwarm`, which is the default, or a `Kalman`.
        rest: The learner of the other leaves, by default `Optax` with Adam.

    Examples:
        The filter moves the slope halfway to the target, and SGD steps the bias by 0.125·2·4.

        >>> import jax.numpy as jnp
        >>> import driftswarm as ds
        >>> line = ds.CustomModel(
        ...     function=lambda p, x: p["slope"] @ x + p["bias"],
        ...     params={"slope": jnp.zeros(1), "bias": 0.0},
        ...     mask={"slope": True, "bias": False},
        ... )
        >>> hybrid = ds.Hybrid(
        ...     head=ds.Kalman(process_variance=0.0, noise_variance=1.0),
        ...     rest=ds.Optax(learning_rate=0.125),
        ... )
        >>> state = hybrid.init(jax.random.key(0), ds.Task(features=1, model=line))
        >>> fit = hybrid.params(jax.jit(hybrid.update)(state, jnp.ones(1), 4.0))
        >>> round(fit["slope"].item(), 3), fit["bias"].item()
        (2.0, 1.0)
    """

    head: Filter = part(Filter, FilterSwarm)
    rest: Learner = part(Learner, lambda: Optax(optimizer="adam"))

    def check_task(self, checker: Checker, task: Task) -> None:
        is_masked = isinstance(task.model, CustomModel) and task.model.mask is not None
        problem = "needs a CustomModel with a mask, which picks the leaves for the head."
        checker.require(is_masked, "head", self.head.kind, problem)
        problem = "has nothing to learn, since the mask picks every leaf. Use the head alone."
        has_params = jax.tree.leaves(task.params)  # a simulation is checked before it draws them
        params = task.params if has_params else task.model.init(jax.random.key(0), 0)
        others = jax.tree.leaves(_others(task.model, params))
        checker.require(others, "rest", self.rest.kind, problem)
        problem = "has no parameters to give. Use a learner such as Optax."
        checker.require(self.rest.has_fit, "rest", self.rest.kind, problem)
        super().check_task(checker, task)

    def init_for(self, key: jax.Array, task: Task) -> HybridState:
        others = _others(task.model, task.params)
        inner = task.with_fields({"params": others, "model": _around(task.model, task.params)})
        return HybridState(self.head.init_for(key, task), self.rest.init_for(key, inner))

    def params(self, state: HybridState) -> PyTree:
        return self.head.params(state.head)

    def predictive_variance(self, state: HybridState, x: jax.Array) -> jax.Array:
        return self.head.predictive_variance(state.head, x)

    def change_chance(self, state: HybridState) -> jax.Array | None:
        return self.head.change_chance(state.head)

    def update(self, state: HybridState, observation: Observation) -> HybridState:
        fit = self.params(state)
        seen = observation._replace(model=_around(observation.model, fit))
        rest = self.rest.learn(state.rest, seen)
        head = self.head.learn(state.head, observation)
        return HybridState(self.head.with_params(head, _filled(self.rest.params(rest), fit)), rest)


def _others(model: Any, params: PyTree) -> PyTree:
    """`params` with None for each leaf that the mask picks, or that is not a real number."""
    leaves, structure = jax.tree.flatten(params)
    pairs = zip(leaves, model.mutable(params), strict=True)
    return jax.tree.unflatten(
        structure, [None if flag or not is_real(leaf) else leaf for leaf, flag in pairs]
    )


def _filled(others: PyTree, params: PyTree) -> PyTree:
    return jax.tree.map(lambda old, new: old if new is None else new, params, others)


def _around(model: Any, params: PyTree) -> Any:
    """The model as a function of the other leaves alone."""

    def function(others: PyTree, x: PyTree) -> Any:
        return model.function(_filled(others, params), x)

    return model.with_fields({"function": function, "params": None, "mask": None})
