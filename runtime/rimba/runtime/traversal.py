"""The compiled traversal, for training and for large files. Serving never imports it.

A block of rows goes through one tree at a time, so that the tree stays in the cache. Its rows go down in
lockstep, 128 at once, with no branch that the processor can't predict, so it overlaps their loads. Every
few steps, those that have reached a leaf make way. `steps` has the form of the nodes and the rows.
"""

from typing import Any

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Decision
from rimba.runtime.compiler import S, U, frozen, inline_kernel, kernel
from rimba.runtime.forest import SET, Forest, Scores, to_scores
from rimba.runtime.prefetch import LINE_BYTES, prefetch
from rimba.runtime.steps import steps_of
from rimba.runtime.threads import blocks, in_threads

_LANES = 128
_FETCHED_SLOTS = 160
_MIN_BLOCK_BYTES, _MAX_BLOCK_BYTES = 1 << 18, 16 << 20
ALL_ROWS = np.empty((0, 0), np.uint8)
_NO_LEAVES = np.empty((0, 0), np.uint32)


def score(forest: Forest, matrix: Array, decision: Decision, *, n_threads: int = 1) -> Scores:
    """The scores that the forest's graph gives for encoded rows."""
    sums = np.zeros((len(matrix), forest.values.shape[1]))
    add_trees(forest, matrix, range(forest.n_trees), sums, n_threads=n_threads)
    sums /= forest.n_trees
    sums += forest.offset
    return to_scores(sums, forest.n_classes, decision)


def leaves(forest: Forest, matrix: Array, *, n_threads: int = 1) -> Array:
    """The node that each encoded row reaches in each tree: [n_rows, n_trees]."""
    found = np.empty((len(matrix), forest.n_trees), np.uint32)
    _walk_blocks(forest, matrix, range(forest.n_trees), ALL_ROWS, None, None, found, 1.0, n_threads)
    return found


def add_trees(
    forest: Forest,
    matrix: Array,
    trees: range,
    sums: Floats,
    *,
    chosen: Array = ALL_ROWS,
    moments: Floats | None = None,
    unit: float = 1.0,
    n_threads: int = 1,
) -> None:
    """Add each tree's value, less `forest.offset`, to each row of `sums`.

    `chosen` limits each tree to some rows: [n_trees, n_rows / 8] of bits, lowest first. `moments`,
    [n_rows, 2], gathers the number of trees and the sum of the squares of their values over `unit`.
    """
    _walk_blocks(forest, matrix, trees, chosen, sums, moments, None, 1 / unit, n_threads)


