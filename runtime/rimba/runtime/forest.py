"""A forest as flat arrays: the one layout that growing, export, traversal and explanations share.

Each tree is a run of `nodes` with its root first. A split's children are neighbours, and come after it:

    kind    goes left when                   `threshold` holds     `child` holds
    NUMBER  x <= threshold                   the threshold         the left child; right is child + 1
    SET     x is a member of the node's set  the set's number      the same
    LEAF                                     its training weight   its row of `values`

A missing value (NaN) goes left when `missing_left` is set. A set holds the categories of the child
with less training weight, so a category that never reached the node follows the larger child.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import length_hint
from typing import NamedTuple

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Decision

LEAF, NUMBER, SET = 0, 1, 2
NODE = np.dtype(
    [("threshold", "f8"), ("child", "u4"), ("column", "u2"), ("kind", "u1"), ("missing_left", "u1")]
)
MAX_COLUMNS = 65_535


class Scores(NamedTuple):
    predictions: Array
    """[n_rows]: float64 values, or int64 indices into the classes."""
    probabilities: Floats | None = None
    """[n_rows, n_classes], for a classifier."""


def value_width(n_classes: int) -> int:
    """How many numbers a leaf holds: one for regression, the second's probability for two classes."""
    return 1 if n_classes <= 2 else n_classes


