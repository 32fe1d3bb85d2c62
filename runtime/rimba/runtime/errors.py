"""The errors that a user can cause. Each message gives what went wrong, where, and the remedy."""

from collections.abc import Sequence
from typing import NamedTuple

MAX_PROBLEMS = 20
"""How many problems a `SchemaError` keeps, so that an error stays small whatever the input."""


class RimbaError(ValueError):
    """A user's mistake. The command exits 2 with its message."""


class NotFoundError(RimbaError):
    """No such model or version."""


class ArtefactError(RimbaError):
    """A model file can't be written or loaded."""


class Problem(NamedTuple):
    """One value that doesn't fit. `row` counts from 0 and is None when a whole column is at fault."""

    row: int | None
    feature: str | None
    problem: str

    def __str__(self) -> str:
        row = [] if self.row is None else [f"row {self.row}"]
        feature = [] if self.feature is None else [f"feature {self.feature!r}"]
        place = ", ".join(row + feature)
        return f"{place}: {self.problem}" if place else self.problem


class SchemaError(RimbaError):
    """Rows that don't fit a model's features."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = list(problems[:MAX_PROBLEMS])
        more = " (and more problems after it)" if len(problems) > 1 else ""
        super().__init__(f"{problems[0]}{more}")

    def __reduce__(self) -> tuple[type[SchemaError], tuple[list[Problem]]]:
        return type(self), (self.problems,)


def quoted(value: object, limit: int = 60) -> str:
    """A user's value as it appears in a message: quoted, escaped and of bounded length."""
    text = repr(value[: limit + 1] if isinstance(value, str) else value)
    return text if len(text) <= limit else text[: limit - 1] + "…"
