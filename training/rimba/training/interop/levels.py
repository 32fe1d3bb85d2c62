"""The categorical columns of a scikit-learn tree, and where its splits send each value."""

import copy
from typing import Any, NamedTuple

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.errors import RimbaError, quoted
from rimba.runtime.values import is_missing
from rimba.training.interop.samples import BOOLEANS
from rimba.training.interop.slots import category_names


class Levels(NamedTuple):
    """Each array has an entry for an unseen category, one for each category, and one for a missing value."""

    categories: tuple[str, ...]
    values: Array
    """As the estimator takes them."""
    numbers: Floats
    """As its trees see them."""

    def decode(self, codes: Floats) -> Array:
        return self.values[np.nan_to_num(codes, nan=-1).astype(np.intp)]


class Route(NamedTuple):
    """A split as ours. Its right child is the one that an unseen category reaches."""

    members: Array
    is_swapped: bool
    missing_left: bool


def levels_of(estimator: Any, names: list[str], booleans: frozenset[str]) -> dict[int, Levels]:
    """By column: the booleans, and those that it was told are categorical."""
    truths = np.array([np.nan, 0, 1, np.nan])
    levels = {
        column: Levels(BOOLEANS, truths, truths) for column, name in enumerate(names) if name in booleans
    }
    if estimator.is_categorical_ is None:
        return levels
    columns = np.flatnonzero(estimator.is_categorical_).tolist()
    for column, seen in zip(columns, estimator._categorical_encoder.categories_, strict=True):
        known = [k for k, value in enumerate(seen) if not is_missing(value)]
        blanks = [k for k, value in enumerate(seen) if is_missing(value)]
        if len(blanks) > 1:
            raise RimbaError(
                f"{quoted(names[column])} was fitted with both {seen[blanks[0]]!r} and {seen[blanks[1]]!r}, "
                "which Rimba reads alike as missing; use one of them, and fit again"
            )
        blank = seen[blanks[0]] if blanks else np.nan
        values = np.array([np.nan, *seen[known], blank], np.float64 if seen.dtype.kind in "biuf" else object)
        # It reads an unseen category as NaN, and None or "" as a category.
        numbers = np.array([np.nan, *known, blanks[0] if blank == blank else np.nan])
        levels[column] = Levels(category_names(seen[known]), values, numbers)
    return levels


class Router:
    """Asks scikit-learn itself, with a tree of one split: it keeps some sets as bits and some as a hash."""

    def __init__(self, tree: Any, levels: dict[int, Levels]) -> None:
        self.columns = list(levels)
        self._levels, self._stump = levels, copy.copy(tree)
        state = tree.__getstate__()
        nodes = np.zeros(3, state["nodes"].dtype)
        nodes["left_child"] = nodes["right_child"] = -1
        self._state = state | {"node_count": 3, "nodes": nodes, "values": state["values"][[0, 0, 0]]}
        self._known: dict[tuple[Any, ...], Route] = {}

    def routes(self, tree: Any, splits: Array) -> list[Route]:
        nodes = tree.__getstate__()["nodes"][splits]
        nodes["left_child"], nodes["right_child"] = 1, 2
        fields = (nodes[name].tolist() for name in ("feature", "threshold", "missing_go_to_left"))
        keys = list(zip(*fields, map(bytes, nodes["left_cat_bitset"]), strict=True))
        for i, key in enumerate(keys):
            if key not in self._known:
                self._known[key] = self._route(nodes[i])
        return [self._known[key] for key in keys]

    def _route(self, node: Any) -> Route:
        self._state["nodes"][0] = node
        self._stump.__setstate__(self._state)
        numbers = self._levels[node["feature"]].numbers.astype(np.float32)[:, None]
        reached = self._stump.apply(np.broadcast_to(numbers, (len(numbers), self._stump.n_features)))
        apart = reached != reached[0]
        return Route(np.flatnonzero(apart[:-1]), reached[0] == 1, apart[-1])
