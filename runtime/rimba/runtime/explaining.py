"""Why a forest predicts what it does: contributions along each row's decision paths.

Every node has a value, the mean of its leaves by training weight. A step from a node to its child changes
that value, and the change is credited to the feature that the node splits on:

    root 0.25 ──age──▶ 0.40 ──hours──▶ 0.90 ──age──▶ leaf 0.85      age +0.10, hours +0.50

So the root's value and the contributions add up to the leaf's, and a forest's are its trees' means.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Card
from rimba.runtime.forest import Forest
from rimba.runtime.rules import RowRules
from rimba.runtime.schema import spans_of
from rimba.runtime.threads import blocks

_TABLE_BYTES = 128 << 20
"""Bounds a table of nodes × classes. A model with more has one for each run of classes, made on demand."""
_PATHS_AT_ONCE = 4_096
"""Many rows go through few trees at a time, so that those trees stay in the cache."""
_STRIDE = 4


class Explanations(NamedTuple):
    baselines: Floats
    """[n_rows]: the mean prediction over the training rows; for classes, of the row's predicted one."""
    contributions: Floats
    """[n_rows, n_features]."""
    rules: list[str] | None = None
    """For a single tree, the conditions that lead to each row's leaf."""

    @staticmethod
    def joined(parts: Sequence[Explanations]) -> Explanations:
        baselines, contributions, rules = zip(*parts, strict=True)
        joined_rules = None if rules[0] is None else [rule for part in rules for rule in part]
        return Explanations(np.concatenate(baselines), np.concatenate(contributions), joined_rules)

    def records(self, names: Sequence[str]) -> list[dict[str, Any]]:
        """One for each row, as `:explain` replies with them. `names` are the features'."""
        records = [
            {"baseline": baseline, "contributions": dict(zip(names, row, strict=True))}
            for baseline, row in zip(self.baselines.tolist(), self.contributions.tolist(), strict=True)
        ]
        for record, rule in zip(records, self.rules or (), strict=False):
            record["rule"] = rule
        return records


class Explainer:
    """The tables that lead from a leaf back to its root. It is safe to share between threads."""

    def __init__(self, card: Card, forest: Forest) -> None:
        features = card.features
        self._rules = RowRules(card, forest) if forest.n_trees == 1 else None
        self._forest, self._n_features = forest, len(features)
        self._parent = forest.parents()
        self._far_parent = np.arange(len(forest.nodes))
        for _ in range(_STRIDE):
            self._far_parent = self._parent[self._far_parent]
        self._depth = np.zeros(len(forest.nodes), np.uint16)
        for depth, splits in enumerate(forest.levels(), start=1):
            left = forest.nodes["child"][splits]
            self._depth[left] = self._depth[left + 1] = depth
        widths = [span.stop - span.start for span in spans_of(features)]
        feature_of_column = np.repeat(np.arange(len(features), dtype=np.uint16), widths)
        self._feature = feature_of_column[forest.nodes["column"][self._parent]]
        self._run_length = max(1, _TABLE_BYTES // (8 * len(forest.nodes)))
        self._table = functools.lru_cache(maxsize=2)(functools.partial(_table, forest, self._parent))
        self._table(0, self._run_length)

    def explain(self, matrix: Floats, leaves: Array, predictions: Array) -> Explanations:
        """`leaves` is [n_rows, n_trees] of nodes, and `predictions` are those of the rows' `Scores`."""
        n_classes = self._forest.n_classes
        rules = self._rules.of(matrix, leaves[:, 0]) if self._rules else None
        if n_classes <= 2:
            (baseline,), steps = self._table(0, self._run_length)
            baselines, contributions = np.full(len(leaves), baseline), self._add_up(leaves, steps, None)
            if n_classes == 2:  # the trees hold the second class's probability
                baselines = np.where(predictions, baselines, 1 - baseline)
                contributions = np.where(predictions[:, None], contributions, 0 - contributions)
            return Explanations(baselines, contributions, rules)
        found = Explanations(np.empty(len(leaves)), np.empty((len(leaves), self._n_features)), rules)
        runs, places = np.divmod(predictions, self._run_length)
        for run in set(runs.tolist()):
            baselines, steps = self._table(run * self._run_length, self._run_length)
            rows = runs == run
            found.baselines[rows] = baselines[places[rows]]
            found.contributions[rows] = self._add_up(leaves[rows], steps, places[rows])
        return found

    def _add_up(self, leaves: Array, steps: Floats, places: Array | None) -> Floats:
        """[n_rows, n_features]: the sums of the steps on the rows' paths, each in its column of `steps`."""
        n_rows, n_trees = leaves.shape
        sums = np.zeros((n_rows, self._n_features))
        for rows in blocks(n_rows, _PATHS_AT_ONCE) if n_rows else ():
            total = sums[rows].reshape(-1)
            starts = np.arange(0, len(total), self._n_features)
            for trees in blocks(n_trees, _PATHS_AT_ONCE // len(starts)):
                paths = self._paths(leaves[rows, trees].T)
                entries = paths if places is None else paths * steps.shape[1] + places[rows]
                cells = self._feature.take(paths) + starts
                total += np.bincount(cells.ravel(), steps.take(entries).ravel(), len(total))
        return sums

    def _paths(self, leaves: Array) -> Array:
        """All the nodes above and including `leaves`, on two more axes in front. Roots fill the spare room.

        Long strides come first and the gaps are filled together, since for one row the cost is in the calls.
        """
        n_strides = int(self._depth.take(leaves).max()) // _STRIDE + 1
        paths = np.empty((_STRIDE, n_strides, *leaves.shape), np.intp)
        landings = paths[0]
        landings[0] = leaves
        for i in range(1, n_strides):
            self._far_parent.take(landings[i - 1], out=landings[i], mode="clip")
        for i in range(1, _STRIDE):
            self._parent.take(paths[i - 1], out=paths[i], mode="clip")
        return paths


def _table(forest: Forest, parent: Array, start: int, length: int) -> tuple[Floats, Floats]:
    """For a run of the values' columns: the roots' mean, and each node's step as its share of that mean."""
    part = dataclasses.replace(forest, values=forest.values[:, start : start + length] - forest.offset)
    _, values = part.node_statistics()
    baselines = values[forest.bounds[:-1]].mean(axis=0) + forest.offset
    values -= values[parent]
    values /= forest.n_trees
    return baselines, values
