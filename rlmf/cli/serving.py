"""The commands that put a finished run to use."""

import json
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from rlmf.cli.options import KEY_ENV, JudgeModel
from rlmf.support.errors import UserError
from rlmf.support.terminal import printable, printable_json

if TYPE_CHECKING:
    from rlmf.scorer import Scorer

logger = logging.getLogger(__name__)

app = typer.Typer()

Run = Annotated[str, typer.Argument(help="A run folder, or an export.")]
SystemName = Annotated[str | None, typer.Option(help="Which of the run's systems. By default, the one that it ships.")]
ReadoutChoice = Annotated[
    str | None,
    typer.Option(help="The read-out, if not the run's: sampled, expected, tokens, fitted or module:function."),
]
BaseUrl = Annotated[str | None, typer.Option(help="A server that holds the model, in place of the run's own.")]
Model = Annotated[str | None, typer.Option(help="The model's name on that server, if it has several.")]
ServerKey = Annotated[str | None, typer.Option(help=KEY_ENV)]
HedgeMapFile = Annotated[Path | None, typer.Option(help="A hedge map of your own, from `rlmf hedges build`.")]
HedgeBelow = Annotated[
    float | None, typer.Option(min=0, max=1, help="Hedge only sentences less sure than this. 0.9 by default.")
]
Language = Annotated[
    str | None,
    typer.Option(help="The answers' language, such as de. If it is not the map's, doubt is shown as a number."),
]
JudgeUrl = Annotated[str | None, typer.Option(help="A judge's URL, for passages. By default, the run's judge.")]
JudgeKey = Annotated[str | None, typer.Option(help="The environment variable that holds the API key for --judge.")]
NoJudge = Annotated[bool, typer.Option("--no-judge", help="Do not check answers against their passages.")]
Threshold = Annotated[
    float | None,
    typer.Option(min=0, max=1, help="Below this, an answer is for a person to take over. By default, the report's."),
]


