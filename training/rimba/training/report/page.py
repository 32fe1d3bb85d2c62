"""Gathers what the report says, from the card and from a table if there is one, and fills the template."""

import math
from typing import Any, NamedTuple

import jinja2
import msgspec
import numpy as np
from markupsafe import Markup

from rimba.runtime.arrays import Floats
from rimba.runtime.card import Card, Curves
from rimba.runtime.model import Model
from rimba.runtime.threads import available_cpus
from rimba.training.curves import curves_of
from rimba.training.examples import Examples
from rimba.training.importance import permutation_importance
from rimba.training.report import effect_charts, score_charts
from rimba.training.report.canvas import PALETTE, colour_of, styled
from rimba.training.report.effect_charts import Dots, shown_classes
from rimba.training.report.effects import MAX_CATEGORIES, axes_of, dependence
from rimba.training.understanding import phrases
from rimba.training.understanding.evaluation import Trial
from rimba.training.understanding.outline import SURROGATE_DEPTH, Outline, outline_of
from rimba.training.understanding.phrases import counted, metric_name
from rimba.training.understanding.review import Scorecard, held_out, ranked_features, review_of
from rimba.training.understanding.simulation import simulate

_SAMPLED_ROWS, _MIN_REAL_ROWS, _N_DOTS = 8_000, 30, 700
_N_RANKED, _N_CURVES, _MAX_MATRIX_CLASSES, _MAX_LISTED_CLASSES = 20, 6, 30, 200
_CURVE_ROWS, _REGION_ROWS = 400, 40
_PERMUTED_VALUES, _MIN_PERMUTED_ROWS = 200_000, 400
_TREE_DEPTH = 4


class Chart(NamedTuple):
    title: str
    note: str
    svg: Markup


def render(model: Model, trial: Trial | None = None, source: str = "") -> str:
    """`trial` has the model's predictions for the table that `source` names."""
    card, has_trees = model.card, model.card.kind != "foreign"
    is_seen = trial is not None and trial.is_on_training_rows()
    # The card's held-out results say more than those of rows that the trees have seen.
    tested = None if is_seen and card.scores else trial
    retest = Scorecard(tested.measure(), tested.baseline(), len(tested.examples.targets)) if tested else None
    order = np.random.default_rng(0).permutation(len(trial.examples.targets) if trial else 0)
    sample = trial.examples.take(order[:_SAMPLED_ROWS]) if trial else None
    if sample and has_trees and not is_seen and len(order) >= _MIN_PERMUTED_ROWS:
        card = _with_permutation(model, sample)
    with styled():
        parts = _of_the_trees(model, card, sample) if has_trees else {}
        parts["score_charts"] = _score_charts(card, tested, order[: _N_DOTS * 3])
    return _template().render(
        model=model,
        card=card,
        review=review_of(card, None if is_seen else retest),
        source=source,
        is_seen=is_seen,
        tiles=_tiles(card, retest),
        n_tested=retest.n_rows if retest else 0,
        **_classes(card, tested),
        **parts,
    )


def _template() -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else phrases.one_line(value),
    )
    templates.filters |= {name: getattr(phrases, name) for name in ("counted", "number", "percent")}
    return templates.get_template("page.html")


