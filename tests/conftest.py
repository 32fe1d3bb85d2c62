"""Fixtures for every package's tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

from rimba.training.demo import PENGUINS

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def rimba():
    """Runs the real command, and requires the exit code `expect` (0 by default) and no traceback."""

    def run(*arguments, expect=0, **options):
        command = [Path(sys.executable).with_name("rimba"), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        assert done.returncode == expect and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def program():
    """`program(name, *other_names)` is a program's path. Without it a test is skipped, or in CI fails."""

    def find(*names):
        path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
        found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
        return found or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")

    return find


@pytest.fixture(scope="session")
def penguins():
    return pl.read_csv(PENGUINS, null_values="NA")


@pytest.fixture(scope="session")
def penguins_model(rimba, tmp_path_factory):
    """`models/penguins`, as the demo trains it. Tests must not change it."""
    models = tmp_path_factory.mktemp("demo") / "models"
    rimba("demo", "--no-serve", "--models", models)
    return models / "penguins"
