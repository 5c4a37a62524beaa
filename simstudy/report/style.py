"""The look of every figure: sized for a journal page, and readable without colour.

Figures are made without pyplot and the style applies only inside `styled`, so nothing here
changes a user's own plots.
"""

import io
import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.style
import numpy as np
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from simstudy.report.formats import abridged

PAGE_WIDTH = 7.2  # inches: two journal columns
Y_AXIS_WIDTH = 0.35  # inches of a panel that its tick labels take
PAGE_HEIGHT = 10.5
DPI = 300
TITLE_SIZE, SMALLEST_SIZE = 8, 5  # points
GREY, LIGHT_GREY = "#555555", "#b5b5b5"

# Okabe and Ito's colours, ordered so that neighbours also differ in lightness.
COLOURS = ("#0072B2", "#E69F00", "#000000", "#56B4E9", "#D55E00", "#009E73", "#CC79A7")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<")
DASHES = ((), (4, 1.5), (5, 1.2, 1, 1.2), (2, 1), (8, 1.5), (4, 1, 1, 1, 1, 1))

_SETTINGS: dict[Any, Any] = {
    "font.family": "DejaVu Sans", "font.size": 8, "axes.titlesize": 8, "axes.labelsize": 8,
    "figure.labelsize": 8, "xtick.labelsize": 7, "ytick.labelsize": 7, "legend.fontsize": 7.5,
    "axes.spines.top": False, "axes.spines.right": False, "axes.linewidth": 0.6,
    "xtick.major.width": 0.6, "ytick.major.width": 0.6, "xtick.major.size": 2.5,
    "ytick.major.size": 2.5, "grid.color": "#e8e8e8", "grid.linewidth": 0.5,
    "lines.linewidth": 1.0, "lines.markersize": 3.8, "legend.frameon": False,
    "axes.formatter.limits": (-4, 6), "axes.formatter.useoffset": False,
    "axes.titley": 1.0, "axes.titlepad": 4, "agg.path.chunksize": 10_000,
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
}  # fmt: skip


class Plot(Figure):
    """A matplotlib figure with a ``caption``, which notebooks display without pyplot."""

    caption = ""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=130)
        return image.getvalue()


@contextmanager
def styled() -> Iterator[None]:
    with mpl.style.context(["default", sns.axes_style("ticks"), _SETTINGS]):
        yield


def literal(text: Any, width: int = 40, lines: int = 1) -> str:
    """A user's label, wrapped or abridged between words, with no $ read as mathematics."""
    short = abridged(text, width * lines)
    if lines > 1:
        bound = short.replace(" = ", "\0=\0") if len(short) > width else short
        if max(map(len, bound.split(" "))) > width:
            bound = short
        wrapped = textwrap.wrap(bound, width, break_long_words=False, break_on_hyphens=False)
        short = "\n".join(wrapped).replace("\0", " ")
    return short.replace("$", r"\$")


def fitted(text: Any, width: int, lines: int) -> tuple[str, dict[str, float]]:
    """A `literal`, and the font at which even a word longer than ``width`` fits."""
    label = literal(text, width, lines)
    longest = max(map(len, label.split("\n")))
    return label, {"fontsize": max(TITLE_SIZE * min(1, width / max(longest, 1)), SMALLEST_SIZE)}


