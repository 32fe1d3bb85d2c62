"""The best split of one node, tried eight features at a time.

    samples ──gather──▶ keys ──rank or scale──▶ bins ──add up──▶ histograms ──sweep──▶ gain of each cut

Every step but the adding works on all lanes at once. Bins cover only the node's own range of keys, so
they grow finer as the tree deepens, and small nodes are searched exactly.
"""

from typing import NamedTuple

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.compiler import S, U, inline_kernel
from rimba.training.core.coding import CATEGORICAL, HAS_MISSING, LOOSE, Dataset, layout_for
from rimba.training.core.lanes import (
    N_LANES,
    Lanes,
    floats,
    frexp,
    gather,
    ints,
    least,
    load,
    most,
    pick,
    prefetch,
    store,
    where,
)
from rimba.training.core.ordering import order_categories, order_numbers
from rimba.training.core.sampling import below
from rimba.training.core.workspace import MAX_BINS, Rules, Scratch, Summary, weight_of

_RANKED_ROWS = 24
"""Up to this many samples get a bin each."""
_AHEAD, _CODES_PER_LINE = 32, 32
"""How many samples ahead their rows are fetched into the cache, and how much comes at a time."""
_ABOVE_ALL = 1 << 30
_LAST_RESORT = -0.5
"""The score of a split that noise would explain: below any other, and above none."""
_CLEARLY = 1 + 1e-13
"""Of splits with equal gains the first wins, however rounding fell."""
_ADDED, _ROWS, _WEIGHT, _LEFT, _RIGHT = range(5)
_ONES, _WEIGHTS, _TARGETS = range(3)


class Split(NamedTuple):
    """The samples whose entry of `scratch.best_bins` is at most `cut` are on its low side."""

    gain: float
    """The weighted impurity that it removes, in the node's spread squared. Negative if there is no split."""
    column: int
    cut: int
    low_weight: float
    missing: int
    """Where a numeric column's missing values are: -1 low, 1 high, 0 if the node has none."""


@inline_kernel
def find_split(data: Dataset, rules: Rules, scratch: Scratch, samples: Array, node: Summary) -> Split:
    """Try `max_features` columns at random, and as many again until one of them can split the node."""
    best, best_score, n_drawn = Split(-1.0, 0, 0, 0.0, 0), -1.0, 0
    is_trusted = False
    while not is_trusted and n_drawn < len(data.traits):
        n_wanted = min(n_drawn + rules.max_features, len(data.traits))
        n_slots = _draw_columns(data.traits, scratch, n_drawn, n_wanted)
        n_drawn = n_wanted
        for slot in range(0, n_slots, N_LANES):
            n_lanes = min(N_LANES, n_slots - slot)
            lowest = _fill_keys(data, rules, scratch, samples, node, slot, n_lanes)
            missing_right = load(scratch.missing_right, slot) > 0
            if len(samples) <= _RANKED_ROWS and not rules.random_cuts:
                first, last = _rank_keys(scratch.bins, len(samples), missing_right)
            else:
                first, last = _scale_keys(rules, scratch, len(samples), missing_right, n_lanes)
            gains, cuts, weights = _sweep(data, rules, scratch, samples, node, n_lanes, first, last)
            trust, winner = load(scratch.trust, 0), -1
            scores = where(gains < 0, -1.0, where(trust > 0, gains * trust, _LAST_RESORT))
            for lane in range(n_lanes):
                score = pick(scores, lane)
                winner = lane if score > max(best_score * _CLEARLY, best_score) else winner
                best_score = score if winner == lane else best_score
            if winner >= 0:
                column, is_trusted = S(scratch.slots[U(slot + winner)]), scratch.trust[winner] > 0
                missing = S(2 * scratch.missing_right[U(slot + winner)] - 1) * (pick(lowest, winner) == 0)
                best = Split(
                    pick(gains, winner), column, S(pick(cuts, winner)), pick(weights, winner), missing
                )
                for i in range(len(samples)):
                    scratch.best_bins[U(i)] = scratch.bins[U(i * N_LANES + winner)]
    return best


@inline_kernel
def _draw_columns(traits: Array, scratch: Scratch, start: int, stop: int) -> int:
    """Shuffle places `start` to `stop` of the columns, list them as slots, and return how many those are."""
    shuffled, n_slots = scratch.shuffled, 0
    for place in range(start, stop):
        other = U(place + below(scratch.random, len(traits) - place))
        column = shuffled[other]
        shuffled[other], shuffled[U(place)] = shuffled[U(place)], column
        scratch.slots[U(n_slots)] = scratch.slots[U(n_slots + 1)] = column
        scratch.missing_right[U(n_slots)], scratch.missing_right[U(n_slots + 1)] = 0, 1
        n_slots += 1 + ((traits[U(column)] & HAS_MISSING) != 0)
    for spare in range(N_LANES - 1):  # idle lanes read a code that is in the cache anyway
        scratch.slots[U(n_slots + spare)] = shuffled[U(stop - 1)]
    return n_slots


