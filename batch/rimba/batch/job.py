"""What a user asks of one scoring job."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from rimba.runtime.tables.options import ReadOptions

if TYPE_CHECKING:
    from rimba.runtime.arrays import Array, Floats
    from rimba.runtime.forest import Scores
    from rimba.runtime.model import Model

type EngineName = Literal["auto", "onnxruntime", "native"]
type FormatName = Literal["csv", "tsv", "parquet", "jsonl"]

type Extra = Callable[[Model, Floats, Scores], Mapping[str, Array]]
"""Gives more output columns, by name, for encoded rows and their scores.

It is called on several threads at once, and first with one row of missing values to learn its columns'
names and types. For a cluster it must pickle, and its `repr` must say all that its result depends on.
"""

type Progress = Callable[[float, int], None]
"""Is told the share of the input that is done, and the rows read so far."""


@dataclass(frozen=True, kw_only=True)
class Job:
    source: str
    output: str
    format: FormatName | None = None
    """By default, what the output's name says."""
    options: ReadOptions = field(default_factory=ReadOptions)
    keep: tuple[str, ...] = ()
    rejects: str | None = None
    verbatim: bool = False
    engine: EngineName = "auto"
    extras: tuple[Extra, ...] = ()
