"""A card as text for the terminal."""

import statistics
import textwrap
from collections.abc import Mapping, Sequence

from rimba.runtime.card import Card
from rimba.training.understanding.phrases import counted, listed, metric_name, number
from rimba.training.understanding.review import ranked_features, review_of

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
    return "\n".join("  ".join(map(format, row, formats, strict=True)).rstrip() for row in rows)


def headline(card: Card) -> str:
    nodes = counted(card.nodes, "node")
    kinds = {"forest": f"A forest of {counted(card.trees, 'tree')} ({nodes})", "tree": f"A tree of {nodes}"}
    labels = [plain(label)[:40] for label in card.classes or ()]
    what = (
        f"one of {len(labels):,} classes"
        if len(labels) > _LISTED
        else listed(labels or ["a number"], _LISTED, "or")
    )
    trained = f", trained on {counted(card.rows, 'row')}" if card.rows else ""
    text = (
        f"{kinds.get(card.kind, 'An imported graph')} that predicts {plain(card.target)} as {what}{trained}."
    )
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
    names = ranked_features(card)[:_TOP_FEATURES]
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
        plain(text),
        100,
        break_long_words=False,
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_on_hyphens=False,
    )


def parameters(card: Card) -> str:
    given = {name: plain(value) for name, value in card.parameters.items() if value is not None}
    given |= {name: f"{plain(value)} (tuned)" for name, value in card.tuned.items()}
    return (
        table([["Parameters", ""], *([plain(name), value] for name, value in given.items())]) if given else ""
    )


def tuned(card: Card) -> str:
    choices = (
        f"{name}={f'{value:.4g}' if isinstance(value, float) else value}"
        for name, value in card.tuned.items()
    )
    return _wrapped(f"{', '.join(choices)}.", "Tuned: ") if card.tuned else ""


def _importance_header(card: Card) -> list[str]:
    return ["impurity" if card.importances else "", "permutation" if card.permutation_importances else ""]


def _importances(card: Card, name: str) -> list[str]:
    return [
        f"{each[name]:z.3f}" if name in each else ""
        for each in (card.importances, card.permutation_importances)
    ]


def _some(values: Sequence[object]) -> str:
    more = f" and {len(values) - _LISTED:,} more" if len(values) > _LISTED else ""
    return ", ".join(plain(value)[:40] for value in values[:_LISTED]) + more
