"""Drift: summarise the training rows, count later rows into the same bins, and compare the two."""

from rimba.runtime.drift.meter import DRIFTED, MIN_ROWS, STABLE, DriftMeter, DriftReport
from rimba.runtime.drift.summary import summarise_columns, summarise_numbers, summarise_scores

__all__ = [
    "DRIFTED",
    "MIN_ROWS",
    "STABLE",
    "DriftMeter",
    "DriftReport",
    "summarise_columns",
    "summarise_numbers",
    "summarise_scores",
]
