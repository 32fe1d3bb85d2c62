"""Choosing the parameters that are left on "auto". docs/training.md gives the method and its reasons.

A tuned forest has two kinds of tree: those that search a few features for the best cut, and those that
try one random cut in many. Their errors differ, so a blend is seldom worse than the better kind, and
much safer than a choice between them made on few rows.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.training.core.grower import Grower, Tree
from rimba.training.core.lanes import N_LANES
from rimba.training.parameters import AUTO, Parameters
from rimba.training.pilot import Pilot
from rimba.training.recipe import Recipe, Task, draw_seeds, with_rules

_MIN_ROWS = 50
"""Fewer rows can't tell one candidate from another."""
_LEAVES, _FIRST_LEAF = (1, 2, 5, 12, 30), 2
_SHRINKAGES = (0.0, 4.0, 16.0, 64.0, 256.0)
_MAX_SHRUNK_CLASSES = 10
"""Shrinkage gives each leaf its own row of probabilities, which with more classes costs too much room."""
_TIE = 0.008
"""Losses within this share of each other are equal, and then the smaller model wins."""
_ENTROPY_CELLS = 20_000
"""Entropy is a little better than Gini and twice as slow, so it is for up to this many rows × classes."""
_SUBSAMPLE, _MIN_SUBSAMPLED_TREES = 0.8, 50


class Plan(NamedTuple):
    tasks: list[Task]
    """One for each tree."""
    tuned: dict[str, Any]
    grown: dict[int, Tree]
    """By their place in `tasks`: the trees that the pilot has already grown."""


def plan_forest(
    matrix: Array,
    grower: Grower,
    recipe: Recipe,
    parameters: Parameters,
    random: np.random.Generator,
    progress: Callable[[str, int, int], None],
) -> Plan:
    seeds = draw_seeds(random, 2 * max(recipe.n_trees, 32))
    if not parameters.is_tuned:
        return Plan([(recipe, seed) for seed in seeds[: recipe.n_trees]], {}, {})
    progress("Tuning on a pilot", 0, 1)
    n_classes, n_rows = grower.data.n_classes, len(grower.rows)
    if parameters.criterion == AUTO and 0 < n_rows * n_classes <= _ENTROPY_CELLS:
        recipe = with_rules(recipe, entropy=True)
    may_shrink = parameters.shrinkage == AUTO and n_classes <= _MAX_SHRUNK_CLASSES and not recipe.hard_vote
    strengths = _SHRINKAGES if may_shrink else (recipe.shrinkage,)
    finishes = [recipe._replace(shrinkage=strength) for strength in strengths]
    pilot = Pilot(matrix, grower, seeds, finishes, parameters.stretch == AUTO, parameters.n_threads)
    search = _Search(pilot, parameters, len(grower.data.traits))
    kinds, best, stretch = search.first_kinds(recipe), 0, recipe.stretch
    if n_rows >= _MIN_ROWS:
        kinds = search.improve(kinds)
        best = int(np.argmin(search.losses(kinds)))
        if parameters.stretch == AUTO:
            stretch = round(float(np.mean([pilot.trial(kind).stretches[best] for kind in kinds])), 3)
    final = [kind._replace(shrinkage=strengths[best], stretch=stretch) for kind in kinds]
    is_cut_short = n_rows >= _MIN_ROWS and search.is_cut_short(kinds)
    # Where no smoothing helps, the rows hold little noise, and a tree gains from seeing more of them.
    is_clean = n_rows >= _MIN_ROWS and kinds[0].rules.min_samples_leaf == 1 and not strengths[best]
    may_subsample = (parameters.bootstrap, parameters.max_samples) == (AUTO, None)
    if is_cut_short:
        final = [with_rules(kind, best_first=True) for kind in final]
    elif is_clean and may_subsample and kinds[0].n_trees >= _MIN_SUBSAMPLED_TREES:
        # A tree that outgrows its room depth first would have to start again.
        if not search.has_room(kinds):
            final = [with_rules(kind, best_first=True) for kind in final]
        final = [kind._replace(share=_SUBSAMPLE, replace=False) for kind in final]
    # With more than two classes, shrinkage changes what a split costs, and so where a tree must stop.
    is_reusable = final[0].replace == kinds[0].replace and not is_cut_short and (n_classes <= 2 or not best)

    plan, counts = Plan([], {}, {}), [0, 0]
    for place in range(kinds[0].n_trees):
        kind, trees = final[place % len(kinds)], pilot.grown(kinds[place % len(kinds)])
        number = counts[kind.rules.random_cuts]
        counts[kind.rules.random_cuts] += 1
        plan.tasks.append((kind, pilot.seed(kind, number)))
        if is_reusable and number < len(trees):
            plan.grown[place] = trees[number]
    plan.tuned.update(_describe(final[: len(plan.tasks)], counts[True], parameters, n_classes))
    return plan


