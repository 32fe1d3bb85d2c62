"""What a new version owes to the callers of the live one."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from rimba.runtime.arrays import Array
from rimba.runtime.card import Card
from rimba.runtime.errors import RimbaError, quoted
from rimba.runtime.folder import add_version, check_name, versions_of
from rimba.runtime.forest import LEAF, Forest
from rimba.runtime.model import find_live
from rimba.runtime.schema import Feature, Task, spans_of
from rimba.training.examples import UNNAMED


@dataclasses.dataclass(frozen=True)
class Destination:
    """The next version of a name, for a model that is already fitted."""

    models: Path
    name: str
    target: str | None = None
    hold: bool = False
    change_schema: bool = False

    def __post_init__(self) -> None:
        check_name(self.name)

    def accept(self, features: Sequence[Feature], target: str, task: Task) -> tuple[str, list[str]]:
        """The version's target and its features in order, if it may follow the live one."""
        live, target = self._live, self.target or target
        target = live.target if live and target == UNNAMED else target
        if not (self.hold or self.change_schema):
            check_succession(live, features, target, task)
        return target, feature_order(live, features)

    def add(self, content: bytes) -> Path:
        return add_version(self.models / self.name, content, held=self.hold).file

    @cached_property
    def _live(self) -> Card | None:
        return live_card(self.models / self.name)


def live_card(name_folder: Path) -> Card | None:
    """The card of the highest version that loads and is not held."""
    live = find_live(versions_of(name_folder), lazily=True)
    return live[1].card if live else None


def _breaches(live: Card, features: Sequence[Feature], target: str, task: Task) -> list[str]:
    """Each change that would break a caller of the live version."""
    types = {feature.name: feature.type for feature in live.features}
    found = [f"the target would change from {quoted(live.target)} to {quoted(target)}"] * (
        target != live.target
    )
    found += [f"the task would change from {live.task} to {task}"] * (task != live.task)
    for feature in features:
        if feature.name not in types:
            found.append(f"the feature {quoted(feature.name)} is new")
        elif feature.type != types[feature.name]:
            found.append(f"{quoted(feature.name)} would change from {types[feature.name]} to {feature.type}")
    return found


def feature_order(live: Card | None, features: Sequence[Feature]) -> list[str]:
    """The new version's features in the live one's order, new ones last."""
    place = {feature.name: i for i, feature in enumerate(live.features if live else ())}
    return sorted((feature.name for feature in features), key=lambda name: place.get(name, len(place)))


def column_order(features: Sequence[Feature], names: Sequence[str]) -> Array:
    """The encoded columns of the features, when these are put in the order of `names`."""
    spans = {feature.name: span for feature, span in zip(features, spans_of(features), strict=True)}
    return np.concatenate([np.arange(spans[name].start, spans[name].stop) for name in names])


def moved_columns(forest: Forest, columns: Array) -> Forest:
    """The same forest for a matrix whose column i is its column `columns[i]`."""
    nodes = forest.nodes.copy()
    nodes["column"] = np.where(nodes["kind"] == LEAF, 0, np.argsort(columns)[nodes["column"]])
    return dataclasses.replace(forest, nodes=nodes)


def check_succession(live: Card | None, features: Sequence[Feature], target: str, task: Task) -> None:
    if live and (found := _breaches(live, features, target, task)):
        more = f", and {len(found) - 3} more" if len(found) > 3 else ""
        raise RimbaError(
            f"this would break the callers of the live version: {'; '.join(found[:3])}{more}. "
            "Publish it held (--hold, hold=True), under another name, "
            "or accept the change (--change-schema, change_schema=True)"
        )
