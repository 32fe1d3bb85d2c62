"""Parameters made definite for one table, and growing a tree by them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.errors import RimbaError
from rimba.runtime.forest import Forest
from rimba.runtime.readback import MAX_DEPTH
from rimba.runtime.schema import columns_of
from rimba.training.core.coding import code_dataset
from rimba.training.core.grower import Grower, Order, Tree
from rimba.training.core.workspace import Rules
from rimba.training.decision import find_class
from rimba.training.examples import Examples, check_weights
from rimba.training.leaves import harden, shrink, stretch
from rimba.training.parameters import AUTO, Parameters, count_of
from rimba.training.pruning import prune, split_alphas

_SPLIT_BYTES = 33
"""The most that a split and a leaf take in the model file, with a whole-number training weight."""
_FRACTIONAL_WEIGHT_BYTES = 9
_TREE_BYTES = 600
"""Its share of the operators."""


class Recipe(NamedTuple):
    rules: Rules
    n_trees: int
    share: float
    replace: bool
    shrinkage: float
    ccp_alpha: float
    """In the dataset's unit squared."""
    hard_vote: bool
    stretch: float
    """A factor on each leaf's distance from the middle of `targets`."""
    targets: tuple[float, float, float]
    """Their least, mean and greatest."""
    max_bytes: float = math.inf
    """For all the trees together."""


class Grown(NamedTuple):
    """A finished tree, without what only pruning needs."""

    forest: Forest
    gains: Floats
    """By column."""
    out_of_bag: Array


type Task = tuple[Recipe, int]
"""A recipe and a seed."""
type Runner = Callable[[Callable[[Grower, Task], Grown], Grower, Sequence[Task]], Iterator[Grown]]
"""Yields `work(grower, task)` for each task, in order. All three can be pickled."""


def make_recipe(parameters: Parameters, grower: Grower) -> Recipe:
    """What is left to the pilot starts as in a classic random forest."""
    n_rows, n_columns = len(grower.rows), len(grower.data.traits)
    if grower.data.n_classes and parameters.stretch != AUTO:
        raise RimbaError("stretch (--stretch) is for a regression, and these are classes; drop it")
    is_single, unit = parameters.single_tree, grower.data.unit
    is_entropy = parameters.criterion in ("entropy", "log_loss")
    if parameters.criterion != AUTO and (parameters.criterion == "squared_error") == bool(
        grower.data.n_classes
    ):
        choices = "'gini' or 'entropy'" if grower.data.n_classes else "'squared_error'"
        raise RimbaError(
            f"criterion (--criterion) {parameters.criterion!r} is for the other task; use {choices}"
        )
    leaf = 1 if parameters.min_samples_leaf == AUTO else count_of(parameters.min_samples_leaf, n_rows)
    rules = Rules(
        max_features=_max_features(parameters, n_columns, grower.data.n_classes),
        max_depth=int(min(parameters.max_depth or MAX_DEPTH, MAX_DEPTH)),
        min_samples_split=min(max(count_of(parameters.min_samples_split, n_rows), 2), n_rows + 1),
        min_samples_leaf=min(leaf, n_rows),
        min_weight_fraction_leaf=float(parameters.min_weight_fraction_leaf),
        max_leaf_nodes=int(min(parameters.max_leaf_nodes or 0, n_rows + 1)),
        min_impurity_decrease=_in_gain_units(parameters.min_impurity_decrease, unit),
        entropy=is_entropy,
        exact=bool(is_single),
        random_cuts=parameters.splitter == "random",
        best_first=parameters.max_leaf_nodes is not None,
    )
    samples = 1.0 if is_single or parameters.max_samples is None else parameters.max_samples
    return Recipe(
        rules,
        n_trees=1 if is_single else int(parameters.n_estimators),
        share=min(samples / n_rows if isinstance(samples, Integral) else float(samples), 1.0),
        replace=bool(parameters.bootstrap) and not is_single,
        shrinkage=0.0 if parameters.shrinkage == AUTO else float(parameters.shrinkage),
        ccp_alpha=0.0 if parameters.ccp_alpha == "cv" else _in_gain_units(parameters.ccp_alpha, unit),
        hard_vote=parameters.voting == "hard",
        stretch=1.0 if parameters.stretch == AUTO else float(parameters.stretch),
        targets=_target_range(grower),
    )


def with_rules(recipe: Recipe, **changes: Any) -> Recipe:
    return recipe._replace(rules=recipe.rules._replace(**changes))


def grow_tree(grower: Grower, task: Task) -> Tree:
    """The tree with its splits final and its leaves as they grew."""
    recipe, seed = task
    n_classes, weights = grower.data.n_classes, grower.data.weights
    row_bytes = 8.0 * n_classes if n_classes > 2 else 0.0
    # The leaves of one class share a row of the table, unless shrinkage makes every leaf differ.
    rules = recipe.rules._replace(
        max_bytes=recipe.max_bytes / recipe.n_trees - _TREE_BYTES - row_bytes,
        split_bytes=_SPLIT_BYTES
        + _FRACTIONAL_WEIGHT_BYTES * bool(len(weights))
        + row_bytes * bool(recipe.shrinkage),
        mixed_leaf_bytes=0.0 if recipe.shrinkage else row_bytes,
    )
    tree = grower.grow(Order(rules, seed, recipe.share, recipe.replace))
    return prune(tree, split_alphas(tree) > recipe.ccp_alpha) if recipe.ccp_alpha else tree


def finish_leaves(forest: Forest, recipe: Recipe) -> Forest:
    forest = shrink(forest, recipe.shrinkage) if recipe.shrinkage else forest
    forest = stretch(forest, recipe.stretch, *recipe.targets) if recipe.stretch != 1 else forest
    return harden(forest) if recipe.hard_vote else forest


def finish_tree(tree: Tree, recipe: Recipe) -> Grown:
    nodes = tree.forest.nodes
    gains: Array = np.bincount(nodes["column"], tree.gains, tree.forest.n_columns)
    return Grown(finish_leaves(tree.forest, recipe), gains, tree.out_of_bag)


def grow_and_finish(grower: Grower, task: Task) -> Grown:
    return finish_tree(grow_tree(grower, task), task[0])


def _max_features(parameters: Parameters, n_columns: int, n_classes: int) -> int:
    asked = parameters.max_features
    if asked is None or (asked == AUTO and parameters.single_tree):
        return n_columns
    if isinstance(asked, str):
        classic = math.sqrt(n_columns) if n_classes else n_columns / 3
        count = {"sqrt": math.sqrt(n_columns), "log2": math.log2(n_columns), AUTO: classic}[asked]
    else:
        count = asked if isinstance(asked, Integral) else asked * n_columns + 1e-9
    return min(max(int(count), 1), n_columns)


def _target_range(grower: Grower) -> tuple[float, float, float]:
    data = grower.data
    targets, weights = data.targets[grower.rows], data.weights[grower.rows] if len(data.weights) else None
    least = float(targets.min())
    return (
        least,
        least + float(np.average((targets - least) / data.unit, weights=weights)) * data.unit,
        float(targets.max()),
    )


def _in_gain_units(impurity: float | str, unit: float) -> float:
    return float(impurity) / unit / unit


def new_grower(examples: Examples, parameters: Parameters) -> Grower:
    categorical = np.array([column.feature.type == "categorical" for column in columns_of(examples.features)])
    weights = _growth_weights(examples, parameters.class_weight)
    matrix, targets = examples.matrix, examples.targets
    return Grower(
        code_dataset(matrix, categorical, targets, weights, examples.n_classes, parameters.n_threads)
    )


def draw_seeds(random: np.random.Generator, n_trees: int) -> list[int]:
    """All are drawn before any tree grows, so the threads can't change the model."""
    return [int(seed) for seed in np.random.default_rng(random.integers(2**63)).integers(2**63, size=n_trees)]


def _growth_weights(examples: Examples, class_weight: Mapping[Any, float] | str | None) -> Floats | None:
    """Sample weights times class weights. Scores are weighted by the first alone."""
    if class_weight is None or not examples.classes:
        return examples.weights
    if isinstance(class_weight, str):
        totals = np.bincount(examples.targets, examples.weights, examples.n_classes)
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    else:
        factors = np.ones(examples.n_classes)
        for label, factor in class_weight.items():
            factors[find_class(label, examples.classes, "class_weight (--class-weight)")] = factor
    return check_weights(
        factors[examples.targets] * (1 if examples.weights is None else examples.weights),
        len(examples.targets),
    )
