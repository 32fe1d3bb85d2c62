"""A forest in the form that the traversal walks: 8 bytes a node, over rows of float32 keys.

    a step    `key`                       `link`, from its high bits to its low ones
    NUMBER    the threshold as a float32  distance to the left child | 0 | missing goes left | its column
    SET       its first bit, an integer   distance to the left child | 1 | 0 | the slot of its codes
    LEAF      its row of `values`, too    0                          | 0 | 0 | the slot that holds -1

    a row's slots    each column as a float32 | -1 | for each column with sets, its code as an integer

A row moves by the distance, and one further if it goes right. A leaf keeps it, since -1 is below any key.

A missing number is +inf. In a block that has one, each row also has a second copy of its columns, with
-inf, where "missing goes left" read as the highest bit of a slot points.

Rounding to float32 keeps order, so unequal keys settle `x <= threshold` exactly. Keys that are equal or
NaN settle nothing, and the traversal then asks the forest's own node. That one way out also serves a code
beyond its column's bits, and a distance too long for its field.
"""

import threading
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from rimba.runtime.arrays import Array
from rimba.runtime.compiler import S, U, frozen, kernel
from rimba.runtime.forest import LEAF, SET, Forest

STEP = np.dtype([("key", "f4"), ("link", "u4")])
SET_BITS = 1 << 29
"""For all of a forest's sets. Codes are in order of frequency, so any that go without are the rare ones."""

_LINK_BITS = 32
_NAN = 0x7FC00000


class Steps(NamedTuple):
    steps: Array
    """[n_nodes] of `STEP`."""
    goes_right: Array
    """A set has a bit for each code below its column's `n_codes`, one for the rest and one for missing."""
    slot_bits: int
    set_columns: Array
    n_codes: Array
    """For each of `set_columns`."""
    is_capped: Array
    """Whether its sets have members from `n_codes` on."""

    def keys(self, block: Array) -> tuple[Array, int]:
        """Encoded rows as the steps read them, and the mask that takes a slot from a link."""
        n_rows, n_columns = block.shape
        n_slots, second = n_columns + 1 + len(self.set_columns), 1 << self.slot_bits
        has_missing = bool(np.isnan(block.max(initial=0)))
        keys = np.empty((n_rows, second + n_columns if has_missing else n_slots), np.float32)
        numbers = keys[:, :n_columns]
        with np.errstate(over="ignore"):
            numbers[:] = block
        keys[:, n_columns] = -1
        if len(self.set_columns):
            x = keys[:, self.set_columns]
            rest = np.where(self.is_capped, _NAN, self.n_codes).astype(np.float32)
            codes = np.where((x >= 0) & (x < self.n_codes), x, np.where(x == x, rest, self.n_codes + 1))
            keys.view(np.uint32)[:, n_columns + 1 : n_slots] = codes
        if has_missing:
            np.fmax(numbers, -np.inf, out=keys[:, second:])
            np.fmin(numbers, np.inf, out=numbers)
        return keys, (second << has_missing) - 1


_made: WeakKeyDictionary[Forest, Steps] = WeakKeyDictionary()
_making = threading.Lock()


def steps_of(forest: Forest) -> Steps:
    """Made on first use, and kept for as long as the forest is."""
    with _making:
        if forest not in _made:
            _made[forest] = _make(forest)
        return _made[forest]


def _make(forest: Forest) -> Steps:
    nodes = forest.nodes
    columns = nodes["column"][nodes["kind"] == SET] if len(forest.members) else np.empty(0, np.uint16)
    needed = np.zeros(forest.n_columns, np.int64)
    np.maximum.at(needed, columns, forest.members[forest.set_bounds[1:] - 1].astype(np.int64) + 1)
    n_codes = np.minimum(needed, min(SET_BITS // max(len(columns), 1), 1 << 23))  # exact as a float32
    set_columns = np.flatnonzero(needed)
    slots = forest.n_columns + np.cumsum(needed > 0)
    slot_bits = int(slots[-1]).bit_length()
    words = np.empty((len(nodes), 2), np.uint32)
    first_bit = int(n_codes.max()) + 8  # above any code, so that no row goes right by a set's key
    goes_right = np.full(1 + (first_bit + int((n_codes[columns] + 2).sum())) // 8, 255, np.uint8)
    goes_right[0] = 0  # what every other kind of step looks up
    farthest = (1 << (_LINK_BITS - slot_bits - 2)) - 1
    nodes, members, set_bounds = map(frozen, (nodes, forest.members, forest.set_bounds))
    _write_steps(
        nodes, members, set_bounds, slots, n_codes, slot_bits, farthest, first_bit, words, goes_right
    )
    capped = (needed > n_codes)[set_columns]
    return Steps(
        words.view(STEP)[:, 0],
        goes_right,
        slot_bits,
        set_columns,
        n_codes[set_columns].astype(np.float32),
        capped,
    )


@kernel
def _write_steps(
    nodes: Array,
    members: Array,
    set_bounds: Array,
    slots: Array,
    n_codes: Array,
    slot_bits: int,
    farthest: int,
    first_bit: int,
    words: Array,
    goes_right: Array,
) -> None:
    for i in range(len(nodes)):
        node: Any = nodes[i]
        distance, slot = S(node.child) - i, S(node.column) | S(node.missing_left != 0) << slot_bits
        key = S(np.float32(node.threshold).view(np.uint32))
        if node.kind == SET:
            key, slot, n_bits = first_bit, slots[node.column] | 2 << slot_bits, n_codes[node.column]
            start, stop = set_bounds[S(node.threshold)], set_bounds[S(node.threshold) + 1]
            for at in range(start, stop + S(node.missing_left != 0)):
                if at == stop or members[at] < n_bits:
                    bit = first_bit + (n_bits + 1 if at == stop else members[at])
                    goes_right[U(bit >> 3)] &= ~(1 << (bit & 7))
            first_bit += n_bits + 2
        is_leaf = node.kind == LEAF
        if (distance > farthest) & (not is_leaf):
            key, distance, slot = _NAN, 1, 0
        words[i, 0] = S(node.child) if is_leaf else key
        words[i, 1] = len(slots) if is_leaf else distance << (slot_bits + 2) | slot
