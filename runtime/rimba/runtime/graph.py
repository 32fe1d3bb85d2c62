"""A forest as an ONNX graph. docs/artefact.md describes the result.

onnxruntime stores a split's false child beside it, so a row that goes that way rarely misses the cache.
The heavier child is therefore made the false one, which about doubles a large forest's speed. The trees see
each column and then each column negated, and a split whose left child is heavier is written mirrored:

    x <= t ? left : right      becomes      -x <= mirrored(t) ? right : left

Its feature id is the column plus the number of columns, its threshold is the next float below -t, and its
flag for missing values is inverted. Set splits, and thresholds of 0 or infinity, are never mirrored.
"""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Decision
from rimba.runtime.forest import LEAF, NUMBER, SET, Forest
from rimba.runtime.messages import ModelProto, add_constant, add_operator, declare

INPUT, BOTH_SIGNS = "features", "both_signs"
PREDICTION, CLASS_INDEX, PROBABILITIES, LEAVES = "prediction", "class_index", "probabilities", "leaves"
VALUE_TABLE, OFFSET = "leaf_values", "offset"
BRANCH_LEQ, BRANCH_MEMBER = 0, 6
SPARE_MEMBER = -1
"""No input has this code. In a set, it keeps onnxruntime from merging the split with the next."""

_INT64 = 7
_NODES_PER_OPERATOR = 131_072
"""onnxruntime takes all rows through one operator before the next, so its trees should fit the cache.
Each operator also adds about a microsecond to a one-row call."""


def output_names(n_classes: int) -> list[str]:
    """The graph's outputs, in the order of the fields of `Scores`."""
    return [CLASS_INDEX, PROBABILITIES] if n_classes else [PREDICTION]


def new_model(n_columns: int) -> Any:
    model = ModelProto(ir_version=10, producer_name="rimba")
    model.opset_import.add(domain="", version=21)
    model.opset_import.add(domain="ai.onnx.ml", version=5)
    model.graph.name = "forest"
    declare(model.graph.input, INPUT, "f8", n_columns)
    return model


def new_forest_model(n_columns: int) -> Any:
    """With the operators that make the trees' input."""
    model = new_model(n_columns)
    negated = add_operator(model.graph, "Neg", [INPUT], "negated")
    add_operator(model.graph, "Concat", [INPUT, negated], BOTH_SIGNS, axis=1)
    return model


def mirrored(thresholds: Floats) -> Floats:
    """`-x <= mirrored(t)` exactly when `x > t`. It is its own inverse."""
    with np.errstate(over="ignore", under="ignore"):
        return np.nextafter(-thresholds, -np.inf)


def scoring_model(forest: Forest, decision: Decision) -> Any:
    """The model that gives a forest's scores, without its metadata."""
    model = new_forest_model(forest.n_columns)
    graph = model.graph
    sums = _add_sums(graph, forest) if forest.values.shape[1] == 1 else _add_lookups(graph, forest)
    add_scores(graph, sums, forest.n_trees, forest.n_classes, forest.offset, decision)
    return model


def add_scores(
    graph: Any, sums: list[str], n_trees: int, n_classes: int, offset: float, decision: Decision
) -> None:
    """Add the operators that turn each group of trees' sum into the outputs, and declare those."""
    total = sums[0] if len(sums) == 1 else add_operator(graph, "Sum", sums, "total")
    count = add_constant(graph, "n_trees", np.array(float(n_trees)))
    mean = add_operator(graph, "Div", [total, count], PROBABILITIES if n_classes not in (0, 2) else "mean")
    if not n_classes:
        if offset:
            mean = add_operator(graph, "Add", [mean, add_constant(graph, OFFSET, np.array(offset))], "moved")
        add_operator(graph, "Squeeze", [mean, add_constant(graph, "last_axis", np.array([1]))], PREDICTION)
        declare(graph.output, PREDICTION, "f8")
        return
    if n_classes == 2:
        rest = add_operator(graph, "Sub", [add_constant(graph, "one", np.array(1.0)), mean], "rest")
        add_operator(graph, "Concat", [rest, mean], PROBABILITIES, axis=1)
    add_decision(graph, n_classes, decision)


