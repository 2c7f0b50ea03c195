"""The rivals, at the library's default settings. The first part of each state is the fit."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.textbook.learners import Learner, kalman, observed
from benchmarks.workload import FILTERS, Workload

_RADIUS, _BUCKETS, _LEVELS = 10.0, 5, 12


def rival_of(workload: Workload, params: jax.Array) -> Learner | None:
    """The workload's learner, if it is one of the rivals."""
    makers: dict[str, Callable[[jax.Array, Workload], Learner]] = {
        "ogd": _ogd,
        "ons": _ons,
        "ader": _ader,
        "cbce": _cbce,
        "coin_betting": _coin_betting,
        "run_length": _run_length,
        "page_hinkley": lambda params, workload: _restart(params, workload, *_page_hinkley()),
        "adwin": lambda params, workload: _restart(params, workload, *_adwin()),
    }
    return makers[workload.learner](params, workload) if workload.learner in makers else None


def _projected(points: jax.Array) -> jax.Array:
    return points / jnp.maximum(jnp.linalg.norm(points, axis=-1, keepdims=True) / _RADIUS, 1)


def _ogd(params: jax.Array, workload: Workload) -> Learner:
    def learn(state: Any, x: jax.Array, y: jax.Array, _changed: jax.Array) -> Any:
        return (_projected(state[0] - workload.step_size * 2 * (state[0] @ x - y) * x),)

    return Learner((params,), learn)


def _ons(params: jax.Array, _workload: Workload) -> Learner:
    """With the plain projection, which is cheaper than the paper's and seldom acts here."""

    def learn(state: Any, x: jax.Array, y: jax.Array, _changed: jax.Array) -> Any:
        gradient = 2 * (state[0] @ x - y) * x
        pull = state[1] @ gradient
        step = pull / (1 + pull @ gradient)
        return _projected(state[0] - 20 * step), state[1] - jnp.outer(step, pull)

    return Learner((params, jnp.eye(len(params)) / 100), learn)


def _ader(params: jax.Array, workload: Workload) -> Learner:
    rank = np.arange(1, 7)
    rates = jnp.asarray(workload.step_size * 2.0 ** (rank - 4), float)

    def learn(state: Any, x: jax.Array, y: jax.Array, _changed: jax.Array) -> Any:
        errors = state[1] @ x - y
        points = _projected(state[1] - jnp.outer(2 * rates * errors, x))
        logs = jax.nn.log_softmax(state[2] - errors**2)
        return jnp.exp(logs) @ points, points, logs

    logs = jnp.asarray(-np.log(rank * (rank + 1)), float)
    return Learner((params, jnp.tile(params, (len(rank), 1)), logs), learn)


def _cbce(params: jax.Array, workload: Workload) -> Learner:
    lengths = 2 ** jnp.arange(workload.steps.bit_length())

    def learn(state: Any, x: jax.Array, y: jax.Array, _changed: jax.Array) -> Any:
        _, points, coins, wealth, weights, time = state
        errors, age = points @ x - y, time % lengths + 1
        bets = wealth * coins / age
        leads = jnp.clip(weights @ errors**2 - errors**2, jnp.where(bets > 0, -1, 0), 1)
        points = _projected(points - jnp.outer(2 * workload.step_size * errors / age**0.5, x))
        age, began = (time + 1) % lengths + 1, (time + 1) // lengths * lengths
        points = jnp.where((age == 1)[:, None], (weights @ points)[None], points)
        coins = jnp.where(age == 1, 0, coins + leads)
        wealth = jnp.where(age == 1, 1, wealth + bets * leads)
        priors = jnp.where(began > 0, (1.0 * began) ** -2, 0)
        scores = priors * jnp.maximum(wealth * coins / age, 0)
        weights = jnp.where(scores.sum() > 0, scores / scores.sum(), priors / priors.sum())
        return weights @ points, points, coins, wealth, weights, time + 1

    zeros, points = jnp.zeros(len(lengths)), jnp.tile(params, (len(lengths), 1))
    return Learner((params, points, zeros, zeros + 1, zeros.at[0].set(1), 1), learn)


