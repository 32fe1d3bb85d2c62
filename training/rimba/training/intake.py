"""From a file to examples, saying what was inferred and what was left out."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from rimba.runtime.arrays import Array
from rimba.runtime.card import Card
from rimba.runtime.encoding import Encoder
from rimba.runtime.errors import Problem, RimbaError, SchemaError, quoted
from rimba.runtime.schema import Feature, Task
from rimba.runtime.tables import ReadOptions, Table, read_table
from rimba.runtime.tables.inference import are_dates
from rimba.runtime.tables.names import match_columns
from rimba.training.columns import infer_task, judge
from rimba.training.examples import Examples, make_examples, more_examples

_LISTED_NAMES = 8
_FEW_LABELS = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Source:
    """A table, and the part that each of its columns plays."""

    data: str
    target: str
    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    task: Task | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    include: Sequence[str] = ()
    """Features, whatever they look like."""
    weight: str | None = None
    group_by: str | None = None
    order_by: str | None = None


class Intake(NamedTuple):
    examples: Examples
    keys: Array | None
    """Each row's group, or its place in the order, numbered from 0."""
    repeating_ids: list[str]


def take_in(source: Source, live: Card | None, say: Callable[[str], None]) -> Intake:
    """With the `live` version's card, a retrain infers the task and the categories that it has."""
    known = {feature.name: feature for feature in live.features} if live else {}
    table = read_table(
        source.data,
        source.options,
        target=source.target,
        text=source.categorical,
        ignore=source.ignore,
        despite_ignore=[name for name in (source.weight, source.group_by, source.order_by) if name],
        like=list(known.values()),
    )
    target = table.column(source.target)
    # Where a format has types, the codes of a categorical feature may be stored as numbers.
    numbers = [column.name for column in table.frame if column.dtype.is_numeric() and column.name != target]
    codes = [name for name in numbers if name in known and known[name].type == "categorical"]
    for notice in table.notices:
        say(notice)
    frame, rows = _with_targets(table, target, say)
    weight, group, order = (
        name and table.column(name) for name in (source.weight, source.group_by, source.order_by)
    )
    categorical = {table.column(name) for name in source.categorical} | set(codes)
    kept = categorical | known.keys() | {table.column(name) for name in source.include}

    names, repeating = [], []
    ignored = match_columns(source.ignore, [order], table.name).values() if order else ()
    candidates = [column for column in frame if column.name not in (target, weight, group, *ignored)]
    for column in candidates:
        verdict = judge(column)
        repeating += [column.name] * verdict.is_repeating_id
        if (
            verdict.reason is None
            or column.name in kept
            or (len(candidates) == 1 and column.dtype.is_numeric())
        ):
            names.append(column.name)
        else:
            say(f"Left out {quoted(column.name)}: {verdict.reason}. To keep it, give --include.")
    if not names:
        raise RimbaError(
            f"{table.name} has no column to learn from besides {quoted(target)}; add or --include one"
        )
    place = {name: i for i, name in enumerate(known)}
    names.sort(key=lambda name: place.get(name, len(place)))

    task = source.task or (live.task if live and live.target == target else None)
    if task is None:
        task, reason = infer_task(frame[target])
        say(f"Task: {task}, because of {quoted(target)}: {reason}. To change that, give --task.")
    _check_target(frame[target], task, is_chosen=source.task is not None)
    if weight and _is_words(frame[weight]):
        raise RimbaError(
            f"{quoted(weight)} holds {_example(frame[weight])}; give --weight a column of numbers"
        )
    try:
        examples = make_examples(
            frame[names],
            _labels(frame[target]) if task == "classification" else frame[target],
            task,
            target=target,
            categorical=categorical & set(names),
            weights=_numbers(frame[weight]) if weight else None,
        )
        keys = _keys(frame[key]) if (key := group or order) else None
    except SchemaError as error:
        raise _in_file(table, rows, error) from None
    say(_describe(examples.features))
    return Intake(examples, keys, repeating)


def take_in_more(data: str, options: ReadOptions, like: Examples, say: Callable[[str], None]) -> Examples:
    """Another file's rows, with the features and classes of `like`."""
    table = read_table(data, options, target=like.target, features=like.features)
    frame, rows = _with_targets(table, target := table.column(like.target), say)
    try:
        encoded = Encoder(like.features).encode(frame)
        for notice in (*table.notices, *encoded.warnings()):
            say(notice)
        return more_examples(like, encoded.matrix, frame[target])
    except SchemaError as error:
        raise _in_file(table, rows, error) from None


