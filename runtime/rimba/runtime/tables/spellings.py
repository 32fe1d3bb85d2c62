"""How files spell missing values, numbers, dates and booleans.

Each function takes a column of text and gives null for a cell that it can't read. A cell that reads two
ways, such as 1,234 or 01/02/2024, calls `choose`, and is left null if that has no answer.
"""

import re
from collections.abc import Callable

import polars as pl

type Choose = Callable[[], str | None]

MISSING_WORDS = (
    *("", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "nil"),
    *("missing", "?", "-", "--", "–", "—", ".", "\\n"),
)
"""In lower case. They are missing among numbers, dates and booleans, and categories among text."""
BOOLEAN_WORDS = {"true": True, "false": False}
BOOLEAN_ANSWERS = {"t": True, "f": False, "yes": True, "no": False, "y": True, "n": False}
"""Text in a table of their own, but booleans for a feature that is known to be one."""

CURRENCY = "[$€£¥₹₽₩]"
TWO_WAY_NUMBER = r"^\D{0,3}[1-9][0-9]{0,2}[.,][0-9]{3}\D{0,3}$"
_COMMA_GROUPS = r"^[-+]?[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}(\.[0-9]*)?$"
_POINT_GROUPS = r"^[-+]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]*)?$"
_SPACE_GROUPS = r"^[-+]?[1-9][0-9]{0,2}([\s'’][0-9]{3})+([.,][0-9]*)?$"
_PLAIN_SIGNS = dict(zip("０１２３４５６７８９．，－−–", "0123456789.,---", strict=True))

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {name[:n]: str(i) for i, name in enumerate(_MONTHS, start=1) for n in (3, 4, 9)}
_DATE = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?<a>[0-9]{4}|[0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?(?<mark>[-/. ]) ?"
    r"(?<b>[0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ] ?(?<c>[0-9]{4}|[0-9]{1,2})"
    r"(?:(?:T|,? +)(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})"
    r"(?::(?<second>[0-9]{2})(?:[.,](?<fraction>[0-9]+))?)?"
    r"\s?(?<half>[ap]m)? ?(?:Z|UTC|GMT)?(?:(?<zone>[-+][0-9]{2}):?(?<zone_minute>[0-9]{2})?)?)?$"
)
LIKE_A_DATE = r"\w[-/. ]+\w+[-/., ]+[0-9]"
TWO_WAY_DATE = r"^\s*([0-9]{1,2})[-/.] ?([0-9]{1,2})[-/.] ?[0-9]{2}(?:[0-9]{2})?(?:$|[\sT,])"
_ISO_TIME = re.compile(r".{10}([T ])\d\d:\d\d:\d\d(\.\d+)?(Z?)")
_LAST_SHORT_YEAR = 68
"""POSIX's rule: 68 is 2068, and 69 is 1969."""


