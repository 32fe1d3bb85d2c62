"""Growing one tree: visit each new node, find its split, and divide its samples."""

from typing import Any

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.compiler import S, U, inline_kernel, kernel
from rimba.runtime.forest import LEAF, NUMBER, SET
from rimba.training.core.coding import (
    CATEGORICAL,
    DENSE,
    LOOSE,
    MAX_CODE,
    Dataset,
    column_codes,
    prefetch_value,
    value_at,
)
from rimba.training.core.gains import ABOVE_ALL
from rimba.training.core.lanes import N_LANES, append_places, ints, least, load, pick, store, where
from rimba.training.core.ordering import sort_by
from rimba.training.core.search import Split, find_split
from rimba.training.core.workspace import Rules, Sapling, Scratch, Summary, weight_of

_Sums = tuple[float, int, float, float, float]
"""The fields of a `Summary` that come from its samples."""

_AHEAD = 32
_NO_ROW = (1 << 48) - 1
_WORK_AT_ONCE = 30_000_000
"""Samples × features searched before the kernel returns, so that Ctrl-C is seen within a second."""


@kernel
def grow(data: Dataset, rules: Rules, scratch: Scratch, tree: Sapling) -> bool:
    """Go on growing, and return whether the tree is done. It also pauses when `members` is nearly full."""
    progress: Any = tree.progress[0]
    work = 0
    while work < _WORK_AT_ONCE and progress.n_members + MAX_CODE < len(tree.members):
        if progress.n_visited < progress.n_nodes:
            growth = tree.growth[U(progress.n_visited)]
            work += (growth.stop - growth.start) * (rules.max_features + 8) * (4 if rules.exact else 1)
            if _visit(data, rules, scratch, tree, progress.n_visited):
                _push(tree, progress.n_visited, rules.best_first)
            progress.n_visited += 1
            progress.n_bytes += rules.mixed_leaf_bytes * (growth.mean < 0)
        elif _may_split(rules, tree):
            parent = _pop(tree, rules.best_first)
            growth = tree.growth[U(parent)]
            progress.n_bytes += _bytes_of(rules, growth) - rules.mixed_leaf_bytes
            left, right = tree.growth[U(progress.n_nodes)], tree.growth[U(progress.n_nodes + 1)]
            left.start, left.stop, left.depth = growth.start, growth.middle, growth.depth + 1
            right.start, right.stop, right.depth = growth.middle, growth.stop, growth.depth + 1
            tree.nodes[U(parent)].child = progress.n_nodes
            progress.n_nodes += 2
        else:
            for i in range(progress.n_waiting):
                tree.nodes[U(tree.waiting[i])].kind = LEAF
            return True
    return False


@inline_kernel
def _bytes_of(rules: Rules, growth: Any) -> float:
    return float(rules.split_bytes + (8 * (growth.n_members + 2) if growth.n_members else 0))


@inline_kernel
def _may_split(rules: Rules, tree: Sapling) -> bool:
    progress: Any = tree.progress[0]
    if not progress.n_waiting or progress.n_nodes == 2 * rules.max_leaf_nodes - 1:
        return False
    growth = tree.growth[U(tree.waiting[U(0 if rules.best_first else progress.n_waiting - 1)])]
    return bool(progress.n_bytes + _bytes_of(rules, growth) + rules.mixed_leaf_bytes <= rules.max_bytes)