def _with_permutation(model: Model, sample: Examples) -> Card:
    n_rows = min(max(_PERMUTED_VALUES // len(sample.features), _MIN_PERMUTED_ROWS), len(sample.targets))
    rises = permutation_importance(model.forest, sample.take(np.arange(n_rows)), n_threads=available_cpus())
    by_name = dict(zip(model.encoder.names, rises[:, 0].tolist(), strict=True))
    return msgspec.structs.replace(model.card, permutation_importances=by_name)


def _of_the_trees(model: Model, card: Card, sample: Examples | None) -> dict[str, Any]:
    """The importances, the effects and the tree. With too few real rows, these go by simulated ones."""
    real = (
        sample.matrix if sample and (len(sample.matrix) >= _MIN_REAL_ROWS or not card.distributions) else None
    )
    is_forest, parts = model.forest.n_trees > 1, {"importances": _importances(card)}
    is_small = is_forest and card.n_classes <= 2 ** (SURROGATE_DEPTH - 1)
    if real is None and not card.distributions:
        return parts | ({} if is_forest else _tree(outline_of(model, depth=_TREE_DEPTH)))
    rows = np.random.default_rng(0).permutation(simulate(model, _SAMPLED_ROWS)) if real is None else real
    dots = Dots(sample.matrix[:_N_DOTS], sample.targets[:_N_DOTS]) if sample else None
    outline = outline_of(model, depth=SURROGATE_DEPTH if is_small else _TREE_DEPTH, matrix=real)
    return parts | _effect_charts(model, card, rows, dots) | _tree(outline) | {"is_simulated": real is None}


def _tree(outline: Outline) -> dict[str, Any]:
    return {"outline": outline, "wording": outline.wording(4), "tints": _tints(outline)}


def _tiles(card: Card, retest: Scorecard | None) -> list[tuple[str, float, float | None, float | None]]:
    """Each score's name and value, the baseline's, and beside a table's the one that training held out."""
    scores, baseline, _ = retest or held_out(card)
    held = card.scores if retest else {}
    return [
        (metric_name(metric, card), value, baseline.get(metric), held.get(metric))
        for metric, value in scores.items()
        if metric not in ("brier", "f1")
    ]


def _classes(card: Card, tested: Trial | None) -> dict[str, Any]:
    if not tested or not card.classes:
        return {"by_class": [], "confusion": []}
    if card.n_classes <= _MAX_MATRIX_CLASSES:
        return {"by_class": tested.by_class(), "confusion": tested.confusion().tolist()}
    commonest = sorted(tested.by_class(), key=lambda each: -each.rows)
    return {"by_class": commonest[:_MAX_LISTED_CLASSES], "confusion": []}


def _score_charts(card: Card, tested: Trial | None, dotted: Any) -> list[Chart]:
    evaluation, positive, charts = card.evaluation, card.decision.positive, []
    curves = evaluation.curves if evaluation else Curves()
    if tested:
        curves = curves_of(tested.examples.targets, tested.scores, positive)
    if curves.roc:
        each = "The mean of each class against the rest. " if card.n_classes > 2 else ""
        note = f"{each}The nearer the top left corner, the better; guessing follows the diagonal."
        charts.append(Chart("ROC curve", note, score_charts.roc(curves.roc)))
    if curves.calibration and card.classes:
        outcome = "Share that was right" if positive is None else f"Share that was {card.classes[positive]}"
        note = "On the diagonal, a probability means what it says. Above it, the probability is too low."
        chart = score_charts.calibration(curves.calibration, phrases.one_line(outcome, 40))
        charts.append(Chart("Calibration", note, chart))
    elif curves.calibration:
        rows = (tested.scores.predictions[dotted], tested.examples.targets[dotted]) if tested else None
        note = (
            "Each dot is a row. " * bool(rows) + "The line joins group means, and should follow the diagonal."
        )
        chart = score_charts.predicted_against_actual(curves.calibration, rows)
        charts.append(Chart("Predicted against actual", note, chart))
    if tested and not card.classes:
        note = "Left of zero it guessed too low, and right of it too high. The worst 2% are not drawn."
        charts.append(
            Chart("Errors", note, score_charts.errors(tested.scores.predictions - tested.examples.targets))
        )
    if evaluation and evaluation.curve_metric and len(evaluation.curve) > 1:
        chart = score_charts.by_trees(evaluation.curve, metric_name(evaluation.curve_metric, card))
        charts.append(Chart("Score by number of trees", "Once it is flat, more trees add only size.", chart))
    return charts


def _importances(card: Card) -> Chart | None:
    measures = {
        "Impurity: share of what the splits gained": card.importances,
        "Permutation: error added, over the baseline's": card.permutation_importances,
    }
    if len(card.features) < 2 or not any(measures.values()):
        return None
    names = ranked_features(card)[:_N_RANKED]
    note = "Impurity favours features with many distinct values. "
    note += (
        "Permutation is measured on rows that the trees had not seen, so go by that."
        if card.permutation_importances
        else "Give --data with new rows for permutation importance, which doesn't."
    )
    if len(names) < len(card.features):
        note += f" These are the top {len(names)} of {counted(len(card.features), 'feature')}."
    return Chart("", note, score_charts.importances(names, {k: v for k, v in measures.items() if v}))


def _effect_charts(model: Model, card: Card, rows: Floats, dots: Dots | None) -> dict[str, Any]:
    forest, names, is_alone = model.forest, ranked_features(card), len(card.features) == 1
    axes = axes_of(card, forest, rows, names[: 2 * _N_CURVES], 1_500 if is_alone else 48)[:_N_CURVES]
    means = [dependence(forest, rows[: 1 if is_alone else _CURVE_ROWS], [axis]) for axis in axes]
    drawn = np.concatenate([each[:, shown_classes(card, each)].ravel() for each in means] or [np.zeros(1)])
    low, high = 0.0 if card.classes else float(drawn.min()), float(drawn.max())
    margin = (high - low) / 20 or math.ulp(high) * 1e13 + (not high)
    curves = [
        Chart(
            axis.column.name,
            f"The {MAX_CATEGORIES} commonest of {n:,} categories."
            if (n := len(axis.column.feature.categories)) > MAX_CATEGORIES
            else "",
            effect_charts.curve(
                card, axis, each, (low - margin, high + margin), dots if is_alone else None, is_alone=is_alone
            ),
        )
        for axis, each in zip(axes, means, strict=True)
    ]
    if len(axes) < 2:
        return {"curves": curves}
    # Long names of categories lie better along the side.
    pair = axes_of(card, forest, rows, [axis.column.feature.name for axis in axes[:2]], 80)
    pair.sort(key=lambda axis: bool(axis.labels))
    dots = dots if card.n_classes <= len(PALETTE) else None  # more colours can't be told apart
    surface = dependence(forest, rows[: 1 if len(names) == 2 else _REGION_ROWS], pair)
    return {
        "curves": curves,
        "regions": effect_charts.regions(card, pair, surface, dots),
        "has_dots": bool(dots),
    }


def _tints(outline: Outline) -> dict[int, str]:
    """Each box's colour: its class's, or the greener the higher its value or its positive class's chance."""
    card, boxes = outline.card, {box.number: box for box in outline.boxes}
    if card.classes and card.n_classes != 2:
        return {n: colour_of(card.classes.index(box.prediction), card.n_classes) for n, box in boxes.items()}
    positive = card.classes and card.classes[card.decision.positive or 0]
    values = np.array(
        [
            box.prediction if box.probability is None else abs((box.prediction != positive) - box.probability)
            for box in outline.boxes
        ]
    )
    places = (values - values.min()) / (np.ptp(values) or 1)
    return {
        n: f"color-mix(in srgb, #0d5a40 {10 + 90 * place:.0f}%, #e6ebe8)"
        for n, place in zip(boxes, places, strict=True)
    }
