"""Python's side of growing: an order goes in, and a tree comes out."""

import queue
import threading
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.compiler import frozen
from rimba.runtime.forest import NODE, Forest, value_width
from rimba.training.core.coding import MAX_CODE, Dataset
from rimba.training.core.growing import grow
from rimba.training.core.harvesting import count_values, harvest
from rimba.training.core.sampling import draw_samples
from rimba.training.core.workspace import Rules, Sapling, Scratch, new_sapling, new_scratch


class Order(NamedTuple):
    """All that decides a tree, besides the rows."""

    rules: Rules
    seed: int
    share: float = 1.0
    """How many rows to draw, as a share of all."""
    replace: bool = False


class Tree(NamedTuple):
    forest: Forest
    gains: Floats
    """By node: the weighted impurity that its split removes, in the dataset's unit squared."""
    out_of_bag: Array
    """One bit for each of the dataset's rows, lowest first: whether the tree never saw it."""
    n_bytes: float
    """By the costs in its rules."""
    is_cut_short: bool
    """Whether a limit on its leaves or bytes stopped it."""


class Grower:
    """Grows trees on some of a dataset's rows. Threads can share one, and it can be pickled."""

    def __init__(self, data: Dataset, rows: Array | None = None) -> None:
        self.data = data.sealed()
        rows = np.arange(len(data.targets), dtype=np.uint32) if rows is None else rows.astype(np.uint32)
        if len(data.weights):
            rows = rows[data.weights[rows] > 0]
        if data.n_classes:
            labels = data.targets[rows].astype(np.min_scalar_type(data.n_classes))
            rows = rows[np.argsort(labels, kind="stable")]
        self.rows = frozen(rows)
        self.cancelled = threading.Event()
        """Once set, trees that are growing stop with `CancelledError`."""
        self._idle: dict[bool, queue.SimpleQueue[tuple[Scratch, Sapling]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Grower, (self.data, self.rows)

    def on(self, rows: Array) -> Grower:
        """One for fewer rows, which is cancelled with this one."""
        other = Grower(self.data, rows)
        other.cancelled = self.cancelled
        return other

    def release(self) -> None:
        """Free the buffers that are kept between trees."""
        self._idle.clear()

    def grow(self, order: Order) -> Tree:
        idle = self._idle.setdefault(order.rules.exact, queue.SimpleQueue())
        try:
            scratch, sapling = idle.get_nowait()
        except queue.Empty:
            scratch, sapling = (
                new_scratch(self.data, len(self.rows), order.rules.exact),
                new_sapling(len(self.rows)),
            )
        out_of_bag = self._plant(order, scratch, sapling)
        while not grow(self.data, order.rules, scratch, sapling):
            if self.cancelled.is_set():
                raise CancelledError
            if sapling.progress[0]["n_members"] + MAX_CODE >= len(sapling.members):
                sapling = sapling._replace(members=np.tile(sapling.members, 2))
        _, _, n_waiting, _, n_bytes = sapling.progress[0].item()
        tree = Tree(*self._harvest(sapling), out_of_bag, n_bytes, is_cut_short=n_waiting > 0)
        idle.put((scratch, sapling))
        if tree.is_cut_short and not order.rules.best_first:  # too large after all: spend the room well
            return self.grow(order._replace(rules=order.rules._replace(best_first=True)))
        return tree

    def _plant(self, order: Order, scratch: Scratch, sapling: Sapling) -> Array:
        scratch.random[0] = order.seed
        scratch.shuffled[:] = np.arange(len(scratch.shuffled))
        out_of_bag = np.full(-(-len(self.data.targets) // 8), 255, np.uint8)
        draws = sapling.samples[1].view(np.int32)[: len(self.rows)]  # free until the root splits
        draws[:] = 0
        n_draws = max(1, round(order.share * len(self.rows)))
        n_samples = draw_samples(
            scratch.random,
            self.rows,
            self.data,
            n_draws,
            order.replace,
            draws,
            sapling.samples[0],
            out_of_bag,
        )
        scratch.random[0] = order.seed ^ 1 << 63  # a stream of its own, whatever the number of rows
        sapling.growth[0] = (0, 0, 0, 0, 0, n_samples, 0, 0, 0, 0, 0)
        sapling.progress[0] = (1, 0, 0, 0, 0)
        return out_of_bag

    def _harvest(self, sapling: Sapling) -> tuple[Forest, Floats]:
        n_nodes, _, _, n_members, _ = sapling.progress[0].item()
        n_classes = self.data.n_classes
        n_values = count_values(sapling, n_classes, np.full(n_classes + 1, -1))
        values, gains = np.zeros((n_values, value_width(n_classes))), np.zeros(n_nodes)
        members, set_bounds = np.zeros(n_members, np.int32), np.zeros(min(n_members, n_nodes) + 1, np.int64)
        set_bounds = set_bounds[: harvest(self.data, sapling, values, gains, members, set_bounds) + 1].copy()
        nodes = sapling.nodes[:n_nodes].view(np.uint8).copy().view(NODE)
        bounds, n_columns = np.array([0, n_nodes]), len(self.data.traits)
        return Forest(
            nodes, bounds, values, members[: set_bounds[-1]], set_bounds, n_columns, n_classes
        ), gains
