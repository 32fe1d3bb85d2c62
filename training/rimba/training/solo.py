"""How nearly one feature gives the target by itself, which is how a leak shows."""

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.schema import spans_of
from rimba.training.examples import Examples

_N_CANDIDATES = 5
_MIN_ROWS = 30
_GROUP_SIZES = (4, 16, 64)
_STANDARD_ERRORS = 1.5


def solo_scores(examples: Examples, importances: Floats) -> dict[str, float]:
    """For the most important features, a cautious share of the baseline's squared error that each removes.

    A row is predicted by the other rows that have its value or one near it. A regression's target is taken
    as ranks, so that a few large values don't settle the matter.
    """
    if len(examples.targets) < _MIN_ROWS or not np.ptp(examples.targets):
        return {}
    targets = examples.targets if examples.classes else _ranks(examples.targets) / len(examples.targets)
    errors_of = _brier_scores if examples.classes else _squared_errors
    trivial = errors_of(np.zeros(len(targets), np.int64), targets)
    spans, found = spans_of(examples.features), {}
    for i in np.argsort(-importances)[:_N_CANDIDATES]:
        feature, values = examples.features[i], examples.matrix[:, spans[i].start]
        ranks = _ranks(values)
        bounds = []
        for size in (1,) if feature.type == "categorical" else _GROUP_SIZES:
            groups = np.where(np.isnan(values), 0, 1 + ranks // size)
            errors = np.where(np.bincount(groups)[groups] > 1, errors_of(groups, targets), trivial)
            bounds.append(errors.mean() + _STANDARD_ERRORS * errors.std() / np.sqrt(len(errors)))
        found[feature.name] = round(max(1 - float(min(bounds) / trivial.mean()), 0.0), 4)
    return found


def _ranks(values: Array) -> Array:
    """Equal values share the middle of their places."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right") - 1) // 2


def _squared_errors(groups: Array, targets: Floats) -> Floats:
    n_others = np.maximum(np.bincount(groups)[groups] - 1, 1)
    errors: Floats = np.square(targets - (np.bincount(groups, targets)[groups] - targets) / n_others)
    return errors


def _brier_scores(groups: Array, targets: Array) -> Floats:
    n_others = np.maximum(np.bincount(groups)[groups] - 1, 1)
    _, pair, counts = np.unique(
        groups * (targets.max() + 1) + targets, return_inverse=True, return_counts=True
    )
    n_alike = counts[pair]
    squares = np.bincount(groups, n_alike)[groups] - 2 * n_alike + 1  # of the others' counts by class
    errors: Floats = 1 - 2 * (n_alike - 1) / n_others + squares / n_others**2
    return errors