class _Search:
    """A blend is a list of recipes that the trees take in turn."""

    def __init__(self, pilot: Pilot, parameters: Parameters, n_columns: int) -> None:
        self._pilot, self._parameters, self._n_columns = pilot, parameters, n_columns
        self._noise = 1 / math.sqrt(pilot.n_rows)
        """About the share by which two trials' losses differ by chance."""

    def first_kinds(self, recipe: Recipe) -> list[Recipe]:
        splitter = self._parameters.splitter
        kinds = [
            with_rules(recipe, random_cuts=cuts)
            for cuts in (False, True)
            if splitter in (AUTO, "random" if cuts else "best")
        ]
        return [with_rules(kind, max_features=self._feature_counts(kind)[0]) for kind in kinds]

    def improve(self, kinds: list[Recipe]) -> list[Recipe]:
        step = self._choose_leaf(kinds[:1], _FIRST_LEAF)
        kinds = self._blend([self._choose_features(kind) for kind in self._sized(kinds, step)])
        step = self._choose_leaf(kinds[:1] if self._pilot.n_trees < 16 else kinds, step)
        kinds = self._sized(kinds, step)
        # In a file of fixed size, fewer trees can each be larger.
        while self._parameters.max_size and kinds[0].n_trees > 1 and self.is_cut_short(kinds):
            fewer = [kind._replace(n_trees=kind.n_trees // 2) for kind in dict.fromkeys(kinds)]
            step = self._choose_leaf(fewer[:1], step)
            fewer = self._blend(self._sized(fewer, step))
            if self._loss(fewer) >= self._loss(kinds):
                break
            kinds = fewer
        return kinds

    def losses(self, kinds: Sequence[Recipe]) -> Floats:
        losses: Floats = np.mean([self._pilot.trial(kind).losses for kind in kinds], axis=0)
        return losses

    def is_cut_short(self, kinds: Sequence[Recipe]) -> bool:
        return any(tree.is_cut_short for kind in kinds for tree in self._pilot.trial(kind).trees)

    def has_room(self, kinds: Sequence[Recipe]) -> bool:
        """For trees on `_SUBSAMPLE` of the rows, where a bootstrap holds 1 - 1/e of them."""
        largest = max(tree.n_bytes for kind in kinds for tree in self._pilot.trial(kind).trees)
        growth = _SUBSAMPLE / (1 - 1 / math.e) / self._pilot.share
        return largest * growth * kinds[0].n_trees <= kinds[0].max_bytes

    def _loss(self, kinds: Sequence[Recipe]) -> float:
        return max(float(self.losses(kinds).min()), 1e-300)

    def _feature_counts(self, kind: Recipe) -> list[int]:
        """The candidates: first the one that others must clearly beat."""
        if self._parameters.max_features != AUTO:
            return [kind.rules.max_features]
        p, root = self._n_columns, math.sqrt(self._n_columns)
        many = min(4 * root, p) if kind.rules.random_cuts else 2 * p / 3
        many = many // N_LANES * N_LANES or many  # a pass over the rows costs the same with idle lanes
        counts = [many, p / 3] if kind.rules.random_cuts else [root, p / 3, many]
        return list(dict.fromkeys(max(int(count), 1) for count in counts))

    def _choose_features(self, kind: Recipe) -> Recipe:
        best, bar = kind, self._loss([kind]) * (1 - max(self._noise, _TIE))
        for tried, count in enumerate(self._feature_counts(kind)[1:]):
            if tried and best == kind and count >= 2 * kind.rules.max_features + 2:
                break  # a step in that direction has already failed
            if (loss := self._loss([other := with_rules(kind, max_features=count)])) < bar:
                best, bar = other, loss * (1 - _TIE)
        return best

    def _choose_leaf(self, kinds: list[Recipe], start: int) -> int:
        """Walk the leaf sizes from `start`: up while the loss holds, or down while it clearly falls."""
        if self._parameters.min_samples_leaf != AUTO:
            return start
        step, least = start, self._loss(self._sized(kinds, start))
        wants_smoothing = np.argmin(self.losses(self._sized(kinds, start))) > 0
        for direction in (1, -1) if wants_smoothing else (-1, 1):
            while 0 <= step + direction < len(_LEAVES):
                loss = self._loss(self._sized(kinds, step + direction))
                if loss > least * (1 + direction * _TIE):
                    break
                step, least = step + direction, min(least, loss)
            if step != start:
                break
        return step

    def _sized(self, kinds: list[Recipe], step: int) -> list[Recipe]:
        if self._parameters.min_samples_leaf != AUTO:
            return kinds
        return [with_rules(kind, min_samples_leaf=_LEAVES[step]) for kind in kinds]

    def _blend(self, kinds: list[Recipe]) -> list[Recipe]:
        """Equal shares, unless one kind is clearly worse. The better comes first."""
        better, worse = (
            min(kinds, key=lambda kind: self._loss([kind])),
            max(kinds, key=lambda kind: self._loss([kind])),
        )
        gap, clear = self._loss([worse]) / self._loss([better]) - 1, 2 * self._noise + 0.02
        if len(kinds) == 1 or gap > 2 * clear:
            return [better]
        return [better] * (3 if gap > clear else 1) + [kind for kind in kinds if kind != better]


def _describe(kinds: list[Recipe], n_random: int, parameters: Parameters, n_classes: int) -> dict[str, Any]:
    """What was chosen, under the names of the parameters that were left open."""
    first, *others = sorted(set(kinds), key=lambda kind: kind.rules.random_cuts)
    chosen: dict[str, Any] = {
        "min_samples_leaf": first.rules.min_samples_leaf,
        "max_features": first.rules.max_features,
        "splitter": "mixed" if others else "random" if n_random else "best",
        "shrinkage": first.shrinkage,
        "bootstrap": first.replace,
    }
    chosen |= (
        {"criterion": "entropy" if first.rules.entropy else "gini"}
        if n_classes
        else {"stretch": first.stretch}
    )
    tuned = {name: value for name, value in chosen.items() if getattr(parameters, name) == AUTO}
    if others:
        tuned |= {"random_trees": n_random, "random_max_features": others[0].rules.max_features}
    if first.share == _SUBSAMPLE and parameters.max_samples is None:
        tuned["max_samples"] = first.share
    return tuned | ({"n_estimators": first.n_trees} if first.n_trees != parameters.n_estimators else {})
