"""From a regression's held-out errors to the residuals that its intervals are made from."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Noise, Residuals
from rimba.runtime.intervals import kept_ranks, noise_bins, scales_of
from rimba.runtime.schema import columns_of
from rimba.training.examples import Examples

_N_KEPT = 201
_MAX_KNOTS, _ROWS_PER_KNOT = 12, 100
_SPREAD_SHARES = (0.0, 0.2, 0.4, 0.6, 0.75, 0.9)
_PROBED_VALUES, _MIN_PROBED_ROWS, _MAX_PROBED_ROWS = 300_000, 2_000, 20_000
_N_NOISY_COLUMNS, _N_NOISE_BINS = 3, 8
_LEAST_RATIO = 0.7
_LEAST_GAIN = 0.01
"""In the mean logarithm of the scales: a column must narrow the intervals by about this share."""


class Probe(NamedTuple):
    """Some training rows, among whose columns to look for those that tell how noisy a row is."""

    rows: Array
    matrix: Array
    columns: Sequence[str]


class Halfway(NamedTuple):
    """The out-of-bag results of a forest's first half, by training row."""

    predictions: Floats
    spreads: Floats
    out_of_bag_share: float
    """Of the trees, for a typical row."""


def probe_of(examples: Examples, rows: Array) -> Probe:
    n_rows = min(max(_PROBED_VALUES // examples.matrix.shape[1], _MIN_PROBED_ROWS), _MAX_PROBED_ROWS)
    if len(rows) > n_rows:
        rows = np.sort(np.random.default_rng(0).choice(rows, n_rows, replace=False))
    return Probe(rows, examples.matrix[rows], [column.name for column in columns_of(examples.features)])


def calibrate(
    errors: Floats, predictions: Floats, spreads: Floats, probe: Probe, halfway: Halfway | None = None
) -> Residuals:
    """The arrays are by training row: NaN for one that was never held out, which `probe` has none of."""
    sizes, guesses, disagreements = np.abs(errors[probe.rows]), predictions[probe.rows], spreads[probe.rows]
    usual, usual_spread = float(sizes.mean()) or 1.0, float(disagreements.mean())
    knots, typical = _by_prediction(sizes, guesses)
    # The floor keeps rows that all happened to be right from getting an interval of no width.
    typical = np.maximum(typical, usual / 50)

    def blend(share: float) -> Residuals:
        weight = share * usual / usual_spread if share else 0.0
        return Residuals(0, (), tuple(knots.tolist()), tuple(((1 - share) * typical).tolist()), weight)

    def misfit(residuals: Residuals) -> float:  # of a Laplace distribution with these scales
        scales = scales_of(residuals, guesses, disagreements)
        return float(np.mean(np.log(scales) + sizes / scales))

    best = min(map(blend, _SPREAD_SHARES if usual_spread else (0.0,)), key=misfit)
    scales = scales_of(best, guesses, disagreements)
    noises, factors = _find_noise(sizes / scales, probe)
    if noises:
        scaled = np.sort(errors[probe.rows] / (scales * factors))
    else:
        scaled = np.sort((errors / scales_of(best, predictions, spreads))[~np.isnan(errors)])
    if halfway:
        scaled *= _for_all_trees(best, errors, predictions, spreads, halfway)
    kept = tuple(scaled[kept_ranks(len(scaled), min(len(scaled), _N_KEPT))].tolist())
    return msgspec.structs.replace(best, n_rows=len(scaled), quantiles=kept, noise=tuple(noises))


def _for_all_trees(
    residuals: Residuals, errors: Floats, predictions: Floats, spreads: Floats, halfway: Halfway
) -> float:
    """The factor by which scaled errors shrink when every tree judges a row, and not only the k out of bag.

    Their excess goes as 1 / k, so what halving k adds is what an endless forest would save (Richardson).
    """
    rows = np.flatnonzero(~np.isnan(errors + halfway.predictions))
    errors, predictions, early = errors[rows], predictions[rows], halfway.predictions[rows]
    whole = np.abs(errors) / scales_of(residuals, predictions, spreads[rows])
    half = np.abs(errors + (predictions - early)) / scales_of(residuals, early, halfway.spreads[rows])
    if not (whole.any() and half.any()):
        return 1.0
    # The larger errors are those that set an interval's ends.
    upper = slice(len(rows) * 7 // 10, -(-len(rows) * 98 // 100))
    ratio = float(np.sort(whole)[upper].sum() / (np.sort(half)[upper].sum() or np.inf)) or 1.0
    return float(min(max(ratio, _LEAST_RATIO), 1) ** (1 - halfway.out_of_bag_share))


def _by_prediction(sizes: Floats, predictions: Floats) -> tuple[Floats, Floats]:
    """Ascending predictions, and the mean size of the errors near each. Equal predictions stay together."""
    order = np.argsort(predictions)
    sizes, predictions = sizes[order], predictions[order]
    n_bins = max(1, min(_MAX_KNOTS, len(order) // _ROWS_PER_KNOT))
    cuts = np.searchsorted(predictions, predictions[np.arange(n_bins) * len(order) // n_bins])
    bins = list(itertools.pairwise([*np.unique(cuts).tolist(), len(order)]))
    knots = [predictions[(start + stop) // 2] for start, stop in bins]
    return np.array(knots), np.array([sizes[start:stop].mean() for start, stop in bins])


def _find_noise(ratios: Floats, probe: Probe) -> tuple[list[Noise], Floats]:
    """One at a time, the columns whose bins best explain errors over scales; and each row's factor."""
    noises: list[Noise] = []
    factors = np.ones(len(ratios))
    if not ratios.any():
        return noises, factors
    ratios = np.minimum(ratios, 10 * ratios.mean())
    places = np.arange(1, _N_NOISE_BINS) * len(ratios) // _N_NOISE_BINS
    edges = [np.unique(each[~np.isnan(each)]) for each in np.sort(probe.matrix, axis=0)[places].T]
    bins = [noise_bins(each, values) for each, values in zip(edges, probe.matrix.T, strict=True)]
    counts = [np.bincount(at, minlength=len(each) + 2) for each, at in zip(edges, bins, strict=True)]
    for _ in range(_N_NOISY_COLUMNS):
        left = ratios / factors / np.mean(ratios / factors)
        # Ten usual rows in each bin keep a small one's factor near 1.
        means = [(np.bincount(at, left, len(n)) + 10) / (n + 10) for at, n in zip(bins, counts, strict=True)]
        gains = [-np.dot(n, np.log(mean)) for n, mean in zip(counts, means, strict=True)]
        best = int(np.argmax(gains))
        by_chance = left.var() * (_N_NOISE_BINS + 2 * np.log(len(bins)))
        if gains[best] < max(_LEAST_GAIN * len(ratios), by_chance):
            break
        noises.append(Noise(probe.columns[best], tuple(edges[best].tolist()), tuple(means[best].tolist())))
        factors *= means[best][bins[best]]
    return noises, factors
