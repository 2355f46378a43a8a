"""The `rlmf` command."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from rlmf.core.errors import RLMFError, UserError

app = typer.Typer(
    help="Teach a language model to say how sure it is.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
data_app = typer.Typer(help="Look at questions.", no_args_is_help=True)
judge_app = typer.Typer(help="Run a judge.", no_args_is_help=True)
app.add_typer(data_app, name="data")
app.add_typer(judge_app, name="judge")

Assignments = Annotated[list[str] | None, typer.Option("--set", metavar="KEY.PATH=VALUE", help="Change any setting.")]


def _stage_command(command: str) -> Callable[..., None]:
    def run_stages(
        config: Annotated[str, typer.Argument(help="A YAML file, or the name of a bundled one.")] = "demo",
        model: Annotated[str | None, typer.Option(help="A Hub id or a model's folder.")] = None,
        data: Annotated[str | None, typer.Option(help="A CSV or JSON Lines file of questions.")] = None,
        judge: Annotated[str | None, typer.Option(help="A judge's URL. Without one, a judge starts here.")] = None,
        judge_model: Annotated[str | None, typer.Option(help="The judge's model.")] = None,
        out: Annotated[str | None, typer.Option("--out", "-o", help="The run folder.")] = None,
        assignments: Assignments = None,
        dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and print the settings, and stop.")] = False,
        overwrite: Annotated[bool, typer.Option("--overwrite", help="Redo the stages whose settings changed.")] = False,
    ) -> None:
        from rlmf.pipeline.config import load_config
        from rlmf.pipeline.run import execute, prepare

        flags = {"model": model, "data.source": data, "judge.urls": judge, "judge.model": judge_model, "out": out}
        run = prepare(load_config(config, flags, assignments or []), command, overwrite=overwrite)
        if dry_run:
            print(f"{run.config.as_yaml()}# Stages to run: {', '.join(stage.name for stage in run.pending) or 'none'}")
            return
        execute(run)
        if run.answer_files:
            report(run.answer_files, run.folder.path)

    return run_stages


for _name, _help in {
    "run": "Run every stage in order. Run it again to resume.",
    "sft": "Pre-SFT alone: teach the format from the model's own samples.",
    "train": "RL alone, from the run's pre-SFT model.",
    "evaluate": "Evaluate the run's models, and write its report.",
}.items():
    app.command(_name, help=_help)(_stage_command(_name))


@app.command()
def report(
    paths: Annotated[list[Path], typer.Argument(help="Answers files or run folders.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write in.")],
) -> None:
    """Write summary.json and report.html from answers."""
    from rlmf.cli.printing import print_results
    from rlmf.report.write import write_report

    print_results(write_report(paths, out))
    print(f"Report: {out / 'report.html'}")


@data_app.command("show")
def show_data(
    source: Annotated[str, typer.Argument(help="A CSV or JSON Lines file, or `facts`.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print every question as a JSON line.")] = False,
    assignments: Assignments = None,
) -> None:
    """Show how a file was read."""
    from rlmf.cli.printing import print_questions
    from rlmf.data.questions import read_questions
    from rlmf.pipeline.config import load_config

    questions = read_questions(load_config("demo", {"data.source": source}, assignments or []).data)
    print_questions(questions, as_json=as_json)


@judge_app.command("serve")
def serve_judge(
    model: Annotated[str | None, typer.Option(help="An NLI model, if not the default one.")] = None,
    host: str = "127.0.0.1",
    port: int = 8080,
) -> None:
    """Serve an NLI judge, for several runs to share."""
    from rlmf.judge.local import become_server

    become_server(model, host, port)


def main() -> None:
    logger = logging.getLogger("rlmf")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        app(prog_name="rlmf")
    except (RLMFError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
