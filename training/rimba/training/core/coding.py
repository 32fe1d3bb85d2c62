"""The training rows, with each value coded once as 16 bits that keep its column's order.

Code 0 is a missing value, and a category keeps its own code. A numeric column gets knots: all its
distinct values if they are few, else quantiles that crowd toward the tails, where a step may have few
rows beyond it. A LOOSE column has values between its knots. Their codes are interpolated and odd,
and only an odd code can stand for several values; the search then looks at the values themselves.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.compiler import U, frozen, inline_kernel, kernel
from rimba.runtime.threads import blocks, in_threads
from rimba.training.core.lanes import N_NEAR, prefetch

LOOSE, HAS_MISSING, CATEGORICAL, DENSE = 1, 2, 4, 8
"""A column's traits, as bits. `code & traits & LOOSE` tells whether a code may hide several values."""

MAX_CODE = 65_535
MAX_DENSE = 32
"""A DENSE column has up to this many values. They get consecutive codes, and a bin each in any histogram."""
_MAX_KNOTS = 4_096
_QUANTILES = np.sin(np.linspace(0, np.pi / 2, 256)) ** 2
_COLUMNS_AT_ONCE, _ROWS_AT_ONCE = 16, 2_048
_BYTES_AT_ONCE = 32 << 20
_MAX_DOUBLED_VALUES = 1 << 27
_DENSE_NODE = 48
"""A node with one row in this many, or more, touches fewer cache lines by column than by row."""


class Dataset(NamedTuple):
    """What the kernels know of the rows. The matrices are flat."""

    codes: Array
    """Row-major; for a wide table that isn't huge, once more column-major; and `N_NEAR` to spare."""
    traits: Array
    singles: Array
    """The values, if they are float32; else empty."""
    doubles: Floats
    """The values, if they are float64; else empty."""
    targets: Floats
    """Values, or indices of classes."""
    weights: Floats
    """Empty if all are 1."""
    n_classes: int
    """0 for a regression."""
    unit: float
    """A regression's gains are in this unit squared, so that they stay within a float's range."""

    def sealed(self) -> Dataset:
        """With read-only arrays, so that kernels see one type however the arrays were made."""
        fields: list[Any] = [frozen(field) if isinstance(field, np.ndarray) else field for field in self]
        return Dataset(*fields)


def code_dataset(
    matrix: Array, categorical: Array, targets: Array, weights: Floats | None, n_classes: int, n_threads: int
) -> Dataset:
    """`matrix` is row-major float32 or float64, and is not copied. `categorical` marks its columns."""
    is_doubled = matrix.shape[1] > 2 * N_NEAR and matrix.size <= _MAX_DOUBLED_VALUES
    both = np.zeros(matrix.size * (1 + is_doubled) + N_NEAR, np.uint16)
    codes = both[: matrix.size].reshape(matrix.shape)
    by_column = both[matrix.size : -N_NEAR].reshape(-1, len(matrix))
    traits = np.empty(matrix.shape[1], np.uint8)

    def code(span: slice) -> None:
        columns = transposed(matrix[:, span])
        coded = by_column[span] if len(by_column) else np.empty(columns.shape, np.uint16)
        for i, column in enumerate(range(span.start, span.stop)):
            traits[column] = _code_column(columns[i], coded[i], bool(categorical[column]))
        for rows in blocks(len(matrix), _ROWS_AT_ONCE):
            codes[rows, span] = coded[:, rows].T

    over_columns(code, matrix, matrix.shape[1], n_threads)
    flat, is_single = matrix.reshape(-1), matrix.dtype == np.float32
    return Dataset(
        both,
        traits,
        flat if is_single else np.empty(0, np.float32),
        np.empty(0) if is_single else flat,
        np.ascontiguousarray(targets, np.float64),
        np.empty(0) if weights is None else weights,
        n_classes,
        1.0 if n_classes else unit_of(targets),
    ).sealed()


