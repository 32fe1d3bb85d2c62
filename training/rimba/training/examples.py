"""Training rows: the features that a table has, its matrix, and its targets."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.encoding import Encoder
from rimba.runtime.errors import Problem, RimbaError, SchemaError, quoted
from rimba.runtime.forest import MAX_COLUMNS
from rimba.runtime.frames import Cells, Objects, as_objects, cells_of, n_cells, named_columns
from rimba.runtime.schema import Feature, Label, Task, columns_of
from rimba.runtime.values import BadValueError, Categories, is_missing, to_category, to_number

MAX_CATEGORIES = 65_000
MAX_CLASSES = 5_000
MAX_TARGET = 1e300
"""Sums of a few million such values still fit in a float."""
MAX_ROWS = 1 << 27
UNNAMED = "y"
"""The name of a target that came without one."""


@dataclasses.dataclass(frozen=True, eq=False)
class Examples:
    features: tuple[Feature, ...]
    matrix: Array
    """[n_rows, n_columns], row-major, of float64 or (if it came so) float32."""
    target: str
    targets: Array
    """float64 values, or int64 indices into `classes`."""
    classes: tuple[Label, ...] | None
    weights: Floats | None = None

    @property
    def n_classes(self) -> int:
        return len(self.classes or ())

    @property
    def task(self) -> Task:
        return "classification" if self.classes else "regression"

    def take(self, rows: Array) -> Examples:
        weights = None if self.weights is None else self.weights[rows]
        return dataclasses.replace(
            self, matrix=self.matrix[rows], targets=self.targets[rows], weights=weights
        )


def make_examples(
    table: Any,
    targets: Any,
    task: Task,
    *,
    target: str = UNNAMED,
    categorical: Collection[str] = (),
    weights: Any = None,
) -> Examples:
    """`table` is a frame, a mapping of columns or a 2-D array, whose features are x0, x1, …"""
    features, matrix = _encode(table, set(categorical))
    cells = _one_a_row(targets, matrix)
    classes, values = (
        _to_classes(cells, target) if task == "classification" else (None, _to_values(cells, target))
    )
    return Examples(features, matrix, target, values, classes, check_weights(weights, len(matrix)))


def more_examples(like: Examples, matrix: Array, targets: Any) -> Examples:
    """Other rows, already encoded, for the same features and classes. An unknown class gets index -1."""
    cells = _one_a_row(targets, matrix)
    values = (
        class_indices(cells, like.classes, like.target) if like.classes else _to_values(cells, like.target)
    )
    return dataclasses.replace(like, matrix=matrix, targets=values, weights=None)


def class_indices(cells: Cells, classes: Sequence[Label], target: str) -> Array:
    """Each label's index among known classes, by the rules for categories; -1 if it is none of them."""
    labels, indices = _to_classes(cells, target)
    index, loose = (
        {label: k for k, label in enumerate(classes)},
        Categories([str(to_category(c)) for c in classes]),
    )
    known = [index[label] if label in index else np.nan_to_num(loose.code(label)) - 1 for label in labels]
    return np.array(known, np.int64)[indices]


def _one_a_row(targets: Any, matrix: Array) -> Cells:
    if not 0 < len(matrix) <= MAX_ROWS:
        raise RimbaError(f"there are {len(matrix):,} rows; give from 1 to {MAX_ROWS:,}")
    cells = cells_of(targets)
    if n_cells(cells) != len(matrix):
        raise RimbaError(f"there are {len(matrix):,} rows and {n_cells(cells):,} targets; give one a row")
    return cells


def _encode(table: Any, categorical: set[str]) -> tuple[tuple[Feature, ...], Array]:
    named = named_columns(table)
    columns: Mapping[str, Any] = (
        {f"x{i}": column for i, column in enumerate(table.T)} if named is None else named
    )
    if unknown := categorical - columns.keys():
        raise RimbaError(f"there is no column {quoted(min(unknown))} to make categorical; check its name")
    cells = {name: cells_of(column) for name, column in columns.items()}
    features = tuple(_feature(name, cells[name], name in categorical, named is None) for name in cells)
    if not 0 < len(columns_of(features)) <= MAX_COLUMNS:
        raise RimbaError(f"there are {len(features):,} features; give from 1 to {MAX_COLUMNS:,}")
    is_plain = named is None and not categorical and table.dtype in (np.float32, np.float64)
    if is_plain and not (np.isinf(np.fmax.reduce(table, None)) or np.isinf(np.fmin.reduce(table, None))):
        return features, np.require(table, requirements=["C", "A"])
    return features, Encoder(features).encode_cells(list(cells.values())).matrix


