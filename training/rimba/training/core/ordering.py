"""Keys for the lanes whose codes won't do: categories, and numbers that need their exact order.

Each function replaces one lane of `scratch.bins` with keys from 1 up, and returns the highest.
"""

from typing import Any

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.compiler import S, U, inline_kernel, inner_kernel
from rimba.training.core.coding import LOOSE, MAX_CODE, MAX_DENSE, Dataset, value_at
from rimba.training.core.lanes import N_LANES, ints, load, store, where
from rimba.training.core.sampling import below
from rimba.training.core.workspace import Rules, Scratch, Summary, centred

_WEIGHT, _SUM = 0, 1
_FREE_LEVELS = 3
"""A choice among this many categories flatters its gain no more than a choice of threshold does."""
_MANY_LEVELS = 16
"""Those beyond this many must also clear about two standard deviations of what noise gives them."""
_CROWDED = 4
"""With more samples than this for each code and class, it pays to tally first and then visit every code."""


@inner_kernel
def _sort_by(values: Any, order: Array, start: int, stop: int) -> None:
    """Sort `order[start:stop]` by their entries of `values`: Shell's method, which is quick on few."""
    gap = 1
    while 9 * gap < stop - start:
        gap = 3 * gap + 1
    while gap:
        for i in range(start + gap, stop):
            moving, place = order[U(i)], i
            while place >= start + gap and values[U(order[U(place - gap)])] > values[U(moving)]:
                order[U(place)] = order[U(place - gap)]
                place -= gap
            order[U(place)] = moving
        gap //= 3


@inner_kernel
def _rank(values: Floats, n_values: int, indices: Array) -> int:
    """Replace `indices[0]` with each value's rank among the distinct ones, from 1; return the highest.

    It comes in holding a bucket for each value, from 0 to `n_values` and in the values' order.
    """
    buckets, ends, order = indices[0], indices[1], indices[2]
    for bucket in range(n_values + 2):
        ends[U(bucket)] = 0
    for i in range(n_values):
        ends[U(buckets[U(i)] + 1)] += 1
    for bucket in range(n_values):
        ends[U(bucket + 1)] += ends[U(bucket)]
    for i in range(n_values):
        bucket = U(buckets[U(i)])
        order[U(ends[bucket])] = i
        ends[bucket] += 1
    start = 0
    for bucket in range(n_values + 1):
        stop = S(ends[U(bucket)])
        if stop - start > 1:
            _sort_by(values, order, start, stop)
        start = stop
    rank, last = 0, np.nan
    for i in range(n_values):
        value = values[U(order[U(i)])]
        rank += value != last
        buckets[U(order[U(i)])], last = rank, value
    return rank


@inline_kernel
def _rank_few(values: Floats, n_values: int, ranks: Array) -> int:
    """Rank each value by how many are below it, from 1, with no branch; return the highest."""
    for start in range(0, n_values, N_LANES):
        some, counts = load(values, start), ints(1)
        for k in range(n_values):
            counts = where(some > values[U(k)], counts + 1, counts)
        store(ranks, start, counts)
    highest = 0
    for k in range(n_values):
        highest = max(highest, S(ranks[U(k)]))
    return highest


@inline_kernel
def rank_codes(codes: Floats, n_codes: int, indices: Array) -> None:
    """Fill `indices[0]` with the ranks of some distinct codes, from 1."""
    if n_codes <= MAX_DENSE:
        _rank_few(codes, n_codes, indices[0])
        return
    for k in range(n_codes):
        indices[0, U(k)] = S(codes[U(k)]) * n_codes // MAX_CODE
    _rank(codes, n_codes, indices)


@inline_kernel
def order_numbers(data: Dataset, scratch: Scratch, samples: Array, column: int, lane: int) -> int:
    """Rank a lane's values. A missing one keeps key 0."""
    keys, values, ranks = scratch.bins[lane:], scratch.values, scratch.indices[0]
    low, loose = scratch.lows[lane], data.traits[U(column)] & LOOSE
    n_values = 0
    for i in range(len(samples)):
        n_values += keys[U(i * N_LANES)] > 0
    scale = n_values / (scratch.highs[lane] - low + 1)
    n_values = 0
    for i in range(len(samples)):
        code = keys[U(i * N_LANES)]
        if code:
            values[U(n_values)] = value_at(data, samples[U(i)].row, column) if loose else code
            ranks[U(n_values)] = S((code - low) * scale)
            n_values += 1
    highest = _rank(values, n_values, scratch.indices)
    n_values = 0
    for i in range(len(samples)):
        if keys[U(i * N_LANES)]:
            keys[U(i * N_LANES)] = ranks[U(n_values)]
            n_values += 1
    return highest