def over_columns[Result](
    work: Callable[[slice], Result], matrix: Array, n_columns: int, n_threads: int
) -> list[Result]:
    """Call `work` on threads, each time for as many columns as are worth transposing together."""
    width = min(_COLUMNS_AT_ONCE, _BYTES_AT_ONCE // matrix[:, 0].nbytes, n_columns // n_threads)
    return list(in_threads(work, blocks(n_columns, max(width, 1)), n_threads if matrix.size > 1e5 else 1))


def transposed(matrix: Array) -> Array:
    """A copy, made in runs of rows that fit the cache."""
    columns = np.empty(matrix.shape[::-1], matrix.dtype)
    for rows in blocks(len(matrix), _ROWS_AT_ONCE):
        columns[:, rows] = matrix[rows].T
    return columns


def unit_of(targets: Floats) -> float:
    """A power of two near the targets' range."""
    return float(np.ldexp(1.0, max(int(np.frexp(np.ptp(targets))[1]), -1_000)))


@inline_kernel
def value_at(data: Dataset, row: int, column: int) -> float:
    place = U(row) * U(len(data.traits)) + U(column)
    value: float = data.doubles[place] if len(data.doubles) else data.singles[place]
    return value


@inline_kernel
def prefetch_value(data: Dataset, row: int, column: int) -> None:
    place = U(row) * U(len(data.traits)) + U(column)
    if len(data.doubles):
        prefetch(data.doubles, place)
    else:
        prefetch(data.singles, place)


@inline_kernel
def layout_for(data: Dataset, n_samples: int) -> tuple[int, int, int]:
    """Where a node of this size best reads its codes: the start, and the steps to the next row and column."""
    n_rows, n_columns = len(data.targets), len(data.traits)
    if n_samples * _DENSE_NODE > n_rows and len(data.codes) > n_rows * n_columns + N_NEAR:
        return n_rows * n_columns, 1, n_rows
    return 0, n_columns, 1


@inline_kernel
def column_codes(data: Dataset, n_samples: int, column: int) -> tuple[Array, int]:
    """An array in which a row's code is at `row * step`, and that step."""
    start, row_step, column_step = layout_for(data, n_samples)
    return data.codes[U(start + column * column_step) :], row_step


def _code_column(values: Array, out: Array, is_categorical: bool) -> int:
    """Fill `out` with one column's codes, and return its traits."""
    if is_categorical:
        out[:] = np.nan_to_num(values)
        return CATEGORICAL | DENSE * int(out.max() <= MAX_DENSE)
    ordered = np.sort(values)
    ordered = ordered[: np.searchsorted(ordered, ordered.dtype.type(np.nan))]
    if not len(ordered):
        out[:] = 0
        return 0
    is_first = np.append(True, ordered[1:] != ordered[:-1])
    is_loose = np.count_nonzero(is_first) > _MAX_KNOTS
    knots = (
        np.unique(ordered[(_QUANTILES * (len(ordered) - 1)).astype(int)]) if is_loose else ordered[is_first]
    )
    places = np.arange(1, len(knots) + 1)
    is_dense = not is_loose and len(knots) <= MAX_DENSE
    if not is_dense:
        # Half the room is shared equally and half by rows, so a frequent value has a bin to itself.
        below = (np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")) / (
            2 * len(ordered)
        )
        share = np.arcsin(np.sqrt(below)) / np.pi + places / (2 * len(knots))
        places = 2 * (share * (MAX_CODE // 2)).astype(int) + 2
    _interpolate(
        values.astype(np.float64, copy=False), knots.astype(np.float64), places, out, np.empty(256, U)
    )
    return LOOSE * int(is_loose) | HAS_MISSING * (len(ordered) < len(values)) | DENSE * int(is_dense)


@kernel
def _interpolate(values: Floats, knots: Floats, places: Array, out: Array, found: Array) -> None:
    for start in range(0, len(values), len(found)):
        run = values[start : start + len(found)]
        for i in range(len(run)):
            found[i] = 0
        # One binary search for each value of the run, all a step at a time and without branches.
        size = len(knots)
        while size > 1:
            half = U(size >> 1)
            for i in range(len(run)):
                found[i] += half if knots[found[i] + half] <= run[i] else U(0)
            size -= size >> 1
        for i in range(len(run)):
            low, high = found[i], min(found[i] + U(1), U(len(knots) - 1))
            share = (run[i] / 2 - knots[low] / 2) / (knots[high] / 2 - knots[low] / 2)
            between = int((share if share < 1 else 1.0) * (places[high] - places[low] - 1)) | 1
            code = places[low] + (between if run[i] > knots[low] else 0)
            out[U(start + i)] = code if run[i] == run[i] else 0
