"""A model's features, and the float64 columns that they become."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

type FeatureType = Literal["numeric", "categorical", "datetime"]
type Task = Literal["classification", "regression"]
type Label = str | bool | int | float

UNSEEN = 0
"""The code of a category that training never saw. Known categories count from 1; missing is NaN."""

DATETIME_PARTS = ("instant", "month", "weekday", "hour")
"""Seconds since 1970, then in UTC: 1 to 12, 1 (Monday) to 7, and 0 to 23."""


class Feature(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    type: FeatureType
    categories: tuple[str, ...] = ()
    """Most frequent first. A category's code is its position plus one."""


class Column(NamedTuple):
    """One column of the encoded matrix."""

    feature: Feature
    part: str | None = None
    """Which of `DATETIME_PARTS`, for a datetime."""

    @property
    def name(self) -> str:
        return self.feature.name if self.part in (None, "instant") else f"{self.feature.name} ({self.part})"


def columns_of(features: Sequence[Feature]) -> list[Column]:
    """The encoded matrix's columns in order: one for each feature, four for a datetime."""
    return [
        Column(feature, part)
        for feature in features
        for part in (DATETIME_PARTS if feature.type == "datetime" else (None,))
    ]


def spans_of(features: Sequence[Feature]) -> list[slice]:
    """Each feature's columns in the encoded matrix."""
    spans = [slice(0, 0)]
    for feature in features:
        spans.append(slice(spans[-1].stop, spans[-1].stop + len(columns_of([feature]))))
    return spans[1:]
