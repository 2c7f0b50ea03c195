"""A mixture of Kalman filters, with members on the last axis, across which each step vectorises."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftswarm.backend.hints import after_copies, materialised
from driftswarm.backend.reductions import dot_first, weighted_sum
from driftswarm.core.component import PyTree, Scalar
from driftswarm.core.tracing import float_limits
from driftswarm.predictors.filters.blocks import Blocks
from driftswarm.predictors.filters.evidence import Evidence

_ROUNDING_UNITS = 4


class View(NamedTuple):
    """For slopes J, each member's Jθ, PJᵀ and JPJᵀ."""

    output: jax.Array
    reach: jax.Array
    doubt: jax.Array

    def variances(self, weight: jax.Array) -> jax.Array:
        """Each member's mean squared distance of the output from the mean with this `weight`."""
        return self.doubt + jnp.square(self.output - weighted_sum(self.output, weight))


class Filters(NamedTuple):
    """Gaussian beliefs about one vector of parameters."""

    mean: jax.Array
    """As (block, parameter, member)."""
    covariance: jax.Array
    """As (block, parameter, parameter, member)."""
    traits: PyTree = ()
    """Whatever else each member holds. A merge averages it."""

    @staticmethod
    def certain(blocks: Blocks, members: int, traits: PyTree = ()) -> "Filters":
        """Filters that all hold a mean of 0, with no doubt yet."""
        covariance = jnp.zeros((*blocks, blocks.width, members))
        return Filters(jnp.zeros((*blocks, members)), covariance, traits)

    @property
    def blocks(self) -> Blocks:
        """How the parameters are split."""
        return Blocks(*self.mean.shape[:2])

    def view(self, slopes: jax.Array) -> View:
        """What each member believes of the output with these `slopes`."""
        split = self.blocks.split(slopes)
        rows = jnp.moveaxis(self.covariance, 1, 0)
        reach = materialised(dot_first(rows, split.T[:, :, None, None]))
        doubt = dot_first(reach.reshape(split.size, -1), split.reshape(-1, 1))
        return View(self.outputs(slopes), reach, materialised(jnp.maximum(doubt, 0)))

    def outputs(self, slopes: jax.Array) -> jax.Array:
        """Each member's mean output with these `slopes`."""
        split = self.blocks.split(slopes).reshape(-1, 1)
        return materialised(dot_first(self.mean.reshape(len(split), -1), split))

    def corrected(self, view: View, evidence: Evidence, factor: Scalar = 1.0) -> "Filters":
        """The posterior after some `evidence`, with its covariance times each member's `factor`."""
        pull, firmness, factor = (
            jnp.broadcast_to(each, view.doubt.shape)[None, None]
            for each in (evidence.pull, evidence.firmness, factor)
        )
        # Equal factors keep the matrix symmetric to the last bit.
        root = materialised(view.reach * jnp.sqrt(jnp.abs(firmness) + float_limits().tiny))
        taken = root[:, :, None] * root[:, None] * jnp.sign(firmness)[None]
        # Widening the diagonal by its own rounding error keeps the subtraction positive definite.
        margin = 1 + _ROUNDING_UNITS * float_limits().eps * jnp.eye(self.blocks.width)
        covariance = (self.covariance * margin[None, :, :, None] - taken) * factor[None]
        return Filters(self.mean + view.reach * pull, covariance, self.traits)

    def widened(self, shape: jax.Array, size: jax.Array) -> "Filters":
        """With the matrix `shape`, times each member's `size`, added to its covariance."""
        return self._replace(covariance=self.covariance + shape[..., None] * size[None, None, None])

    def shrunk(self, factor: jax.Array) -> "Filters":
        """The beliefs about the parameters times each member's `factor`."""
        factor = factor[None, None]
        return Filters(self.mean * factor, self.covariance * (factor * factor)[None], self.traits)

    def pooled(self, shares: jax.Array) -> "Filters":
        """One member with the moments of the mixture that has these `shares`."""
        if len(shares) == 1:
            return self
        mean, traits = jax.tree.map(
            lambda each: materialised(weighted_sum(each, shares))[..., None],
            (self.mean, self.traits),
        )
        apart = materialised(self.mean - mean)
        spread = weighted_sum(self.covariance + apart[:, :, None] * apart[:, None], shares)
        return Filters(mean, materialised(spread)[..., None], traits)

    def merged(self, other: "Filters", share: jax.Array) -> "Filters":
        """Each member with the moments of a mixture, in which that of `other` has the `share`."""

        def blend(own: jax.Array, theirs: jax.Array) -> jax.Array:
            part = jnp.expand_dims(share, range(own.ndim - 1))
            return own * (1 - part) + theirs * part

        mixed: Filters = jax.tree.map(blend, self, other)
        apart = materialised(other.mean - self.mean)
        spread = apart[:, :, None] * apart[:, None] * (share * (1 - share))[None, None, None]
        return Filters(
            self.mean + apart * share[None, None], mixed.covariance + spread, mixed.traits
        )

    def part(self, members: slice) -> "Filters":
        """Some of the members."""
        return jax.tree.map(lambda each: each[..., members], self)  # type: ignore[no-any-return]

    def repeated(self, members: int) -> "Filters":
        """So many copies of its one member."""
        copies: Filters = jax.tree.map(
            lambda each: jnp.broadcast_to(each, (*each.shape[:-1], members)), self
        )
        return copies

    def before(self, copies: int, *others: "Filters") -> "Filters":
        """So many `copies` of its one member, and then the members of the `others`."""
        whole: Filters = jax.tree.map(functools.partial(after_copies, copies), self, *others)
        return whole
