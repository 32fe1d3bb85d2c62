"""A tree on its own, which can choose how far it is pruned."""

from typing import Any

import numpy as np

from rimba.runtime.arrays import Floats
from rimba.training.core.grower import Grower
from rimba.training.examples import Examples
from rimba.training.folds import default_folds
from rimba.training.parameters import Parameters
from rimba.training.pruning import losses_along, node_losses, pruning_path, reduce_error
from rimba.training.recipe import Grown, Task, draw_seeds, finish_tree, grow_tree, make_recipe, new_grower


def grow_single(
    examples: Examples, grower: Grower, task: Task, parameters: Parameters, validation: Examples | None
) -> tuple[Grown, dict[str, Any]]:
    """The tree, and what was tuned."""
    recipe, seed = task
    tuned, unit = {}, grower.data.unit
    if parameters.ccp_alpha == "cv":
        recipe = recipe._replace(ccp_alpha=_choose_alpha(examples, grower, task))
        tuned["ccp_alpha"] = min(recipe.ccp_alpha * unit * unit, np.finfo(float).max.item())
    tree = grow_tree(grower, (recipe, seed))
    if validation is not None:
        tree = reduce_error(tree, validation, unit)
    return finish_tree(tree, recipe), tuned


def cost_complexity_path(examples: Examples, parameters: Parameters) -> tuple[Floats, Floats]:
    """Each `ccp_alpha` at which the tree changes, and the total impurity of its leaves then."""
    grower = new_grower(examples, parameters)
    seed = draw_seeds(np.random.default_rng(parameters.random_state), 1)[0]
    recipe = make_recipe(parameters, grower)
    alphas, removed = pruning_path(grow_tree(grower, (recipe, seed)))
    unit, weights = grower.data.unit, grower.data.weights if len(grower.data.weights) else None
    if examples.classes:
        shares = np.bincount(examples.targets, weights)
        shares = shares[shares > 0] / shares.sum()
        root = -np.dot(shares, np.log2(shares)) if recipe.rules.entropy else 1 - np.dot(shares, shares)
    else:
        values = (examples.targets - examples.targets[0]) / unit
        root = np.average(np.square(values - np.average(values, weights=weights)), weights=weights)
    return alphas * unit * unit, np.maximum(root - removed, 0) * unit * unit


def _choose_alpha(examples: Examples, grower: Grower, task: Task) -> float:
    """The alpha with the least cross-validated squared error; of equals, the largest."""
    path, _ = pruning_path(grow_tree(grower, task))
    # One from within each stretch of the path, where the tree is the same.
    alphas = np.append(np.sqrt(path[:-1] * path[1:]), 2 * path[-1])
    losses = np.zeros(len(alphas))
    for training, held in default_folds(examples).splits():
        if len((part := grower.on(training)).rows):
            tree = grow_tree(part, task)
            by_node = node_losses(tree.forest, examples.take(held), grower.data.unit, by_label=False)
            losses += losses_along(tree, by_node, alphas)
    return float(alphas[np.flatnonzero(losses <= losses.min() + 1e-12 * np.abs(losses).max())[-1]])
