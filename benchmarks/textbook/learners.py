"""Learners, at the library's default settings. The first part of each state is the fit."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from benchmarks.textbook import models, rules
from benchmarks.textbook.untold import untold
from benchmarks.workload import DELAY, FILTERS, FORGETTING, WINDOW, Workload


class Learner(NamedTuple):
    """The first state, and a function of the state, x, y and whether the world just changed."""

    start: tuple[Any, ...]
    learn: Callable[..., tuple[Any, ...]]


def learner_of(workload: Workload, params: jax.Array) -> Learner:
    """The workload's learner, from these starting parameters."""
    jump, noise, kind = workload.jump_scale**2, workload.noise**2, workload.learner
    tangent = functools.partial(_tangent, workload)
    makers: dict[str, Callable[[], Learner]] = {
        "erm": lambda: kalman(params, 1 / workload.ridge, 1, None),  # recursive least squares
        "kalman": lambda: (
            kalman(params, 1, noise, lambda _: workload.drift_rate * jump)
            if workload.model == "linear"
            else _extended(params, workload)
        ),
        "floor": lambda: kalman(params, 1, noise, lambda changed: changed * jump),
        "forgetting": lambda: forgetting(params, workload.ridge, FORGETTING),
        "window": lambda: _window(params, workload.ridge),
        "segment": lambda: _segment(params),
        "filter_swarm": lambda: _filter_swarm(params, workload),
        "untold": lambda: Learner(*untold(params, tangent)),
        "bank": lambda: _bank(params, workload),
        "frozen": lambda: _frozen(_gradient(params, workload)),
        "delayed": lambda: _delayed(_gradient(params, workload)),
    }
    return makers[kind]() if kind in makers else _gradient(params, workload)


def kalman(params: jax.Array, prior: Any, noise: Any, added: Callable[..., Any] | None) -> Learner:
    """The covariance form, in which a round adds `added(changed)` to each variance."""
    eye = jnp.eye(len(params))

    def learn(state: Any, x: jax.Array, y: jax.Array, changed: jax.Array) -> Any:
        covariance = state[1] + added(changed) * eye if added else state[1]
        return observed(state[0], covariance, x, y, noise)[:2]

    return Learner((params, prior * eye), learn)


def forgetting(params: jax.Array, ridge: float, discount: Any) -> Learner:
    """A ridge that does not fade allows no recursion, so every round solves afresh."""

    def learn(state: Any, x: jax.Array, y: jax.Array, _changed: jax.Array) -> Any:
        sums = discount * state[1] + _terms(x, y)
        return _ridge(sums, ridge), sums

    return Learner((params, _terms(params, params[0])), learn)


def observed(mean: Any, covariance: Any, x: jax.Array, y: jax.Array, noise: Any) -> Any:
    """The mean and covariance after one row, and its log likelihood."""
    gain, error = covariance @ x, y - mean @ x
    variance = gain @ x + noise
    later = mean + gain * (error / variance), covariance - jnp.outer(gain, gain) / variance
    return *later, -(error**2 / variance + jnp.log(variance)) / 2


