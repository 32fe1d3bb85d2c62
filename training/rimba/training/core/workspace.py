"""The rules of growth, and the buffers in which one thread grows its trees."""

from typing import NamedTuple

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.compiler import inline_kernel
from rimba.runtime.forest import NODE
from rimba.training.core.coding import CATEGORICAL, Dataset
from rimba.training.core.lanes import N_LANES

MAX_BINS = 1_024
"""Of a histogram, unless the search is exact."""

SAMPLE = np.dtype([("row", "u4"), ("label", "u4"), ("weight", "f8")])
"""A row in a tree's sample, which weighs more for each draw. In a node, a class's samples are a run."""

GROWTH = np.dtype(
    [(name, "f8") for name in ("weight", "mean", "gain")]
    + [(name, "u4") for name in ("start", "middle", "stop", "depth", "first_member", "n_members")]
    + [("low_row", "u4"), ("high_row", "u4")]
)
"""What is known of a node while its tree grows.

Its samples are `samples[depth % 2, start:stop]`, and a split copies them to the other row, the left
child's before `middle`. `mean` is the target's, or the second class's share; with more than two
classes it is the class of a pure node, else -1. A threshold will lie between the values of
`low_row` and `high_row`.
"""

PROGRESS = np.dtype(
    [(name, "i8") for name in ("n_nodes", "n_visited", "n_waiting", "n_members")] + [("n_bytes", "f8")]
)


class Rules(NamedTuple):
    max_features: int
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    min_weight_fraction_leaf: float
    max_leaf_nodes: int
    """0 for no limit."""
    min_impurity_decrease: float
    """In the dataset's unit squared."""
    entropy: bool
    exact: bool
    """Try every threshold and take gains as they are. Otherwise, histograms and wary category splits."""
    random_cuts: bool
    """Try one threshold a feature, drawn at random."""
    best_first: bool = False
    """Always make the best split of any leaf next. Otherwise, depth first."""
    max_bytes: float = np.inf
    """Growth stops before the tree's part of the model file would pass this."""
    split_bytes: float = 0.0
    mixed_leaf_bytes: float = 0.0
    """What a leaf of several classes adds."""


class Summary(NamedTuple):
    """One node's targets. A regression's are used as `(offset - shift) / spread`, to keep digits."""

    weight: float
    n_runs: int
    shift: float
    spread: float
    least_weight: float
    """What each side of its split must have."""


class Scratch(NamedTuple):
    """For the search at one node. Arrays with lanes are flat: entry i of lane l is at `i * N_LANES + l`."""

    random: Array
    """The generator's state."""
    shuffled: Array
    """The columns, those drawn for this node first."""
    slots: Array
    """The columns to try. One with missing values has two: the second sends them right."""
    slot_traits: Array
    missing_right: Array
    lows: Array
    highs: Array
    trust: Floats
    """By lane: the share of its gain that counts. At 0 or less, it is a last resort."""
    bins: Array
    """With lanes, by sample: its key, and then its bin × N_LANES."""
    best_bins: Array
    offsets: Floats
    """By sample, for a regression: its target less the first sample's."""
    run_stops: Array
    run_weights: Floats
    run_scores: Floats
    planes: Floats
    """[6, n_bins with lanes]: the histograms and their running sums. All zero between searches."""
    levels: Floats
    """[n_codes, 2]: a category's weight and sum. Zero between uses."""
    level_keys: Array
    tallies: Floats
    """With lanes, by code: a category's weight and its sum, each in four parts. Zero between uses."""
    present: Array
    """The categories of one node."""
    values: Floats
    indices: Array
    """[3, n]: room to sort `values`."""


class Sapling(NamedTuple):
    """A tree that is growing."""

    progress: Array
    samples: Array
    nodes: Array
    growth: Array
    waiting: Array
    """Nodes with a split that is not yet made: a stack, or a heap by gain."""
    members: Array


def new_scratch(data: Dataset, n_samples: int, exact: bool) -> Scratch:
    """Pages that a tree never touches cost nothing, so the buffers are sized for the worst case."""
    n_columns, n_runs = len(data.traits), data.n_classes + 1
    n_levels = 1 << 16 if (data.traits & CATEGORICAL).any() else 0
    # An odd number of bins keeps the planes from competing for the same places in the cache.
    n_bins = ((n_samples if exact else MAX_BINS) + 40) | 1
    return Scratch(
        random=np.zeros(1, np.uint64),
        shuffled=np.empty(n_columns, np.int32),
        slots=np.zeros(2 * n_columns + N_LANES, np.int32),
        slot_traits=np.zeros(2 * n_columns + N_LANES, np.int32),
        missing_right=np.zeros(2 * n_columns + N_LANES, np.int32),
        lows=np.empty(N_LANES, np.int32),
        highs=np.empty(N_LANES, np.int32),
        trust=np.empty(N_LANES),
        bins=_aligned((n_samples + N_LANES + 64) * N_LANES, np.int32),
        best_bins=np.empty(n_samples + N_LANES, np.int32),
        offsets=np.empty(n_samples),
        run_stops=np.empty(n_runs, np.int64),
        run_weights=np.empty(n_runs),
        run_scores=np.empty(n_runs),
        planes=_aligned(6 * n_bins * N_LANES, np.float64).reshape(6, -1),
        levels=np.zeros((n_levels, 2)),
        level_keys=np.empty(n_levels, np.int32),
        tallies=_aligned(n_levels * N_LANES, np.float64),
        present=np.empty(n_levels + 1, np.int32),
        values=np.empty(n_samples + N_LANES),
        indices=np.empty((3, n_samples + N_LANES), np.int32),
    )


def new_sapling(n_samples: int) -> Sapling:
    return Sapling(
        progress=np.zeros(1, PROGRESS),
        samples=np.empty((2, n_samples + 1), SAMPLE),
        nodes=np.empty(2 * n_samples, NODE),
        growth=np.empty(2 * n_samples, GROWTH),
        waiting=np.empty(n_samples, np.int64),
        members=np.empty(1 << 18, np.int32),
    )


@inline_kernel
def centred(node: Summary, offset: float) -> float:
    return (offset - node.shift) * (1 / node.spread)


def _aligned(size: int, dtype: type) -> Array:
    """Zeros that start on a cache line, so that no vector lies across two."""
    array: Array = np.zeros(size + 16, dtype)
    start = -array.ctypes.data % 64 // array.itemsize
    return array[start : start + size]
