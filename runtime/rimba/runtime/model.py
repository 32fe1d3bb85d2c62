"""A published model, running in onnxruntime."""

import itertools
import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnxruntime

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.artefact import MAX_BYTES, read_artefact
from rimba.runtime.encoding import Encoder
from rimba.runtime.errors import MAX_PROBLEMS, ArtefactError, NotFoundError, Problem, RimbaError, SchemaError
from rimba.runtime.explaining import Explainer, Explanations
from rimba.runtime.folder import MODEL_FILE, Version, model_names, version_at, versions_of
from rimba.runtime.foreign import ForeignGraph, share_memory
from rimba.runtime.forest import Forest, Scores
from rimba.runtime.graph import INPUT, LEAVES, leaves_model, output_names
from rimba.runtime.intervals import Intervals
from rimba.runtime.threads import available_cpus, blocks, in_threads

_log = logging.getLogger("rimba")

_BLOCK_ROWS = 16_384
_BLOCK_BYTES = 64 << 20
"""Bounds the rows × trees × classes of probabilities that the graph looks up in one run."""
_LEAVES_AT_ONCE = 1 << 21

type Finder = Callable[[Floats], Array]
"""Gives the leaves of encoded rows, as `Model.leaves` does."""


class _NoScoreError(Exception):
    """A foreign graph gave no score for some row of a block."""


