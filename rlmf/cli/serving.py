"""The commands that put a trained model to use."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from rlmf.support.errors import UserError
from rlmf.support.terminal import printable, printable_json

if TYPE_CHECKING:
    from rlmf.serving.assistant import Assistant

logger = logging.getLogger(__name__)

app = typer.Typer()

Run = Annotated[str, typer.Argument(help="A run folder, or an exported model.")]
BaseUrl = Annotated[str | None, typer.Option(help="A server that holds the exported model, in place of loading it.")]
Model = Annotated[str | None, typer.Option(help="The model's name on that server, if it has several.")]
ServerKey = Annotated[str | None, typer.Option(help="The variable with that server's key.")]
HedgeMapFile = Annotated[Path | None, typer.Option(help="A hedge map of your own.")]
HedgeBelow = Annotated[
    float | None, typer.Option(min=0, max=1, help="Hedge only sentences less sure than this. 0.9 by default.")
]
Language = Annotated[
    str | None,
    typer.Option(help="The answers' language, such as de. If it is not the map's, doubt is shown as a number."),
]
Threshold = Annotated[float | None, typer.Option(min=0, max=1, help="For handing over. By default, the report's.")]


@app.command()
def ask(
    run: Run,
    question: Annotated[str, typer.Argument(help="What to ask.")],
    numbers: Annotated[bool, typer.Option("--numbers", help="Also print each sentence's confidence.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    system: Annotated[str | None, typer.Option(help="A system prompt.")] = None,
    seed: Annotated[int | None, typer.Option(help="Makes the answer repeatable.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="By default, what the model was measured with.")] = None,
    hedge_map: HedgeMapFile = None,
    hedge_below: HedgeBelow = None,
    language: Language = None,
    threshold: Threshold = None,
    base_url: BaseUrl = None,
    model: Model = None,
    base_key_env: ServerKey = None,
) -> None:
    """Ask a trained model, and get its answer with the confidence in words."""
    from rlmf.core.records import Question

    if not question.strip():
        raise UserError('The question is empty. Write it in quotes: rlmf ask RUN "What is the capital of Peru?"')
    asked = Question(question=question, messages=[{"role": "system", "content": system}] if system else None)
    assistant = _assistant(run, base_url, model, base_key_env, hedge_map, threshold, hedge_below, language)
    *_, reply = assistant.replies(asked, max_tokens, seed)
    if as_json:
        whole = {"hedged": reply.text, "text": reply.draft.text, "truncated": reply.draft.finish == "length"}
        print(printable_json(json.dumps(whole | reply.details(), ensure_ascii=False)))
        return
    print(printable(reply.text))
    for sentence in reply.sentences if numbers else []:
        print("   ?" if sentence.confidence is None else f"{sentence.confidence:.2f}", printable(sentence.original))
    if reply.below_threshold:
        logger.warning("This is below the threshold of %s for handing over to a person.", reply.threshold)
    if reply.draft.finish == "length":
        logger.warning("The answer was cut off. Raise --max-tokens.")
    if reply.draft.finish == "filter":
        logger.warning("The server's content filter ended the answer.")


@app.command()
def serve(
    run: Run,
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 takes any that is free.")] = 8080,
    api_key_env: Annotated[str | None, typer.Option(help="The variable with the key that callers must send.")] = None,
    no_api_key: Annotated[bool, typer.Option("--no-api-key", help="Listen beyond loopback with no key.")] = False,
    hand_over: Annotated[bool, typer.Option("--hand-over", help="Hold back answers below the threshold.")] = False,
    threshold: Threshold = None,
    hedge_map: HedgeMapFile = None,
    hedge_below: HedgeBelow = None,
    language: Language = None,
    base_url: BaseUrl = None,
    model: Model = None,
    base_key_env: ServerKey = None,
    max_callers: Annotated[int, typer.Option(min=1, help="The most that are answered or wait.")] = 64,
    max_bytes: Annotated[int, typer.Option(min=1, help="The largest request.")] = 200_000,
    max_tokens: Annotated[int, typer.Option(min=1, help="The most that a caller may ask for.")] = 2048,
) -> None:
    """Serve a trained model's hedged answers through OpenAI's chat API."""
    from rlmf.serving.app import Limits, create_app
    from rlmf.serving.listening import listen, require_loopback, server_for
    from rlmf.transport.endpoint import Endpoint

    key = Endpoint(api_key_env=api_key_env).api_key()
    if not (key or no_api_key):
        require_loopback(host)
    with listen(host, port) as listener:
        assistant = _assistant(run, base_url, model, base_key_env, hedge_map, threshold, hedge_below, language)
        server = server_for(create_app(assistant, Limits(max_bytes, max_tokens, max_callers), key, hand_over=hand_over))
        logger.info(
            "The threshold for handing over is %s.", "not set" if assistant.threshold is None else assistant.threshold
        )
        print(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/v1", flush=True)
        server.run([listener])


@app.command()
def export(
    run: Annotated[str, typer.Argument(help="A run folder, or a model in one.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write.")],
    dtype: Annotated[
        Literal["float32", "float16", "bfloat16"], typer.Option(help="A 16-bit one loses some of what RL changed.")
    ] = "float32",
) -> None:
    """Write merged weights that plain transformers or vLLM can load, with a model card."""
    _quiet_libraries()
    from rlmf.serving import export as exporting

    exporting.export(run, out, dtype)
    print(printable(str(out)))


def _assistant(
    run: str,
    url: str | None,
    model: str | None,
    key_env: str | None,
    hedge_map: Path | None,
    threshold: float | None,
    hedge_below: float | None,
    language: str | None,
) -> "Assistant":
    _quiet_libraries()
    from rlmf.pipeline.config import load_section
    from rlmf.serving.assistant import Assistant

    if (model or key_env) and not url:
        raise UserError("--model and --base-key-env are for a server. Name it with --base-url, or leave them out.")
    # A caller is waiting, so an outage is not sat out.
    flags = {"urls": url, "model": model, "api_key_env": key_env, "outage_seconds": 20}
    endpoint = load_section("endpoint", flags, []) if url else None
    return Assistant(run, endpoint, hedge_map, threshold, hedge_below=hedge_below, language=language)


def _quiet_libraries() -> None:
    import os

    from rlmf.support.environment import prepare_environment

    prepare_environment()
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
