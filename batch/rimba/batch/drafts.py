"""Outputs that appear whole or not at all."""

import os
import posixpath
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

from rimba.runtime.errors import RimbaError
from rimba.runtime.tables.sources import STANDARD_STREAM, Part, filesystem_of, is_url


def draft(location: str) -> AbstractContextManager[IO[bytes]]:
    """A file to write, which takes the place of `location` if the block ends without an error."""
    if is_url(location):
        return _remote_draft(location)
    return _stream_draft(location) if is_stream(location) else _local_draft(location)


def is_stream(location: str) -> bool:
    """Standard output, a pipe or a device, which can't be replaced."""
    path = Path(location)
    is_special = path.is_char_device() or path.is_fifo() or location.startswith(("/dev/fd/", "/dev/stdout"))
    return location == STANDARD_STREAM or is_special


def save(file: IO[bytes]) -> None:
    """Bring out a full disk now, before any of a job's outputs has been put in place."""
    file.flush()
    with suppress(NotImplementedError, ValueError):  # a remote file has no descriptor
        os.fsync(file.fileno())


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[Part]) -> None:
    """Refuse to write over the input, or two outputs to one place."""
    taken = {_identity(part.location): "the input" for part in inputs if isinstance(part.location, str)}
    with suppress(OSError, ValueError, AttributeError):  # there may be no standard input
        given = os.fstat(sys.stdin.fileno())
        taken[given.st_dev, given.st_ino] = "the standard input"
    for output in filter(None, outputs):
        key = output if is_stream(output) else _identity(output)
        if key in taken:
            raise RimbaError(f"writing {output} would overwrite {taken[key]}; choose another name")
        taken[key] = "the output"


def _identity(location: str) -> object:
    """Equal for two names of one file, whether or not it exists yet."""
    if is_url(location):
        filesystem, path = filesystem_of(location)
        if not getattr(filesystem, "local_file", False):
            return filesystem.unstrip_protocol(path)
        location = path
    try:
        found = Path(location).stat()
    except OSError:
        return os.path.realpath(location)
    return found.st_dev, found.st_ino


def _draft_name(name: str) -> str:
    return f".{name[:60]}.{uuid.uuid4().hex[:12]}.unfinished"


@contextmanager
def _local_draft(location: str) -> Iterator[IO[bytes]]:
    path = Path(os.path.realpath(location))
    if path.is_dir() or location.endswith("/"):
        raise RimbaError(f"{location} is a folder; name a file, such as {Path(location, 'scores.csv')}")
    if path.exists() and not os.access(path, os.W_OK):
        raise RimbaError(f"{location} is read-only; choose another name")
    unfinished = path.with_name(_draft_name(path.name))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with unfinished.open("xb") as file:
            if path.exists():
                shutil.copymode(path, unfinished)
            yield file
            save(file)
        unfinished.replace(path)
    except OSError as error:
        if error.errno is None or (error.filename and not Path(error.filename).is_relative_to(path.parent)):
            raise
        raise RimbaError(
            f"{location} can't be written ({error.strerror}), and is as it was; "
            "make room or choose another place"
        ) from None
    finally:
        with suppress(OSError):
            unfinished.unlink()


@contextmanager
def _stream_draft(location: str) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        if location == STANDARD_STREAM:
            shutil.copyfileobj(file, sys.stdout.buffer, 1 << 20)
            sys.stdout.buffer.flush()
        else:
            with Path(location).open("ab") as stream:
                shutil.copyfileobj(file, stream, 1 << 20)


@contextmanager
def _remote_draft(url: str) -> Iterator[IO[bytes]]:
    filesystem, path = filesystem_of(url)
    folder, name = posixpath.split(path)
    unfinished = posixpath.join(folder, _draft_name(name))
    filesystem.makedirs(folder, exist_ok=True)
    try:
        with filesystem.open(unfinished, "wb") as file:
            yield file
        filesystem.mv(unfinished, path)
    except BaseException:
        with suppress(OSError):
            filesystem.rm_file(unfinished)
        raise