@inline_kernel
def _visit(data: Dataset, rules: Rules, scratch: Scratch, tree: Sapling, number: int) -> bool:
    """Describe a node. If it can be split, also record the split and divide its samples."""
    growth: Any = tree.growth[U(number)]
    samples = tree.samples[U(growth.depth & 1)][U(growth.start) : U(growth.stop)]
    if data.n_classes:
        summary = _summarise_classes(data, scratch, samples, growth)
    else:
        summary = _summarise_targets(data.weights, samples, growth)
    growth.weight, growth.n_members = summary[0], 0
    node = Summary(*summary, rules.min_weight_fraction_leaf * tree.growth[0].weight)
    tree.nodes[U(number)].kind = LEAF
    too_few = len(samples) < max(rules.min_samples_split, 2 * rules.min_samples_leaf)
    if too_few | (node.spread == 0) | (growth.depth >= rules.max_depth):
        return False
    split = find_split(data, rules, scratch, samples, node)
    growth.gain = split.gain * (node.spread / data.unit) * (node.spread / data.unit)
    # The last factor forgives rounding, so that a gain equal to the limit passes.
    if split.gain < 0 or growth.gain < rules.min_impurity_decrease * tree.growth[0].weight * (1 - 1e-12):
        return False
    tree.nodes[U(number)].column = split.column
    store(scratch.best_bins, len(samples), -1)  # so that they can be read eight at a time
    if data.traits[U(split.column)] & CATEGORICAL:
        low_goes_left = _record_set(data, scratch, tree, samples, number, split)
    else:
        low_goes_left = _record_threshold(data, scratch, tree, samples, number, split)
    _divide(
        samples, tree.samples[U(1 - (growth.depth & 1))], scratch.best_bins, split.cut, low_goes_left, growth
    )
    return True


@inline_kernel
def _summarise_classes(data: Dataset, scratch: Scratch, samples: Array, growth: Any) -> _Sums:
    n_runs, i, total, weight, label = 0, 0, 0.0, 0.0, 0.0
    while i < len(samples):
        label, weight = samples[U(i)].target, 0.0
        while i < len(samples) and samples[U(i)].target == label:
            weight += weight_of(data.weights, samples[U(i)])
            i += 1
        scratch.run_stops[U(n_runs)], scratch.run_weights[U(n_runs)] = i, weight
        n_runs, total = n_runs + 1, total + weight
    if data.n_classes > 2:
        growth.mean = label if n_runs == 1 else -1.0
    else:
        growth.mean = weight / total if label == data.n_classes - 1 else 0.0
    return (total, n_runs, 0.0, 0.0, 1.0 if n_runs > 1 else 0.0)


@inline_kernel
def _summarise_targets(weights: Floats, samples: Array, growth: Any) -> _Sums:
    origin, total, offsets, spread = samples[0].target, 0.0, 0.0, 0.0
    for i in range(len(samples)):
        weight, offset = weight_of(weights, samples[U(i)]), samples[U(i)].target - origin
        total, offsets, spread = total + weight, offsets + weight * offset, max(spread, abs(offset))
    growth.mean = origin + offsets / total
    return (total, 0, origin, offsets / total, max(spread, 1e-308) if spread else 0.0)


