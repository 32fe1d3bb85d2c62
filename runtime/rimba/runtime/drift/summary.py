"""The distributions that a card keeps of its training rows and predictions."""

from collections.abc import Sequence

import numpy as np

from rimba.runtime.arrays import Array
from rimba.runtime.card import Distribution
from rimba.runtime.forest import Scores
from rimba.runtime.schema import Feature, columns_of

N_QUANTILE_BINS = 20


def summarise_columns(matrix: Array, features: Sequence[Feature]) -> tuple[Distribution, ...]:
    """One distribution for each column of an encoded matrix, of float32 or float64."""
    return tuple(
        _summarise_codes(values, len(column.feature.categories))
        if column.feature.type == "categorical"
        else summarise_numbers(values)
        for column, values in zip(columns_of(features), matrix.T, strict=True)
    )


def summarise_numbers(values: Array) -> Distribution:
    """About 20 bins of equal weight. A value that fills several has a bin to itself. NaN is missing."""
    ordered = np.sort(values)
    ordered = ordered[: len(ordered) - np.count_nonzero(np.isnan(ordered))]
    n_missing = len(values) - len(ordered)
    if not len(ordered):
        return Distribution(counts=(0,), missing=n_missing)
    starts = _bin_starts(ordered)
    below, above = ordered[starts - 1].astype(np.float64), ordered[starts].astype(np.float64)
    # Midway, so that a value keeps its bin when it is sent with more or fewer digits.
    middle = below / 2 + above / 2
    return Distribution(
        counts=tuple(np.diff(starts, prepend=0, append=len(ordered)).tolist()),
        edges=tuple(np.where((below <= middle) & (middle < above), middle, below).tolist()),
        missing=n_missing,
        minimum=float(ordered[0]),
        maximum=float(ordered[-1]),
        whole=all(np.array_equal(part, np.floor(part)) for part in (above, ordered)),
    )


def summarise_scores(scores: Scores, n_classes: int) -> tuple[Distribution, Distribution | None]:
    """A card's `prediction_distribution` and `probability_distribution`. Pass only rows that have a score."""
    if not n_classes or scores.probabilities is None:
        return summarise_numbers(scores.predictions), None
    probability = scores.probabilities[:, 1] if n_classes == 2 else scores.probabilities.max(axis=1)
    counts = np.bincount(scores.predictions, minlength=n_classes)
    return Distribution(counts=tuple(counts.tolist())), summarise_numbers(probability)


def _summarise_codes(codes: Array, n_categories: int) -> Distribution:
    missing = np.isnan(codes)
    counts = np.bincount(codes[~missing].astype(np.intp), minlength=n_categories + 1)
    return Distribution(counts=tuple(counts[1:].tolist()), missing=int(np.count_nonzero(missing)))


def _bin_starts(ordered: Array) -> Array:
    """Where in the sorted values each bin but the first begins."""
    changes = ordered[1:] != ordered[:-1]
    if np.count_nonzero(changes) < N_QUANTILE_BINS:
        return np.flatnonzero(changes) + 1
    quantiles = ordered[np.arange(1, N_QUANTILE_BINS) * len(ordered) // N_QUANTILE_BINS - 1]
    first, after = np.searchsorted(ordered, quantiles, "left"), np.searchsorted(ordered, quantiles, "right")
    starts = np.union1d(after, first[after - first > len(ordered) / N_QUANTILE_BINS])
    return starts[(starts > 0) & (starts < len(ordered))]