def to_scores(means: Floats, n_classes: int, decision: Decision) -> Scores:
    """Mean leaf values, [n_rows, width], as predictions. The graph ends with the same steps."""
    if not n_classes:
        return Scores(means[:, 0])
    probabilities = np.hstack([1 - means, means]) if n_classes == 2 else means
    ranked = probabilities
    if decision.threshold is not None:
        ranked = probabilities.copy()
        ranked[:, decision.positive] = np.where(ranked[:, decision.positive] >= decision.threshold, 2, -1)
    return Scores(ranked.argmax(axis=1), probabilities)


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees that predict the mean of their leaves' values."""

    nodes: Array
    """[n_nodes] of `NODE`."""
    bounds: Array
    """[n_trees + 1]: tree t is `nodes[bounds[t]:bounds[t + 1]]`."""
    values: Floats
    """[n_values, value_width(n_classes)]. Leaves may share a row."""
    members: Array
    """int32 category codes, ascending within each set."""
    set_bounds: Array
    """[n_sets + 1]: set s is `members[set_bounds[s]:set_bounds[s + 1]]`. Sets are numbered in node order."""
    n_columns: int
    n_classes: int
    """0 for a regression."""

    @property
    def n_trees(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def offset(self) -> float:
        """What engines take from each value before they sum, and add to the mean afterwards.

        Values far from zero would lose their last digits in a sum. When all lie within a factor of two,
        taking away the one nearest zero is exact (Sterbenz's lemma).
        """
        near, far = sorted((float(self.values.min()), float(self.values.max())), key=abs)
        return near if not self.n_classes and near and 1 <= far / near <= 2 else 0.0

    def members_of(self, node: int) -> Array:
        """The category codes that a set split sends left."""
        number = int(self.nodes["threshold"][node])
        return self.members[self.set_bounds[number] : self.set_bounds[number + 1]]

    def levels(self) -> Iterator[Array]:
        """The indices of the splits at each depth, from the roots down."""
        kind, child = self.nodes["kind"], self.nodes["child"]
        reached = self.bounds[:-1]
        while len(splits := reached[kind[reached] != LEAF]):
            yield splits
            reached = (child[splits].astype(np.int64)[:, None] + (0, 1)).ravel()

    def parents(self) -> Array:
        """Each node's parent. A root is its own."""
        parent = np.arange(len(self.nodes))
        splits = np.flatnonzero(self.nodes["kind"] != LEAF)
        left = self.nodes["child"][splits]
        parent[left] = parent[left + 1] = splits
        return parent

    def node_weights(self) -> Floats:
        """Each node's training weight, [n_nodes]."""
        weights, child = self.nodes["threshold"].copy(), self.nodes["child"].copy()
        for splits in reversed(list(self.levels())):
            left = child[splits]
            weights[splits] = weights[left] + weights[left + 1]
        return weights

    def node_statistics(self) -> tuple[Floats, Floats]:
        """Each node's training weight, [n_nodes], and its leaves' weighted mean value, [n_nodes, width]."""
        leaf = self.nodes["kind"] == LEAF
        weights = self.node_weights()
        values = self.values[np.where(leaf, self.nodes["child"], 0)]
        for splits in reversed(list(self.levels())):
            left = self.nodes["child"][splits]
            share = (weights[left + 1] / weights[splits])[:, None]
            values[splits] = values[left] + share * (values[left + 1] - values[left])
        return weights, values

    def tree(self, number: int) -> Forest:
        """One tree as a forest of its own."""
        start, stop = self.bounds[number : number + 2]
        nodes = self.nodes[start:stop].copy()
        leaf, is_set = nodes["kind"] == LEAF, nodes["kind"] == SET
        nodes["child"][~leaf] -= np.uint32(start)
        rows, nodes["child"][leaf] = np.unique(nodes["child"][leaf], return_inverse=True)
        first_set = int(nodes["threshold"][is_set][0]) if is_set.any() else 0
        nodes["threshold"][is_set] -= first_set
        set_bounds = self.set_bounds[first_set : first_set + is_set.sum() + 1]
        members = self.members[set_bounds[0] : set_bounds[-1]]
        bounds = np.array([0, len(nodes)])
        return Forest(
            nodes,
            bounds,
            self.values[rows],
            members,
            set_bounds - set_bounds[0],
            self.n_columns,
            self.n_classes,
        )


def join(parts: Iterable[Forest], n_parts: int = 1) -> Forest:
    """One forest of all the parts' trees.

    Given a generator and its length, the trees are copied as they come, and so held only once.
    """
    n_parts = length_hint(parts, n_parts)
    nodes, values = _Pile(NODE, n_parts), _Pile(np.dtype(np.float64), n_parts)
    members, bounds, set_bounds = [], [np.zeros(1, np.int64)], [np.zeros(1, np.int64)]
    n_sets = n_members = 0
    for part in parts:
        n_nodes, n_values = nodes.size, values.size // value_width(part.n_classes)
        run = nodes.append(part.nodes)
        run["child"] += np.where(run["kind"] == LEAF, np.uint32(n_values), np.uint32(n_nodes))
        if len(part.members):
            run["threshold"][run["kind"] == SET] += n_sets
        values.append(part.values.ravel())
        members.append(part.members)
        bounds.append(part.bounds[1:] + n_nodes)
        set_bounds.append(part.set_bounds[1:] + n_members)
        n_sets, n_members = n_sets + len(part.set_bounds) - 1, n_members + len(part.members)
    return Forest(
        nodes.whole(),
        np.concatenate(bounds),
        values.whole().reshape(-1, value_width(part.n_classes)),
        np.concatenate(members),
        np.concatenate(set_bounds),
        part.n_columns,
        part.n_classes,
    )


class _Pile:
    """A flat array that takes room for twice the parts to come. Pages that stay unused cost nothing."""

    def __init__(self, dtype: np.dtype, n_parts: int) -> None:
        self._room, self._n_due, self.size = np.empty(0, dtype), n_parts, 0

    def append(self, part: Array) -> Array:
        """Return the copy."""
        if self.size + len(part) > len(self._room):
            old = self.whole()
            self._room = np.empty(2 * (self.size + len(part) * max(self._n_due, 1)), old.dtype)
            self._room.view(np.uint8)[: old.nbytes] = old.view(np.uint8)
        run = self._room[self.size : self.size + len(part)]
        run.view(np.uint8)[:] = part.view(np.uint8)  # far quicker than a copy field by field
        self._n_due, self.size = self._n_due - 1, self.size + len(part)
        return run

    def whole(self) -> Array:
        return self._room[: self.size]
