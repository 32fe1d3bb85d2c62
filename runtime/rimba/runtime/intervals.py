"""Prediction intervals for a regression, calibrated on held-out errors (normalised conformal prediction).

Each row has a scale: how large its error is expected to be, judged by its prediction, by how far its trees
disagree and by a few of its values. The card keeps the held-out errors over their scales, and an interval is
a row's scale times the two of those that leave the wanted share between them.
"""

import math
from collections.abc import Sequence

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Card, Residuals
from rimba.runtime.errors import RimbaError, quoted
from rimba.runtime.forest import Forest
from rimba.runtime.schema import columns_of


class Intervals:
    """Makes the intervals of one level. A model or a level that can have none raises `RimbaError`."""

    def __init__(self, card: Card, forest: Forest, level: float) -> None:
        if card.classes:
            raise RimbaError("intervals are for a regression; for a classifier, use the probabilities")
        if isinstance(level, bool) or not isinstance(level, int | float | np.floating) or not 0 < level < 1:
            raise RimbaError(f"an interval's level is between 0 and 1, such as 0.9, not {quoted(level)}")
        residuals = card.evaluation.residuals if card.evaluation else None
        if residuals is None:
            raise RimbaError(
                "this model has no held-out errors to calibrate an interval on; "
                "train it with `rimba train`, or fit a forest with bootstrap and oob_score on"
            )
        n_rows = residuals.n_rows
        n_outside = math.floor((n_rows + 1) * (1 - level) / 2 + 1e-9)
        if n_outside < 1:
            raise RimbaError(
                f"an interval of level {level:g} needs {math.ceil(2 / (1 - level) - 1.001):,} held-out "
                f"rows, and this model had {n_rows:,}; ask for a lower level, or train on more rows"
            )
        ranks = kept_ranks(n_rows, len(residuals.quantiles))
        self._factors = np.interp([n_outside - 1, n_rows - n_outside], ranks, residuals.quantiles)
        self._forest, self._residuals = forest, residuals
        names = [column.name for column in columns_of(card.features)] if residuals.noise else []
        self._noise = [(names.index(noise.column), noise) for noise in residuals.noise]
        least = card.target_distribution.minimum if card.target_distribution else None
        self._floor = 0.0 if least is not None and least >= 0 else -math.inf

    def around(self, matrix: Floats, leaves: Array, predictions: Floats) -> Floats:
        """[n_rows, 2]: the low and the high end. A target that was never negative has no negative end."""
        forest = self._forest
        deviations = forest.values[:, 0][forest.nodes["child"][leaves]] - predictions[:, None]
        unit = max(self._residuals.sizes)  # so that squares don't overflow
        deviations /= unit
        variances = np.einsum("ij,ij->i", deviations, deviations) / max(forest.n_trees - 1, 1)
        scales = scales_of(self._residuals, predictions, np.sqrt(variances) * unit)
        for column, noise in self._noise:
            scales *= np.take(noise.factors, noise_bins(noise.edges, matrix[:, column]))
        ends: Floats = np.maximum(predictions[:, None] + scales[:, None] * self._factors, self._floor)
        return ends


def scales_of(residuals: Residuals, predictions: Floats, spreads: Floats) -> Floats:
    """Before the factors of `residuals.noise`."""
    scales: Floats = np.interp(predictions, residuals.knots, residuals.sizes)
    return scales + residuals.spread_weight * spreads


def noise_bins(edges: Sequence[float] | Array, values: Array) -> Array:
    """Each value's place among a `Noise`'s factors."""
    return np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))


def kept_ranks(n_rows: int, n_kept: int) -> Array:
    """Which of the sorted errors are kept: all of a few, else more of those near the two ends."""
    places = np.arange(n_kept)
    spare = (n_rows - n_kept) * np.sin(np.pi / 2 * places / max(n_kept - 1, 1)) ** 2
    ranks: Array = places + np.rint(spare).astype(np.int64)
    return ranks
