"""Scores of predictions against the truth. Classes are indices; a score that is undefined is left out."""

import math
import operator
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Decision
from rimba.runtime.errors import RimbaError, quoted
from rimba.runtime.forest import Scores, to_scores

REGRESSION_METRICS = ("rmse", "mae", "r2", "correlation")
CLASS_METRICS = ("accuracy", "auc", "log_loss", "brier")
POSITIVE_METRICS = ("precision", "recall", "f1", "average_precision", "lift")
"""Of the positive class. Lift is that of the tenth of the rows most likely to be in it."""
LOWER_IS_BETTER = ("rmse", "mae", "log_loss", "brier")

_LEAST_PROBABILITY = 1e-15
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_REQUIREMENT = re.compile(r"\s*(\w+)\s*(>=|<=|>|<)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*")


class Ranking(NamedTuple):
    """For each distinct probability, highest first: the weight at or above it, in the class and outside."""

    probabilities: Floats
    hits: Floats
    misses: Floats

    def auc(self) -> float:
        area = (np.diff(self.misses, prepend=0) * (self.hits - np.diff(self.hits, prepend=0) / 2)).sum()
        return _ratio(area, self.hits[-1] * self.misses[-1])

    def average_precision(self) -> float:
        precision = self.hits / (self.hits + self.misses)
        return _ratio((np.diff(self.hits, prepend=0) * precision).sum(), self.hits[-1])

    def lift(self) -> float:
        seen = np.append(0, self.hits + self.misses)
        return _ratio(10 * np.interp(seen[-1] / 10, seen, np.append(0, self.hits)), self.hits[-1])


def rank(in_class: Array, probability: Floats, weights: Floats | None = None) -> Ranking:
    order = np.argsort(-probability)
    probability, in_class = probability[order], in_class[order]
    weight = 1.0 if weights is None else weights[order]
    last = np.append(probability[1:] != probability[:-1], True)
    return Ranking(probability[last], np.cumsum(in_class * weight)[last], np.cumsum(~in_class * weight)[last])


def measure(
    targets: Array, scores: Scores, positive: int | None = None, weights: Floats | None = None
) -> dict[str, float]:
    """Every score that applies. With more than two classes, AUC is the mean of each against the rest."""
    if not len(targets):
        return {}
    probabilities = scores.probabilities
    if probabilities is None:
        return _defined(_measure_values(targets, scores.predictions, weights))
    n_classes = probabilities.shape[1]
    ranked = range(n_classes) if n_classes != 2 else [1 if positive is None else positive]
    rankings = {k: rank(targets == k, probabilities[:, k], weights) for k in ranked}
    areas = [area for ranking in rankings.values() if not math.isnan(area := ranking.auc())]
    of_truth = _of_truth(targets, probabilities)
    found = {
        "accuracy": _mean(scores.predictions == targets, weights),
        "auc": _ratio(sum(areas), len(areas)),
        "log_loss": _mean(-np.log(np.maximum(of_truth, _LEAST_PROBABILITY)), weights),
        "brier": _mean(squared_errors(targets, scores), weights),
    }
    if positive is not None:
        actual, called = targets == positive, scores.predictions == positive
        hits, n_actual, n_called = (_mean(rows, weights) for rows in (actual & called, actual, called))
        found |= {
            "precision": hits / n_called if n_called else 0.0,
            "recall": _ratio(hits, n_actual),
            "f1": _ratio(2 * hits, n_actual + n_called),
            "average_precision": rankings[positive].average_precision(),
            "lift": rankings[positive].lift(),
        }
    return _defined(found)


def measure_quickly(targets: Array, scores: Scores, weights: Floats | None = None) -> dict[str, float]:
    """Only R², or accuracy and for two classes AUC. The last is the one to show."""
    if scores.probabilities is None:
        return {"r2": _measure_values(targets, scores.predictions, weights)["r2"]}
    found = {"accuracy": _mean(scores.predictions == targets, weights)}
    if scores.probabilities.shape[1] == 2:
        found["auc"] = rank(targets == 1, scores.probabilities[:, 1], weights).auc()
    return found


