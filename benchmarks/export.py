"""From rows to a checked ONNX file, beside scikit-learn and skl2onnx at equal settings."""

import tempfile
from pathlib import Path

from benchmarks.harness import N_THREADS, race, report
from benchmarks.peers import N_TREES, Split
from benchmarks.tables import Table, flights, folds, generated


def run(data: Path | None) -> None:
    for table in (flights(), generated(133_333)):
        with tempfile.TemporaryDirectory() as models:
            compare(table, models)


def compare(table: Table, models: str) -> None:
    """Both get the same float32 matrix, with categories as ordinal codes."""
    from skl2onnx import to_onnx
    from sklearn import ensemble

    from rimba import training

    split = Split(table, *folds(len(table.y))[0])
    (rows, held), name = split.ordinal, f"{table.name.split(',')[0]}, {len(split.y):,} rows"
    settings = {"min_samples_leaf": 1, "max_features": "sqrt", "n_jobs": N_THREADS, "random_state": 0}
    ours, theirs = (package.RandomForestClassifier(N_TREES, **settings) for package in (training, ensemble))
    training.publish(ours.fit(rows[:1_000], split.y[:1_000]), models, "warm")

    fit = race({"ours": lambda: ours.fit(rows, split.y), "theirs": lambda: theirs.fit(rows, split.y)})
    detail = f"{fit['ours'].seconds:.2f} s against {fit['theirs'].seconds:.2f} s"
    report(f"{name}: fit speed", fit["theirs"].seconds / fit["ours"].seconds, at_least=8, detail=detail)
    our_auc = 1 - split.loss(lambda: ours.predict_proba(held))
    their_auc = 1 - split.loss(lambda: theirs.predict_proba(held))
    report(
        f"{name}: AUC behind",
        their_auc - our_auc,
        at_most=0.003,
        detail=f"{our_auc:.4f} against {their_auc:.4f}",
    )

    def convert() -> int:
        return len(to_onnx(theirs, rows[:1], options={"zipmap": False}).SerializeToString())

    made = race({"ours": lambda: training.publish(ours, models, "m").stat().st_size, "theirs": convert})
    (our_seconds, our_size), (their_seconds, their_size) = made.values()
    detail = f"{our_seconds:.2f} s against {their_seconds:.2f} s"
    report(f"{name}: time to export and check", our_seconds / their_seconds, at_most=0.2, detail=detail)
    detail = f"{our_size / 1e6:.0f} MB against {their_size / 1e6:.0f} MB"
    report(f"{name}: file size", our_size / their_size, at_most=0.6, detail=detail)
