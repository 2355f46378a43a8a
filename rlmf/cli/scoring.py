"""The `score` command."""

import logging
from typing import Annotated

import typer

from rlmf.cli.options import (
    ERROR_RATE,
    KEY_ENV,
    PASSAGE_TEMPLATE,
    SIGNAL,
    SYSTEM_PROMPT,
    Assignments,
    JudgeModel,
    JudgePrice,
    JudgeUrl,
    MaxRequests,
    MaxSamples,
    Price,
    Replace,
)
from rlmf.support.errors import UserError
from rlmf.support.terminal import printable

logger = logging.getLogger(__name__)

_FILE = (
    "Logs, as any table that `rlmf data show` reads with a response column, or an answers file. "
    "Of a chat it takes the last reply, or with --set data.turns=every each one."
)
_OUT = (
    "The folder for the answers, the report and the review sheet. A .csv or .jsonl file gets the scores alone. "
    "When scoring an answers file, this names a file, unless it is a folder already or ends in /."
)
_SAMPLES = (
    "How many samples each response should have. Without it, those that have none get 10. "
    "They are kept in the folder's .samples/. Delete that to draw them anew."
)
_COLUMNS, _MODEL = "Columns, where the guess is wrong", "The model that draws the missing samples"


def score(
    file: Annotated[str, typer.Argument(help=_FILE)],
    out: Annotated[str | None, typer.Option("--out", "-o", help=_OUT, show_default="runs/score-FILE")] = None,
    run: Annotated[str | None, typer.Option(help="A run or an export, for its read-out and threshold.")] = None,
    name: Annotated[str | None, typer.Option(help="What the report calls the system.")] = None,
    error_rate: Annotated[float | None, typer.Option(help=ERROR_RATE)] = None,
    signal: Annotated[str | None, typer.Option(help=SIGNAL)] = None,
    judge: JudgeUrl = None,
    judge_model: JudgeModel = None,
    max_samples: MaxSamples = None,
    regrade: Annotated[
        bool, typer.Option("--regrade", help="Grade by the gold answers, even where there is a label.")
    ] = False,
    question_column: Annotated[str | None, typer.Option(help="What was asked.", rich_help_panel=_COLUMNS)] = None,
    response_column: Annotated[str | None, typer.Option(help="The reply to score.", rich_help_panel=_COLUMNS)] = None,
    passages_column: Annotated[
        list[str] | None,
        typer.Option(help="What the reply was written from. Several may be given.", rich_help_panel=_COLUMNS),
    ] = None,
    label_column: Annotated[
        str | None, typer.Option(help="Whether the reply was right, or '' for none.", rich_help_panel=_COLUMNS)
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A Hub id, a folder, a run, or a hosted model's name.", rich_help_panel=_MODEL)
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(help="Where --model is hosted, or else the model of --run.", rich_help_panel=_MODEL)
    ] = None,
    api_key_env: Annotated[str | None, typer.Option(help=KEY_ENV, rich_help_panel=_MODEL)] = None,
    system_prompt: Annotated[str | None, typer.Option(help=SYSTEM_PROMPT, rich_help_panel=_MODEL)] = None,
    passage_template: Annotated[str | None, typer.Option(help=PASSAGE_TEMPLATE, rich_help_panel=_MODEL)] = None,
    samples: Annotated[int | None, typer.Option(min=1, max=1000, help=_SAMPLES, rich_help_panel=_MODEL)] = None,
    max_requests: MaxRequests = None,
    price: Price = None,
    judge_price: JudgePrice = None,
    overwrite: Replace = False,
    assignments: Assignments = None,
) -> None:
    """Score responses that you already have, against their passages, samples and gold, and report on them."""
    from rlmf.pipeline.command_line import text_or_file
    from rlmf.pipeline.logs import Scoring, score_logs, settings_for

    of_the_model = {"--system-prompt": system_prompt, "--passage-template": passage_template, "--samples": samples}
    of_the_model |= {
        "--max-requests": None if judge else max_requests,
        "--price": price,
        "--api-key-env": None if run else api_key_env,
    }
    draws = bool(model or (base_url and not run))
    if not draws and (idle := next((flag for flag, value in of_the_model.items() if value is not None), None)):
        raise UserError(f"{idle} is for the model that draws samples. Name it with --model, which also takes a run.")
    flags = {
        "judge.urls": judge,
        "judge.model": judge_model,
        "judge.price": judge_price,
        "max_requests": max_requests,
        "data.question_column": question_column,
        "data.response_column": response_column,
        "data.context_column": passages_column or None,
        "data.label_column": label_column,
    }
    for_drawing = {
        "model": model,
        "endpoint.urls": base_url,
        "endpoint.api_key_env": api_key_env,
        "system_prompt": text_or_file(system_prompt, "--system-prompt"),
        "passage_template": text_or_file(passage_template, "--passage-template"),
        "endpoint.price": price,
    }
    scoring = Scoring(
        settings_for(flags | (for_drawing if draws else {}), assignments or []),
        draws=draws,
        samples=samples,
        run=run,
        run_server=(None, None) if draws else (base_url, api_key_env),
        name=name,
        max_samples=max_samples,
        regrade=regrade,
        error_rate=error_rate,
        signal=signal,
        overwrite=overwrite,
    )
    scored = score_logs(file, out, scoring)
    if scored.page:
        from rlmf.analysis.typed_labels import SHEET
        from rlmf.report.terminal import print_results

        folder = scored.path.parent
        print_results(scored.page)
        print(printable(f"Answers: {scored.path}\nReport: {folder / 'report.html'}"))
        print(printable(f"Review sheet: {folder / SHEET}. Type right or wrong under `label`, and run this again."))
    for warning in scored.warnings:
        logger.warning("%s", warning)
