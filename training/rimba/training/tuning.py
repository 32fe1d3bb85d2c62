"""The pilot: a few trees for each candidate choose the parameters that are left to it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from rimba.runtime.arrays import Array
from rimba.runtime.forest import join
from rimba.runtime.threads import in_threads
from rimba.training.core.grower import Grower, Tree
from rimba.training.heldout import TreeSums
from rimba.training.parameters import AUTO, Parameters
from rimba.training.recipe import Grown, Recipe, finish_tree, grow_tree


def tune(
    matrix: Array,
    grower: Grower,
    recipe: Recipe,
    parameters: Parameters,
    seeds: Sequence[int],
    progress: Callable[[str, int, int], None],
) -> tuple[Recipe, dict[str, Any], list[Grown]]:
    if not parameters.has_out_of_bag or AUTO not in (parameters.max_features, parameters.min_samples_leaf):
        return recipe, {}, []
    p = len(grower.data.traits)
    features = (
        sorted({max(1, int(math.sqrt(p))), max(1, p // 3)})
        if parameters.max_features == AUTO
        else [recipe.rules.max_features]
    )
    leaves = [5, 1] if parameters.min_samples_leaf == AUTO else [recipe.rules.min_samples_leaf]
    best = None
    for m in features:
        for leaf in leaves:
            candidate = recipe._replace(rules=recipe.rules._replace(max_features=m, min_samples_leaf=leaf))
            trees = list(
                in_threads(
                    partial(grow_tree, grower), [(candidate, s) for s in seeds[:10]], parameters.n_threads
                )
            )
            loss = _loss(matrix, grower, trees)
            if best is None or loss < best[0]:
                best = (loss, candidate, trees)
    assert best
    _, recipe, trees = best
    tuned = {"max_features": recipe.rules.max_features, "min_samples_leaf": recipe.rules.min_samples_leaf}
    return recipe, tuned, [finish_tree(tree, recipe) for tree in trees]


def _loss(matrix: Array, grower: Grower, trees: list[Tree]) -> float:
    forest = join([tree.forest for tree in trees])
    sums = TreeSums(forest, matrix, 1)
    sums.add(range(len(trees)), np.array([tree.out_of_bag for tree in trees]))
    means, targets = sums.means(), grower.data.targets
    truth = targets[:, None] == np.arange(forest.n_classes) if forest.n_classes > 2 else targets[:, None]
    return float(np.nansum(np.square((means - truth) / grower.data.unit)))
