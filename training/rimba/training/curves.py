"""Predictions against the truth as a few points to draw: ROC and calibration."""

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Curves
from rimba.runtime.forest import Scores
from rimba.training.metrics import rank

_MAX_VALUES = 100_000
_N_GROUPS, _ROWS_PER_GROUP = 12, 20
_FALSE_RATES = np.linspace(0, 1, 41) ** 2.5
"""Closer together near zero, where a good model's curve bends."""


def curves_of(targets: Array, scores: Scores, positive: int | None, weights: Floats | None = None) -> Curves:
    probabilities = scores.probabilities
    width = 1 if probabilities is None else probabilities.shape[1]
    rows = slice(None, None, -(-len(targets) // max(_MAX_VALUES // width, 2_000)))
    targets, weights = targets[rows], np.ones(len(targets[rows])) if weights is None else weights[rows]
    if probabilities is None:
        return Curves(calibration=_by_prediction(scores.predictions[rows], targets, weights, None))
    probabilities = probabilities[rows]
    if positive is None:
        shown, is_right = probabilities.max(axis=1), probabilities.argmax(axis=1) == targets
    else:
        shown, is_right = probabilities[:, positive], targets == positive
    rankings = [
        rank(targets == k, probabilities[:, k], weights)
        for k in ([positive] if width == 2 and positive is not None else range(width))
    ]
    rates = [
        np.interp(_FALSE_RATES, np.append(0, misses / misses[-1]), np.append(0, hits / hits[-1]))
        for _, hits, misses in rankings
        if hits[-1] and misses[-1]
    ]
    roc = np.column_stack([_FALSE_RATES, np.mean(rates, axis=0)]).round(4).tolist() if rates else []
    return Curves(tuple(map(tuple, roc)), _by_prediction(shown, is_right, weights, 4))


def _by_prediction(
    predicted: Floats, actual: Array, weights: Floats, n_decimals: int | None
) -> tuple[tuple[float, float], ...]:
    """The two means in groups of about equal size. Equal predictions stay together."""
    ordered = np.sort(predicted)
    n_groups = max(1, min(_N_GROUPS, len(ordered) // _ROWS_PER_GROUP))
    groups = np.searchsorted(ordered[np.arange(1, n_groups) * len(ordered) // n_groups], predicted, "right")
    totals = np.bincount(groups, weights)
    shares = weights / totals[groups]
    means = np.column_stack([np.bincount(groups, shares * each) for each in (predicted, actual)])[totals > 0]
    return tuple(map(tuple, (means if n_decimals is None else means.round(n_decimals)).tolist()))
