"""Timing contenders in turn, and printing a figure beside its target."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

N_THREADS = 2
RIMBA = str(Path(sys.executable).with_name("rimba"))


class Timing(NamedTuple):
    seconds: float
    """The median."""
    result: Any
    """Of the last run."""


def race(
    contenders: Mapping[str, Callable[[], Any]], rounds: int = 3, long_seconds: float = 10
) -> dict[str, Timing]:
    """Alternate the contenders, so that noise falls on all alike. One over `long_seconds` runs once."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    results = {}
    for _ in range(rounds):
        for name, contender in contenders.items():
            if not times[name] or times[name][0] < long_seconds:
                results[name] = None  # frees the last result before the clock starts
                start = time.perf_counter()
                results[name] = contender()
                times[name].append(time.perf_counter() - start)
    return {name: Timing(statistics.median(times[name]), results[name]) for name in contenders}


def report(
    what: str, figure: float, *, at_least: float | None = None, at_most: float | None = None, detail: str = ""
) -> None:
    """One line: a figure, and whether it meets its target if it has one."""
    verdict = ""
    if at_least is not None:
        verdict = f"target ≥ {at_least:g}: {'met' if figure >= at_least else 'MISSED'}"
    if at_most is not None:
        verdict = f"target ≤ {at_most:g}: {'met' if figure <= at_most else 'MISSED'}"
    print(f"{what:<62} {figure:>9.4g}  {verdict:<24} {detail}".rstrip(), flush=True)
