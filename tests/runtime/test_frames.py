"""A frame of plain numbers is encoded in one step, to the same matrix as column by column."""

import itertools

import numpy as np
import polars as pl
import pytest

from rimba.runtime import SchemaError
from rimba.runtime.encoding import Encoder
from rimba.runtime.schema import Feature

ENCODER = Encoder([Feature("^a$", "numeric"), Feature("*", "numeric")])
COLUMNS = [
    pl.Series([0.1, 1e300]),
    pl.Series([0.1, None], dtype=pl.Float32),
    pl.Series([2**24 + 1, -1], dtype=pl.Int32),
    pl.Series([2**24 + 1, None], dtype=pl.Int32),
    pl.Series([2**53 - 1, None]),
    pl.Series([None, None], dtype=pl.Int64),
    pl.Series([2**64 - 1, 0], dtype=pl.UInt64),
]


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.DataFrame.to_pandas])
def test_any_mix_of_types_keeps_its_values(convert):
    for a, b in itertools.product(COLUMNS, repeat=2):
        frame = convert(pl.DataFrame({"*": b, "note": ["x", "y"], "^a$": a}))
        expected = np.array([a.to_list(), b.to_list()], float).T
        np.testing.assert_array_equal(ENCODER.matrix(frame), expected, strict=True)
        assert ENCODER.matrix(frame[:0]).shape == (0, 2)


def test_an_infinity_is_named():
    with pytest.raises(SchemaError, match=r"row 1, feature '\*'"):
        ENCODER.matrix(pl.DataFrame({"^a$": [1, 2], "*": [1.0, np.inf]}))