def _terms(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.outer(jnp.append(x, y), x)


def _ridge(sums: jax.Array, ridge: float) -> jax.Array:
    matrix = sums[:-1] + ridge * jnp.eye(sums.shape[1])
    return jax.scipy.linalg.solve(matrix, sums[-1], assume_a="pos")


def _window(params: jax.Array, ridge: float) -> Learner:
    def learn(state: Any, x: jax.Array, y: jax.Array, _changed: jax.Array) -> Any:
        _, sums, rows, place = state
        sums += _terms(x, y) - _terms(rows[place, :-1], rows[place, -1])
        return _ridge(sums, ridge), sums, rows.at[place].set(jnp.append(x, y)), (place + 1) % WINDOW

    return Learner(
        (params, _terms(params, params[0]), jnp.zeros((WINDOW, len(params) + 1)), 0), learn
    )


def _segment(params: jax.Array) -> Learner:
    eye = jnp.eye(len(params))

    def learn(state: Any, x: jax.Array, y: jax.Array, changed: jax.Array) -> Any:
        return observed(state[0], jnp.where(changed, eye, state[1]), x, y, 1)[:2]

    return Learner((params, eye), learn)


def _tangent(workload: Workload, fit: jax.Array, x: jax.Array) -> Any:
    """The output, or the log-odds, and its slopes."""
    if workload.model != "mlp":
        return fit @ x, x
    return jax.value_and_grad(lambda fit: models.apply(workload, fit, x))(fit)


def _linearised(workload: Workload, fit: jax.Array, x: jax.Array, y: jax.Array) -> Any:
    """What `observed` does to a mean and covariance, for the workload's model near the `fit`."""
    value, slopes = _tangent(workload, fit, x)

    def of_label(mean: jax.Array, covariance: jax.Array) -> Any:
        gain = covariance @ x
        factor = jax.lax.rsqrt(1 + jnp.pi / 8 * gain @ x)
        chance = jax.nn.sigmoid(factor * mean @ x)
        taken = jnp.outer(gain, gain) * factor**2 * chance * (1 - chance)
        return (
            mean + gain * factor * (y - chance),
            covariance - taken,
            -models.LOSSES["log"](chance, y),
        )

    target = y - value + slopes @ fit if workload.model == "mlp" else y
    of_number = functools.partial(observed, x=slopes, y=target, noise=workload.noise**2)
    return of_label if workload.model == "logistic" else of_number


def _moderated(workload: Workload, mean: jax.Array, covariance: jax.Array) -> jax.Array:
    is_logistic = workload.model == "logistic"
    return mean * jax.lax.rsqrt(1 + jnp.pi / 8 * jnp.trace(covariance)) if is_logistic else mean


def _extended(params: jax.Array, workload: Workload) -> Learner:
    eye = jnp.eye(len(params))

    def learn(state: Any, x: jax.Array, y: jax.Array, _changed: jax.Array) -> Any:
        widened = state[2] + workload.drift_rate * workload.jump_scale**2 * eye
        later = _linearised(workload, state[0], x, y)(state[1], widened)[:2]
        return _moderated(workload, *later), *later

    return Learner((params, params, eye), learn)


def _filter_swarm(params: jax.Array, workload: Workload) -> Learner:
    """The cheapest told swarm, in which the weakest member gives way to each new guess."""
    eye, rate, jump = jnp.eye(len(params)), workload.drift_rate, workload.jump_scale**2

    def learn(state: Any, x: jax.Array, y: jax.Array, _changed: jax.Array) -> Any:
        fit, means, covariances, weights = state
        weakest = jnp.argmin(weights)
        shares = (rate * weights).at[weakest].set(weights[weakest])
        total = shares.sum()
        mean = shares @ means / total
        apart = means - mean[None]
        spreads = covariances + apart[:, :, None] * apart[:, None]
        widened = (jnp.einsum("k,kij->ij", shares, spreads) + rate * jump * eye) / total
        means, covariances = means.at[weakest].set(mean), covariances.at[weakest].set(widened)
        weights = ((1 - rate) * weights).at[weakest].set(total)
        means, covariances, evidence = jax.vmap(_linearised(workload, fit, x, y))(
            means, covariances
        )
        weights = jax.nn.softmax(jnp.log(weights) + evidence)
        fits = jax.vmap(functools.partial(_moderated, workload))(means, covariances)
        return weights @ fits, means, covariances, weights

    filters = jnp.tile(params, (FILTERS, 1)), jnp.tile(eye, (FILTERS, 1, 1))
    return Learner((params, *filters, jnp.full(FILTERS, 1 / FILTERS, float)), learn)


def _bank(params: jax.Array, workload: Workload) -> Learner:
    parts = [forgetting(params, workload.ridge, discount) for discount in (0.9, 0.97, 0.995)]
    mixer = workload._replace(rule="auto", mutants=len(parts) - 1)

    def learn(state: Any, x: jax.Array, y: jax.Array, changed: jax.Array) -> Any:
        guesses = jnp.stack([own[0] @ x for own in state[1]])
        rule = rules.weigh(mixer, *state[2], guesses, lambda guess: (guess - y) ** 2)
        states = [part.learn(own, x, y, changed) for part, own in zip(parts, state[1], strict=True)]
        return rule[1] @ jnp.stack([own[0] for own in states]), states, rule

    return Learner((params, [part.start for part in parts], rules.start(mixer)), learn)


def _gradient(params: jax.Array, workload: Workload) -> Learner:
    optimizer = (optax.adam if workload.learner == "adam" else optax.sgd)(workload.step_size)
    loss = models.LOSSES[workload.loss]

    def learn(state: Any, x: jax.Array, y: jax.Array, _changed: jax.Array) -> Any:
        gradient = jax.grad(lambda fit: loss(models.apply(workload, fit, x), y))(state[0])
        step, own = optimizer.update(gradient, state[1])
        return state[0] + step, own

    return Learner((params, optimizer.init(params)), learn)


def _frozen(inner: Learner) -> Learner:
    def learn(state: Any, *row: jax.Array) -> Any:
        fit, own = inner.learn(state[:2], *row)
        return jnp.where(state[2] < WINDOW, fit, state[0]), own, state[2] + 1

    return Learner((*inner.start, 0), learn)


def _delayed(inner: Learner) -> Learner:
    def learn(state: Any, x: jax.Array, y: jax.Array, changed: jax.Array) -> Any:
        rows, place = state[2:]
        later = inner.learn(state[:2], rows[place, :-1], rows[place, -1], changed)
        return *later, rows.at[place].set(jnp.append(x, y)), (place + 1) % DELAY

    return Learner((*inner.start, jnp.zeros((DELAY, len(inner.start[0]) + 1)), 0), learn)
