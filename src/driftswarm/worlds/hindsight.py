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
from driftswarm.backend.shortcuts import shortcut
from driftswarm.backend.solvers import solve_positive
from driftswarm.core import draws
from driftswarm.core.component import PyTree
from driftswarm.core.sums import RunningSum
from driftswarm.core.tracing import chosen, float_limits, safe_divide, safe_sqrt
from driftswarm.models.linear import Linear, Logistic
from driftswarm.models.losses import CrossEntropy, Log, Loss, Squared, mean_over_outputs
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
    """A point, the summed loss there with its two derivatives, and the damping."""

    point: jax.Array
    value: jax.Array
    gradient: jax.Array
    hessian: jax.Array
    units: jax.Array
    """For each parameter, one over the length of its feature's column."""
    damping: jax.Array

    @staticmethod
    def at(run: WholeRun, point: jax.Array, damping: Any) -> "_Search":
        """Play the run once."""

        def terms(x: jax.Array, y: jax.Array, counts: jax.Array, _: Any) -> tuple[jax.Array, ...]:
            loss = functools.partial(_chunk_loss, run, x, y, counts)
            return *jax.value_and_grad(loss)(point), jax.hessian(loss)(point), counts @ (x * x)

        value, gradient, hessian, squares = run.total(terms)
        units = jnp.repeat(safe_divide(1, safe_sqrt(squares)), len(point) // len(squares))
        return _Search(point, value, gradient, hessian, units, jnp.asarray(damping, float))

    @property
    def system(self) -> jax.Array:
        """The damped Hessian, in those units."""
        damping = jnp.maximum(self.damping, _LEAST_DAMPING * float_limits().eps)
        return self.hessian * jnp.outer(self.units, self.units) + damping * jnp.eye(len(self.point))

    def step(self) -> tuple[jax.Array, jax.Array]:
        """Newton's step, and whether it kept half its digits."""
        step, sound = solve_positive(self.system, self.units * self.gradient)
        return -self.units * step, sound


def best_parameters(run: WholeRun) -> jax.Array:
    """The flat parameters with the least summed loss."""

    def found(*parts: Any) -> jax.Array:
        search, step = _searched(WholeRun._make((*parts, run.steps)))
        return search.point + jnp.where(jnp.isfinite(step).all(), step, 0)

    def with_slope(*parts: Any) -> jax.Array:
        """At the least, one step of Newton's has the derivative of the point that it stays at."""
        moving, fixed = (
            WholeRun._make((*p, run.steps)) for p in (parts, jax.lax.stop_gradient(parts))
        )
        search = _Search.at(fixed, found(*fixed[:-1]), 0)
        gradient = moving.total(
            lambda *chunk: jax.grad(functools.partial(_chunk_loss, moving, *chunk[:3]))(
                search.point
            )
        )
        step = jax.lax.custom_linear_solve(
            lambda vector: search.system @ vector,
            search.units * (gradient - jax.lax.stop_gradient(gradient)),
            lambda _, vector: solve_positive(search.system, vector)[0],
            symmetric=True,
        )
        return jnp.subtract(search.point, search.units * step)

    best: jax.Array = shortcut(found, with_slope)(*run[:3], draws.raw(run.key))
    return best


def _searched(run: WholeRun) -> tuple[_Search, jax.Array]:
    """Levenberg and Marquardt's method, up to a point from which one last step will do."""
    eps, size = float_limits().eps, run.model.parameter_count(run.world.features)
    is_quadratic = type(run.loss) is Squared

    def goes_on(carry: tuple[jax.Array, _Search, jax.Array, jax.Array]) -> jax.Array:
        passes, search, step, sound = carry
        is_near = (jnp.abs(search.gradient @ step) <= eps * first.value) | (sound & is_quadratic)
        return jnp.logical_and(passes < _MOST_PASSES, ~is_near)

    def improve(carry: tuple[jax.Array, _Search, jax.Array, jax.Array]) -> Any:
        passes, search, step, _ = carry
        tried = _Search.at(run, search.point + step, search.damping / 10)
        retreat = search._replace(damping=jnp.maximum(10 * search.damping, _FIRST_RETREAT))
        search = chosen(tried.value <= search.value * (1 + 4 * eps), tried, retreat)
        return passes + 1, search, search.step()[0], jnp.zeros((), bool)

    first = _Search.at(run, jnp.zeros(size), 0)
    _, search, step, _ = jax.lax.while_loop(goes_on, improve, (jnp.int32(0), first, *first.step()))
    return search, step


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
    best = best_parameters(WholeRun._make((*jax.lax.stop_gradient(run[:3]), *run[3:])))
    pieces = len(ends) - 1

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
