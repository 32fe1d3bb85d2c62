"""Predictions for training rows from trees that never saw them, and what the card says of them."""

import dataclasses
import itertools
from typing import Literal

import numpy as np

from rimba.runtime import traversal
from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Decision, Evaluation, Residuals
from rimba.runtime.forest import Forest, Scores, to_scores
from rimba.training.calibration import Halfway, Probe, calibrate
from rimba.training.curves import curves_of
from rimba.training.examples import Examples
from rimba.training.metrics import measure, measure_quickly, trivial_scores

_CURVE_STEPS = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)


@dataclasses.dataclass(frozen=True, eq=False)
class HeldOut:
    method: Literal["out-of-bag", "cross-validation"]
    means: Floats
    """[n_rows, width] of mean leaf values; NaN for a row that was never held out."""
    spreads: Floats | None
    """For a regression, the standard deviation of each row's trees."""
    targets: Array
    weights: Floats | None
    n_classes: int
    curve: dict[str, Array] = dataclasses.field(default_factory=dict)
    """`n_trees`, and then the scores of `measure_quickly` with that many."""
    folds: Array | None = None
    """Each row's fold, for a cross-validation."""
    probe: Probe | None = None
    """For a regression."""
    halfway: Halfway | None = None
    """For a regression, out of bag."""

    @property
    def rows(self) -> Array:
        """Those that have a prediction and a weight."""
        known = ~np.isnan(self.means[:, 0])
        return np.flatnonzero(known if self.weights is None else known & (self.weights > 0))

    def part(self, decision: Decision, rows: Array | None = None) -> tuple[Array, Scores, Floats | None]:
        """The targets, scores and weights of some rows; by default, of `rows`."""
        rows = self.rows if rows is None else rows
        chosen = slice(None) if len(rows) == len(self.means) else rows
        weights = None if self.weights is None else self.weights[chosen]
        return self.targets[chosen], to_scores(self.means[chosen], self.n_classes, decision), weights

    def measure(self, decision: Decision, rows: Array | None = None) -> dict[str, float]:
        targets, scores, weights = self.part(decision, rows)
        return measure(targets, scores, decision.positive, weights)

    def evaluation(self, decision: Decision) -> Evaluation:
        targets, scores, weights = self.part(decision)
        baseline = measure(
            targets, trivial_scores(targets, self.n_classes, weights), decision.positive, weights
        )
        metric = next(reversed(self.curve), None)
        curve = (
            zip(self.curve["n_trees"].tolist(), self.curve[metric].tolist(), strict=True) if metric else ()
        )
        return Evaluation(
            method=self.method,
            baseline=baseline,
            curve_metric=metric,
            curve=tuple(point for point in curve if np.isfinite(point[1])),
            residuals=self._residuals(),
            curves=curves_of(targets, scores, decision.positive, weights),
        )

    def _residuals(self) -> Residuals | None:
        if self.spreads is None or self.probe is None:
            return None
        errors = np.full(len(self.targets), np.nan)
        errors[self.rows] = (self.targets - self.means[:, 0])[self.rows]
        return calibrate(errors, self.means[:, 0], self.spreads, self.probe, self.halfway)


class TreeSums:
    """Each row's mean and spread over trees that are added a few at a time."""

    def __init__(self, forest: Forest, matrix: Array, n_threads: int) -> None:
        self._forest, self._matrix, self._n_threads = forest, matrix, n_threads
        self._unit = float(np.ptp(forest.values)) or 1.0
        self._sums, self._moments = (
            np.zeros((len(matrix), forest.values.shape[1])),
            np.zeros((len(matrix), 2)),
        )

    def add(self, trees: range, chosen: Array = traversal.ALL_ROWS) -> None:
        traversal.add_trees(
            self._forest,
            self._matrix,
            trees,
            self._sums,
            chosen=chosen,
            moments=self._moments,
            unit=self._unit,
            n_threads=self._n_threads,
        )

    def means(self) -> Floats:
        counts = self._moments[:, :1]
        return self._sums / np.where(counts > 0, counts, np.nan) + self._forest.offset

    def spreads(self) -> Floats | None:
        if self._forest.n_classes:
            return None
        counts, squares = self._moments.T
        deviations = squares - np.square(self._sums[:, 0] / self._unit) / np.maximum(counts, 1)
        spreads: Floats = np.sqrt(np.maximum(deviations, 0) / np.maximum(counts - 1, 1)) * self._unit
        return spreads


def out_of_bag(forest: Forest, examples: Examples, masks: Array, n_threads: int) -> HeldOut:
    """`masks` is [n_trees, n_rows / 8]: each tree's `out_of_bag` bits."""
    sums = TreeSums(forest, examples.matrix, n_threads)
    counts = sorted({max(1, round(share * forest.n_trees)) for share in _CURVE_STEPS})
    curve: dict[str, list[float]] = {}
    halfway = None
    for start, stop in itertools.pairwise([0, *counts]):
        sums.add(range(start, stop), masks)
        if stop == round(forest.n_trees / 2) and (spreads := sums.spreads()) is not None:
            share = int(np.bitwise_count(masks[0]).sum()) / len(spreads)
            halfway = Halfway(sums.means()[:, 0], spreads, share)
        held = HeldOut(
            "out-of-bag", sums.means(), None, examples.targets, examples.weights, examples.n_classes
        )
        if len(rows := held.rows):
            for name, value in {"n_trees": stop, **measure_quickly(*held.part(Decision(), rows))}.items():
                curve.setdefault(name, []).append(value)
    return dataclasses.replace(
        held, spreads=sums.spreads(), halfway=halfway, curve={name: np.array(v) for name, v in curve.items()}
    )