@app.command()
def ask(
    context: typer.Context,
    run: Run,
    question: Annotated[str, typer.Argument(help="What to ask.")],
    numbers: Annotated[bool, typer.Option("--numbers", help="Also print each sentence's confidence.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    passage: Annotated[list[str] | None, typer.Option(help="A text to answer from. Several may be given.")] = None,
    history: Annotated[
        str | None, typer.Option(help="The chat so far: a JSON list of messages, or a file that holds one.")
    ] = None,
    system_prompt: Annotated[
        str | None, typer.Option(help="A system prompt. It follows the run's own, if that has one.")
    ] = None,
    system: SystemName = None,
    readout: ReadoutChoice = None,
    seed: Annotated[int | None, typer.Option(help="Makes the answer repeatable.")] = None,
    max_tokens: Annotated[
        int | None,
        typer.Option(min=1, help="The answer's token limit. By default, four times the run's sampling.max_tokens."),
    ] = None,
    hedge_map: HedgeMapFile = None,
    hedge_below: HedgeBelow = None,
    language: Language = None,
    threshold: Threshold = None,
    base_url: BaseUrl = None,
    model: Model = None,
    base_key_env: ServerKey = None,
    judge: JudgeUrl = None,
    judge_model: JudgeModel = None,
    judge_key_env: JudgeKey = None,
    no_judge: NoJudge = False,
) -> None:
    """Ask a finished run's model, and get its answer with the confidence in words."""
    from rlmf.data.history import read_history
    from rlmf.serving.protocol import confidences_of

    if not question.strip():
        raise UserError('The question is empty. Write it in quotes: rlmf ask RUN "What is the capital of Peru?"')
    messages = [{"role": "system", "content": system_prompt}] if system_prompt else []
    messages += [] if history is None else read_history(history, question)
    scorer = _scorer(context)
    reply = scorer.ask(question, passage or None, messages or None, seed=seed, max_tokens=max_tokens)
    if as_json:
        whole = {"hedged": reply.hedged, "text": reply.text, "truncated": reply.truncated}
        print(printable_json(json.dumps(whole | confidences_of(reply, scorer), ensure_ascii=False)))
        return
    print(printable(reply.hedged))
    for sentence in reply.sentences if numbers else []:
        confidence = "   ?" if sentence.confidence is None else f"{sentence.confidence:.2f}"
        grounded = "" if sentence.grounded is None else f" (grounded {sentence.grounded:.2f})"
        print(confidence, printable(sentence.text) + grounded)
    if numbers and reply.p_correct is not None:
        print(f"The chance that it is right is {reply.p_correct:.2f}.")
    if reply.below_threshold:
        logger.warning("This is below the threshold for handing over to a person, %s.", _threshold(scorer))
    if reply.truncated:
        logger.warning("The answer was cut off. Raise --max-tokens.")
    if reply.finish == "filter":
        logger.warning("The server's content filter ended the answer.")


@app.command()
def serve(
    context: typer.Context,
    run: Run,
    host: Annotated[str, typer.Option(help="The address to listen on. Beyond loopback, it needs a key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="The port to listen on. 0 takes any that is free.")] = 8080,
    api_key_env: Annotated[
        str | None, typer.Option(help="The environment variable with the key that callers must send.")
    ] = None,
    no_api_key: Annotated[bool, typer.Option("--no-api-key", help="Listen beyond loopback with no key.")] = False,
    hand_over: Annotated[
        bool, typer.Option("--hand-over", help="Reply with a fixed sentence in place of an answer below the threshold.")
    ] = False,
    threshold: Threshold = None,
    system: SystemName = None,
    readout: ReadoutChoice = None,
    hedge_map: HedgeMapFile = None,
    hedge_below: HedgeBelow = None,
    language: Language = None,
    base_url: BaseUrl = None,
    model: Model = None,
    base_key_env: ServerKey = None,
    judge: JudgeUrl = None,
    judge_model: JudgeModel = None,
    judge_key_env: JudgeKey = None,
    no_judge: NoJudge = False,
    max_callers: Annotated[
        int, typer.Option(min=1, help="The most callers that are answered or wait. The next gets a 429.")
    ] = 64,
    max_bytes: Annotated[int, typer.Option(min=1, help="The largest request. A larger one gets a 413.")] = 200_000,
    max_tokens: Annotated[
        int, typer.Option(min=1, help="The most tokens that a caller may ask for. A larger limit is lowered.")
    ] = 2048,
) -> None:
    """Serve a run's hedged answers through OpenAI's chat API."""
    from rlmf.serving.app import Limits, create_app, listen, require_loopback, server_for
    from rlmf.transport.endpoint import Endpoint

    key = Endpoint(api_key_env=api_key_env).api_key()
    if not (key or no_api_key):
        require_loopback(host)
    with listen(host, port) as listener:
        scorer = _scorer(context)
        server = server_for(create_app(scorer, Limits(max_bytes, max_tokens, max_callers), key, hand_over=hand_over))
        logger.info(
            "Serving %s with the %s read-out. The threshold for handing over is %s.",
            *(scorer.system or scorer.name, scorer.readout, _threshold(scorer)),
        )
        print(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/v1", flush=True)
        server.run([listener])


@app.command()
def export(
    run: Annotated[str, typer.Argument(help="A run folder, or a model in one.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write.")],
    dtype: Annotated[
        Literal["float32", "float16", "bfloat16"],
        typer.Option(help="The weights' precision. 16 bits halve the size, and lose some of what RL changed."),
    ] = "float32",
    system: SystemName = None,
    readout: ReadoutChoice = None,
) -> None:
    """Write the system that a run ships: merged weights, its prompt, fits and threshold, and a model card."""
    _quiet_libraries()
    from rlmf.serving import export as exporting

    exporting.export(run, out, dtype, system, readout)
    print(printable(str(out)))


def _scorer(context: typer.Context) -> "Scorer":
    _quiet_libraries()
    from rlmf.scorer import Scorer

    same = ("system", "readout", "threshold", "base_url", "model", "hedge_map", "hedge_below", "language")
    given = context.params
    if given["no_judge"] and given["judge"]:
        raise UserError("Pass --judge or --no-judge, and not both.")
    options = {name: given[name] for name in (*same, "judge_model", "judge_key_env")}
    judge: str | Literal[False] | None = False if given["no_judge"] else given["judge"]
    return context.with_resource(Scorer(given["run"], api_key_env=given["base_key_env"], judge=judge, **options))


def _threshold(scorer: "Scorer") -> str:
    return "not set" if scorer.threshold is None else f"a {scorer.threshold_on} of {scorer.threshold:g}"


def _quiet_libraries() -> None:
    from rlmf.support.environment import prepare_environment

    prepare_environment()
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
