"""Rows like those that a model was trained on, made from the artefact alone.

The card knows each column's distribution but not how columns go together. The trees know that: a row takes
a leaf, by its training weight, and then for each feature a typical value that leads there. These
candidates are then weighted until they fill the upper nodes of all the trees as the training rows did.
"""

import math

import numpy as np

from rimba.runtime import traversal
from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Card, Distribution
from rimba.runtime.encoding import Encoder
from rimba.runtime.errors import RimbaError
from rimba.runtime.forest import LEAF, Forest
from rimba.runtime.model import Model
from rimba.runtime.rules import Condition, path_to

_N_TYPICAL = 2_000
_N_CANDIDATES, _MAX_VALUES = 24_000, 20_000_000
_ROWS_PER_LEAF = 12
_CELL_SHARE, _RAKED_TREES, _N_ROUNDS, _DAMPING, _MAX_WEIGHT = 0.04, 100, 5, 0.3, 30


def simulate(model: Model, n_rows: int) -> Floats:
    """Encoded rows, the same each time. Those that are alike by construction are neighbours."""
    card, forest = model.card, model.forest
    if not card.distributions:
        raise RimbaError("this model's card doesn't describe its training rows; give a table with --data")
    random = np.random.default_rng(0)
    candidates = _candidates(card, forest, min(_N_CANDIDATES, _MAX_VALUES // forest.n_columns), random)
    weights = _rake(forest, traversal.leaves(forest, candidates))
    return candidates[np.sort(random.choice(len(candidates), n_rows, p=weights / weights.sum()))]


def _rake(forest: Forest, leaves: Array) -> Floats:
    """The rows' weights, by iterative proportional fitting to nodes that hold a few percent of the rows."""
    shares, cell = forest.node_statistics()[0], np.arange(len(forest.nodes))
    shares /= np.repeat(shares[forest.bounds[:-1]], np.diff(forest.bounds))
    for splits in forest.levels():
        small = splits[shares[splits] < _CELL_SHARE]
        left = forest.nodes["child"][small]
        cell[left] = cell[left + 1] = cell[small]
    trees = [np.unique(cell[reached], return_inverse=True) for reached in leaves.T[:_RAKED_TREES]]
    weights = np.ones(len(leaves))
    for cells, of_row in trees * _N_ROUNDS:
        ratios = shares[cells] * len(weights) / np.bincount(of_row, weights)
        # Part of the way, and within bounds, since each tree's shares are those of its own sample.
        weights = np.clip(weights * (ratios**_DAMPING)[of_row], 1e-6, _MAX_WEIGHT)
    return weights


def _candidates(card: Card, forest: Forest, n_rows: int, random: np.random.Generator) -> Floats:
    encoder = Encoder(card.features)
    typical = encoder.widen(
        np.column_stack(
            [
                _draw(card.distributions[span.start], feature.type == "categorical", random)
                for feature, span in zip(card.features, encoder.spans, strict=True)
            ]
        )
    )
    columns = np.ascontiguousarray(typical.T)
    feature_of = [i for i, span in enumerate(encoder.spans) for _ in range(span.start, span.stop)]
    matrix = typical[random.integers(_N_TYPICAL, size=n_rows)]
    weights = np.where(forest.nodes["kind"] == LEAF, forest.nodes["threshold"], 0)
    starts, parents = range(0, n_rows, _ROWS_PER_LEAF), forest.parents()
    for start, leaf in zip(
        starts, random.choice(len(weights), len(starts), p=weights / weights.sum()), strict=True
    ):
        rows, path = matrix[start : start + _ROWS_PER_LEAF], path_to(forest, parents, int(leaf))
        passing: dict[int, Array] = {}
        for column, condition in path.items():
            passing[feature_of[column]] = _passes(condition, columns[column]) & passing.get(
                feature_of[column], True
            )
        for feature, passes in passing.items():
            span, choices = encoder.spans[feature], np.flatnonzero(passes)
            if len(choices):
                rows[:, span] = typical[choices[random.integers(len(choices), size=len(rows))], span]
            elif span.stop - span.start == 1:
                rows[:, span] = _any_passing(path[span.start])
    return matrix


def _draw(distribution: Distribution, is_categorical: bool, random: np.random.Generator) -> Floats:
    counts = np.array([*distribution.counts, distribution.missing], float)
    bins = random.choice(len(counts), _N_TYPICAL, p=counts / counts.sum())
    if is_categorical:
        return np.where(bins < len(distribution.counts), bins + 1, np.nan)
    ends = np.array([distribution.minimum, *distribution.edges, distribution.maximum, None], float)
    place = random.random(_N_TYPICAL)
    # The outer bins reach to the most extreme values, and most of their rows lie near the inner edge.
    place = np.select([bins == 0, bins == len(distribution.edges)], [1 - place**4, place**4], place)
    low, high = ends[bins], ends[bins + 1]
    if distribution.counts[0] > 2 * counts[:-1].sum() / len(distribution.counts) and distribution.edges:
        high[bins == 0] = low[bins == 0]  # only one frequent value, such as 0, overfills a bin
    values: Floats = low * (1 - place) + high * place
    if distribution.whole:
        values = np.clip(values.round(), np.where(bins, np.floor(low) + 1, low), np.floor(high))
    elif len(distribution.edges) > 1 and 1e-12 < (width := np.median(np.diff(distribution.edges))) < 1e12:
        values = values.round(1 - math.floor(math.log10(width * 3)))  # for short thresholds
    return values


def _passes(condition: Condition, values: Floats) -> Array:
    passes = (condition.low < values) & (values <= condition.high)
    if condition.among is not None:
        passes &= np.isin(values, list(condition.among))
    if condition.outside:
        passes &= ~np.isin(values, list(condition.outside))
    return passes | np.isnan(values) if condition.missing else passes


def _any_passing(condition: Condition) -> float:
    """For a condition too narrow for any typical value."""
    if condition.among is not None:
        return min(condition.among - condition.outside, default=math.nan)
    ends = (
        condition.high,
        math.nextafter(condition.low, math.inf) if condition.low > -math.inf else math.nan,
    )
    return next((end for end in ends if math.isfinite(end)), math.nan)
