"""The compiled traversal, for training and for large files. Serving never imports it.

Rows go through one tree a level at a time. Each pass moves every unfinished row one step and packs
those that remain to the front, with no branch that depends on the data, so the processor overlaps the
cache misses of many rows.
"""

from typing import Any

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Decision
from rimba.runtime.compiler import S, U, frozen, inline_kernel, kernel
from rimba.runtime.forest import LEAF, SET, Forest, Scores, to_scores
from rimba.runtime.threads import blocks, in_threads

_BLOCK_BYTES = 1 << 19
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
    # A block shares the cache with one tree. Larger trees are worth more rows for each time they are read.
    tree_bytes = forest.nodes.nbytes // forest.n_trees
    size = max(256, min(max(_BLOCK_BYTES, 2 * tree_bytes), 64 << 20) // (8 * forest.n_columns))
    size = min(size, max(256, -(-len(matrix) // n_threads)))
    arrays = (forest.nodes, forest.values, forest.set_masks, forest.members, forest.set_bounds, forest.bounds)
    nodes, values, masks, members, set_bounds, bounds = map(frozen, arrays)
    absent = np.empty((0, 0))

    def walk(rows: slice) -> None:
        block = frozen(np.require(matrix[rows], np.float64, ["C", "A"]))
        _walk(
            nodes,
            values,
            masks,
            members,
            set_bounds,
            forest.offset,
            bounds,
            trees.start,
            trees.stop,
            block,
            rows.start,
            frozen(chosen),
            absent if sums is None else sums[rows],
            absent if moments is None else moments[rows],
            scale,
            _NO_LEAVES if found is None else found[rows],
            np.empty((4, len(block) + 1), np.uint32),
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
def _descend(
    nodes: Array,
    masks: Array,
    members: Array,
    set_bounds: Array,
    block: Floats,
    rows: Array,
    at: Array,
    n_active: int,
    reached: Array,
    has_sets: bool,
) -> None:
    """Take each of `rows` from its node in `at`, a split, to its leaf, which goes in `reached[row]`."""
    while n_active:
        n_left = 0
        for i in range(n_active):
            row = rows[U(i)]
            node: Any = nodes[at[U(i)]]
            x = block[row, node.column]
            goes_left = x <= node.threshold
            if has_sets:
                is_set = node.kind == SET
                small = is_set & (x >= 0) & (x < 64)
                number = U(S(node.threshold if is_set else 0.0))
                bit = (masks[number] >> U(S(x if small else 0.0))) & U(1)
                goes_left = (goes_left & (not is_set)) | (small & (bit != 0))
                if is_set & (x >= 64):
                    goes_left = _is_member(members, set_bounds[number], set_bounds[number + U(1)], x)
            goes_left |= (x != x) & (node.missing_left != 0)
            child = node.child + U(not goes_left)
            reached[row] = child
            rows[U(n_left)] = row
            at[U(n_left)] = child
            n_left += nodes[child].kind != LEAF
        n_active = n_left


@kernel
def _walk(
    nodes: Array,
    values: Floats,
    masks: Array,
    members: Array,
    set_bounds: Array,
    offset: float,
    bounds: Array,
    first_tree: int,
    last_tree: int,
    block: Floats,
    first_row: int,
    chosen: Array,
    sums: Floats,
    moments: Floats,
    scale: float,
    found: Array,
    scratch: Array,
) -> None:
    selected, rows, at, reached = scratch[0], scratch[1], scratch[2], scratch[3]
    for tree in range(first_tree, last_tree):
        n_rows: Any = 0
        for row in range(len(block)):
            selected[U(n_rows)] = row
            place = U(first_row + row)
            n_rows += (S(chosen[U(tree), place >> U(3)]) >> S(place & U(7))) & 1 if len(chosen) else 1
        root = bounds[tree]
        for i in range(n_rows):
            rows[U(i)] = selected[U(i)]
            at[U(i)] = root
            reached[selected[U(i)]] = root
        n_active = n_rows * (nodes[root].kind != LEAF)
        # Two calls, so that each is compiled with its flag fixed.
        if len(members):
            _descend(nodes, masks, members, set_bounds, block, rows, at, n_active, reached, True)
        else:
            _descend(nodes, masks, members, set_bounds, block, rows, at, n_active, reached, False)
        for i in range(n_rows):
            row = selected[U(i)]
            if len(found):
                found[row, U(tree)] = reached[row]
                continue
            entry = nodes[reached[row]].child
            squares = 0.0
            if values.shape[1] == 1:
                value = values[entry, 0] - offset
                sums[row, 0] += value
                squares = (value * scale) * (value * scale)
            else:
                for k in range(values.shape[1]):
                    sums[row, U(k)] += values[entry, U(k)]
                if len(moments):
                    for k in range(values.shape[1]):
                        squares += values[entry, U(k)] * values[entry, U(k)]
            if len(moments):
                moments[row, 0] += 1
                moments[row, 1] += squares