def _feature(name: str, cells: Cells, is_categorical: bool, is_untyped: bool) -> Feature:
    """In an array of mixed columns all values share a type, so there numbers may be written as text."""
    if not is_categorical and not isinstance(cells, Objects):
        return Feature(name, "datetime" if cells.dtype.kind == "M" else "numeric")
    values, position, is_declared = as_objects(cells)
    if not is_categorical and not is_declared:
        given = [value for value in values if not is_missing(value)]
        if given and all(isinstance(value, date | np.datetime64) for value in given):
            return Feature(name, "datetime")
        if any(map(_is_number, given)) or ((is_untyped or not given) and all(map(_reads_as_number, given))):
            if word := next((value for value in given if not _reads_as_number(value)), None):
                problem = (
                    f"it mixes numbers with {quoted(word)}; correct that, or make the column categorical"
                )
                raise SchemaError([Problem(None, name, problem)])
            return Feature(name, "numeric")
    uses: Counter[str | None] = Counter()
    for k, count in enumerate(np.bincount(position, minlength=len(values)).tolist()):
        try:
            uses[to_category(values[k])] += count
        except BadValueError as error:
            raise SchemaError([Problem(int(np.argmax(position == k)), name, str(error))]) from None
    ranked = sorted((-count, category) for category, count in uses.items() if count and category is not None)
    if len(ranked) > MAX_CATEGORIES:
        problem = f"it has {len(ranked):,} categories, and {MAX_CATEGORIES:,} is the most; group or drop it"
        raise SchemaError([Problem(None, name, problem)])
    return Feature(name, "categorical", tuple(category for _, category in ranked))


def _is_number(value: object) -> bool:
    return isinstance(value, Real | Decimal) and not isinstance(value, bool)


def _reads_as_number(value: object) -> bool:
    try:
        to_number(value)
    except BadValueError:
        return _is_number(value)  # an infinity, which the encoder refuses by its row
    return True


def _to_classes(cells: Cells, target: str) -> tuple[tuple[Label, ...], Array]:
    values, position, _ = as_objects(cells)
    labels: dict[int, Any] = {}
    for k in np.flatnonzero(np.bincount(position)).tolist():
        label = labels[k] = value.item() if isinstance(value := values[k], np.generic) else value
        if is_missing(label) or not isinstance(label, str | int | float) or label in (np.inf, -np.inf):
            problem = (
                f"a label must be text, a number or a boolean, not {quoted(label)}; correct or drop the row"
            )
            raise SchemaError([Problem(int(np.argmax(position == k)), target, problem)])
    if len({(isinstance(label, str), isinstance(label, bool)) for label in labels.values()}) > 1:
        raise RimbaError(f"the labels of {quoted(target)} mix text, numbers or booleans; make them one type")
    classes = sorted(set(labels.values()))
    if len(classes) > MAX_CLASSES:
        raise RimbaError(
            f"{quoted(target)} has {len(classes):,} classes, and {MAX_CLASSES:,} is the most; "
            "if it is a quantity, train a regression (--task regression)"
        )
    index = {label: k for k, label in enumerate(classes)}
    indices = np.zeros(len(values), np.int64)
    indices[list(labels)] = [index[label] for label in labels.values()]
    return tuple(classes), indices[position]


def _to_values(cells: Cells, target: str) -> Floats:
    values: Floats = Encoder([Feature(target, "numeric")]).encode_cells([cells]).matrix[:, 0]
    if len(bad := np.flatnonzero(~(np.abs(values) <= MAX_TARGET))):
        problem = (
            f"a target must be a number within ±{MAX_TARGET:g}, not {values[bad[0]]}; correct or drop the row"
        )
        raise SchemaError([Problem(int(bad[0]), target, problem)])
    return values


def check_weights(weights: Any, n_rows: int) -> Floats | None:
    if weights is None:
        return None
    values: Floats = np.array(weights, np.float64)
    values = np.full(n_rows, values) if not values.ndim else values
    if values.shape != (n_rows,):
        raise RimbaError(
            f"the sample weights have shape {values.shape}; give one for each of {n_rows:,} rows"
        )
    if len(bad := np.flatnonzero(~((values >= 0) & (values < np.inf)))):
        problem = f"a weight must be a finite number from 0 up, not {values[bad[0]]}; correct it"
        raise SchemaError([Problem(int(bad[0]), None, problem)])
    if not values.any():
        raise RimbaError("all sample weights are zero; give at least one row a positive weight")
    # Only their ratios matter, and products of extreme ones would leave a float's range.
    if not 1e-6 < values.max() < 1e6:
        values /= values.max()
    return np.where(values > 0, np.maximum(values, 1e-100), 0)
