"""From examples and parameters to a model: code the rows, tune, grow, and score out of bag."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Decision, Distribution
from rimba.runtime.drift import summarise_columns, summarise_numbers
from rimba.runtime.errors import RimbaError
from rimba.runtime.forest import Forest, join, value_width
from rimba.runtime.schema import spans_of
from rimba.runtime.threads import in_threads
from rimba.training.calibration import probe_of
from rimba.training.core.coding import over_columns, transposed
from rimba.training.core.grower import Grower
from rimba.training.decision import choose_positive, parse_goal, tune_threshold
from rimba.training.examples import Examples
from rimba.training.folds import Folds, default_folds
from rimba.training.heldout import HeldOut, TreeSums, out_of_bag
from rimba.training.learned import Learned
from rimba.training.leaves import round_for_sums
from rimba.training.parameters import AUTO, Parameters
from rimba.training.recipe import (
    Grown,
    Runner,
    Task,
    draw_seeds,
    finish_tree,
    grow_and_finish,
    make_recipe,
    new_grower,
)
from rimba.training.single_tree import grow_single
from rimba.training.tuning import Plan, plan_forest

type Progress = Callable[[str, int, int], None]
"""Is told a stage's name, and how many of its steps are done and due."""

DEFAULT_MAX_BYTES = 100e6
"""What a forest that tunes its own leaf size stays within: a few seconds to load."""
_SAMPLE_VALUES = 200_000
_MAX_SAMPLE_ROWS, _MIN_SAMPLE_ROWS = 2_000, 200


def _quiet(stage: str, n_done: int, n_due: int) -> None:
    pass


