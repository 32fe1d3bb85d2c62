"""`rimba import` and `rimba export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from rimba.cli import reading
from rimba.cli.train import Models
from rimba.cli.versions import ModelPath
from rimba.runtime.errors import RimbaError


def import_(
    file: Annotated[Path, typer.Argument(help="An ONNX file, or a joblib file of a scikit-learn estimator.")],
    name: Annotated[str | None, typer.Option(help="The model's name; by default the file's.")] = None,
    models: Models = Path("models"),
    data: Annotated[
        str | None,
        typer.Option(
            help="Rows to name the features, check the model and measure drift from.", metavar="FILE"
        ),
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="What it predicts; in --data, not a feature.", metavar="COLUMN")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(help="A column of --data to leave out. Repeatable.", metavar="COLUMN")
    ] = None,
    trust_pickle: Annotated[
        bool, typer.Option("--trust-pickle", help="Open a joblib file, which runs any code in it.")
    ] = False,
    hold: Annotated[bool, typer.Option("--hold", help="Publish it held, until it is promoted.")] = False,
    change_schema: Annotated[
        bool, typer.Option("--change-schema", help="Publish it even if it breaks the live version's callers.")
    ] = False,
    encoding: reading.Encoding = None,
    separator: reading.Separator = None,
    sheet: reading.Sheet = None,
    decimal: reading.Decimal = None,
    dates: reading.Dates = None,
) -> None:
    """Publish a model from another tool, once it has been checked against the original."""
    from rimba.cli import summary
    from rimba.runtime.artefact import read_artefact
    from rimba.runtime.tables import ReadOptions
    from rimba.training.interop.importing import Import, import_file
    from rimba.training.succession import Destination

    job = Import(
        file=file,
        destination=Destination(models, name or file.stem, target, hold, change_schema),
        trust_pickle=trust_pickle,
        data=data,
        options=ReadOptions(
            encoding=encoding, separator=separator, sheet=sheet, decimal=decimal, dates=dates
        ),
        ignore=ignore or (),
    )
    path = import_file(job, lambda notice: print(notice, file=sys.stderr))
    card, _ = read_artefact(path.read_bytes())
    published = f"Published {path} ({summary.size(path.stat().st_size)}{', held' if hold else ''})."
    print("\n\n".join([summary.headline(card), summary.features(card), published]))


def export(
    model: ModelPath,
    output: Annotated[Path, typer.Option(help="The ONNX file to write.", metavar="FILE.onnx")],
) -> None:
    """Write a graph that any ONNX host can run: one input for each feature, and labels out."""
    from rimba.cli import summary
    from rimba.runtime.folder import version_at
    from rimba.runtime.model import load
    from rimba.training.interop.portable import export_portable

    if output.suffix.lower() != ".onnx":  # so that a slip can't write over a table
        raise RimbaError(f"{output} isn't named as an ONNX file; end its name in .onnx")
    loaded = load(model)
    is_source = output.exists() and loaded.path is not None and output.samefile(loaded.path)
    if is_source or (output.exists() and version_at(output) and output.is_file()):
        raise RimbaError(f"{output} is a published model, which is never overwritten; give another --output")
    graph = export_portable(loaded, output)
    outputs = ", ".join(summary.plain(each.name) for each in graph.output)
    size = summary.size(output.stat().st_size)
    print(f"Wrote {output} ({size}).\nInputs: one for each feature. Outputs: {outputs}.")
