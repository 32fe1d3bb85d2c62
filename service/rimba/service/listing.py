"""What the model folder holds at one moment."""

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
    return [Entry(_file_of(name, version), version.held) for version in versions_of(models / name)]


def _file_of(name: str, version: Version) -> ModelFile:
    try:
        found = version.file.stat()
    except OSError:
        return ModelFile(name, version.number, version.file, 0, None)
    stamp = (found.st_ino, found.st_mtime_ns, found.st_ctime_ns)
    return ModelFile(name, version.number, version.file, found.st_size, stamp)