@inline_kernel
def _fill_keys(
    data: Dataset, rules: Rules, scratch: Scratch, samples: Array, node: Summary, slot: int, n_lanes: int
) -> Lanes:
    """Fill `bins` with keys, and `lows` and `highs` with their range. Return each lane's lowest code."""
    start, row_step, column_step = layout_for(data, len(samples))
    columns, stride = load(scratch.slots, slot) * column_step + start, U(row_step)
    n_fetched = len(samples) - _AHEAD if row_step > 1 else 0
    lowest, lows, highs = ints(_ABOVE_ALL), ints(_ABOVE_ALL), ints(0)
    for i in range(len(samples)):
        if i < n_fetched:
            ahead = U(samples[U(i + _AHEAD)].row) * stride
            if stride <= _CODES_PER_LINE:
                prefetch(data.codes, ahead)
                prefetch(data.codes, ahead + stride - U(1))
            else:
                for lane in range(N_LANES):
                    prefetch(data.codes, ahead + U(pick(columns, lane)))
        codes = gather(data.codes, U(samples[U(i)].row) * stride, columns)
        store(scratch.bins, i * N_LANES, codes)
        lowest, highs = least(lowest, codes), most(highs, codes)
        lows = least(lows, (codes - 1) & 0xFFFF)  # a missing value's 0 wraps round to the top
    store(scratch.lows, 0, least(lows + 1, highs))
    store(scratch.highs, 0, highs)
    store(scratch.trust, 0, 1.0)
    for lane in range(n_lanes):
        column = S(scratch.slots[U(slot + lane)])
        traits, low, high = data.traits[U(column)], scratch.lows[lane], scratch.highs[lane]
        if traits & CATEGORICAL:
            if pick(lowest, lane) == high:
                continue
            scratch.highs[lane] = order_categories(data, rules, scratch, samples, node, lane)
        elif (low & traits & LOOSE if low == high else 0) or (rules.exact and low < high):
            scratch.highs[lane] = order_numbers(data, scratch, samples, column, lane)
        else:
            continue
        scratch.lows[lane] = 1
    return lowest


@inline_kernel
def _rank_keys(bins: Array, n_samples: int, missing_right: Lanes) -> tuple[Lanes, Lanes]:
    """Give each key the bin of how many are below it. Return each lane's first and last bin."""
    keys = bins[(_RANKED_ROWS + 4) * N_LANES :]
    for i in range(n_samples):
        key = load(bins, i * N_LANES)
        store(keys, i * N_LANES, where((key == 0) & missing_right, _ABOVE_ALL, key))
    for spare in range(3):
        store(keys, (n_samples + spare) * N_LANES, 0)
    last = ints(0)
    for i in range(0, n_samples * N_LANES, 4 * N_LANES):
        a, b = load(keys, i), load(keys, i + N_LANES)
        c, d = load(keys, i + 2 * N_LANES), load(keys, i + 3 * N_LANES)
        bin_a = bin_b = bin_c = bin_d = ints(0)
        for j in range(n_samples):
            key = load(keys, j * N_LANES)
            bin_a, bin_b = where(key < a, bin_a + N_LANES, bin_a), where(key < b, bin_b + N_LANES, bin_b)
            bin_c, bin_d = where(key < c, bin_c + N_LANES, bin_c), where(key < d, bin_d + N_LANES, bin_d)
        store(bins, i, bin_a)
        store(bins, i + N_LANES, bin_b)
        store(bins, i + 2 * N_LANES, bin_c)
        store(bins, i + 3 * N_LANES, bin_d)
        last = most(last, most(most(bin_a, bin_b), most(bin_c, bin_d)))
    return ints(0), last


@inline_kernel
def _scale_keys(
    rules: Rules, scratch: Scratch, n_samples: int, missing_right: Lanes, n_lanes: int
) -> tuple[Lanes, Lanes]:
    """Spread each lane's range over bins from 1; missing values get one below or above them all."""
    n_bins = 32 if n_samples < 256 else 64 if n_samples < 2_048 else 256 if n_samples < 32_768 else MAX_BINS
    highs = load(scratch.highs, 0)
    if rules.random_cuts:
        for lane in range(n_lanes):
            scratch.lows[lane] += below(scratch.random, scratch.highs[lane] - scratch.lows[lane])
    lows = load(scratch.lows, 0)
    scale = least(n_bins / floats(highs - lows + 1), 1.0)
    if rules.exact or rules.random_cuts:
        scale = floats(1.0)
    # Idle lanes keep their codes, which an exact search could not give a bin each.
    top = least(ints(floats(highs - lows) * scale), 1 if rules.random_cuts else max(n_bins, n_samples))
    missing_bin = where(missing_right, top + 2, 0)
    first, last = ints(_ABOVE_ALL), ints(0)
    for i in range(n_samples):
        key = load(scratch.bins, i * N_LANES)
        scaled = least(most(ints(floats(key - lows) * scale), 0), top) + 1
        place = where(key == 0, missing_bin, scaled) * N_LANES
        store(scratch.bins, i * N_LANES, place)
        first, last = least(first, place), most(last, place)
    return first, last


