"""The `rlmf` command."""

import io
import logging
import sys
from typing import Annotated

import typer

from rlmf.cli import hedging, probing, serving, stages
from rlmf.cli.judging import judge_app
from rlmf.cli.options import SOURCES, Assignments
from rlmf.cli.reporting import report
from rlmf.cli.scoring import score
from rlmf.support.environment import spare_the_collector
from rlmf.support.errors import RLMFError, UserError
from rlmf.support.progress import log_to_stderr
from rlmf.support.terminal import printable

app = typer.Typer(
    help="Teach a language model to say how sure it is.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
data_app = typer.Typer(help="Look at questions.", no_args_is_help=True)
app.add_typer(stages.app)
app.add_typer(serving.app)
app.add_typer(data_app, name="data")
app.add_typer(judge_app, name="judge")
app.add_typer(hedging.app)
app.add_typer(probing.app, name="probe")

app.command()(score)
app.command()(report)


@data_app.command("show")
def show_data(
    source: Annotated[list[str], typer.Argument(help=SOURCES)],
    as_json: Annotated[bool, typer.Option("--json", help="Print every question as a JSON line.")] = False,
    assignments: Assignments = None,
) -> None:
    """Show how questions were read, and how they are split."""
    from rlmf.cli.printing import print_questions, print_splits
    from rlmf.data.questions import read_sources
    from rlmf.data.splits import split_questions
    from rlmf.pipeline.config import load_section

    settings = load_section("data", {"source": source}, assignments or [])
    sources = read_sources(settings, announce=as_json)
    for reading, questions in sources:
        print_questions(reading, questions, as_json=as_json)
    if not as_json:
        seed = settings.seed or 0
        print_splits(split_questions([each for _, questions in sources for each in questions], settings, seed), seed)


def main() -> None:
    """Run the command line. A mistake of the user's exits with 2, and any other expected failure with 1."""
    spare_the_collector()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # What is piped is JSON or a log, and must not depend on the locale.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    log_to_stderr(logging.INFO)
    try:
        app(prog_name="rlmf")
    except (RLMFError, OSError) as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
