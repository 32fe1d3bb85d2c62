"""What one value means. These rules hold for HTTP, files and Python alike."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from numbers import Integral, Real

import numpy as np

from rimba.runtime.errors import quoted
from rimba.runtime.schema import UNSEEN, Feature

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
_BOOLEAN_DIGITS = {"true": "1", "false": "0"}


class BadValueError(ValueError):
    """A value that its feature can't take. The encoder adds the row and the feature."""


def rule_for(feature: Feature) -> Callable[[object], float]:
    """The function that turns one of this feature's values into a float, NaN if it is missing."""
    if feature.type == "categorical":
        return Categories(feature.categories).code
    return to_number if feature.type == "numeric" else to_seconds


def is_missing(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, Decimal):
        return value.is_nan()
    if isinstance(value, Real | np.datetime64 | datetime):
        return bool(value != value)  # NaN and NaT
    return value is None or type(value).__name__ == "NAType"  # pandas.NA, without importing pandas


def to_number(value: object) -> float:
    if type(value) is float and value - value == 0:  # finite: the usual case
        return value
    if is_missing(value):
        return math.nan
    if isinstance(value, bool) or not isinstance(value, str | Real | Decimal):
        raise _expected("a number", value)
    if isinstance(value, str) and "_" in value:  # Python alone reads 1_000
        raise _expected("a number", value)
    try:
        number = float(value)
    except ValueError:
        raise _expected("a number", value) from None
    except OverflowError:
        number = math.inf
    if math.isinf(number):
        raise BadValueError("the value is infinite; give a finite number, or null if it is missing")
    return number


def to_seconds(value: object) -> float:
    """A datetime as seconds since 1970, to the microsecond. It is in UTC unless it has an offset."""
    if is_missing(value):
        return math.nan
    moment = value.astype("datetime64[us]").item() if isinstance(value, np.datetime64) else value
    if isinstance(moment, str):
        try:
            moment = datetime.fromisoformat(moment.strip())
        except ValueError:
            moment = None
    if not isinstance(moment, date):
        raise _expected("an ISO 8601 date or time such as 2024-05-31T14:30:00Z", value)
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    return float((moment - EPOCH) // timedelta(microseconds=1)) / 1e6


def to_category(value: object) -> str | None:
    """A value's category name, or None if it is missing."""
    if is_missing(value):
        return None
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    if isinstance(value, bool | np.bool_):
        return str(bool(value))
    if isinstance(value, Integral):
        return str(value)
    if isinstance(value, Real | Decimal):
        number = to_number(value)
        return str(int(number)) if number.is_integer() else str(value)
    if isinstance(value, date | time):
        return value.isoformat()
    raise _expected("one category, as text, a number or a boolean", value)


class Categories:
    """Finds a value's code among a feature's categories."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact = {name: float(code) for code, name in enumerate(names, start=1)}
        loose = {name: _loosely(name) for name in names}
        uses = Counter(loose.values())
        self._loose = {key: self._exact[name] for name, key in loose.items() if uses[key] == 1}
        if self._loose.keys() <= _BOOLEAN_DIGITS.keys():
            self._loose |= {_BOOLEAN_DIGITS[key]: code for key, code in self._loose.items()}

    def code(self, value: object) -> float:
        if type(value) is str and (code := self._exact.get(value)):
            return code
        name = to_category(value)
        if name is None:
            return math.nan
        return self._exact.get(name) or self._loose.get(_loosely(name), float(UNSEEN))


def _loosely(name: str) -> str:
    """A name without its letter case, its kinds of space, full-width forms or a whole number's `.0`."""
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    whole = _WHOLE_NUMBER.fullmatch(plain)
    return whole[1] if whole else plain


def _expected(what: str, value: object) -> BadValueError:
    found = "a nested value" if isinstance(value, list | dict | tuple | np.ndarray) else quoted(value)
    return BadValueError(f"expected {what}, got {found}; correct it, or give null if it is missing")