def take_in_rows(data: str, options: ReadOptions, features: Sequence[Feature]) -> Array:
    """A file's encoded rows, which need no target."""
    table = read_table(data, options, features=features)
    try:
        return Encoder(features).encode(table.frame).matrix
    except SchemaError as error:
        raise table.error(error.problems) from None


def _with_targets(table: Table, target: str, say: Callable[[str], None]) -> tuple[pl.DataFrame, Array]:
    """The rows that have a target, and their places in the table."""
    column = table.frame[target]
    has_target = (column.fill_nan(None) if column.dtype.is_float() else column).is_not_null()
    rows = np.flatnonzero(has_target.to_numpy())
    if not len(rows):
        raise RimbaError(
            f"{table.name} has no row with a value for {quoted(target)}; check the file and --target"
        )
    if len(rows) == len(column):
        return table.frame, rows
    say(f"Dropped {len(column) - len(rows):,} of {len(column):,} rows, which have no {quoted(target)}.")
    return table.frame.filter(has_target), rows


def _check_target(column: pl.Series, task: Task, *, is_chosen: bool) -> None:
    """Refuse a target that its task can't mean. Many labels with one row pass only if the user chose it."""
    name = quoted(column.name)
    if task == "regression":
        if _is_words(column):
            raise RimbaError(
                f"{name} holds {_example(column)}, and a regression needs numbers; "
                "check --target, or give --task classification"
            )
        return
    counts = column.rename("label").value_counts()["count"]
    n_labels, n_alone = len(counts), int((counts == 1).sum())
    if n_labels <= _FEW_LABELS:
        return
    advice = (
        "check --target, or for a quantity give --task regression"
        if column.dtype.is_numeric()
        else "check --target, and write a quantity as plain numbers"
    )
    found = f"{name} has {n_labels:,} labels in {len(column):,} rows, such as {_example(column)}"
    if 2 * n_labels > len(column):
        raise RimbaError(f"{found}: too few of each to learn; {advice}")
    if not is_chosen:
        advice += "; if they are classes, give --task classification"
        if 2 * n_alone > n_labels and 10 * n_alone > len(column):
            raise RimbaError(f"{found}, and {n_alone:,} of them have one row; {advice}")
        if column.dtype.is_temporal() or (column.dtype == pl.String and are_dates(column.unique()).all()):
            raise RimbaError(f"{found}, which are dates; {advice}")


def _is_words(column: pl.Series) -> bool:
    """Whether none of it is a number, so that the choice of column is at fault and not a cell."""
    if column.dtype == pl.String:
        return column.cast(pl.Float64, strict=False).null_count() == len(column)
    return column.dtype.is_temporal()


def _example(column: pl.Series) -> str:
    return quoted(str(column.drop_nulls().sort()[0]))


def _in_file(table: Table, rows: Array, error: SchemaError) -> RimbaError:
    return table.error([p if p.row is None else p._replace(row=int(rows[p.row])) for p in error.problems])


def _labels(column: pl.Series) -> pl.Series:
    """Whole numbers are floats in many files only because some were missing."""
    is_whole = column.dtype.is_float() and ((column == column.floor()) & (column.abs() < 2**53)).all()
    return column.cast(pl.Int64) if is_whole else column


def _numbers(column: pl.Series) -> Array:
    return Encoder([Feature(column.name, "numeric")]).encode(column.to_frame()).matrix[:, 0]


def _keys(column: pl.Series) -> Array:
    if column.has_nulls():
        row = int(column.is_null().arg_true()[0])
        raise SchemaError(
            [Problem(row, column.name, "it is empty, so the row has no fold; fill it in or drop the row")]
        )
    return column.rank("dense").to_numpy().astype(np.int64) - 1


def _describe(features: Sequence[Feature]) -> str:
    lines = []
    for kind in ("numeric", "categorical", "datetime"):
        if found := [feature for feature in features if feature.type == kind]:
            names = [
                f"{quoted(f.name)} ({len(f.categories):,})" if f.categories else quoted(f.name) for f in found
            ]
            more = f" and {len(found) - _LISTED_NAMES:,} more" if len(found) > _LISTED_NAMES else ""
            lines.append(f"{kind.capitalize()} features: {', '.join(names[:_LISTED_NAMES])}{more}.")
    return "\n".join(lines)
