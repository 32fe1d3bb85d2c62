"""From what a user names (a file, a folder, a glob, a URL or `-`) to the files that hold the table."""

import atexit
import glob
import gzip
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast
from urllib.parse import unquote

from rimba.runtime.errors import RimbaError

type Source = str | os.PathLike[str] | bytes
"""Bytes are the content of a CSV, and never a path."""

STANDARD_STREAM = "-"
UNFINISHED_MARKER = "_UNFINISHED"
"""In a folder of scored parts until its job is complete."""

_URL = re.compile(r"[a-zA-Z][\w+.-]+(://|::)")
_TABLE_NAME = re.compile(
    r"(\.(csv|tsv|tab|parquet|pq|arrows?|feather|ipc|jsonl?|ndjson|xlsx))(\.gz)?$", re.IGNORECASE
)


@dataclass(frozen=True)
class Part:
    """One file of a table."""

    name: str
    location: str | bytes
    labels: tuple[tuple[str, str | None], ...] = ()
    """Columns that folders such as `year=2024` give to all of its rows."""

    @contextmanager
    def stored(self) -> Iterator[IO[bytes]]:
        """Its bytes as they are stored."""
        if isinstance(self.location, bytes):
            yield io.BytesIO(self.location)
        elif is_url(self.location):
            filesystem, path = filesystem_of(self.location)
            with filesystem.open(path, "rb") as file:
                yield file
        else:
            with Path(self.location).open("rb") as file:
                yield file

    def unpacked(self, stored: IO[bytes]) -> IO[bytes]:
        """Its content. Bytes from a caller are never inflated, so their size is what it seems."""
        magic = stored.read(2)
        stored.seek(0)
        if magic == b"\x1f\x8b" and not isinstance(self.location, bytes):
            return cast(IO[bytes], gzip.GzipFile(fileobj=stored))
        return stored

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self.stored() as stored:
            yield self.unpacked(stored)

    @property
    def n_bytes(self) -> int:
        with self.stored() as stored:
            return stored.seek(0, os.SEEK_END)


def is_url(location: str) -> bool:
    return _URL.match(location) is not None


def filesystem_of(location: str) -> tuple[Any, str]:
    """The fsspec filesystem that holds a path or a URL, and the path within it."""
    try:
        import fsspec

        return cast(tuple[Any, str], fsspec.url_to_fs(location))
    except (ImportError, ValueError) as error:
        raise RimbaError(
            f"{location} can't be opened ({error}); a URL needs the extra `cluster` "
            "and its store's fsspec package, such as s3fs"
        ) from None


def find_parts(source: Source) -> list[Part]:
    """A table's files, in the order of their names, with part-2 before part-10."""
    if isinstance(source, bytes):
        return [Part("the CSV", source)]
    name = os.fspath(source)
    if name == STANDARD_STREAM:
        return [_spooled("standard input", sys.stdin.buffer)]
    if is_url(name):
        return _remote_parts(name)
    path = Path(name)
    if path.is_file():
        return [Part(name, name)]
    if path.is_dir():
        return _parts(name, path.as_posix(), {file.as_posix(): str(file) for file in _files(path.rglob("*"))})
    if path.exists():  # a pipe, such as the shell's <(command)
        with path.open("rb") as pipe:
            return [_spooled(name, pipe)]
    if not glob.has_magic(name):
        raise RimbaError(f"there is no file or folder at {name}; check the path")
    matches = _files(map(Path, glob.iglob(name, recursive=True)))  # noqa: PTH207 - it may be absolute
    return _parts(name, path.as_posix(), {file.as_posix(): str(file) for file in matches})


def _files(paths: Iterator[Path]) -> Iterator[Path]:
    return (path for path in paths if path.is_file())


def _remote_parts(url: str) -> list[Part]:
    filesystem, path = filesystem_of(url)
    if filesystem.isfile(path):
        return [Part(url, url)]
    found = filesystem.find(path) if not glob.has_magic(path) else filesystem.glob(path)
    files = {file: filesystem.unstrip_protocol(file) for file in found if filesystem.isfile(file)}
    return _parts(url, path, files)


def _parts(name: str, pattern: str, files: dict[str, str]) -> list[Part]:
    """The parts among the `files` (path: location) that a folder or a glob holds."""
    steps = PurePosixPath(pattern).parts
    n_fixed = next((i for i, step in enumerate(steps) if glob.has_magic(step)), len(steps))
    within = {path: PurePosixPath(path).parts[n_fixed:] or (PurePosixPath(path).name,) for path in files}
    if any(
        steps[-1] == UNFINISHED_MARKER and not any(map(_is_hidden, steps[:-1])) for steps in within.values()
    ):
        raise RimbaError(f"{name} holds the parts of a job that didn't finish; run that job again first")
    visible = [path for path in files if not any(map(_is_hidden, within[path]))]
    paths = [path for path in visible if _TABLE_NAME.search(path)] if n_fixed == len(steps) else []
    paths = sorted(paths or visible, key=_natural_order)
    if not paths:
        raise RimbaError(f"there are no files in {name}; check the path")
    return [Part(files[path], files[path], _labels(within[path][:-1])) for path in paths]


def _is_hidden(step: str) -> bool:
    return step.startswith((".", "_", "~$")) and "=" not in step


def _natural_order(path: str) -> list[str | int]:
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", path))]


def _labels(folders: tuple[str, ...]) -> tuple[tuple[str, str | None], ...]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return tuple(
        (unquote(key), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value))
        for key, value in pairs
    )


def _spooled(name: str, pipe: IO[bytes]) -> Part:
    """A pipe goes to a temporary file: Parquet is read from its end, and a date's order from any row."""
    with tempfile.NamedTemporaryFile(prefix="rimba-", delete=False) as file:
        atexit.register(Path(file.name).unlink, missing_ok=True)
        shutil.copyfileobj(pipe, file, 1 << 20)
    return Part(name, file.name)
