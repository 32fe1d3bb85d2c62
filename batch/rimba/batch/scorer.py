"""From one piece of a table to its rows of output, its rejected rows and its tally."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rimba.batch.drafts import is_stream
from rimba.batch.engines import run_engine
from rimba.batch.job import EngineName, Job
from rimba.batch.tally import Tally
from rimba.batch.writers import Writer, format_named_by
from rimba.runtime.arrays import Floats
from rimba.runtime.drift import DriftMeter
from rimba.runtime.encoding import Encoded
from rimba.runtime.errors import Problem, RimbaError, SchemaError, quoted
from rimba.runtime.forest import Scores
from rimba.runtime.model import Model
from rimba.runtime.tables.inference import ends_in_total
from rimba.runtime.tables.pieces import PIECE_BYTES, Piece, Reader, Rows
from rimba.runtime.tables.stream import Partition, TableError, TableStream, describe_problem

_REJECT_COLUMNS = {"rejected_file": pl.String, "rejected_line": pl.Int64, "rejected_reason": pl.String}


class Scored(NamedTuple):
    output: Any
    rejects: Any
    """Both as their writers render them. This one is None if there are none."""
    tally: Tally


class Scorer:
    """Scores the pieces of one table with one model, on any number of threads."""

    def __init__(self, model: Model, stream: TableStream, job: Job, engine: EngineName) -> None:
        self.model, self.stream, self.job, self.engine = model, stream, job, engine
        self._meter = DriftMeter(model.card)
        self._labels = pl.Series(model.card.classes, strict=False)
        self._keep = list(dict.fromkeys(map(stream.column, job.keep)))
        needed = [*stream.feature_columns.values(), *self._keep, *stream.row_labels]
        self._columns = stream.columns if job.rejects else list(dict.fromkeys(needed))
        self.writer = Writer.to(
            job.output,
            job.format or ("csv" if is_stream(job.output) else None),
            self._empty_output(),
            verbatim=job.verbatim,
        )
        self.rejects_writer = None
        if job.rejects:
            # Rejected rows that are corrected and scored again bring these columns with them.
            columns = {name: dtype for name, dtype in stream.dtypes.items() if name not in _REJECT_COLUMNS}
            empty = pl.DataFrame(schema=columns | _REJECT_COLUMNS)
            format = format_named_by(job.rejects) or "csv"
            self.rejects_writer = Writer.to(job.rejects, format, empty, verbatim=job.verbatim)

    def pieces(self, partition: Partition) -> Iterator[Piece]:
        # Smaller for a model of many classes, whose output is far wider than its input.
        n_bytes = PIECE_BYTES // max(1, self.writer.empty.width // max(len(self._columns), 8))
        unshown = set() if self.job.rejects else set(self._columns).difference(self._keep)
        return self.stream.pieces(self._columns, partition, n_bytes, only_typed=unshown)

    def score(self, piece: Piece, file: int, n_threads: int = 1) -> Scored:
        rows = piece.parse()
        features, problems = self.stream.typed(rows.frame)
        encoded = self.model.encoder.encode(features, strict=False)
        problems += encoded.problems
        try:
            scored = self._score_rows(rows, features, encoded, problems, file, n_threads)
        except TableError:
            raise
        except SchemaError:  # a foreign graph has no score for some rows
            known = {problem.row for problem in problems}
            problems += [p for p in self.model.unscorable(encoded.matrix) if p.row not in known]
            scored = self._score_rows(rows, features, encoded, problems, file, n_threads)
        if piece.share >= 1 and any(ends_in_total(rows.frame[name]) for name in self.stream.row_labels):
            place = self.stream.readers[file].place(rows.numbers[-1])
            scored.tally.notices.append(f"Scored {place}, which says Total; remove it if it sums the others.")
        return scored

    def _score_rows(
        self,
        rows: Rows,
        features: pl.DataFrame,
        encoded: Encoded,
        problems: list[Problem],
        file: int,
        n_threads: int,
    ) -> Scored:
        tally = Tally(n_read=rows.frame.height, n_skipped=rows.n_skipped)
        kept, rejects = pl.DataFrame([rows.frame[name] for name in self._keep]), None
        if reasons := _by_row(rows.faults, problems):
            rejects, tally.n_guarded = self._reject(rows, reasons, self.stream.readers[file])
            is_good = pl.repeat(True, tally.n_read, eager=True).scatter(list(reasons), False)
            kept = kept.filter(is_good) if self._keep else kept
            encoded = self.model.encoder.encode(features.filter(is_good))
        if not self.stream.readers[file].is_typed:  # "" and nothing are the same empty cell
            kept = pl.DataFrame([c.replace("", None) if c.dtype == pl.String else c for c in kept])
        scores = run_engine(self.model, self.engine, encoded.matrix, n_threads)
        output, n_guarded = self.writer.render(self._output(kept, encoded.matrix, scores))
        tally.n_scored, tally.n_rejected = len(encoded.matrix), len(reasons)
        tally.n_guarded += n_guarded
        tally.unseen_rows = {feature: names.total() for feature, names in encoded.unseen.items()}
        tally.unseen_names = {feature: dict(names) for feature, names in encoded.unseen.items()}
        tally.drift_counts = self._meter.count(encoded.matrix, scores.predictions).tolist()
        return Scored(output, rejects, tally)

    def _empty_output(self) -> pl.DataFrame:
        matrix = np.full((1, self.model.encoder.n_columns), np.nan)
        n_classes = self.model.card.n_classes
        scores = Scores(np.zeros(1, np.int64), np.eye(1, n_classes)) if n_classes else Scores(np.zeros(1))
        added = self._output(pl.DataFrame(), matrix, scores).schema
        if clash := next((name for name in self._keep if name in added), None):
            raise RimbaError(
                f"the output has a column {quoted(clash)} of its own; rename that one in {self.stream.name}, "
                "or don't --keep it"
            )
        return pl.DataFrame(schema={name: self.stream.dtypes[name] for name in self._keep} | dict(added))

    def _output(self, kept: pl.DataFrame, matrix: Floats, scores: Scores) -> pl.DataFrame:
        columns: dict[str, Any] = {"prediction": scores.predictions}
        if scores.probabilities is not None:
            columns["prediction"] = self._labels.gather(scores.predictions)
            names = [f"probability_{label}" for label in self.model.card.classes or ()]
            columns |= zip(names, np.ascontiguousarray(scores.probabilities.T), strict=True)
        columns["model_version"] = pl.repeat(self.model.version, len(matrix), dtype=pl.Int64, eager=True)
        for extra in self.job.extras:
            columns |= extra(self.model, matrix, scores)
        return pl.DataFrame([*kept, *pl.DataFrame(columns)])

    def _reject(self, rows: Rows, reasons: dict[int, list[Problem]], reader: Reader) -> tuple[Any, int]:
        if self.rejects_writer is None:
            row, (problem, *_) = next(iter(reasons.items()))
            message = describe_problem(reader.place(rows.numbers[row]), problem)
            raise TableError([problem], f"{message}. To set such rows aside, give --rejects FILE")
        texts = [
            " | ".join(
                p.problem if p.feature is None else f"column {p.feature!r}: {p.problem}" for p in found
            )
            for found in reasons.values()
        ]
        at = list(reasons)
        added = pl.DataFrame(
            [[reader.part.name] * len(at), rows.numbers[at], texts], _REJECT_COLUMNS, orient="col"
        )
        return self.rejects_writer.render(rows.frame[at].drop(_REJECT_COLUMNS, strict=False).hstack(added))


def _by_row(faults: Sequence[Problem], problems: Sequence[Problem]) -> dict[int, list[Problem]]:
    """Each bad row's problems, in row order. A malformed row's cells are out of place, so aren't judged."""
    found = defaultdict(list)
    for problem in problems:
        found[problem.row or 0].append(problem)
    found.update({fault.row or 0: [fault] for fault in faults})
    return dict(sorted(found.items()))
