"""A model in plain words: what drives it, and what looks wrong. Fixed rules read it all from the card."""

import math
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rimba.runtime.card import Card
from rimba.runtime.errors import quoted
from rimba.runtime.schema import spans_of
from rimba.training.understanding.phrases import counted, listed, metric_name, number, percent

_LEAK_SCORE = {"classification": 0.88, "regression": 0.97}
_LONE_LEAK_SCORE, _FAR_BEHIND = {"classification": 0.75, "regression": 0.95}, 0.6
"""Less is enough when every other feature scores below this share of it."""
_LEAST_R2, _LEAST_AUC_GAIN = 0.02, 0.03
_OVERFIT_GAP = {"tree": 0.2, "forest": 0.5}
"""In skill. A forest fits its own rows far better than new ones even when all is well."""
_RARE_ROWS, _RARE_SHARE = 20, 0.2
"""The share is of an equal share: 10% of the rows with two classes."""
_MINORITY_SHARE, _POOR_RECALL = 0.2, 0.1
_SKILL_DROP = 0.15
_MANY_VALUES = 18
_INFLATED_IMPURITY, _IDLE_PERMUTATION = 0.1, 0.1
_FEW_TREES, _USUAL_TREES = 15, 100


class Finding(NamedTuple):
    kind: str
    title: str
    detail: str
    next_step: str


class Review(NamedTuple):
    summary: list[str]
    """Sentences on how good the model is and what drives it."""
    findings: list[Finding]
    """The gravest first."""


class Scorecard(NamedTuple):
    """Scores on rows that the trees had not seen."""

    scores: Mapping[str, float]
    baseline: Mapping[str, float]
    n_rows: int


def review_of(card: Card, retest: Scorecard | None = None) -> Review:
    held = held_out(card)
    overfitting = list(_overfitting(card, held))
    useless = list(_no_better_than_baseline(card, is_overfitted=bool(overfitting)))
    findings = [*_leaks(card), *_worse(card, held, retest), *useless, *overfitting, *_rare_classes(card)]
    if not useless:  # else the importances and the curve are noise
        findings += [*_inflated_importance(card), *_too_few_trees(card)]
    summary = [*_quality(card, retest or held), *([] if useless else _drivers(card))]
    return Review(summary if findings or not card.scores else [*summary, "Nothing looks wrong."], findings)


def held_out(card: Card) -> Scorecard:
    return Scorecard(card.scores, card.evaluation.baseline if card.evaluation else {}, card.rows)


def ranked_features(card: Card) -> list[str]:
    """The most important first: by permutation if that was measured."""
    ranking = card.permutation_importances or card.importances
    return sorted((feature.name for feature in card.features), key=lambda name: -ranking.get(name, 0))


def _quality(card: Card, tested: Scorecard) -> Iterator[str]:
    scores, baseline, _ = tested
    if "accuracy" in scores and "accuracy" in baseline:
        yield (
            f"On rows it had not seen, it is right {percent(scores['accuracy'])} of the time; "
            f"always naming the commonest class is right {percent(baseline['accuracy'])} of the time."
        )
    elif "mae" in scores and "mae" in baseline:
        yield (
            f"On rows it had not seen, it is off by {number(scores['mae'])} on average; "
            f"always guessing the mean is off by {number(baseline['mae'])}."
        )
    else:
        yield "It has no score on rows that it had not seen; `rimba evaluate` measures one on a table."
    if card.classes and card.decision.positive is not None and "recall" in scores:
        finds = f"Of the rows that are {quoted(card.classes[card.decision.positive])}, it finds"
        right = f"{percent(scores['recall'])}, and {percent(scores['precision'])} of such calls are right"
        yield f"{finds} {right if scores['recall'] else 'none'}."


def _drivers(card: Card) -> Iterator[str]:
    ranking = card.permutation_importances or card.importances
    if len(card.features) < 2 or max(ranking.values(), default=0) <= 0:
        return
    first, *others = ranked_features(card)[:4]
    followers = [quoted(name) for name in others if ranking.get(name, 0) >= ranking[first] / 10]
    if followers:
        yield f"It relies most on {quoted(first)}, then on {listed(followers)}."
    else:
        yield f"It relies on {quoted(first)} far more than on any other feature."


