"""A forest in the form that the traversal walks: 8 bytes a node, over rows of 32-bit keys.

    a step    `key`                    `link`, from its high bits to its low ones
    NUMBER    the threshold's key      distance to the left child | 0 | missing goes left | its column
    SET       its first bit            distance to the left child | 1 | 0 | the slot of its codes
    LEAF      its row of `values` + 1  0                          | 0 | 0 | the slot that holds 0

    a row's slots    each column's key | 0 | for each column with sets, its code

A row moves by the distance, and one further if it goes right. A leaf keeps it, since 0 is below its key.

A number's key is its float32's bits, arranged to sort as an unsigned integer. A missing one is above all
others. In a block that has one, each row also has a second copy of its columns in which it is below them,
and "missing goes left", read as the highest bit of a slot, points there.

A row's key is made odd: k stands for all numbers above the float32 k - 1, up to and with k + 1. So is a
threshold's, unless it is exactly one of those even float32s, as whole numbers and halves are. Unequal keys
then settle `x <= threshold`, and such a threshold never ties. At a tie the traversal asks the forest's own
node. That one way out also serves a distance too long for its field, and a code beyond its column's bits.
"""

import threading
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.compiler import S, U, frozen, inline_kernel, kernel
from rimba.runtime.forest import LEAF, SET, Forest

STEP = np.dtype([("key", "u4"), ("link", "u4")])
SET_BITS = 1 << 29
"""For all of a forest's sets. Codes are in order of frequency, so any that go without are the rare ones."""
UNLISTED = 0xFFFFFFFF
"""The key of a code that goes without."""

_MISSING = UNLISTED - 1
_LINK_BITS = 32


class Steps(NamedTuple):
    steps: Array
    """[n_nodes] of `STEP`."""
    goes_right: Array
    """uint64. A set has a bit for each code below its column's count, one for the rest and one for NaN."""
    slot_bits: int


class Codes(NamedTuple):
    """The columns that have sets."""

    columns: Array
    counts: Array
    rest: Array
    """The key of a code from the count on: `UNLISTED` if some set has such a member."""


def keys_of(singles: Array, doubles: Floats, steps: Steps, codes: Codes) -> tuple[Array, int]:
    """The keys of the rows in either array, and the mask that takes a slot from a link."""
    block = doubles if doubles.shape[1] else singles
    n_rows, n_columns = block.shape
    has_missing, second = bool(np.isnan(block.max(initial=0))), 1 << steps.slot_bits
    n_slots = second + n_columns if has_missing else n_columns + 1 + len(codes.columns)
    keys = np.empty((n_rows, n_slots), np.uint32)
    _write_keys(singles, doubles, codes, second * has_missing, keys)
    return keys, (second << has_missing) - 1


_made: WeakKeyDictionary[Forest, tuple[Steps, Codes]] = WeakKeyDictionary()
_making = threading.Lock()


def steps_of(forest: Forest) -> tuple[Steps, Codes]:
    """Made on first use, and kept for as long as the forest is."""
    with _making:
        if forest not in _made:
            _made[forest] = _make(forest)
        return _made[forest]


def _make(forest: Forest) -> tuple[Steps, Codes]:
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
    goes_right = np.full(8 + (first_bit + int((n_codes[columns] + 2).sum())) // 64 * 8, 255, np.uint8)
    goes_right[0] = 0  # what every other kind of step looks up
    farthest = (1 << (_LINK_BITS - slot_bits - 2)) - 1
    nodes, members, set_bounds = map(frozen, (nodes, forest.members, forest.set_bounds))
    _write_steps(
        nodes, members, set_bounds, slots, n_codes, slot_bits, farthest, first_bit, words, goes_right
    )
    rest = np.where(needed > n_codes, UNLISTED, n_codes)
    codes = Codes(set_columns, n_codes[set_columns], rest[set_columns])
    return Steps(words.view(STEP).ravel(), goes_right.view("<u8"), slot_bits), codes


@inline_kernel
def _key(number: Any, is_threshold: bool) -> Any:
    near = np.float32(number)
    bits = near.view(np.int32)
    key = np.uint32((bits ^ (bits >> 31 | 0x80000000)) - (bits >> 31))  # -0 gets the key of 0
    odd = np.uint32(key - np.uint32(number <= near)) | np.uint32(1)
    return np.uint32(key if is_threshold and number == near else odd)


@kernel
def _write_keys(singles: Array, doubles: Floats, codes: Codes, second: int, keys: Array) -> None:
    _write_rows(doubles, codes, second, keys)
    _write_rows(singles, codes, second, keys)


@inline_kernel
def _write_rows(numbers: Array, codes: Codes, second: int, keys: Array) -> None:
    n_columns = U(numbers.shape[1])
    for row in range(U(len(numbers))):
        for column in range(n_columns):
            x = numbers[row, column]
            keys[row, column] = _key(x, False) if x == x else np.uint32(_MISSING)
        keys[row, n_columns] = 0
        for i in range(U(len(codes.columns))):
            x, count = numbers[row, U(codes.columns[i])], codes.counts[i]
            code = S(x) if 0 <= x < count else codes.rest[i]
            keys[row, n_columns + U(1) + i] = code if x == x else count + 1
        for column in range(n_columns if second else U(0)):
            key = keys[row, column]
            keys[row, U(second) + column] = key if key != _MISSING else np.uint32(0)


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
        key = S(_key(node.threshold, True))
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
            key, distance, slot = 0, 1, len(slots)
        words[i, 0] = S(node.child) + 1 if is_leaf else key
        words[i, 1] = len(slots) if is_leaf else distance << (slot_bits + 2) | slot
