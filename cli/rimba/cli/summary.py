"""A card as text for the terminal."""

import statistics
import textwrap
from collections.abc import Mapping, Sequence

from rimba.runtime.card import Card
from rimba.training.understanding.phrases import metric_name
from rimba.training.understanding.phrases import number as number
from rimba.training.understanding.review import review_of

_SHOWN = ("accuracy", "auc", "log_loss", "rmse", "mae", "r2", "precision", "recall", "average_precision")
_TOP_FEATURES, _LISTED = 5, 6


def plain(text: object) -> str:
    """A user's text, with no character that a terminal would act on."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))


def size(n_bytes: int) -> str:
    return f"{n_bytes / 1e6:,.1f} MB" if n_bytes >= 1e6 else f"{n_bytes / 1e3:,.0f} KB"


def table(rows: Sequence[Sequence[str]], numeric: Sequence[int] = ()) -> str:
    """Aligned columns, the `numeric` ones to the right. All but the first row is indented."""
    rows = [rows[0], *([f"  {row[0]}", *row[1:]] for row in rows[1:])]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'>' if i in numeric else '<'}{width or ''}" for i, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)


def headline(card: Card) -> str:
    forest = f"A forest of {card.trees:,} {'tree' if card.trees == 1 else 'trees'} ({card.nodes:,} nodes)"
    kind = {"forest": forest, "tree": f"A tree of {card.nodes:,} nodes", "foreign": "An imported graph"}[
        card.kind
    ]
    what = f"as one of {_some(card.classes)}" if card.classes else "as a number"
    trained = f", trained on {card.rows:,} rows" if card.rows else ""
    text = f"{kind} that predicts {plain(card.target)} {what}{trained}."
    if card.classes and card.decision.positive is not None and card.decision.threshold is not None:
        goal = f", tuned for {card.decision.goal}" if card.decision.goal else ""
        positive = plain(card.classes[card.decision.positive])
        text += f"\nIt predicts {positive} from a probability of {card.decision.threshold:.4g}{goal}."
    return text


def scores(card: Card, folds: Sequence[Mapping[str, float]] = ()) -> str:
    """Held-out scores beside the baseline's, with their spread over the folds if there are any."""
    if card.evaluation is None:
        return ""
    title = "Out-of-bag score" if card.evaluation.method == "out-of-bag" else "Cross-validated score"
    rows = [[title, "model", "baseline", "by fold" if folds else ""]]
    for metric in (metric for metric in _SHOWN if metric in card.scores):
        name = plain(metric_name(metric, card))
        values = [fold[metric] for fold in folds if metric in fold]
        spread = (
            f"{number(statistics.mean(values))} ± {statistics.stdev(values):.2g}" if len(values) > 1 else ""
        )
        rows.append([name, number(card.scores[metric]), number(card.evaluation.baseline.get(metric)), spread])
    return table(rows, numeric=(1, 2))


def top_features(card: Card) -> str:
    ranking = card.permutation_importances or card.importances
    names = sorted(ranking, key=lambda name: -ranking[name])[:_TOP_FEATURES]
    header = ["Top features", *_importance_header(card)]
    return table([header, *([plain(name), *_importances(card, name)] for name in names)], numeric=(1, 2))


def features(card: Card) -> str:
    rows = [
        [plain(each.name), each.type, *_importances(card, each.name), _some(each.categories)]
        for each in card.features
    ]
    return table([["Features", "type", *_importance_header(card), "categories"], *rows], numeric=(2, 3))


def review(card: Card) -> str:
    found = review_of(card)
    lines = ["Review", _wrapped(" ".join(found.summary), "  ")]
    for finding in found.findings:
        lines += [_wrapped(f"{finding.title}. {finding.detail}", "  ! "), _wrapped(finding.next_step, "    ")]
    return "\n".join(lines)


def _wrapped(text: str, start: str) -> str:
    return textwrap.fill(
        plain(text), 100, initial_indent=start, subsequent_indent=" " * len(start), break_on_hyphens=False
    )


def parameters(card: Card) -> str:
    given = {name: plain(value) for name, value in card.parameters.items() if value is not None}
    given |= {name: f"{plain(value)} (tuned)" for name, value in card.tuned.items()}
    return (
        table([["Parameters", ""], *([plain(name), value] for name, value in given.items())]) if given else ""
    )


def tuned(card: Card) -> str:
    choices = (
        f"{name} {f'{value:.4g}' if isinstance(value, float) else value}"
        for name, value in card.tuned.items()
    )
    return f"Tuned: {', '.join(choices)}." if card.tuned else ""


def _importance_header(card: Card) -> list[str]:
    return ["impurity" if card.importances else "", "permutation" if card.permutation_importances else ""]


def _importances(card: Card, name: str) -> list[str]:
    return [
        f"{each[name]:.3f}" if name in each else ""
        for each in (card.importances, card.permutation_importances)
    ]


def _some(values: Sequence[object]) -> str:
    more = f" and {len(values) - _LISTED:,} more" if len(values) > _LISTED else ""
    return ", ".join(plain(value)[:40] for value in values[:_LISTED]) + more
