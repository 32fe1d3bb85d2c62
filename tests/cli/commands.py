"""Runs the command in this process, which is quicker than the `rimba` fixture."""

from typer.testing import CliRunner

from rimba.cli.main import app
from rimba.runtime import load


def command(*arguments):
    """A user's mistake is raised."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def trained(folder, frame, *options, target="y"):
    """The next version of a model, from `rimba train` on a frame that is saved as t.parquet."""
    frame.write_parquet(folder / "t.parquet")
    done = command("train", folder / "t.parquet", "--target", target, "--models", folder, *options)
    assert done.exit_code == 0, done.output
    return load(folder / "t")
