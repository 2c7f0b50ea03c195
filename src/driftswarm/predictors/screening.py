"""Keeping rows that are not finite from teaching anything."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from driftswarm.backend.reductions import sum_last
from driftswarm.core.component import PyTree
from driftswarm.core.tracing import is_real, only_if
from driftswarm.models.losses import shaped_like
from driftswarm.predictors.predictor import Predictor
from driftswarm.predictors.task import Observation, filled


def skip_bad_rows(update: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Decorate the `update(self, state, x, y)` of a `Predictor`, so that bad rows teach nothing.

    A row is bad if its input or target is not finite, or is so large that sums of its square would
    overflow. A `Learner` needs no decorator.

    Args:
        update: The method, which then only ever sees finite numbers.

    Returns:
        A method that gives back the state unchanged after a bad row.

    Examples:
        >>> import driftswarm as ds
        >>> total = ds.skip_bad_rows(lambda self, state, x, y: state + y)
        >>> float(total(None, 1.0, jnp.ones(2), jnp.nan))
        1.0
    """

    @functools.wraps(update)
    def guarded(self: Predictor, state: PyTree, x: jax.Array, y: jax.Array) -> PyTree:
        row = jax.tree.map(_zero_where_bad, (x, y))
        return only_if(_all_sound((x, y)), lambda state: update(self, state, *row), state)

    return guarded


def learn_screened(predictor: Predictor, state: PyTree, seen: Observation, clean: bool) -> PyTree:
    """`predictor.learn`, on the sound rows of a round, unless all are known to be `clean`."""
    if clean:
        return predictor.learn(state, seen)
    seen, kept = screened(seen, functools.partial(predictor.predicted, state, seen.model))
    return only_if(kept.any(), lambda state: predictor.learn(state, seen), state)


def screened(
    seen: Observation, predict: Callable[[PyTree], jax.Array]
) -> tuple[Observation, jax.Array]:
    """The round with finite stand-ins for its bad rows, and whether each row is to be learned.

    Rows lie along the first axis of the targets and of what `predict` gives. Without such an
    axis, the round is one row.
    """
    prediction = jax.eval_shape(lambda: predict(seen.x))
    y = shaped_like(prediction, seen.y, "The loss") if seen.loss.elementwise else seen.y
    leaves, structure = jax.tree.flatten(seen.x)
    is_one_row = prediction.shape == seen.model.output_shape
    if is_one_row or not y.ndim or y.shape[:1] != prediction.shape[:1]:
        x = jax.tree.map(_zero_where_bad, seen.x)
        return seen._replace(x=x, y=_zero_where_bad(y)), _all_sound((leaves, y))

    def has_rows(leaf: Any) -> bool:
        return is_real(leaf) and jnp.shape(leaf)[:1] == y.shape[:1]

    def by_row(sound: jax.Array) -> jax.Array:
        return sound.reshape(len(y), -1).all(1)

    kept = jnp.stack([by_row(_is_sound(each)) for each in (y, *filter(has_rows, leaves))]).all(0)
    # A vector as long as the targets may be the features of a single input, so it keeps the rest.
    trusted = [
        jnp.expand_dims(kept, range(1, leaf.ndim))
        if has_rows(leaf) and leaf.ndim > 1
        else _is_sound(leaf)
        for leaf in leaves
    ]
    # A user's model may mix its rows. Whatever rests on a value that is replaced goes too.
    marked = [
        jnp.where(trust, leaf, jnp.nan) if is_real(leaf) else leaf
        for leaf, trust in zip(leaves, trusted, strict=True)
    ]
    spared = by_row(
        ~jnp.isnan(predict(jax.lax.stop_gradient(jax.tree.unflatten(structure, marked))))
    )
    kept &= spared | jnp.stack([trust.all() for trust in trusted]).all()
    repaired = [
        jnp.where(trust, leaf, filled(leaf, kept)) if has_rows(leaf) else leaf
        for leaf, trust in zip(leaves, trusted, strict=True)
    ]
    x = jax.tree.map(_zero_where_bad, jax.tree.unflatten(structure, repaired))
    return seen._replace(x=x, y=_zero_where_bad(filled(y, kept)), kept=kept), kept


def _all_sound(tree: PyTree) -> jax.Array:
    bad = (sum_last(jnp.where(_is_sound(leaf), 0.0, 1.0).ravel()) for leaf in jax.tree.leaves(tree))
    return jnp.asarray(sum(bad) == 0)  # a sum vectorises, where `all` does not


def _is_sound(leaf: Any) -> jax.Array:
    """A value whose square would overflow a sum ruins a learner just as infinity does."""
    if not is_real(leaf):
        return jnp.ones(getattr(leaf, "shape", ()), bool)
    return jnp.isfinite(jnp.square(100 * jax.lax.stop_gradient(jnp.asarray(leaf, float))))


def _zero_where_bad(leaf: Any) -> Any:
    """Even a round that is skipped must hold no NaN, which would reach a gradient."""
    return jnp.where(_is_sound(leaf), jnp.asarray(leaf), 0) if is_real(leaf) else leaf
