"""Rows and columns from a request in, the model's matrix out, within the limits."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from types import GenericAlias
from typing import Any

import msgspec
import numpy as np

from rimba.runtime.arrays import Array
from rimba.runtime.encoding import Encoded, Encoder
from rimba.runtime.errors import Problem, SchemaError
from rimba.runtime.schema import UNSEEN, Feature
from rimba.runtime.values import BadValueError
from rimba.service.documents import check_values
from rimba.service.refusals import TooManyRowsError
from rimba.service.settings import Limits

_FEW_ROWS = 4
"""Up to here, a rule for each value is quicker than NumPy for each column."""
_astuple = msgspec.structs.astuple


def as_array(values: Array | Sequence[Any]) -> Array:
    """JSON values as floats where that loses nothing, else as they are."""
    if isinstance(values, np.ndarray):
        return values
    if set(map(type, values)) <= {float, int, type(None)}:
        with suppress(OverflowError):
            floats = np.array(values, np.float64)
            if not (np.abs(floats) >= 2**53).any():  # such a number may be a category's name
                return floats
    return np.fromiter(values, object, len(values))


class Intake:
    """Encodes requests for one list of features."""

    def __init__(self, features: Sequence[Feature], limits: Limits) -> None:
        self.encoder = Encoder(features)
        self.limits = limits
        self._ruled = [
            (i, self.encoder.rules[i], feature.type == "categorical")
            for i, feature in enumerate(features)
            if feature.type != "numeric"
        ]

    def check_size(self, n_rows: int) -> None:
        if n_rows > self.limits.max_rows:
            raise TooManyRowsError(
                f"the request has more than {self.limits.max_rows:,} rows (--max-rows); "
                "send fewer at a time, or use `rimba score`"
            )
        check_values(n_rows * self.encoder.n_columns, self.limits)

    def rows(self, rows: Sequence[Any]) -> Encoded:
        """Rows of any values, each an object by feature name or an array in the features' order."""
        self.check_size(len(rows))
        return self.encoder.encode_rows(rows)

    def columns(self, columns: Mapping[str, Any]) -> Encoded:
        """Columns by name, each an array or a list of any values."""
        if absent := self.encoder.absent(columns):
            raise SchemaError(absent)
        used = {name: columns[name] for name in self.encoder.names}
        lengths = set(map(len, used.values()))
        self.check_size(max(lengths))
        if len(lengths) == 1 and lengths.pop() <= _FEW_ROWS:
            return self.encoder.encode_rows(list(zip(*used.values(), strict=True)))
        return self.encoder.encode({name: as_array(column) for name, column in used.items()})

    def places_among(self, names: Sequence[str]) -> dict[str, int]:
        """Where each feature is in a list of names, which must hold it exactly once."""
        places = {name: place for place, name in enumerate(names)}
        problems = self.encoder.absent(places)
        if not problems and len(places) < len(names):
            uses = Counter(names)
            repeated = (name for name in self.encoder.names if uses[name] > 1)
            problems = [Problem(None, name, "given more than once; send it once") for name in repeated]
        if problems:
            raise SchemaError(problems)
        return {name: places[name] for name in self.encoder.names}

    def table(self, values: Any) -> Encoded:
        """A frame, or one 2-D array in the features' order."""
        self.check_size(len(values))
        return self.encoder.encode(values)

    def usual_instances(self, body: bytes) -> tuple[Encoded, float | None] | None:
        """`{"instances": [...]}` with plain numbers for numeric features, parsed straight into its types.

        Gives the rows and the body's `interval`. None for any other body: that is left to the value rules.
        """
        for decoder in self._decoders:
            try:
                rows, interval = _astuple(decoder.decode(body))
            except ValueError:
                continue
            self.check_size(len(rows))
            n_features = len(self.encoder.names)
            values: Any = itertools.chain.from_iterable(map(_astuple, rows))
            if self._ruled and (values := self._apply_rules(list(values))) is None:
                return self.encoder.encode_rows([_astuple(row) for row in rows]), interval
            floats = np.fromiter(values, np.float64, len(rows) * n_features)  # None becomes NaN
            return Encoded(self.encoder.widen(floats.reshape(-1, n_features)), {}, []), interval
        return None

    def _apply_rules(self, values: list[Any]) -> list[Any] | None:
        """Row-major values with categories and datetimes as floats; None if there is more to report."""
        n_features = len(self.encoder.names)
        for i, rule, categorical in self._ruled:
            try:
                values[i::n_features] = floats = list(map(rule, values[i::n_features]))
            except BadValueError:
                return None
            if categorical and UNSEEN in floats:
                return None
        return values

    @cached_property
    def _decoders(self) -> list[msgspec.json.Decoder[Any]]:
        """For rows as objects, and as arrays. A body with any other top-level key fits neither."""
        fields = [
            (f"f{i}", (float | None) if feature.type == "numeric" else (str | int | float | bool | None))
            for i, feature in enumerate(self.encoder.features)
        ]
        names = {field: name for (field, _), name in zip(fields, self.encoder.names, strict=True)}
        rows: list[Any] = [
            msgspec.defstruct("Row", fields, array_like=True, forbid_unknown_fields=True, gc=False)
        ]
        with suppress(ValueError):  # msgspec takes no field whose name JSON must escape
            rows.insert(0, msgspec.defstruct("Row", fields, rename=names, gc=False))
        bodies = [
            msgspec.defstruct(
                "Body",
                [("instances", GenericAlias(list, row)), ("interval", float | None, None)],
                forbid_unknown_fields=True,
            )
            for row in rows
        ]
        return [msgspec.json.Decoder(body) for body in bodies]
