"""The compiled traversal, for training and for large files. Serving never imports it.

A block of rows goes through one tree at a time, so that the tree stays in the cache. It takes 256 rows in
hand, and they go down in lockstep, eight at once in registers, with no branch that the processor can't
predict, so it overlaps their loads. Every few steps, those that have reached a leaf make way. `steps` has
the form of the nodes and the rows.
"""

from typing import Any, NamedTuple

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Decision
from rimba.runtime.compiler import S, U, frozen, inline_kernel, kernel
from rimba.runtime.forest import LEAF, SET, Forest, Scores, to_scores
from rimba.runtime.intrinsics import LINE_BYTES, N_REGISTERS, prefetch, registers
from rimba.runtime.steps import UNLISTED, Steps, keys_of, steps_of
from rimba.runtime.threads import blocks, in_threads

ALL_ROWS = np.empty((0, 0), np.uint8)

_LANES = 256
_FETCHED_SLOTS, _ROWS_AHEAD = 160, 32
_WALKS_FOR_THREADS = 30_000
"""Rows times trees, below which starting a thread costs more than it saves."""
_ROWS_PER_NODE = 2
_MIN_BLOCK_BYTES, _MAX_BLOCK_BYTES = 1 << 18, 16 << 20
_ABSENT = np.empty((0, 0))


class _Trees(NamedTuple):
    """A `Forest` as a kernel can take it."""

    nodes: Array
    bounds: Array
    values: Floats
    members: Array
    set_bounds: Array
    offset: float


class _Rows(NamedTuple):
    keys: Array
    """[n_rows × n_slots]."""
    n_slots: int
    slot_mask: int
    singles: Array
    doubles: Floats
    """One of these two has the rows' own values, and the other is empty."""
    first: int
    """The block's place among all rows."""


class _Results(NamedTuple):
    """Those that aren't wanted are empty."""

    sums: Floats = _ABSENT
    moments: Floats = _ABSENT
    scale: float = 1.0
    leaves: Array = np.empty((0, 0), np.uint32)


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
    _walk_blocks(forest, matrix, range(forest.n_trees), ALL_ROWS, _Results(leaves=found), n_threads)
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
    results = _Results(sums, _ABSENT if moments is None else moments, 1 / unit)
    _walk_blocks(forest, matrix, trees, chosen, results, n_threads)