def is_missing(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.to_lowercase().is_in(MISSING_WORDS).fill_null(True)


def unread_rows(text: pl.Series, values: pl.Series) -> pl.Series:
    """The rows that hold something other than a missing value, and weren't read."""
    rows = _null_rows(text, values)
    return rows.filter(~is_missing(text.gather(rows))) if len(rows) else rows


def read_booleans(text: pl.Series, words: dict[str, bool]) -> pl.Series:
    return (
        text.str.strip_chars().str.to_lowercase().replace_strict(words, default=None, return_dtype=pl.Boolean)
    )


def is_plain(text: pl.Series) -> bool:
    """Whether every cell is empty, or a number as programs write it."""
    return text.cast(pl.Float64, strict=False).null_count() == text.null_count()


def read_plain_numbers(text: pl.Series) -> pl.Series:
    """Float64 for the cells that are digits with one decimal mark of either kind, at the most."""
    values = text.cast(pl.Float64, strict=False)
    if values.null_count() == text.null_count():
        return values
    return text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def read_numbers(text: pl.Series, choose: Choose, *, points_may_group: bool) -> pl.Series:
    """Float64, with NaN as it is written. Unless `points_may_group`, 1.234 is a little over one."""
    values = read_plain_numbers(text)
    rows = _null_rows(text, values)
    if len(rows) and len(rows := rows.filter(text.gather(rows).str.contains(r"\d"))):
        values.scatter(rows, _spelled_numbers(text.gather(rows), choose, points_may_group))
    _read_thousands(text, values, choose, "[.,]" if points_may_group else ",")
    return values


def decimal_marks(text: pl.Series) -> set[str]:
    """The decimal marks that a column's cells show beyond doubt."""
    marked = text.filter(text.str.contains("[.,]"))
    marked = marked.filter(~marked.str.contains(TWO_WAY_NUMBER))
    if not len(marked):
        return set()
    if 2 * text.str.contains(r"^\W*[0-9][\W0-9eE]*$").sum() < (~is_missing(text)).sum():
        return set()  # a column of words shows nothing
    marked = _bare_numbers(marked.str.strip_chars())
    point = marked.str.contains(rf"^[-+]?[0-9]*\.[0-9]+([eE][-+]?[0-9]+)?$|{_COMMA_GROUPS}")
    comma = marked.str.contains(rf"^[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?$|{_POINT_GROUPS}")
    return {mark for mark, cells in (("point", point), ("comma", comma)) if cells.any()}


def read_dates(text: pl.Series, choose: Choose) -> pl.Series:
    """Datetimes in UTC, to the microsecond."""
    time = _ISO_TIME.fullmatch(text.drop_nulls().first() or "")  # type: ignore[arg-type]
    layout = f"%Y-%m-%d{time[1]}%H:%M:%S{'%.f' * bool(time[2])}{time[3]}" if time else "%Y-%m-%d"
    values = text.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
    # The parser would take 01-02-03 for a day in the year 1.
    values = values.set(~text.str.contains(r"^[0-9]{4}-").fill_null(False), None)
    if len(rows := _null_rows(text, values)):
        rest = text.gather(rows)
        distinct = rest.unique()
        values.scatter(
            rows, rest.replace_strict(distinct, _spelled_dates(distinct.str.strip_chars(), choose))
        )
    return values


def date_orders(text: pl.Series) -> set[str]:
    """The orders of day and month that a column's cells show beyond doubt."""
    text = text.filter(text.str.contains(TWO_WAY_DATE))
    a, b = (part.cast(pl.Int8) for part in text.str.extract_groups(TWO_WAY_DATE).struct.unnest())
    orders = (
        ("day-first", a.is_between(13, 31) & (b <= 12)),
        ("month-first", b.is_between(13, 31) & (a <= 12)),
    )
    return {order for order, cells in (*orders, ("year-first", (a > 31) & (b <= 12))) if cells.any()}


def _null_rows(text: pl.Series, values: pl.Series) -> pl.Series:
    if values.null_count() == text.null_count():
        return pl.Series(dtype=pl.get_index_type())
    return (values.is_null() & text.is_not_null()).arg_true()


def _bare_numbers(text: pl.Series) -> pl.Series:
    """Without a currency, a percent sign, spaces between thousands or an accountant's minus."""
    if not text.str.contains(r"[^-+0-9.,eE]|-$").any():
        return text
    text = text.str.replace_many(_PLAIN_SIGNS).str.replace(
        rf"^([-+(]?){CURRENCY}\s?|\s?({CURRENCY}|%)$", "${1}"
    )
    text = text.str.replace(r"^\(([0-9][0-9.,]*)\)$|^([0-9][0-9.,]+)-$", "-${1}${2}")
    return text.str.replace_all(r"[\s'’]", "").zip_with(text.str.contains(_SPACE_GROUPS), text)


def _spelled_numbers(written: pl.Series, choose: Choose, points_may_group: bool) -> pl.Series:
    written = written.str.strip_chars()
    text = _bare_numbers(written)
    values = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    if len(rows := _null_rows(text, values)):
        rest = text.gather(rows)
        plain = rest.str.replace_all(",", "", literal=True).zip_with(
            rest.str.contains(_COMMA_GROUPS), rest.str.replace_many({".": "", ",": "."})
        )
        is_grouped = rest.str.contains(f"{_COMMA_GROUPS}|{_POINT_GROUPS}")
        values.scatter(rows.filter(is_grouped), plain.filter(is_grouped).cast(pl.Float64))
    _read_thousands(text, values, choose, "[.,]" if points_may_group else ",")
    if len(rows := (written.str.ends_with("%") & values.is_finite()).arg_true()):
        # Through text, so that 12.3% is exactly what 0.123 is.
        values.scatter(rows, (values.gather(rows).cast(pl.String) + "e-2").cast(pl.Float64, strict=False))
    return values


def _read_thousands(text: pl.Series, values: pl.Series, choose: Choose, marks: str) -> None:
    """Correct the `values` of cells such as 1,234, whose mark has been taken for a decimal one."""
    if len(rows := text.str.contains(rf"^[-+]?[1-9][0-9]{{0,2}}{marks}[0-9]{{3}}$").arg_true()):
        mark = choose()
        rows = rows.filter(text.gather(rows).str.contains("." if mark == "comma" else ",", literal=True))
        values.scatter(rows, text.gather(rows).str.replace(r"[.,]", "").cast(pl.Float64) if mark else None)


def _spelled_dates(text: pl.Series, choose: Choose) -> pl.Series:
    parts = text.str.extract_groups(_DATE).struct.unnest()
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    is_word = {name: pl.col(name).str.contains("^[a-zA-Z]") for name in "ab"}
    is_year_first = a.str.contains("^[0-9]{4}")
    # 1.2.10 is a version, and 1 2 10 a list.
    is_short = (a + b + c).str.len_bytes() < 6
    is_no_date = (pl.col("mark") == " ") | ((pl.col("mark") == ".") & is_short)
    is_open = ~(is_year_first | is_word["a"] | is_word["b"])
    is_date = (is_word["a"] | is_word["b"] | ~is_no_date) & (is_year_first | (c.str.len_bytes() > 1))
    order = choose() if parts.select((is_open & is_date).any()).item() else None
    if order is None:
        is_date &= ~is_open | (a.str.zfill(2) == b.str.zfill(2))
    is_year_first |= is_open & pl.lit(order == "year-first") & (c.str.len_bytes() <= 2)
    is_month_first = is_word["a"] | (is_open & pl.lit(order == "month-first"))
    year = pl.when(is_year_first).then(a).otherwise(c)
    century = (
        pl.when(year.cast(pl.Int32, strict=False) <= _LAST_SHORT_YEAR)
        .then(pl.lit("20"))
        .otherwise(pl.lit("19"))
    )
    hour, half = pl.col("hour").cast(pl.Int32), pl.col("half").str.to_lowercase()
    hour = (
        pl.when(half.is_null() | (hour > 12))
        .then(hour)
        .otherwise(hour % 12 + 12 * (half == "pm").cast(pl.Int32))
    )
    iso = pl.format(
        "{}-{}-{} {}:{}:{}.{} {}{}",
        pl.when(year.str.len_bytes() == 2).then(century + year).when(year.str.len_bytes() == 4).then(year),
        pl.when(is_month_first).then(a).otherwise(b).str.to_lowercase().replace(_MONTH_NUMBERS),
        pl.when(is_year_first).then(c).when(is_month_first).then(b).otherwise(a),
        hour.fill_null(0),
        pl.col("minute").fill_null("00"),
        pl.col("second").fill_null("00"),
        pl.col("fraction").fill_null("0").str.head(6),
        pl.col("zone").fill_null("+00"),
        pl.col("zone_minute").fill_null("00"),
    )
    moments = (
        pl.when(is_date).then(iso).str.to_datetime("%Y-%m-%d %H:%M:%S%.f %z", time_unit="us", strict=False)
    )
    return parts.select(moments.dt.replace_time_zone(None)).to_series()