def _walk_blocks(
    forest: Forest,
    matrix: Array,
    trees: range,
    chosen: Array,
    sums: Floats | None,
    moments: Floats | None,
    found: Array | None,
    scale: float,
    n_threads: int,
) -> None:
    if matrix.ndim != 2 or matrix.shape[1] != forest.n_columns:
        raise ValueError(f"expected rows of {forest.n_columns} columns, got shape {matrix.shape}")
    steps = steps_of(forest)
    # A block is worth two rows for each node of a tree, for the tree is read from memory once a block.
    row_bytes = 4 * (forest.n_columns + 1)
    size = max(
        _MIN_BLOCK_BYTES // row_bytes,
        min(2 * len(forest.nodes) // forest.n_trees, _MAX_BLOCK_BYTES // row_bytes),
    )
    n_rounds = max(
        1, -(-len(matrix) // (max(size, 1) * n_threads))
    )  # the same number of blocks for each thread
    size = max(_LANES, -(-len(matrix) // (n_rounds * n_threads)))
    arrays = (forest.nodes, forest.values, forest.members, forest.set_bounds, forest.bounds)
    nodes, values, members, set_bounds, bounds = map(frozen, arrays)
    absent = np.empty((0, 0))

    def walk(rows: slice) -> None:
        block = matrix[rows]
        keys, slot_mask = steps.keys(block)
        _walk(
            nodes,
            members,
            set_bounds,
            steps.steps,
            steps.goes_right,
            steps.slot_bits,
            slot_mask,
            keys.ravel(),
            keys.shape[1],
            frozen(absent if block.dtype == np.float32 else np.require(block, np.float64, ["C", "A"])),
            values,
            forest.offset,
            bounds,
            trees.start,
            trees.stop,
            rows.start,
            frozen(chosen),
            absent if sums is None else sums[rows],
            absent if moments is None else moments[rows],
            scale,
            _NO_LEAVES if found is None else found[rows],
            np.empty((5, _LANES), np.uint32),
            np.arange(len(block) + 1, dtype=np.uint32),
        )

    for _ in in_threads(walk, blocks(len(matrix), size), n_threads):
        pass


@inline_kernel
def _is_member(members: Array, start: int, stop: int, code: float) -> bool:
    size = stop - start
    while size > 1:
        half = size >> 1
        start += half * (members[U(start + half)] <= code)
        size -= half
    return bool(members[U(start)] == code)


@inline_kernel
def _goes_left(node: Any, members: Array, set_bounds: Array, x: float) -> bool:
    if x != x:
        return bool(node.missing_left != 0)
    if node.kind == SET:
        return _is_member(members, set_bounds[S(node.threshold)], set_bounds[S(node.threshold) + 1], x)
    return bool(x <= node.threshold)


@inline_kernel
def _bits(number: Any) -> Any:
    return U(np.float32(number).view(np.uint32))


@kernel
def _walk(
    nodes: Array,
    members: Array,
    set_bounds: Array,
    steps: Array,
    goes_right: Array,
    slot_bits: int,
    slot_mask: int,
    keys: Array,
    n_slots: int,
    doubles: Floats,
    values: Floats,
    offset: float,
    bounds: Array,
    first_tree: int,
    last_tree: int,
    first_row: int,
    chosen: Array,
    sums: Floats,
    moments: Floats,
    scale: float,
    found: Array,
    scratch: Array,
    selected: Array,
) -> None:
    """`keys` is flat. With no `doubles`, the rows were float32 and their keys are their values."""
    lanes, starts, at, reached, undecided = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    mask, set_shift, shift = U(slot_mask), U(slot_bits + 1), U(slot_bits + 2)
    set_bit = U(2 << slot_bits)
    n_rows, n_first_steps = len(selected) - 1, 4
    for tree in range(first_tree, last_tree):
        if len(chosen):
            n_rows = 0
            for row in range(len(selected) - 1):
                selected[U(n_rows)] = row
                place = U(first_row + row)
                n_rows += (S(chosen[U(tree), place >> U(3)]) >> S(place & U(7))) & 1
        root, end = bounds[tree], bounds[tree + 1]
        if 16 * n_rows > end - root:  # enough rows to visit most of the tree
            for line in range(root, end, LINE_BYTES // 8):
                prefetch(steps, line)
        for first in range(0, n_rows, _LANES):
            rows = selected[first : min(first + _LANES, n_rows)]
            n_active = U(len(rows))
            for i in range(n_active):
                lanes[i], starts[i], at[i] = i, rows[i] * n_slots, root
            # Meanwhile the next rows are fetched, a few at each step, unless they are wide and mostly unread.
            ahead = first + _LANES
            last_ahead = min(ahead + _LANES, n_rows) if n_slots <= _FETCHED_SLOTS else 0
            n_fetched = _LANES // n_first_steps + 1
            n_steps, is_first = n_first_steps, True
            while n_active:
                for _ in range(n_steps):
                    for coming in range(ahead, min(ahead + n_fetched, last_ahead)):
                        for line in range(0, n_slots, LINE_BYTES // 4):
                            prefetch(keys, S(selected[U(coming)]) * n_slots + line)
                    ahead += n_fetched
                    n_undecided = U(0)
                    # Two loops, so that a forest without sets doesn't pay for them.
                    if len(members):
                        for i in range(n_active):
                            step: Any = steps[at[i]]
                            x, key, link = keys[starts[i] + (step.link & mask)], step.key, U(step.link)
                            if (x < key) | (x > key):
                                # LLVM must not see that this is 0 or 1, or it multiplies by branching.
                                is_set = (link & set_bit) >> set_shift
                                bit = (_bits(x) + _bits(key)) * is_set
                                right = U(x > key) | (U(goes_right[bit >> U(3)]) >> (bit & U(7)))
                                at[i] += (link >> shift) + (right & U(1))
                            else:
                                undecided[n_undecided] = i
                                n_undecided += U(1)
                    else:
                        for i in range(n_active):
                            step = steps[at[i]]
                            x, key, link = keys[starts[i] + (step.link & mask)], step.key, U(step.link)
                            if (x < key) | (x > key):
                                at[i] += (link >> shift) + U(x > key)
                            else:
                                undecided[n_undecided] = i
                                n_undecided += U(1)
                    for j in range(n_undecided):
                        lane = undecided[j]
                        node: Any = nodes[at[lane]]
                        slot = U(starts[lane]) + node.column
                        exact = np.float64(keys[slot])
                        if len(doubles):
                            exact = doubles[rows[lanes[lane]], node.column]
                        elif keys[slot] != keys[slot + (mask & U(1 << slot_bits))]:
                            exact = np.float64(np.nan)
                        at[lane] = node.child + U(not _goes_left(node, members, set_bounds, exact))
                n_left = U(0)
                for i in range(n_active):
                    lane, start, here = lanes[i], starts[i], at[i]
                    reached[lane], lanes[n_left], starts[n_left], at[n_left] = here, lane, start, here
                    n_left += U(steps[here].link >> shift != 0)
                if is_first:  # aim to stop first when a third of the rows are done
                    n_first_steps = max(1, n_first_steps + (1 if 3 * S(n_left) > 2 * len(rows) else -1))
                n_active, n_steps, is_first = n_left, max(4, n_first_steps >> 2), False
            if len(found):
                for i in range(U(len(rows))):
                    found[rows[i], U(tree)] = reached[i]
            else:
                _add_leaves(steps, reached, rows, values, offset, sums, moments, scale)


@inline_kernel
def _add_leaves(
    steps: Array,
    reached: Array,
    rows: Array,
    values: Floats,
    offset: float,
    sums: Floats,
    moments: Floats,
    scale: float,
) -> None:
    width = U(values.shape[1])
    if width == 1:
        for i in range(U(len(rows))):
            sums[rows[i], 0] += values[_bits(steps[reached[i]].key), 0] - offset
    else:
        scale = 1.0
        for i in range(U(len(rows))):
            row, entry = rows[i], _bits(steps[reached[i]].key)
            for k in range(width):
                sums[row, k] += values[entry, k]
    for i in range(U(len(rows) if len(moments) else 0)):
        entry, squares = _bits(steps[reached[i]].key), 0.0
        for k in range(width):
            value = (values[entry, k] - offset) * scale
            squares += value * value
        moments[rows[i], 0] += 1
        moments[rows[i], 1] += squares
