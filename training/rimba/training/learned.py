"""What training returns: a forest, and all that its card will say."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from rimba.runtime import traversal
from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Card, Decision, Distribution
from rimba.runtime.drift import summarise_scores
from rimba.runtime.forest import Forest, Scores
from rimba.training.examples import Examples
from rimba.training.heldout import HeldOut
from rimba.training.metrics import measure
from rimba.training.parameters import Parameters
from rimba.training.solo import solo_scores
from rimba.training.succession import column_order, moved_columns


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Learned:
    forest: Forest
    decision: Decision
    parameters: Parameters
    tuned: dict[str, Any]
    n_rows: int
    sample: Examples
    """A few of the training rows, on which publishing checks the file. They never enter it."""
    importances: Floats
    """By feature: its share of the impurity removed."""
    held_out: HeldOut | None
    out_of_bag: Array | None
    """[n_trees, n_rows / 8] of bits: the rows that each tree never saw."""
    distributions: tuple[Distribution, ...]
    target_distribution: Distribution
    permutation_importances: dict[str, float] = dataclasses.field(default_factory=dict)

    def score(self, matrix: Array, n_threads: int = 1) -> Scores:
        return traversal.score(self.forest, matrix, self.decision, n_threads=n_threads)

    def card(self, name: str) -> Card:
        sample, held = self.sample, self.held_out if self.held_out and len(self.held_out.rows) else None
        fitted = self.score(sample.matrix)
        # A single tree predicts a few values of its own, which the trees of its folds would not share.
        typical = held.part(self.decision)[1] if held and not self.parameters.single_tree else fitted
        predictions, probabilities = summarise_scores(typical, sample.n_classes)
        names = [feature.name for feature in sample.features]
        return Card(
            name=name,
            kind="tree" if self.parameters.single_tree else "forest",
            task=sample.task,
            target=sample.target,
            classes=sample.classes,
            rows=self.n_rows,
            features=sample.features,
            decision=self.decision,
            trees=self.forest.n_trees,
            nodes=len(self.forest.nodes),
            parameters=self.parameters.describe(sample.n_classes),
            tuned=self.tuned,
            scores=held.measure(self.decision) if held else {},
            training_scores=measure(sample.targets, fitted, self.decision.positive, sample.weights),
            evaluation=held.evaluation(self.decision) if held else None,
            importances=dict(zip(names, self.importances.tolist(), strict=True)),
            permutation_importances=self.permutation_importances,
            solo_scores=solo_scores(sample, self.importances),
            distributions=self.distributions,
            target_distribution=self.target_distribution,
            prediction_distribution=predictions,
            probability_distribution=probabilities,
        )

    def reordered(self, names: Sequence[str]) -> Learned:
        """The same model with its features in another order."""
        features = self.sample.features
        place = {feature.name: i for i, feature in enumerate(features)}
        order = [place[name] for name in names]
        if order == sorted(order):
            return self
        columns = column_order(features, names)
        matrix = np.ascontiguousarray(self.sample.matrix[:, columns])
        return dataclasses.replace(
            self,
            forest=moved_columns(self.forest, columns),
            sample=dataclasses.replace(
                self.sample, features=tuple(features[i] for i in order), matrix=matrix
            ),
            importances=self.importances[order],
            distributions=tuple(self.distributions[column] for column in columns),
        )
