"""Prediction intervals for a regression, calibrated on held-out errors (normalised conformal prediction).

Each row has a scale: how large its error is expected to be, judged by its prediction and by how far its
trees disagree. The card keeps the held-out errors over their scales, and an interval is a row's scale
times the two of those that leave the wanted share between them.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Card, Residuals
from rimba.runtime.errors import RimbaError, quoted
from rimba.runtime.forest import Forest

_N_KEPT = 201
_MAX_KNOTS, _ROWS_PER_KNOT = 12, 100
_FITTED_ROWS = 20_000
_SPREAD_SHARES = (0.0, 0.2, 0.4, 0.6, 0.75, 0.9)


def calibrate(errors: Floats, predictions: Floats, spreads: Floats) -> Residuals:
    """From held-out rows: target less prediction, and the standard deviation of the trees' values."""
    every = slice(None, None, -(-len(errors) // _FITTED_ROWS))
    sizes, guesses, disagreements = np.abs(errors[every]), predictions[every], spreads[every]
    usual, usual_spread = float(sizes.mean()) or 1.0, float(disagreements.mean())
    knots, typical = _by_prediction(sizes, guesses)
    # The floor keeps rows that all happened to be right from getting an interval of no width.
    typical = np.maximum(typical, usual / 50)

    def blend(share: float) -> Residuals:
        weight = share * usual / usual_spread if share else 0.0
        return Residuals(
            len(errors), (), tuple(knots.tolist()), tuple(((1 - share) * typical).tolist()), weight
        )

    def misfit(residuals: Residuals) -> float:  # of a Laplace distribution with these scales
        scales = _scales(residuals, guesses, disagreements)
        return float(np.mean(np.log(scales) + sizes / scales))

    best = min(map(blend, _SPREAD_SHARES if usual_spread else (0.0,)), key=misfit)
    scaled = np.sort(errors / _scales(best, predictions, spreads))
    kept = scaled[_ranks(len(errors), min(len(errors), _N_KEPT))]
    return Residuals(len(errors), tuple(kept.tolist()), best.knots, best.sizes, best.spread_weight)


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
        ranks = _ranks(n_rows, len(residuals.quantiles))
        self._factors = np.interp([n_outside - 1, n_rows - n_outside], ranks, residuals.quantiles)
        self._forest, self._residuals = forest, residuals
        least = card.target_distribution.minimum if card.target_distribution else None
        self._floor = 0.0 if least is not None and least >= 0 else -math.inf

    def around(self, leaves: Array, predictions: Floats) -> Floats:
        """[n_rows, 2]: the low and the high end. A target that was never negative has no negative end."""
        forest = self._forest
        deviations = forest.values[:, 0][forest.nodes["child"][leaves]] - predictions[:, None]
        unit = max(self._residuals.sizes)  # so that squares don't overflow
        deviations /= unit
        variances = np.einsum("ij,ij->i", deviations, deviations) / max(forest.n_trees - 1, 1)
        scales = _scales(self._residuals, predictions, np.sqrt(variances) * unit)
        ends: Floats = np.maximum(predictions[:, None] + scales[:, None] * self._factors, self._floor)
        return ends


def _scales(residuals: Residuals, predictions: Floats, spreads: Floats) -> Floats:
    scales: Floats = np.interp(predictions, residuals.knots, residuals.sizes)
    return scales + residuals.spread_weight * spreads


def _by_prediction(sizes: Floats, predictions: Floats) -> tuple[Floats, Floats]:
    """Ascending predictions, and the mean size of the errors near each. Equal predictions stay together."""
    order = np.argsort(predictions)
    sizes, predictions = sizes[order], predictions[order]
    n_bins = max(1, min(_MAX_KNOTS, len(order) // _ROWS_PER_KNOT))
    cuts = np.searchsorted(predictions, predictions[np.arange(n_bins) * len(order) // n_bins])
    ends: Sequence[int] = [*np.unique(cuts).tolist(), len(order)]
    bins = list(itertools.pairwise(ends))
    knots = [predictions[(start + stop) // 2] for start, stop in bins]
    return np.array(knots), np.array([sizes[start:stop].mean() for start, stop in bins])


def _ranks(n_rows: int, n_kept: int) -> Array:
    """Which of the sorted errors are kept: all of a few, else more of those near the two ends."""
    places = np.arange(n_kept)
    spare = (n_rows - n_kept) * np.sin(np.pi / 2 * places / max(n_kept - 1, 1)) ** 2
    ranks: Array = places + np.rint(spare).astype(np.int64)
    return ranks
