"""The workload as most people would write it in JAX: jit(vmap(scan)) with dense draws."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workload import AGES, PREDICTORS, Outputs, Workload


def _one_run(workload: Workload, key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    features, mutants = workload.features, workload.mutants

    def step(state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        truth, offsets, gram, moment, losses, age, by_age, counts = state
        keys = jax.random.split(key, 6)
        changed = jax.random.bernoulli(keys[0], workload.drift_rate)
        truth += changed * workload.jump_scale * jax.random.normal(keys[1], (features,))
        hit = jax.random.bernoulli(keys[2], workload.mutation_rate / features, offsets.shape)
        offsets += hit * workload.mutation_scale * jax.random.normal(keys[3], offsets.shape)

        fit = jax.scipy.linalg.solve(gram, moment, assume_a="pos")
        members = jnp.vstack([fit, fit[None] + offsets])
        weights = jax.nn.softmax(-workload.learning_rate * losses)
        risks = jnp.sum((members - truth[None]) ** 2, 1)
        hedge = jnp.sum((weights @ members - truth) ** 2)
        excess = jnp.stack([risks[0], risks.min(), risks[1:].mean(), hedge])
        age = jnp.where(changed, 0, age + 1)
        by_age += (jnp.arange(AGES) == age)[:, None] * excess[None]
        counts += jnp.append(jnp.arange(AGES) == age, changed & (risks.min() < risks[0]))

        x = jax.random.normal(keys[4], (features,))
        y = x @ truth + workload.noise * jax.random.normal(keys[5])
        losses = workload.discount * losses + (members @ x - y) ** 2
        gram, moment = gram + jnp.outer(x, x), moment + x * y
        return (truth, offsets, gram, moment, losses, age, by_age, counts), excess

    first, rest = jax.random.split(key)
    start = (
        jax.random.normal(first, (features,)),
        jnp.zeros((mutants, features)),
        workload.ridge * jnp.eye(features),
        jnp.zeros(features),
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
