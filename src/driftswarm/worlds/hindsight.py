"""The best fixed parameters for a run, or for parts of it. Nothing deployable is told them.

No predictor affects the world, so the world can be played by itself first, as often as needed.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.compiler import LONGEST_CHUNK
from driftswarm.backend.solvers import solve_positive
from driftswarm.core.component import PyTree
from driftswarm.core.sums import RunningSum
from driftswarm.core.tracing import chosen, float_limits, safe_divide, safe_sqrt
from driftswarm.models.linear import Linear, Logistic
from driftswarm.models.losses import CrossEntropy, Log, Loss, mean_over_outputs
from driftswarm.models.model import Model
from driftswarm.models.several import LinearMap, Softmax
from driftswarm.worlds.world import World, scored_part

MOST_PARAMETERS = 1024
_MOST_PASSES = 100
_LEAST_DAMPING, _FIRST_RETREAT = 4, 1e-4  # in rounding units; and plainly


class WholeRun(NamedTuple):
    """The world of one run, and how predictions are made and judged in it."""

    world: World
    model: Model
    loss: Loss
    key: jax.Array
    steps: int

    def total(self, terms: Callable[..., PyTree]) -> PyTree:
        """The sum over chunks of `terms(x, y, counts, times)`, where `counts` is 1 or 0."""

        def chunk_terms(state: PyTree, chunk: jax.Array) -> tuple[PyTree, list[jax.Array]]:
            times = LONGEST_CHUNK * chunk + jnp.arange(LONGEST_CHUNK, dtype=jnp.int32)
            state, rounds = self.world.advance(state, self.key, times)
            rounds, counts = jax.vmap(scored_part)(rounds)
            counts = (counts & (times < self.steps)).astype(float)
            return state, terms(rounds.x, rounds.y, counts, times)

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def add(carry: Any, _: None) -> tuple[Any, None]:
            state, found = chunk_terms(*carry[:2])
            sums = list(map(RunningSum.add, carry[2], jax.tree.leaves(found)))
            return (state, carry[1] + 1, sums), None

        start = self.world.init(self.key), jnp.int32(0)
        shapes, structure = jax.tree.flatten(jax.eval_shape(chunk_terms, *start)[1])
        empty = [RunningSum.zeros(each.shape) for each in shapes]
        end, _ = jax.lax.scan(add, (*start, empty), length=math.ceil(self.steps / LONGEST_CHUNK))
        return jax.tree.unflatten(structure, [each.total for each in end[2]])


def can_be_found(model: Model, loss: Loss, features: int) -> bool:
    """Whether the summed loss is convex and smooth in the parameters, and they are few enough."""
    is_convex = type(model) in (Linear, LinearMap) or (type(model), type(loss)) in (
        (Logistic, Log),
        (Softmax, CrossEntropy),
    )
    is_small = model.parameter_count(features) <= MOST_PARAMETERS
    return is_convex and is_small and loss.convex and loss.smooth


class _Search(NamedTuple):
    """The best point so far, the summed loss there with its two derivatives, and the damping."""

    point: jax.Array
    value: jax.Array
    gradient: jax.Array
    hessian: jax.Array
    damping: jax.Array


def best_parameters(run: WholeRun) -> jax.Array:
    """The flat parameters with the least summed loss, by Levenberg and Marquardt's method."""
    fixed, eps = _constant(run), float_limits().eps
    size = run.model.parameter_count(run.world.features)
    lengths = safe_sqrt(fixed.total(lambda x, _y, counts, _times: counts @ (x * x)))
    units = jnp.repeat(safe_divide(1, lengths), size // len(lengths))

    def measured(point: jax.Array, damping: Any) -> _Search:
        def terms(*chunk: jax.Array) -> tuple[jax.Array, ...]:
            loss = functools.partial(_chunk_loss, fixed, *chunk[:3])
            return *jax.value_and_grad(loss)(point), jax.hessian(loss)(point)

        value, gradient, hessian = fixed.total(terms)
        return _Search(point, value, gradient, hessian, jnp.asarray(damping, float))

    def system(search: _Search) -> jax.Array:
        damping = jnp.maximum(search.damping, _LEAST_DAMPING * eps)
        return search.hessian * jnp.outer(units, units) + damping * jnp.eye(size)

    def newton_step(search: _Search) -> jax.Array:
        return jnp.multiply(-units, solve_positive(system(search), units * search.gradient)[0])

    def goes_on(carry: tuple[jax.Array, _Search, jax.Array]) -> jax.Array:
        passes, search, step = carry
        return (passes < _MOST_PASSES) & ~(jnp.abs(search.gradient @ step) <= eps * first.value)

    def improve(carry: tuple[jax.Array, _Search, jax.Array]) -> Any:
        passes, search, step = carry
        tried = measured(search.point + step, search.damping / 10)
        retreat = search._replace(damping=jnp.maximum(10 * search.damping, _FIRST_RETREAT))
        search = chosen(tried.value <= search.value * (1 + 4 * eps), tried, retreat)
        return passes + 1, search, newton_step(search)

    first = measured(jnp.zeros(size), 0)
    _, found, _ = jax.lax.while_loop(goes_on, improve, (jnp.int32(0), first, newton_step(first)))

    # One more step, from the data as it is, also gives the derivative of the best parameters.
    gradient = run.total(
        lambda *chunk: jax.grad(functools.partial(_chunk_loss, run, *chunk[:3]))(found.point)
    )
    matrix = system(found)
    last = jax.lax.custom_linear_solve(
        lambda vector: matrix @ vector,
        units * gradient,
        lambda _, vector: solve_positive(matrix, vector)[0],
        symmetric=True,
    )
    return jnp.subtract(found.point, units * jnp.where(jnp.isfinite(last).all(), last, 0))


def _constant(run: WholeRun) -> WholeRun:
    world, model, loss = jax.lax.stop_gradient(run[:3])
    return WholeRun(world, model, loss, run.key, run.steps)


def _chunk_loss(
    run: WholeRun, x: jax.Array, y: jax.Array, counts: jax.Array, flat: jax.Array
) -> jax.Array:
    outputs = run.model.output_shape
    linear = x @ flat.reshape(-1, *outputs)
    of_logits = run.loss.of_class_logits if outputs else run.loss.of_logit
    loss = of_logits if run.model.gives_probabilities else run.loss
    return counts @ mean_over_outputs(loss(linear, y), linear, outputs)


def least_squares_by_interval(run: WholeRun, ends: jax.Array) -> jax.Array:
    """The least squared error over the rounds after each of `ends` up to each later one."""
    # Squares of what the best single fit leaves lose fewer digits than those of the targets.
    best, pieces = jax.lax.stop_gradient(best_parameters(run)), len(ends) - 1

    def terms(x: jax.Array, y: jax.Array, counts: jax.Array, times: jax.Array) -> jax.Array:
        rows = jnp.column_stack([x, y - x @ best])
        is_inside = (ends[:-1, None] <= times[None]) & (times[None] < ends[1:, None])
        products = (rows[:, :, None] * rows[:, None]).reshape(len(rows), -1)
        return ((is_inside * counts[None]) @ products).reshape(pieces, *2 * rows.shape[1:])

    def least(sums: jax.Array) -> jax.Array:
        matrix, vector = jax.lax.stop_gradient((sums[:-1, :-1], sums[-1, :-1]))
        margin = _LEAST_DAMPING * len(vector) * float_limits().eps * jnp.diagonal(matrix)
        fit, _ = solve_positive(matrix + jnp.diag(jnp.where(margin > 0, margin, 1)), vector)
        # At the least, the fit's own derivative plays no part.
        residual = jnp.append(-jax.lax.stop_gradient(fit), 1)
        return jnp.maximum(residual @ sums @ residual, 0)

    def from_end(first: jax.Array) -> jax.Array:
        later = jnp.where((jnp.arange(pieces) >= first)[:, None, None], by_piece, 0)
        return jnp.append(0, jax.vmap(least)(jnp.cumsum(later, 0)))

    by_piece = run.total(terms)
    table: jax.Array = jax.lax.map(from_end, jnp.arange(pieces + 1))
    return table
