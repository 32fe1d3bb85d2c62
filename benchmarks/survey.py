"""Every public function, command and route, on a small table and on five awkward ones.

It prints one table of times. Where a peer does the same job, its time over ours follows in brackets.
"""

import functools
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import onnxruntime
import polars as pl
import skl2onnx
from sklearn import ensemble, inspection, tree

import rimba.training
from benchmarks.harness import N_THREADS, RIMBA, race
from benchmarks.servers import calls
from benchmarks.servers.load import Call, free_port, running, running_rimba
from benchmarks.tables import Table, generated
from rimba.runtime import load
from rimba.training import publish

N_TREES, N_BATCH_ROWS, N_CALLS = 20, 1_000, 20


def _with_levels(table: Table, n_levels: int) -> Table:
    """Three of the features that act become text, whose levels are in no order."""
    names = pl.Series([f"level {k}" for k in np.random.default_rng(0).permutation(n_levels)])
    ranks = (table.frame[name].rank("ordinal") - 1 for name in ("x3", "x4", "x5"))
    columns = [names.gather(rank * n_levels // len(rank)).alias(rank.name) for rank in ranks]
    return table._replace(frame=table.frame.with_columns(columns))


def _with_gaps(table: Table, share: float) -> Table:
    random = np.random.default_rng(0)
    columns = [each.set(pl.Series(random.random(len(each)) < share), None) for each in table.frame]
    return table._replace(frame=pl.DataFrame(columns))


SHAPES: dict[str, Callable[[], Table]] = {
    "Small": lambda: generated(500, 12, 0, n_categorical=2, seed=11),
    "Tall": lambda: generated(150_000, 10, seed=12),
    "Wide": lambda: generated(1_500, 1_500, seed=13),
    "Classes": lambda: generated(2_500, 12, 100, seed=14),
    "Levels": lambda: _with_levels(generated(30_000, 10, seed=15), 3_000),
    "Missing": lambda: _with_gaps(generated(10_000, 40, 0, n_categorical=5, seed=16), 0.9),
}


class Survey:
    """The timings of one table. Each stage uses the files of those before it."""

    def __init__(self, table: Table, folder: Path) -> None:
        self.table, self.folder, self.cells = table, folder, dict[str, str]()
        self.rows = table.frame.with_columns(pl.col(pl.Float32).cast(pl.Float64).round(5))

    def time(
        self, what: str, ours: Callable[[], Any], peer: Callable[[], Any] | None = None, *, rounds: int = 3
    ) -> list[Any]:
        """Returns the contenders' results."""
        times = race({"ours": ours} | ({"peer": peer} if peer else {}), rounds, long_seconds=0.7)
        seconds = times["ours"].seconds
        self.cells[what] = _duration(seconds) + (f" ({times['peer'].seconds / seconds:.1f}×)" if peer else "")
        print(f"{what}: {self.cells[what]}", file=sys.stderr)
        return [each.result for each in times.values()]

    def functions(self) -> None:
        """Peers are scikit-learn, on rows already encoded, and skl2onnx's export of its forest."""
        X, y, time = self.rows, self.table.y, self.time
        matrix, few = self.table.ordinal(), slice(N_BATCH_ROWS)
        kind, method = ("Classifier", "predict_proba") if self.table.n_classes else ("Regressor", "predict")
        ours, theirs = (
            getattr(module, f"RandomForest{kind}")(N_TREES, n_jobs=N_THREADS, random_state=0)
            for module in (rimba.training, ensemble)
        )
        trees = [getattr(module, f"DecisionTree{kind}")() for module in (rimba.training, tree)]
        time("A tree's `fit`", lambda: trees[0].fit(X, y), lambda: trees[1].fit(matrix, y))
        time(
            "`cost_complexity_pruning_path`, 1,000 rows",
            lambda: trees[0].cost_complexity_pruning_path(X[few], y[few]),
            lambda: trees[1].cost_complexity_pruning_path(matrix[few], y[few]),
        )
        time("A forest's `fit`", lambda: ours.fit(X, y), lambda: theirs.fit(matrix, y))
        predict, their_predict = getattr(ours, method), getattr(theirs, method)
        time("`predict`, `predict_proba`", lambda: predict(X), lambda: their_predict(matrix))
        time("`apply`", lambda: ours.apply(X), lambda: theirs.apply(matrix))
        theirs.set_params(n_jobs=1)  # its threads cost more than they save on few rows
        time("`predict`, one row", lambda: predict(X[:1]), lambda: their_predict(matrix[:1]), rounds=N_CALLS)
        time(
            "`permutation_importance`, 200 rows",
            lambda: ours.permutation_importance(X[:200], y[:200], n_repeats=1),
            lambda: inspection.permutation_importance(theirs, matrix[:200], y[:200], n_repeats=1),
        )
        time("`oob_permutation_importance`", lambda: ours.oob_permutation_importance(X, y))

        def convert(estimator: Any, rows: np.ndarray) -> bytes:
            options = {"zipmap": False} if self.table.n_classes else None
            return skl2onnx.to_onnx(estimator, rows[:1], options=options).SerializeToString()

        held = self.folder / "held"
        path, graph = time(
            "`publish`", lambda: publish(ours, held, "ours", hold=True), lambda: convert(theirs, matrix)
        )
        (self.folder / "model.onnx").write_bytes(graph)
        time("`publish`, scikit-learn's forest", lambda: publish(theirs, held, "theirs", hold=True))
        time("`skl2onnx.to_onnx`, our forest", lambda: convert(ours, matrix))
        model, session = time("`load`", lambda: load(path), lambda: onnxruntime.InferenceSession(graph))
        score = getattr(model, method)
        time("`Model.predict`", lambda: score(X), lambda: session.run(None, {"X": matrix}))
        time("`Model.explain`, 1,000 rows", lambda: model.explain(X[few]))
        if not self.table.n_classes:
            time("`Model.predict_interval`", lambda: model.predict_interval(X))

    def commands(self) -> None:
        """Each as a new process, on the whole table as CSV."""
        self.rows.with_columns(y=self.table.y).write_csv(self.folder / "t.csv")
        task = "classification" if self.table.n_classes else "regression"
        text = "".join(f" --categorical {each.name}" for each in self.rows if each.dtype == pl.String)
        lines = {
            "train": f"t.csv --target y --task {task} --trees {N_TREES}{text}",
            "score": "models/t t.csv --output scores.csv",
            "score --explain": "models/t t.csv --output scores.parquet",
            "evaluate": "models/t t.csv",
            "inspect": "models/t",
            "inspect --rules": "models/t",
            "report": "models/t --data t.csv",
            "export": "models/t --output portable.onnx",
            "import": "model.onnx --name foreign --models held",
        }
        for command, arguments in lines.items():
            self.time(f"`rimba {command}`", functools.partial(self.rimba, command, arguments), rounds=1)
        self.rimba("import", "models/t/1/model.onnx --name t --hold")
        for command in ("promote", "rollback"):
            self.time(f"`rimba {command}`", functools.partial(self.rimba, command, "models/t"), rounds=1)

    def routes(self) -> None:
        """The peer is the hand-written service of the serving benchmark, with skl2onnx's export."""
        levels = {c.name: sorted(set(c.drop_nulls())) if c.dtype == pl.String else None for c in self.rows}
        (self.folder / "features.json").write_text(json.dumps(levels))
        port, batch, path = free_port(), self.rows[:N_BATCH_ROWS], "/v1/models/t"
        uvicorn = [sys.executable, "-m", "uvicorn", "benchmarks.servers.baseline:app", "--port", port]
        with (
            running_rimba(self.folder / "models") as ours,
            running([*uvicorn, "--no-access-log"], port, "/docs", {"BASELINE": str(self.folder)}) as peer,
            httpx.Client(trust_env=False, timeout=60) as client,
        ):
            seconds = ours.seconds_to_ready
            self.cells["`rimba serve`, until ready"] = _duration(seconds)

            def post(url: str, call: Call) -> Callable[[], Any]:
                send = functools.partial(
                    client.post, url + call.path, content=call.body, headers=call.headers
                )
                return lambda: send().raise_for_status()

            for what, rows, rounds in (("one row", batch[:1], N_CALLS), ("1,000 rows", batch, 3)):
                theirs = post(peer.url, calls.as_json("/predict", rows)) if self.table.n_classes else None
                mine = post(ours.url, calls.as_json(f"{path}:predict", rows))
                self.time(f"`:predict`, {what}", mine, theirs, rounds=rounds)
            for what, call in self._other_calls(path, batch):
                self.time(what, post(ours.url, call))
            for route in ("/v1/models", path, "/v2/models/t", "/metrics", "/openapi.json", "/", "/ping"):
                get = functools.partial(client.get, ours.url + route)
                self.time(f"`GET {route.replace('/t', '/NAME')}`", lambda get=get: get().raise_for_status())

    def _other_calls(self, path: str, batch: pl.DataFrame) -> Iterator[tuple[str, Call]]:
        yield "`:predict`, 1,000 rows of CSV", calls.as_csv(f"{path}:predict", batch)
        yield "`:predict`, 1,000 rows of Arrow", calls.as_arrow(f"{path}:predict", batch)
        if not self.table.n_classes:
            yield "`:predict`, 1,000 intervals", calls.as_json(f"{path}:predict?interval=0.9", batch)
        yield "`:explain`, one row", calls.as_json(f"{path}:explain", batch[:1])
        yield "`:explain`, 100 rows", calls.as_json(f"{path}:explain", batch[:100])
        filled = batch.with_columns(pl.col(pl.String).fill_null(""))
        yield "`/infer`, 1,000 rows, binary", calls.as_binary("/v2/models/t/infer", filled)
        yield "`/invocations`, 1,000 rows", calls.as_json(f"{path}/invocations", batch)

    def rimba(self, command: str, arguments: str) -> None:
        line = [RIMBA, *command.split(), *arguments.split()]
        done = subprocess.run(line, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"rimba {command} failed: {done.stderr}")


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.{int(seconds < 0.01)}f} ms"


def run(data: Path | None) -> None:
    rows: dict[str, dict[str, str]] = defaultdict(dict)
    with tempfile.TemporaryDirectory() as folder:  # loads the kernels and the libraries
        Survey(generated(100, 12, n_categorical=2), Path(folder)).functions()
    for name, make in SHAPES.items():
        print(f"\n{name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            survey = Survey(make(), Path(folder))
            survey.functions()
            survey.commands()
            survey.routes()
            if name == "Small":
                survey.time(
                    "`rimba demo --no-serve`", functools.partial(survey.rimba, "demo", "--no-serve"), rounds=1
                )
        for what, cell in survey.cells.items():
            rows[what][name] = cell
    print(f"| | {' | '.join(SHAPES)} |\n|---|{'---:|' * len(SHAPES)}")
    for what, cells in rows.items():
        print(f"| {what} | {' | '.join(cells.get(name, '') for name in SHAPES)} |")
