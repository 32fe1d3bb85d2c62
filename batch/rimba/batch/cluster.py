"""Scoring on a Dask cluster. Workers read and write the rows; the client sees only their counts."""

import dataclasses
import hashlib
import os
import threading
from pathlib import Path
from typing import NamedTuple

from rimba.batch.drafts import check_outputs, is_stream
from rimba.batch.engines import choose_engine
from rimba.batch.job import EngineName, Job, Progress
from rimba.batch.local import write_scored
from rimba.batch.parts import PartsFolder, is_one_file
from rimba.batch.scorer import Scorer
from rimba.batch.summary import Summary, summarise
from rimba.batch.tally import Tally
from rimba.runtime.cluster import connect
from rimba.runtime.errors import RimbaError
from rimba.runtime.model import Model
from rimba.runtime.schema import Feature
from rimba.runtime.tables.sources import filesystem_of, is_url
from rimba.runtime.tables.stream import Partition, TableStream

PARTITION_BYTES = 64 << 20


class _Plan(NamedTuple):
    stream: TableStream
    partitions: list[Partition]
    n_rows: int
    state: str


class _Work:
    """What each worker is sent once. It opens the model when its first task needs it."""

    def __init__(self, model: Model, content: bytes, plan: _Plan, job: Job, engine: EngineName) -> None:
        self.plan, self.job = plan, job
        self._content, self._engine, self._version = content, engine, model.version
        self._scorer: Scorer | None = None

    @property
    def scorer(self) -> Scorer:
        with _OPENING:
            if self._scorer is None:
                model = Model(self._content, lazily=True)
                model.version = self._version
                self._scorer = Scorer(model, self.plan.stream, self.job, self._engine)
            return self._scorer


_OPENING = threading.Lock()


def score_on_cluster(
    model: Model,
    job: Job,
    scheduler: str,
    *,
    partition_bytes: int = PARTITION_BYTES,
    progress: Progress | None = None,
) -> Summary:
    job = _for_workers(job)
    content = Path(model.path or "").read_bytes()
    with connect(scheduler) as cluster:
        plan = cluster.call(_make_plan, job, model.card.features, partition_bytes)
        scorer = Scorer(model, plan.stream, job, choose_engine(model, job.engine, plan.n_rows))
        described = (model.version, job, scorer.engine, plan.state, plan.partitions)
        key = hashlib.sha256(content + repr(described).encode()).hexdigest()[:16]
        n_parts = len(plan.partitions)
        folder, tallies = cluster.call(_begin, job, key, n_parts)
        n_reused = len(tallies)
        with cluster.sharing(_Work(model, content, plan, job, scorer.engine)) as shared:
            todo = [number for number in range(n_parts) if number not in tallies]
            for position, tally in shared.map(_score_part, [(folder, number) for number in todo]):
                tallies[todo[position]] = tally
                if progress:
                    progress(len(tallies) / n_parts, sum(tally.n_read for tally in tallies.values()))
            list(shared.map(_complete, [folder]))
    total = Tally()
    for number in range(n_parts):
        total.add(tallies[number])
    return summarise(scorer, total)._replace(n_parts=n_parts, n_parts_reused=n_reused)


def _for_workers(job: Job) -> Job:
    """The job with paths that mean the same in a worker's working folder."""

    def absolute(location: str) -> str:
        if is_stream(location):
            raise RimbaError(f"a cluster's workers can't reach {location!r}; with --scheduler, name files")
        # join keeps a final slash, which says that an output is a folder.
        return location if is_url(location) else os.path.join(Path.cwd(), location)  # noqa: PTH118

    return dataclasses.replace(
        job,
        source=absolute(job.source),
        output=absolute(job.output),
        rejects=job.rejects and absolute(job.rejects),
        format=job.format or (None if is_one_file(job) else "parquet"),
    )


def _make_plan(job: Job, features: tuple[Feature, ...], partition_bytes: int) -> _Plan:
    stream = TableStream(job.source, job.options, features, job.keep)
    check_outputs([job.output, job.rejects], [reader.part for reader in stream.readers])
    state = _state_of(stream)
    return _Plan(stream, stream.partitions(partition_bytes), stream.estimate_rows(), state)


def _state_of(stream: TableStream) -> str:
    """Changes whenever one of the table's files does."""
    states: list[object] = []
    for reader in stream.readers:
        filesystem, path = filesystem_of(str(reader.part.location))
        if getattr(filesystem, "local_file", False):
            found = Path(path).stat()  # a copy can be given the old mtime, but not the old ctime
            states.append((path, found.st_size, found.st_mtime_ns, found.st_ctime_ns))
        else:
            filesystem.invalidate_cache(path)
            states.append((path, filesystem.ukey(path)))
    return hashlib.sha256(repr(states).encode()).hexdigest()


def _begin(job: Job, key: str, n_parts: int) -> tuple[PartsFolder, dict[int, Tally]]:
    folder = PartsFolder(job, key)
    return folder, folder.begin(n_parts)


def _score_part(work: _Work, task: tuple[PartsFolder, int]) -> Tally:
    folder, number = task
    scorer, partition = work.scorer, work.plan.partitions[number]
    pieces = (scorer.score(piece, partition.file) for piece in scorer.pieces(partition))
    tally = write_scored(scorer, pieces, *folder.locations(number))
    folder.record(number, tally)
    return tally


def _complete(work: _Work, folder: PartsFolder) -> None:
    if _state_of(work.plan.stream) != work.plan.state:
        raise RimbaError(f"{work.job.source} changed while it was being scored; run the job again")
    folder.complete(len(work.plan.partitions), work.scorer.writer, work.scorer.rejects_writer)
