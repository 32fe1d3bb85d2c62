"""Reads a printed rule back and applies it to a row: the oracle for what rules say."""

import re
from datetime import datetime

from rimba.runtime.rules import MONTHS, WEEKDAYS

_NAME = r"(?P<name>[a-z]\w*)(?: \((?P<part>month|weekday|hour)\))?"
_FORMS = [
    rf"(?P<low>.+) < {_NAME} ≤ (?P<high>.+)",
    rf"{_NAME} ≤ (?P<high>.+)",
    rf"{_NAME} > (?P<low>.+)",
    rf"{_NAME} is (?P<state>missing|not missing|anything)",
    rf"{_NAME} is (?P<first>\w+)(?: to (?P<last>\w+))?",
    rf"{_NAME} (?P<sign>=|≠|in|not in) \{{?(?P<listed>[^}}]+)\}}?",
]


def holds(rule, row):
    """`row` maps plain lower-case names to values; None is missing."""
    return rule == "always" or all(_meets(condition, row) for condition in rule.split(" and "))


def _meets(text, row):
    text = text[1:-1] if text.startswith("(") else text
    condition = text.removesuffix(" or missing")
    found = next(filter(None, (re.fullmatch(form, condition) for form in _FORMS))).groupdict()
    value = row[found["name"]]
    if state := found.get("state"):
        return state == "anything" or (value is None) == (state == "missing")
    if value is None:
        return condition != text
    if found["part"]:
        value = {"month": value.month, "weekday": value.isoweekday(), "hour": value.hour}[found["part"]]
    if found.get("first"):
        names = MONTHS if found["part"] == "month" else WEEKDAYS
        return names.index(found["first"]) < value <= names.index(found["last"] or found["first"]) + 1
    if found.get("sign"):
        return (value in found["listed"].split(", ")) == (found["sign"] in ("=", "in"))
    read = datetime.fromisoformat if isinstance(value, datetime) else float
    low, high = found.get("low"), found.get("high")
    return (low is None or read(low) < value) and (high is None or value <= read(high))
