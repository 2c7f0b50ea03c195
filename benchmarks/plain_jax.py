"""The workload as most people would write it in JAX: jit(vmap(scan)) with dense draws."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.textbook import models, rules
from benchmarks.textbook.learners import Learner, learner_of
from benchmarks.textbook.rivals import rival_of
from benchmarks.workload import AGES, PREDICTORS, Outputs, Workload


def _learner(workload: Workload, params: jax.Array) -> Learner:
    return rival_of(workload, params) or learner_of(workload, params)


class State(NamedTuple):
    """A learner, with any swarm around it."""

    learner: Any
    offsets: jax.Array
    rule: Any
    recent: jax.Array

    @staticmethod
    def first(workload: Workload, params: jax.Array) -> "State":
        """The state before any round."""
        offsets = jnp.zeros((workload.mutants, workload.parameters))
        return State(_learner(workload, params).start, offsets, rules.start(workload), jnp.zeros(2))

    @property
    def members(self) -> jax.Array:
        """The parameters of the base, and then of each mutant."""
        return jnp.vstack([self.learner[0], self.learner[0][None] + self.offsets])

    def guesses(self, workload: Workload, x: jax.Array) -> jax.Array:
        """What each member predicts."""
        return jax.vmap(lambda params: models.apply(workload, params, x))(self.members)

    def mutated(self, workload: Workload, key: jax.Array) -> "State":
        """After one round's mutations."""
        keys, shape = jax.random.split(key), self.offsets.shape
        hit = jax.random.bernoulli(keys[0], workload.mutation_rate / workload.parameters, shape)
        moves = hit * workload.mutation_scale * jax.random.normal(keys[1], shape)
        return self._replace(offsets=self.offsets + moves)

    def taught(self, workload: Workload, key: jax.Array, x: Any, y: Any, changed: Any) -> "State":
        """After it has seen one round."""
        learner = _learner(workload, self.learner[0]).learn(self.learner, x, y, changed)
        if not workload.mutants:
            return self._replace(learner=learner)
        guesses, loss = self.guesses(workload, x), models.LOSSES[workload.loss]
        rule = rules.weigh(workload, *self.rule, guesses, lambda guess: loss(guess, y))
        later = self._replace(learner=learner, rule=rule)
        return later._resampled(workload, key, loss(guesses[1:], y)) if workload.selects else later

    def _resampled(self, workload: Workload, key: jax.Array, losses: jax.Array) -> "State":
        recent = 0.98 * self.recent + jnp.stack([losses.mean(), jnp.ones(())])
        shares = jnp.cumsum(jax.nn.softmax(-0.35 * recent[1] / recent[0] * losses))
        places = (jnp.arange(len(losses)) + jax.random.uniform(key)) / len(losses)
        parents = jnp.searchsorted(shares[:-1], places)
        totals = self.rule[0][jnp.append(0, 1 + parents)]
        rule = totals, jax.nn.softmax(-workload.learning_rate * totals)
        return State(self.learner, self.offsets[parents], rule, recent)


def one_run(workload: Workload, key: jax.Array, jump_scale: Any) -> tuple[jax.Array, ...]:
    """Regret over time, excess risk by age, and the counts of ages and of wins."""
    first, rest, start, evaluation = jax.random.split(key, 4)
    parameters = workload.parameters
    inputs = jax.random.normal(evaluation, (workload.evaluation_inputs, workload.features))

    def step(carry: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        truth, state, age, by_age, counts = carry
        keys = jax.random.split(key, 6 if workload.mutants else 4)
        changed = jax.random.bernoulli(keys[0], workload.drift_rate)
        truth += changed * jump_scale * jax.random.normal(keys[1], (parameters,))
        state = state.mutated(workload, keys[-2])

        risks = models.risks(workload, inputs, truth, state.members, state.rule[1])
        best = risks[:-1].min()
        excess = risks[:1]
        if workload.mutants:
            excess = jnp.stack([risks[0], best, risks[1:-1].mean(), risks[-1]])
        age = jnp.where(changed, 0, age + 1)
        by_age += (jnp.arange(AGES) == age)[:, None] * excess[None]
        counts += jnp.append(jnp.arange(AGES) == age, changed & (best < risks[0]))

        x = jax.random.normal(keys[2], (workload.features,))
        clean = models.apply(workload, truth, x)
        if workload.model == "logistic":
            y = 1.0 * jax.random.bernoulli(keys[3], clean)
        else:
            y = clean + workload.noise * jax.random.normal(keys[3])
        return (truth, state.taught(workload, keys[-1], x, y, changed), age, by_age, counts), excess

    params = (workload.model == "mlp") * jax.random.normal(start, (parameters,))
    carry = (
        jax.random.normal(first, (parameters,)),
        State.first(workload, params),
        AGES,
        jnp.zeros((AGES, len(PREDICTORS))),
        jnp.zeros(AGES + 1, int),
    )
    with jax.default_matmul_precision("highest"):
        end, excess = jax.lax.scan(step, carry, jax.random.split(rest, workload.steps))
    return jnp.cumsum(excess, 0)[workload.recorded], end[-2], end[-1]


@functools.partial(jax.jit, static_argnums=0)
def _all_runs(workload: Workload, key: jax.Array) -> tuple[jax.Array, ...]:
    keys = jax.random.split(key, workload.runs)
    return jax.vmap(lambda key: one_run(workload, key, workload.jump_scale))(keys)


def run(workload: Workload) -> Outputs:
    """Do the job."""
    return Outputs.pooled(*map(np.asarray, _all_runs(workload, jax.random.key(1))))
