"""What a job counted. The tallies of pieces add up, in any order."""

from collections import Counter

import msgspec
import numpy as np

_NAMES_KEPT = 100
"""Unseen categories named for a feature, so that a column of ids can't fill the memory."""


class Tally(msgspec.Struct):
    n_read: int = 0
    n_scored: int = 0
    n_rejected: int = 0
    n_skipped: int = 0
    """Blank rows and repeats of the header, which aren't among those read."""
    n_guarded: int = 0
    """Cells kept from running as formulas."""
    unseen_rows: dict[str, int] = {}
    unseen_names: dict[str, dict[str, int]] = {}
    drift_counts: list[list[int]] = []
    notices: list[str] = []

    def add(self, other: Tally) -> None:
        self.n_read += other.n_read
        self.n_scored += other.n_scored
        self.n_rejected += other.n_rejected
        self.n_skipped += other.n_skipped
        self.n_guarded += other.n_guarded
        for feature, names in other.unseen_names.items():
            self.unseen_rows[feature] = self.unseen_rows.get(feature, 0) + other.unseen_rows[feature]
            both = Counter(self.unseen_names.get(feature)) + Counter(names)
            self.unseen_names[feature] = dict(both.most_common(_NAMES_KEPT))
        if other.drift_counts:
            self.drift_counts = np.add(self.drift_counts or 0, other.drift_counts).tolist()
        self.notices = list(dict.fromkeys(self.notices + other.notices))
