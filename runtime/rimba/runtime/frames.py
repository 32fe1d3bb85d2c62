"""One view of NumPy, pandas, Polars and plain Python columns, which imports neither frame library."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rimba.runtime.arrays import Array
from rimba.runtime.errors import Problem, RimbaError, SchemaError

_PLAIN_TYPES = {
    "pandas": {"float64", "float32", "int64", "int32"},
    "polars": {"Float64", "Float32", "Int64", "Int32"},
}
"""Any mix of these becomes an array without more rounding than float64's."""
_FEW_ROWS = 64
"""Up to here, a rule for each row is quicker than finding a column's distinct values."""


class Objects(NamedTuple):
    """A column of Python values: row i holds `values[position[i]]`, so a rule runs once for each."""

    values: Sequence[object]
    position: Array
    declared_categorical: bool = False


type Cells = Array | Objects
"""A column: a 1-D array of numbers or of datetime64 in UTC, or anything else as `Objects`."""


def named_columns(table: Any) -> Mapping[str, Any] | None:
    """A frame's or a mapping's columns by name, or None for a table without names."""
    if isinstance(table, Mapping):
        return {str(name): column for name, column in table.items()}
    if not hasattr(table, "columns"):
        return None
    if hasattr(table, "get_columns"):
        return {column.name: column for column in table.get_columns()}
    if _library(table) != "pandas":
        raise RimbaError(
            f"expected a pandas or Polars DataFrame, got {type(table).__name__}; convert it first"
        )
    names = Counter(str(name) for name in table.columns)
    if repeated := [name for name, uses in names.items() if uses > 1]:
        raise SchemaError([Problem(None, repeated[0], "two columns have this name; rename or drop one")])
    return {str(name): column for name, column in table.items()}


def plain_numbers(table: Any, names: Sequence[str]) -> Array | None:
    """These columns of a frame as one array, if each is there once and is of a plain numeric type."""
    library = _library(table)
    if not library or not hasattr(table, "get_columns" if library == "polars" else "columns"):
        return None
    place_of = {str(name): place for place, name in enumerate(table.columns)}
    if len(place_of) < table.shape[1] or not place_of.keys() >= set(names):
        return None
    if list(place_of) != names:
        table = (table.iloc if library == "pandas" else table)[:, [place_of[name] for name in names]]
    if not {str(dtype) for dtype in set(table.dtypes)} <= _PLAIN_TYPES[library]:
        return None
    array: Array = table.to_numpy() if library == "pandas" else table.to_numpy(order="c")
    return array


def cells_of(column: Any) -> Cells:
    library = _library(column)
    if library == "polars":
        return _from_polars(column)
    if library == "pandas":
        return _from_pandas(column)
    if not isinstance(column, np.ndarray):
        return _each(column)
    if column.ndim == 1 and column.dtype.kind in "iufM":
        return column
    return as_objects(column) if column.ndim == 1 and column.dtype.kind in "bU" else _each(column.tolist())


def as_objects(cells: Cells) -> Objects:
    if isinstance(cells, Objects):
        return cells
    values, position = np.unique(cells, return_inverse=True)
    # NumPy's own scalars keep a float32's short spelling and a datetime64's type.
    return Objects(list(values) if values.dtype.kind in "fM" else values.tolist(), position)


def n_cells(cells: Cells) -> int:
    return len(cells.position if isinstance(cells, Objects) else cells)


def _library(thing: object) -> str:
    kind: type = type(thing)
    return _library_of(kind)


@functools.lru_cache(64)
def _library_of(kind: type) -> str:
    roots = {cls.__module__.partition(".")[0] for cls in kind.__mro__}
    return next(iter(roots & {"pandas", "polars"}), "")


def _each(values: Sequence[object]) -> Objects:
    if isinstance(values, str | bytes) or not isinstance(values, Sequence):
        raise RimbaError("expected a column of values for each feature; for one row, pass [row]")
    return Objects(values, np.arange(len(values)))


def _from_polars(column: Any) -> Cells:
    import polars as pl

    dtype, column = column.dtype, column.alias("values")  # Polars takes a name such as ^a$ for a pattern
    if dtype.is_decimal() or dtype == pl.Int128:
        return cells_of(column.cast(pl.Float64))
    if dtype.is_numeric() or dtype in (pl.Date, pl.Datetime):
        if dtype.is_integer() and column.has_nulls() and (column.cast(pl.Float64).abs() >= 2**53).any():
            return _each(column.to_list())  # NaN needs floats, which would merge long codes
        return cells_of(column.to_numpy())
    if dtype == pl.Boolean:
        return Objects([False, True, None], column.cast(pl.UInt8).fill_null(2).to_numpy())
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        if len(column) <= _FEW_ROWS:
            return _each(column.to_list())._replace(declared_categorical=dtype != pl.String)
        text = column.cast(pl.String)
        values = text.drop_nulls().unique()
        position = text.cast(pl.Enum(values)).to_physical().cast(pl.UInt32).fill_null(len(values))
        return Objects([*values.to_list(), None], position.to_numpy(), dtype != pl.String)
    return _each(column.to_list())


def _from_pandas(column: Any) -> Cells:
    dtype = column.dtype
    if dtype.kind == "M":
        zoned = getattr(column.dt, "tz", None) is not None
        return cells_of((column.dt.tz_convert(None) if zoned else column).to_numpy())
    if isinstance(dtype, np.dtype):
        if dtype.kind != "O" or set(map(type, column.to_numpy())) != {str}:
            return cells_of(column.to_numpy())
    elif dtype.kind == "f" or (dtype.kind in "iu" and not (column.abs() >= 2**53).any()):
        return cells_of(column.to_numpy(dtype=np.float64, na_value=np.nan))
    position, values = column.factorize()  # a missing value's position is -1: the None at the end
    return Objects([*values.tolist(), None], position % (len(values) + 1), dtype.name == "category")
