"""Synthesis rules. Each keeps some memory, and gives the weights for the next round."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.workload import Workload

Loss = Callable[[jax.Array], jax.Array]


def start(workload: Workload) -> tuple[Any, jax.Array]:
    """The memory and the weights before any round."""
    members = workload.mutants + 1
    zeros, uniform = jnp.zeros(members), jnp.full(members, 1 / members, float)
    hedges = jnp.zeros((3, members)), jnp.tile(uniform, (6, 1)), jnp.zeros(2)
    memories = {
        "adahedge": (zeros, jnp.float32(1e-9)),
        "ml_poly": (zeros, zeros, jnp.zeros(())),
        "boa": (zeros, zeros, jnp.zeros(())),
        "adanormalhedge": (zeros, zeros, jnp.zeros(())),
        "auto": (*hedges, (jnp.zeros(6), jnp.zeros(6), jnp.zeros(()))),
    }
    return memories.get(workload.rule, zeros), uniform


def weigh(
    workload: Workload, memory: Any, weights: jax.Array, guesses: jax.Array, loss: Loss
) -> tuple[Any, jax.Array]:
    """The memory and the weights after one round."""
    if workload.rule == "sleeping":
        awake = jnp.where(jnp.isnan(guesses), 0, weights)
        guesses = jnp.nan_to_num(guesses, nan=awake @ jnp.nan_to_num(guesses) / awake.sum())
    losses, members = loss(guesses), len(weights)
    match workload.rule:
        case "boa" | "adanormalhedge":
            step = _boa if workload.rule == "boa" else _adanormalhedge
            return step(memory, loss(weights @ guesses) - losses)
        case "hedge" | "sleeping":
            memory = workload.discount * memory + losses
            return memory, jax.nn.softmax(-workload.learning_rate * memory)
        case "leader":
            memory = workload.discount * memory + losses
            return memory, _normalised(1.0 * (memory == memory.min()))
        case "fixed_share":
            kept = _normalised(weights * jnp.exp(losses.min() - losses))
            return memory, 0.99 * kept + 0.01 / members
        case "adahedge":
            (totals, gap), later = memory, memory[0] + losses
            rate = jnp.log(members) / gap
            mix = (jax.nn.logsumexp(-rate * totals) - jax.nn.logsumexp(-rate * later)) / rate
            gap += jnp.maximum(weights @ losses - mix, 0)
            return (later - later.min(), gap), jax.nn.softmax(-jnp.log(members) / gap * later)
        case "ml_poly":
            return _ml_poly(memory, loss(weights @ guesses) - losses)
        case "allora":
            gain = jnp.log10(loss(weights @ guesses) + 1e-12) - jnp.log10(losses + 1e-12)
            memory = 0.9 * memory + 0.1 * gain
            z = memory / (memory.std(ddof=1) + 0.01)
            return memory, _normalised(jax.nn.sigmoid(3 * (z - 0.75)))
        case "auto":
            return _auto(memory, weights @ guesses, guesses, loss)
    return memory, weights


def _auto(memory: Any, own: jax.Array, guesses: jax.Array, loss: Loss) -> tuple[Any, jax.Array]:
    totals, hedges, recent, combiner = memory
    combiner, shares = _ml_poly(combiner, jax.grad(loss)(own) * (own - hedges @ guesses))
    recent = 0.98 * recent + jnp.stack([loss(own), jnp.ones(())])
    totals = jnp.array([[0.85], [0.95], [0.99]]) * totals + loss(guesses)[None]
    hedges = jax.nn.softmax(jnp.vstack([0.18 * totals, 0.9 * totals]) * (-recent[1] / recent[0]))
    return (totals, hedges, recent, combiner), shares @ hedges


def _ml_poly(memory: Any, regrets: jax.Array) -> tuple[Any, jax.Array]:
    total, squares = memory[0] + regrets, memory[1] + regrets**2
    largest = jnp.maximum(memory[2], jnp.max(regrets**2))
    scores = jnp.maximum(total, 0) / (largest + squares + 1e-20)
    return (total, squares, largest), _normalised(scores + 1e-20)


def _boa(memory: Any, regrets: jax.Array) -> tuple[Any, jax.Array]:
    squares, largest = memory[1] + regrets**2, jnp.maximum(memory[2], abs(regrets).max())
    rates = jnp.minimum(0.5 / (largest + 1e-20), jnp.sqrt(jnp.log(len(regrets)) / squares))
    total = memory[0] + regrets - rates * regrets**2
    return (total, squares, largest), jax.nn.softmax(jnp.log(rates) + rates * total)


def _adanormalhedge(memory: Any, regrets: jax.Array) -> tuple[Any, jax.Array]:
    total, sizes = memory[0] + regrets, memory[1] + abs(regrets)
    unit = jnp.maximum(memory[2], abs(regrets).max()) + 1e-20
    up, down = (jnp.maximum(total / unit + by, 0) ** 2 / (3 * sizes / unit + 3) for by in (1, -1))
    return (total, sizes, unit), _normalised(jnp.exp(up - up.max()) - jnp.exp(down - up.max()))


def _normalised(scores: jax.Array) -> jax.Array:
    return scores / scores.sum()
