"""The bins in which drift is measured, and counting rows into them.

A card's bins are joined into fewer, so that each holds enough training rows to be compared. A column's
counts are one row of `WIDTH` cells, most of them unused:

    0 … MAX_BINS - 1          BELOW, ABOVE           UNSEEN_CELL         MISSING
    numbers or categories     the training range     a new category      NaN
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Distribution

MAX_BINS, MAX_NUMBER_BINS = 20, 10
BELOW, ABOVE, UNSEEN_CELL, MISSING, WIDTH = range(MAX_BINS, MAX_BINS + 5)

_ROWS_PER_BIN = 40
_LINE_VALUES = 1024
"""Rows are laid end to end in lines about this long, since NumPy is slow over short ones."""
_BLOCK_LINES = 255
"""As many as a byte can count."""


class Binning(NamedTuple):
    """How one column is counted, and what training counted."""

    training: Floats
    """[WIDTH]; zeros if unknown."""
    singletons: Floats
    """[WIDTH]: the categories in each bin that training saw once."""
    cuts: Floats | None = None
    """For numbers, [MAX_NUMBER_BINS + 1]: bin i holds `cuts[i] < x <= cuts[i + 1]`."""
    cells: Array | None = None
    """For categories: the cell of each code from 0 (unseen) up, then of a missing value."""


def number_binning(distribution: Distribution | None, *, bounded: bool = True) -> Binning:
    """Unless `bounded`, the first and last bins take in whatever is beyond the training range."""
    low, high, edges = -np.inf, np.inf, np.empty(0)
    training = np.zeros(WIDTH)
    if distribution is not None:
        bins = _join(np.array(distribution.counts), MAX_NUMBER_BINS)
        training = _training_counts(bins, distribution)
        edges = np.array(distribution.edges)[np.flatnonzero(np.diff(bins))]
        if bounded and distribution.minimum is not None and distribution.maximum is not None:
            low = math.nextafter(_loosen(distribution.minimum, -np.inf), -np.inf)
            high = _loosen(distribution.maximum, np.inf)
    cuts = np.concatenate([[low], edges, np.full(MAX_NUMBER_BINS - len(edges), high)])
    return Binning(training, np.zeros(WIDTH), cuts=np.maximum.accumulate(cuts))


def category_binning(distribution: Distribution | None, names: Sequence[str]) -> Binning:
    """Categories are joined with their neighbours by name.

    Joining them by frequency would gather those that chance made frequent in training, and every
    later sample would then seem to have fewer of them.
    """
    bins = np.zeros(len(names), np.intp)
    training, singletons = np.zeros(WIDTH), np.zeros(WIDTH)
    if distribution is not None:
        counts = np.array(distribution.counts)
        order = sorted(range(len(names)), key=names.__getitem__)
        bins[order] = _join(counts[order], MAX_BINS)
        training = _training_counts(bins, distribution)
        singletons += np.bincount(bins[counts == 1], minlength=WIDTH)
    return Binning(training, singletons, cells=np.concatenate([[UNSEEN_CELL], bins, [MISSING]]))


class BinCounter:
    """Counts all the columns of a matrix at once, in a few array operations however many there are."""

    def __init__(self, binnings: Sequence[Binning]) -> None:
        self._n_columns = len(binnings)
        cuts = {i: binning.cuts for i, binning in enumerate(binnings) if binning.cuts is not None}
        self._numbers = np.array(list(cuts), np.intp)
        self._line_rows = max(1, _LINE_VALUES // self._n_columns)
        self._line_cuts = np.tile(
            np.reshape(list(cuts.values()), (-1, MAX_NUMBER_BINS + 1)).T, self._line_rows
        ).copy()
        cells = {i: each.cells + i * WIDTH for i, each in enumerate(binnings) if each.cells is not None}
        self._categories = np.array(list(cells), np.intp)
        self._cells = np.concatenate([np.empty(0, np.intp), *cells.values()])
        sizes = np.array([len(table) for table in cells.values()], np.intp)
        self._missing_code, self._first_cell = sizes - 1, np.cumsum(sizes) - sizes

    def count(self, matrix: Array) -> Array:
        """[n_columns, WIDTH] of int64."""
        counts = np.zeros((self._n_columns, WIDTH), np.int64)
        step = _BLOCK_LINES * self._line_rows
        for start in range(0, len(matrix), step):
            block = matrix[start : start + step]
            if len(self._numbers):
                self._count_numbers(block, counts)
            if len(self._categories):
                codes = np.fmin(block[:, self._categories], self._missing_code).astype(np.intp)
                cells = self._cells[codes + self._first_cell].ravel("K")
                counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)
        return counts

    def _count_numbers(self, block: Array, counts: Array) -> None:
        n_lines = -(-len(block) // self._line_rows)
        rows = np.empty((n_lines * self._line_rows, len(self._numbers)))
        rows[: len(block)] = block[:, self._numbers] if len(self._categories) else block
        rows[len(block) :] = np.nan
        lines = rows.reshape(n_lines, 1, -1)
        n_over = self._count_true(lines > self._line_cuts)
        (n_present,) = self._count_true(~np.isnan(lines))
        counts[self._numbers, :MAX_NUMBER_BINS] += (n_over[:-1] - n_over[1:]).T
        counts[self._numbers, BELOW] += n_present - n_over[0]
        counts[self._numbers, ABOVE] += n_over[-1]
        counts[self._numbers, MISSING] += len(block) - n_present

    def _count_true(self, mask: Array) -> Array:
        """[n_lines, n_tests, a line's values] to [n_tests, n_numeric_columns]."""
        by_place = mask.view(np.uint8).sum(axis=0, dtype=np.uint8)
        counts: Array = by_place.reshape(len(by_place), self._line_rows, -1).sum(axis=1, dtype=np.int64)
        return counts


def _join(counts: Array, max_bins: int) -> Array:
    """The joined bin of each of a card's bins. One with few rows stays apart from a heavy neighbour."""
    n_bins = int(np.clip(counts.sum() // _ROWS_PER_BIN, 4, max_bins))
    if len(counts) <= n_bins:
        return np.arange(len(counts))
    middles = (np.cumsum(counts) - counts / 2) / max(counts.sum(), 1)
    return np.unique(np.minimum(middles * n_bins, n_bins - 1).astype(np.intp), return_inverse=True)[1]


def _training_counts(bins: Array, distribution: Distribution) -> Floats:
    counts = np.bincount(bins, distribution.counts, minlength=WIDTH).astype(np.float64)
    counts[MISSING] = distribution.missing
    return counts


def _loosen(limit: float, outwards: float) -> float:
    """A limit that was a float32 fraction also admits the decimal that it was rounded from."""
    if limit % 1 and float(narrow := np.float32(limit)) == limit:
        return float(np.nextafter(narrow, np.float32(outwards)))
    return limit
