"""The best split of one node, tried eight features at a time.

    samples ──gather──▶ keys ──rank or scale──▶ bins ──add up──▶ histograms ──sweep──▶ gain of each cut

Every step but the adding works on all lanes at once. Bins cover only the node's own range of keys, so
they grow finer as the tree deepens, and small nodes are searched exactly.
"""

from typing import NamedTuple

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
    floats,
    gather,
    gather_near,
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
from rimba.training.core.workspace import MAX_BINS, Rules, Scratch, Summary

_RANKED_ROWS = 24
"""Up to this many samples get a bin each."""
_AHEAD = 32
"""How many samples ahead their rows are fetched into the cache."""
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
                gains, cuts, weights = try_random_cuts(data, rules, scratch, samples, node, missing_right)
            else:
                if len(samples) <= _RANKED_ROWS:
                    first, last = _rank_keys(scratch.bins, len(samples), missing_right)
                else:
                    first, last = _scale_keys(rules, scratch, len(samples), missing_right)
                gains, cuts, weights = sweep(data, rules, scratch, samples, node, n_lanes, first, last)
            trust, winner = load(scratch.trust, 0), -1
            scores = where(gains < 0, -1.0, where(trust > 0, gains * trust, _LAST_RESORT))
            for lane in range(n_lanes):
                score = pick(scores, lane)
                winner = lane if score > max(best_score * CLEARLY, best_score) else winner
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
def _draw_mixers(traits: Array, scratch: Scratch, slot: int) -> Lanes:
    """Odd factors that shuffle the codes of a few categories, so that a random cut is a random subset."""
    for lane in range(N_LANES):
        is_mixed = traits[U(scratch.slots[U(slot + lane)])] == CATEGORICAL | DENSE
        scratch.lows[lane] = below(scratch.random, MAX_CODE) * is_mixed | 1
    return load(scratch.lows, 0)


@inline_kernel
def _fill_keys(
    data: Dataset, rules: Rules, scratch: Scratch, samples: Array, node: Summary, slot: int, n_lanes: int
) -> Lanes:
    """Fill `bins` with keys, and `lows` and `highs` with their range. Return each lane's lowest code."""
    start, row_step, column_step = layout_for(data, len(samples))
    columns, stride = load(scratch.slots, slot) * column_step + start, U(row_step)
    n_fetched = len(samples) - _AHEAD if row_step > 1 else 0
    mixers = _draw_mixers(data.traits, scratch, slot) if rules.random_cuts else ints(1)
    lowest, lows, highs = ints(ABOVE_ALL), ints(ABOVE_ALL), ints(0)
    for i in range(len(samples)):
        if len(data.traits) <= N_NEAR:
            if i < n_fetched:
                prefetch(data.codes, U(samples[U(i + _AHEAD)].row) * stride)
                prefetch(data.codes, U(samples[U(i + _AHEAD)].row) * stride + U(N_NEAR - 1))
            codes = gather_near(data.codes, U(samples[U(i)].row) * stride, columns)
        else:
            if i < n_fetched:
                for lane in range(N_LANES):
                    prefetch(data.codes, U(samples[U(i + _AHEAD)].row) * stride + U(pick(columns, lane)))
            codes = gather(data.codes, U(samples[U(i)].row) * stride, columns)
        if rules.random_cuts:
            codes = (codes * mixers) & MAX_CODE
        store(scratch.bins, i * N_LANES, codes)
        lowest, highs = least(lowest, codes), most(highs, codes)
        lows = least(lows, (codes - 1) & MAX_CODE)  # a missing value's 0 wraps round to the top
    store(scratch.lows, 0, least(lows + 1, highs))
    store(scratch.highs, 0, highs)
    store(scratch.trust, 0, 1.0)
    for lane in range(n_lanes):
        column = S(scratch.slots[U(slot + lane)])
        traits, low, high = data.traits[U(column)], scratch.lows[lane], scratch.highs[lane]
        if traits & CATEGORICAL:
            if pick(lowest, lane) == high or (rules.random_cuts and traits & DENSE):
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
    scale = floats(1.0) if rules.exact else least(n_bins / floats(highs - lows + 1), 1.0)
    # Idle lanes keep their codes, which an exact search could not give a bin each.
    top = least(ints(floats(highs - lows) * scale), max(n_bins, n_samples))
    missing_bin = where(missing_right, top + 2, 0)
    first, last = ints(ABOVE_ALL), ints(0)
    for i in range(n_samples):
        key = load(scratch.bins, i * N_LANES)
        scaled = least(ints(floats(key - lows) * scale), top) + 1
        place = where(key == 0, missing_bin, scaled) * N_LANES
        store(scratch.bins, i * N_LANES, place)
        first, last = least(first, place), most(last, place)
    return first, last
