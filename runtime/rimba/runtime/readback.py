"""The trees of one of our graphs, read back into a `Forest`.

Every index is checked here, before onnxruntime or a compiled kernel follows it.
"""

import itertools
from typing import Any

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Card
from rimba.runtime.forest import MAX_COLUMNS, NODE, NUMBER, SET, Forest, value_width
from rimba.runtime.graph import BRANCH_LEQ, BRANCH_MEMBER, OFFSET, SPARE_MEMBER, VALUE_TABLE, mirrored
from rimba.runtime.messages import tensor_array
from rimba.runtime.schema import columns_of
from rimba.runtime.wiring import is_wired_as_described

MAX_DEPTH = 2_000
"""onnxruntime builds trees by recursion, and a far deeper one overflows its stack."""
MAX_VALUE = 1e301
"""Of a leaf or its training weight. Sums of millions of such values still fit in a float."""

_SPLIT_LISTS = (
    "featureids",
    "missing_value_tracks_true",
    "trueleafs",
    "truenodeids",
    "falseleafs",
    "falsenodeids",
)
_ATTRIBUTES = {f"nodes_{name}" for name in (*_SPLIT_LISTS, "modes", "splits")} | {
    "n_targets",
    "tree_roots",
    "leaf_targetids",
    "leaf_weights",
    "membership_values",
}


def tree_operators(graph: Any) -> list[dict[str, Any]]:
    """The attributes, by name, of each `TreeEnsemble` in a graph."""
    operators = [operator for operator in graph.node if operator.op_type == "TreeEnsemble"]
    return [{attribute.name: attribute for attribute in operator.attribute} for operator in operators]


def read_forest(graph: Any, leaf_weights: Floats, n_columns: int, n_classes: int) -> Forest:
    """Raises ValueError or KeyError if the graph doesn't hold well-formed trees.

    `leaf_weights` has the training weight of each of the graph's leaves, in its order.
    """
    require(n_columns <= MAX_COLUMNS, "it has too many columns")
    operators = tree_operators(graph)
    require(len(operators) > 0, "it has no trees")
    outputs = [tensor_array(operator["leaf_weights"].t, "f8").ravel() for operator in operators]
    values, rows = _read_values(graph, np.concatenate(outputs), n_classes)
    require(len(leaf_weights) == len(rows), "it lacks a training weight for each leaf")
    require(leaf_weights.min() > 0 and leaf_weights.max() < MAX_VALUE, "a training weight is out of range")
    # Each operator's nodes are finished in place, while they are in the cache.
    nodes, roots = np.zeros(2 * len(rows), NODE), []
    n_nodes = n_leaves = 0
    for operator, count in zip(operators, map(len, outputs), strict=True):
        run = nodes[n_nodes : n_nodes + 2 * count]
        tree_roots, leaves = _read_splits(operator, run, n_columns, value_width(n_classes) == 1)
        run["child"] += np.uint32(n_nodes)
        run["child"][leaves] = rows[n_leaves : n_leaves + count]
        run["threshold"][leaves] = leaf_weights[n_leaves : n_leaves + count]
        roots.append(tree_roots + n_nodes)
        n_nodes, n_leaves = n_nodes + 2 * count - len(tree_roots), n_leaves + count
    nodes = nodes[:n_nodes]
    members, set_bounds = _read_sets(operators, nodes)
    bounds = np.append(np.concatenate(roots), n_nodes)
    forest = Forest(nodes, bounds, values, members, set_bounds, n_columns, n_classes)
    require(not is_too_deep(forest), f"a tree is more than {MAX_DEPTH:,} levels deep")
    return forest


def check_against_card(model: Any, forest: Forest, card: Card) -> None:
    """Raise ValueError unless the trees, and the operators around them, fit the card."""
    require(card.trees == forest.n_trees, "its card has another number of trees")
    if len(forest.members):
        n_categories = np.array([len(column.feature.categories) for column in columns_of(card.features)])
        limits = n_categories[forest.nodes["column"][forest.nodes["kind"] == SET]]
        require(bool(np.all(forest.members[forest.set_bounds[1:] - 1] <= limits)), "a member is no category")
    is_ours = is_wired_as_described(model, forest, card, _read_offset(model.graph))
    require(is_ours, "its graph is not the one that its card describes")


def is_too_deep(forest: Forest) -> bool:
    return any(True for _ in itertools.islice(forest.levels(), MAX_DEPTH, MAX_DEPTH + 1))


