"""The commands that take a config."""

import inspect
import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rlmf.cli.options import (
    KEY_ENV,
    PASSAGE_TEMPLATE,
    SOURCES,
    SYSTEM_PROMPT,
    Assignments,
    JudgeModel,
    JudgePrice,
    JudgeUrl,
    MaxRequests,
    Price,
)
from rlmf.support.terminal import printable

if TYPE_CHECKING:
    from rlmf.metrics.findings import Findings
    from rlmf.report.page import Page

logger = logging.getLogger(__name__)

app = typer.Typer()

_COMMANDS = {
    "run": "Run every stage in order. Run it again to resume.",
    "select": "Data selection alone: choose the questions that RL trains on.",
    "sft": "Pre-SFT alone: teach the format from the model's own samples.",
    "train": "RL alone, from the run's pre-SFT model.",
    "evaluate": "Evaluate a run's models, or any --model on any --data, and write the report.",
    "esma": "Train a model by evolution strategies to say whether it knows an answer.",
}
_EVALUATING = ("name", "base_url", "api_key_env", "max_requests", "price", "judge_price", "checkpoints", "keep_samples")
_ONLY_FOR = dict.fromkeys(_EVALUATING, ("run", "evaluate")) | {"watch": ("evaluate",)}
"""The options that some commands lack."""


def _print(results: Sequence["Findings | Page"], folder: Path) -> None:
    from rlmf.cli.printing import print_findings
    from rlmf.metrics.findings import Findings
    from rlmf.report.terminal import print_results

    for result in results:
        if isinstance(result, Findings):
            print_findings(result)
        else:
            print_results(result)
            print(printable(f"Report: {folder / 'report.html'}"))


def _command(command: str) -> Callable[..., None]:
    def run_stages(
        config: Annotated[
            str | None, typer.Argument(help="A YAML file, a bundled one's name, or a run folder.", show_default="demo")
        ] = None,
        model: Annotated[str | None, typer.Option(help="A Hub id, a model's folder, or a hosted model's name.")] = None,
        data: Annotated[list[str] | None, typer.Option(help=SOURCES)] = None,
        judge: JudgeUrl = None,
        judge_model: JudgeModel = None,
        system_prompt: Annotated[str | None, typer.Option(help=SYSTEM_PROMPT)] = None,
        passage_template: Annotated[str | None, typer.Option(help=PASSAGE_TEMPLATE)] = None,
        name: Annotated[str | None, typer.Option(help="What a report calls this model or run.")] = None,
        base_url: Annotated[str | None, typer.Option(help="The OpenAI-compatible server that hosts --model.")] = None,
        api_key_env: Annotated[str | None, typer.Option(help=KEY_ENV)] = None,
        max_requests: MaxRequests = None,
        price: Price = None,
        judge_price: JudgePrice = None,
        checkpoints: Annotated[
            bool, typer.Option("--checkpoints", help="Take the checkpoint that is best on validation.")
        ] = False,
        watch: Annotated[
            bool, typer.Option("--watch", help="Evaluate each checkpoint as it comes, until training ends.")
        ] = False,
        processes: Annotated[int | None, typer.Option(help="How many processes train, without torchrun.")] = None,
        out: Annotated[
            str | None, typer.Option("--out", "-o", help="The run folder. By default, one under runs/.")
        ] = None,
        assignments: Assignments = None,
        dry_run: Annotated[
            bool, typer.Option("--dry-run", help="Check, print the settings and costs, and stop.")
        ] = False,
        overwrite: Annotated[
            bool, typer.Option("--overwrite", help="Redo the stages whose settings changed. Ask a hosted model anew.")
        ] = False,
        keep_samples: Annotated[
            bool,
            typer.Option(
                "--keep-samples", help="With --overwrite, keep a hosted model's samples, and pay only for new ones."
            ),
        ] = False,
    ) -> None:
        from rlmf.pipeline.account import Account, add_to_run
        from rlmf.pipeline.command_line import config_for, text_or_file
        from rlmf.pipeline.ranks import launched_ranks
        from rlmf.pipeline.runner import execute, prepare
        from rlmf.pipeline.watching import evaluate_checkpoints, is_training

        ranks = launched_ranks()
        if ranks and ranks.rank:
            return ranks.follow()
        flags = {
            "model": model,
            "data.source": data or None,
            "system_prompt": text_or_file(system_prompt, "--system-prompt"),
            "passage_template": text_or_file(passage_template, "--passage-template"),
            "evaluate.system": name,
            "judge.urls": judge,
            "judge.model": judge_model,
            "endpoint.urls": base_url,
            "endpoint.api_key_env": api_key_env,
            "endpoint.price": price,
            "judge.price": judge_price,
            "max_requests": max_requests,
            "evaluate.checkpoints": checkpoints or watch or None,
            "processes": processes,
            "out": out,
        }
        settings = config_for(command, config, flags, assignments or [], watching=watch)
        sweeps = command == "evaluate" and settings.evaluate and settings.evaluate.checkpoints and not dry_run
        if sweeps and (watch or is_training(settings)):
            with Account(settings).open(partial(add_to_run, settings.folder)):
                count = evaluate_checkpoints(settings, until_the_end=watch)
            if count:
                logger.info("Their answers are in the run folder. `rlmf report` plots the score of each.")
            else:
                logger.info("Training has saved no checkpoint yet. Pass --watch to wait for them.")
        else:
            prepared = partial(
                prepare, settings, command, overwrite=overwrite, keep_samples=keep_samples, dry_run=dry_run, ranks=ranks
            )
            if dry_run:
                from rlmf.cli.dry_run import show_dry_run

                show_dry_run(settings, command, ranks.size if ranks else settings.processes, prepared)
            else:
                _print(execute(prepared()), settings.folder.path)
        return ranks.dismiss() if ranks else None

    signature = inspect.signature(run_stages)
    own = [each for name, each in signature.parameters.items() if command in _ONLY_FOR.get(name, [command])]
    run_stages.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
    return run_stages


for _name, _help in _COMMANDS.items():
    app.command(_name, help=_help)(_command(_name))
