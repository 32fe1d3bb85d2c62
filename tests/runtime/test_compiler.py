"""Kernels are compiled once, and again whenever the source of one that they call changes."""

import os
import subprocess
import sys

INNER = """
from rimba.runtime.compiler import inner_kernel

@inner_kernel
def step(x):
    return x + {}
"""
OUTER = """
from rimba.runtime.compiler import kernel
from rimba.sample_inner import step

@kernel
def twice(x):
    return step(step(x))
"""


def test_an_edit_to_a_called_kernel_is_seen_and_an_unchanged_one_is_cached(tmp_path):
    package = tmp_path / "rimba"  # joins the namespace
    package.mkdir()
    (package / "sample_outer.py").write_text(OUTER)

    def run(amount):
        (package / "sample_inner.py").write_text(INNER.format(amount))
        done = subprocess.run(
            [sys.executable, "-B", "-c", "from rimba.sample_outer import twice; print(twice(0))"],
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=True,
        )
        return int(done.stdout), "Compiling" in done.stderr

    assert [run(1), run(1), run(5)] == [(2, True), (2, False), (10, True)]
