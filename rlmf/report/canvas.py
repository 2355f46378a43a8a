"""What every plot shares: its size, its colours, and becoming an SVG file."""

import base64
import io
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlmf.support.terminal import printable

GREY = "#6b7280"
# Okabe and Ito's colours, which colour-blind readers can tell apart. The markers do the same in print.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
_MARKERS = "os^Dv<>"
_WIDTH, _HEIGHT, _LEGEND_ROW = 4.3, 3.35, 0.21
_STYLE: dict[Any, Any] = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "lines.markersize": 4,
    "svg.fonttype": "none",
    # With a fixed salt and no date, the same answers give the same bytes.
    "svg.hashsalt": "rlmf",
    # A system's name may hold a dollar sign.
    "text.parse_math": False,
    "text.usetex": False,
}


@dataclass(frozen=True)
class Plot:
    """A finished drawing. `name` goes into its file's name, and the title and caption stand beside it on the page."""

    name: str
    title: str
    caption: str
    svg: str

    @property
    def data_url(self) -> str:
        """For an `img`, so that the page is one file, and nothing in a drawing can run."""
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg.encode()).decode()


def colour(number: int) -> str:
    """That of a plot's nth line. After seven they repeat."""
    return _COLOURS[number % len(_COLOURS)]


def line(number: int, label: str) -> dict[str, Any]:
    """The look of a plot's nth line."""
    return {"color": colour(number), "marker": _MARKERS[number % len(_MARKERS)], "label": legend_entry(label)}


def legend_entry(label: str) -> str:
    """A name from the user's rows, made short and safe enough for a legend."""
    # Matplotlib hides a label that starts with an underscore. The middle goes, since the end may say "circular".
    short = label if len(label) <= 26 else f"{label[:13]}…{label[-12:]}"
    return printable(f" {short}" if short.startswith("_") else short)


def unit_square(axes: Axes, x: str, y: str) -> None:
    """Label both axes, and run them from 0 to 1, with room for a marker on the edge."""
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xlabel=x, ylabel=y)


def plot(name: str, title: str, caption: str, draw: Callable[[Axes], object]) -> Plot:
    """Call `draw` on fresh axes in the report's style, and put a legend of whatever it labelled below them."""
    with rc_context(_STYLE), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure()
        axes = figure.add_subplot()
        draw(axes)
        handles, labels = axes.get_legend_handles_labels()
        entries = dict(zip(labels, handles, strict=True))
        # Fixed margins: a layout engine would draw every plot twice.
        columns = 3 if max(map(len, entries), default=0) <= 13 else 2
        height = _HEIGHT + _LEGEND_ROW * math.ceil(len(entries) / columns)
        figure.set_size_inches(_WIDTH, height)
        axes.set_position((0.17, 1 - 2.8 / height, 0.8, 2.7 / height))
        if entries:
            figure.legend(
                entries.values(),
                entries.keys(),
                loc="lower center",
                ncols=columns,
                frameon=False,
                fontsize=9,
                borderaxespad=0,
                columnspacing=1,
                handlelength=1.6,
            )
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
    return Plot(name, title, caption, text.getvalue())
