"""Turning a cut in a node's bins into a threshold or a set. Both return whether the low side goes left."""

from typing import Any

from rimba.runtime.arrays import Array
from rimba.runtime.compiler import S, U, inline_kernel
from rimba.runtime.forest import NUMBER, SET
from rimba.training.core.coding import (
    DENSE,
    LOOSE,
    MAX_CODE,
    Dataset,
    column_codes,
    value_at,
)
from rimba.training.core.gains import ABOVE_ALL
from rimba.training.core.lanes import N_LANES, append_places, highest, ints, least, load, where
from rimba.training.core.ordering import rank_codes
from rimba.training.core.search import Split
from rimba.training.core.workspace import Sapling, Scratch

_NO_ROW = (1 << 48) - 1


@inline_kernel
def record_threshold(
    data: Dataset, scratch: Scratch, tree: Sapling, samples: Array, number: int, split: Split
) -> bool:
    """Find the rows on either side of the cut. Their codes are in the cache, and their values are not."""
    node: Any = tree.nodes[U(number)]
    growth: Any = tree.growth[U(number)]
    bins, beside, n_beside = scratch.best_bins, scratch.indices[0], 0
    above, loose = _next_bin(bins, len(samples), split.cut), data.traits[U(split.column)] & LOOSE
    if data.traits[U(split.column)] & DENSE:  # a bin is one value, so any of its rows will do
        beside[0], beside[1], n_beside = _first_in(bins, split.cut), _first_in(bins, above), 2
    else:
        for i in range(0, len(samples), N_LANES):
            n_beside = append_places(
                beside, n_beside, (load(bins, i) == split.cut) | (load(bins, i) == above), i
            )
    codes, step = column_codes(data, len(samples), split.column)
    # A code above its row, so that one comparison carries both. A missing value's code wraps to the top.
    low, high, is_unsure = 0, _NO_ROW, False
    for k in range(n_beside):
        row, is_low = S(samples[U(beside[U(k)])].row), S(bins[U(beside[U(k)])] == split.cut)
        code = S(codes[U(row * step)])
        is_unsure |= ((code & loose) != 0) & ((code == low >> 32) | (code - 1 == high >> 32))
        low = max(low, (code << 32 | row) & -is_low)
        high = min(high, ((code - 1) & MAX_CODE) << 32 | row | (_NO_ROW & -is_low))
    growth.low_row, growth.high_row = low & 0xFFFF_FFFF, high & 0xFFFF_FFFF
    if split.missing and (low >> 32 == 0 or high >> 32 == MAX_CODE):
        _record_missing_or_not(node, growth)
        return split.missing > 0
    for k in range(n_beside if is_unsure else 0):
        row, is_low = S(samples[U(beside[U(k)])].row), S(bins[U(beside[U(k)])] == split.cut)
        if S(codes[U(row * step)]) == (low >> 32 if is_low else (high >> 32) + 1):
            value = value_at(data, row, split.column)
            if is_low and value > value_at(data, growth.low_row, split.column):
                growth.low_row = row
            elif not is_low and value < value_at(data, growth.high_row, split.column):
                growth.high_row = row
    node.kind = NUMBER
    node.missing_left = split.missing < 0 if split.missing else 2 * split.low_weight > growth.weight
    return True


@inline_kernel
def _next_bin(bins: Array, n_samples: int, cut: int) -> int:
    nearest = ints(2**31 - 1)
    for i in range(0, n_samples, N_LANES):
        some = load(bins, i)
        nearest = least(nearest, where(some > cut, some, nearest))
    return -S(highest(0 - nearest))


@inline_kernel
def _first_in(bins: Array, wanted: int) -> int:
    i = 0
    while bins[U(i)] != wanted:
        i += 1
    return i


@inline_kernel
def _record_missing_or_not(node: Any, growth: Any) -> None:
    """This split is `x <= inf`, for a category too, since a set can't be empty."""
    node.kind, node.missing_left, growth.low_row, growth.high_row = NUMBER, False, 0, 0


@inline_kernel
def record_set(
    data: Dataset, scratch: Scratch, tree: Sapling, samples: Array, number: int, split: Split
) -> bool:
    """The set holds the lighter side's categories."""
    node: Any = tree.nodes[U(number)]
    growth: Any = tree.growth[U(number)]
    low_is_lighter, seen, n_members = 2 * split.low_weight <= growth.weight, scratch.levels[:, 0], 0
    lighter, n_lighter = scratch.indices[0], 0
    first, last = (0, split.cut) if low_is_lighter else (split.cut + 1, ABOVE_ALL)
    for i in range(0, len(samples), N_LANES):
        some = load(scratch.best_bins, i)
        n_lighter = append_places(lighter, n_lighter, (some >= first) & (some <= last), i)
    codes, step = column_codes(data, len(samples), split.column)
    for k in range(n_lighter):
        code = U(codes[U(samples[U(lighter[U(k)])].row) * U(step)])
        scratch.present[U(n_members)] = code
        n_members += (seen[code] == 0) & (code > 0)
        seen[code] = 1
    node.kind, node.missing_left, seen[0] = SET, seen[0] > 0, 0
    if not n_members:
        _record_missing_or_not(node, growth)
        return not low_is_lighter
    places = scratch.indices[0]
    for k in range(n_members):
        scratch.values[U(k)], seen[U(scratch.present[U(k)])] = scratch.present[U(k)], 0
    rank_codes(scratch.values, n_members, scratch.indices)
    growth.first_member, growth.n_members = tree.progress[0].n_members, n_members
    for k in range(n_members):
        tree.members[U(growth.first_member + places[U(k)] - 1)] = scratch.present[U(k)]
    tree.progress[0].n_members += n_members
    return bool(low_is_lighter)
