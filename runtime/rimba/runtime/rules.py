"""A path through a tree as a rule, in the user's own feature and category names."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Card, Distribution
from rimba.runtime.forest import SET, Forest
from rimba.runtime.schema import UNSEEN, Column, columns_of

ALWAYS = "always"
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
CALENDAR = {"month": MONTHS, "weekday": WEEKDAYS}
_DIGITS = 6
_KEPT_RULES = 16_384
_UNKNOWN = Distribution(counts=(), missing=1)


class Condition(NamedTuple):
    """All that a path asks of one column."""

    low: float = -math.inf
    high: float = math.inf
    """A number must be in `low < x <= high`."""
    among: frozenset[int] | None = None
    outside: frozenset[int] = frozenset()
    """A category's code must be among the first, if there are any, and outside the second."""
    missing: bool = True
    """Whether a missing value passes."""


type Path = Mapping[int, Condition]
"""By column."""


def branches(forest: Forest, node: int, path: Path) -> Iterator[tuple[int, Path]]:
    """A split's two children, each with `path` narrowed by the way to it."""
    threshold, child, column, kind, missing_left = forest.nodes[node].item()
    so_far = path.get(column, Condition())
    if kind == SET:
        members = frozenset(forest.members_of(node).tolist())
        left = so_far._replace(among=members if so_far.among is None else so_far.among & members)
        right = so_far._replace(outside=so_far.outside | members)
    else:
        left = so_far._replace(high=min(so_far.high, threshold))
        right = so_far._replace(low=max(so_far.low, threshold))
    yield child, {**path, column: left._replace(missing=so_far.missing and bool(missing_left))}
    yield child + 1, {**path, column: right._replace(missing=so_far.missing and not missing_left)}


def path_to(forest: Forest, parents: Array, leaf: int) -> Path:
    nodes = [leaf]
    while parents[nodes[-1]] != nodes[-1]:
        nodes.append(int(parents[nodes[-1]]))
    path: Path = {}
    for node, child in itertools.pairwise(reversed(nodes)):
        path = dict(branches(forest, node, path))[child]
    return path


class Wording:
    """Puts conditions as briefly as is true of values like those in training.

    So a threshold is rounded, one between whole numbers is the lower of them, and missing values are
    mentioned only where training had some. Given a row that such a shortcut would misdescribe, it is exact.
    """

    def __init__(self, card: Card, max_listed: int | None = None) -> None:
        self._columns = columns_of(card.features)
        self._distributions = card.distributions or (_UNKNOWN,) * len(self._columns)
        self._max_listed = max_listed

    def rule(self, path: Path, row: Sequence[float] | None = None) -> str:
        """The conditions in the features' order."""
        parts = [self.condition(i, path[i], None if row is None else row[i]) for i in sorted(path)]
        if len(parts) == 1:
            return parts[0][0]
        return " and ".join(f"({text})" if has_or else text for text, has_or in parts) or ALWAYS

    def condition(self, place: int, condition: Condition, value: float | None = None) -> tuple[str, bool]:
        """The text, and whether it ends in "or missing"."""
        column, distribution = self._columns[place], self._distributions[place]
        if column.feature.type == "categorical":
            text = self._categories(column, condition, is_unseen=value == UNSEEN)
        else:
            text = _numbers(column, distribution, condition, math.nan if value is None else value)
        if text is None:
            return f"{column.name} is missing", False
        may_be_missing = bool(distribution.missing) or (value is not None and math.isnan(value))
        if not text:
            return f"{column.name} is {'anything' if condition.missing else 'not missing'}", False
        return (f"{text} or missing", True) if condition.missing and may_be_missing else (text, False)

    def reach(self, place: int, condition: Condition) -> tuple[float, float, bool]:
        """The values, `low < x <= high`, and whether missing ones, that the briefest wording is right for."""
        distribution = self._distributions[place]
        if self._columns[place].feature.type == "categorical":
            return UNSEEN, math.inf, bool(distribution.missing)
        return *_ends(condition, distribution, math.nan), bool(distribution.missing)

    def _categories(self, column: Column, condition: Condition, *, is_unseen: bool) -> str | None:
        """None if no category passes, and empty if all do."""
        known = range(1, len(column.feature.categories) + 1)
        # A split of missing values from all others is a threshold, for categories too.
        codes = known if condition.among is None else condition.among
        passing = {code for code in codes if condition.low < code <= condition.high} - condition.outside
        if not passing and not is_unseen:
            return None
        failing = frozenset(known) - passing
        if not failing:
            return ""
        is_negative = is_unseen or (len(failing) < len(passing) and condition.among is None)
        names = sorted(column.feature.categories[code - 1] for code in (failing if is_negative else passing))
        if len(names) == 1:
            return f"{column.name} {'≠' if is_negative else '='} {_unmistakable(names[0])}"
        shown = ", ".join(map(_unmistakable, names[: self._max_listed]))
        n_more = len(names) - len(names[: self._max_listed])
        more = f", … {n_more:,} more" if n_more else ""
        return f"{column.name} {'not in' if is_negative else 'in'} {{{shown}{more}}}"


