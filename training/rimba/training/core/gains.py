"""The gain of cutting each lane: at its best bin, from histograms, or at one random key.

With s the sums of a side's classes, or of its targets, and w its weight, a side scores Σs² / w for Gini
and variance, and Σ s log s - w log w for entropy. A cut's gain is both sides' scores less the node's own.
Both searches return, by lane: the gain (negative if no cut is allowed), the cut, and its low side's weight.
"""

from typing import Any

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.compiler import S, U, inline_kernel
from rimba.training.core.lanes import (
    N_LANES,
    Lanes,
    first_lane,
    floats,
    frexp,
    highest,
    ints,
    lane_numbers,
    least,
    load,
    most,
    store,
    where,
)
from rimba.training.core.sampling import below
from rimba.training.core.workspace import Rules, Scratch, Summary, centred

ABOVE_ALL = 1 << 30
"""The key of a missing value that goes right."""
CLEARLY = 1 + 1e-13
"""Of splits with equal gains the first wins, however rounding fell."""

_FIRST, _SECOND, _ROWS, _WEIGHT, _LEFT, _RIGHT = range(6)
"""The planes. The first two are histograms: of weights and targets, or of two classes at a time.
The last three have each cut's low weight and its sides' terms, from any classes before the last two."""


@inline_kernel
def sweep(
    rules: Rules,
    scratch: Scratch,
    samples: Array,
    node: Summary,
    n_lanes: int,
    first: Lanes,
    last: Lanes,
) -> tuple[Lanes, Lanes, Lanes]:
    """Try a cut after each of a lane's bins from `first` to before `last`."""
    end = S(highest(where(lane_numbers() < n_lanes, last, 0)))
    if first_lane(first < last) >= n_lanes:
        return floats(-1.0), ints(0), floats(0.0)
    planes, own, start = scratch.planes, floats(0.0), 0
    for run in range(max(node.n_runs, 1)):
        stop = scratch.run_stops[run] if node.n_runs else len(samples)
        added = planes[_SECOND if (node.n_runs - run) & 1 else _FIRST]
        _add_up(rules, node, (scratch, samples, added, start, stop, node, n_lanes))
        if node.n_runs:
            own += _term(rules.entropy, floats(scratch.run_weights[run]))
        if run < node.n_runs - 2 and (node.n_runs - run) & 1:
            before = scratch.run_weights[run - 1] if run else 0.0
            wholes = floats(before), floats(scratch.run_weights[run])
            if rules.entropy:  # each is compiled with its flag fixed
                _add_classes(planes, wholes, end, True)
            else:
                _add_classes(planes, wholes, end, False)
        start = stop
    cuts = (rules, scratch, node, _own_score(rules, node, own), len(samples), first, last, end)
    if not node.n_runs:
        return _best_cuts(cuts, 0, False)
    if node.n_runs == 2 and not rules.entropy:
        return _best_cuts(cuts, 2, False)
    return _best_cuts(cuts, node.n_runs, rules.entropy)


@inline_kernel
def _best_cuts(given: Any, n_runs: int, entropy: bool) -> tuple[Lanes, Lanes, Lanes]:
    """Read the histograms, and leave them zero. The commonest cases are compiled with their flags fixed."""
    rules, scratch, node, own, n_samples, first, last, end = given
    planes, last_two = scratch.planes, scratch.run_weights[U(max(n_runs - 2, 0)) :]
    wholes = floats(last_two[0]), floats(last_two[U(n_runs > 0)])
    bar, cuts, weights = floats(-1.0), ints(0), floats(0.0)
    n_low = firsts = seconds = floats(0.0)
    for place in range(0, end + 1, N_LANES):
        allowed = (first <= place) & (last > place)
        if rules.min_samples_leaf > 1:
            n_low += _take(planes[_ROWS], place)
            allowed &= (n_low >= rules.min_samples_leaf) & (n_low <= n_samples - rules.min_samples_leaf)
        firsts += _take(planes[_FIRST], place)
        seconds += _take(planes[_SECOND], place)
        if n_runs:
            low, left, right = _sides(entropy, firsts, seconds, wholes)
        else:
            low, left, right = firsts, seconds * seconds, seconds * seconds
        if n_runs > 2:
            low += _take(planes[_WEIGHT], place)
            left, right = left + _take(planes[_LEFT], place), right + _take(planes[_RIGHT], place)
        gain = _gain(entropy, node, low, left, right, own)
        better = allowed & (gain > bar)
        cuts = where(better, place, cuts)
        weights, bar = where(better, low, weights), where(better, gain * CLEARLY, bar)
    return bar / CLEARLY, cuts, weights


