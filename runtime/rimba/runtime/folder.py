"""The model folder: `<models>/<name>/<version>/model.onnx`, with an empty file `held` beside a held one."""

import os
import re
import shutil
import uuid
from pathlib import Path
from typing import NamedTuple

from rimba.runtime.errors import RimbaError, quoted

MODEL_FILE, HELD_FILE = "model.onnx", "held"
_NAME = re.compile(r"\w[\w.-]{0,99}")
_VERSION = re.compile(r"[1-9][0-9]{0,17}")


class Version(NamedTuple):
    """One version's folder, whose file may be absent or damaged."""

    folder: Path

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @property
    def file(self) -> Path:
        return self.folder / MODEL_FILE

    @property
    def held(self) -> bool:
        return (self.folder / HELD_FILE).exists()

    def hold(self) -> None:
        (self.folder / HELD_FILE).touch()

    def release(self) -> None:
        (self.folder / HELD_FILE).unlink(missing_ok=True)


def is_name(name: str) -> bool:
    """Whether a name is safe as a folder, in a URL and as a metric label."""
    return _NAME.fullmatch(name) is not None


def check_name(name: str) -> str:
    if not is_name(name):
        raise RimbaError(
            f"{quoted(name)} can't name a model; use up to 100 letters, digits, '_', '-' and '.', "
            "starting with a letter or digit (--name)"
        )
    return name


def model_names(models: Path) -> list[str]:
    """The names that have a version, sorted."""
    return sorted(path.name for path in _folders(models) if is_name(path.name) and versions_of(path))


def versions_of(name_folder: Path) -> list[Version]:
    """A name's versions, highest first."""
    versions = [Version(path) for path in _folders(name_folder) if _VERSION.fullmatch(path.name)]
    return sorted(versions, key=lambda version: version.number, reverse=True)


def version_at(path: Path) -> Version | None:
    """The version that a path names, as its folder or its file; None for any other path."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 - a link's own name is the version, not its target's
    folder = path.parent if path.name == MODEL_FILE else path
    is_version = _VERSION.fullmatch(folder.name) and folder.is_dir() and not versions_of(folder)
    return Version(folder) if is_version else None


def add_version(name_folder: Path, content: bytes, *, held: bool) -> Version:
    """Write the next version. It appears whole or not at all, and never replaces another."""
    draft = name_folder / f".draft-{uuid.uuid4().hex}"
    draft.mkdir(parents=True)
    try:
        with (draft / MODEL_FILE).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if held:
            Version(draft).hold()
        number = max((version.number for version in versions_of(name_folder)), default=0)
        while True:
            number += 1
            try:
                # Renaming onto a folder that holds a file fails, so of two jobs only one gets a number.
                return Version(draft.rename(name_folder / str(number)))
            except OSError:
                if not (name_folder / str(number)).exists():
                    raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _folders(parent: Path) -> list[Path]:
    try:
        return [path for path in parent.iterdir() if path.is_dir()]
    except FileNotFoundError, NotADirectoryError:
        return []
