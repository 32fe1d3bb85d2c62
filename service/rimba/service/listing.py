"""What the model folder holds at one moment."""

import os
from pathlib import Path
from typing import NamedTuple

from rimba.runtime.folder import Version, is_name, versions_of


class ModelFile(NamedTuple):
    """One version's file as it is now. Any change to the file makes a different value."""

    name: str
    number: int
    path: Path
    n_bytes: int
    stamp: tuple[int, int, int] | None
    """None while the file is absent."""


class Entry(NamedTuple):
    file: ModelFile
    held: bool


def list_names(models: Path) -> list[str]:
    """Raises OSError if the folder can't be read, which is not the same as its being empty."""
    return sorted(path.name for path in models.iterdir() if is_name(path.name))


def list_versions(models: Path, name: str) -> list[Entry]:
    """Highest first. `name` must have passed `is_name`."""
    return [_entry(name, version) for version in versions_of(models / name)]


def still_holds(folder: Path, entries: list[Entry], live: int) -> bool:
    """Whether a name has the same versions, unchanged from the live one up. Older ones aren't looked at."""
    try:
        numbers = set(filter(str.isdigit, os.listdir(folder)))  # noqa: PTH208 - no Path for each of thousands
    except OSError:
        return False
    newest = (entry for entry in entries if entry.file.number >= live)
    return numbers == {str(entry.file.number) for entry in entries} and all(
        entry == _entry(entry.file.name, Version(entry.file.path.parent)) for entry in newest
    )


def _entry(name: str, version: Version) -> Entry:
    path = version.file
    try:
        found = path.stat()
        n_bytes, stamp = found.st_size, (found.st_ino, found.st_mtime_ns, found.st_ctime_ns)
    except OSError:
        n_bytes, stamp = 0, None
    return Entry(ModelFile(name, version.number, path, n_bytes, stamp), version.held)
