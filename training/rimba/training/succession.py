"""What a new version owes to the callers of the live one."""

from collections.abc import Sequence
from pathlib import Path

from rimba.runtime.card import Card
from rimba.runtime.errors import RimbaError, quoted
from rimba.runtime.folder import versions_of
from rimba.runtime.model import find_live
from rimba.runtime.schema import Feature, Task


def live_card(name_folder: Path) -> Card | None:
    """The card of the highest version that loads and is not held."""
    live = find_live(versions_of(name_folder))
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


def check_succession(live: Card | None, features: Sequence[Feature], target: str, task: Task) -> None:
    if live and (found := _breaches(live, features, target, task)):
        more = f", and {len(found) - 3} more" if len(found) > 3 else ""
        raise RimbaError(
            f"this would break the callers of the live version: {'; '.join(found[:3])}{more}. "
            "Publish it held (--hold, hold=True), under another name, "
            "or accept the change (--change-schema, change_schema=True)"
        )
