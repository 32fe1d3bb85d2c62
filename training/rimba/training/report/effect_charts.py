"""Charts of how the prediction moves with one feature, or with two."""

from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import to_rgb
from scipy import ndimage

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Card
from rimba.runtime.forest import to_scores
from rimba.training.report.canvas import (
    GREEN,
    GREENS,
    INK,
    PALETTE,
    SECONDS_A_DAY,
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
"""Of the map: a region with less is left unnamed."""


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
        along = _along(axis, order, dots)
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
    x, y = map(_scale, (axes.xaxis, axes.yaxis), pair, orders, strict=True)
    if card.n_classes > 2:
        _paint_classes(axes, card, x, y, means)
    else:
        _paint_values(axes, card, x, y, lead)
    limits = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}
    if dots:
        across, up = map(_along, pair, orders, (dots, dots), strict=True)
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
    _draw_borders(axes, mesh, values >= (card.decision.threshold or 0.5), INK)


def _paint_classes(axes: Axes, card: Card, x: Floats, y: Floats, means: Floats) -> None:
    """Each cell in its class's colour, the stronger the surer; and the class's name within each region."""
    winners = to_scores(means.reshape(-1, card.n_classes), card.n_classes, card.decision).predictions
    winners, sureness = winners.reshape(means.shape[:2]), means.max(axis=2) / means.max()
    colours = np.array([to_rgb(colour_of(k, card.n_classes)) for k in range(card.n_classes)])
    tints = 1 - (1 - colours[winners]) * (0.1 + 0.35 * sureness[..., None])
    mesh = axes.pcolormesh(x, y, tints.transpose(1, 0, 2), shading="nearest", rasterized=True)
    _draw_borders(axes, mesh, winners, "#5d6e65")
    for k in np.unique(winners):
        patches = ndimage.label(winners == k)[0]
        name, sizes = short((card.classes or ())[k]), np.bincount(patches.ravel())[1:]
        # A long name needs more room, but a class is named at least once.
        room = max(
            min(_NAMED_SHARE * len(name) * winners.size, int(sizes.max())), _NAMED_SHARE * winners.size
        )
        for patch in np.flatnonzero(sizes >= room) + 1:
            depths = ndimage.distance_transform_edt(np.pad(patches == patch, 1))[1:-1, 1:-1]
            deepest = np.argwhere(depths == depths.max())
            i, j = deepest[len(deepest) // 2]
            box = {"boxstyle": "round,pad=0.3", "facecolor": "white", "edgecolor": colours[k], "alpha": 0.92}
            axes.text(x[i], y[j], name, ha="center", va="center", weight="bold", bbox=box, in_layout=False)


def _draw_borders(axes: Axes, mesh: QuadMesh, labels: Array, colour: str) -> None:
    """Along the edges between cells whose labels differ, which holds for categories too."""
    corners = np.asarray(mesh.get_coordinates())
    x, y = corners[0, :, 0], corners[:, 0, 1]
    i, j = np.nonzero(labels[1:] != labels[:-1])
    axes.vlines(x[i + 1], y[j], y[j + 1], color=colour, linewidth=1.2, capstyle="round", rasterized=True)
    i, j = np.nonzero(labels[:, 1:] != labels[:, :-1])
    axes.hlines(y[j + 1], x[i], x[i + 1], color=colour, linewidth=1.2, capstyle="round", rasterized=True)


def _scale(side: Any, axis: Axis, order: Array) -> Floats:
    """Set the ticks of one side of a chart, and give the places of the axis's values, in `order`."""
    if not axis.labels:
        return placed(side, axis.column, axis.values)
    labels = [short(axis.labels[i]) for i in order]
    is_tight = side.axis_name == "x" and len(labels) * max(map(len, labels)) > 120
    side.set_ticks(range(len(order)), labels, **({"rotation": 25, "ha": "right"} if is_tight else {}))
    return np.arange(float(len(order)))


def _along(axis: Axis, order: Array, dots: Dots) -> Floats:
    """The dots' places on that scale. Those that would hide each other are spread a little."""
    values = dots.matrix[:, axis.place]
    spread = np.random.default_rng(axis.place).uniform(-0.38, 0.38, len(values))
    if axis.labels:
        matches = values[:, None] == axis.values[order]
        return np.where(matches.any(axis=1), matches.argmax(axis=1) + spread, np.nan)
    if axis.column.part == "instant":
        return values / SECONDS_A_DAY
    return values + spread if np.all(np.diff(axis.values) == 1) else values
