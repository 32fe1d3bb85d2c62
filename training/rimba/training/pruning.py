"""Cutting a grown tree back: by cost and complexity, or by its errors on validation rows."""

import dataclasses
import heapq

import numpy as np

from rimba.runtime import traversal
from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Decision
from rimba.runtime.forest import LEAF, SET, Forest, Scores, to_scores
from rimba.training.core.grower import Tree
from rimba.training.examples import Examples
from rimba.training.metrics import squared_errors


def prune(tree: Tree, keep: Array) -> Tree:
    """The tree in which each split that `keep` doesn't mark has become a leaf."""
    forest = tree.forest
    weights, values = forest.node_statistics()
    is_split = keep & (forest.nodes["kind"] != LEAF)
    alive = np.arange(len(keep)) == 0
    for splits in forest.levels():
        left = forest.nodes["child"][splits[alive[splits] & is_split[splits]]]
        alive[left] = alive[left + 1] = True
    nodes, is_split, is_leaf = forest.nodes[alive], is_split[alive], ~is_split[alive]
    nodes["child"][is_split] = (np.cumsum(alive) - 1)[nodes["child"][is_split]]
    nodes[is_leaf] = (0.0, 0, 0, LEAF, 0)
    nodes["child"][is_leaf] = np.arange(np.count_nonzero(is_leaf))
    nodes["threshold"][is_leaf] = weights[alive][is_leaf]
    sets = nodes["threshold"][nodes["kind"] == SET].astype(np.int64)
    nodes["threshold"][nodes["kind"] == SET] = np.arange(len(sets))
    sizes = np.diff(forest.set_bounds)
    smaller = dataclasses.replace(
        forest,
        nodes=nodes,
        bounds=np.array([0, len(nodes)]),
        values=values[alive][is_leaf],
        members=forest.members[np.repeat(np.isin(np.arange(len(sizes)), sets), sizes)],
        set_bounds=np.append(0, np.cumsum(sizes[sets])),
    )
    return tree._replace(forest=smaller, gains=np.where(is_split, tree.gains[alive], 0.0))


def split_alphas(tree: Tree) -> Floats:
    """By node: the `ccp_alpha`, in the unit of the gains, from which its split is cut. 0 for a leaf.

    This is Breiman's weakest-link sequence in n log n. Splits that fall together form a block, valued at
    their mean gain. The block of highest value either hangs from settled blocks, and then that is its
    alpha, or it is what keeps its parent's block worth having, and joins it.
    """
    nodes = tree.forest.nodes
    splits = np.flatnonzero(nodes["kind"] != LEAF).tolist()
    parent = tree.forest.parents().tolist()
    total = (tree.gains / nodes["threshold"][nodes["kind"] == LEAF].sum()).tolist()
    size, head, settled = [1] * len(nodes), list(range(len(nodes))), [False] * len(nodes)

    def block_of(node: int) -> int:
        while head[node] != node:
            head[node] = head[head[node]]
            node = head[node]
        return node

    heap = [(-total[node], node, 1) for node in splits]
    heapq.heapify(heap)
    while heap:
        _, node, size_then = heapq.heappop(heap)
        if size_then != size[node]:
            continue
        if not node or settled[above := block_of(parent[node])]:
            settled[node] = True
        else:
            head[node], total[above], size[above] = (
                above,
                total[above] + total[node],
                size[above] + size[node],
            )
            heapq.heappush(heap, (-total[above] / size[above], above, size[above]))
    alphas = np.zeros(len(nodes))
    alphas[splits] = [total[block] / size[block] for block in map(block_of, splits)]
    return alphas


def pruning_path(tree: Tree) -> tuple[Floats, Floats]:
    """Each alpha at which the tree changes, from 0, and the impurity that its splits then still remove."""
    nodes = tree.forest.nodes
    alphas, step = np.unique(split_alphas(tree), return_inverse=True)
    lost = np.bincount(step, tree.gains) / nodes["threshold"][nodes["kind"] == LEAF].sum()
    return alphas, lost.sum() - np.cumsum(lost)


def node_losses(forest: Forest, rows: Examples, unit: float, *, by_label: bool) -> Floats:
    """By node: the squared error of the rows that reach it, were it a leaf; or `by_label`, mistakes."""
    predictions, probabilities = to_scores(forest.node_statistics()[1], forest.n_classes, Decision())
    parent, total = forest.parents(), np.zeros(len(forest.nodes))
    at, left = traversal.leaves(forest, rows.matrix)[:, 0].astype(np.int64), np.arange(len(rows.targets))
    while len(left):
        scores = Scores(predictions[at], None if probabilities is None else probabilities[at])
        if by_label and forest.n_classes:
            losses = (scores.predictions != rows.targets[left]).astype(np.float64)
        else:
            losses = squared_errors(rows.targets[left], scores, unit)
        np.add.at(total, at, losses if rows.weights is None else losses * rows.weights[left])
        at, left = parent[at[at > 0]], left[at > 0]
    return total


def losses_along(tree: Tree, losses: Floats, alphas: Floats) -> Floats:
    """The total of `node_losses` over the leaves of the tree as pruned at each alpha."""
    nodes, own = tree.forest.nodes, split_alphas(tree)
    splits = np.flatnonzero(nodes["kind"] != LEAF)
    splits = splits[np.argsort(-own[splits])]
    left = nodes["child"][splits]
    changes = np.append(0, np.cumsum(losses[left] + losses[left + 1] - losses[splits]))
    totals: Floats = losses[0] + changes[np.searchsorted(-own[splits], -alphas)]
    return totals


def reduce_error(tree: Tree, validation: Examples, unit: float) -> Tree:
    """Keep only the splits that lower the error on validation rows (Quinlan 1987)."""
    least = node_losses(tree.forest, validation, unit, by_label=True)
    keep = np.zeros(len(least), bool)
    for splits in reversed(list(tree.forest.levels())):
        left = tree.forest.nodes["child"][splits]
        below = least[left] + least[left + 1]
        keep[splits] = below < least[splits] * (1 - 1e-12)
        least[splits] = np.minimum(below, least[splits])
    return prune(tree, keep)
