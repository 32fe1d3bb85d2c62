"""The gain of cutting each lane: at its best bin, from histograms, or at one random key.

With s the sums of a side's classes, or of its targets, and w its weight, a side scores Σs² / w for Gini
and variance, and Σ s log s - w log w for entropy. A cut's gain is both sides' scores less the node's own.
Both searches return, by lane: the gain (negative if no cut is allowed), the cut, and its low side's weight.
"""

from typing import Any

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.compiler import S, U, inline_kernel
from rimba.training.core.coding import Dataset
from rimba.training.core.lanes import (
    N_LANES,
    Lanes,
    floats,
    frexp,
    ints,
    least,
    load,
    most,
    pick,
    store,
    where,
)
from rimba.training.core.sampling import below
from rimba.training.core.workspace import Rules, Scratch, Summary, centred, weight_of

ABOVE_ALL = 1 << 30
"""The key of a missing value that goes right."""
CLEARLY = 1 + 1e-13
"""Of splits with equal gains the first wins, however rounding fell."""

_ADDED, _ROWS, _WEIGHT, _LEFT, _RIGHT = range(5)


@inline_kernel
def sweep(
    data: Dataset,
    rules: Rules,
    scratch: Scratch,
    samples: Array,
    node: Summary,
    n_lanes: int,
    first: Lanes,
    last: Lanes,
) -> tuple[Lanes, Lanes, Lanes]:
    """Try a cut after each of a lane's bins from `first` to before `last`."""
    end, has_cuts = 0, False
    for lane in range(n_lanes):
        end, has_cuts = max(end, S(pick(last, lane))), has_cuts | (pick(first, lane) < pick(last, lane))
    gains, cuts, weights = floats(-1.0), ints(0), floats(0.0)
    if not has_cuts:
        return gains, cuts, weights
    planes, own, start = scratch.planes, floats(0.0), 0
    for run in range(max(node.n_runs, 1)):
        stop = scratch.run_stops[run] if node.n_runs else len(samples)
        _add_up(data, rules, scratch, samples, start, stop, node, n_lanes)
        if node.n_runs:
            _add_class(rules, planes, floats(scratch.run_weights[run]), end)
            own += _term(rules, floats(scratch.run_weights[run]))
        start = stop

    own = _own_score(rules, node, own)
    n_low = low = total = floats(0.0)
    for place in range(0, end + 1, N_LANES):
        allowed = (first <= place) & (last > place)
        if rules.min_samples_leaf > 1:
            n_low += _take(planes[_ROWS], place)
            allowed &= (n_low >= rules.min_samples_leaf) & (n_low <= len(samples) - rules.min_samples_leaf)
        if node.n_runs:
            low = _take(planes[_WEIGHT], place)
            left, right = _take(planes[_LEFT], place), _take(planes[_RIGHT], place)
        else:
            low += _take(planes[_ADDED], place)
            total += _take(planes[_LEFT], place)
            left = right = total * total
        gain = _gain(rules, node, low, left, right, own)
        better = allowed & (gain > gains * CLEARLY)
        gains, cuts = where(better, gain, gains), where(better, place, cuts)
        weights = where(better, low, weights)
    return gains, cuts, weights