@inline_kernel
def _add_up(
    plane: Floats, bins: Array, samples: Array, weights: Floats, node: Summary, n_lanes: int, what: int
) -> None:
    scale = 1 / node.spread
    for i in range(len(samples)):
        sample = samples[U(i)]
        amount = 1.0 if what == _ONES else weight_of(weights, sample)
        if what == _TARGETS:
            amount *= (sample.target - node.origin - node.shift) * scale
        for lane in range(N_LANES):
            if lane < n_lanes:
                plane[U(bins[U(i * N_LANES + lane)] + lane)] += amount


@inline_kernel
def _take(plane: Floats, place: int) -> Lanes:
    """Read one bin and leave it zero."""
    amount = load(plane, place)
    store(plane, place, 0.0)
    return amount


@inline_kernel
def _x_log2_x(x: Lanes) -> Lanes:
    """By the series of atanh, to about 1e-14 of the logarithm."""
    mantissa, exponent = frexp(most(x, 1e-300))
    z = (mantissa - 1.0) / (mantissa + 1.0)
    square, series = z * z, floats(1 / 15)
    for k in range(13, 0, -2):
        series = series * square + 1 / k
    return x * (exponent + z * series * 2.8853900817779268)  # 2 / ln 2


@inline_kernel
def _sweep(
    data: Dataset,
    rules: Rules,
    scratch: Scratch,
    samples: Array,
    node: Summary,
    n_lanes: int,
    first: Lanes,
    last: Lanes,
) -> tuple[Lanes, Lanes, Lanes]:
    """Each lane's best gain (negative if it has no cut), that cut, and the weight on its low side.

    With s the sums of a side's classes, or of its targets, and w its weight, a side scores Σs² / w for
    Gini and variance, and Σ s log s - w log w for entropy. The gain is both sides' less the node's own.
    """
    end = 0
    for lane in range(n_lanes):
        end = max(end, S(pick(where(first < last, last, -1), lane)))
    gains, cuts, weights = floats(-1.0), ints(0), floats(0.0)
    if not end:
        return gains, cuts, weights
    for lane in range(n_lanes):
        end = max(end, S(pick(last, lane)))
    planes, bins, counted = scratch.planes, scratch.bins, rules.min_samples_leaf > 1
    if counted:
        _add_up(planes[_ROWS], bins, samples, data.weights, node, n_lanes, _ONES)
    if node.n_runs:
        own = _add_classes(data, rules, scratch, samples, node, n_lanes, end)
    else:
        own = floats(0.0)  # the targets are centred
        _add_up(planes[_WEIGHT], bins, samples, data.weights, node, n_lanes, _WEIGHTS)
        _add_up(planes[_LEFT], bins, samples, data.weights, node, n_lanes, _TARGETS)

    n_low = low = total = floats(0.0)
    for place in range(0, end + 1, N_LANES):
        allowed = (first <= place) & (last > place)
        if counted:
            n_low += _take(planes[_ROWS], place)
            allowed &= (n_low >= rules.min_samples_leaf) & (n_low <= len(samples) - rules.min_samples_leaf)
        if node.n_runs:
            low = _take(planes[_WEIGHT], place)
            left, right = _take(planes[_LEFT], place), _take(planes[_RIGHT], place)
        else:
            low += _take(planes[_WEIGHT], place)
            total += _take(planes[_LEFT], place)
            left = right = total * total
        high = most(node.weight - low, node.weight * 1e-15)  # rounding must not empty a side
        if rules.entropy:
            gain = left + right - _x_log2_x(low) - _x_log2_x(high)
        else:
            gain = (left * high + right * low) / (low * high)
        gain = most(gain - own, 0.0)
        better = allowed & (least(low, high) >= node.least_weight) & (gain > gains * _CLEARLY)
        gains, cuts, weights = (
            where(better, gain, gains),
            where(better, place, cuts),
            where(better, low, weights),
        )
    return gains, cuts, weights


@inline_kernel
def _add_classes(
    data: Dataset, rules: Rules, scratch: Scratch, samples: Array, node: Summary, n_lanes: int, end: int
) -> Lanes:
    """Sum each cut's low weight and both sides' terms over the classes. Return the node's score."""
    planes, start, own = scratch.planes, 0, floats(0.0)
    for run in range(node.n_runs):
        stop, total = scratch.run_stops[run], floats(scratch.run_weights[run])
        bins = scratch.bins[U(start * N_LANES) :]
        _add_up(planes[_ADDED], bins, samples[U(start) : U(stop)], data.weights, node, n_lanes, _WEIGHTS)
        low = floats(0.0)
        for place in range(0, end + 1, N_LANES):
            low += _take(planes[_ADDED], place)
            high = total - low
            left, right = (_x_log2_x(low), _x_log2_x(high)) if rules.entropy else (low * low, high * high)
            store(planes[_WEIGHT], place, load(planes[_WEIGHT], place) + low)
            store(planes[_LEFT], place, load(planes[_LEFT], place) + left)
            store(planes[_RIGHT], place, load(planes[_RIGHT], place) + right)
        own += _x_log2_x(total) if rules.entropy else total * total
        start = stop
    return own - _x_log2_x(floats(node.weight)) if rules.entropy else own / node.weight
