"""`rimba report`."""

import sys
from pathlib import PurePath
from typing import Annotated

import typer

from rimba.cli import reading
from rimba.cli.versions import ModelPath
from rimba.runtime.errors import RimbaError


def report(
    model: ModelPath,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE.html", help="The page, or - for standard output.")
    ] = "report.html",
    data: Annotated[
        str | None, typer.Option(help=f"Labelled rows, at best new. {reading.TABLE_HELP}")
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="The true values; by default the model's target.", metavar="COLUMN")
    ] = None,
    encoding: reading.Encoding = None,
    separator: reading.Separator = None,
    sheet: reading.Sheet = None,
    decimal: reading.Decimal = None,
    dates: reading.Dates = None,
) -> None:
    """Write one offline HTML page on a model: its review, scores, features and a tree."""
    from rimba.batch.drafts import draft, is_stream
    from rimba.runtime.model import load
    from rimba.runtime.tables import ReadOptions
    from rimba.training.report.page import render
    from rimba.training.understanding.evaluation import try_on

    # This also keeps a slip from writing over the table or the model.
    if not is_stream(output) and PurePath(output).suffix.lower() not in (".html", ".htm"):
        raise RimbaError(f"a report is a web page, and {output} isn't named as one; end its name in .html")
    loaded, trial = load(model, lazily=True), None
    with draft(output) as file:
        if data is not None:
            options = ReadOptions(
                encoding=encoding, separator=separator, sheet=sheet, decimal=decimal, dates=dates
            )
            trial = try_on(loaded, data, options, lambda text: print(text, file=sys.stderr), target=target)
        source = "standard input" if data == "-" else PurePath((data or "").split("?")[0]).name
        file.write(render(loaded, trial, source).encode(errors="replace"))
    if not is_stream(output):
        print(f"Wrote {output}.")