def _block_rows(forest: Forest) -> int:
    """How many rows to walk at once. A tree is read from memory once a block, so larger trees want more."""
    row_bytes = 4 * (forest.n_columns + 1)
    wanted = _ROWS_PER_NODE * len(forest.nodes) // forest.n_trees
    return max(_LANES, _MIN_BLOCK_BYTES // row_bytes, min(wanted, _MAX_BLOCK_BYTES // row_bytes))


def _walk_blocks(
    forest: Forest, matrix: Array, numbers: range, chosen: Array, results: _Results, n_threads: int
) -> None:
    if matrix.ndim != 2 or matrix.shape[1] != forest.n_columns:
        raise ValueError(f"expected rows of {forest.n_columns} columns, got shape {matrix.shape}")
    steps, codes = steps_of(forest)
    arrays = (forest.nodes, forest.bounds, forest.values, forest.members, forest.set_bounds)
    trees = _Trees._make((*map(frozen, arrays), forest.offset))
    depth = (len(forest.nodes) // forest.n_trees // 2).bit_length() or 1  # of a balanced tree
    if len(matrix) * len(numbers) < _WALKS_FOR_THREADS:
        n_threads = 1
    # The same number of blocks for each thread.
    n_blocks = n_threads * max(1, -(-len(matrix) // (_block_rows(forest) * n_threads)))

    def walk(span: slice) -> None:
        is_single = matrix.dtype == np.float32
        block = np.require(matrix[span], np.float32 if is_single else np.float64, ["C", "A"])
        singles, doubles = map(frozen, (block, _ABSENT) if is_single else (_ABSENT.astype(np.float32), block))
        keys, slot_mask = keys_of(singles, doubles, steps, codes)
        rows = _Rows(keys.ravel(), keys.shape[1], slot_mask, singles, doubles, span.start)
        part = _Results(results.sums[span], results.moments[span], results.scale, results.leaves[span])
        scratch, selected = np.zeros((4, _LANES), np.uint32), np.arange(len(block) + 1, dtype=np.uint32)
        _walk(trees, numbers.start, numbers.stop, steps, rows, frozen(chosen), part, scratch, selected, depth)

    for _ in in_threads(walk, blocks(len(matrix), max(_LANES, -(-len(matrix) // n_blocks))), n_threads):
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
def _exact_step(trees: _Trees, rows: _Rows, row: int, at: int) -> int:
    """One step by the forest's own node and the row's own value."""
    node: Any = trees.nodes[at]
    if node.kind == LEAF:
        return S(at)
    x = rows.doubles[row, node.column] if len(rows.doubles) else rows.singles[row, node.column]
    goes_left = x <= node.threshold
    if x != x:
        goes_left = node.missing_left != 0
    elif node.kind == SET:
        number = S(node.threshold)
        goes_left = _is_member(trees.members, trees.set_bounds[number], trees.set_bounds[number + 1], x)
    return S(node.child) + S(not goes_left)


@kernel
def _walk(
    trees: _Trees,
    first_tree: int,
    last_tree: int,
    steps: Steps,
    rows: _Rows,
    chosen: Array,
    results: _Results,
    scratch: Array,
    selected: Array,
    n_first_steps: int,
) -> None:
    """An active lane has a row's place among those at hand, the start of its keys, and its node.

    `n_first_steps` is a guess at how many steps take half of the rows to a leaf.
    """
    places, starts, at, reached = scratch[0], scratch[1], scratch[2], scratch[3]
    n_rows, n_slots = len(selected) - 1, rows.n_slots
    for tree in range(first_tree, last_tree):
        if len(chosen):
            n_rows = 0
            for row in range(len(selected) - 1):
                selected[U(n_rows)] = row
                place = U(rows.first + row)
                n_rows += (S(chosen[U(tree), place >> U(3)]) >> S(place & U(7))) & 1
        root, end = trees.bounds[tree], trees.bounds[tree + 1]
        if 16 * n_rows > end - root:  # enough rows to visit most of the tree
            for line in range(root, end, LINE_BYTES // 8):
                prefetch(steps.steps, line)
        for first in range(0, n_rows, _LANES):
            at_hand = selected[first : min(first + _LANES, n_rows)]
            n_active, n_steps, is_first = U(len(at_hand)), n_first_steps, True
            for i in range(n_active):
                places[i], starts[i], at[i] = i, at_hand[i] * n_slots, root
            while n_active:
                for group in range(0, S(n_active), N_REGISTERS):
                    if is_first and n_slots <= _FETCHED_SLOTS:  # wider rows are mostly unread
                        ahead = first + group + _ROWS_AHEAD
                        for coming in range(ahead, min(ahead + N_REGISTERS, n_rows)):
                            for line in range(0, n_slots, LINE_BYTES // 4):
                                prefetch(rows.keys, S(selected[U(coming)]) * n_slots + line)
                    # Compiled twice, so that a forest without sets doesn't pay for them.
                    if len(trees.members):
                        is_settled = _descend(steps, rows, starts, at, U(group), n_steps, True)
                    else:
                        is_settled = _descend(steps, rows, starts, at, U(group), n_steps, False)
                    for lane in range(group, group if is_settled else min(group + N_REGISTERS, S(n_active))):
                        at[lane] = _exact_step(trees, rows, at_hand[places[lane]], at[lane])
                n_left = U(0)
                for i in range(n_active):
                    place, start, here = places[i], starts[i], at[i]
                    reached[place], places[n_left], starts[n_left], at[n_left] = here, place, start, here
                    n_left += U(U(steps.steps[here].link) >> U(steps.slot_bits + 2) != 0)
                if is_first:  # aim to stop first when half of the rows are done
                    n_first_steps = max(1, n_first_steps + (1 if 2 * S(n_left) > len(at_hand) else -1))
                n_active, n_steps, is_first = n_left, max(3, n_first_steps >> 3), False
            if len(results.leaves):
                for i in range(U(len(at_hand))):
                    results.leaves[at_hand[i], U(tree)] = reached[i]
            else:
                _add_leaves(trees, steps.steps, reached, at_hand, results)


@inline_kernel
def _descend(
    steps: Steps, rows: _Rows, starts: Array, at: Array, group: Any, n_steps: int, has_sets: bool
) -> bool:
    """Take a group of lanes `n_steps` down, and say so, unless they stop early at a tie.

    Lanes beyond the active ones hold an earlier row and node, which are harmless to walk.
    """
    mask, set_bit, set_shift = U(rows.slot_mask), U(2 << steps.slot_bits), U(steps.slot_bits + 1)
    here, start, is_settled = registers(), registers(), True
    for j in range(N_REGISTERS):
        here[j], start[j] = at[group + U(j)], starts[group + U(j)]
    for _ in range(n_steps):
        for j in range(N_REGISTERS):
            step: Any = steps.steps[here[j]]
            link, key = U(step.link), step.key
            x = rows.keys[np.uint32(start[j] + (link & mask))]
            if (key == x) | (has_sets and x == UNLISTED):
                is_settled = False
                break
            right = U(key < x)
            if has_sets:  # LLVM must not see that this multiplies by 0 or 1, or it does so by branching
                bit = (U(x) + U(key)) * ((link & set_bit) >> set_shift)
                right |= (steps.goes_right[bit >> U(6)] >> (bit & U(63))) & U(1)
            here[j] += (link >> (set_shift + U(1))) + right
        if not is_settled:
            break
    for j in range(N_REGISTERS):
        at[group + U(j)] = here[j]
    return is_settled


@inline_kernel
def _add_leaves(trees: _Trees, steps: Array, reached: Array, rows: Array, results: _Results) -> None:
    values, offset, sums, moments = trees.values, trees.offset, results.sums, results.moments
    width, scale = U(values.shape[1]), results.scale
    if width == 1:
        for i in range(U(len(rows))):
            sums[rows[i], 0] += values[U(steps[reached[i]].key) - U(1), 0] - offset
    else:
        scale = 1.0
        for i in range(U(len(rows))):
            row, entry = rows[i], U(steps[reached[i]].key) - U(1)
            for k in range(width):
                sums[row, k] += values[entry, k]
    for i in range(U(len(rows) if len(moments) else 0)):
        entry, squares = U(steps[reached[i]].key) - U(1), 0.0
        for k in range(width):
            value = (values[entry, k] - offset) * scale
            squares += value * value
        moments[rows[i], 0] += 1
        moments[rows[i], 1] += squares