@inline_kernel
def order_categories(rules: Rules, scratch: Scratch, samples: Array, node: Summary, lane: int) -> int:
    """Order a lane's categories, missing among them, by their mean target, and set the lane's trust.

    The best cut of that order is the best of all subsets for a regression or two classes (Fisher 1958;
    Breiman et al. 1984). More classes get scores along the first principal component of the categories'
    class shares (Coppersmith, Hong and Hosking 1999), found by power iteration.
    """
    keys, levels, present, scores = scratch.bins[lane:], scratch.levels, scratch.present, scratch.run_scores
    for run in range(node.n_runs):
        scores[run] = below(scratch.random, 1 << 20) if node.n_runs > 2 else run
    n_levels, noise = 0, 0.0
    for rounds_left in range(0 if node.n_runs <= 2 else 24 if rules.exact else 1, -1, -1):
        n_levels, noise = _sum_levels(scratch, samples, node, keys, S(scratch.highs[lane]) + 1)
        if rounds_left:
            _rescore_classes(scratch, samples, node, keys)
            for k in range(n_levels):
                levels[U(present[U(k)]), _WEIGHT] = levels[U(present[U(k)]), _SUM] = 0

    means, ranks = scratch.values, scratch.indices[0]
    low, high, between = np.inf, -np.inf, 0.0
    for k in range(n_levels):
        level = levels[U(present[U(k)])]
        means[U(k)] = mean = level[_SUM] / level[_WEIGHT]
        low, high, between = min(low, mean), max(high, mean), between + level[_SUM] * mean
        level[_WEIGHT] = level[_SUM] = 0
    # Noise alone would give each category's mean a share of the variance. A forest believes the rest.
    if not rules.exact and n_levels > _FREE_LEVELS:
        by_chance = noise * (n_levels - _FREE_LEVELS + 3 * np.sqrt(max(n_levels - _MANY_LEVELS, 0)))
        scratch.trust[lane] = 1 - by_chance / between if between > 0 else 0.0
    if scratch.trust[lane] <= 0 and n_levels > MAX_DENSE:  # a last resort may keep the order of its codes
        return S(scratch.highs[lane])
    if not high > low:  # any order is as good, and an impure node must still split
        for k in range(n_levels):
            means[U(k)] = k
        low, high = 0.0, float(n_levels)
    if n_levels <= MAX_DENSE:
        highest = _rank_few(means, n_levels, ranks)
    else:
        highest = n_levels if rules.exact else MAX_CODE
        for k in range(n_levels):
            ranks[U(k)] = 1 + S((means[U(k)] - low) / (high - low) * (highest - 1))
        if rules.exact:
            highest = _rank(means, n_levels, scratch.indices)
    for k in range(n_levels):
        scratch.level_keys[U(present[U(k)])] = ranks[U(k)]
    for i in range(len(samples)):
        keys[U(i * N_LANES)] = scratch.level_keys[U(keys[U(i * N_LANES)])]
    return highest


@inline_kernel
def _sum_levels(
    scratch: Scratch, samples: Array, node: Summary, keys: Array, n_codes: int
) -> tuple[int, float]:
    """Sum weights and centred targets by category. Return how many there are, and noise's gain for each."""
    scores = scratch.run_scores
    centre = 0.0
    for run in range(node.n_runs):
        centre += scores[run] * scratch.run_weights[run] / node.weight
    n_levels, start, noise = 0, 0, 0.0
    is_crowded = len(samples) > _CROWDED * n_codes * max(node.n_runs, 1)
    for run in range(max(node.n_runs, 1)):
        stop, score = (scratch.run_stops[run], scores[run] - centre) if node.n_runs else (len(samples), 0.0)
        if is_crowded:
            part = (scratch, samples, node, keys, start, stop)
            noise += _tally(part, False) * score * score if node.n_runs else _tally(part, True)
            for code in range(n_codes):
                parts = scratch.tallies[U(code * N_LANES) :]
                weight = (parts[0] + parts[1]) + (parts[2] + parts[3])
                weighted = weight * score + (parts[4] + parts[5]) + (parts[6] + parts[7])
                n_levels = _add_to_level(scratch, n_levels, U(code), weight, weighted, weight > 0)
                store(parts, 0, 0.0)
        else:
            for i in range(start, stop):
                weight = samples[U(i)].weight
                weighted = weight * (score if node.n_runs else centred(node, scratch.offsets[U(i)]))
                n_levels = _add_to_level(scratch, n_levels, U(keys[U(i * N_LANES)]), weight, weighted, True)
                noise += weighted * weighted
        start = stop
    return n_levels, noise / node.weight


@inline_kernel
def _tally(run: Any, with_targets: bool) -> float:
    """Return the sum of the squares of the weights, or of the weighted targets."""
    scratch, samples, node, keys, start, stop = run
    squares = 0.0
    for i in range(start, stop):
        # Neighbours add to different parts, so none waits for the one before in a common category.
        place, amount = U(keys[U(i * N_LANES)] * N_LANES + (i & 3)), samples[U(i)].weight
        scratch.tallies[place] += amount
        if with_targets:
            amount *= centred(node, scratch.offsets[U(i)])
            scratch.tallies[place + U(4)] += amount
        squares += amount * amount
    return squares


@inline_kernel
def _add_to_level(
    scratch: Scratch, n_levels: int, code: int, weight: float, weighted: float, has_rows: bool
) -> int:
    """Return how many categories are now listed in `present`."""
    level = scratch.levels[code]
    scratch.present[U(n_levels)] = code
    is_new = (level[_WEIGHT] == 0) & has_rows
    level[_WEIGHT] += weight
    level[_SUM] += weighted
    return n_levels + S(is_new)


@inline_kernel
def _rescore_classes(scratch: Scratch, samples: Array, node: Summary, keys: Array) -> None:
    """One step of the power iteration: a class scores the sum of its rows' categories' means."""
    start, largest = 0, 1e-300
    for run in range(node.n_runs):
        score = 0.0
        for i in range(start, scratch.run_stops[run]):
            level = scratch.levels[U(keys[U(i * N_LANES)])]
            score += samples[U(i)].weight * level[_SUM] / level[_WEIGHT]
        scratch.run_scores[run], start = score, scratch.run_stops[run]
        largest = max(largest, abs(score))
    for run in range(node.n_runs):
        scratch.run_scores[run] /= largest
