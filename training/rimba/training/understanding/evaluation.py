"""A published model's scores on a labelled table, and whether they differ from another model's."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from rimba.runtime.arrays import Array
from rimba.runtime.card import Card, Decision
from rimba.runtime.drift import summarise_columns
from rimba.runtime.errors import RimbaError, quoted
from rimba.runtime.forest import Scores
from rimba.runtime.model import Model
from rimba.runtime.schema import Label
from rimba.runtime.tables import ReadOptions
from rimba.runtime.threads import available_cpus, in_threads
from rimba.training.decision import find_class
from rimba.training.examples import Examples
from rimba.training.intake import take_in_more
from rimba.training.metrics import LOWER_IS_BETTER, measure, rank, trivial_scores
from rimba.training.understanding.phrases import listed

LEVEL = 0.95
_MAX_RESAMPLES, _MIN_RESAMPLES = 1_000, 200
_RESAMPLED_VALUES = 20_000_000
_MAX_RESAMPLED_ROWS = 100_000


class ClassScores(NamedTuple):
    """One class against the rest. A score that is undefined is None."""

    label: Label
    rows: int
    baseline: float
    """Its share of the rows: the precision, recall and average precision of guessing by those shares."""
    precision: float | None
    recall: float | None
    average_precision: float | None
    lift: float | None


class Difference(NamedTuple):
    other: float
    difference: float
    """The first model's score less the other's."""
    low: float
    high: float
    verdict: str
    """`better`, `worse` or `unclear`, by whether the interval leaves out zero."""


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    """A model's predictions for labelled rows."""

    card: Card
    examples: Examples
    scores: Scores

    def measure(self, rows: Array | slice = slice(None)) -> dict[str, float]:
        scores = Scores(*(each[rows] for each in self.scores if each is not None))
        return measure(self.examples.targets[rows], scores, self.card.decision.positive)

    def baseline(self) -> dict[str, float]:
        """The scores of these rows' own mean, or their classes' shares, as every row's prediction."""
        targets = self.examples.targets
        return measure(targets, trivial_scores(targets, self.card.n_classes), self.card.decision.positive)

    def confusion(self) -> Array:
        """[actual, predicted] counts. A row whose label the model doesn't know is in none."""
        n_classes, targets = self.card.n_classes, self.examples.targets
        cells = (targets * n_classes + self.scores.predictions)[targets >= 0]
        return np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes)

    def by_class(self) -> list[ClassScores]:
        found, targets = [], self.examples.targets
        for k, label in enumerate(self.card.classes or ()):
            assert self.scores.probabilities is not None
            actual, called = targets == k, self.scores.predictions == k
            ranking = rank(actual, self.scores.probabilities[:, k])
            n_actual, n_called, n_hits = (int(rows.sum()) for rows in (actual, called, actual & called))
            ratios = (n_hits / n if n else None for n in (n_called, n_actual))
            ranked = (each if n_actual else None for each in (ranking.average_precision(), ranking.lift()))
            found.append(ClassScores(label, n_actual, n_actual / len(targets), *ratios, *ranked))
        return found

    def is_on_training_rows(self) -> bool:
        """Whether the rows are as many as in training, and fill every bin of every feature as those did."""
        matrix, distributions = self.examples.matrix, self.card.distributions
        if len(matrix) != self.card.rows or not distributions:
            return False
        found = summarise_columns(matrix, self.card.features)
        return [each.counts for each in found] == [each.counts for each in distributions]


def try_on(
    model: Model,
    data: str,
    options: ReadOptions,
    say: Callable[[str], None],
    *,
    target: str | None = None,
    positive: Label | None = None,
) -> Trial:
    """`target` and `positive` stand in for the card's."""
    card = model.card
    if positive is not None:
        if not card.classes:
            raise RimbaError("--positive is for classes, and this is a regression; drop it")
        chosen = find_class(positive, card.classes, "--positive")
        card = msgspec.structs.replace(card, decision=Decision(chosen))
    elif card.n_classes == 2 and card.decision.positive is None:
        card = msgspec.structs.replace(card, decision=Decision(1))
    like = Examples(card.features, np.empty((0, 0)), target or card.target, np.empty(0), card.classes)
    examples = take_in_more(data, options, like, say)
    if card.classes and (n_unknown := int(np.count_nonzero(examples.targets < 0))):
        known = listed([quoted(label) for label in card.classes])
        if n_unknown == len(examples.targets):
            raise RimbaError(
                f"no label in {quoted(like.target)} is one of the model's classes, {known}; "
                "write the labels as in training, or name their column with --target"
            )
        say(f"The label is none of {known} in {n_unknown:,} of the rows, which count as wrong.")
    return Trial(card, examples, model.score(examples.matrix, n_threads=available_cpus()))


def compare(trial: Trial, other: Trial) -> dict[str, Difference]:
    """A paired bootstrap: both models are scored on each resample, so the luck of the rows cancels.

    A large table's resamples have fewer rows, and their spread is scaled to its size.
    """
    ours, theirs, n_rows = trial.measure(), other.measure(), len(trial.examples.targets)
    n_drawn = min(n_rows, _MAX_RESAMPLED_ROWS)
    n_resamples = _RESAMPLED_VALUES // (n_drawn * max(trial.card.n_classes - 1, 1))
    metrics = [metric for metric in ours if metric in theirs]

    def resample(seed: int) -> list[float]:
        rows = np.random.default_rng(seed).integers(n_rows, size=n_drawn)
        first, second = trial.measure(rows), other.measure(rows)
        return [first.get(metric, math.nan) - second.get(metric, math.nan) for metric in metrics]

    seeds = range(min(max(n_resamples, _MIN_RESAMPLES), _MAX_RESAMPLES))
    found = {}
    for metric, draws in zip(
        metrics, np.transpose(list(in_threads(resample, seeds, available_cpus()))), strict=True
    ):
        difference = ours[metric] - theirs[metric]
        ends = np.nanquantile(np.append(draws, difference), [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
        low, high = (difference + (ends - difference) * math.sqrt(n_drawn / n_rows)).tolist()
        is_better = (difference < 0) == (metric in LOWER_IS_BETTER)
        verdict = "unclear" if low <= 0 <= high else "better" if is_better else "worse"
        found[metric] = Difference(theirs[metric], difference, low, high, verdict)
    return found
