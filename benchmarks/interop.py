"""A scikit-learn forest published by Rimba, beside skl2onnx's export of it; and the cost of wrapping."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import skl2onnx
from sklearn.ensemble import RandomForestClassifier

from benchmarks.harness import N_THREADS, race, report
from benchmarks.tables import generated
from rimba.runtime import load
from rimba.runtime.model import open_session
from rimba.training import publish
from rimba.training.interop.importing import Import, import_file
from rimba.training.succession import Destination

N_TRAINED, N_SCORED = 20_000, 20_000


def run(data: Path | None) -> None:
    table = generated(N_TRAINED + N_SCORED)
    rows, later = np.split(table.ordinal(), [N_TRAINED])
    forest = RandomForestClassifier(n_jobs=N_THREADS, random_state=0).fit(rows, table.y[:N_TRAINED])
    with tempfile.TemporaryDirectory() as folder:
        _compare(forest.set_params(n_jobs=1), later, Path(folder))


def _compare(forest: Any, rows: np.ndarray, folder: Path) -> None:
    file = folder / "theirs.onnx"

    def convert() -> int:
        graph = skl2onnx.to_onnx(forest, rows[:1], options={"zipmap": False})
        return file.write_bytes(graph.SerializeToString())

    made = race({"rimba": lambda: publish(forest, folder, "ours", hold=True), "skl2onnx": convert})
    seconds = f"{made['rimba'].seconds:.2f} s with its check, against {made['skl2onnx'].seconds:.2f} s"
    report(
        "publish, times as fast as skl2onnx",
        made["skl2onnx"].seconds / made["rimba"].seconds,
        at_least=2,
        detail=seconds,
    )
    ours, theirs = load(made["rimba"].result), open_session(file.read_bytes())
    report("file, times smaller", file.stat().st_size / ours.n_bytes, detail=f"{ours.n_bytes / 1e6:.1f} MB")
    wrapped = load(import_file(Import(file=file, destination=Destination(folder, "wrapped")), lambda _: None))
    matrix = rows.astype(np.float64)
    for what, size, n_calls in (("one row", 1, 2_000), (f"{len(rows):,} rows", len(rows), 1)):
        parts = [slice(start, start + size) for start in range(n_calls)]
        times = race(
            {
                "rimba": lambda parts=parts: [ours.score(matrix[part]) for part in parts],
                "wrapped": lambda parts=parts: [wrapped.score(matrix[part]) for part in parts],
                "skl2onnx": lambda parts=parts: [theirs.run(None, {"X": rows[part]}) for part in parts],
            }
        )
        peer = times["skl2onnx"].seconds
        detail = f"{times['rimba'].seconds / n_calls * 1e3:.3g} ms against {peer / n_calls * 1e3:.3g} ms"
        report(
            f"{what} on one thread, times as fast as that export",
            peer / times["rimba"].seconds,
            detail=detail,
        )
        report(f"{what}, time of that export once imported over bare", times["wrapped"].seconds / peer)
