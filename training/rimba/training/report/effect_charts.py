"""Charts of how the prediction moves with one feature, or with two."""

from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Card
from rimba.runtime.forest import to_scores
from rimba.training.report.canvas import (
    GREEN,
    GREENS,
    INK,
    PALETTE,
    as_numbers,
    as_percent,
    colour_of,
    new_axes,
    placed,
    short,
    to_svg,
)
from rimba.training.report.effects import Axis

_MAX_LINES = 4
_NAMED_SHARE = 0.004
"""Of the map: a class with less is left unnamed."""


class Dots(NamedTuple):
    """Some rows of a table, to draw over a chart."""

    matrix: Floats
    targets: Array


def shown_classes(card: Card, means: Floats) -> list[int]:
    """The columns of `means` to draw: the positive class, else those that move most."""
    if card.decision.positive is not None:
        return [card.decision.positive]
    return sorted(np.argsort(-np.ptp(means, axis=0), kind="stable")[:_MAX_LINES].tolist())


def curve(
    card: Card, axis: Axis, means: Floats, limits: tuple[float, float], dots: Dots | None, *, is_alone: bool
) -> Markup:
    """`limits` are the prediction's, shared by all the charts. The only feature's is wide, and in steps."""
    shown = shown_classes(card, means)
    axes = new_axes(*((11, 4.2) if is_alone else (3.5, 2.7)))
    is_ranked = axis.column.feature.type == "categorical"
    order = np.argsort(means[:, shown[0]]) if is_ranked else np.arange(len(means))
    x = np.arange(len(order)) if axis.labels else placed(axes.xaxis, axis.column, axis.values)
    lines = []
    for i, k in enumerate(shown):
        colour = GREEN if len(shown) == 1 else PALETTE[k if card.n_classes <= len(PALETTE) else i]
        if is_ranked:
            lines += axes.plot(means[order, k], x, "o", color=colour, markersize=5.5, clip_on=False)
        else:
            style = "steps-mid" if is_alone else "default"
            lines += axes.plot(
                x, means[:, k], color=colour, drawstyle=style, marker="o" * (len(x) < 5) or None
            )
    predicted = axes.xaxis if is_ranked else axes.yaxis
    as_percent(predicted) if card.classes else as_numbers(predicted, n_ticks=3 if is_ranked else 5)
    if is_ranked:
        axes.set_yticks(x, [short(axis.labels[i]) for i in order], size=8)
        axes.set(xlim=limits, ylim=(-0.6, len(x) - 0.4))
    elif axis.labels:
        axes.set_xticks(x, axis.labels, size=7)
        axes.set_ylim(limits)
    elif dots and not card.classes:
        along = _along(axes.xaxis, axis, order, dots.matrix[:, axis.place])
        axes.scatter(along, dots.targets, s=9, color=INK, alpha=0.25, linewidths=0, rasterized=True)
        axes.set_xlim(x[0], x[-1])
    else:
        axes.set_ylim(limits)
    if len(shown) > 1 and card.classes:
        names = [short(card.classes[k])[:14] for k in shown]
        n_columns = len(names) if sum(map(len, names)) < 28 or is_alone else 2
        legend: Any = {"handlelength": 0.9, "columnspacing": 1, "handletextpad": 0.4, "borderaxespad": 0.1}
        axes.legend(
            lines, names, loc="lower right", bbox_to_anchor=(1, 1), ncols=n_columns, fontsize=8, **legend
        )
    return to_svg(axes)


def regions(card: Card, pair: list[Axis], means: Floats, dots: Dots | None) -> Markup:
    """`means` is [across, up, width]."""
    axes = new_axes(11, 5.6)
    axes.grid(False)
    lead = means[..., card.decision.positive or 0]
    orders = [
        np.argsort(lead.mean(axis=1 - i)) if axis.column.feature.categories else np.arange(len(axis.values))
        for i, axis in enumerate(pair)
    ]
    means, lead = (each[np.ix_(*orders)] for each in (means, lead))
    sides = list(zip((axes.xaxis, axes.yaxis), pair, orders, strict=True))
    x, y = (_along(side, axis, order, axis.values[order], is_grid=True) for side, axis, order in sides)
    if card.n_classes > 2:
        _paint_classes(axes, card, x, y, means)
    else:
        _paint_values(axes, card, x, y, lead)
    limits = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}
    if dots:
        across, up = (_along(side, axis, order, dots.matrix[:, axis.place]) for side, axis, order in sides)
        if card.n_classes > 2:
            faces: Any = [colour_of(k, card.n_classes) if k >= 0 else INK for k in dots.targets]
        elif card.classes:
            faces = np.where(dots.targets == card.decision.positive, PALETTE[1], "white")
        else:
            faces = axes.collections[0].to_rgba(dots.targets)
        edge = "white" if card.n_classes > 2 else "#15231d90"
        axes.scatter(across, up, s=15, c=faces, edgecolors=edge, linewidths=0.5, rasterized=True)
    axes.set(xlabel=short(pair[0].column.name), ylabel=short(pair[1].column.name), **limits)
    return to_svg(axes)