def _leaks(card: Card) -> Iterator[Finding]:
    best, second, *_ = [*sorted(card.solo_scores.values(), reverse=True), 0, 0]
    enough = (_LONE_LEAK_SCORE if second < _FAR_BEHIND * best else _LEAK_SCORE)[card.task]
    names = [name for name, score in card.solo_scores.items() if score >= enough]
    if names and len(card.features) > 1:
        least, is_one = min(card.solo_scores[name] for name in names), len(names) == 1
        yield Finding(
            "leak",
            "A likely leak",
            f"{listed([quoted(name) for name in names])} nearly {'gives' if is_one else 'give'} "
            f"{quoted(card.target)} away: alone, {'it' if is_one else 'each'} removes "
            f"{percent(least)} of the baseline's error.",
            f"If {'it is' if is_one else 'they are'} known only after the outcome, the scores will not hold "
            f"in use: train again with {_ignoring(names)}.",
        )


def _worse(card: Card, held: Scorecard, retest: Scorecard | None) -> Iterator[Finding]:
    before, now = _skill(held.scores, held.baseline), retest and _skill(retest.scores, retest.baseline)
    if retest is None or before is None or now is None:
        return
    if before - now > _SKILL_DROP + 2 / math.sqrt(min(retest.n_rows, held.n_rows or 1)):
        metric = _shared_metric(held.scores, retest.scores)
        yield Finding(
            "worse",
            "Worse on this table",
            f"Its {metric_name(metric, card)} is {retest.scores[metric]:.3f} here, "
            f"and was {held.scores[metric]:.3f} on held-out training rows.",
            "Look for a column whose meaning or unit has changed, or one that leaked in training; "
            "if the world has changed, train on newer rows.",
        )


def _no_better_than_baseline(card: Card, *, is_overfitted: bool) -> Iterator[Finding]:
    """Classes are judged by AUC, since a useful model of a rare class may not gain any accuracy."""
    if card.classes:
        metric, trivial, counts = "auc", 0.5, _class_counts(card)
        by_chance = 2 * math.sqrt(
            sum(1 / count for count in counts if count) / 12 / max(len(counts) - 1, 1) ** 2
        )
        needed = max(_LEAST_AUC_GAIN, min(by_chance, 0.15))
    else:
        metric, trivial, needed = "r2", 0.0, _LEAST_R2
    if card.evaluation and card.scores and card.scores.get(metric, trivial) < trivial + needed:
        detail = f"Every row has the same {quoted(card.target)}."
        if metric in card.scores:
            detail = (
                f"Its held-out {metric_name(metric, card)} is {card.scores[metric]:.3f}, and a guess that "
                f"ignores every feature gets {trivial:g}."
            )
        step = "Check that the target is the right column and lines up with its rows, then add features"
        step = "Mend the overfitting; if that is not enough, add features" if is_overfitted else step
        yield Finding(
            "baseline",
            "No better than the baseline",
            detail,
            f"Don't rely on it. {step} that bear on the target, or more rows.",
        )


def _overfitting(card: Card, tested: Scorecard) -> Iterator[Finding]:
    fitted, held = (_skill(scores, tested.baseline) for scores in (card.training_scores, tested.scores))
    if fitted is None or held is None or fitted - held < _OVERFIT_GAP.get(card.kind, math.inf):
        return
    if card.kind == "forest" and held > fitted / 4:
        return
    metric = _shared_metric(card.scores, card.training_scores)
    leaf = card.tuned.get("min_samples_leaf", card.parameters.get("min_samples_leaf"))
    larger = max(10, 4 * leaf) if isinstance(leaf, int) else 10
    yield Finding(
        "overfitting",
        "Overfitting",
        f"Its {metric_name(metric, card)} is {card.training_scores[metric]:.3f} on its training rows "
        f"and {card.scores[metric]:.3f} on others, so much of what it learned is noise.",
        "Prune it with --ccp-alpha cv, or train a forest."
        if card.kind == "tree"
        else f"Try --min-samples-leaf {larger}, fewer features or more rows, and trust only held-out scores.",
    )