class RowRules:
    """The rule that each row meets in a single tree."""

    def __init__(self, card: Card, tree: Forest) -> None:
        self._tree, self._parents, self._wording = tree, tree.parents(), Wording(card)
        self._usual = functools.lru_cache(maxsize=_KEPT_RULES)(self._describe)

    def of(self, matrix: Floats, leaves: Array) -> list[str]:
        rules = []
        for row, leaf in zip(matrix.tolist(), leaves.tolist(), strict=True):
            path, text, checks = self._usual(leaf)
            is_usual = all(low < row[i] <= high or (may and row[i] != row[i]) for i, low, high, may in checks)
            rules.append(text if is_usual else self._wording.rule(path, row))
        return rules

    def _describe(self, leaf: int) -> tuple[Path, str, list[tuple[int, float, float, bool]]]:
        """A leaf's path, its rule, and the values for which that wording holds."""
        path = path_to(self._tree, self._parents, leaf)
        return path, self._wording.rule(path), [(i, *self._wording.reach(i, path[i])) for i in path]


def _unmistakable(category: str) -> str:
    """Quoted if it could be read as part of the rule."""
    is_plain = not any(mark in category for mark in (",", "{", "}", '"', " and ", " or "))
    return category if is_plain else '"' + category.replace('"', '""') + '"'


def _numbers(column: Column, distribution: Distribution, condition: Condition, value: float) -> str | None:
    """None if no number passes, and empty if all do."""
    low, high, name = condition.low, condition.high, column.name
    if low >= high:
        return None
    if (names := CALENDAR.get(column.part or "")) and (low, high) != (-math.inf, math.inf):
        span = [each for number, each in enumerate(names, start=1) if low < number <= high]
        return f"{name} is {span[0]}{f' to {span[-1]}' if len(span) > 1 else ''}" if span else None
    below, above = (spell(end, column) for end in _ends(condition, distribution, value))
    if low == -math.inf:
        return "" if high == math.inf else f"{name} ≤ {above}"
    return f"{name} > {below}" if high == math.inf else f"{below} < {name} ≤ {above}"


def _ends(condition: Condition, distribution: Distribution, value: float) -> tuple[float, float]:
    """The briefest ends of a range that keep the value inside it."""
    lows, highs = _roundings(condition.low, distribution), _roundings(condition.high, distribution)
    for low, high in zip(lows, highs, strict=True):
        if low < high and (math.isnan(value) or low < value <= high):
            return low, high
    return condition.low, condition.high


def _roundings(threshold: float, distribution: Distribution) -> tuple[float, float]:
    """The briefer first. Digits are counted from the column's range where that is far from zero."""
    if math.isinf(threshold):
        return threshold, threshold
    span = (distribution.maximum or 0) / 2 - (distribution.minimum or 0) / 2
    more = math.ceil(math.log10(abs(threshold)) - math.log10(span)) - 1 if 0 < span < abs(threshold) else 0
    rounded = float(f"{threshold:.{_DIGITS + max(more, 0)}g}")
    return float(math.floor(threshold)) if distribution.whole else rounded, rounded


def spell(value: float, column: Column) -> str:
    """A number of this column, with all its digits; an instant in UTC."""
    if column.part == "instant" and abs(value) < 6e10:
        moment = datetime(1970, 1, 1) + timedelta(seconds=value)
        return moment.isoformat(" ").removesuffix(" 00:00:00")
    return repr(value + 0.0).removesuffix(".0")