@inline_kernel
def _record_threshold(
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
    found = pick(nearest, 0)
    for lane in range(1, N_LANES):
        found = min(found, pick(nearest, lane))
    return S(found)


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
def _record_set(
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
    order = scratch.indices[0]
    for k in range(n_members):
        scratch.values[U(k)], order[U(k)], seen[U(scratch.present[U(k)])] = scratch.present[U(k)], k, 0
    sort_by(scratch.values, order, 0, n_members)
    growth.first_member, growth.n_members = tree.progress[0].n_members, n_members
    for k in range(n_members):
        tree.members[U(growth.first_member + k)] = scratch.present[U(order[U(k)])]
    tree.progress[0].n_members += n_members
    return bool(low_is_lighter)


@inline_kernel
def _divide(samples: Array, out: Array, bins: Array, cut: int, low_goes_left: bool, growth: Any) -> None:
    """Copy the samples to their sides in order, which keeps the classes' runs, with no branch on a side."""
    n_low = 0
    for i in range(len(samples)):
        n_low += bins[U(i)] <= cut
    growth.middle = growth.start + (n_low if low_goes_left else len(samples) - n_low)
    low, high = (growth.start, growth.middle) if low_goes_left else (growth.middle, growth.start)
    low, high = S(low), S(high)
    for i in range(len(samples)):
        is_low = S(bins[U(i)] <= cut)
        out[U(high ^ ((low ^ high) & -is_low))] = samples[U(i)]
        low, high = low + is_low, high + 1 - is_low


@inline_kernel
def _push(tree: Sapling, number: int, by_gain: bool) -> None:
    place, waiting = tree.progress[0].n_waiting, tree.waiting
    tree.progress[0].n_waiting += 1
    while by_gain and place and tree.growth[waiting[(place - 1) >> 1]].gain < tree.growth[number].gain:
        waiting[place] = waiting[(place - 1) >> 1]
        place = (place - 1) >> 1
    waiting[U(place)] = number


@inline_kernel
def _pop(tree: Sapling, by_gain: bool) -> int:
    tree.progress[0].n_waiting -= 1
    size, waiting, growth = tree.progress[0].n_waiting, tree.waiting, tree.growth
    last = S(waiting[U(size)])
    if not by_gain:
        return last
    best, place = S(waiting[0]), 0
    while 2 * place + 1 < size:
        left, right = 2 * place + 1, min(2 * place + 2, size - 1)
        child = right if growth[waiting[right]].gain > growth[waiting[left]].gain else left
        if growth[waiting[child]].gain <= growth[last].gain:
            break
        waiting[place], place = waiting[child], child
    waiting[place] = last
    return best


@kernel
def count_values(tree: Sapling, n_classes: int, row_of_class: Array) -> int:
    """Give each leaf its row of values in `child`, and return how many there are. Pure leaves share rows."""
    n_values = 0
    for number in range(tree.progress[0].n_nodes):
        node: Any = tree.nodes[number]
        mean = tree.growth[number].mean
        if node.kind == LEAF:
            node.child = n_values
            if n_classes and (mean >= 0 if n_classes > 2 else (mean == 0) | (mean == 1)):
                if row_of_class[S(mean)] < 0:
                    row_of_class[S(mean)] = n_values
                node.child = row_of_class[S(mean)]
            n_values += node.child == n_values
    return n_values


@kernel
def harvest(
    data: Dataset, tree: Sapling, values: Floats, gains: Floats, members: Array, set_bounds: Array
) -> int:
    """Bring the nodes to a forest's form and fill the other arrays, which are zeros. Count the sets."""
    n_sets = 0
    for number in range(tree.progress[0].n_nodes):
        node: Any = tree.nodes[number]
        growth: Any = tree.growth[number]
        if number + _AHEAD < tree.progress[0].n_nodes and tree.nodes[number + _AHEAD].kind == NUMBER:
            later, column = tree.growth[number + _AHEAD], tree.nodes[number + _AHEAD].column
            prefetch_value(data, later.low_row, column)
            prefetch_value(data, later.high_row, column)
        if node.kind != LEAF:
            gains[number] = growth.gain
        else:
            node.threshold, node.column, node.missing_left = growth.weight, 0, 0
            if data.n_classes <= 2:
                values[node.child, 0] = growth.mean
            elif growth.mean >= 0:
                values[node.child, S(growth.mean)] = 1
            else:
                for sample in tree.samples[growth.depth & 1][growth.start : growth.stop]:
                    values[node.child, S(sample.target)] += weight_of(data.weights, sample)
                for label in range(data.n_classes):
                    values[node.child, label] /= growth.weight
        if node.kind == NUMBER:
            low, high = (
                value_at(data, growth.low_row, node.column),
                value_at(data, growth.high_row, node.column),
            )
            middle = low / 2 + high / 2
            middle = middle if (low <= middle) & (middle < high) else low
            node.threshold = middle if growth.low_row != growth.high_row else np.inf
        if node.kind == SET:
            for k in range(growth.n_members):
                members[set_bounds[n_sets] + k] = tree.members[growth.first_member + k]
            node.threshold, set_bounds[n_sets + 1] = n_sets, set_bounds[n_sets] + growth.n_members
            n_sets += 1
    return n_sets