def _coin_betting(params: jax.Array, _workload: Workload) -> Learner:
    def learn(state: Any, x: jax.Array, y: jax.Array, _changed: jax.Array) -> Any:
        fit, coins, wealth, longest, time = state
        gradient = 2 * (fit @ x - y) * x
        longest = jnp.maximum(longest, jnp.linalg.norm(gradient))
        coins, wealth = coins - gradient / longest, wealth - gradient @ fit / longest
        return coins * wealth / (time + 1), coins, wealth, longest, time + 1

    return Learner((params, params, jnp.ones(()), jnp.zeros(()), 1), learn)


def _run_length(params: jax.Array, workload: Workload) -> Learner:
    eye, rate = jnp.eye(len(params)), workload.drift_rate

    def learn(state: Any, x: jax.Array, y: jax.Array, _changed: jax.Array) -> Any:
        each = jax.vmap(observed, (0, 0, None, None, None))
        means, covariances, evidence = each(*state[1:3], x, y, workload.noise**2)
        logs = jnp.log(state[3]) + evidence
        weakest = jnp.argmin(logs)
        weights = (
            ((1 - rate) * jax.nn.softmax(logs.at[weakest].set(-jnp.inf))).at[weakest].set(rate)
        )
        means = means.at[weakest].set(0)
        return weights @ means, means, covariances.at[weakest].set(eye), weights

    filters = jnp.tile(params, (FILTERS, 1)), jnp.tile(eye, (FILTERS, 1, 1))
    return Learner((params, *filters, jnp.eye(FILTERS)[0]), learn)


def _restart(params: jax.Array, workload: Workload, start: Any, watch: Any) -> Learner:
    inner = kalman(jnp.zeros_like(params), 1 / workload.ridge, 1, None)

    def learn(state: Any, x: jax.Array, y: jax.Array, changed: jax.Array) -> Any:
        memory, alarm = watch(state[2], (state[0] @ x - y) ** 2)
        *own, memory = jax.tree.map(
            lambda first, now: jnp.where(alarm, first, now),
            (*inner.start, start),
            (*state[:2], memory),
        )
        return *inner.learn(own, x, y, changed), memory

    return Learner((*inner.start, start), learn)


def _page_hinkley() -> tuple[Any, Any]:
    def watch(memory: Any, loss: jax.Array) -> Any:
        seen, mean, sums, least = memory
        mean += (loss - mean) / (seen + 1)
        sums = 0.9999 * sums + jnp.array([1, -1]) * (loss - mean) - 0.005
        least = jnp.minimum(least, sums)
        return (seen + 1, mean, sums, least), (seen >= 29) & (sums - least > 50).any()

    return (0, jnp.zeros(()), jnp.zeros(2), jnp.full(2, math.inf, float)), watch


def _adwin() -> tuple[Any, Any]:
    """A row of buckets for each size, the oldest first. A full row hands two on as one."""
    places, sizes = jnp.arange(_BUCKETS + 1), 2 ** jnp.arange(_LEVELS)[::-1, None]

    def hand_on(new: Any, row: Any) -> Any:
        (total, is_new), (totals, count) = new, row
        totals, count = jnp.where(places == count, total, totals), count + is_new
        is_full = count > _BUCKETS
        later = jnp.where(is_full, jnp.roll(totals, -2), totals), count - 2 * is_full
        return (totals[0] + totals[1], is_full), later

    def watch(memory: Any, loss: jax.Array) -> Any:
        rows, width, total, squares = memory
        width, total, squares = width + 1, total + loss, squares + loss**2
        totals, counts = rows = jax.lax.scan(hand_on, (loss, True), rows, reverse=True)[1]
        is_held = places[None] < counts[:, None]
        older, before = jnp.cumsum(totals * is_held), jnp.cumsum(sizes * is_held)
        after = width - before
        doubt = jnp.log(2 * jnp.log(width) / 0.002) * (1 / (before - 4) + 1 / (after - 4))
        needed = jnp.sqrt(2 * doubt * (squares / width - (total / width) ** 2)) + 2 / 3 * doubt
        is_cut = abs(older / before - (total - older) / after) > needed
        alarm = (is_cut & (before >= 5) & (after >= 5)).any() & (width % 32 == 0)
        return (rows, width, total, squares), alarm

    rows = jnp.zeros((_LEVELS, len(places))), jnp.zeros(_LEVELS, int)
    return (rows, 0, jnp.zeros(()), jnp.zeros(())), watch
