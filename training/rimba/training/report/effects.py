"""Partial dependence: the mean prediction for some rows when one or two columns are set to each of a grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rimba.runtime import traversal
from rimba.runtime.arrays import Floats
from rimba.runtime.card import Card, Decision
from rimba.runtime.forest import LEAF, Forest
from rimba.runtime.rules import CALENDAR
from rimba.runtime.schema import Column, columns_of, spans_of
from rimba.runtime.threads import available_cpus, blocks

MAX_CATEGORIES = 12
_TAIL = 0.005
_VALUES_AT_ONCE = 4_000_000


class Axis(NamedTuple):
    """The values that a column is set to."""

    place: int
    column: Column
    values: Floats
    labels: Sequence[str] = ()
    """For categories, months and weekdays: each value's name."""


def axes_of(card: Card, forest: Forest, matrix: Floats, names: Sequence[str], n_points: int) -> list[Axis]:
    """One for each named feature that the trees use and the rows vary in; a datetime's busiest part."""
    is_split = forest.nodes["kind"] != LEAF
    uses = np.bincount(forest.nodes["column"][is_split], minlength=forest.n_columns)
    spans = {feature.name: span for feature, span in zip(card.features, spans_of(card.features), strict=True)}
    columns, axes = columns_of(card.features), []
    for span in map(spans.__getitem__, names):
        place = span.start
        if span.stop - span.start > 1:
            parts = [_axis(i, columns[i], matrix[:, i], 24) for i in range(span.start, span.stop)]
            place += int(np.argmax([_swing(forest, matrix[:50], part) for part in parts]))
        axis = _axis(place, columns[place], matrix[:, place], n_points)
        axes += [axis] if uses[place] and len(axis.values) > 1 else []
    return axes


def dependence(forest: Forest, rows: Floats, axes: Sequence[Axis]) -> Floats:
    """[each axis's length, …, width]: the mean value, or the mean probability of each class."""
    grid = np.stack(np.meshgrid(*(axis.values for axis in axes), indexing="ij"), axis=-1)
    points, means = grid.reshape(-1, len(axes)), []
    for part in blocks(
        len(points), max(1, _VALUES_AT_ONCE // (len(rows) * max(rows.shape[1], forest.n_classes)))
    ):
        # Each row's variants are neighbours, and so share most of their way down.
        varied = np.repeat(rows[:, None], len(points[part]), axis=1)
        varied[:, :, [axis.place for axis in axes]] = points[part]
        scores = traversal.score(
            forest, varied.reshape(-1, rows.shape[1]), Decision(), n_threads=available_cpus()
        )
        found = scores.predictions if scores.probabilities is None else scores.probabilities
        means.append(found.reshape(*varied.shape[:2], -1).mean(axis=0))
    return np.concatenate(means).reshape(*grid.shape[:-1], -1)


def _swing(forest: Forest, rows: Floats, axis: Axis) -> float:
    return float(np.ptp(dependence(forest, rows, [axis]), axis=0).max()) if len(axis.values) else 0.0


def _axis(place: int, column: Column, values: Floats, n_points: int) -> Axis:
    values = values[~np.isnan(values)]
    if categories := column.feature.categories:
        codes = np.arange(1.0, min(len(categories), MAX_CATEGORIES) + 1)
        return Axis(place, column, codes, categories[: len(codes)])
    if names := CALENDAR.get(column.part or ""):
        return Axis(place, column, np.arange(1.0, len(names) + 1), names)
    if not len(values):
        return Axis(place, column, values)
    low, high = np.quantile(values, [_TAIL, 1 - _TAIL], method="nearest")
    if low == high:
        low, high = values.min(), values.max()
    # A few extreme values would squeeze all the others into a corner.
    least, most = np.quantile(values, [4 * _TAIL, 1 - 4 * _TAIL], method="nearest")
    if least < most:
        low, high = max(low, least - (most - least) / 2), min(high, most + (most - least) / 2)
    if np.array_equal(values, np.floor(values)) and high - low < n_points and abs(high) < 2**52:
        return Axis(place, column, np.arange(np.ceil(low), np.floor(high) + 1))
    return Axis(place, column, np.unique(np.linspace(low, high, n_points)))
