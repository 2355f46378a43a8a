"""What a table is made of, and how a record's figures become its cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from rlmf.analysis.summary import Difference, Handover, Result, Signal, Summary
from rlmf.metrics.bootstrap import Estimate
from rlmf.report.printer import interval
from rlmf.report.wording import number

Record = TypeVar("Record", Result, Difference, Handover, Signal)


@dataclass(frozen=True)
class Cell:
    """A figure or a name. `below` is its small print, `tone` its colour, and `hint` what a pointer shows."""

    text: str
    below: str = ""
    tone: str = ""
    hint: str = ""


@dataclass(frozen=True)
class Table:
    """What the page and the terminal each lay out in their own way."""

    columns: list[str]
    groups: dict[str, list[list[Cell]]]
    """The rows under each heading. A row's first cell names it."""
    reasons: list[str]
    """Why some cells are n/a."""


def table_of(
    summary: Summary,
    records: Sequence[Record],
    columns: dict[str, Callable[[Record], Cell]],
    heading: Callable[[Record], str] = lambda record: record.dataset,
) -> Table:
    """A row for each record, the least trained first, under its heading. The hints of n/a cells become reasons."""
    groups: dict[str, list[list[Cell]]] = {}
    for record in sorted(records, key=lambda record: (record.dataset, summary.systems.index(record.system))):
        groups.setdefault(heading(record), []).append([cell(record) for cell in columns.values()])
    reasons = [cell.hint for rows in groups.values() for row in rows for cell in row if cell.text == "n/a"]
    return Table(list(columns), groups, list(dict.fromkeys(filter(None, reasons))))


def figure_cell(name: str, style: Callable[[float | None], str] = number) -> Callable[[Result], Cell]:
    """A column of the result's figure of this name: with its interval, or else in this style or why it is missing."""

    def cell(result: Result) -> Cell:
        if name in result.intervals:
            return estimate_cell(result.estimate(name), ".3f")
        return Cell(style(getattr(result, name)), hint=result.reasons.get(name, ""))

    return cell


def estimate_cell(estimate: Estimate | None, style: str, reason: str = "", tone: str = "") -> Cell:
    """The value with its interval below it, or n/a with the reason as its hint."""
    if estimate is None:
        return Cell("n/a", hint=reason)
    return Cell(f"{estimate.value:{style}}", interval(estimate, style), tone)


def gain_cell(estimate: Estimate | None, circular: bool, reason: str, *, lower_is_better: bool = False) -> Cell:
    """A signed difference, coloured if it is more than chance."""
    return estimate_cell(estimate, "+z.3f", reason, tone_of(estimate, circular, lower_is_better=lower_is_better))


def tone_of(gain: Estimate | None, circular: bool, *, lower_is_better: bool = False) -> str:
    """`good` or `bad` where the interval leaves out 0. A circular score gets no colour."""
    if circular or gain is None or not (gain.is_above_zero or gain.is_below_zero):
        return ""
    return "good" if gain.is_below_zero == lower_is_better else "bad"