def learn(
    examples: Examples,
    parameters: Parameters,
    *,
    folds: Folds | None = None,
    validation: Examples | None = None,
    runner: Runner | None = None,
    progress: Progress = _quiet,
) -> Learned:
    """`folds` asks for cross-validated scores, and `validation` rows for reduced-error pruning."""
    random = np.random.default_rng(parameters.random_state)
    goal = None if parameters.threshold is None else parse_goal(parameters.threshold)
    positive = None
    if examples.classes:
        positive = choose_positive(parameters.positive, examples.classes, examples.targets, needed=bool(goal))
    elif name := _class_option(parameters):
        raise RimbaError(
            f"{name} (--{name.replace('_', '-')}) is for classes, and this is a regression; drop it"
        )
    distributions = _summarise_features(examples, parameters.n_threads)
    fit = partial(_fit, parameters=parameters, validation=validation, runner=runner, random=random)
    overhead = _overhead_bytes(examples, distributions)
    forest, gains, masks, tuned = fit(examples, overhead=overhead, progress=progress)

    held = None
    must_tune = bool(goal and goal.metric)
    if masks is not None and (parameters.oob_score or must_tune):
        progress("Scoring out of bag", 0, 1)
        held = out_of_bag(forest, examples, masks, parameters.n_threads)
    if folds is None and must_tune and held is None:
        folds = default_folds(examples)
    if folds is not None:
        crossed = _cross_validate(
            examples, folds, lambda part: fit(part, overhead=overhead)[0], parameters, progress
        )
        held = dataclasses.replace(crossed, curve=held.curve if held else {})
    if held and not examples.classes:
        held = dataclasses.replace(held, probe=probe_of(examples, held.rows))
    decision = Decision(positive, goal.value if goal else None)
    if goal and goal.metric and held:
        targets, scores, weights = held.part(Decision())
        assert scores.probabilities is not None
        threshold = tune_threshold(goal, targets == positive, scores.probabilities[:, positive], weights)
        decision = Decision(positive, threshold, str(goal))

    n_rows = len(examples.targets)
    usable = np.arange(n_rows) if examples.weights is None else np.flatnonzero(examples.weights)
    n_kept = min(max(_SAMPLE_VALUES // forest.n_columns, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS, len(usable))
    by_feature = np.add.reduceat(gains, [span.start for span in spans_of(examples.features)])
    return Learned(
        forest=forest,
        decision=decision,
        parameters=parameters,
        tuned=tuned,
        n_rows=n_rows,
        sample=examples.take(np.sort(random.choice(usable, n_kept, replace=False))),
        importances=by_feature / (by_feature.sum() or 1),
        held_out=held,
        out_of_bag=masks,
        distributions=distributions,
        target_distribution=_summarise_targets(examples),
    )


def _fit(
    examples: Examples,
    *,
    parameters: Parameters,
    validation: Examples | None,
    runner: Runner | None,
    random: np.random.Generator,
    overhead: float,
    progress: Progress = _quiet,
) -> tuple[Forest, Floats, Array | None, dict[str, Any]]:
    """The forest, its gains by column, its out-of-bag bits, and what was tuned."""
    progress("Coding the columns", 0, 1)
    grower = new_grower(examples, parameters)
    gains, masks = np.zeros(len(grower.data.traits)), []

    def noted(tree: Grown) -> Forest:
        gains[:] += tree.gains / (tree.gains.sum() or 1)  # each tree has an equal say, as in scikit-learn
        masks.append(tree.out_of_bag)
        return tree.forest

    try:
        recipe = make_recipe(parameters, grower)._replace(max_bytes=_tree_bytes(parameters, overhead))
        if parameters.single_tree:
            progress("Growing the tree", 0, 1)
            task = (recipe, draw_seeds(random, 1)[0])
            grown, tuned = grow_single(examples, grower, task, parameters, validation)
            forest = join([noted(grown)])
        else:
            plan = plan_forest(examples.matrix, grower, recipe, parameters, random, progress)
            trees = _grow_planned(
                plan, grower, runner or partial(_on_threads, parameters.n_threads), progress
            )
            forest, tuned = join(map(noted, trees), len(plan.tasks)), plan.tuned
    finally:
        grower.cancelled.set()  # after Ctrl-C, the threads stop in the middle of their trees
        grower.release()
    if forest.n_classes:
        round_for_sums(forest.values, forest.n_trees)
    return forest, gains, np.array(masks) if parameters.has_out_of_bag else None, tuned


def _grow_planned(plan: Plan, grower: Grower, run: Runner, progress: Progress) -> Iterator[Grown]:
    new = run(grow_and_finish, grower, [task for i, task in enumerate(plan.tasks) if i not in plan.grown])
    for i, (recipe, _) in enumerate(plan.tasks):
        yield finish_tree(plan.grown.pop(i), recipe) if i in plan.grown else next(new)
        progress("Growing trees", i + 1, len(plan.tasks))
    yield from new  # no tree is left, and the runner can now tidy up


def _on_threads(
    n_threads: int, work: Callable[[Grower, Task], Grown], grower: Grower, tasks: Sequence[Task]
) -> Iterator[Grown]:
    return in_threads(partial(work, grower), tasks, n_threads)


def _cross_validate(
    examples: Examples,
    folds: Folds,
    fit: Callable[[Examples], Forest],
    parameters: Parameters,
    progress: Progress,
) -> HeldOut:
    n_rows, splits = len(examples.targets), list(folds.splits())
    means = np.full((n_rows, value_width(examples.n_classes)), np.nan)
    spreads = None if examples.classes else np.zeros(n_rows)
    for number, (training, held) in enumerate(splits):
        progress("Cross-validating", number, len(splits))
        if not len(training) or (examples.weights is not None and not examples.weights[training].any()):
            continue
        forest = fit(examples.take(training))
        sums = TreeSums(forest, examples.matrix[held], parameters.n_threads)
        sums.add(range(forest.n_trees))
        means[held] = sums.means()
        if spreads is not None:
            spreads[held] = sums.spreads()
    targets, weights = examples.targets, examples.weights
    return HeldOut(
        "cross-validation", means, spreads, targets, weights, examples.n_classes, folds=folds.of_row
    )


def _class_option(parameters: Parameters) -> str | None:
    defaults = {"positive": None, "threshold": None, "class_weight": None, "voting": "soft"}
    return next((name for name, default in defaults.items() if getattr(parameters, name) != default), None)


def _summarise_features(examples: Examples, n_threads: int) -> tuple[Distribution, ...]:
    spans = spans_of(examples.features)

    def summarise(some: slice) -> tuple[Distribution, ...]:
        columns = transposed(examples.matrix[:, spans[some][0].start : spans[some][-1].stop])
        return summarise_columns(columns.T, examples.features[some])

    return tuple(itertools.chain(*over_columns(summarise, examples.matrix, len(spans), n_threads)))


def _summarise_targets(examples: Examples) -> Distribution:
    if not examples.classes:
        return summarise_numbers(examples.targets)
    return Distribution(counts=tuple(np.bincount(examples.targets, minlength=examples.n_classes).tolist()))


def _overhead_bytes(examples: Examples, distributions: tuple[Distribution, ...]) -> float:
    """At most what the file takes besides its trees: the card, and a row of probabilities for each class."""
    described = msgspec.json.encode([examples.features, examples.classes, examples.target, distributions])
    names = msgspec.json.encode([feature.name for feature in examples.features])
    rest = 5_000 + 50 * len(examples.features) + 8 * examples.n_classes * (examples.n_classes + 2)
    return len(described) + 4 * len(names) + rest + (0 if examples.classes else 11_000)


def _tree_bytes(parameters: Parameters, overhead: float) -> float:
    if parameters.max_size is None:
        is_tuned = parameters.has_out_of_bag and parameters.min_samples_leaf == AUTO
        return DEFAULT_MAX_BYTES * max(parameters.n_estimators / 100, 1) if is_tuned else math.inf
    if parameters.max_bytes < (least := overhead + 2_000):
        raise RimbaError(
            f"max_size (--max-size) {parameters.max_size} leaves no room for trees beside this table's card; "
            f"give at least {math.ceil(least / 1_000)}KB"
        )
    return parameters.max_bytes - overhead
