"""One type for a column whose pieces or files give it several."""

from collections.abc import Iterable

import msgspec
import polars as pl


def common_type(dtypes: Iterable[pl.DataType]) -> pl.DataType:
    """The type that holds the values of all of these: text, where they are of different kinds."""
    distinct = set(dtypes) - {pl.Null()}
    if len(distinct) <= 1:
        return next(iter(distinct), pl.Null())
    if all(dtype.is_numeric() for dtype in distinct) or all(dtype.is_nested() for dtype in distinct):
        try:
            return pl.concat([pl.DataFrame(schema={"x": d}) for d in distinct], how="vertical_relaxed")[
                "x"
            ].dtype
        except pl.exceptions.PolarsError:
            pass
    return pl.String()


def to_type(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    if column.dtype.is_nested() and dtype == pl.String:
        return pl.Series(column.name, map(to_text, column.to_list()), pl.String)
    return column if column.dtype == dtype else column.cast(dtype)


def to_text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()
