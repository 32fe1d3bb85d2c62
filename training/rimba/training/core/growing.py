"""Growing one tree: visit each new node, find its split, and divide its samples."""

from typing import Any

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.compiler import S, U, inline_kernel, kernel
from rimba.runtime.forest import LEAF
from rimba.training.core.coding import (
    CATEGORICAL,
    MAX_CODE,
    Dataset,
)
from rimba.training.core.lanes import store
from rimba.training.core.recording import record_set, record_threshold
from rimba.training.core.search import find_split
from rimba.training.core.workspace import Rules, Sapling, Scratch, Summary

_Sums = tuple[float, int, float, float]
"""The fields of a `Summary` that come from its samples."""

_WORK_AT_ONCE = 30_000_000
"""Samples × features searched before the kernel returns, so that Ctrl-C is seen within a second."""
_STRIDE = 8
"""Samples of a long run that are weighed with one look at their class."""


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
        summary = _summarise_targets(data.targets, scratch.offsets, samples, growth)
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
        low_goes_left = record_set(data, scratch, tree, samples, number, split)
    else:
        low_goes_left = record_threshold(data, scratch, tree, samples, number, split)
    _divide(
        samples, tree.samples[U(1 - (growth.depth & 1))], scratch.best_bins, split.cut, low_goes_left, growth
    )
    return True


@inline_kernel
def _summarise_classes(data: Dataset, scratch: Scratch, samples: Array, growth: Any) -> _Sums:
    n_runs, i, total, weight, label = 0, 0, 0.0, 0.0, 0
    while i < len(samples):
        label, weight = S(samples[U(i)].label), 0.0
        while i + _STRIDE <= len(samples) and samples[U(i + _STRIDE - 1)].label == label:
            part = 0.0
            for k in range(_STRIDE):
                part += samples[U(i + k)].weight
            weight, i = weight + part, i + _STRIDE
        while i < len(samples) and samples[U(i)].label == label:
            weight += samples[U(i)].weight
            i += 1
        scratch.run_stops[U(n_runs)], scratch.run_weights[U(n_runs)] = i, weight
        n_runs, total = n_runs + 1, total + weight
    if data.n_classes > 2:
        growth.mean = label if n_runs == 1 else -1.0
    else:
        growth.mean = weight / total if label == data.n_classes - 1 else 0.0
    return (total, n_runs, 0.0, 1.0 if n_runs > 1 else 0.0)


@inline_kernel
def _summarise_targets(targets: Floats, offsets: Floats, samples: Array, growth: Any) -> _Sums:
    origin, total, moment, spread = targets[samples[0].row], 0.0, 0.0, 0.0
    for i in range(len(samples)):
        weight, offset = samples[U(i)].weight, targets[samples[U(i)].row] - origin
        total, moment, spread = total + weight, moment + weight * offset, max(spread, abs(offset))
        offsets[U(i)] = offset
    growth.mean = origin + moment / total
    return (total, 0, moment / total, max(spread, 1e-308) if spread else 0.0)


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
