"""The best split of one node, tried eight features at a time.

    samples ──gather──▶ keys ──rank or scale──▶ bins ──add up──▶ histograms ──sweep──▶ gain of each cut

Every step but the adding works on all lanes at once. Bins cover only the node's own range of keys, so
they grow finer as the tree deepens, and small nodes are searched exactly.
"""

from typing import Any, NamedTuple

from rimba.runtime.arrays import Array
from rimba.runtime.compiler import S, U, inline_kernel
from rimba.training.core.coding import (
    CATEGORICAL,
    DENSE,
    HAS_MISSING,
    LOOSE,
    MAX_CODE,
    Dataset,
    layout_for,
)
from rimba.training.core.gains import ABOVE_ALL, CLEARLY, sweep, try_random_cuts
from rimba.training.core.lanes import (
    N_LANES,
    N_NEAR,
    Lanes,
    first_lane,
    floats,
    gather,
    gather_near,
    highest,
    ints,
    lane_numbers,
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
from rimba.training.core.workspace import MAX_BINS, Rules, Scratch, Summary

_RANKED_ROWS = 24
"""Up to this many samples get a bin each."""
_AHEAD = 32
"""How many samples ahead their rows are fetched into the cache."""
_CACHED_ROWS, _CACHED_CODES = 128, 1 << 18
"""The rows of a node or a table this small are still in the cache from the last search."""
_LAST_RESORT = -0.5
"""The score of a split that noise would explain: below any other, and above none."""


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
            if rules.random_cuts:
                gains, cuts, weights = try_random_cuts(rules, scratch, samples, node, missing_right)
            else:
                if len(samples) <= _RANKED_ROWS:
                    first, last = _rank_keys(scratch.bins, len(samples), missing_right)
                else:
                    first, last = _scale_keys(rules, scratch, len(samples), missing_right)
                gains, cuts, weights = sweep(rules, scratch, samples, node, n_lanes, first, last)
            trust = load(scratch.trust, 0)
            scores = where(trust > 0, gains * trust, _LAST_RESORT)
            scores = where((gains >= 0) & (lane_numbers() < n_lanes), scores, -1.0)
            top = highest(scores)
            if top > max(best_score * CLEARLY, best_score):
                winner, best_score = first_lane(most(scores * CLEARLY, scores) >= top), top
                column, is_trusted = S(scratch.slots[U(slot + winner)]), pick(trust, winner) > 0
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
        scratch.slot_traits[U(n_slots)] = scratch.slot_traits[U(n_slots + 1)] = traits[U(column)]
        scratch.missing_right[U(n_slots)], scratch.missing_right[U(n_slots + 1)] = 0, 1
        n_slots += 1 + ((traits[U(column)] & HAS_MISSING) != 0)
    for spare in range(N_LANES - 1):  # idle lanes read a code that is in the cache anyway
        scratch.slots[U(n_slots + spare)], scratch.slot_traits[U(n_slots + spare)] = shuffled[U(stop - 1)], 0
    return n_slots


@inline_kernel
def _draw_mixers(scratch: Scratch, traits: Lanes) -> Lanes:
    """Odd factors that shuffle the codes of a few categories, so that a random cut is a random subset."""
    is_mixed = traits == CATEGORICAL | DENSE
    if first_lane(is_mixed) == N_LANES:
        return ints(1)
    for lane in range(N_LANES):
        scratch.lows[lane] = below(scratch.random, MAX_CODE) | 1
    return where(is_mixed, load(scratch.lows, 0), 1)


@inline_kernel
def _fill_keys(
    data: Dataset, rules: Rules, scratch: Scratch, samples: Array, node: Summary, slot: int, n_lanes: int
) -> Lanes:
    """Fill `bins` with keys, and `lows` and `highs` with their range. Return each lane's lowest code."""
    start, row_step, column_step = layout_for(data, len(samples))
    columns = load(scratch.slots, slot) * column_step + start
    lanes_traits = load(scratch.slot_traits, slot)
    mixers = _draw_mixers(scratch, lanes_traits) if rules.random_cuts else ints(1)
    rows = (data.codes, U(row_step), columns, mixers, samples, scratch.bins)
    is_far = row_step > 1 and len(samples) > _CACHED_ROWS and len(data.codes) > _CACHED_CODES
    n_fetching = len(samples) - _AHEAD if is_far else 0
    ranges = ints(ABOVE_ALL), ints(ABOVE_ALL), ints(0)
    if len(data.traits) <= N_NEAR:
        ranges = _read_codes(rows, ranges, 0, n_fetching, True, True)
        lowest, lows, highs = _read_codes(rows, ranges, n_fetching, len(samples), True, False)
    else:
        ranges = _read_codes(rows, ranges, 0, n_fetching, False, True)
        lowest, lows, highs = _read_codes(rows, ranges, n_fetching, len(samples), False, False)
    store(scratch.lows, 0, least(lows + 1, highs))
    store(scratch.highs, 0, highs)
    store(scratch.trust, 0, 1.0)
    is_one_code = lows + 1 >= highs
    needs_order = ((lanes_traits & CATEGORICAL) > 0) | (is_one_code & ((lanes_traits & highs & LOOSE) > 0))
    for lane in range(0 if rules.exact else first_lane(needs_order), n_lanes):
        column = S(scratch.slots[U(slot + lane)])
        traits, low, high = scratch.slot_traits[U(slot + lane)], scratch.lows[lane], scratch.highs[lane]
        if traits & CATEGORICAL:
            if pick(lowest, lane) == high or (rules.random_cuts and traits & DENSE):
                continue
            scratch.highs[lane] = order_categories(rules, scratch, samples, node, lane)
        elif (low & traits & LOOSE if low == high else 0) or (rules.exact and low < high):
            scratch.highs[lane] = order_numbers(data, scratch, samples, column, lane)
        else:
            continue
        scratch.lows[lane] = 1
    return lowest


@inline_kernel
def _read_codes(rows: Any, ranges: Any, start: int, stop: int, is_near: bool, fetches: bool) -> Any:
    """`ranges` has each lane's lowest code, its lowest but for missing less 1, and its highest so far."""
    codes, stride, columns, mixers, samples, bins = rows
    lowest, lows, highs = ranges
    for i in range(start, stop):
        if fetches:
            coming = U(samples[U(i + _AHEAD)].row) * stride
            for lane in range(2 if is_near else N_LANES):
                prefetch(codes, coming + U(lane * (N_NEAR - 1) if is_near else pick(columns, lane)))
        row = U(samples[U(i)].row) * stride
        keys = (
            (gather_near(codes, row, columns) if is_near else gather(codes, row, columns)) * mixers
        ) & MAX_CODE
        store(bins, i * N_LANES, keys)
        lowest, highs = least(lowest, keys), most(highs, keys)
        lows = least(lows, (keys - 1) & MAX_CODE)  # a missing value's 0 wraps round to the top
    return lowest, lows, highs


@inline_kernel
def _rank_keys(bins: Array, n_samples: int, missing_right: Lanes) -> tuple[Lanes, Lanes]:
    """Give each key the bin of how many are below it. Return each lane's first and last bin."""
    keys = bins[(_RANKED_ROWS + 4) * N_LANES :]
    for i in range(n_samples):
        key = load(bins, i * N_LANES)
        store(keys, i * N_LANES, where((key == 0) & missing_right, ABOVE_ALL, key))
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
def _scale_keys(rules: Rules, scratch: Scratch, n_samples: int, missing_right: Lanes) -> tuple[Lanes, Lanes]:
    """Spread each lane's range over bins from 1; missing values get one below or above them all."""
    n_bins = 32 if n_samples < 256 else 64 if n_samples < 2_048 else 256 if n_samples < 32_768 else MAX_BINS
    lows, highs = load(scratch.lows, 0), load(scratch.highs, 0)
    # In fixed point. An exact search's keys are ranks, which get a bin each.
    shift = 0 if rules.exact else 20
    scale = ints(1) if rules.exact else ints(least(n_bins / floats(highs - lows + 1), 1.0) * (1 << shift))
    missing_bin = where(missing_right, ((highs - lows) * scale >> shift) + 2, 0) * N_LANES
    offset = (1 << shift) - lows * scale  # this may wrap round, and the sum below then wraps back
    first, last = ints(ABOVE_ALL), ints(0)
    for i in range(n_samples):
        key = load(scratch.bins, i * N_LANES)
        place = where(key == 0, missing_bin, (key * scale + offset >> shift) * N_LANES)
        store(scratch.bins, i * N_LANES, place)
        first, last = least(first, place), most(last, place)
    return first, last
