"""`rimba score`."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rimba.batch.job import EngineName, FormatName, Job, Progress
from rimba.batch.process import tune_process
from rimba.cli import reading
from rimba.runtime.errors import quoted
from rimba.runtime.tables.options import ReadOptions
from rimba.runtime.threads import available_cpus

if TYPE_CHECKING:
    from rimba.batch.summary import Summary
    from rimba.runtime.drift import DriftReport

_CLUSTER = "On a Dask cluster"
_LISTED = 5
_LOG_SECONDS = 10


def score(
    model: Annotated[Path, typer.Argument(help="A model's folder, a version's folder or a model file.")],
    source: Annotated[str, typer.Argument(metavar="INPUT", help=reading.TABLE_HELP)],
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .csv, .tsv, .parquet or .jsonl file, - for standard output, or on a cluster a folder.",
        ),
    ] = "-",
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy a column to the output. Can be repeated.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add a baseline and each feature's contribution.")
    ] = False,
    interval: Annotated[
        float | None, typer.Option(metavar="LEVEL", help="Add a regression's interval, such as 0.9.")
    ] = None,
    rejects: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Set bad rows aside here with their reasons, and go on."),
    ] = None,
    format: Annotated[FormatName | None, typer.Option(help="For an output whose name doesn't say.")] = None,
    verbatim: Annotated[
        bool, typer.Option("--verbatim", help="In CSV, write text as it is even if it looks like a formula.")
    ] = False,
    engine: Annotated[EngineName, typer.Option(help="auto is native for a large file.")] = "auto",
    threads: Annotated[
        int | None, typer.Option(min=1, max=1024, help="By default, one for each CPU.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Score on its workers.", rich_help_panel=_CLUSTER)
    ] = None,
    partition_mb: Annotated[
        float, typer.Option(min=0.001, help="The input for one task.", rich_help_panel=_CLUSTER)
    ] = 64,
    encoding: reading.Encoding = None,
    separator: reading.Separator = None,
    sheet: reading.Sheet = None,
    decimal: reading.Decimal = None,
    dates: reading.Dates = None,
) -> None:
    """Score a table of any size, and write the predictions in its order."""
    started = time.monotonic()
    n_threads = threads or available_cpus()
    tune_process(n_threads)
    # As an exception, so that the unfinished output is removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    from rimba.batch.drafts import is_stream
    from rimba.batch.extras import extras_for
    from rimba.runtime.model import load

    job = Job(
        source=source,
        output=output,
        format=format,
        options=ReadOptions(
            encoding=encoding, separator=separator, sheet=sheet, decimal=decimal, dates=dates
        ),
        keep=tuple(keep or ()),
        rejects=rejects,
        verbatim=verbatim,
        engine=engine,
        extras=extras_for(interval=interval, explain=explain, engine=engine),
    )
    loaded = load(model, lazily=True)
    with _showing_progress() as progress:
        if scheduler:
            from rimba.batch.cluster import score_on_cluster

            n_bytes = int(partition_mb * 2**20)
            summary = score_on_cluster(loaded, job, scheduler, partition_bytes=n_bytes, progress=progress)
        else:
            from rimba.batch.local import score_file

            summary = score_file(loaded, job, n_threads=n_threads, progress=progress)
    for notice in summary.tally.notices:
        print(notice, file=sys.stderr)
    name = loaded.name if loaded.version is None else f"{loaded.name} version {loaded.version}"
    lines = _describe(summary, job, f"{name}, {summary.engine}, {time.monotonic() - started:.1f} s")
    has_rows_on_stdout = is_stream(output) or (rejects and is_stream(rejects))
    print("\n".join(lines), file=sys.stderr if has_rows_on_stdout else sys.stdout)


@contextmanager
def _showing_progress() -> Iterator[Progress]:
    """A bar on a terminal, and in a log a line now and then."""
    if not sys.stderr.isatty():
        shown = time.monotonic()

        def log(share: float, n_rows: int) -> None:
            nonlocal shown
            if time.monotonic() - shown >= _LOG_SECONDS:
                shown = time.monotonic()
                print(f"Scoring: {share:.0%}, {n_rows:,} rows", file=sys.stderr)

        yield log
        return
    from rich import console, progress

    with progress.Progress(
        console=console.Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("Scoring", total=1)

        def update(share: float, n_rows: int) -> None:
            bar.update(task, completed=share, description=f"Scoring: {n_rows:,} rows")
            if share >= 1:  # before the rows reach a terminal
                bar.stop()

        yield update


def _describe(summary: Summary, job: Job, how: str) -> Iterator[str]:
    from rimba.runtime.tables.headers import describe_skipped

    tally = summary.tally
    outcome = f"{tally.n_scored:,} scored, {tally.n_rejected:,} rejected"
    yield f"Read {_count(tally.n_read, 'row')}: {outcome} ({how})."
    if tally.n_skipped:
        yield describe_skipped(tally.n_skipped)
    if summary.n_parts:
        yield f"Parts: {summary.n_parts:,}, of which an earlier run had finished {summary.n_parts_reused:,}."
    if not tally.unseen_rows:
        yield "Unseen categories: none."
    for feature, n_rows in tally.unseen_rows.items():
        names = _listed([quoted(name) for name in tally.unseen_names[feature]])
        yield f"Unseen categories in {quoted(feature)}: {_count(n_rows, 'row')} ({names})."
    for title, counts in (
        ("Missing values", summary.drift.missing),
        ("Beyond the training range", summary.drift.out_of_range),
    ):
        ranked = sorted(counts.items(), key=lambda item: -item[1])
        if found := [f"{n_rows:,} in {quoted(feature)}" for feature, n_rows in ranked if n_rows]:
            yield f"{title}: {_listed(found)}."
    yield _describe_drift(summary.drift)
    if tally.n_guarded:
        yield (
            f"Put an apostrophe before {_count(tally.n_guarded, 'cell')} that a spreadsheet would run as a "
            "formula; --verbatim turns this off."
        )
    if job.output != "-":
        yield f"Wrote {job.output}" + (
            f", and the rejected rows to {job.rejects}." if tally.n_rejected else "."
        )


def _describe_drift(report: DriftReport) -> str:
    from rimba.runtime.drift import DRIFTED, MIN_ROWS

    if report.n_rows < MIN_ROWS:
        return f"Drift: not measured on fewer than {MIN_ROWS} rows."
    if not report.features:
        return "Drift: not measured, since the model has no training distributions."
    predictions = "" if report.prediction is None else f"; predictions {report.prediction:.2f}"
    if drifted := report.drifted():
        found = _listed([f"{quoted(feature)} {index:.2f}" for feature, index in drifted.items()])
        return f"Drift (population stability index over {DRIFTED}): {found}{predictions}."
    feature, index = max(report.features.items(), key=lambda item: item[1])
    return f"Drift: no feature over {DRIFTED} (highest {quoted(feature)} {index:.2f}){predictions}."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_LISTED]) + (", …" if len(items) > _LISTED else "")
