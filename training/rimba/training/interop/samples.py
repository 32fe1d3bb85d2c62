"""Rows that come with a model from another tool. They name its features, check it and anchor its drift."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rimba.runtime.arrays import Floats
from rimba.runtime.encoding import Encoder
from rimba.runtime.errors import RimbaError, quoted
from rimba.runtime.frames import Objects, cells_of, named_columns
from rimba.runtime.schema import Feature
from rimba.runtime.values import is_missing

BOOLEANS = ("False", "True")


class Sample(NamedTuple):
    names: list[str] | None
    """Of the columns that may be features; None for an array."""
    booleans: frozenset[str]
    """The columns of true and false."""
    encode: Callable[[Sequence[Feature]], Floats]
    locate: Callable[[int], str]
    table: Any = None
    """As a Python caller gave it, and so as an estimator takes it."""


def sample_of(table: Any) -> Sample:
    """From a frame or an array."""
    if isinstance(table, str) or hasattr(table, "__fspath__"):
        raise RimbaError("data must be a frame or an array of rows; read the file first")
    named = named_columns(table)
    if named is not None and list(named) == [str(i) for i in range(len(named))]:
        table, named = np.asarray(table), None
    return Sample(
        None if named is None else list(named),
        frozenset(name for name, column in (named or {}).items() if is_boolean(column)),
        lambda features: Encoder(features).encode(table).matrix,
        lambda row: f"row {row} of the data",
        table,
    )


def is_boolean(column: Any) -> bool:
    cells = cells_of(column)
    if not isinstance(cells, Objects):
        return False
    words = {str(value).strip().title() for value in cells.values if not is_missing(value)}
    return bool(words) and words <= set(BOOLEANS)


def names_by_position(n_columns: int, sample: Sample | None) -> list[str]:
    """Names for the features of a model that knows only their order."""
    if sample is None or sample.names is None:
        return [f"x{i}" for i in range(n_columns)]
    if len(sample.names) != n_columns:
        shown = ", ".join(map(quoted, sample.names[:8])) + (", …" if len(sample.names) > 8 else "")
        raise RimbaError(
            f"the model takes {n_columns:,} columns by position, and the data has {len(sample.names):,} "
            f"({shown}); give its features alone and in order, leaving out any other (--target, --ignore)"
        )
    return sample.names
