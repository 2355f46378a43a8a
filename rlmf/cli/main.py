"""The `rlmf` command."""

import io
import logging
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from rlmf.cli import hedging, probing
from rlmf.cli.judging import judge_app, score
from rlmf.cli.options import Assignments, JudgeModel, JudgeUrl
from rlmf.cli.reporting import report
from rlmf.core.errors import RLMFError, UserError

app = typer.Typer(
    help="Teach a language model to say how sure it is.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
data_app = typer.Typer(help="Look at questions.", no_args_is_help=True)
app.add_typer(data_app, name="data")
app.add_typer(judge_app, name="judge")
app.add_typer(hedging.app)
app.add_typer(probing.app, name="probe")


_SOURCES = "A file of questions, a Hub id, or a benchmark as NAME or NAME:PATH. Several may be given."


def _stage_command(command: str) -> Callable[..., None]:
    def run_stages(
        config: Annotated[str, typer.Argument(help="A YAML file, or the name of a bundled one.")] = "demo",
        model: Annotated[str | None, typer.Option(help="A Hub id or a model's folder.")] = None,
        data: Annotated[list[str] | None, typer.Option(help=_SOURCES)] = None,
        judge: JudgeUrl = None,
        judge_model: JudgeModel = None,
        out: Annotated[str | None, typer.Option("--out", "-o", help="The run folder.")] = None,
        assignments: Assignments = None,
        dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and print the settings, and stop.")] = False,
        overwrite: Annotated[bool, typer.Option("--overwrite", help="Redo the stages whose settings changed.")] = False,
    ) -> None:
        from rlmf.pipeline.config import load_config
        from rlmf.pipeline.run import execute, prepare

        flags = {
            "model": model,
            "data.source": data or None,
            "judge.urls": judge,
            "judge.model": judge_model,
            "out": out,
        }
        run = prepare(load_config(config, flags, assignments or []), command, overwrite=overwrite)
        if dry_run:
            print(f"{run.config.as_yaml()}# Stages to run: {', '.join(stage.name for stage in run.pending) or 'none'}")
            return
        execute(run)
        if run.config.evaluate and run.answer_files:
            report([run.folder.path], run.folder.path, split=run.config.evaluate.split)

    return run_stages


for _name, _help in {
    "run": "Run every stage in order. Run it again to resume.",
    "sft": "Pre-SFT alone: teach the format from the model's own samples.",
    "train": "RL alone, from the run's pre-SFT model.",
    "evaluate": "Evaluate the run's models, and write its report.",
}.items():
    app.command(_name, help=_help)(_stage_command(_name))
app.command()(score)
app.command()(report)


@data_app.command("show")
def show_data(
    source: Annotated[list[str], typer.Argument(help=_SOURCES)],
    as_json: Annotated[bool, typer.Option("--json", help="Print every question as a JSON line.")] = False,
    assignments: Assignments = None,
) -> None:
    """Show how a file was read."""
    from rlmf.cli.printing import print_questions
    from rlmf.data.questions import read_sources
    from rlmf.pipeline.config import load_section

    for reading, questions in read_sources(load_section("data", {"source": source}, assignments or [])):
        print_questions(reading, questions, as_json=as_json)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # What is piped is JSON or a log, and must not depend on the locale.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    logger = logging.getLogger("rlmf")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        app(prog_name="rlmf")
    except (RLMFError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
