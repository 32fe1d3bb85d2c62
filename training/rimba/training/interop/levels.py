"""The categorical columns of a scikit-learn tree, and where its splits send each value."""

import copy
from typing import Any, NamedTuple

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.errors import RimbaError, quoted
from rimba.runtime.values import is_missing
from rimba.training.interop.slots import Slot, category_names


class Route(NamedTuple):
    """A split as ours. Its right child is the one that an unseen category reaches."""

    members: Array
    is_swapped: bool
    missing_left: bool


def read_columns(
    estimator: Any, names: list[str], booleans: frozenset[str]
) -> tuple[list[Slot], dict[int, Floats]]:
    """A slot for each column. By column, also the number that the trees see for each of a slot's `values`."""
    slots = [Slot(name, name, np.dtype(np.float64)) for name in names]
    slots = [slot.as_boolean() if slot.name in booleans else slot for slot in slots]
    levels = {column: slot.table for column, slot in enumerate(slots) if slot.values}
    if estimator.is_categorical_ is None:
        return slots, levels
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
        dtype = np.dtype(np.float64 if seen.dtype.kind in "biuf" else object)
        values = (np.nan, *seen[known], blank)
        slots[column] = Slot(names[column], names[column], dtype, values, category_names(seen[known]))
        # It reads an unseen category as NaN, and None or "" as a category.
        levels[column] = np.array([np.nan, *known, blanks[0] if blank == blank else np.nan])
    return slots, levels


class Router:
    """Asks scikit-learn itself, with a tree of one split: it keeps some sets as bits and some as a hash."""

    def __init__(self, tree: Any, levels: dict[int, Floats]) -> None:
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
        numbers = self._levels[node["feature"]].astype(np.float32)[:, None]
        reached = self._stump.apply(np.broadcast_to(numbers, (len(numbers), self._stump.n_features)))
        apart = reached != reached[0]
        return Route(np.flatnonzero(apart[:-1]), reached[0] == 1, apart[-1])
