"""A design's reference values in a figure: a range is shaded, and a number is a cross."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from simstudy.report import style
from simstudy.report.figures.axis import Axis
from simstudy.report.figures.measured import Measured
from simstudy.report.reference_values import matches

OPACITY = 0.18
CROSS: dict[str, Any] = {"marker": "x", "color": "#555555", "ls": "", "ms": 4.5, "mew": 0.9}


class References:
    """Draws them panel by panel, and collects their ``keys`` for the legend."""

    def __init__(self, data: Measured, axis: Axis) -> None:
        self._data, self._axis = data, axis
        self.keys: dict[str, Artist] = {}

    def draw(self, ax: Axes, points: pd.DataFrame) -> None:
        """``points`` have the position of their ``level``, and their own ``x`` and ``colour``."""
        for entry, rows in matches(self._data.study, points, self._data.measure):
            if len(entry["value"]) == 1:
                ax.plot(rows["x"], np.repeat(entry["value"], len(rows)), **CROSS)
                self.keys[entry["label"]] = style.key(**CROSS)
            else:
                self._shade(ax, entry, rows)

    def _shade(self, ax: Axes, entry: Mapping[str, Any], rows: pd.DataFrame) -> None:
        """In the colour of the points that the range is about, if they have just one."""
        axis, positions, colours = self._axis, rows["level"].unique(), rows["colour"].unique()
        colour = colours[0] if len(colours) == 1 else style.GREY
        look: dict[str, Any] = {"color": colour, "alpha": OPACITY, "lw": 0, "zorder": 0}
        self.keys[entry["label"]] = Patch(**look)
        if len(positions) == len(axis.used):
            ax.axhspan(*entry["value"], **look)
            return
        for position in positions:
            ends = [axis.moved(position, side * axis.gap / 2) for side in (-1, 1)]
            ax.fill_between(ends, *entry["value"], **look)