class Model:
    """One model file, checked and ready to score. It is safe to share between threads."""

    def __init__(self, content: bytes, path: Path | None = None, *, lazily: bool = False) -> None:
        self.path = path
        self.n_bytes = len(content)
        self.card, self._forest = read_artefact(content)
        version = version_at(path) if path else None
        self.name = version.folder.parent.name if version else self.card.name
        self.version = version.number if version else None
        """None for a file outside a model folder."""
        self.encoder = Encoder(self.card.features)
        self.classes = np.array(self.card.classes or ())
        self._content, self._opening = content, threading.Lock()
        self._session = None
        if self._forest is None or not lazily:
            self._open()
        self._foreign = ForeignGraph(self._session, self.card) if self._forest is None else None
        self._outputs = output_names(self.card.n_classes)
        row_bytes = 8 * max(self.card.trees, 1) * self.card.n_classes if self.card.n_classes > 2 else 0
        row_bytes += 24 * self.encoder.n_columns  # the graph negates them, and joins both signs
        self._block_rows = max(1, min(_BLOCK_ROWS, _BLOCK_BYTES // row_bytes))

    @property
    def forest(self) -> Forest:
        """The trees, read back from the file."""
        if self._forest is None:
            raise RimbaError(
                f"{self.name} is a graph from another tool, whose trees Rimba can't read; "
                "it can be served, scored, evaluated and exported, but for this, train it with `rimba train` "
                "or publish the scikit-learn forest itself"
            )
        return self._forest

    def describe(self) -> dict[str, Any]:
        """The card as plain values, with the name and the version that its folder gives."""
        card: dict[str, Any] = msgspec.to_builtins(self.card)
        return {"name": self.name, "version": self.version} | card | {"name": self.name}

    def predict(self, X: Any) -> Array:
        """Each row's label or value. `X` is a frame, matched by column name, an array or a list of rows."""
        predictions = self.score(self.encoder.matrix(X), n_threads=available_cpus()).predictions
        return self.classes[predictions] if self.card.classes else predictions

    def predict_proba(self, X: Any) -> Floats:
        """[n_rows, n_classes], in the order of `classes`."""
        probabilities = self.score(self.encoder.matrix(X), n_threads=available_cpus()).probabilities
        if probabilities is None:
            raise RimbaError(f"{self.name} is a regression and has no probabilities; call predict")
        return probabilities

    def predict_interval(self, X: Any, level: float = 0.9) -> Floats:
        """[n_rows, 2]: a low and a high end that hold the true value for about `level` of the rows."""
        matrix = self.encoder.matrix(X)
        n_threads = available_cpus() if len(matrix) > 1 else 1
        return self.intervals(matrix, self.score(matrix, n_threads=n_threads), level, n_threads=n_threads)

    def explain(self, X: Any) -> list[dict[str, Any]]:
        """For each row a `baseline` and `contributions` by feature, and from a single tree its `rule`.

        They add up to the prediction, or to the predicted class's probability.
        """
        matrix = self.encoder.matrix(X)
        n_threads = available_cpus() if len(matrix) > 1 else 1
        found = self.explanations(matrix, self.score(matrix, n_threads=n_threads), n_threads=n_threads)
        return found.records(self.encoder.names)

    def intervals(
        self, matrix: Floats, scores: Scores, level: float, *, find: Finder | None = None, n_threads: int = 1
    ) -> Floats:
        """The same for encoded rows and their scores. `find` stands in for `leaves`."""
        intervals = Intervals(self.card, self.forest, level)
        return np.concatenate(self._by_leaves(intervals.around, matrix, scores, find, n_threads))

    def explanations(
        self, matrix: Floats, scores: Scores, *, find: Finder | None = None, n_threads: int = 1
    ) -> Explanations:
        """The same, as arrays, for encoded rows and their scores. `find` stands in for `leaves`."""
        parts = self._by_leaves(self._explainer.explain, matrix, scores, find, n_threads)
        return parts[0] if len(parts) == 1 else Explanations.joined(parts)

    def _by_leaves[Result](
        self,
        work: Callable[[Floats, Array, Array], Result],
        matrix: Floats,
        scores: Scores,
        find: Finder | None,
        n_threads: int,
    ) -> list[Result]:
        """`work` on each block of rows, with their leaves and predictions."""
        find = find or self.leaves
        size = min(_LEAVES_AT_ONCE // self.forest.n_trees, max(256, -(-len(matrix) // n_threads)))
        parts = blocks(len(matrix), max(size, 1))

        def run(rows: slice) -> Result:
            return work(matrix[rows], find(matrix[rows]), scores.predictions[rows])

        return list(in_threads(run, parts, n_threads))

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.card, self.forest)

    def score(self, matrix: Floats, *, n_threads: int = 1) -> Scores:
        """Score encoded rows. The GIL is released meanwhile. Only a foreign graph may refuse a row."""
        try:
            return self._score(matrix, n_threads)
        except _NoScoreError:
            problems = list(itertools.islice(self.unscorable(matrix), MAX_PROBLEMS))
        if not problems:
            raise MemoryError("the imported graphs have used all the memory that they are allowed")
        raise SchemaError(problems)

    def unscorable(self, matrix: Floats) -> Iterator[Problem]:
        """A problem for each encoded row that a foreign graph fails on or has no answer for."""
        return self._foreign.problems(matrix) if self._foreign and len(matrix) else iter(())

    def _score(self, matrix: Floats, n_threads: int) -> Scores:
        if 0 < len(matrix) <= (self._block_rows if n_threads == 1 else 256):
            return self._run(matrix)
        if not len(matrix):
            n_classes = self.card.n_classes
            return (
                Scores(np.empty(0, np.int64), np.empty((0, n_classes))) if n_classes else Scores(np.empty(0))
            )
        parts = blocks(len(matrix), min(self._block_rows, -(-len(matrix) // n_threads)))
        scores = in_threads(lambda rows: self._run(matrix[rows]), parts, n_threads)
        return Scores(
            *(np.concatenate(outputs) for outputs in zip(*scores, strict=True) if outputs[0] is not None)
        )

    def leaves(self, matrix: Floats) -> Array:
        """The node of `forest` that each encoded row reaches in each tree: [n_rows, n_trees]."""
        if not len(matrix):
            return np.empty((0, self.forest.n_trees), np.int64)
        leaves: Array = self._leaves_session.run([LEAVES], {INPUT: matrix})[0]
        return leaves

    @cached_property
    def _leaves_session(self) -> Any:
        return open_session(leaves_model(self.forest).SerializeToString())

    def _open(self) -> Any:
        with self._opening:
            if self._session is None:
                self._session = open_session(self._content, is_foreign=self._forest is None)
            return self._session

    def _run(self, matrix: Floats) -> Scores:
        if self._foreign is None:
            return Scores(*(self._session or self._open()).run(self._outputs, {INPUT: matrix}))
        if (scores := self._foreign.run(matrix)) is None:
            raise _NoScoreError
        return scores


def load(model: str | os.PathLike[str], *, lazily: bool = False) -> Model:
    """Open a name's folder (its live version), a version's folder or a model file.

    Two thirds of the time goes to onnxruntime. `lazily` puts that off until the model first scores.
    """
    path = Path(model)
    if not path.exists():
        usual = "models" / path
        remedy = (
            f"did you mean {usual}?"
            if usual.exists()
            else "give a folder such as models/NAME, or run `rimba train`"
        )
        raise NotFoundError(f"there is no model at {path}; {remedy}")
    if not path.is_dir():
        return load_file(path, lazily=lazily)
    versions = versions_of(path)
    if not versions:
        if (path / MODEL_FILE).exists():
            return load_file(path / MODEL_FILE, lazily=lazily)
        names = model_names(path)
        remedy = f"name one, such as {path / names[0]}" if names else "run `rimba train` first"
        raise NotFoundError(f"{path} is not a model's folder; {remedy}")
    failures: list[ArtefactError] = []
    if live := find_live(versions, failures, lazily=lazily):
        for failure in failures:
            _log.warning("%s. Using version %d instead.", failure, live[0].number)
        return live[1]
    if failures:
        raise failures[0]
    raise NotFoundError(
        f"every version of {path} is held; give one, such as {versions[0].folder}, "
        f"or run `rimba promote {path}`"
    )


def find_live(
    versions: Iterable[Version], failures: list[ArtefactError] | None = None, *, lazily: bool = False
) -> tuple[Version, Model] | None:
    """The first of some versions that isn't held and loads. The errors of those before it join `failures`."""
    for version in versions:
        try:
            if not version.held:
                return version, load_file(version.file, lazily=lazily)
        except ArtefactError as error:
            if failures is not None:
                failures.append(error)
    return None


def load_file(path: Path, *, lazily: bool = False) -> Model:
    """Open one model file. Whatever is wrong with it, the error is an `ArtefactError`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ArtefactError("it is larger than any ONNX file can be")
        return Model(path.read_bytes(), path, lazily=lazily)
    except OSError as error:
        raise ArtefactError(f"{path} can't be read: {error.strerror}") from None
    except ArtefactError as error:
        raise ArtefactError(f"{path} can't be loaded: {error}") from None


def open_session(content: bytes, *, is_foreign: bool = False) -> Any:
    options = onnxruntime.SessionOptions()
    if is_foreign:
        share_memory()
        options.add_session_config_entry("session.use_env_allocators", "1")
    # Callers bring their own threads, so a row's sum never depends on how its batch was divided.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False  # it would keep a plan for every batch size
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(
            content, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:  # its errors share no base class
        raise ArtefactError(f"onnxruntime refuses it ({str(error)[:300]})") from None
