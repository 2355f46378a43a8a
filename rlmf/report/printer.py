"""The one way to write a figure, and the one printer of a table of them."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from rlmf.support.terminal import printable

if TYPE_CHECKING:
    from rlmf.metrics.bootstrap import Estimate


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[str]], *, words: int = 1, width: int | None = None
) -> None:
    """The first `words` columns hold words, and the rest figures. No text is markup, or a command to the terminal.

    To fit a given `width`, only the words are folded.
    """
    headings = [
        Column(Text(printable(name)), justify="left" if place < words else "right", overflow="fold")
        for place, name in enumerate(columns)
    ]
    for heading in headings[words:]:
        heading.no_wrap = width is not None
    table = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(color_system=None, width=width).print(table, "")


def shortened(text: str, most: int) -> str:
    """To at most so many characters, the ellipsis included."""
    return text if len(text) <= most else f"{text[: most - 1]}…"


def interval(estimate: "Estimate", style: str) -> str:
    """`[low, high]` under this format spec, or nothing where there is none."""
    return f"[{estimate.interval[0]:{style}}, {estimate.interval[1]:{style}}]" if estimate.interval else ""


def with_interval(estimate: "Estimate | None", style: str = ".3f") -> str:
    """Such as `0.881 [0.850, 0.910]`, or `n/a`."""
    return "n/a" if estimate is None else f"{estimate.value:{style}} {interval(estimate, style)}".rstrip()
