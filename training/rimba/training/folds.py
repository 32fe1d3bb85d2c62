"""Dividing rows into the folds of a cross-validation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rimba.runtime.arrays import Array
from rimba.runtime.errors import RimbaError
from rimba.training.examples import Examples


class Folds(NamedTuple):
    of_row: Array
    is_ordered: bool = False
    """Then each fold is predicted from the earlier ones, and the first is never held out."""

    def splits(self) -> Iterator[tuple[Array, Array]]:
        """Each fold's training rows and held-out rows."""
        for fold in np.unique(self.of_row)[int(self.is_ordered) :]:
            others = self.of_row < fold if self.is_ordered else self.of_row != fold
            yield np.flatnonzero(others), np.flatnonzero(self.of_row == fold)


def default_folds(examples: Examples) -> Folds:
    """For a model that leaves no rows out of bag."""
    if len(examples.targets) == 1:
        return Folds(np.zeros(1, np.int64))
    return random_folds(
        min(5, len(examples.targets)), examples.targets, stratified=bool(examples.classes), seed=0
    )


def random_folds(n_folds: int, targets: Array, *, stratified: bool, seed: int) -> Folds:
    """Rows are dealt out in turn; when `stratified`, class by class."""
    _check(n_folds, len(targets), "rows")
    order = np.random.default_rng(seed).permutation(len(targets))
    if stratified:
        order = order[np.argsort(targets[order], kind="stable")]
    of_row = np.empty(len(targets), np.int64)
    of_row[order] = np.arange(len(targets)) % n_folds
    return Folds(of_row)


def grouped_folds(n_folds: int, groups: Array, targets: Array, *, stratified: bool, seed: int) -> Folds:
    """The rows of a group (numbered from 0) stay together. Groups go largest first to the emptiest fold.

    When `stratified`, that is the fold with the fewest rows of the group's own classes.
    """
    sizes = np.bincount(groups)
    _check(n_folds, len(sizes), "groups")
    labels = targets if stratified else np.zeros(len(groups), np.int64)
    labels_of = np.split(labels[np.argsort(groups, kind="stable")], np.cumsum(sizes)[:-1])
    rarity = 1 / np.maximum(np.bincount(labels), 1)
    filled, totals, of_group = (
        np.zeros((len(rarity), n_folds)),
        np.zeros(n_folds),
        np.empty(len(sizes), np.int64),
    )
    order = np.random.default_rng(seed).permutation(len(sizes))
    for group in order[np.argsort(-sizes[order], kind="stable")].tolist():
        own = labels_of[group]
        fold = of_group[group] = np.lexsort((totals, rarity[own] @ filled[own]))[0]
        np.add.at(filled[:, fold], own, rarity[own])
        totals[fold] += len(own)
    return Folds(of_group[groups])


def ordered_folds(n_folds: int, times: Array) -> Folds:
    """`n_folds` + 1 runs of `times` (numbered in order from 0), with equal times in one run."""
    sizes = np.bincount(times)
    _check(n_folds, len(sizes) - 1, "later values")
    steps = np.arange(len(sizes))
    run = (np.cumsum(sizes) - sizes) * (n_folds + 1) // len(times)
    # No run is skipped after a frequent time, and enough times are left for the last runs.
    run = np.maximum(np.minimum.accumulate(run - steps) + steps, steps - (len(sizes) - 1 - n_folds))
    return Folds(run[times], is_ordered=True)


def _check(n_folds: int, n_available: int, what: str) -> None:
    if not 2 <= n_folds <= n_available:
        raise RimbaError(
            f"--cv needs from 2 folds to as many as there are {what} ({n_available:,}), not {n_folds}"
        )