def _rare_classes(card: Card) -> Iterator[Finding]:
    counts, positive = _class_counts(card), card.decision.positive
    if len(counts) < 2 or not card.classes:
        return
    is_missed = card.scores.get("recall", 1) < _POOR_RECALL
    has_remedy = card.decision.threshold is not None or card.parameters.get("class_weight")
    least = [max(_RARE_ROWS, 0 if has_remedy else _RARE_SHARE * sum(counts) / len(counts))] * len(counts)
    if positive is not None and is_missed:
        least[positive] = max(_RARE_ROWS, _MINORITY_SHARE * sum(counts))
    rare = sorted((count, k) for k, count in enumerate(counts) if count < least[k])
    if not rare:
        return
    named = [f"{quoted(card.classes[k])} ({counted(n, 'row')}, {percent(n / sum(counts))})" for n, k in rare]
    if rare[0][0] < _RARE_ROWS:
        step = f"Collect more such rows{', or merge the rarest classes into others' * (len(counts) > 2)}."
    else:
        option = "--threshold f1" if len(counts) == 2 else "--class-weight balanced"
        step = f"Judge it by precision and recall; to catch more such rows, train with {option}."
    yield Finding(
        "rare_classes",
        "A rare class" if len(rare) == 1 else "Rare classes",
        f"Few rows are {listed(named)}, so accuracy can look good while these are missed.",
        step,
    )


def _inflated_importance(card: Card) -> Iterator[Finding]:
    """A column of many values offers many splits, and some fit the training rows by luck."""
    shuffled = card.permutation_importances
    total = sum(max(value, 0) for value in shuffled.values())
    if not total or not card.distributions:
        return
    names = [
        feature.name
        for feature, span in zip(card.features, spans_of(card.features), strict=True)
        if len(card.distributions[span.start].counts) >= _MANY_VALUES
        and (share := card.importances.get(feature.name, 0)) >= max(_INFLATED_IMPURITY, 1 / len(shuffled))
        and shuffled.get(feature.name, 0) / total < _IDLE_PERMUTATION * share
    ]
    if names:
        it, share = "it" if len(names) == 1 else "them", sum(card.importances[name] for name in names)
        yield Finding(
            "inflated_importance",
            "Inflated importance",
            f"{listed([quoted(name) for name in names])} took {share:.0%} of the impurity importance, but "
            f"shuffling {it} costs next to nothing: many distinct values offer many lucky splits.",
            f"Go by permutation importance, and try {_ignoring(names)}.",
        )


def _too_few_trees(card: Card) -> Iterator[Finding]:
    if card.kind != "forest":
        return
    curve = card.evaluation.curve if card.evaluation else ()
    earlier = [point for point in curve if point[0] <= card.trees / 2]
    noticeable = (0.01 if card.trees < _USUAL_TREES else 0.025) + 0.5 / math.sqrt(max(card.rows, 1))
    if card.evaluation and earlier and curve[-1][1] - earlier[-1][1] > noticeable:
        metric = metric_name(card.evaluation.curve_metric or "score", card)
        detail = (
            f"Its out-of-bag {metric} was still rising: "
            f"{earlier[-1][1]:.3f} with {counted(earlier[-1][0], 'tree')}, "
            f"{curve[-1][1]:.3f} with {card.trees:,}."
        )
    elif card.trees < _FEW_TREES:
        detail = f"With {counted(card.trees, 'tree')}, its predictions and its scores owe much to the seed."
    else:
        return
    is_limited = "n_estimators" in card.tuned
    more = "a larger --max-size" if is_limited else f"--trees {max(_USUAL_TREES, 3 * card.trees)}"
    yield Finding("few_trees", "Too few trees", detail, f"Train again with {more}.")


def _skill(scores: Mapping[str, float], baseline: Mapping[str, float]) -> float | None:
    """The share of the baseline's squared error that is removed."""
    trivial = baseline.get("brier")
    return 1 - scores["brier"] / trivial if trivial and "brier" in scores else scores.get("r2")


def _shared_metric(one: Mapping[str, float], other: Mapping[str, float]) -> str:
    return next(name for name in ("r2", "auc", "accuracy") if name in one and name in other)


def _class_counts(card: Card) -> tuple[int, ...]:
    return card.target_distribution.counts if card.classes and card.target_distribution else ()


def _ignoring(names: list[str]) -> str:
    return shlex.join(word for name in names for word in ("--ignore", name))
