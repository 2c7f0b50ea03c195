"""Which coefficients mutate in which rounds, and by how much at unit scale.

A *cell* is one coefficient of one mutant in one round, and mutates with probability q. When q is
small, drawing for every cell wastes nearly all the draws. So cells are grouped into *tiles* of a
fixed shape, and each tile is hit by a Poisson number of hits, with mean -log(1 - q) per cell.
Cells are then hit independently with probability exactly q. A cell's increment is addressed by
the cell, so a second hit changes nothing.

No address involves the swarm's size: a small swarm is an exact prefix of a larger one.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftswarm.backend.hints import batch_max, materialised
from driftswarm.backend.meshes import varying_like
from driftswarm.core import draws
from driftswarm.core.component import Scalar
from driftswarm.worlds.laws import Law

# Changing any of these constants changes every seeded result.
TILE_ROUNDS = 4
_TILE_MUTANTS = 64
_MOST_TILE_COEFFICIENTS = 8
DENSE_ABOVE = 0.25  # from this q on, drawing for every cell is faster
_MOST_HITS = 1024  # at that q a tile takes 589 hits on average, and more with odds of 1e-59

_HITS_AT_ONCE, _HITS_MARKED_AT_ONCE = 16, 64


@dataclasses.dataclass(frozen=True)
class Increments:
    """One run's mutations, as arrays over (round, coefficient, member); member 0 never mutates.

    Round 0 stands alone, and later rounds fall into tiles of `TILE_ROUNDS`.
    """

    keys: jax.Array
    law: Law
    mutants: int
    coefficients: int
    chance: jax.Array
    survival: jax.Array
    """The probability that a tile takes more than 0, 1, 2, ... hits."""

    @staticmethod
    def plan(
        key: jax.Array, rate: Scalar, law: Law, mutants: int, coefficients: int
    ) -> "Increments":
        """Prepare for `rate` mutations per mutant and round, on average."""
        with jax.ensure_compile_time_eval():  # or a caller's scan would find them in every round
            chance, survival = _odds(rate, coefficients)
        return Increments(draws.split(key, 4), law, mutants, coefficients, chance, survival)

    def first(self) -> jax.Array:
        """The increments of round 0."""
        rounds = jnp.zeros(1, jnp.uint32)
        return self._shaped(self._dense(rounds), rounds)[0]

    def after(self, start: jax.Array, length: int) -> jax.Array:
        """The increments of the `length` rounds after round `start`, all within one tile."""
        start = start.astype(jnp.uint32)
        dense, shape = self.chance >= DENSE_ABOVE, (length, self.coefficients, self.mutants + 1)
        rounds = start + 1 + jnp.arange(length, dtype=jnp.uint32)
        empty = varying_like(jnp.zeros(shape), (self.keys, self.law, start, dense))
        # Either method leaves the other's rates alone, so a batch may mix them.
        methods = (
            lambda: empty,
            lambda: jnp.where(dense, self._dense(rounds, is_certain=True), 0),
            lambda: jnp.where(dense, self._dense(rounds), 0),
        )
        increments = jax.lax.switch(batch_max(dense * (1 + (self.chance < 1))), methods)
        return self._shaped(self._with_hits(increments, start), rounds)

    def marks(self, start: jax.Array, periods: int) -> jax.Array:
        """Which cells mutate in so many tiles' rounds, from round `start`, where a tile begins.

        Each word holds a member's cells in one tile, a bit for each, as (period, tile, member).
        That is a 32nd of the increments themselves, which an accelerator redraws faster than it
        reads.
        """
        period = start.astype(jnp.uint32) // TILE_ROUNDS + jnp.arange(periods, dtype=jnp.uint32)
        period, tiles = period[:, None, None, None], self._tiles.T[None, :, :, None]
        quantile, least = self._quantiles(period, tiles)
        width, places = (
            _tile_coefficients(self.coefficients),
            np.arange(_TILE_MUTANTS, dtype=np.uint8),
        )
        mutant, is_dense = places[None, None, None], self.chance >= DENSE_ABOVE

        def of_hits(first: jax.Array) -> jax.Array:
            hit = first + jnp.arange(_HITS_MARKED_AT_ONCE, dtype=jnp.uint32)[None, None, None]
            row, column, whose = self._spots(period, tiles, hit)
            bit = (quantile < self.survival[hit]).astype(jnp.uint32) << (row * width + column)
            bit, whose = jax.lax.optimization_barrier((bit, whose.astype(jnp.uint8)))
            return jnp.bitwise_or.reduce(
                jnp.where(whose[..., None] == mutant[None], bit[..., None], 0), axis=3
            )

        def of_every_cell() -> jax.Array:
            cell = jnp.arange(TILE_ROUNDS * width, dtype=jnp.uint32)[:, None, None, None, None]
            down, along = jnp.divmod(tiles[None], tiles.shape[1])
            cells = self._cell(
                along * width + cell % width, 1 + down * _TILE_MUTANTS + mutant[None]
            )
            hit = self._is_hit(TILE_ROUNDS * period[None] + 1 + cell // width, cells) & is_dense
            return jnp.bitwise_or.reduce(hit.astype(jnp.uint32) << cell, axis=0)

        def completed(marks: jax.Array) -> jax.Array:
            marks = jax.lax.cond(
                batch_max(is_dense), lambda: marks | of_every_cell(), lambda: marks
            )
            return jax.lax.while_loop(
                lambda carry: least < self.survival[carry[0]],
                lambda carry: (carry[0] + _HITS_MARKED_AT_ONCE, carry[1] | of_hits(carry[0])),
                (jnp.uint32(_HITS_MARKED_AT_ONCE), marks),
            )[1]

        # Each question costs a wait for the host, so the usual case asks only one.
        has_more = batch_max(is_dense | (least < self.survival[_HITS_MARKED_AT_ONCE]))
        marks = jax.lax.cond(has_more, completed, lambda same: same, of_hits(jnp.uint32(0)))
        mutants = marks.reshape(*marks.shape[:2], marks.shape[2] * _TILE_MUTANTS)[
            ..., : self.mutants
        ]
        return jnp.pad(mutants, ((0, 0), (0, 0), (1, 0)))

    def marked(self, marks: jax.Array, start: jax.Array, row: jax.Array) -> jax.Array:
        """The increments that follow round `start`, which is this `row` of these `marks`."""
        width = _tile_coefficients(self.coefficients)
        words = jnp.repeat(marks, width, 0)[: self.coefficients]
        bit = row * width + jnp.arange(self.coefficients, dtype=jnp.uint32)[:, None] % width
        cells = self._cells(start.astype(jnp.uint32)[None] + 1)
        sample = self.law.sample(draws.words(self.keys[0], *cells))[0]
        return materialised(jnp.where((words >> bit) & 1 == 1, sample.astype(float), 0))

    def _is_hit(self, rounds: jax.Array, cells: jax.Array) -> jax.Array:
        return draws.uniform(draws.words(self.keys[1], rounds, cells)) < self.chance

    def _shaped(self, increments: jax.Array, rounds: jax.Array) -> jax.Array:
        if not jax.tree.leaves(self.law):
            return increments
        return _shaped_by(self.law, increments, draws.words(self.keys[0], *self._cells(rounds)))

    def _increments(self, rounds: jax.Array, cells: jax.Array) -> jax.Array:
        law: Law = jax.lax.stop_gradient(self.law)
        return law.sample(draws.words(self.keys[0], rounds, cells)).astype(float)

    def _cells(self, rounds: jax.Array) -> tuple[jax.Array, jax.Array]:
        member = jnp.arange(self.mutants + 1, dtype=jnp.uint32)[None, None, :]
        coefficient = jnp.arange(self.coefficients, dtype=jnp.uint32)[None, :, None]
        return rounds[:, None, None], self._cell(coefficient, member)

    def _dense(self, rounds: jax.Array, is_certain: bool = False) -> jax.Array:
        rounds, cells = self._cells(rounds)
        hit = is_certain or self._is_hit(rounds, cells)
        return jnp.where(hit & (cells >= self.coefficients), self._increments(rounds, cells), 0)

    def _with_hits(self, increments: jax.Array, start: jax.Array) -> jax.Array:
        shape, length = increments.shape, len(increments)
        width, period = _tile_coefficients(self.coefficients), start // TILE_ROUNDS
        across, tiles = self._tiles.shape[1], self._tiles.ravel()
        quantile, least = self._quantiles(period, tiles)
        # From here on arrays are flat, with an entry for each hit, since short axes stay scalar.
        corners = (tiles % across * width, 1 + tiles // across * _TILE_MUTANTS)
        quantile, tile, left, top = materialised(
            [jnp.repeat(each, _HITS_AT_ONCE) for each in (quantile, tiles, *corners)]
        )

        def place_hits(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            first, increments = carry
            hit = first + jnp.arange(len(tile), dtype=jnp.uint32) % _HITS_AT_ONCE
            odds = materialised(self.survival.at[hit].get(mode="promise_in_bounds"))
            row, column, mutant = self._spots(period, tile, hit)
            row -= start % TILE_ROUNDS  # unsigned, so earlier rows wrap far ahead
            coefficient, member = left + column, top + mutant
            lands = (quantile < odds) & (row < length)
            lands &= (coefficient < self.coefficients) & (member <= self.mutants)
            place = (row * self.coefficients + coefficient) * (self.mutants + 1) + member
            place = materialised(jnp.where(lands, place.astype(jnp.int32), len(increments)))
            values = materialised(
                self._increments(start + 1 + row, self._cell(coefficient, member))
            )
            later = increments.at[place].set(values, mode="drop", wrap_negative_indices=False)
            return first + _HITS_AT_ONCE, later

        increments = increments.ravel()
        _, increments = jax.lax.while_loop(
            lambda carry: least < self.survival[carry[0]],
            place_hits,
            (jnp.uint32(0), increments),
        )
        return increments.reshape(shape)

    @property
    def _tiles(self) -> jax.Array:
        """The numbers of one period's tiles, by their mutants and then their coefficients."""
        down = math.ceil(self.mutants / _TILE_MUTANTS)
        across = math.ceil(self.coefficients / _tile_coefficients(self.coefficients))
        return jnp.arange(down * across, dtype=jnp.uint32).reshape(down, across)

    def _quantiles(self, period: jax.Array, tiles: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A tile takes hit k if its quantile is below survival[k]. The least is a whole batch's."""
        quantile = materialised(draws.uniform(draws.words(self.keys[2], period, tiles)))
        return quantile, -batch_max(-jnp.min(quantile, initial=1))

    def _spots(self, period: jax.Array, tile: jax.Array, hit: jax.Array) -> tuple[jax.Array, ...]:
        """The round, coefficient and mutant of each hit, counted within its tile."""
        spot = materialised(draws.words(self.keys[3], period, tile * _MOST_HITS + hit)[0])
        # Tile sides are powers of two, so separate bits give exactly uniform positions.
        width = _tile_coefficients(self.coefficients)
        return spot % TILE_ROUNDS, (spot >> 8) % width, (spot >> 16) % _TILE_MUTANTS

    def _cell(self, coefficient: jax.Array, member: jax.Array) -> jax.Array:
        return member * self.coefficients + coefficient


@jax.custom_jvp
def _shaped_by(_law: Law, increments: jax.Array, _words: draws.Words) -> jax.Array:
    """`increments`, with their derivative by the law's numbers, which a while loop cannot give."""
    return increments


@_shaped_by.defjvp
def _shape_slope(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    law, increments, words = primals
    _, slope = jax.jvp(lambda law: law.sample(words).astype(float), (law,), tangents[:1])
    return _shaped_by(*primals), jnp.where(increments != 0, slope, 0)


def _tile_coefficients(coefficients: int) -> int:
    return min(_MOST_TILE_COEFFICIENTS, 1 << (coefficients - 1).bit_length())


@functools.partial(jax.jit, static_argnums=1)
def _odds(rate: Scalar, coefficients: int) -> tuple[jax.Array, jax.Array]:
    # The barrier stops constant folding, which rounds differently and could move a hit.
    single = materialised(jax.lax.stop_gradient(jnp.float32(rate)))
    chance = jnp.where(single >= coefficients, 1, single / coefficients)
    cells = TILE_ROUNDS * _TILE_MUTANTS * _tile_coefficients(coefficients)
    hits = -cells * jnp.log1p(-jnp.where(chance < DENSE_ABOVE, chance, 0))
    return chance, _poisson_survival(hits)


def _poisson_survival(mean: jax.Array) -> jax.Array:
    """P(N > k) for k below `_MOST_HITS`, accurate even where it is tiny.

    Probabilities are built outwards from the mode, by ratios that never exceed 1.
    """
    counts = np.arange(1, _MOST_HITS + 1, dtype=np.float32)
    upwards = jnp.cumprod(jnp.minimum(mean / counts, 1))
    downwards = jax.lax.cumprod(jnp.minimum(counts / mean, 1), reverse=True)
    tails = jax.lax.cumsum(upwards * jnp.append(downwards[1:], np.float32(1)), reverse=True)
    return tails / (tails[0] + downwards[0])