@inline_kernel
def try_random_cuts(
    rules: Rules, scratch: Scratch, samples: Array, node: Summary, missing_right: Lanes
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
            key = most(key, where(key == 0, missing_key, 0))  # a plain choice becomes a slow masked store
            store(scratch.bins, i * N_LANES, key)
            is_low, weight = key <= pivots, samples[U(i)].weight
            n_low, cuts = n_low + where(is_low, ints(1), 0), most(cuts, where(is_low, key, 0))
            weights += where(is_low, floats(weight), 0.0)
            if not node.n_runs:
                targets += where(is_low, floats(weight * centred(node, scratch.offsets[U(i)])), 0.0)
        low, start = low + weights, stop
        if node.n_runs:
            whole = floats(scratch.run_weights[run])
            left, right = left + _term(rules.entropy, weights), right + _term(rules.entropy, whole - weights)
            own += _term(rules.entropy, whole)
        else:
            left = right = targets * targets
    allowed = (n_low >= rules.min_samples_leaf) & (n_low <= len(samples) - rules.min_samples_leaf)
    return (
        where(allowed, _gain(rules.entropy, node, low, left, right, _own_score(rules, node, own)), -1.0),
        cuts,
        low,
    )


@inline_kernel
def _add_up(rules: Rules, node: Summary, run: Any) -> None:
    """Add a run of samples to the histograms. Each case is compiled with its flags fixed."""
    if rules.min_samples_leaf > 1:
        _add_samples(run, True, False) if node.n_runs else _add_samples(run, True, True)
    else:
        _add_samples(run, False, False) if node.n_runs else _add_samples(run, False, True)


@inline_kernel
def _add_samples(run: Any, with_rows: bool, with_targets: bool) -> None:
    scratch, samples, added, start, stop, node, n_lanes = run
    rows, targets = scratch.planes[_ROWS], scratch.planes[_SECOND]
    for i in range(start, stop):
        weight = samples[U(i)].weight
        weighted = weight * centred(node, scratch.offsets[U(i)])
        for lane in range(N_LANES):
            place = U(scratch.bins[U(i * N_LANES + lane)] + lane)
            added[place] += weight
            if with_rows:
                rows[place] += 1
            if with_targets:
                targets[place] += weighted
            if lane + 1 == n_lanes:
                break


@inline_kernel
def _add_classes(planes: Floats, wholes: tuple[Lanes, Lanes], end: int, entropy: bool) -> None:
    """Take two classes' histograms into each cut's low weight and its two sides' terms."""
    firsts = seconds = floats(0.0)
    for place in range(0, end + 1, N_LANES):
        firsts += _take(planes[_FIRST], place)
        seconds += _take(planes[_SECOND], place)
        low, left, right = _sides(entropy, firsts, seconds, wholes)
        store(planes[_WEIGHT], place, load(planes[_WEIGHT], place) + low)
        store(planes[_LEFT], place, load(planes[_LEFT], place) + left)
        store(planes[_RIGHT], place, load(planes[_RIGHT], place) + right)


@inline_kernel
def _sides(
    entropy: bool, firsts: Lanes, seconds: Lanes, wholes: tuple[Lanes, Lanes]
) -> tuple[Lanes, Lanes, Lanes]:
    left = _term(entropy, firsts) + _term(entropy, seconds)
    return firsts + seconds, left, _term(entropy, wholes[0] - firsts) + _term(entropy, wholes[1] - seconds)


@inline_kernel
def _take(plane: Floats, place: int) -> Lanes:
    """Read one bin and leave it zero."""
    amount = load(plane, place)
    store(plane, place, 0.0)
    return amount


@inline_kernel
def _term(entropy: bool, weight: Lanes) -> Lanes:
    return _x_log2_x(weight) if entropy else weight * weight


@inline_kernel
def _own_score(rules: Rules, node: Summary, terms: Lanes) -> Lanes:
    """0 for a regression, whose targets are centred."""
    return terms - _x_log2_x(floats(node.weight)) if rules.entropy else terms / node.weight


@inline_kernel
def _gain(entropy: bool, node: Summary, low: Lanes, left: Lanes, right: Lanes, own: Lanes) -> Lanes:
    high = most(node.weight - low, node.weight * 1e-15)  # rounding must not empty a side
    if entropy:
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
