"""A column's type, judged by all of its cells, when there is no model to decide it."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from rimba.runtime.errors import Problem, quoted
from rimba.runtime.tables import spellings
from rimba.runtime.tables.conventions import Conventions, describe_unread
from rimba.runtime.tables.names import caseless

FEW_WORDS = 0.1
"""Up to this share of words among numbers or dates are taken for mistakes; more make a column text."""

_COMPARED_NAMES = 1_000
_CODE = r"^\s*(0[0-9]{2,}|[0-9]{19,})\s*$"
_LABEL_CODE = r"^\s*(0[0-9]+|\+[0-9]+|[0-9]{19,})\s*$"
"""A day or an hour is often written 07, but a label 07 stays as it is written."""
_WITH_UNIT = rf"^\s*-?{spellings.CURRENCY}?[0-9][0-9.,]*\s?[\pL°][\pL/²³]{{0,5}}\s*$"
_MANY_AMOUNTS = 20
"""Fewer, such as 36 months and 60 months, serve as well as categories."""
_TOTAL = re.compile(r"(grand )?(totals?|sum)\s*:?", re.IGNORECASE)


class Inferred(NamedTuple):
    values: pl.Series
    problem: Problem | None = None
    notice: str | None = None


def infer(text: pl.Series, conventions: Conventions, *, is_target: bool = False) -> Inferred:
    """A column of text as numbers, datetimes or booleans, or else as text without its padding."""
    plain = spellings.read_plain_numbers(text)
    n_plain = len(plain) - plain.null_count()
    if n_plain == len(text) - text.null_count() > 0:
        return _numbers(text, conventions, is_target)
    counts = text.filter(plain.is_null()).rename("cell").value_counts()
    counts = counts.filter(~spellings.is_missing(counts["cell"]))
    cells = counts["cell"]

    def count(chosen: pl.Series) -> int:
        return int(counts["count"].filter(chosen).sum())

    n_cells = n_plain + int(counts["count"].sum())
    if not n_plain and n_cells and not spellings.read_booleans(cells, spellings.BOOLEAN_WORDS).has_nulls():
        return Inferred(spellings.read_booleans(text, spellings.BOOLEAN_WORDS))
    if 2 * (n_plain + count(cells.str.contains(r"\d"))) <= n_cells:
        return Inferred(as_text(text))
    is_date = 2 * count(cells.str.contains(spellings.LIKE_A_DATE)) > n_cells and not is_target
    n_read = n_plain + count(
        spellings.read_numbers(cells, lambda: "point", points_may_group=False).is_not_null()
    )
    if is_date := is_date and 2 * n_read <= n_cells:
        dates = _checked(text, conventions.dates(text), is_date=True)
        n_read = n_cells if dates.problem is None else count(are_dates(cells))
    n_words = n_cells - n_read
    if n_words > max(FEW_WORDS * n_cells, min(2, n_cells // 4)):
        kind = "dates" if is_date else "numbers"
        notice = f"Read {quoted(text.name)} as text: {n_words:,} of its {n_cells:,} values aren't {kind}."
        return Inferred(
            as_text(text), notice=notice if n_read > n_words else _describe_units(text.name, cells)
        )
    return dates if is_date else _numbers(text, conventions, is_target)


def as_text(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars().replace("", None)
    return text.str.normalize("NFC") if text.str.contains(r"[^\x00-\xff]").any() else text


def describe_lookalikes(text: pl.Series) -> str | None:
    """A notice, if two of a column's categories differ only as typing slips do."""
    names = text.drop_nulls().unique()
    seen: dict[str, str] = {}
    for name in names.sort() if len(names) <= _COMPARED_NAMES else ():
        key = caseless(name).rstrip(".")
        if seen.setdefault(key, name) != name:
            return (
                f"In {quoted(text.name)}, {quoted(seen[key])} and {quoted(name)} count as different values; "
                "if they are one, write them alike."
            )
    return None


def ends_in_total(column: pl.Series) -> bool:
    last = column[-1] if len(column) else None
    return isinstance(last, str) and _TOTAL.fullmatch(last.strip()) is not None


def is_total(frame: pl.DataFrame) -> bool:
    """Whether the last row says Total and holds the sum of a column above it."""
    texts = [column for column in frame if column.dtype == pl.String] if frame.height > 2 else []
    if not any(map(ends_in_total, texts)):
        return False
    for column in texts:
        for mark in ("point", "comma"):
            values = spellings.read_numbers(column, mark.__str__, points_may_group=True).fill_nan(None)
            if values[-1] and abs(values[:-1].sum() - values[-1]) <= 1e-3 * abs(values[-1]):
                return True
    return False


def are_dates(cells: pl.Series) -> pl.Series:
    found = spellings.read_dates(cells, lambda: "day-first").is_not_null()
    for order in ("month-first", "year-first") if cells.str.contains(spellings.TWO_WAY_DATE).any() else ():
        found |= spellings.read_dates(cells, order.__str__).is_not_null()
    return found


def _describe_units(name: str, distinct: pl.Series) -> str | None:
    amounts = distinct.filter(distinct.str.contains(_WITH_UNIT))
    if len(amounts) <= max(_MANY_AMOUNTS, len(distinct) / 2):
        return None
    return (
        f"Read {quoted(name)} as text, since its values have units, such as {quoted(amounts.max())}; "
        "if they are amounts, write them as plain numbers."
    )


def _numbers(text: pl.Series, conventions: Conventions, is_target: bool) -> Inferred:
    # In NumPy where it can be: a call to Polars costs far more, which a table of 1,000 columns feels.
    floats = conventions.numbers(text).to_numpy()
    values, given = pl.Series(text.name, floats, nan_to_null=True), floats[~np.isnan(floats)]
    notice = None
    if text.str.contains(rf"%|{spellings.CURRENCY}|{_LABEL_CODE if is_target else _CODE}").any():
        if text.str.contains(_LABEL_CODE if is_target else _CODE).any():
            return Inferred(as_text(text))
        signs = text.str.extract(rf"(%|{spellings.CURRENCY})").drop_nulls().unique().sort().to_list()
        if len(signs) > 1:
            return Inferred(
                as_text(text), notice=f"Read {quoted(text.name)} as text: it mixes {' and '.join(signs)}."
            )
        if signs == ["%"]:
            notice = f"Read the percentages in {quoted(text.name)} as fractions: 12% is 0.12."
    is_all_read = np.isfinite(given).sum() == len(text) - text.null_count()
    if not is_all_read and (problem := _checked(text, values, is_date=False).problem):
        return Inferred(values, problem)
    if np.all((given == np.floor(given)) & (np.abs(given) < 2.0**63)):
        # From the text where it can be, since a float would merge long codes.
        values = text.str.strip_chars().cast(pl.Int64, strict=False).fill_null(values.cast(pl.Int64))
    return Inferred(values, notice=notice)


def _checked(text: pl.Series, values: pl.Series, *, is_date: bool) -> Inferred:
    rows = spellings.unread_rows(text, values if is_date else values.set(values.is_infinite(), None))
    if not len(rows):
        return Inferred(values)
    reason = describe_unread(text[rows[0]], is_date=is_date)
    if reason.startswith("expected"):
        more = f" (and {len(rows) - 1:,} more like it)" if len(rows) > 1 else ""
        reason += f"{more}; or give --categorical or --ignore for the column"
    return Inferred(values, Problem(rows[0], text.name, reason))
