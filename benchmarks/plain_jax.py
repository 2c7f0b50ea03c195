"""The workload as most people would write it in JAX: jit(vmap(scan)) with dense draws."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workload import AGES, PREDICTORS, Outputs, Workload


class _Linear:
    """Ridge regression, and the exact risk."""

    def __init__(self, workload: Workload, _key: jax.Array) -> None:
        self.start = workload.ridge * jnp.eye(workload.features), jnp.zeros(workload.features)

    def fit(self, state: Any) -> jax.Array:
        return jax.scipy.linalg.solve(*state, assume_a="pos")

    def learn(self, state: Any, x: jax.Array, y: jax.Array) -> Any:
        return state[0] + jnp.outer(x, x), state[1] + x * y

    def apply(self, params: jax.Array, x: jax.Array) -> jax.Array:
        return params @ x

    def risks(self, members: jax.Array, weights: jax.Array, truth: jax.Array) -> Any:
        return jnp.sum((members - truth[None]) ** 2, 1), jnp.sum((weights @ members - truth) ** 2)


class _Network:
    """One tanh layer trained by SGD, and the risk on evaluation inputs."""

    def __init__(self, workload: Workload, key: jax.Array) -> None:
        first, second = jax.random.split(key)
        self.workload, self.start = workload, jax.random.normal(first, (workload.parameters,))
        self.inputs = jax.random.normal(second, (workload.evaluation_inputs, workload.features))

    def fit(self, state: jax.Array) -> jax.Array:
        return state

    def learn(self, state: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
        gradient = jax.grad(lambda params: (self.apply(params, x) - y) ** 2)(state)
        return state - self.workload.step_size * gradient

    def apply(self, params: jax.Array, x: jax.Array) -> jax.Array:
        rows, width = len(x) + 1, self.workload.hidden
        first, second = params[: rows * width].reshape(rows, width), params[rows * width :]
        units = jnp.tanh((x @ first[:-1] + first[-1]) / rows**0.5)
        return (units @ second[:-1] + second[-1]) / (width + 1) ** 0.5

    def risks(self, members: jax.Array, weights: jax.Array, truth: jax.Array) -> Any:
        on_inputs = jax.vmap(self.apply, (None, 0))
        errors = (
            jax.vmap(on_inputs, (0, None))(members, self.inputs)
            - on_inputs(truth, self.inputs)[None]
        )
        return jnp.mean(errors**2, 1), jnp.mean((weights @ errors) ** 2)


def _one_run(workload: Workload, key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    first, rest, own = jax.random.split(key, 3)
    task = (_Network if workload.hidden else _Linear)(workload, own)
    parameters, mutants = workload.parameters, workload.mutants

    def step(state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        truth, offsets, learner, losses, age, by_age, counts = state
        keys = jax.random.split(key, 6)
        changed = jax.random.bernoulli(keys[0], workload.drift_rate)
        truth += changed * workload.jump_scale * jax.random.normal(keys[1], (parameters,))
        hit = jax.random.bernoulli(keys[2], workload.mutation_rate / parameters, offsets.shape)
        offsets += hit * workload.mutation_scale * jax.random.normal(keys[3], offsets.shape)

        fit = task.fit(learner)
        members = jnp.vstack([fit, fit[None] + offsets])
        risks, hedge = task.risks(members, jax.nn.softmax(-workload.learning_rate * losses), truth)
        excess = jnp.stack([risks[0], risks.min(), risks[1:].mean(), hedge])
        age = jnp.where(changed, 0, age + 1)
        by_age += (jnp.arange(AGES) == age)[:, None] * excess[None]
        counts += jnp.append(jnp.arange(AGES) == age, changed & (risks.min() < risks[0]))

        x = jax.random.normal(keys[4], (workload.features,))
        y = task.apply(truth, x) + workload.noise * jax.random.normal(keys[5])
        losses = workload.discount * losses + (jax.vmap(task.apply, (0, None))(members, x) - y) ** 2
        return (truth, offsets, task.learn(learner, x, y), losses, age, by_age, counts), excess

    start = (
        jax.random.normal(first, (parameters,)),
        jnp.zeros((mutants, parameters)),
        task.start,
        jnp.zeros(mutants + 1),
        AGES,
        jnp.zeros((AGES, len(PREDICTORS))),
        jnp.zeros(AGES + 1, int),
    )
    end, excess = jax.lax.scan(step, start, jax.random.split(rest, workload.steps))
    return jnp.cumsum(excess, 0)[workload.recorded], end[-2], end[-1]


@functools.partial(jax.jit, static_argnums=0)
def _all_runs(workload: Workload, key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    with jax.default_matmul_precision("highest"):
        keys = jax.random.split(key, workload.runs)
        return jax.vmap(functools.partial(_one_run, workload))(keys)


def run(workload: Workload) -> Outputs:
    """Do the job."""
    return Outputs.pooled(*map(np.asarray, _all_runs(workload, jax.random.key(1))))
