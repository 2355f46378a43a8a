"""The `report` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from rlmf.cli.options import Replace
from rlmf.support.terminal import printable

_BASELINE = "The system, or the path, to compare the others with. Among your own systems, the first by default."
_ERROR_RATE = (
    "The share of wrong answers that you accept among those not handed over to a person, such as 0.1. "
    "It stands for this folder until you name another."
)


def report(
    paths: Annotated[list[Path], typer.Argument(help="Answers files or run folders.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write in.")],
    split: Annotated[Literal["test", "validation"], typer.Option(help="Which of a run's answers to report.")] = "test",
    error_rate: Annotated[float | None, typer.Option(help=_ERROR_RATE)] = None,
    baseline: Annotated[str | None, typer.Option(help=_BASELINE)] = None,
    overwrite: Replace = False,
) -> None:
    """Write report.html, summary.json, summary.csv and the plots from answers."""
    from rlmf.report.terminal import print_results
    from rlmf.report.write import write_report

    print_results(write_report(paths, out, split, error_rate, baseline=baseline, overwrite=overwrite))
    print(printable(f"Report: {out / 'report.html'}"))
