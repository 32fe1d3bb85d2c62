"""What becomes of a tree's leaf values after it has grown."""

import dataclasses
from typing import Any

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.compiler import U, frozen, kernel
from rimba.runtime.forest import LEAF, NODE, Forest


def shrink(forest: Forest, strength: float) -> Forest:
    """Pull each leaf toward its ancestors: hierarchical shrinkage (Agarwal et al. 2022).

    The step from a node to its child is divided by `1 + strength / the node's weight`, so splits of few
    rows count for little. Each leaf gets a row of values of its own, in node order.
    """
    nodes = forest.nodes.view(np.uint8).copy().view(NODE)
    width = forest.values.shape[1]
    values = np.empty(((len(nodes) + forest.n_trees) // 2, width))
    longest = int(np.diff(forest.bounds).max())
    room = np.empty((longest, width)), np.empty(longest)
    _shrink(nodes, frozen(forest.bounds), frozen(forest.values), float(strength), *room, values)
    # Each value is a weighted mean of old ones, so only rounding could take it outside their range.
    return dataclasses.replace(
        forest, nodes=nodes, values=values.clip(forest.values.min(), forest.values.max())
    )


def stretch(forest: Forest, factor: float, least: float, middle: float, most: float) -> Forest:
    """Move the leaves away from the middle, to undo averaging's pull toward it, but not out of range."""
    return dataclasses.replace(forest, values=(middle + factor * (forest.values - middle)).clip(least, most))


def harden(forest: Forest) -> Forest:
    """Make each leaf vote for its most probable class, the first of a tie."""
    if forest.n_classes <= 2:
        return dataclasses.replace(forest, values=(forest.values > 0.5).astype(np.float64))
    nodes = forest.nodes.copy()
    leaf = nodes["kind"] == LEAF
    winners, row_of = np.unique(forest.values.argmax(axis=1), return_inverse=True)
    nodes["child"][leaf] = row_of[nodes["child"][leaf]]
    votes = (winners[:, None] == np.arange(forest.n_classes)).astype(np.float64)
    return dataclasses.replace(forest, nodes=nodes, values=votes)


def round_for_sums(probabilities: Floats, n_trees: int) -> None:
    """Round in place, by about 1e-14, to where sums over the trees are exact.

    Then every engine gets the same bits whatever its order of adding, and so the same label at a tie.
    """
    grid = 2.0 ** (53 - (n_trees - 1).bit_length())
    probabilities *= grid
    np.rint(probabilities, out=probabilities)
    probabilities /= grid


@kernel
def _shrink(
    nodes: Array, bounds: Array, values: Floats, strength: float, steps: Floats, weights: Floats, out: Floats
) -> None:
    n_leaves, width = 0, values.shape[1]
    for tree in range(len(bounds) - 1):
        root, size = bounds[tree], bounds[tree + 1] - bounds[tree]
        # Upward: a node takes its children's mean, and they keep their shrunken step from it.
        for i in range(size - 1, -1, -1):
            node: Any = nodes[U(root + i)]
            if node.kind == LEAF:
                weights[U(i)] = node.threshold
                for k in range(width):
                    steps[U(i), k] = values[node.child, k]
            else:
                left, right = U(node.child - root), U(node.child - root + 1)
                weight = weights[U(i)] = weights[left] + weights[right]
                share, kept = weights[right] / weight, weight / (weight + strength)
                for k in range(width):
                    gap = steps[right, k] - steps[left, k]
                    steps[U(i), k] = steps[left, k] + share * gap
                    steps[left, k], steps[right, k] = -share * kept * gap, (1 - share) * kept * gap
        # Downward: the steps add up.
        for i in range(size):
            node = nodes[U(root + i)]
            if node.kind == LEAF:
                for k in range(width):
                    out[U(n_leaves), k] = steps[U(i), k]
                node.child = n_leaves
                n_leaves += 1
            else:
                for k in range(width):
                    steps[U(node.child - root), k] += steps[U(i), k]
                    steps[U(node.child - root + 1), k] += steps[U(i), k]