@inline_kernel
def try_random_cuts(
    data: Dataset, rules: Rules, scratch: Scratch, samples: Array, node: Summary, missing_right: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """One pass with no histogram. The keys serve as bins."""
    for lane in range(N_LANES):
        scratch.lows[lane] += below(scratch.random, scratch.highs[lane] - scratch.lows[lane])
    pivots, missing_key = load(scratch.lows, 0), where(missing_right, ints(ABOVE_ALL), 0)
    n_low, cuts, start = ints(0), ints(0), 0
    low = left = right = own = floats(0.0)
    for run in range(max(node.n_runs, 1)):
        stop = scratch.run_stops[run] if node.n_runs else len(samples)
        weights = targets = floats(0.0)
        for i in range(start, stop):
            key = load(scratch.bins, i * N_LANES)
            key = where(key == 0, missing_key, key)
            store(scratch.bins, i * N_LANES, key)
            is_low, weight = key <= pivots, weight_of(data.weights, samples[U(i)])
            n_low, cuts = where(is_low, n_low + 1, n_low), where(is_low, most(cuts, key), cuts)
            weights = where(is_low, weights + weight, weights)
            if not node.n_runs:
                targets = where(is_low, targets + weight * centred(node, samples[U(i)]), targets)
        low, start = low + weights, stop
        if node.n_runs:
            whole = floats(scratch.run_weights[run])
            left, right = left + _term(rules, weights), right + _term(rules, whole - weights)
            own += _term(rules, whole)
        else:
            left = right = targets * targets
    allowed = (n_low >= rules.min_samples_leaf) & (n_low <= len(samples) - rules.min_samples_leaf)
    return where(allowed, _gain(rules, node, low, left, right, _own_score(rules, node, own)), -1.0), cuts, low


@inline_kernel
def _add_up(
    data: Dataset,
    rules: Rules,
    scratch: Scratch,
    samples: Array,
    start: int,
    stop: int,
    node: Summary,
    n_lanes: int,
) -> None:
    """Add a run of samples to the histograms. Each case is compiled with its flags fixed."""
    run = (data.weights, scratch.planes, scratch.bins, samples, start, stop, node, n_lanes)
    if rules.min_samples_leaf > 1:
        _add_samples(run, True, False) if node.n_runs else _add_samples(run, True, True)
    else:
        _add_samples(run, False, False) if node.n_runs else _add_samples(run, False, True)


@inline_kernel
def _add_samples(run: Any, with_rows: bool, with_targets: bool) -> None:
    weights, planes, bins, samples, start, stop, node, n_lanes = run
    added, rows, targets = planes[_ADDED], planes[_ROWS], planes[_LEFT]
    for i in range(start, stop):
        weight = weight_of(weights, samples[U(i)])
        weighted = weight * centred(node, samples[U(i)])
        for lane in range(N_LANES):
            if lane < n_lanes:
                place = U(bins[U(i * N_LANES + lane)] + lane)
                added[place] += weight
                if with_rows:
                    rows[place] += 1
                if with_targets:
                    targets[place] += weighted


@inline_kernel
def _add_class(rules: Rules, planes: Floats, whole: Lanes, end: int) -> None:
    """Take one class's histogram into each cut's low weight and its two sides' terms."""
    low = floats(0.0)
    for place in range(0, end + 1, N_LANES):
        low += _take(planes[_ADDED], place)
        store(planes[_WEIGHT], place, load(planes[_WEIGHT], place) + low)
        store(planes[_LEFT], place, load(planes[_LEFT], place) + _term(rules, low))
        store(planes[_RIGHT], place, load(planes[_RIGHT], place) + _term(rules, whole - low))


@inline_kernel
def _take(plane: Floats, place: int) -> Lanes:
    """Read one bin and leave it zero."""
    amount = load(plane, place)
    store(plane, place, 0.0)
    return amount


@inline_kernel
def _term(rules: Rules, weight: Lanes) -> Lanes:
    return _x_log2_x(weight) if rules.entropy else weight * weight


@inline_kernel
def _own_score(rules: Rules, node: Summary, terms: Lanes) -> Lanes:
    """0 for a regression, whose targets are centred."""
    return terms - _x_log2_x(floats(node.weight)) if rules.entropy else terms / node.weight


@inline_kernel
def _gain(rules: Rules, node: Summary, low: Lanes, left: Lanes, right: Lanes, own: Lanes) -> Lanes:
    high = most(node.weight - low, node.weight * 1e-15)  # rounding must not empty a side
    if rules.entropy:
        score = left + right - _x_log2_x(low) - _x_log2_x(high)
    else:
        score = (left * high + right * low) / (low * high)
    return where(least(low, high) >= node.least_weight, most(score - own, 0.0), -2.0)


@inline_kernel
def _x_log2_x(x: Lanes) -> Lanes:
    """By the series of atanh, to about 1e-14 of the logarithm."""
    mantissa, exponent = frexp(most(x, 1e-300))
    z = (mantissa - 1.0) / (mantissa + 1.0)
    square, series = z * z, floats(1 / 15)
    for k in range(13, 0, -2):
        series = series * square + 1 / k
    return x * (exponent + z * series * 2.8853900817779268)  # 2 / ln 2