def _paint_values(axes: Axes, card: Card, x: Floats, y: Floats, values: Floats) -> None:
    mesh = axes.pcolormesh(x, y, values.T, cmap=GREENS, shading="nearest", rasterized=True)
    bar = axes.figure.colorbar(mesh, pad=0.015, aspect=30)
    bar.ax.spines["outline"].set_visible(False)
    if not card.classes:
        as_numbers(bar.ax.yaxis)
        bar.set_label(f"Predicted {short(card.target)}")
        return
    as_percent(bar.ax.yaxis)
    bar.set_label(f"Probability of {short(card.classes[card.decision.positive or 0])}")
    # The border runs along the cells' own edges, which holds for categories too.
    is_called = values >= (0.5 if card.decision.threshold is None else card.decision.threshold)
    x_edges, y_edges = (
        np.asarray(mesh.get_coordinates())[0, :, 0],
        np.asarray(mesh.get_coordinates())[:, 0, 1],
    )
    i, j = np.nonzero(is_called[1:] != is_called[:-1])
    axes.vlines(x_edges[i + 1], y_edges[j], y_edges[j + 1], color=INK, linewidth=1.5, capstyle="round")
    i, j = np.nonzero(is_called[:, 1:] != is_called[:, :-1])
    axes.hlines(y_edges[j + 1], x_edges[i], x_edges[i + 1], color=INK, linewidth=1.5, capstyle="round")


def _paint_classes(axes: Axes, card: Card, x: Floats, y: Floats, means: Floats) -> None:
    """Each cell in its class's colour, the stronger the surer; and each class's name within its cells."""
    winners = to_scores(means.reshape(-1, card.n_classes), card.n_classes, card.decision).predictions
    winners, sureness = winners.reshape(means.shape[:2]), means.max(axis=2) / means.max()
    colours = np.array([to_rgb(colour_of(k, card.n_classes)) for k in range(card.n_classes)])
    tints = 1 - (1 - colours[winners]) * (0.1 + 0.35 * sureness[..., None])
    axes.pcolormesh(x, y, tints.transpose(1, 0, 2), shading="nearest", rasterized=True)
    for k in np.flatnonzero(np.bincount(winners.ravel()) >= _NAMED_SHARE * winners.size):
        cells = np.argwhere(winners == k)
        i, j = cells[np.square(cells - np.median(cells, axis=0)).sum(axis=1).argmin()]
        box = {"boxstyle": "round,pad=0.3", "facecolor": "white", "edgecolor": colours[k], "alpha": 0.92}
        name = short((card.classes or ())[k])
        axes.text(x[i], y[j], name, ha="center", va="center", weight="bold", bbox=box, in_layout=False)


def _along(side: Any, axis: Axis, order: Array, values: Floats, *, is_grid: bool = False) -> Floats:
    """Values' places along one side of a chart. Rows that would hide each other are spread a little."""
    spread = 0.0 if is_grid else np.random.default_rng(axis.place).uniform(-0.38, 0.38, len(values))
    if not axis.labels:
        is_whole = axis.column.part != "instant" and bool(np.all(np.diff(axis.values) == 1))
        return (
            placed(side, axis.column, values) + spread * is_whole
            if is_grid
            else (values / 86_400 if axis.column.part == "instant" else values + spread * is_whole)
        )
    labels = [short(axis.labels[i]) for i in order]
    is_tight = side.axis_name == "x" and len(labels) * max(map(len, labels)) > 120
    side.set_ticks(range(len(order)), labels, **({"rotation": 25, "ha": "right"} if is_tight else {}))
    matches = values[:, None] == axis.values[order]
    return np.where(matches.any(axis=1), matches.argmax(axis=1) + spread, np.nan)