def add_lookups(graph: Any, values: Floats, groups: Iterable[str]) -> list[str]:
    """For each group of trees, whose operator gives a row of `values` for each tree, the sum of the rows."""
    table = add_constant(graph, VALUE_TABLE, values)
    tree_axis = add_constant(graph, "tree_axis", np.array([1]))
    sums = []
    for name in groups:
        rows = add_operator(graph, "Cast", [name], f"{name}_rows", to=_INT64)
        found = add_operator(graph, "Gather", [table, rows], f"{name}_values")
        sums.append(add_operator(graph, "ReduceSum", [found, tree_axis], f"{name}_sum", keepdims=0))
    return sums


def leaves_model(forest: Forest) -> Any:
    """The model that gives the node that each row reaches in each tree: [n_rows, n_trees] of int64."""
    model = new_forest_model(forest.n_columns)
    numbers = np.arange(len(forest.nodes), dtype=np.float64)
    leaves = _add_trees(
        model.graph, forest, range(forest.n_trees), forest.node_weights(), numbers, summed=False
    )
    add_operator(model.graph, "Cast", [leaves], LEAVES, to=_INT64)
    declare(model.graph.output, LEAVES, "i8", forest.n_trees)
    return model


def add_decision(graph: Any, n_classes: int, decision: Decision) -> None:
    """Add the operators that choose a class from the graph's probabilities, and declare both outputs."""
    ranked = PROBABILITIES
    if decision.threshold is not None:
        lift = 2.0 * (np.arange(n_classes) == decision.positive)
        threshold = add_constant(graph, "threshold", np.array(decision.threshold, np.float64))
        reached = add_operator(graph, "GreaterOrEqual", [PROBABILITIES, threshold], "reached")
        choices = [add_constant(graph, "raise", lift), add_constant(graph, "lower", -lift)]
        shift = add_operator(graph, "Where", [reached, *choices], "shift")
        ranked = add_operator(graph, "Add", [PROBABILITIES, shift], "ranked")
    add_operator(graph, "ArgMax", [ranked], CLASS_INDEX, axis=1, keepdims=0)
    declare(graph.output, CLASS_INDEX, "i8")
    declare(graph.output, PROBABILITIES, "f8", n_classes)


def groups_of(forest: Forest) -> list[range]:
    """The trees of each operator."""
    size = max(1, round(_NODES_PER_OPERATOR * forest.n_trees / len(forest.nodes)))
    return [range(*ends) for ends in itertools.pairwise([*range(0, forest.n_trees, size), forest.n_trees])]


def _value_rows(forest: Forest) -> Array:
    """Each node's row of `values`; 0 for a split."""
    return np.where(forest.nodes["kind"] == LEAF, forest.nodes["child"], 0)


def _add_sums(graph: Any, forest: Forest) -> list[str]:
    """One number a leaf: it is the leaf's weight, and the operators add the trees up."""
    outputs = forest.values[_value_rows(forest), 0] - forest.offset
    weights = forest.node_weights()
    return [_add_trees(graph, forest, trees, weights, outputs, summed=True) for trees in groups_of(forest)]


def _add_lookups(graph: Any, forest: Forest) -> list[str]:
    """Several numbers a leaf: its weight is a row of a table, in which equal leaves share a row."""
    values = np.ascontiguousarray(forest.values)
    whole_rows = values.view(np.dtype((np.void, values.strides[0]))).ravel()
    _, first, row_of = np.unique(whole_rows, return_index=True, return_inverse=True)
    outputs = row_of[_value_rows(forest)].astype(np.float64)
    weights = forest.node_weights()
    groups = (_add_trees(graph, forest, trees, weights, outputs, summed=False) for trees in groups_of(forest))
    return add_lookups(graph, values[first], groups)


