"""Permutation importance: how much the loss rises when one feature's values are shuffled among the rows."""

import numpy as np

from rimba.runtime import traversal
from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Decision
from rimba.runtime.forest import LEAF, Forest, to_scores
from rimba.runtime.schema import spans_of
from rimba.runtime.threads import in_threads
from rimba.training.core.coding import unit_of
from rimba.training.examples import Examples
from rimba.training.metrics import squared_errors, trivial_scores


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
    targets, n_classes = examples.targets, forest.n_classes
    unit = 1.0 if n_classes else unit_of(targets)

    n_trees = np.full(len(targets), forest.n_trees)
    if len(out_of_bag):
        n_trees = np.unpackbits(out_of_bag, axis=1, count=len(targets), bitorder="little").sum(axis=0)
    weights = (n_trees > 0) * (1.0 if examples.weights is None else examples.weights)

    def loss(matrix: Array) -> float:
        means = np.zeros((len(matrix), forest.values.shape[1]))
        traversal.add_trees(forest, matrix, range(forest.n_trees), means, chosen=out_of_bag)
        means /= np.maximum(n_trees, 1)[:, None]
        errors = squared_errors(targets, to_scores(means + forest.offset, n_classes, Decision()), unit)
        return float(np.sum(errors * weights) / (weights.sum() or 1))

    def shuffled_loss(trial: tuple[slice, int]) -> float:
        span, repeat = trial
        if not is_used[span].any():
            return unshuffled
        matrix = examples.matrix.copy()
        matrix[:, span] = matrix[np.random.default_rng([seed, repeat]).permutation(len(matrix)), span]
        return loss(matrix)

    is_used = (
        np.bincount(forest.nodes["column"][forest.nodes["kind"] != LEAF], minlength=forest.n_columns) > 0
    )
    unshuffled = loss(examples.matrix)
    trials = [(span, repeat) for span in spans_of(examples.features) for repeat in range(n_repeats)]
    losses = np.array(list(in_threads(shuffled_loss, trials, n_threads))).reshape(-1, n_repeats)
    trivial = squared_errors(targets, trivial_scores(targets, n_classes, examples.weights), unit)
    rises: Floats = (losses - unshuffled) / (float(np.average(trivial, weights=examples.weights)) or 1.0)
    return rises


def bits_of(out_of_bag: Array, rows: Array) -> Array:
    """The trees' out-of-bag bits for some of the rows."""
    return np.packbits(
        (out_of_bag[:, rows >> 3] >> (rows & 7).astype(np.uint8)) & 1, axis=1, bitorder="little"
    )
