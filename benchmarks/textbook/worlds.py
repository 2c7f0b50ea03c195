"""Gradient descent in each further world, and under each further measure."""

from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.workload import DELAY, OUTPUTS, PIECES, REGIMES, TRANSITION, Workload


def final_regret(workload: Workload, key: jax.Array, step_size: Any) -> jax.Array:
    """One run's. Where the world has scores, it is the accuracy plus the calibration error."""
    world, features = workload.world, workload.features
    shape = (features, OUTPUTS) if world in ("outputs", "classes") else (features,)
    link = {"classes": jax.nn.softmax, "scores": jax.nn.sigmoid}.get(world, lambda value: value)
    *keys, rest = jax.random.split(key, 4)
    first, inputs = jax.random.normal(keys[0], shape), jax.random.normal(keys[1], (128, features))
    regimes = first + workload.jump_scale * 0.5**0.5 * jax.random.normal(keys[2], (REGIMES, *shape))

    def step(carry: Any, row: Any) -> tuple[Any, Any]:
        (time, key), (truth, memory, fit) = row, carry
        keys = jax.random.split(key, 4 if world in ("reverting", "rotation", "static") else 8)
        truth, memory = _moved(workload, keys, time, truth, memory, regimes)
        x, error = jax.random.normal(keys[2], (features,)), fit - truth
        noise, excess = workload.noise * jax.random.normal(keys[3], shape[1:]), jnp.sum(error**2)
        if world in ("covariate shift", "uneven noise"):
            is_new = jax.random.bernoulli(keys[4], workload.drift_rate)
            memory = jnp.where(is_new, 0.5 * jax.random.normal(keys[5], memory.shape), memory)
        if world == "covariate shift":
            x, excess = x + memory, excess + (error @ memory) ** 2
        if world == "uneven noise":
            noise *= jnp.exp(memory) * jnp.where(jax.random.bernoulli(keys[6], 0.02), 10, 1)
        y = x @ truth + noise
        if world == "outputs":
            excess /= OUTPUTS
        elif world == "classes":
            y = jax.nn.one_hot(jax.random.categorical(keys[3], x @ truth), OUTPUTS)
            true, own = (jax.nn.log_softmax(inputs @ each) for each in (truth, fit))
            excess = jnp.mean(jnp.sum(jnp.exp(true) * (true - own), 1))
        elif world == "scores":
            y = 1.0 * jax.random.bernoulli(keys[3], link(x @ truth))
            true, own = (inputs @ each for each in (truth, fit))
            excess = jnp.mean(
                jax.nn.softplus(own) - jax.nn.softplus(true) - link(true) * (own - true)
            )
        seen, guess = (x, y), link(x @ fit)
        if world == "late labels":
            told = jnp.append(x, y) * jax.random.bernoulli(keys[4], 0.7)
            late, memory = memory[time % DELAY], memory.at[time % DELAY].set(told)
            seen = late[:-1], late[-1]
        factor = {"outputs": 2 / OUTPUTS, "classes": 1, "scores": 1}.get(world, 2)
        fit -= step_size * factor * jnp.multiply.outer(seen[0], link(seen[0] @ fit) - seen[1])
        return (truth, memory, fit), (excess, x, y, guess)

    memories = {
        "recurring": jnp.int32(0),
        "gradual": jnp.tile(first, (TRANSITION, 1)),
        "covariate shift": jnp.zeros(features),
        "late labels": jnp.zeros((DELAY, features + 1)),
    }
    start = regimes[0] if world == "recurring" else first, memories.get(world, jnp.zeros(()))
    rows = jnp.arange(workload.steps), jax.random.split(rest, workload.steps)
    with jax.default_matmul_precision("highest"):
        return _measured(world, *jax.lax.scan(step, (*start, 0 * first), rows)[1])


def _moved(workload: Workload, keys: Any, time: Any, truth: Any, memory: Any, regimes: Any) -> Any:
    changed = jax.random.bernoulli(keys[0], workload.drift_rate)
    jump = workload.jump_scale * jax.random.normal(keys[1], truth.shape)
    match workload.world:
        case "reverting":
            return jnp.where(changed, 0.5 * truth + jump, truth), memory
        case "partial":
            return truth + changed * jax.random.bernoulli(keys[4], 0.25, truth.shape) * jump, memory
        case "recurring":
            changed = (time + 1) % round(1 / workload.drift_rate) == 0
            memory = (memory + changed * jax.random.randint(keys[4], (), 1, REGIMES)) % REGIMES
            return regimes[memory], memory
        case "gradual":
            target = memory[(time - 1) % TRANSITION] + changed * jump
            truth += (target - memory[time % TRANSITION]) / TRANSITION
            return truth, memory.at[time % TRANSITION].set(target)
        case "rotation":
            cos, sin = jnp.cos(jnp.radians(1.0)), jnp.sin(jnp.radians(1.0))
            return (truth.reshape(-1, 2) @ jnp.array([[cos, sin], [-sin, cos]])).ravel(), memory
    return truth + changed * jump, memory


def _measured(world: str, excess: Any, x: Any, y: Any, guesses: Any) -> jax.Array:
    if world == "scores":
        gaps = jnp.zeros(10).at[jnp.minimum(10 * guesses, 9).astype(int)].add(y - guesses)
        return excess.sum() + jnp.mean((guesses > 0.5) == y) + abs(gaps).sum() / len(y)
    if world not in ("static", "interval"):
        return excess.sum()
    pieces = PIECES if world == "interval" else 1
    rows = jnp.column_stack([x, y]).reshape(pieces, len(y) // pieces, -1)
    sums, losses = (
        jnp.cumsum(jnp.concatenate([0 * each[:1], each]), 0)
        for each in (rows.mT @ rows, ((guesses - y) ** 2).reshape(pieces, -1).sum(1))
    )
    a, b = jnp.triu_indices(pieces + 1, 1)
    own = sums[b] - sums[a]
    fits = jax.scipy.linalg.solve(own[:, :-1, :-1], own[:, :-1, -1:], assume_a="pos")[..., 0]
    return jnp.max(losses[b] - losses[a] - own[:, -1, -1] + jnp.sum(fits * own[:, -1, :-1], 1))