def _add_trees(
    graph: Any, forest: Forest, trees: range, weights: Floats, outputs: Floats, *, summed: bool
) -> str:
    """Add one `TreeEnsemble`, whose leaves give their entries of `outputs`: in one sum, or tree by tree."""
    start, stop = forest.bounds[trees.start], forest.bounds[trees.stop]
    nodes, weights, outputs = forest.nodes[start:stop], weights[start:stop], outputs[start:stop]
    roots = forest.bounds[trees.start : trees.stop] - start
    left = nodes["child"].astype(np.int64) - start
    right = left + 1
    is_leaf = nodes["kind"] == LEAF
    # The operator needs a split at each root. A tree of one leaf gets one whose sides are equal.
    stumps = roots[is_leaf[roots]]
    left[stumps], right[stumps] = stumps, stumps
    n_copies = is_leaf.astype(np.int64)
    n_copies[stumps] = 2
    is_split = n_copies != 1
    split_id, leaf_id = np.cumsum(is_split) - 1, np.cumsum(n_copies) - n_copies
    left, right = left[is_split], right[is_split]
    kind, thresholds = nodes["kind"][is_split], nodes["threshold"][is_split]
    # Zero's mirror is subnormal, which some hosts read as zero, and infinity has none.
    has_mirror = (kind == NUMBER) & (thresholds != 0) & (thresholds < np.inf)
    mirror = has_mirror & (weights[left] > weights[right])
    left, right, thresholds = (
        left + mirror,
        right - mirror,
        np.where(mirror, mirrored(thresholds), thresholds),
    )
    false_ids = np.where(is_leaf, leaf_id, split_id)[right] + (left == right)
    tree_of = np.repeat(np.arange(len(trees)), np.diff(roots, append=len(nodes)))
    sets = {"membership_values": _membership(forest, start, stop)} if (kind == SET).any() else {}
    return add_operator(
        graph,
        "TreeEnsemble",
        [BOTH_SIGNS],
        f"trees_{trees.start}",
        n_targets=1 if summed else len(trees),
        tree_roots=split_id[roots].tolist(),
        nodes_modes=np.where(kind == SET, BRANCH_MEMBER, BRANCH_LEQ).astype(np.uint8),
        nodes_featureids=(nodes["column"][is_split] + mirror * forest.n_columns).tolist(),
        nodes_splits=np.where((kind == SET) | (kind == LEAF), 0.0, thresholds),
        nodes_missing_value_tracks_true=(nodes["missing_left"][is_split] ^ mirror).tolist(),
        nodes_trueleafs=is_leaf[left].view(np.uint8).tolist(),
        nodes_truenodeids=np.where(is_leaf, leaf_id, split_id)[left].tolist(),
        nodes_falseleafs=is_leaf[right].view(np.uint8).tolist(),
        nodes_falsenodeids=false_ids.tolist(),
        leaf_targetids=np.repeat(tree_of * (not summed), n_copies).tolist(),
        leaf_weights=np.repeat(outputs, n_copies),
        **sets,
    )


def _membership(forest: Forest, start: int, stop: int) -> Floats:
    """The sets of the nodes from `start` to `stop`, each ended by NaN.

    onnxruntime merges a set split with its right child when that is one on the same column and their
    left subtrees look alike. It overlooks where missing values go, so such splits get a spare member.
    """
    nodes = forest.nodes
    sets = nodes[start:stop][nodes["kind"][start:stop] == SET]
    left, right = nodes[sets["child"]], nodes[sets["child"] + 1]
    chained = (right["kind"] == SET) & (right["column"] == sets["column"])
    next_left = nodes[np.where(chained, right["child"], 0)]
    alike = chained & (left["kind"] == next_left["kind"]) & (left["column"] == next_left["column"])
    first = int(sets["threshold"][0])
    bounds = forest.set_bounds[first : first + len(sets) + 1]
    members = forest.members[bounds[0] : bounds[-1]].astype(np.float64)
    ends = bounds[1:] - bounds[0]
    # Insertions at one place keep their order, so a spare member comes before its set's NaN.
    marks = np.concatenate([np.full(alike.sum(), SPARE_MEMBER), np.full(len(ends), np.nan)])
    return np.insert(members, np.concatenate([ends[alike], ends]), marks)