def look(index: int) -> dict[str, Any]:
    """The colour, marker and dashes of a series. Any one of them tells the first six apart."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[index % len(MARKERS)],
        "dashes": DASHES[index % len(DASHES)],
    }


def key(**properties: Any) -> Line2D:
    """A line for the legend."""
    return Line2D([], [], **properties)


def legend(figure: Figure, entries: Sequence[tuple[Artist, str]]) -> None:
    """One legend above the panels, in as many columns as fit."""
    if not entries:
        return
    labels = [literal(label, 45) for _, label in entries]
    fitting = max(1, int(figure.get_figwidth() / (0.62 + 0.062 * max(map(len, labels)))))
    if sum(0.62 + 0.062 * len(label) for label in labels) < figure.get_figwidth():
        fitting = len(labels)
    columns = math.ceil(len(labels) / math.ceil(len(labels) / fitting))
    handles = [handle for handle, _ in entries]
    drawn = figure.legend(
        handles, ["label"] * len(labels), loc="outside upper center", ncols=columns, handlelength=3
    )
    for text, label in zip(drawn.get_texts(), labels, strict=True):
        text.set_text(label)  # afterwards, since some versions skip labels that start with _


@dataclass(frozen=True)
class Panels:
    """A figure and its axes, which are indexed by row and column label even when wrapped."""

    figure: Plot
    axes: np.ndarray
    width: float  # of one panel, in inches

    def __iter__(self) -> Iterator[Axes]:
        return iter(self.axes.flat)

    def label(self, x: str = "", y: str = "") -> None:
        if x:
            self.figure.supxlabel(literal(x, 90))
        if y:
            self.figure.supylabel(literal(y, 60))


def panels(
    rows: Sequence[str],
    columns: Sequence[str],
    height: float = 1.9,
    per_row: int = 5,
    turn: bool = False,
) -> Panels:
    """A titled panel for each row and column.

    A single row or column wraps at ``per_row``. With ``turn``, a grid that is taller than it is
    wide lies on its side.
    """
    if turn and len(columns) < len(rows) <= 6:
        turned = panels(columns, rows, height, per_row)
        return Panels(turned.figure, turned.axes.T, turned.width)
    count = len(rows) * len(columns)
    wrapped = min(len(rows), len(columns)) == 1
    across = math.ceil(count / math.ceil(count / per_row)) if wrapped else len(columns)
    down = math.ceil(count / across)
    width = PAGE_WIDTH if across > 1 else 5.4
    figure = Plot(figsize=(width, min(0.7 + height * down, PAGE_HEIGHT)), layout="constrained")
    grid = figure.add_gridspec(down, across)
    axes = np.empty((len(rows), len(columns)), object)
    room = int(13 * width / across)
    for position, (row, column) in enumerate(np.ndindex(axes.shape)):
        ax = axes[row, column] = figure.add_subplot(grid[position])
        ax.xaxis.set_major_locator(MaxNLocator(3 if across > 3 else 5, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_locator(MaxNLocator(6 if height > 2 else 5, steps=[1, 2, 5, 10]))
        if wrapped:
            names = (rows[row], columns[column])[:: -1 if len(rows) > 1 else 1]
            ax.set_title(*fitted(": ".join(filter(None, names)), room, 3))
            continue
        if row == 0:
            ax.set_title(*fitted(columns[column], room, 3))
        if column == across - 1:
            ax.yaxis.set_label_position("right")
            ax.set_ylabel(*fitted(rows[row], int(12 * height), 3), rotation=270, va="bottom")
    return Panels(figure, axes, width / across)


def label_levels(
    ax: Axes, positions: Sequence[float], labels: Sequence[Any], inches: float
) -> None:
    """Name categories along the x axis, slanted, upright or thinned as the width demands."""
    step = math.ceil(len(labels) / max(3, int(inches * 9)))
    shown = [literal(label, 28) for label in labels[::step]]
    crowded = 0.062 * (max(map(len, shown)) + 0.3) * len(shown) > inches - Y_AXIS_WIDTH
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    if len(shown) > max(3, inches * 5):
        slant = {"rotation": 90}
    ax.set_xticks(positions[::step], shown, **slant if crowded else {})
    if crowded and ax is ax.figure.axes[-1]:  # so that long labels take no height from the panels
        figure: Any = ax.figure
        figure.set_figheight(min(figure.get_figheight() + 0.03 * max(map(len, shown)), PAGE_HEIGHT))
    ax.tick_params(labelbottom=not (crowded and has_panel_below(ax)))


def has_panel_below(ax: Axes) -> bool:
    place: Any = ax.get_subplotspec()
    return place.num1 + place.get_gridspec().ncols < len(ax.figure.axes)


def panel_to_left(ax: Axes) -> Axes | None:
    place: Any = ax.get_subplotspec()
    return None if place.is_first_col() else ax.figure.axes[place.num1 - 1]


def say(ax: Axes, message: str) -> None:
    """Explain an empty panel."""
    text = literal(message[:1].upper() + message[1:], 20, 6)
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", size=7, color=GREY)


def save(figure: Figure, stem: Path) -> list[Path]:
    """Write ``stem``.png and ``stem``.pdf. The same figure always gives the same bytes."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    png, pdf = (stem.with_name(f"{stem.name}.{suffix}") for suffix in ("png", "pdf"))
    with styled():
        if engine := figure.get_layout_engine():  # once, not again for each format
            engine.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(png, dpi=DPI, pil_kwargs={"compress_level": 3})
        figure.savefig(pdf, dpi=DPI, metadata={"CreationDate": None})
    return [png, pdf]
