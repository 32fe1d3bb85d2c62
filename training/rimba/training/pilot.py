"""A trial: what a whole forest would lose, estimated out of bag from a few of its trees.

The mean of k trees has the squared error of an endless forest plus the trees' variance over k. Both are
measured on the trial's trees, which gives the error for any number of them.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from rimba.runtime import traversal
from rimba.runtime.arrays import Array, Floats
from rimba.runtime.forest import LEAF, Forest, join
from rimba.runtime.threads import blocks, in_threads
from rimba.training.core.grower import Grower, Tree
from rimba.training.core.lanes import N_LANES
from rimba.training.importance import bits_of
from rimba.training.recipe import Recipe, finish_leaves, grow_tree

MAX_ROWS = 80_000
"""A trial's trees grow on at most this many rows."""
_SCORED_ROWS, _SCORED_VALUES = 20_000, 4_000_000
_TRIAL_COST, _MIN_TREES, _MAX_TREES = 60_000, 6, 32
"""A trial's cost is its trees × their rows × the passes that a split makes over those."""
_MAX_STRETCH = 1.5


class Trial(NamedTuple):
    """The arrays have an entry for each strength of shrinkage."""

    losses: Floats
    stretches: Floats
    """The factor on a prediction's distance from the mean that fits best."""
    trees: list[Tree]


class Pilot:
    """Every trial of one kind of tree gets the same seeds, so that their losses differ by design alone."""

    def __init__(
        self,
        matrix: Array,
        grower: Grower,
        seeds: list[int],
        recipes: list[Recipe],
        may_stretch: bool,
        n_threads: int,
    ) -> None:
        """`recipes` differ only in their shrinkage, and each trial tries them all on the same trees."""
        data, random = grower.data, np.random.default_rng(seeds[0])
        self.seeds, self._recipes, self._may_stretch, self._n_threads = seeds, recipes, may_stretch, n_threads
        self.share = min(MAX_ROWS / len(grower.rows), 1.0)
        self.grower = grower if self.share == 1 else grower.on(_some(grower.rows, MAX_ROWS, random))
        cost = len(self.grower.rows) * max(math.sqrt(matrix.shape[1]) / N_LANES, 1)
        most = min(recipes[0].n_trees // 3, _MAX_TREES)
        self.n_trees = max(int(min(_TRIAL_COST / cost, most)) // 2 * 2, _MIN_TREES)
        n_scored = min(_SCORED_ROWS, max(_SCORED_VALUES // max(matrix.shape[1], data.n_classes), 2_000))
        self._rows = _some(grower.rows, n_scored, random).astype(np.int64)
        self.n_rows = len(self._rows)
        self._matrix = matrix[self._rows]
        self._weights = data.weights[self._rows] if len(data.weights) else np.ones(self.n_rows)
        targets = data.targets[self._rows]
        # Near zero and in a unit of their size, so that squares keep their digits.
        self._origin = 0.0 if data.n_classes else float(np.sort(targets)[self.n_rows // 2])
        self._targets: Array = (
            targets.astype(np.int64) if data.n_classes > 2 else (targets - self._origin) / data.unit
        )
        self._trials: dict[Recipe, Trial] = {}

    def seed(self, recipe: Recipe, number: int) -> int:
        """Of the n-th tree of a kind, in a trial and in the forest alike."""
        return self.seeds[2 * number + recipe.rules.random_cuts]

    def trial(self, recipe: Recipe) -> Trial:
        if recipe not in self._trials:
            scaled = recipe._replace(max_bytes=recipe.max_bytes * self.share)

            def grow_and_sum(run: slice) -> tuple[list[Tree], Floats]:
                numbers = range(run.start, run.stop)
                trees = [grow_tree(self.grower, (scaled, self.seed(recipe, number))) for number in numbers]
                return trees, self._sum(trees)

            parts = list(in_threads(grow_and_sum, blocks(self.n_trees, self.n_trees // 2), self._n_threads))
            losses, stretches = self._estimate(np.add(*(sums for _, sums in parts)), recipe.n_trees)
            self._trials[recipe] = Trial(losses, stretches, [tree for trees, _ in parts for tree in trees])
        return self._trials[recipe]

    def grown(self, recipe: Recipe) -> list[Tree]:
        """Trees of a trial that the forest itself would grow just so."""
        trial = self._trials.get(recipe)
        return trial.trees if trial and self.share == 1 else []

    def _sum(self, trees: list[Tree]) -> Floats:
        """[n_rows, n_recipes, width + 2]: sums over a row's trees of values, their squares, and 1."""
        forest = join([tree.forest for tree in trees])
        if len(self._recipes) > 1:
            forest = _with_a_row_a_leaf(forest)
        width, unit = forest.values.shape[1], self.grower.data.unit
        variants = [finish_leaves(forest, recipe) for recipe in self._recipes]
        table = np.ones((len(variants[0].values), len(variants), width + 2))
        for k, variant in enumerate(variants):
            values = table[:, k, :width] = (variant.values - self._origin) / unit
            table[:, k, width] = np.einsum("ij,ij->i", values, values)
        sums = np.zeros((self.n_rows, table[0].size))
        # As a forest of probabilities, from whose values the traversal takes no offset.
        wide = dataclasses.replace(variants[0], values=table.reshape(len(table), -1), n_classes=table[0].size)
        chosen = bits_of(np.array([tree.out_of_bag for tree in trees]), self._rows)
        traversal.add_trees(wide, self._matrix, range(len(trees)), sums, chosen=chosen)
        return sums.reshape(self.n_rows, len(variants), -1)

    def _estimate(self, sums: Floats, n_trees: int) -> tuple[Floats, Floats]:
        counts, squares = np.maximum(sums[:, :1, -1], 2), sums[:, :, -2]
        weights = self._weights * (sums[:, 0, -1] > 1)
        weights /= weights.sum() or 1
        means = sums[:, :, :-2] / counts[:, :, None]
        mean_squares = np.einsum("ijk,ijk->ij", means, means)
        # Of each mean's square, what comes only of its having fewer trees than the forest will.
        surplus = (squares - counts * mean_squares) / (counts - 1) * (1 / counts - 1 / n_trees)
        power = _mean(mean_squares - surplus, weights)
        if self.grower.data.n_classes > 2:
            return power - 2 * _mean(means[np.arange(self.n_rows), :, self._targets], weights) + 1, np.ones(
                len(power)
            )
        targets, means = self._targets[:, None], means[:, :, 0]
        mean_target, mean = _mean(targets, weights), _mean(means, weights)
        product, target_power = _mean(means * targets, weights), _mean(targets**2, weights)
        plain = power - 2 * product + target_power
        variance, covariance = np.maximum(power - mean**2, 1e-300), product - mean * mean_target
        slope = (covariance / variance).clip(0, 1e6)
        fitted = target_power - mean_target**2 - slope * covariance
        if self.grower.data.n_classes:
            # Probabilities can't be stretched, but how well they rank matters as much as how true they are.
            return (plain + fitted) / 2, np.ones(len(plain))
        # Of a slope above 1, only what its own noise doesn't explain (James and Stein).
        excess = np.maximum(slope - 1, 1e-9)
        excess = (excess - np.maximum(fitted, 0) / (variance * self.n_rows * excess)).clip(
            0, _MAX_STRETCH - 1
        )
        excess *= self._may_stretch
        return plain + excess * (excess * variance + 2 * (variance - covariance)), 1 + excess


def _mean(values: Floats, weights: Floats) -> Floats:
    means: Floats = np.einsum("i,ij->j", weights, values)  # not BLAS, whose threads would change the sum
    return means


def _some(rows: Array, limit: int, random: np.random.Generator) -> Array:
    return np.sort(rows if len(rows) <= limit else random.choice(rows, limit, replace=False))


def _with_a_row_a_leaf(forest: Forest) -> Forest:
    """Values in node order, as shrinkage leaves them."""
    leaves = np.flatnonzero(forest.nodes["kind"] == LEAF)
    values = forest.values[forest.nodes["child"][leaves]]
    forest.nodes["child"][leaves] = np.arange(len(leaves))
    return dataclasses.replace(forest, values=values)