def squared_errors(targets: Array, scores: Scores, unit: float = 1.0) -> Floats:
    """Each row's squared error in `unit`, or its Brier score summed over the classes."""
    if scores.probabilities is None:
        return np.asarray(np.square((targets - scores.predictions) / unit))
    squares = np.einsum("ij,ij->i", scores.probabilities, scores.probabilities)
    return np.asarray(np.maximum(squares - 2 * _of_truth(targets, scores.probabilities) + 1, 0))


def trivial_scores(targets: Array, n_classes: int, weights: Floats | None = None) -> Scores:
    """The baseline's: the classes' shares, or the mean, for every row."""
    if n_classes:
        totals = np.bincount(targets + 1, weights, minlength=n_classes + 1)[1:]
        means = (totals / (totals.sum() or 1))[1 if n_classes == 2 else 0 :]
    else:
        means = np.array([targets[0] + _mean(targets - targets[0], weights)])
    return to_scores(np.broadcast_to(means, (len(targets), len(means))), n_classes, Decision())


class Requirement(NamedTuple):
    """A condition such as `auc>=0.8`."""

    metric: str
    comparison: str
    bound: float

    @classmethod
    def parse(cls, text: str, metrics: Collection[str]) -> Requirement:
        if not (parts := _REQUIREMENT.fullmatch(text.lower())):
            raise RimbaError(
                f"--require {quoted(text)} is no condition; write one like 'auc>=0.8', in quotes"
            )
        if parts[1] not in metrics:
            raise RimbaError(
                f"--require {quoted(text)}: this model's scores are {', '.join(metrics)}; use one"
            )
        return cls(parts[1], parts[2], float(parts[3]))

    def shortfall(self, scores: Mapping[str, float]) -> str | None:
        """A sentence if the scores don't meet it."""
        value = scores.get(self.metric)
        if value is not None and _COMPARISONS[self.comparison](value, self.bound):
            return None
        found = "can't be measured on these rows" if value is None else f"is {value:.6g}"
        return f"{self.metric} {found}, and {self.metric}{self.comparison}{self.bound:g} is required"


def metrics_for(n_classes: int, has_positive: bool) -> tuple[str, ...]:
    if not n_classes:
        return REGRESSION_METRICS
    return CLASS_METRICS + POSITIVE_METRICS if has_positive else CLASS_METRICS


def _measure_values(targets: Floats, predictions: Floats, weights: Floats | None) -> dict[str, float]:
    # In a unit near their size and about their own means, so that squares neither overflow nor cancel.
    errors = targets - predictions
    unit = max(float(np.ptp(targets)), float(np.abs(errors).max())) or 1.0
    truth, guess = ((values - values[0]) / unit for values in (targets, predictions))
    truth, guess, errors = truth - _mean(truth, weights), guess - _mean(guess, weights), errors / unit
    squared, variance = _mean(errors**2, weights), _mean(truth**2, weights)
    return {
        "rmse": math.sqrt(squared) * unit,
        "mae": _mean(np.abs(errors), weights) * unit,
        "r2": round(1 - _ratio(squared, variance), 14) + 0.0,  # so that the baseline's is 0
        "correlation": _ratio(_mean(truth * guess, weights), math.sqrt(variance * _mean(guess**2, weights))),
    }


def _of_truth(targets: Array, probabilities: Floats) -> Floats:
    """The probability of each row's own class; 0 for index -1, a class that the model doesn't know."""
    return np.where(targets >= 0, probabilities[np.arange(len(targets)), targets], 0.0)


def _mean(values: Array, weights: Floats | None) -> float:
    return float(np.average(values, weights=weights))


def _ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan


def _defined(scores: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in scores.items() if math.isfinite(value)}
