"""A cluster job's folder of parts. All of this runs on workers, which alone need to see the files.

    part-00000-<job>.parquet        a partition's scores, which appear whole
    _job/00000-<job>.rejects        its rejected rows
    _job/00000-<job>.json           its tally; written last, so it says that the part is finished
    _UNFINISHED, then _SUCCESS      the second holds <job>

<job> is a hash of the model, the input and the options, so no other job's part can pass for one of ours.
"""

import posixpath
import re
from contextlib import suppress

import msgspec

from rimba.batch.drafts import draft
from rimba.batch.job import Job
from rimba.batch.tally import Tally
from rimba.batch.writers import Writer, format_named_by
from rimba.runtime.errors import RimbaError
from rimba.runtime.tables.sources import UNFINISHED_MARKER, filesystem_of, is_url

SUCCESS_MARKER = "_SUCCESS"

_RECORDS, _NEXT = "_job", "_next"
_PART = re.compile(r"\.?part-\d{5,}-(?P<job>[0-9a-f]{16})\..+")


def is_one_file(job: Job) -> bool:
    return not job.output.endswith("/") and format_named_by(job.output) is not None


class PartsFolder:
    def __init__(self, job: Job, key: str) -> None:
        self._job, self._key = job, key
        self._files, self._output = filesystem_of(job.output)
        self._output = self._output.rstrip("/")
        self._suffix: str = job.format or "parquet"
        self._folder = self._output
        if is_one_file(job):
            parent, name = posixpath.split(self._output)
            self._folder, self._suffix = f"{parent}/.{name}.parts", "scores"
        elif self._completed_job() not in (None, key):
            # Another job's complete output stays as it is until ours is complete too.
            self._folder = f"{self._output}/{_NEXT}"

    def begin(self, n_parts: int) -> dict[int, Tally]:
        """Make the folder ready, and give the tallies of the parts that an earlier run finished."""
        self._check_output()
        self._files.makedirs(f"{self._folder}/{_RECORDS}", exist_ok=True)
        self._mark_unfinished(self._folder)
        self._sweep(self._folder)
        present = set(self._files.find(self._folder))
        return {
            i: msgspec.json.decode(self._files.cat_file(self._record(i, "json")), type=Tally)
            for i in range(n_parts)
            if present >= {self._part(i), self._record(i, "json")}
            and (not self._job.rejects or self._record(i, "rejects") in present)
        }

    def locations(self, number: int) -> tuple[str, str | None]:
        """Where a part's scores and rejected rows go."""
        rejects = self._location(self._record(number, "rejects")) if self._job.rejects else None
        return self._location(self._part(number)), rejects

    def record(self, number: int, tally: Tally) -> None:
        self._write(self._record(number, "json"), msgspec.json.encode(tally))

    def complete(self, n_parts: int, writer: Writer, rejects_writer: Writer | None) -> None:
        if self._job.rejects and rejects_writer:
            self._join(
                [self._record(i, "rejects") for i in range(n_parts)], self._job.rejects, rejects_writer
            )
        if is_one_file(self._job):
            self._join([self._part(i) for i in range(n_parts)], self._job.output, writer)
            self._files.rm(self._folder, recursive=True)
            return
        if self._folder != self._output:
            self._mark_unfinished(self._output)
            self._files.makedirs(f"{self._output}/{_RECORDS}", exist_ok=True)
            for path in self._files.find(self._folder):
                if self._key in posixpath.basename(path):
                    self._files.mv(path, self._output + path.removeprefix(self._folder))
        if self._files.exists(f"{self._output}/{_NEXT}"):
            self._files.rm(f"{self._output}/{_NEXT}", recursive=True)
        self._sweep(self._output)
        self._write(f"{self._output}/{SUCCESS_MARKER}", self._key.encode())
        self._remove(f"{self._output}/{UNFINISHED_MARKER}")

    def _part(self, number: int) -> str:
        return f"{self._folder}/part-{number:05}-{self._key}.{self._suffix}"

    def _record(self, number: int, kind: str) -> str:
        return f"{self._folder}/{_RECORDS}/{number:05}-{self._key}.{kind}"

    def _location(self, path: str) -> str:
        return str(self._files.unstrip_protocol(path)) if is_url(self._job.output) else path

    def _names(self, folder: str) -> list[str]:
        self._files.invalidate_cache()
        paths = self._files.ls(folder, detail=False) if self._files.isdir(folder) else []
        return [posixpath.basename(path.rstrip("/")) for path in paths]

    def _completed_job(self) -> str | None:
        if SUCCESS_MARKER not in self._names(self._output):
            return None
        return str(self._files.cat_file(f"{self._output}/{SUCCESS_MARKER}").decode(errors="replace"))

    def _check_output(self) -> None:
        output = self._job.output
        if is_one_file(self._job):
            if self._files.isdir(self._output):
                raise RimbaError(f"{output} is a folder, and its name is a file's; choose another name")
        elif self._files.isfile(self._output):
            raise RimbaError(
                f"{output} is a file; name a folder, or end the name in .csv, .parquet or .jsonl"
            )
        elif (names := self._names(self._output)) and not {_RECORDS, _NEXT, UNFINISHED_MARKER} & set(names):
            raise RimbaError(f"{output} holds other files, such as {names[0]}; name a new or empty folder")

    def _mark_unfinished(self, folder: str) -> None:
        self._write(f"{folder}/{UNFINISHED_MARKER}", b"")
        self._remove(f"{folder}/{SUCCESS_MARKER}")

    def _sweep(self, folder: str) -> None:
        """Remove other jobs' parts, and the drafts of workers that died."""
        for name in self._names(folder):
            if (part := _PART.fullmatch(name)) and (part["job"] != self._key or name.startswith(".")):
                self._remove(f"{folder}/{name}")
        for name in self._names(f"{folder}/{_RECORDS}"):
            if self._key not in name or name.startswith("."):
                self._remove(f"{folder}/{_RECORDS}/{name}")

    def _write(self, path: str, content: bytes) -> None:
        with draft(self._location(path)) as file:
            file.write(content)

    def _remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._files.rm_file(path)

    def _join(self, paths: list[str], location: str, writer: Writer) -> None:
        with draft(location) as file, writer.open(file) as write:
            for path in paths:
                with self._files.open(path, "rb") as part:
                    writer.copy_rows(part, file, write)
