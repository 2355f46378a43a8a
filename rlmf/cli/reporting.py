"""The `report` command."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from rlmf.cli.options import ERROR_RATE, SIGNAL, Replace
from rlmf.support.errors import UserError
from rlmf.support.terminal import printable

_BASELINE = "The system, or the path, to compare the others with. Among your own systems, the first by default."
_PATHS = "Answers files or run folders. NAME=PATH names a system, and of a run takes the one that it would ship."
_FAIL_IF_WORSE = "Exit with 3 if a system is worse than its baseline by more than chance."
_MARGIN = "With --fail-if-worse: the fall that you accept in each figure, such as 0.02."
_WORSE = 3


def report(
    paths: Annotated[list[str], typer.Argument(help=_PATHS, metavar="[NAME=]PATH...")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write in.")],
    split: Annotated[Literal["test", "validation"], typer.Option(help="Which of a run's answers to report.")] = "test",
    error_rate: Annotated[float | None, typer.Option(help=ERROR_RATE)] = None,
    baseline: Annotated[str | None, typer.Option(help=_BASELINE)] = None,
    signal: Annotated[str | None, typer.Option(help=SIGNAL)] = None,
    fail_if_worse: Annotated[bool, typer.Option("--fail-if-worse", help=_FAIL_IF_WORSE)] = False,
    margin: Annotated[float | None, typer.Option(help=_MARGIN)] = None,
    overwrite: Replace = False,
) -> None:
    """Say what to ship, and write report.html, summary.json, summary.csv, review.csv and the plots."""
    from rlmf.analysis.answer_files import GivenPath
    from rlmf.analysis.gate import falls_in
    from rlmf.report.terminal import print_results
    from rlmf.report.wording import no_fall
    from rlmf.report.write import write_report

    if margin is not None and not (fail_if_worse and 0 <= margin < 1):
        raise UserError("--margin goes with --fail-if-worse, and lies from 0 to 1. For two points, write 0.02.")
    if fail_if_worse and (number := next((each for each in paths if re.fullmatch(r"\d*\.\d+", each)), None)):
        raise UserError(f"For a margin, write --fail-if-worse --margin {number}. For a path, write ./{number}.")
    given = list(map(GivenPath.parse, paths))
    page = write_report(given, out, split, error_rate, baseline=baseline, signal=signal, overwrite=overwrite)
    print_results(page)
    print(printable(f"Report: {out / 'report.html'}"))
    if fail_if_worse:
        falls = falls_in(page.summary, margin or 0)
        print(printable("\n".join(falls) or no_fall(page.summary)))
        if falls:
            raise typer.Exit(_WORSE)
