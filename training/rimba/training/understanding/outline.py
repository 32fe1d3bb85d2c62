"""One tree for a person to read: a model's own, or a shallow surrogate that imitates a forest."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rimba.runtime.arrays import Floats
from rimba.runtime.card import Card, Decision
from rimba.runtime.errors import RimbaError
from rimba.runtime.forest import LEAF, Forest, Scores, to_scores
from rimba.runtime.model import Model
from rimba.runtime.rules import Path, Wording, branches
from rimba.runtime.schema import Label
from rimba.training.examples import Examples
from rimba.training.metrics import measure_quickly
from rimba.training.understanding.phrases import counted, number, percent

SURROGATE_DEPTH = 3
_SIMULATED_ROWS, _MAX_ROWS = 8_000, 40_000
_MIN_ROWS = 8
_SELDOM = 0.05


class Box(NamedTuple):
    """A node. Where the outline is cut short, a split stands as a leaf for all that is below it."""

    number: int
    parent: int | None
    step: Path
    """The one condition that leads here from the parent."""
    path: Path
    is_leaf: bool
    rows: float
    share: float
    prediction: Label
    probability: float | None


class Fidelity(NamedTuple):
    metric: str
    """`accuracy` or `r2`, with the forest's predictions as the truth."""
    value: float
    baseline: float
    n_rows: int
    is_simulated: bool


@dataclasses.dataclass(frozen=True)
class Outline:
    card: Card
    boxes: list[Box]
    """Each before its children, and the left before the right."""
    caption: str
    unit: str = "row"
    """What a box's `rows` counts."""
    fidelity: Fidelity | None = None

    @property
    def leaves(self) -> list[Box]:
        return [box for box in self.boxes if box.is_leaf]

    def outcome(self, box: Box) -> str:
        if box.probability is None:
            return number(float(box.prediction))
        return f"{box.prediction} ({box.probability:.0%})"

    def size(self, box: Box) -> str:
        amount = (
            f"weight {number(box.rows)}" if self.unit == "weight" else counted(round(box.rows), self.unit)
        )
        return f"{amount}, {percent(box.share)}"

    def wording(self, max_listed: int | None = None) -> Wording:
        return Wording(self.card, max_listed)


def outline_of(
    model: Model, *, tree: int | None = None, depth: int | None = None, matrix: Floats | None = None
) -> Outline:
    """A forest gives its surrogate unless a `tree` is named. `matrix` has encoded rows to fit that on."""
    card, forest = model.card, model.forest
    if tree is None and forest.n_trees > 1:
        return _surrogate(model, SURROGATE_DEPTH if depth is None else depth, matrix)
    if (tree or 0) not in range(forest.n_trees):
        raise RimbaError(f"there is no tree {tree}; give a --tree from 0 to {forest.n_trees - 1}")
    one = forest.tree(tree or 0)
    boxes = list(_boxes(card, one, card.decision, math.inf if depth is None else depth))
    caption = f"Tree {tree or 0} of the forest's {forest.n_trees:,}" if card.kind == "forest" else "The tree"
    caption += f", cut at depth {depth}." if len(boxes) < len(one.nodes) else "."
    is_drawn = card.kind == "forest" and (card.parameters | card.tuned).get("bootstrap", True)
    is_counted = all(box.rows.is_integer() for box in boxes) and boxes[0].rows <= card.rows
    unit = "weight" if card.parameters.get("class_weight") or not is_counted else "row"
    if is_drawn and unit == "row":
        caption += " A row counts each time that the tree drew it."
    return Outline(card, boxes, caption, unit)