def require(condition: bool | np.bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _read_splits(operator: dict[str, Any], nodes: Array, n_columns: int, summed: bool) -> tuple[Array, Array]:
    """Fill in one operator's splits, and return the places of its roots and of its leaves.

    `nodes` has room for two a leaf. A set's `threshold` becomes its split's id.
    """
    require(operator.keys() <= _ATTRIBUTES, "its trees have an unknown attribute")
    modes = tensor_array(operator["nodes_modes"].t, "u1").ravel()
    thresholds = tensor_array(operator["nodes_splits"].t, "f8").ravel()
    lists = [np.asarray(operator[f"nodes_{name}"].ints, np.int64) for name in _SPLIT_LISTS]
    columns, missing_left, true_leaf, true_id, false_leaf, false_id = lists
    roots = np.asarray(operator["tree_roots"].ints, np.int64)
    n_splits, n_leaves = len(modes), len(nodes) // 2
    require(all(len(entries) == n_splits for entries in [thresholds, *lists]), "its lists differ in length")
    require(len(operator["leaf_targetids"].ints) == n_leaves, "its lists differ in length")
    require(len(roots) > 0 and roots[0] == 0 and roots[-1] < n_splits, "a root is out of range")
    require(bool(np.all(np.diff(roots) > 0)), "its roots are out of order")
    require(bool(np.all((modes == BRANCH_LEQ) | (modes == BRANCH_MEMBER))), "a split has an unknown mode")
    mirror = (columns >= n_columns) & (modes == BRANCH_LEQ)
    columns = columns - mirror * n_columns
    require(columns.min() >= 0 and columns.max() < n_columns, "a split's column is out of range")
    require(not np.any((missing_left | true_leaf | false_leaf) >> 1), "a flag is out of range")
    require(not np.isnan(thresholds).any(), "a threshold is not a number")

    # The children of a tree's j-th split become its nodes 2j + 1 and 2j + 2.
    splits = np.arange(n_splits)
    sizes = np.diff(roots, append=n_splits)
    tree_of = np.repeat(np.arange(len(roots)), sizes)
    left = 2 * splits + tree_of + 1
    root_nodes = 2 * roots + np.arange(len(roots))
    tree_end = np.repeat(roots + sizes, sizes)
    places = np.full(n_splits + n_leaves, -1)
    split_node, leaf_node = places[:n_splits], places[n_splits:]
    split_node[roots] = root_nodes
    sides = ((true_leaf != 0, true_id, left + mirror), (false_leaf != 0, false_id, left + ~mirror))
    for is_leaf, ids, node in sides:
        within = is_leaf & (ids >= 0) & (ids < n_leaves) | ~is_leaf & (ids > splits) & (ids < tree_end)
        require(bool(within.all()), "a split's child is out of range")
        places[ids + n_splits * is_leaf] = node
    # There are as many places as nodes, so if each node has one, no node has two.
    whole = n_leaves == n_splits + len(roots) and places.min() >= 0
    require(whole, "its splits don't form trees")
    targets = np.asarray(operator["leaf_targetids"].ints, np.int64)
    wanted = 0 if summed else np.searchsorted(root_nodes, leaf_node, "right") - 1
    is_counted_once = operator["n_targets"].i == (1 if summed else len(roots)) and np.all(targets == wanted)
    require(bool(is_counted_once), "a leaf's target is not its tree's")

    nodes["child"][split_node] = left
    nodes["kind"][split_node] = np.where(modes == BRANCH_MEMBER, SET, NUMBER)
    thresholds = np.where(mirror, mirrored(thresholds), thresholds)
    nodes["threshold"][split_node] = np.where(modes == BRANCH_MEMBER, splits, thresholds)
    nodes["column"][split_node] = columns
    nodes["missing_left"][split_node] = (missing_left != 0) ^ mirror
    return root_nodes, leaf_node


def _read_values(graph: Any, outputs: Floats, n_classes: int) -> tuple[Floats, Array]:
    """The table of values, and the row of it for each of the graph's leaves."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    if value_width(n_classes) == 1:
        with np.errstate(all="ignore"):
            values, rows = outputs[:, None] + _read_offset(graph), np.arange(len(outputs), dtype="u4")
    else:
        values = tensor_array(constants[VALUE_TABLE], "f8").copy()
        require(values.shape[1:] == (n_classes,), "its table of probabilities has the wrong shape")
        require(bool(np.all((outputs >= 0) & (outputs < len(values)))), "a leaf's row is out of range")
        rows = outputs.astype(np.int64)
    low, high = (0, 1) if n_classes else (-MAX_VALUE, MAX_VALUE)
    require(bool(low <= values.min() and values.max() <= high), "a leaf's value is out of range")
    return values, rows


def _read_offset(graph: Any) -> float:
    return next((tensor_array(each, "f8").item() for each in graph.initializer if each.name == OFFSET), 0.0)


def _read_sets(operators: list[dict[str, Any]], nodes: Array) -> tuple[Array, Array]:
    """All members and their bounds, with the sets in node order. It numbers the sets in `nodes`."""
    set_nodes = np.flatnonzero(nodes["kind"] == SET)
    members, sizes = [np.empty(0)], [np.zeros(1, np.int64)]
    n_sets = 0
    for operator in operators:
        count = np.count_nonzero(tensor_array(operator["nodes_modes"].t, "u1") == BRANCH_MEMBER)
        if not count:
            require("membership_values" not in operator, "it has a set but no set split")
            continue
        listed = tensor_array(operator["membership_values"].t, "f8").ravel()
        listed = listed[listed != SPARE_MEMBER]
        ends = np.flatnonzero(np.isnan(listed))
        lengths = np.diff(ends, prepend=-1) - 1
        require(
            len(ends) == count and ends[-1] == len(listed) - 1 and lengths.min() > 0,
            "it lacks a set for each set split",
        )
        require(not np.any(listed[1:] <= listed[:-1]), "a set is out of order")
        # The file lists sets by their splits' ids; each node's rank among those finds its own.
        order = np.argsort(np.argsort(nodes["threshold"][set_nodes[n_sets : n_sets + count]]))
        lengths, ends = lengths[order], ends[order]
        members.append(listed[np.repeat(ends - np.cumsum(lengths), lengths) + np.arange(lengths.sum())])
        sizes.append(lengths)
        n_sets += int(count)
    nodes["threshold"][set_nodes] = np.arange(n_sets)
    codes = np.concatenate(members)
    require(bool(np.all((codes >= 1) & (codes < 2**31) & (codes == np.floor(codes)))), "a member is no code")
    return codes.astype(np.int32), np.cumsum(np.concatenate(sizes))
