"""Keeping text from running as a formula when a spreadsheet opens a CSV."""

import polars as pl

_STARTS_FORMULA = r"^\s*[-=+@＝＋－＠]"
_HARMLESS = (
    r"^\s*(?:[-=+@]+"  # signs alone
    r"|[-+][0-9.,]+[eE][-+][0-9]+"  # a number with an exponent
    r"|[-+]+[\w .,%$€£]+"  # a number, a telephone number or an id, with no operator or call
    r"|@[\w.@-]+)\s*$"  # a handle
)
_CELL_REFERENCE = r"^\s*[-+]+\$?[A-Za-z]{1,3}\$?[0-9]{1,7}\s*$"


def guard_formulas(text: pl.Series) -> tuple[pl.Series, int]:
    """The column with an apostrophe before each formula, and how many there were."""
    rows = text.str.contains(_STARTS_FORMULA).arg_true()
    if len(rows):
        cells = text.gather(rows)
        rows = rows.filter(~cells.str.contains(_HARMLESS) | cells.str.contains(_CELL_REFERENCE))
    if len(rows):
        text = text.clone().scatter(rows, "'" + text.gather(rows))
    return text, len(rows)
