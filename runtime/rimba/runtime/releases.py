"""Holding and releasing versions, which decides the live one."""

from collections.abc import Iterable
from pathlib import Path

from rimba.runtime.errors import NotFoundError, RimbaError
from rimba.runtime.folder import Version, version_at, versions_of
from rimba.runtime.model import find_live, load_file


def promote(model: Path) -> tuple[Version, Version]:
    """Release the version that a path names, or a name's newest held one. Return it and the live one."""
    named, versions = _versions(model)
    live = _live(versions)
    newer = (each for each in versions if each.held and (live is None or each.number > live.number))
    if (version := named or next(newer, None)) is None:
        raise RimbaError(
            f"{model} has no held version newer than the live one; `rimba train --hold` makes one"
        )
    load_file(version.file)
    version.release()
    return version, live if live and live.number > version.number else version


def roll_back(model: Path) -> tuple[Version, Version]:
    """Hold the version that a path names, or a name's live one. Return it and the one that is then live."""
    named, versions = _versions(model)
    if (version := named or _live(versions)) is None:
        raise RimbaError(f"{model} has no live version to roll back; `rimba promote` releases a held one")
    if (live := _live(each for each in versions if each.number != version.number)) is None:
        raise RimbaError(
            f"no other version of {version.folder.parent} could serve in place of version {version.number}; "
            "train or promote one first"
        )
    version.hold()
    return version, live


def _versions(model: Path) -> tuple[Version | None, list[Version]]:
    named = version_at(model)
    if not (versions := versions_of(named.folder.parent if named else model)):
        raise NotFoundError(f"{model} is not a model's folder; give one such as models/NAME or models/NAME/2")
    return named, versions


def _live(versions: Iterable[Version]) -> Version | None:
    live = find_live(versions)
    return live[0] if live else None
