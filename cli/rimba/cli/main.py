"""The `rimba` command: gathers the subcommands and turns a user's mistake into exit code 2.

A subcommand imports its package when it runs, so `rimba serve` never loads the compiler.
"""

import sys
from typing import Annotated

import typer

from rimba.cli.evaluate import evaluate
from rimba.cli.inspect import inspect
from rimba.cli.interop import export, import_
from rimba.cli.report import report
from rimba.cli.score import score
from rimba.cli.serve import serve
from rimba.cli.train import demo, train
from rimba.cli.versions import promote, rollback
from rimba.runtime.errors import RimbaError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command()(train)
app.command()(serve)
app.command()(score)
app.command()(inspect)
app.command()(evaluate)
app.command()(report)
app.command()(promote)
app.command()(rollback)
app.command("import")(import_)
app.command()(export)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"rimba {version('rimba')}")
        raise typer.Exit


@app.callback()
def _rimba(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """From a table to a monitored prediction service."""


def main() -> None:
    try:
        app()
    except (RimbaError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
