"""Scoring on one machine. This thread reads and writes, while others parse, score and render."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from rimba.batch.drafts import check_outputs, draft, save
from rimba.batch.engines import choose_engine
from rimba.batch.job import Job, Progress
from rimba.batch.scorer import Scored, Scorer
from rimba.batch.summary import Summary, summarise
from rimba.batch.tally import Tally
from rimba.runtime.model import Model
from rimba.runtime.tables.pieces import Piece
from rimba.runtime.tables.stream import Partition, TableStream

_FEW_ROWS = 100_000
"""A table of fewer may be a single piece, so its threads divide each piece's rows."""


def score_file(model: Model, job: Job, *, n_threads: int = 1, progress: Progress | None = None) -> Summary:
    stream = TableStream(job.source, job.options, model.card.features, job.keep)
    check_outputs([job.output, job.rejects], [reader.part for reader in stream.readers])
    n_rows = stream.estimate_rows()
    scorer = Scorer(model, stream, job, choose_engine(model, job.engine, n_rows))
    sizes = [reader.part.n_bytes for reader in stream.readers]
    total, n_read = sum(sizes), 0

    def score(piece: Piece, file: int, before: int) -> tuple[Scored, float]:
        scored = scorer.score(piece, file, n_threads if n_rows < _FEW_ROWS else 1)
        return scored, (before + piece.share * sizes[file]) / total

    def tasks() -> Iterator[Callable[[], tuple[Scored, float]]]:
        before = 0
        for file, size in enumerate(sizes):
            yield from (partial(score, piece, file, before) for piece in scorer.pieces(Partition(file)))
            before += size

    def results() -> Iterator[Scored]:
        nonlocal n_read
        for scored, share in _in_order(tasks(), n_threads):
            yield scored
            n_read += scored.tally.n_read
            if progress:
                progress(share, n_read)

    return summarise(scorer, write_scored(scorer, results(), job.output, job.rejects))


def write_scored(scorer: Scorer, pieces: Iterable[Scored], output: str, rejects: str | None) -> Tally:
    """Write the pieces in turn. The files are put in place only when all of both is on disk."""
    tally = Tally()
    with ExitStack() as drafts:
        files = [drafts.enter_context(draft(location)) for location in filter(None, (output, rejects))]
        with ExitStack() as writers:
            write = writers.enter_context(scorer.writer.open(files[0]))
            if scorer.rejects_writer:
                reject = writers.enter_context(scorer.rejects_writer.open(files[1]))
            for scored in pieces:
                write(scored.output)
                if scored.rejects is not None:
                    reject(scored.rejects)
                tally.add(scored.tally)
        for file in files:
            save(file)
    tally.notices[:0] = scorer.stream.notices
    return tally


def _in_order[Result](tasks: Iterator[Callable[[], Result]], n_threads: int) -> Iterator[Result]:
    """Each task's result. Only a few tasks are taken ahead, which bounds the memory."""
    pool = ThreadPoolExecutor(n_threads)
    pending: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(task))
            if len(pending) > n_threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
