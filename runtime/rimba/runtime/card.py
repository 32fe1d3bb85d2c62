"""The card: all that a model file says about itself, as JSON. docs/artefact.md is its reference."""

from typing import Annotated, Any, Literal

import msgspec

from rimba.runtime.errors import ArtefactError, quoted
from rimba.runtime.schema import Feature, Label, Task, columns_of

FORMAT_VERSION = 1
MAX_NESTING = 8
"""Of a value in `parameters` or `tuned`."""

type Count = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class Distribution(msgspec.Struct, frozen=True, omit_defaults=True):
    """How many rows fell in each bin.

    For numbers, bin i holds `edges[i - 1] < x <= edges[i]`, and the first and last bins are open.
    For categories and classes there are no edges, and bin i is the i-th of them.
    """

    counts: tuple[Count, ...]
    edges: tuple[float, ...] = ()
    missing: Count = 0
    minimum: float | None = None
    maximum: float | None = None
    whole: bool = False
    """Whether every number was a whole one."""

    def __post_init__(self) -> None:
        if list(self.edges) != sorted(self.edges):
            raise ValueError("a distribution's edges are out of order")


class Decision(msgspec.Struct, frozen=True):
    """How probabilities become a label.

    With no threshold it is the most probable class, the first of a tie. With one, it is the positive
    class when its probability is at least the threshold, else the most probable of the others.
    """

    positive: int | None = None
    """The class of interest, as an index into the card's classes."""
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    goal: str | None = None
    """What the threshold was tuned for, such as `f1` or `recall=0.8`."""


class Noise(msgspec.Struct, frozen=True):
    """How a regression's errors grow or shrink with one encoded column."""

    column: str
    edges: tuple[float, ...]
    factors: tuple[float, ...]
    """One for each bin, as in a `Distribution` of numbers, and a last for a missing value."""


class Curves(msgspec.Struct, frozen=True):
    """Held-out predictions against the truth, as points to draw."""

    roc: tuple[tuple[float, float], ...] = ()
    """False and true positive rates; with over two classes, the mean of each against the rest."""
    calibration: tuple[tuple[float, float], ...] = ()
    """Mean prediction and mean outcome in groups of rows; of the positive class, else the likeliest."""


class Residuals(msgspec.Struct, frozen=True):
    """Held-out errors (target minus prediction) of a regression, which calibrate its intervals.

    A row's scale is `sizes` interpolated at its prediction among `knots`, plus `spread_weight` times
    the standard deviation of its trees; all times its factor from each of `noise`.
    """

    n_rows: Count
    quantiles: tuple[float, ...]
    """Order statistics of error over scale, from the least to the greatest and closer near both."""
    knots: tuple[float, ...]
    sizes: tuple[float, ...]
    spread_weight: float
    noise: tuple[Noise, ...] = ()


class Evaluation(msgspec.Struct, frozen=True, kw_only=True):
    """What training measured on rows that the trees had not seen."""

    method: Literal["out-of-bag", "cross-validation"]
    baseline: dict[str, float]
    """The same scores for always predicting the classes' shares, or the mean."""
    curve_metric: str | None = None
    curve: tuple[tuple[Count, float], ...] = ()
    """Pairs of a number of trees and `curve_metric` with that many."""
    residuals: Residuals | None = None
    curves: Curves = Curves()