def _surrogate(model: Model, depth: int, matrix: Floats | None) -> Outline:
    """It is fitted to the forest's predictions for three quarters of the rows, and judged on the rest."""
    from rimba.runtime import traversal  # reading a model's own tree needs no compiler
    from rimba.training.learner import learn
    from rimba.training.parameters import Parameters
    from rimba.training.understanding.simulation import simulate

    card, is_simulated = model.card, matrix is None
    if matrix is None:
        matrix = simulate(model, _SIMULATED_ROWS)
    elif len(matrix) < _MIN_ROWS:
        raise RimbaError(f"a surrogate needs {_MIN_ROWS} rows or more; give a larger table, or no --data")
    else:
        matrix = matrix[np.random.default_rng(0).permutation(len(matrix))[:_MAX_ROWS]]
    scores = traversal.score(model.forest, matrix, card.decision)
    imitated = Examples(card.features, matrix, card.target, scores.predictions, card.classes)
    # A forest that nearly always gives one of two classes is told apart only by its probabilities.
    is_one_sided = card.n_classes == 2 and abs(scores.predictions.mean() - 0.5) > 0.5 - _SELDOM
    if is_one_sided and scores.probabilities is not None:
        imitated = Examples(card.features, matrix, card.target, scores.probabilities[:, 1].copy(), None)
    fitted, held = map(imitated.take, np.split(np.arange(len(matrix)), [len(matrix) * 3 // 4]))
    # With many classes, Gini peels them off one at a time, and entropy divides them evenly.
    criterion = "entropy" if card.n_classes > 2 else "auto"
    parameters = Parameters(single_tree=True, max_depth=depth, min_samples_leaf=0.002, criterion=criterion)
    # Pruning by its own rows drops only the splits whose two sides predict the same.
    learned = learn(fitted, parameters, validation=fitted)
    fidelity = _fidelity(held, learned.score(held.matrix), is_simulated)
    boxes = list(_boxes(card, learned.forest, card.decision if is_one_sided else Decision(), math.inf))
    unit = "simulated row" if is_simulated else "row"
    return Outline(card, boxes, _surrogate_caption(card, depth, fidelity, unit), unit, fidelity)


def _fidelity(held: Examples, scores: Scores, is_simulated: bool) -> Fidelity:
    metric, value = next(iter(measure_quickly(held.targets, scores).items()))
    if math.isnan(value):  # the forest predicts one value for all
        value = float(np.array_equal(scores.predictions, held.targets))
    baseline = float(np.bincount(held.targets).max() / len(held.targets)) if held.classes else 0.0
    return Fidelity(metric, value, baseline, len(held.targets), is_simulated)


def _surrogate_caption(card: Card, depth: int, fidelity: Fidelity, unit: str) -> str:
    metric, value, baseline, n_rows, _ = fidelity
    rows = counted(n_rows, f"other {unit}")
    if metric == "r2":
        what = "probabilities" if card.classes else "predictions"
        found = f"its R² against the forest's {what} for {rows} is {value:.3f}."
    else:
        found = (
            f"it agrees with the forest on {percent(value)} of {rows}, where one fixed answer would "
            f"on {percent(baseline)}. The percentage after a class is how often the forest gives it there."
        )
    is_rough = value - baseline < (1 - baseline) / 2
    warning = " It is only a rough sketch, and misses much of what the forest does." * is_rough
    return f"A surrogate: one tree of depth {depth} that imitates the forest. Fidelity: {found}{warning}"


def _boxes(card: Card, tree: Forest, decision: Decision, max_depth: float) -> Iterator[Box]:
    weights, values = tree.node_statistics()
    predictions, probabilities = to_scores(values, card.n_classes, decision)
    waiting: list[tuple[int, int | None, Path, Path, int]] = [(0, None, {}, {}, 0)]
    while waiting:
        node, parent, step, path, depth = waiting.pop()
        is_leaf = bool(tree.nodes["kind"][node] == LEAF) or depth >= max_depth
        prediction, probability = predictions[node].item(), None
        if card.classes and probabilities is not None:
            prediction, probability = card.classes[prediction], float(probabilities[node, prediction])
        rows = float(weights[node])
        yield Box(node, parent, step, path, is_leaf, rows, rows / float(weights[0]), prediction, probability)
        if not is_leaf:
            column = int(tree.nodes["column"][node])
            for child, narrowed in reversed(list(branches(tree, node, path))):
                # What the path already rules out stays out, but only this split's threshold is shown.
                alone = dict(branches(tree, node, {}))[child][column]
                step = {column: narrowed[column]._replace(low=alone.low, high=alone.high)}
                waiting.append((child, node, step, narrowed, depth + 1))
