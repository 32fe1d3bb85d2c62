"""What every chart shares: its look, its axes, and its way into the page as SVG whose text stays text."""

import colorsys
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure

from rimba.runtime.arrays import Floats
from rimba.runtime.schema import Column
from rimba.training.understanding.phrases import one_line

GREEN, PALE, GREY, INK = "#147a55", "#a9d3bf", "#93a39a", "#15231d"
GREENS = LinearSegmentedColormap.from_list("greens", ["#f6faf3", "#b5dcc3", "#3f9f78", "#0d4a36"])
PALETTE = (GREEN, "#e08a1e", "#3468c0", "#c9483b", "#8559b5", "#1fa3b3", "#d56aa5", "#8a6d3b", "#8f9f1f")
LABEL_LENGTH = 28
SECONDS_A_DAY = 86_400
"""matplotlib counts dates in days since 1970."""
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "rimba",
    "text.parse_math": False,
    "font.size": 9,
    "text.color": INK,
    "axes.labelcolor": "#44554c",
    "axes.edgecolor": "#c5d0c9",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#edf2ee",
    "xtick.color": "#c5d0c9",
    "ytick.color": "#c5d0c9",
    "xtick.labelcolor": "#44554c",
    "ytick.labelcolor": "#44554c",
    "lines.linewidth": 2,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


@contextmanager
def styled() -> Iterator[None]:
    """Charts are drawn within this, whatever the user's own settings for matplotlib."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # The browser draws the letters, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def new_axes(width: float, height: float) -> Axes:
    """The size is in inches, at 96 of the page's pixels each."""
    return Figure((width, height)).add_subplot()


def to_svg(axes: Axes) -> Markup:
    text, figure = io.StringIO(), axes.get_figure(root=True)
    assert figure
    omitted = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    figure.savefig(text, format="svg", dpi=144, transparent=True, metadata=omitted)
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])


def short(text: object) -> str:
    return one_line(text, LABEL_LENGTH)


def colour_of(k: int, n_classes: int) -> str:
    if n_classes <= len(PALETTE):
        return PALETTE[k]
    return to_hex(colorsys.hsv_to_rgb(k * 0.618 % 1, 0.75, (0.55, 0.7, 0.82)[k % 3]))


def as_percent(axis: Any) -> None:
    axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda share, _: f"{100 * share:.6g}%")


def as_numbers(axis: Any, *, whole: bool = False, n_ticks: int = 6) -> None:
    """Thousands are marked on an axis that reaches 10,000, and so not in years."""
    axis.set_major_locator(ticker.MaxNLocator(n_ticks, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=3))
    axis.set_major_formatter(
        lambda value, _: format(value, "z,.12g" if np.abs(axis.get_view_interval()).max() >= 1e4 else "z.10g")
    )


def placed(axis: Any, column: Column, values: Floats) -> Floats:
    """Set an axis's ticks for a column of numbers or instants, and give the values' places along it."""
    if column.part != "instant":
        as_numbers(axis, whole=np.array_equal(values, np.floor(values)))
        return values
    locator: Any = dates.AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
    axis.set_major_locator(locator)
    axis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    return values / SECONDS_A_DAY
