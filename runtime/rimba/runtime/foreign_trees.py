"""The tree operators of a foreign graph, checked before onnxruntime follows their links by recursion."""

from typing import Any

import numpy as np

from rimba.runtime.arrays import Array
from rimba.runtime.readback import MAX_DEPTH, require

MAX_TARGETS = 100_000
_MAX_ID = 2**31


def check_trees(operator: Any) -> int:
    """An operator's number of trees; 0 for another kind. Raises ValueError for a malformed one."""
    if operator.op_type not in ("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"):
        return 0
    attributes = {attribute.name: attribute for attribute in operator.attribute}
    lists = {name: np.asarray(each.ints, np.int64) for name, each in attributes.items() if each.ints}
    sizes = {name: _size(each) for name, each in attributes.items()}
    for group in ("nodes_", "leaf_", "class_", "target_"):
        lengths = {size for name, size in sizes.items() if name.startswith(group) and size}
        require(len(lengths) <= 1, "a tree operator's lists differ in length")
    n_targets = sizes.get("classlabels_strings", 0) + sizes.get("classlabels_int64s", 0)
    n_targets = attributes["n_targets"].i if "n_targets" in attributes else n_targets
    require(0 < n_targets <= MAX_TARGETS, "a tree operator has no classes or targets, or too many")
    try:
        _require_below(lists["nodes_featureids"], _MAX_ID, "a split's column")
        if operator.op_type == "TreeEnsemble":
            return _check_current(lists, n_targets)
        prefix = "class" if operator.op_type == "TreeEnsembleClassifier" else "target"
        _require_below(lists[f"{prefix}_ids"], n_targets, "a leaf's class or target")
        return _check_old(lists, np.array(attributes["nodes_modes"].strings[:]) != b"LEAF")
    except KeyError as error:
        raise ValueError(f"a tree operator lacks {error}") from None


def _size(attribute: Any) -> int:
    if attribute.HasField("t"):
        require(len(attribute.t.dims) == 1, "a tree operator's tensor is not a list")
        return int(attribute.t.dims[0])
    return len(attribute.ints) + len(attribute.floats) + len(attribute.strings)


def _require_below(ids: Array, stop: int, what: str) -> None:
    require(bool(np.all((ids >= 0) & (ids < stop))), f"{what} is out of range")


def _check_current(lists: dict[str, Array], n_targets: int) -> int:
    """`TreeEnsemble` numbers its splits and its leaves apart."""
    roots, n_splits = lists["tree_roots"], len(lists["nodes_featureids"])
    _require_below(roots, n_splits, "a root")
    _require_below(lists["leaf_targetids"], n_targets, "a leaf's target")
    children = np.full((n_splits, 2), -1)
    for side, name in enumerate(("true", "false")):
        ids, is_leaf = lists[f"nodes_{name}nodeids"], lists[f"nodes_{name}leafs"]
        _require_below(is_leaf, 2, "a flag")
        _require_below(ids[is_leaf == 1], len(lists["leaf_targetids"]), "a split's child")
        _require_below(ids[is_leaf == 0], n_splits, "a split's child")
        children[is_leaf == 0, side] = ids[is_leaf == 0]
    _check_links(roots, children)
    return len(roots)


def _check_old(lists: dict[str, Array], is_split: Array) -> int:
    """The older operators name a node by its tree and its id. A tree's nodes are a run, its root first."""
    trees = lists["nodes_treeids"]
    require(len(is_split) == len(trees), "a tree operator's lists differ in length")
    _require_below(trees, _MAX_ID, "a tree's id")
    _require_below(lists["nodes_nodeids"], _MAX_ID, "a node's id")
    roots = np.flatnonzero(np.diff(trees, prepend=-1))
    keys = trees * _MAX_ID + lists["nodes_nodeids"]
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    require(bool(np.all(np.diff(keys) > 0)), "two nodes have one id")
    require(len(np.unique(trees[roots])) == len(roots), "a tree's nodes are scattered")
    children = np.full((len(trees), 2), -1)
    for side, name in enumerate(("true", "false")):
        ids = lists[f"nodes_{name}nodeids"][is_split]
        _require_below(ids, _MAX_ID, "a split's child")
        wanted = trees[is_split] * _MAX_ID + ids
        found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        require(np.array_equal(keys[found], wanted), "a split's child is out of range")
        children[is_split, side] = order[found]
    # A split on a set is written as a chain of tests with one true child, which the last of them keeps.
    is_link = is_split & (children[:, 0] == children[children[:, 1], 0])
    children[is_link, 0] = -1
    _check_links(roots, children)
    return len(roots)


def _check_links(roots: Array, children: Array) -> None:
    """`children` is [n_nodes, 2], with -1 for none. With one way in to each node, no root reaches a cycle."""
    ways_in = np.bincount(np.concatenate([roots, children[children >= 0]]))
    require(ways_in.max() <= 1, "a tree has a cycle, or a node with two parents")
    reached = roots
    for _ in range(MAX_DEPTH + 1):
        reached = children[reached].ravel()
        if not len(reached := reached[reached >= 0]):
            return
    raise ValueError(f"a tree is more than {MAX_DEPTH:,} levels deep")
