"""From a grown tree to a forest's arrays: its leaves' values, its thresholds and its sets."""

from typing import Any

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.compiler import S, kernel
from rimba.runtime.forest import LEAF, NUMBER, SET
from rimba.training.core.coding import (
    Dataset,
    prefetch_value,
    value_at,
)
from rimba.training.core.workspace import Sapling

_AHEAD = 32
"""How many nodes ahead the values beside a threshold are fetched into the cache."""


@kernel
def count_values(tree: Sapling, n_classes: int, row_of_class: Array) -> int:
    """Give each leaf its row of values in `child`, and return how many there are. Pure leaves share rows."""
    n_values = 0
    for number in range(tree.progress[0].n_nodes):
        node: Any = tree.nodes[number]
        mean = tree.growth[number].mean
        if node.kind == LEAF:
            node.child = n_values
            if n_classes and (mean >= 0 if n_classes > 2 else (mean == 0) | (mean == 1)):
                if row_of_class[S(mean)] < 0:
                    row_of_class[S(mean)] = n_values
                node.child = row_of_class[S(mean)]
            n_values += node.child == n_values
    return n_values


@kernel
def harvest(
    data: Dataset, tree: Sapling, values: Floats, gains: Floats, members: Array, set_bounds: Array
) -> int:
    """Bring the nodes to a forest's form and fill the other arrays, which are zeros. Count the sets."""
    n_sets = 0
    for number in range(tree.progress[0].n_nodes):
        node: Any = tree.nodes[number]
        growth: Any = tree.growth[number]
        if number + _AHEAD < tree.progress[0].n_nodes and tree.nodes[number + _AHEAD].kind == NUMBER:
            later, column = tree.growth[number + _AHEAD], tree.nodes[number + _AHEAD].column
            prefetch_value(data, later.low_row, column)
            prefetch_value(data, later.high_row, column)
        if node.kind != LEAF:
            gains[number] = growth.gain
        else:
            node.threshold, node.column, node.missing_left = growth.weight, 0, 0
            if data.n_classes <= 2:
                values[node.child, 0] = growth.mean
            elif growth.mean >= 0:
                values[node.child, S(growth.mean)] = 1
            else:
                for sample in tree.samples[growth.depth & 1][growth.start : growth.stop]:
                    values[node.child, sample.label] += sample.weight
                for label in range(data.n_classes):
                    values[node.child, label] /= growth.weight
        if node.kind == NUMBER:
            low, high = (
                value_at(data, growth.low_row, node.column),
                value_at(data, growth.high_row, node.column),
            )
            middle = low / 2 + high / 2
            middle = middle if (low <= middle) & (middle < high) else low
            node.threshold = middle if growth.low_row != growth.high_row else np.inf
        if node.kind == SET:
            for k in range(growth.n_members):
                members[set_bounds[n_sets] + k] = tree.members[growth.first_member + k]
            node.threshold, set_bounds[n_sets + 1] = n_sets, set_bounds[n_sets] + growth.n_members
            n_sets += 1
    return n_sets
