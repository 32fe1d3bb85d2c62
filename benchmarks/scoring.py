"""`rimba score` beside the scripts that one would write instead, as whole commands on the same trees.

oneDAL grows the forest, since it can't be given another library's. Its trees then go to skl2onnx and to
Rimba, and every contender's probabilities are checked against the others'.
"""

import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import tables
from benchmarks.harness import N_THREADS, RIMBA, race, report

N_ROWS = 5_000_000
FORMATS = ("parquet", "csv")

_SCRIPT = """
import os, sys
os.environ["POLARS_MAX_THREADS"] = "{n_threads}"
import polars as pl
source, output = sys.argv[1:]
frame = pl.read_parquet(source) if source.endswith("parquet") else pl.read_csv(source)
X = frame.cast(pl.Float32).to_numpy(order="c")
{predict}
scores = pl.DataFrame({{"prediction": p.argmax(axis=1), "probability_0": p[:, 0], "probability_1": p[:, 1]}})
scores.write_parquet(output) if output.endswith("parquet") else scores.write_csv(output)
"""
_PEERS = {
    "oneDAL": """
import pickle
p = pickle.load(open("onedal.pickle", "rb")).predict_proba(X)
""",
    "skl2onnx": f"""
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = {N_THREADS}
p = onnxruntime.InferenceSession("skl2onnx.onnx", options).run(None, {{"X": X}})[1]
""",
}
# A child starts with its parent's peak, so a small process starts the command.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run(data: Path | None) -> None:
    for n_classes in (2, 26, 0):
        in_process(n_classes)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prepare(folder, N_ROWS)
        small_file(folder)
        large_files(folder)


def prepare(folder: Path, n_rows: int) -> None:
    from skl2onnx import to_onnx
    from sklearn.ensemble import RandomForestClassifier
    from sklearnex.ensemble import RandomForestClassifier as OneDalForest

    from rimba.training import publish

    table = tables.generated(100_000)
    X = table.ordinal()
    onedal = OneDalForest(100, n_jobs=N_THREADS, random_state=0).fit(X, table.y)
    (folder / "onedal.pickle").write_bytes(pickle.dumps(onedal))
    forest = RandomForestClassifier(100, max_depth=1).fit(X[:100], table.y[:100])
    forest.estimators_ = onedal.estimators_
    publish(forest, folder / "models", "forest")
    (folder / "skl2onnx.onnx").write_bytes(
        to_onnx(forest, X[:1], options={"zipmap": False}).SerializeToString()
    )
    rows = tables.generated(n_rows, seed=1).frame
    for name, frame in (("large", rows), ("tenth", rows.head(n_rows // 10))):
        frame.write_parquet(folder / f"{name}.parquet")
        frame.write_csv(folder / f"{name}.csv")
    _command(folder, RIMBA, "demo", "--no-serve")
    _rimba(folder, "tenth.parquet", "out.parquet", "native")  # so that the kernels are compiled


def large_files(folder: Path) -> None:
    """skl2onnx's script takes minutes, so it runs on Parquet alone. A CSV could only slow it further."""
    contenders = {}
    for name in (
        "Rimba.parquet",
        "oneDAL.parquet",
        "Rimba.csv",
        "oneDAL.csv",
        "engine.parquet",
        "skl2onnx.parquet",
    ):
        who, format = name.split(".")
        if who in _PEERS:
            script = _SCRIPT.format(n_threads=N_THREADS, predict=_PEERS[who])
            contenders[name] = partial(
                _command, folder, sys.executable, "-c", script, f"large.{format}", name
            )
        else:
            engine = "auto" if who == "Rimba" else "onnxruntime"
            contenders[name] = partial(_rimba, folder, f"large.{format}", name, engine)
    timings = race(contenders, long_seconds=15)
    for what, name, peer, target in (
        ("Parquet to Parquet: × Polars + oneDAL", "Rimba.parquet", "oneDAL.parquet", 2),
        ("CSV to CSV: × Polars + oneDAL", "Rimba.csv", "oneDAL.csv", 2),
        ("Parquet to Parquet: × Polars + skl2onnx", "Rimba.parquet", "skl2onnx.parquet", 5),
        ("CSV to CSV: × Polars + skl2onnx on Parquet", "Rimba.csv", "skl2onnx.parquet", 5),
        ("--engine onnxruntime: × Polars + skl2onnx", "engine.parquet", "skl2onnx.parquet", 2),
    ):
        seconds, theirs = timings[name].seconds, timings[peer].seconds
        report(what, theirs / seconds, at_least=target, detail=f"{seconds:.1f} s against {theirs:.1f} s")
    for format in FORMATS:
        peak, tenth = timings[f"Rimba.{format}"].result, _rimba(folder, f"tenth.{format}", f"out.{format}")
        detail = f"{peak >> 10} MB against {tenth >> 10} MB"
        report(f"{format}: peak memory at ten times the rows", peak / tenth, at_most=1.2, detail=detail)
    ours, *others = (
        (pl.read_csv if name.endswith("csv") else pl.read_parquet)(folder / name)["probability_1"].to_numpy()
        for name in contenders
    )
    # A value within float32's rounding of a threshold may take the other branch of a tree.
    differing = max(np.mean(np.abs(ours - theirs) > 1e-4) for theirs in others)
    report(f"share of {len(ours):,} rows that any contender scores otherwise", differing, at_most=1e-3)


def small_file(folder: Path) -> None:
    from rimba.training.demo import PENGUINS

    (folder / "small.csv").write_text("".join(PENGUINS.read_text().splitlines(keepends=True)[:101]))
    command = partial(_command, folder, RIMBA, "score", "models/penguins", "small.csv", "--output", "out.csv")
    report("100 rows, demo model: seconds", race({"": command}, rounds=5)[""].seconds, at_most=1)


def in_process(n_classes: int) -> None:
    """The estimators' `predict_proba` or `predict`, each on the forest it grows with the same settings."""
    from sklearnex import ensemble

    from rimba import training

    table = tables.generated(50_000, n_classes=n_classes)
    kind, method = (
        ("RandomForestClassifier", "predict_proba") if n_classes else ("RandomForestRegressor", "predict")
    )
    settings = {"max_features": "sqrt", "min_samples_leaf": 1, "n_jobs": N_THREADS, "random_state": 0}
    forests = {
        name: getattr(library, kind)(100, **settings).fit(table.ordinal(), table.y)
        for name, library in (("Rimba", training), ("oneDAL", ensemble))
    }
    for n_rows in (50_000, 200_000):
        rows = tables.generated(n_rows, n_classes=n_classes, seed=2)
        X = rows.ordinal()
        timings = race({name: partial(getattr(forest, method), X) for name, forest in forests.items()})
        detail = "; ".join(
            f"{name} {t.seconds:.2f} s, loss {tables.loss(rows, t.result):.4f}" for name, t in timings.items()
        )
        ratio = timings["oneDAL"].seconds / timings["Rimba"].seconds
        report(f"{method}, {rows.name}: × oneDAL", ratio, at_least=2, detail=detail)


def _rimba(folder: Path, source: str, output: str, engine: str = "auto") -> int:
    """Score a file, and give the peak memory in kB."""
    options = ["--output", output, "--threads", str(N_THREADS), "--engine", engine]
    return int(
        _command(folder, sys.executable, "-c", _PEAK, RIMBA, "score", "models/forest", source, *options)
    )


def _command(folder: Path, *arguments: str) -> str:
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout
