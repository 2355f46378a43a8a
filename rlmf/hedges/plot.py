"""A hedge map as a picture."""

from pathlib import Path

from matplotlib.figure import Figure

from rlmf.hedges.map import HedgeMap
from rlmf.support.errors import UserError
from rlmf.support.files import whole
from rlmf.support.terminal import printable

_FORMATS = ("png", "svg", "pdf")
_COLOURS = {"survey": "#2563a8", "ratings": "#2563a8", "model-labelled": "#b45309"}
_MOST_PHRASES = 300
_CREATOR = "rlmf hedges show"


def plot_map(hedge_map: HedgeMap, path: Path) -> None:
    """Each phrase that can be written, beside a dot at its value. A very large map is thinned evenly."""
    kind = path.suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise UserError(f"Cannot tell what kind of picture {path} is. End its name in .png, .svg or .pdf.")
    hedges = sorted((hedge for hedge in hedge_map.hedges if hedge.written), key=lambda hedge: hedge.value)
    hedges = hedges[:: 1 + len(hedges) // _MOST_PHRASES]
    figure = Figure(figsize=(9, 1.8 + 0.15 * len(hedges)), layout="constrained")
    axes = figure.subplots()
    for source, colour in _COLOURS.items():
        if rows := [row for row, hedge in enumerate(hedges) if hedge.source == source]:
            marker = "s" if source == "model-labelled" else "o"
            values = [hedges[row].value for row in rows]
            axes.scatter(values, rows, s=16, color=colour, marker=marker, label=source, clip_on=False)
    for row, hedge in enumerate(hedges):
        offset, side = (0.012, "left") if hedge.value < 0.5 else (-0.012, "right")
        words = printable(hedge.phrase[:80])
        axes.text(hedge.value + offset, row, words, ha=side, va="center", fontsize=8, parse_math=False)
    axes.set(xlim=(0, 1), ylim=(-1, len(hedges)), yticks=[], xlabel="confidence")
    axes.set_title(printable(hedge_map.name), parse_math=False)
    axes.grid(axis="x", alpha=0.25)
    axes.spines[["top", "left", "right"]].set_visible(False)
    axes.legend(loc="upper left", frameon=False)
    with whole(path) as partial:
        figure.savefig(partial, format=kind, dpi=120, metadata={"Creator": _CREATOR})


def is_our_plot(path: Path) -> bool:
    """Each of the formats keeps its creator's name as plain text."""
    return path.suffix.lower().removeprefix(".") in _FORMATS and _CREATOR.encode() in path.read_bytes()
