"""The population stability index of a model's later rows against its training rows."""

from typing import NamedTuple

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Card, Distribution
from rimba.runtime.drift.bins import (
    ABOVE,
    BELOW,
    MISSING,
    UNSEEN_CELL,
    WIDTH,
    BinCounter,
    Binning,
    category_binning,
    number_binning,
)
from rimba.runtime.schema import Column, columns_of, spans_of

MIN_ROWS = 500
"""Fewer rows have no drift figure."""
STABLE, DRIFTED = 0.1, 0.25
"""The customary readings: under the first nothing has changed, and over the second something has."""

_NOISE_Z = 4.3
"""A normal variable passes this once in 100,000 times."""
_NOISE_CEILING = 0.07
"""Short of `STABLE`, since bins of few rows have a longer tail than χ²."""

# A datetime's month, weekday and hour are compared only when the rows reach over that cycle: an hour of
# traffic stamped with the time of day would otherwise always drift. To tell, its instants are counted by
# eighth of a year, week and day, each modulo 8, and so many of the 8 must occur.
_PERIOD_SECONDS = np.array([365.25 / 8, 7, 1]) * 86_400
_PERIODS_NEEDED = np.array([8, 4, 4])
_N_PERIODS = WIDTH // len(_PERIOD_SECONDS)


class DriftReport(NamedTuple):
    n_rows: int
    features: dict[str, float]
    """Each feature's index. Empty below `MIN_ROWS`, and for a model with no training distributions."""
    prediction: float | None
    """The index of the predicted classes or values; None likewise."""
    missing: dict[str, int]
    """Rows, for every feature."""
    unseen: dict[str, int]
    """Rows, for every categorical feature."""
    out_of_range: dict[str, int]
    """Rows beyond the training minimum or maximum, for every numeric feature that has them."""

    def drifted(self) -> dict[str, float]:
        """The features over `DRIFTED`, worst first."""
        ranked = sorted(self.features.items(), key=lambda item: -item[1])
        return {name: index for name, index in ranked if index > DRIFTED}


class DriftMeter:
    """Counts rows for one card. Counts are int64 arrays of `shape`, which add up over batches and processes.

    Their rows are the encoded columns, the prediction, and then the periods of each datetime.
    """

    def __init__(self, card: Card) -> None:
        self.card = card
        self.columns = columns_of(card.features)
        distributions = card.distributions or (None,) * len(self.columns)
        binnings = list(map(_column_binning, self.columns, distributions, strict=True))
        prediction = _prediction_binning(card)
        self._features, self._prediction = BinCounter(binnings), BinCounter([prediction])
        self._instants = [i for i, column in enumerate(self.columns) if column.part == "instant"]
        self._starts = [span.start for span in spans_of(card.features)]
        self._training = np.array([binning.training for binning in [*binnings, prediction]])
        self._n_training = np.maximum(self._training.sum(axis=1), 1)
        self._singletons = np.array([binning.singletons for binning in [*binnings, prediction]])
        self._singletons[-1] = 0  # a model predicts no unseen class
        self.shape = (len(self._training) + len(self._instants), WIDTH)

    def count(self, matrix: Array, predictions: Array) -> Array:
        """Count encoded rows and their `Scores.predictions`."""
        codes = predictions + 1.0 if self.card.classes else predictions
        periods = [_count_periods(matrix[:, i]) for i in self._instants]
        return np.vstack([self._features.count(matrix), self._prediction.count(codes[:, None]), *periods])

    def report(self, counts: Array) -> DriftReport:
        n_rows = int(counts[0].sum())
        report = DriftReport(n_rows, {}, None, {}, {}, {})
        for feature, cells in zip(self.card.features, counts[self._starts].tolist(), strict=True):
            report.missing[feature.name] = cells[MISSING]
            if feature.type == "categorical":
                report.unseen[feature.name] = cells[UNSEEN_CELL]
            elif feature.type == "numeric" and self.card.distributions:
                report.out_of_range[feature.name] = cells[BELOW] + cells[ABOVE]
        if n_rows < MIN_ROWS:
            return report
        compared, periods = np.split(counts, [len(self._training)])
        shares = compared / n_rows
        # Categories seen once say little about their shares, so their rows count as half.
        n_informative = self._n_training - self._singletons.sum(axis=1) / 2
        indices = _stability_index(
            self.training_shares(shares[:, UNSEEN_CELL]), shares, n_informative, n_rows
        )
        for i, cells in zip(self._instants, periods, strict=True):
            indices[i + 1 : i + 4] *= np.count_nonzero(cells.reshape(3, -1), axis=1) >= _PERIODS_NEEDED
        if self.card.distributions:
            worst = np.maximum.reduceat(indices[:-1], self._starts)
            report.features.update(zip(report.missing, worst.tolist(), strict=True))
        return report._replace(prediction=float(indices[-1]) if self._training[-1].any() else None)

    def training_shares(self, unseen_shares: Floats | float = 1.0) -> Floats:
        """The share of rows that each cell should get: [n_columns + 1, WIDTH], zeros where unknown.

        Rows from the same population bring new categories about as often as training saw a category only
        once (Good and Turing's estimate). Fewer are no drift, so `unseen_shares` caps what is expected.
        """
        n_singletons = self._singletons.sum(axis=1)
        n_unseen = np.minimum(n_singletons, unseen_shares * self._n_training)
        expected = self._training - self._singletons * (n_unseen / np.maximum(n_singletons, 1))[:, None]
        expected[:, UNSEEN_CELL] = n_unseen
        shares: Floats = expected / self._n_training[:, None]
        return shares


def _stability_index(expected: Floats, found: Floats, n_training: Floats, n_rows: int) -> Floats:
    """Σ (found − expected) ln(found / expected) for each row of shares, less the noise of sampling.

    Two samples of one population give χ² × (1 / n_training + 1 / n_rows). Its mean is taken off, and for
    small samples as much more as keeps chance under `_NOISE_CEILING`.
    """
    half_row = (0.5 / np.minimum(n_training, n_rows))[:, None]  # keeps an empty cell's logarithm finite
    index = ((found - expected) * np.log((found + half_row) / (expected + half_row))).sum(axis=1)
    freedom = np.maximum(np.count_nonzero(expected + found, axis=1) - 1, 1)
    scale = 1 / n_training + 1 / n_rows
    variance = 2 / (9 * freedom)
    rare = freedom * (1 - variance + _NOISE_Z * np.sqrt(variance)) ** 3  # Wilson and Hilferty's quantile
    excess: Floats = index - np.maximum(freedom * scale, rare * scale - _NOISE_CEILING)
    return excess.clip(min=0)


def _column_binning(column: Column, distribution: Distribution | None) -> Binning:
    if column.feature.type == "categorical":
        return category_binning(distribution, column.feature.categories)
    if column.part == "instant" and distribution is not None:
        # Time moves on, so all that is compared is how often it is missing.
        distribution = Distribution(counts=(sum(distribution.counts),), missing=distribution.missing)
    return number_binning(distribution)


def _prediction_binning(card: Card) -> Binning:
    distribution = card.prediction_distribution
    if card.classes:
        return category_binning(distribution, [str(label) for label in card.classes])
    return number_binning(distribution, bounded=False)


def _count_periods(seconds: Array) -> Array:
    periods = (seconds[~np.isnan(seconds), None] / _PERIOD_SECONDS).astype(np.int64) % _N_PERIODS
    return np.bincount((periods + np.arange(0, WIDTH, _N_PERIODS)).ravel(), minlength=WIDTH)
