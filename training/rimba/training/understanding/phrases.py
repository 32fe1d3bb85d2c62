"""Numbers, scores' names and lists as a reader meets them, in the terminal and in the report."""

import re
from collections.abc import Sequence

from rimba.runtime.card import Card

_NAMES = {"auc": "AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R²", "f1": "F1", "brier": "Brier score"}
_NAMES |= {"lift": "top-decile lift"}
_OF_POSITIVE = ("precision", "recall", "f1", "average_precision", "lift")
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ufffe\uffff]+")


def number(value: float | None) -> str:
    if value is None:
        return "-"
    if not value or 0.01 <= abs(value) < 1:
        return f"{value:z.4f}"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:#.4g}".rstrip(".")


def percent(share: float) -> str:
    """Never 0% or 100% unless it is."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share:.1%}".replace(".0%", "%")


def metric_name(metric: str, card: Card) -> str:
    name = _NAMES.get(metric, metric.replace("_", " "))
    if card.classes and card.decision.positive is not None and metric in _OF_POSITIVE:
        return f"{name} of {card.classes[card.decision.positive]}"
    return name


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], limit: int = 5, last: str = "and") -> str:
    shown = [*items[:limit], f"{len(items) - limit:,} more"] if len(items) > limit else list(items)
    return f" {last} ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def one_line(text: object, limit: int | None = None) -> str:
    """A user's text without what would break a line, a drawing or the direction of what follows."""
    line = _CONTROLS.sub(" ", str(text))
    return line if limit is None or len(line) <= limit else line[: limit - 1] + "…"
