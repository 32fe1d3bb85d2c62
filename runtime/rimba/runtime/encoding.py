"""Tables and rows in, the model's float64 matrix out."""

import difflib
import itertools
import math
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.errors import MAX_PROBLEMS, Problem, RimbaError, SchemaError, quoted
from rimba.runtime.frames import Cells, Objects, as_objects, cells_of, n_cells, named_columns, plain_numbers
from rimba.runtime.schema import UNSEEN, Feature, spans_of
from rimba.runtime.values import BadValueError, rule_for, to_category

_NAMED_CATEGORIES = 5
_NEAR_MATCH_CANDIDATES = 2_000


class UnseenCategoryWarning(UserWarning):
    """Rows held a category that training never saw."""


class Encoded(NamedTuple):
    matrix: Floats
    """[n_rows, n_columns], row-major. A value with a problem is NaN."""
    unseen: dict[str, Counter[str]]
    """By feature: the categories that training never saw, with their rows counted."""
    problems: list[Problem]
    """In row order. Empty when encoding was strict."""

    def warnings(self) -> list[str]:
        """One sentence for each feature with unseen categories."""
        return [describe_unseen(feature, counts) for feature, counts in self.unseen.items()]


def describe_unseen(feature: str, counts: Counter[str]) -> str:
    names = ", ".join(quoted(name) for name, _ in counts.most_common(_NAMED_CATEGORIES))
    more = f" and {len(counts) - _NAMED_CATEGORIES} more" if len(counts) > _NAMED_CATEGORIES else ""
    return (
        f"feature {feature!r}: {names}{more} never seen in training ({counts.total()} of the rows); "
        "in Rimba's own trees, such a row follows the larger branch at each split on this feature"
    )


