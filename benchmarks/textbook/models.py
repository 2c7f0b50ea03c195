"""Models of flat parameters, losses, and their population risks."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.workload import BOUND, Workload

LOSSES: dict[str, Callable[[jax.Array, jax.Array], jax.Array]] = {
    "squared": lambda guess, y: (guess - y) ** 2,
    "absolute": lambda guess, y: jnp.abs(guess - y),
    "huber": lambda guess, y: optax.huber_loss(guess - y),
    "clipped": lambda guess, y: jnp.minimum((guess - y) ** 2, BOUND),
    "log": lambda guess, y: -jnp.log(jnp.maximum(y * guess + (1 - y) * (1 - guess), 6e-8)),
}


def apply(workload: Workload, params: jax.Array, x: jax.Array) -> jax.Array:
    """The prediction for one input."""
    if workload.model != "mlp":
        return jax.nn.sigmoid(params @ x) if workload.model == "logistic" else params @ x
    rows, width = len(x) + 1, workload.hidden
    first, second = params[: rows * width].reshape(rows, width), params[rows * width :]
    units = jnp.tanh((x @ first[:-1] + first[-1]) / rows**0.5)
    return (units @ second[:-1] + second[-1]) / (width + 1) ** 0.5


def risks(
    workload: Workload, inputs: jax.Array, truth: jax.Array, members: jax.Array, weights: jax.Array
) -> jax.Array:
    """The excess risk of each member, and then of their weighted mean."""
    if workload.model == "linear":
        errors = members - truth[None]
        squares = jnp.append(jnp.sum(errors**2, 1), jnp.sum((weights @ errors) ** 2))
        noise = jnp.full(1, workload.noise**2)
        if workload.loss == "squared":
            return squares
        return _on_normal(workload.loss, squares + noise) - _on_normal(workload.loss, noise)
    on_inputs = jax.vmap(lambda params, x: apply(workload, params, x), (None, 0))
    guesses, true = jax.vmap(on_inputs, (0, None))(members, inputs), on_inputs(truth, inputs)[None]

    def excess(guesses: jax.Array) -> jax.Array:
        loss = LOSSES[workload.loss]
        return (loss(guesses, true) if workload.model == "mlp" else _on_labels(guesses, true)).mean(
            1
        )

    return jnp.append(excess(guesses), excess((weights @ guesses)[None]))


def _on_labels(guesses: jax.Array, chance: jax.Array) -> jax.Array:
    loss = LOSSES["log"]
    if_one, if_zero = (loss(guesses, y) - loss(chance, y) for y in (jnp.ones(()), jnp.zeros(())))
    return chance * if_one + (1 - chance) * if_zero


def _on_normal(loss: str, variance: jax.Array) -> jax.Array:
    """The mean loss of a normal error, in closed form."""
    spread, edge = jnp.sqrt(variance), BOUND**0.5 if loss == "clipped" else 1.0
    if loss == "absolute":
        return spread * np.sqrt(2 / np.pi)
    inside = jax.lax.erf(edge / spread * 0.5**0.5)
    beyond = 2 * spread * jax.scipy.stats.norm.pdf(edge / spread)
    squares = variance * inside - edge * beyond
    if loss == "clipped":
        return squares + BOUND * (1 - inside)
    return squares / 2 + beyond - (1 - inside) / 2
