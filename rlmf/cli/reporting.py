"""The `report` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer


def report(
    paths: Annotated[list[Path], typer.Argument(help="Answers files or run folders.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write in.")],
    split: Annotated[Literal["test", "validation"], typer.Option(help="Which of a run's answers to report.")] = "test",
) -> None:
    """Write summary.json and report.html from answers."""
    from rlmf.cli.printing import print_results
    from rlmf.report.write import write_report

    if split == "validation":
        paths = [
            file for path in paths for file in (path.glob("eval/*/validation/*.jsonl") if path.is_dir() else [path])
        ]
    print_results(write_report(paths, out))
    print(f"Report: {out / 'report.html'}")
