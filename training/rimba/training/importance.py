"""Permutation importance: how much the loss rises when one feature's values are shuffled among the rows."""

import itertools

import numpy as np

from rimba.runtime import traversal
from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Decision
from rimba.runtime.forest import LEAF, Forest, to_scores
from rimba.runtime.schema import spans_of
from rimba.runtime.threads import blocks, in_threads
from rimba.training.core.coding import unit_of
from rimba.training.examples import Examples
from rimba.training.metrics import squared_errors, trivial_scores

_TRIALS_AT_ONCE, _WALKS_AT_ONCE, _VALUES_AT_ONCE = 64, 8_192, 1_000_000


def permutation_importance(
    forest: Forest,
    examples: Examples,
    *,
    out_of_bag: Array = traversal.ALL_ROWS,
    n_repeats: int = 1,
    seed: int = 0,
    n_threads: int = 1,
) -> Floats:
    """[n_features, n_repeats]: the rise in squared error (Brier score), as a share of the baseline's.

    With the trees' `out_of_bag` bits for these examples, a row is scored only by trees that never saw it.
    """
    targets, spans, width = examples.targets, spans_of(examples.features), forest.values.shape[1]
    unit = 1.0 if forest.n_classes else unit_of(targets)
    n_trees = np.full(len(targets), forest.n_trees)
    if len(out_of_bag):
        n_trees = np.unpackbits(out_of_bag, axis=1, count=len(targets), bitorder="little").sum(axis=0)
    weights = (n_trees > 0) * (1.0 if examples.weights is None else examples.weights)
    donors = [np.random.default_rng([seed, repeat]).permutation(len(targets)) for repeat in range(n_repeats)]
    is_used = np.isin(np.arange(forest.n_columns), forest.nodes["column"][forest.nodes["kind"] != LEAF])
    used = [i for i, span in enumerate(spans) if is_used[span].any()]
    # The first trial shuffles nothing.
    trials = [(slice(0), donors[0]), *((spans[i], donor) for i in used for donor in donors)]
    # Rows that are alike, and each row's variants, are neighbours: their nodes and leaves stay in the cache.
    order = np.argsort(traversal.leaves(forest.tree(0), examples.matrix)[:, 0], kind="stable")

    def losses_of(piece: tuple[slice, slice]) -> Floats:
        rows, some = order[piece[0]], trials[piece[1]]
        each = np.repeat(rows, len(some))
        varied, sums = examples.matrix[each], np.zeros((len(each), width))
        for i, (span, donor) in enumerate(some):
            varied[i :: len(some), span] = examples.matrix[donor[rows], span]
        chosen = bits_of(out_of_bag, each) if len(out_of_bag) else out_of_bag
        traversal.add_trees(forest, varied, range(forest.n_trees), sums, chosen=chosen)
        means = sums / np.maximum(n_trees[each], 1)[:, None] + forest.offset
        errors = squared_errors(targets[each], to_scores(means, forest.n_classes, Decision()), unit)
        losses: Floats = (errors * weights[each]).reshape(len(rows), -1).sum(axis=0)
        return losses

    n_walks = min(_WALKS_AT_ONCE, _VALUES_AT_ONCE // max(forest.n_columns, width))
    n_rows = max(n_walks // min(len(trials), _TRIALS_AT_ONCE), 1)
    pieces = list(itertools.product(blocks(len(targets), n_rows), blocks(len(trials), _TRIALS_AT_ONCE)))
    totals = np.zeros(len(trials))
    for (_, some), losses in zip(pieces, in_threads(losses_of, pieces, n_threads), strict=True):
        totals[some] += losses
    trivial = squared_errors(targets, trivial_scores(targets, forest.n_classes, examples.weights), unit)
    baseline = float(np.average(trivial, weights=examples.weights) * weights.sum()) or 1.0
    rises = np.zeros((len(spans), n_repeats))
    rises[used] = (totals[1:] - totals[0]).reshape(-1, n_repeats) / baseline
    return rises


def bits_of(out_of_bag: Array, rows: Array) -> Array:
    """The trees' out-of-bag bits for some of the rows."""
    return np.packbits(
        (out_of_bag[:, rows >> 3] >> (rows & 7).astype(np.uint8)) & 1, axis=1, bitorder="little"
    )
