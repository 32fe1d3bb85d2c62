"""Charts of how well a model does, and of which features it leans on."""

from collections.abc import Mapping, Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from rimba.runtime.arrays import Floats
from rimba.training.report.canvas import (
    GREEN,
    GREY,
    INK,
    PALE,
    as_numbers,
    as_percent,
    new_axes,
    short,
    to_svg,
)

Points = Sequence[tuple[float, float]]
_SIZE = (3.5, 3.2)


def roc(points: Points) -> Markup:
    axes = _unit_square("False positive rate", "True positive rate")
    x, y = np.transpose([(0, 0), *points])
    axes.fill_between(x, y, color=GREEN, alpha=0.08, linewidth=0)
    axes.plot(x, y, color=GREEN, clip_on=False)
    return to_svg(axes)


def calibration(points: Points, outcome: str) -> Markup:
    axes = _unit_square("Predicted probability", outcome)
    reach = min(1.3 * float(np.max(points)), 1) or 1  # a rare class's points would huddle in a corner
    axes.set(xlim=(0, reach), ylim=(0, reach))
    axes.plot(*np.transpose(points), "o-", color=GREEN, markersize=4, clip_on=False)
    return to_svg(axes)


def predicted_against_actual(points: Points, rows: tuple[Floats, Floats] | None) -> Markup:
    """`rows` are some rows' own predictions and targets."""
    axes = new_axes(*_SIZE)
    if rows:
        axes.scatter(*rows, s=7, color=GREEN, alpha=0.25, linewidths=0, rasterized=True)
    axes.plot(*np.transpose(points), "o-", color=INK if rows else GREEN, markersize=4, linewidth=1.5)
    ends = min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1])
    axes.plot(ends, ends, "--", color=GREY, linewidth=1, zorder=1.5)
    axes.set(xlim=ends, ylim=ends, xlabel="Predicted", ylabel="Actual" if rows else "Mean actual")
    as_numbers(axes.xaxis, n_ticks=4)
    as_numbers(axes.yaxis, n_ticks=4)
    return to_svg(axes)


def errors(values: Floats) -> Markup:
    """The few most extreme are left out, or they would squeeze the rest into one bar."""
    axes, reach = new_axes(*_SIZE), float(np.quantile(np.abs(values), 0.98)) or 1.0
    axes.hist(
        values,
        31,
        range=(-reach, reach),
        weights=np.full(len(values), 1 / len(values)),
        color=GREEN,
        rwidth=0.85,
    )
    axes.set(xlabel="Predicted minus actual", ylabel="Share of rows")
    as_numbers(axes.xaxis, n_ticks=4)
    as_percent(axes.yaxis)
    return to_svg(axes)


def by_trees(points: Points, metric: str) -> Markup:
    axes = new_axes(*_SIZE)
    axes.plot(*np.transpose(points), "o-", color=GREEN, markersize=4)
    axes.set(xlabel="Trees", ylabel=f"Out-of-bag {metric}", xlim=(0, None))
    as_numbers(axes.xaxis, whole=True)
    as_numbers(axes.yaxis)
    return to_svg(axes)


def importances(names: Sequence[str], measures: Mapping[str, Mapping[str, float]]) -> Markup:
    """Side by side, a panel for each measure, which its key names."""
    first = new_axes(11, 0.27 * len(names) + 0.6)
    figure = first.get_figure(root=True)
    assert figure
    grid = figure.add_gridspec(1, len(measures))
    first.set_subplotspec(grid[0])
    for i, (title, values) in enumerate(measures.items()):
        axes = figure.add_subplot(grid[i], sharey=first) if i else first
        lengths = [values.get(name, 0.0) for name in names]
        bars = axes.barh(range(len(names)), lengths, 0.68, color=GREEN if i == len(measures) - 1 else PALE)
        for bar, length in zip(bars, lengths, strict=True):
            place = (max(length, 0), bar.get_center()[1])
            text = f"{round(100 * length, 1) + 0.0:.1f}%"
            axes.annotate(text, place, (4, 0), textcoords="offset points", va="center", size=8)
        axes.set_title(title, loc="left", size=9, weight="bold")
        axes.set(xticks=[], xlim=(min(*lengths, 0), 1.12 * max(*lengths, 1e-3)))
        axes.spines[["bottom", "left"]].set_visible(False)
        axes.tick_params(left=False, labelleft=not i)
        axes.grid(False)
    first.set_yticks(range(len(names)), [short(name) for name in names])
    first.set_ylim(len(names) - 0.5, -0.5)
    return to_svg(first)


def _unit_square(x_label: str, y_label: str) -> Axes:
    axes = new_axes(*_SIZE)
    axes.plot((0, 1), (0, 1), "--", color=GREY, linewidth=1)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel=x_label, ylabel=y_label)
    as_percent(axes.xaxis)
    as_percent(axes.yaxis)
    return axes
