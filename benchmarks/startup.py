"""`rimba train` on a small table as a whole process: the first run, which compiles, and later ones."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import RIMBA, race, report
from rimba.training.demo import PENGUINS

_SCRIPT = """
import sys
import pandas as pd
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier

table = pd.read_csv(sys.argv[1])
rows = pd.get_dummies(table.drop(columns="species")).to_numpy("float32")
forest = RandomForestClassifier(n_jobs=2, random_state=0).fit(rows, table["species"])
open("model.onnx", "wb").write(to_onnx(forest, rows[:1], options={"zipmap": False}).SerializeToString())
"""


def run(data: Path | None) -> None:
    with tempfile.TemporaryDirectory() as folder:

        def command(*arguments: str | Path) -> None:
            environment = os.environ | {"NUMBA_CACHE_DIR": folder}
            subprocess.run(arguments, cwd=folder, env=environment, check=True, capture_output=True)

        def train() -> None:
            command(RIMBA, "train", PENGUINS, "--target", "species")

        first = race({"first": train}, rounds=1)["first"].seconds
        timings = race({"ours": train, "script": lambda: command(sys.executable, "-c", _SCRIPT, PENGUINS)}, 7)
    ours, script = (timing.seconds for timing in timings.values())
    report("the first run's compilation, in seconds", first - ours, at_most=25)
    detail = f"{ours:.2f} s against {script:.2f} s"
    report(
        "rimba train on 344 rows: time over a scikit-learn script's", ours / script, at_most=1, detail=detail
    )
