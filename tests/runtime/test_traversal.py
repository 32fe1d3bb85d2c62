"""The compiled traversal against a walk of the forest's own nodes, one row at a time."""

import numpy as np
import pytest

from rimba.runtime import steps, traversal
from rimba.runtime.forest import LEAF, NODE, NUMBER, SET, Forest, join

# Neighbours that float32 merges, values that it can't hold, and both zeros.
NUMBERS = [0.0, -0.0, 1e-320, -1e-50, 1.0, 1 + 1e-12, 1 - 1e-12, 1.7e9, 1.7e9 + 1, 1e300, 2e300, -1e300, 0.1]
# Every float32 near 3 and -3, and the numbers midway between them.
NUMBERS += [sign * (3 + step * 2.0**-23) for sign in (1, -1) for step in range(-5, 6)]
CODES = [0, 1, 2, 3, 63, 64, 65, 700, 701]


def random_tree(random, n_splits):
    """Columns 0 and 1 are numbers. 2 and 3 are codes, and are split both by sets and by thresholds."""
    nodes, leaves, sets = np.zeros(2 * n_splits + 1, NODE), [0], {}
    for left in range(1, len(nodes), 2):
        at, column = leaves.pop(random.integers(len(leaves))), random.integers(4)
        nodes[at] = (random.choice([*NUMBERS, np.inf]), left, column, NUMBER, random.integers(2))
        if column >= 2 and random.random() < 0.8:
            nodes["kind"][at], sets[at] = SET, np.unique(random.choice(CODES[:-1], 3))
        leaves += [left, left + 1]
    nodes["child"][leaves] = range(len(leaves))
    nodes["threshold"][sorted(sets)] = range(len(sets))
    members = [np.empty(0, np.int32), *(sets[at] for at in sorted(sets))]
    values, set_bounds = random.normal(size=(len(leaves), 1)), np.cumsum([len(codes) for codes in members])
    return Forest(
        nodes, np.array([0, len(nodes)]), values, np.concatenate(members, dtype=np.int32), set_bounds, 4, 0
    )


def leaf_of(forest, at, row):
    while forest.nodes[at]["kind"] != LEAF:
        threshold, child, column, kind, missing_left = forest.nodes[at].item()
        x = float(row[column])
        goes_left = (
            missing_left if np.isnan(x) else x in forest.members_of(at) if kind == SET else x <= threshold
        )
        at = child + (not goes_left)
    return at


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("missing", [[], [np.nan]])
@pytest.mark.parametrize("limits", [{}, {"SET_BITS": 500}, {"SET_BITS": 0}, {"_LINK_BITS": 9}])
def test_rows_reach_the_leaves_that_the_nodes_send_them_to(dtype, missing, limits, monkeypatch):
    for name, limit in limits.items():
        monkeypatch.setattr(steps, name, limit)
    monkeypatch.setattr(traversal, "_WALKS_FOR_THREADS", 0)
    random = np.random.default_rng(0)
    forest = join([random_tree(random, n_splits) for n_splits in (0, 1, 30, 200, 60)])
    numbers = [x for x in NUMBERS if abs(x) <= float(np.finfo(dtype).max)]
    columns = [random.choice([*values, *missing], 601) for values in (numbers, numbers, CODES, CODES)]
    matrix = np.column_stack(columns).astype(dtype)
    expected = np.array([[leaf_of(forest, root, row) for root in forest.bounds[:-1]] for row in matrix])
    np.testing.assert_array_equal(traversal.leaves(forest, matrix, n_threads=2), expected)

    chosen = random.random((forest.n_trees, len(matrix))) < 0.4
    sums, moments = np.zeros((len(matrix), 1)), np.zeros((len(matrix), 2))
    bits = np.packbits(chosen, axis=1, bitorder="little")
    traversal.add_trees(
        forest, matrix, range(forest.n_trees), sums, chosen=bits, moments=moments, unit=2, n_threads=2
    )
    values = forest.values[forest.nodes["child"][expected], 0] * chosen.T
    np.testing.assert_allclose(sums[:, 0], values.sum(axis=1))
    np.testing.assert_allclose(moments.T, [chosen.sum(axis=0), np.square(values / 2).sum(axis=1)])
