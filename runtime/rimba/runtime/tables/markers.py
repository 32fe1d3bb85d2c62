"""Whether NA among text is a missing value or a category, such as North America."""

from collections.abc import Set

import polars as pl

MARKERS = frozenset({"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?"})
"""What programs write for a missing value. `None` is more often a category, and isn't one of them."""


def markers_in(text: pl.Series) -> set[str]:
    return set(text.filter(text.is_in(MARKERS)).unique())


def missing_markers(categories: pl.Series, used: Set[str] = MARKERS) -> set[str]:
    """The markers that mean missing beside these categories, in a table whose numbers have those `used`."""
    if len(categories) and categories.str.contains(r"^-?[0-9.]+$").all():
        return set(MARKERS)
    is_like_na = 2 * categories.str.contains("^[A-Z]{2,5}$").sum() > len(categories)
    return set(used) - ({"NA"} if is_like_na else set())