class Encoder:
    """Applies the value rules to whole inputs, for one list of features."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = tuple(features)
        self.names = [feature.name for feature in features]
        self.spans = spans_of(features)
        self.n_columns = self.spans[-1].stop
        self.rules = [rule_for(feature) for feature in features]
        self._categorical = [i for i, feature in enumerate(features) if feature.type == "categorical"]
        self._numeric_only = all(feature.type == "numeric" for feature in features)

    def matrix(self, table: Any) -> Floats:
        """The matrix alone, for Python callers: unseen categories become warnings."""
        encoded = self.encode(table)
        for message in encoded.warnings():
            warnings.warn(message, UnseenCategoryWarning, stacklevel=4)
        return encoded.matrix

    def encode(self, table: Any, *, strict: bool = True) -> Encoded:
        """Encode a frame or a mapping of columns by name, a 2-D array by position, or a list of rows.

        A bad value raises `SchemaError`, unless `strict` is off: then every one is in `problems`.
        An absent column always raises.
        """
        if self._numeric_only and (numbers := plain_numbers(table, self.names)) is not None:
            table = numbers
        named = named_columns(table)
        if named is not None:
            if problems := self.absent(named):
                raise SchemaError(problems)
            return self.encode_cells([cells_of(named[name]) for name in self.names], strict=strict)
        if isinstance(table, list | tuple):
            return self.encode_rows(table, strict=strict)
        array = np.asarray(table)
        if array.ndim != 2 or array.shape[1] != len(self.names):
            raise SchemaError([Problem(None, None, self._wrong_width(f"an array of shape {array.shape}"))])
        if self._numeric_only and array.dtype.kind in "biuf" and not np.isinf(array).any():
            return Encoded(np.ascontiguousarray(array, dtype=np.float64), {}, [])
        return self.encode_cells([cells_of(column) for column in array.T], strict=strict)

    def encode_rows(self, rows: Sequence[Any], *, strict: bool = True) -> Encoded:
        """Encode rows, each a mapping by feature name or a sequence in the features' order."""
        problems: list[Problem] = []
        unseen: dict[str, Counter[str]] = {}
        encoded = []
        for number, row in enumerate(rows):
            try:
                values = [row[name] for name in self.names] if isinstance(row, Mapping) else _listed(row)
                floats = [rule(value) for rule, value in zip(self.rules, values, strict=True)]
            except KeyError, ValueError:
                problems += self._row_problems(number, row)
                if strict and len(problems) >= MAX_PROBLEMS:
                    break
                floats = [math.nan] * len(self.names)
            for i in self._categorical:
                if floats[i] == UNSEEN:
                    unseen.setdefault(self.names[i], Counter())[str(to_category(values[i]))] += 1
            encoded.append(floats)
        if problems and strict:
            raise SchemaError(problems)
        return Encoded(self.widen(np.array(encoded).reshape(len(rows), len(self.names))), unseen, problems)

    def widen(self, floats: Floats) -> Floats:
        """The matrix for one float a feature, as `rules` give them: each datetime gains its parts."""
        if self.n_columns == len(self.names):
            return floats
        matrix = np.empty((len(floats), self.n_columns))
        for feature, span, column in zip(self.features, self.spans, floats.T, strict=True):
            matrix[:, span] = _datetime_parts(column) if feature.type == "datetime" else column[:, None]
        return matrix

    def absent(
        self, given: Collection[object], row: int | None = None, otherwise: str = "add it, as null if unknown"
    ) -> list[Problem]:
        """A problem for each feature that isn't among the `given` names, with a near match if any."""
        absent = [name for name in self.names if name not in given][:MAX_PROBLEMS]
        if not absent:
            return []
        known = set(self.names)
        extras = (key for key in given if isinstance(key, str) and key not in known)
        spare = {
            key.strip().casefold()[:200]: key for key in itertools.islice(extras, _NEAR_MATCH_CANDIDATES)
        }
        problems = []
        for name in absent:
            near = difflib.get_close_matches(name.casefold(), spare, n=1)
            remedy = f"if it is {quoted(spare[near[0]])}, rename that" if near else otherwise
            problems.append(Problem(row, name, f"absent; {remedy}"))
        return problems

    def _row_problems(self, number: int, row: Any) -> list[Problem]:
        if isinstance(row, Mapping):
            if absent := self.absent(row, number):
                return absent
            row = [row[name] for name in self.names]
        elif len(_listed(row)) != len(self.names):
            found = f"{len(row)} values" if _listed(row) is row else "neither an object nor an array"
            return [Problem(number, None, self._wrong_width(found))]
        problems = []
        for name, rule, value in zip(self.names, self.rules, row, strict=True):
            try:
                rule(value)
            except BadValueError as error:
                problems.append(Problem(number, name, str(error)))
        return problems

    def _wrong_width(self, found: str) -> str:
        order = ", ".join(self.names[:8]) + (", …" if len(self.names) > 8 else "")
        return f"expected rows of {len(self.names)} features ({order}), got {found}"

    def encode_cells(self, columns: list[Cells], *, strict: bool = True) -> Encoded:
        """Encode one column for each feature, in order."""
        n_rows = n_cells(columns[0])
        if any(n_cells(cells) != n_rows for cells in columns):
            raise RimbaError("the features' columns differ in length; give each one value a row")
        floats = np.empty((len(columns), n_rows))
        result = Encoded(floats, {}, [])
        for i, cells in enumerate(columns):
            floats[i] = self._encode_column(i, cells, result, MAX_PROBLEMS if strict else n_rows)
        result.problems.sort(key=lambda problem: problem.row or 0)
        if result.problems and strict:
            raise SchemaError(result.problems)
        return result._replace(matrix=self.widen(np.ascontiguousarray(floats.T)))

    def _encode_column(self, i: int, cells: Cells, result: Encoded, max_problems: int) -> Array:
        """One float a row. Problems and unseen categories are added to `result`."""
        feature = self.features[i]
        if not isinstance(cells, Objects):
            if feature.type == "datetime" and cells.dtype.kind == "M":
                microseconds = cells.astype("datetime64[us]").astype(np.int64)
                return np.where(np.isnat(cells), np.nan, microseconds / 1e6)
            if feature.type == "numeric" and cells.dtype.kind != "M" and not np.isinf(cells).any():
                return cells
        values, position, _ = as_objects(cells)
        floats = np.full(len(values), np.nan)
        reasons = {}
        for k, value in enumerate(values):
            try:
                floats[k] = self.rules[i](value)
            except BadValueError as error:
                reasons[k] = str(error)
        if reasons:
            rows = np.flatnonzero(np.isin(position, list(reasons)))[:max_problems].tolist()
            result.problems.extend(Problem(row, feature.name, reasons[position[row]]) for row in rows)
        if feature.type == "categorical" and (floats == UNSEEN).any():
            counts = np.bincount(position, minlength=len(values))
            for k in np.flatnonzero((floats == UNSEEN) & (counts > 0)).tolist():
                result.unseen.setdefault(feature.name, Counter())[str(to_category(values[k]))] += int(
                    counts[k]
                )
        return floats[position]


def _listed(row: Any) -> Any:
    """A row that is a sequence of values, else no values."""
    return row if isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.ndim == 1) else ()


def _datetime_parts(seconds: Floats) -> Floats:
    """[n_rows, 4], in the order of `DATETIME_PARTS`."""
    hours = np.nan_to_num(seconds // 3600).astype(np.int64)
    month = hours.astype("datetime64[h]").astype("datetime64[M]").astype(np.int64) % 12 + 1
    weekday = (hours // 24 + 3) % 7 + 1  # 1970 began on a Thursday
    parts = np.column_stack([seconds, month, weekday, hours % 24])
    parts[np.isnan(seconds)] = np.nan
    return parts