class Card(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    name: str = "model"
    kind: Literal["forest", "tree", "foreign"]
    """A foreign graph is scored as it is: it has no trees that we can read back."""
    task: Task
    target: str
    classes: tuple[Label, ...] | None = None
    rows: Count
    features: tuple[Feature, ...]
    decision: Decision = Decision()
    trees: Count = 0
    nodes: Count = 0
    parameters: dict[str, Any] = {}
    """As asked for."""
    tuned: dict[str, Any] = {}
    """The values that training chose for the parameters left to it."""
    scores: dict[str, float] = {}
    """Held-out scores, by `evaluation.method`."""
    training_scores: dict[str, float] = {}
    evaluation: Evaluation | None = None
    importances: dict[str, float] = {}
    """Each feature's share of the impurity removed."""
    permutation_importances: dict[str, float] = {}
    """The rise in out-of-bag loss when a feature is shuffled, as a share of the baseline's loss."""
    solo_scores: dict[str, float] = {}
    """For the top features, the least share of the baseline's loss that each removes on its own."""
    distributions: tuple[Distribution, ...] = ()
    """Of the training rows, one for each encoded column; none if unknown."""
    target_distribution: Distribution | None = None
    prediction_distribution: Distribution | None = None
    """Of predicted values or classes: held-out ones when there is an evaluation."""
    probability_distribution: Distribution | None = None
    """Likewise of the second class's probability, or with more classes the highest."""

    def __post_init__(self) -> None:
        if not self.features or len({feature.name for feature in self.features}) < len(self.features):
            raise ValueError("features must have distinct names, and there must be one")
        if (self.task == "classification") != bool(self.classes):
            raise ValueError("a classifier has classes, and a regressor none")
        if (
            len(set(self.classes or ())) < self.n_classes
            or len(set(map(_label_type, self.classes or ()))) > 1
        ):
            raise ValueError("classes must be distinct and of one type")
        for feature in self.features:
            if len(set(feature.categories)) < len(feature.categories):
                raise ValueError(f"{quoted(feature.name)} has a category twice")
            if feature.categories and feature.type != "categorical":
                raise ValueError(f"{quoted(feature.name)} is {feature.type}, yet has categories")
        if (self.importances.keys() | self.permutation_importances.keys()) - {
            each.name for each in self.features
        }:
            raise ValueError("an importance is not a feature's")
        if _nests_deeper([self.parameters, self.tuned], MAX_NESTING + 2):
            raise ValueError(f"a parameter nests more than {MAX_NESTING} deep")
        positive = self.decision.positive
        if positive not in range(self.n_classes) and (positive, self.decision.threshold) != (None, None):
            raise ValueError("the positive class is not one of the classes")
        residuals = self.evaluation.residuals if self.evaluation else None
        if residuals and not (
            0 < len(residuals.quantiles) <= residuals.n_rows < 2**53
            and 0 < len(residuals.knots) == len(residuals.sizes)
            and min(residuals.sizes) > 0
            and all(len(noise.factors) == len(noise.edges) + 2 for noise in residuals.noise)
            and {noise.column for noise in residuals.noise} <= {c.name for c in columns_of(self.features)}
        ):
            raise ValueError("the residuals don't fit together")
        if self.distributions:
            for column, distribution in zip(columns_of(self.features), self.distributions, strict=True):
                categorical = column.feature.type == "categorical"
                n_bins = len(column.feature.categories) if categorical else len(distribution.edges) + 1
                if len(distribution.counts) != n_bins:
                    raise ValueError(f"the distribution of {column.name!r} has the wrong number of bins")
        for outcome, n_classes in (
            (self.target_distribution, self.n_classes),
            (self.prediction_distribution, self.n_classes),
            (self.probability_distribution, 0),
        ):
            if outcome and len(outcome.counts) != (n_classes or len(outcome.edges) + 1):
                raise ValueError("a distribution of targets or predictions has the wrong number of bins")

    @property
    def n_classes(self) -> int:
        """0 for a regression."""
        return len(self.classes or ())


def _label_type(label: Label) -> type:
    """Whole numbers and fractions are one type."""
    return float if type(label) is int else type(label)


def _nests_deeper(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    inside = value.values() if isinstance(value, dict) else value
    return not depth or any(_nests_deeper(each, depth - 1) for each in inside)


class _Versioned(msgspec.Struct):
    format_version: int


def decode_card(text: str | bytes) -> Card:
    try:
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version == FORMAT_VERSION:
            return msgspec.json.decode(text, type=Card)
    except (ValueError, RecursionError) as error:
        raise ArtefactError(f"its card is damaged ({error}); publish or copy the model again") from None
    raise ArtefactError(
        f"it has format version {version}, and this Rimba reads version {FORMAT_VERSION}; upgrade Rimba"
    )
