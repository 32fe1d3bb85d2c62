"""What a header's columns are called, and which of them a name means."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from rimba.runtime.errors import RimbaError, quoted

MAX_COLUMNS = 100_000

_UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__")
_LISTED_NAMES = 12


def column_names(header: Sequence[str], place: str) -> list[str]:
    """A header's cells without their padding. One with no name is called after its position."""
    if len(header) > MAX_COLUMNS:
        raise RimbaError(f"{place}: there are over {MAX_COLUMNS:,} columns; check the file's line ends")
    names = [unicodedata.normalize("NFC", cell).strip().strip("\ufeff\u200b") for cell in header]
    names = [name if name and not _UNNAMED.fullmatch(name) else unnamed(i) for i, name in enumerate(names)]
    # Polars takes these for patterns. A space makes them plain, and names match whatever their padding.
    names = [f"{name} " if re.fullmatch(r"\*|\^.*\$", name, re.DOTALL) else name for name in names]
    for name, uses in Counter(names).items():
        if uses > 1:
            first, second, *_ = (i for i, other in enumerate(names, start=1) if other == name)
            raise RimbaError(
                f"{place}: columns {first} and {second} are both named {quoted(name)}; "
                "rename or remove one, or add a header if the file has none"
            )
    return names


def unnamed(position: int) -> str:
    return f"unnamed_{position + 1}"


def is_unnamed(name: str) -> bool:
    return re.fullmatch(r"unnamed_\d+", name) is not None


def match_columns(names: Iterable[str], columns: Sequence[str], source: str) -> dict[str, str]:
    """The column that each name means: itself, else in another case, else with other punctuation."""
    matched: dict[str, str] = {}
    wanted = list(dict.fromkeys(names))
    for key in (str, caseless, letters):
        taken = set(matched.values())
        free = defaultdict(list)
        for column in columns if len(matched) < len(wanted) else ():
            if column not in taken:
                free[key(column)].append(column)
        rivals = Counter(key(name) for name in wanted if name not in matched)
        for name in wanted:
            if name in matched or rivals[key(name)] > 1 or not (found := free.get(key(name))):
                continue
            if len(found) > 1:
                raise RimbaError(
                    f"{source}: {quoted(name)} could mean the column {quoted(found[0])} or "
                    f"{quoted(found[1])}; rename or remove one"
                )
            matched[name] = found[0]
    return matched


def find_column(name: str, columns: Sequence[str], source: str) -> str:
    if found := match_columns([name], columns, source):
        return found[name]
    by_key = {caseless(column)[:200]: column for column in columns}
    near = difflib.get_close_matches(caseless(name), by_key, n=1)
    remedy = f"did you mean {quoted(by_key[near[0]])}?" if near else describe_columns(columns)
    raise RimbaError(f"{source} has no column {quoted(name)}; {remedy}")


def describe_columns(columns: Sequence[str]) -> str:
    if len(columns) == 1:
        return f"its only column is {quoted(columns[0])}; if that is several, give --separator"
    more = ", …" if len(columns) > _LISTED_NAMES else ""
    return f"its columns are {', '.join(map(quoted, columns[:_LISTED_NAMES]))}{more}"


def caseless(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def letters(name: str) -> str:
    """A name without the marks that join words. Others, as in `x%` and `x$`, tell columns apart."""
    return re.sub(r"(?<!\d)[\s_.-]+(?!\d)|[\s_]+", "", caseless(name))
