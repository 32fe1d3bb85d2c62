"""Which of a file's columns are features, and what task its target sets."""

import re
from typing import NamedTuple

import polars as pl

from rimba.runtime.schema import Task
from rimba.training.examples import MAX_CATEGORIES

MAX_INFERRED_CLASSES = 10
"""A target of whole numbers with more distinct values than this is taken for a quantity."""

_ID_WORDS = {"id", "uuid", "guid", "key", "index", "idx", "rownames", "rowid", "rownumber", "ssn", "iban"}
_PERSON_WORDS = {"name", "surname", "firstname", "lastname", "username", "email", "phone", "address"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")
_MIN_ROWS = 8
_MANY_VALUES = 20


class Verdict(NamedTuple):
    reason: str | None
    """Why the column is left out; None if it is a feature."""
    is_repeating_id: bool = False


def judge(column: pl.Series) -> Verdict:
    """Ids and free text teach nothing about new rows, and their values would be copied into the model."""
    given = column.drop_nulls()
    if given.is_empty():
        return Verdict("it is empty")
    is_text = column.dtype == pl.String
    is_whole = column.dtype.is_integer() or (column.dtype.is_float() and (given == given.floor()).all())
    if len(given) < _MIN_ROWS or not (is_text or is_whole):
        return Verdict(None)
    words = [word.lower() for word in _WORD.findall(column.name)]
    is_named_id = bool(words) and (words[-1] in _ID_WORDS or words[0] == "id")
    is_personal = bool(words) and words[-1] in _PERSON_WORDS and (is_text or words[-1] == "phone")
    if not (is_text or is_named_id or is_personal):
        is_count = given[0] in (0, 1) and len(given) >= _MANY_VALUES and (given.diff()[1:] == 1).all()
        return Verdict("it numbers the rows" if is_count else None)
    n_values = given.n_unique()
    is_many, share = n_values >= _MANY_VALUES, n_values / len(given)
    repeats = (is_named_id or is_personal) and is_many and share < 0.9
    if is_text and is_many and _mean_words(given) >= 6 and share > 0.05:
        return Verdict("it is free text")
    if share == 1 or (is_many and share > (0.02 if is_named_id or is_personal else 0.5)):
        return Verdict(f"it looks like an id ({n_values:,} values in {len(given):,} rows)", repeats)
    if is_text and n_values > MAX_CATEGORIES:
        return Verdict(f"it has over {MAX_CATEGORIES:,} categories", repeats)
    return Verdict(None, repeats)


def infer_task(target: pl.Series) -> tuple[Task, str]:
    """The task that a target without missing values suggests, and the reason."""
    n_values = target.n_unique()
    if not target.dtype.is_numeric():
        return "classification", f"it has {n_values:,} {'label' if n_values == 1 else 'labels'}"
    is_whole = target.dtype.is_integer() or (target == target.floor()).all()
    if is_whole and (n_values <= 2 or n_values <= min(MAX_INFERRED_CLASSES, len(target) / 3)):
        return "classification", f"it has only {n_values} whole {'value' if n_values == 1 else 'values'}"
    return "regression", f"it has {n_values:,} different {'number' if n_values == 1 else 'numbers'}"


def _mean_words(text: pl.Series) -> float:
    return 1 + float(text.head(10_000).str.count_matches(r"\s+").to_numpy().mean())
