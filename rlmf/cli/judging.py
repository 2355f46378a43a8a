"""The commands that start or measure a judge."""

import json
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from rlmf.cli.options import Assignments, JudgeModel, JudgeUrl, MaxSamples
from rlmf.support.terminal import printable_json

judge_app = typer.Typer(help="Start a judge, or measure one.", no_args_is_help=True)


@judge_app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []})
def serve(context: typer.Context) -> None:
    """Serve an NLI model, or a language model under vLLM."""
    from rlmf.judge.local import become_server

    become_server(context.args)


@judge_app.command()
def audit(
    rows: Annotated[list[Path], typer.Argument(help="Files of labelled rows, or answers files.")],
    judge: JudgeUrl = None,
    judge_model: JudgeModel = None,
    against: Annotated[str | None, typer.Option(help="A second judge's URL, to stand in for labels.")] = None,
    against_model: Annotated[str | None, typer.Option(help="The second judge's model.")] = None,
    against_key_env: Annotated[
        str | None, typer.Option(help="The environment variable with the second judge's key.")
    ] = None,
    gold: Annotated[str | None, typer.Option(help="Questions with gold answers, for rows that lack them.")] = None,
    half: Annotated[
        Literal["tune", "report"] | None, typer.Option(help="Use one half of the rows. The halves share no question.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="The most rows to take from each file, as a fair sample.")
    ] = None,
    max_samples: MaxSamples = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    assignments: Assignments = None,
) -> None:
    """Measure a judge against labels, or against another judge."""
    from rlmf.cli.printing import print_audit
    from rlmf.evaluation import audit as auditing
    from rlmf.evaluation.audit_rows import choose, gold_by_question, read_audit_rows
    from rlmf.judge.client import Judge
    from rlmf.judge.local import serving
    from rlmf.pipeline.config import load_section

    settings = load_section("judge", {"urls": judge, "model": judge_model}, assignments or [])
    other = {"urls": against, "model": against_model, "api_key_env": against_key_env}
    accepted = gold_by_question(gold) if gold else {}
    chosen = [row for path in rows for row in choose(read_audit_rows(path, accepted), half, limit)]
    with ExitStack() as stack:
        reference = None
        if against or against_model:
            shared = {"cache_megabytes": settings.cache_megabytes}
            reference = Judge(stack.enter_context(serving(load_section("judge", other | shared, []))))
        else:
            auditing.check_labelled(chosen)
        result = auditing.audit(Judge(stack.enter_context(serving(settings))), chosen, reference, max_samples)
    if as_json:
        print(printable_json(json.dumps(asdict(result), ensure_ascii=False)))
    else:
        print_audit(result)
