"""The value rules as operators: from one feature's input, [n_rows, 1], to its columns of the matrix."""

import unicodedata
from contextlib import suppress
from typing import Any

import numpy as np

from rimba.runtime.schema import UNSEEN, Feature
from rimba.runtime.values import BadValueError, Categories, to_number
from rimba.training.interop.building import Builder


def add_encoder(builder: Builder, feature: Feature, name: str, *, is_text: bool) -> str:
    """A datetime comes as seconds since 1970, and a category as text or as a number."""
    if feature.type == "categorical" and is_text:
        return _from_text(builder, feature.categories, name)
    numbers = builder.cast(name, np.float64)
    if feature.type == "categorical":
        return _from_numbers(builder, feature.categories, numbers)
    return _datetime_parts(builder, numbers) if feature.type == "datetime" else numbers


def _from_text(builder: Builder, categories: tuple[str, ...], text: str) -> str:
    """No operator trims or folds text, so the usual other spellings are listed. Empty text is missing."""
    rule = Categories(categories).code
    spellings = dict.fromkeys(categories)
    for name in categories:
        others = name.lower(), name.upper(), name.title(), unicodedata.normalize("NFD", name), f"{name}.0"
        spellings |= dict.fromkeys(others)
    codes = {each: int(code) for each in [*spellings, "0", "1"] if (code := rule(each)) > UNSEEN}
    missing = len(categories) + 1
    found = builder.op(
        "LabelEncoder",
        text,
        keys_strings=[*codes, ""],
        values_int64s=[*codes.values(), missing],
        default_int64=UNSEEN,
    )
    return builder.op("Gather", np.append(np.arange(missing), np.nan), found)


def _from_numbers(builder: Builder, categories: tuple[str, ...], numbers: str) -> str:
    rule, keys = Categories(categories).code, {0.0, 1.0}
    for name in categories:
        with suppress(BadValueError):
            keys.add(to_number(name))
    known = sorted(key for key in keys if key == key)
    options: dict[str, Any] = {"values_int64s": [int(rule(key)) for key in known], "default_int64": UNSEEN}
    if all(key.is_integer() and abs(key) < 2**63 for key in known):
        whole = builder.cast(numbers, np.int64)
        found = builder.op("LabelEncoder", whole, keys_int64s=list(map(int, known)), **options)
        is_whole = builder.op("Equal", builder.cast(whole, np.float64), numbers)
        codes = builder.op("Where", is_whole, builder.cast(found, np.float64), float(UNSEEN))
    else:
        found = builder.op("LabelEncoder", builder.cast(numbers, np.float32), keys_floats=known, **options)
        codes = builder.cast(found, np.float64)
    return builder.op("Where", builder.op("IsNaN", numbers), numbers, codes)


def _datetime_parts(builder: Builder, seconds: str) -> str:
    """In whole numbers held as floats, so that a missing value stays NaN throughout."""

    def over(number: str, divisor: float) -> str:
        return builder.op("Floor", builder.op("Div", number, float(divisor)))

    def plus(number: str, times: float, other: str) -> str:
        return builder.op("Add", number, builder.op("Mul", other, float(times)))

    def modulo(number: str, shift: float, divisor: float) -> str:
        shifted = builder.op("Add", number, float(shift))
        return plus(shifted, -divisor, over(shifted, divisor))

    hours = over(builder.op("Floor", seconds), 3600)
    days = over(hours, 24)
    # Years are counted from 1 March in eras of 400, which puts each leap day last.
    day_of_era = modulo(days, 719_468, 146_097)
    no_leaps = plus(plus(day_of_era, -1, over(day_of_era, 1460)), 1, over(day_of_era, 36_524))
    year = over(plus(no_leaps, -1, over(day_of_era, 146_096)), 365)
    day_of_year = plus(plus(plus(day_of_era, -365, year), -1, over(year, 4)), 1, over(year, 100))
    from_march = over(builder.op("Add", builder.op("Mul", day_of_year, 5.0), 2.0), 153)
    month, weekday = (
        builder.op("Add", each, 1.0) for each in (modulo(from_march, 2, 12), modulo(days, 3, 7))
    )
    return builder.join([seconds, month, weekday, modulo(hours, 0, 24)])
