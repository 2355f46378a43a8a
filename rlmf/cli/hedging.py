"""The commands that put confidence into words."""

import json
import logging
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from rlmf.cli.options import KEY_ENV, Assignments, JudgeModel, JudgeUrl, Replace
from rlmf.support.errors import UserError
from rlmf.support.files import check_replaceable
from rlmf.support.terminal import printable, printable_json

if TYPE_CHECKING:
    from rlmf.hedges.map import HedgeMap
    from rlmf.models.model import Model

logger = logging.getLogger(__name__)

app = typer.Typer()
hedges_app = typer.Typer(help="The phrases for each confidence.", no_args_is_help=True)
app.add_typer(hedges_app, name="hedges")

_OUT = "The file to write. Without it, stdout. A model's replies are kept beside it, in .FILE.journal, for reuse."

BaseUrl = Annotated[str | None, typer.Option(help="The URL of the OpenAI-compatible server that has the model.")]
KeyEnv = Annotated[str | None, typer.Option(help=KEY_ENV)]


@app.command()
def rewrite(
    answers: Annotated[Path, typer.Argument(help="An answers file, tagged text, or test_preds_*.json. - is stdin.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", dir_okay=False, help=_OUT)] = None,
    model: Annotated[str | None, typer.Option(help="The model that rewrites. Without one, templates do.")] = None,
    base_url: BaseUrl = None,
    api_key_env: KeyEnv = None,
    mode: Annotated[
        Literal["all", "iter", "easy"] | None,
        typer.Option(help="all: an answer at once (default). easy: a sentence at a time. iter: easy, then polished."),
    ] = None,
    hedges_per_bin: Annotated[int | None, typer.Option(min=1, help="The most phrases to offer for a sentence.")] = None,
    style: Annotated[str | None, typer.Option(help="A style for the model, such as 'formal'.")] = None,
    retries: Annotated[int | None, typer.Option(min=0, help="More tries for a rewrite that fails its checks.")] = None,
    concurrency: Annotated[int | None, typer.Option(min=1, help="The most requests in flight.")] = None,
    hedge_map: Annotated[str | None, typer.Option(help="A map from `rlmf hedges build`.")] = None,
    hedge_below: Annotated[
        float | None, typer.Option(min=0, max=1, help="Hedge only sentences less sure than this. 0.9 by default.")
    ] = None,
    language: Annotated[
        str | None,
        typer.Option(help="The answers' language, such as de. If it is not the map's, doubt is shown as a number."),
    ] = None,
    signal: Annotated[
        str | None, typer.Option(help="For answers that state no confidence: the signal to prefer, such as grounded.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Another seed chooses other phrases.")] = 0,
    per_line: Annotated[bool, typer.Option("--per-line", help="In tagged text, each line is an answer.")] = False,
    score: Annotated[bool, typer.Option("--score", help="Report linguistic faithfulness and variety.")] = False,
    rater: Annotated[str | None, typer.Option(help="For --score, a model that rates decisiveness.")] = None,
    rater_url: Annotated[str | None, typer.Option(help="The URL of the server that has the rater.")] = None,
    rater_key_env: Annotated[
        str | None, typer.Option(help="The environment variable with the key for --rater-url.")
    ] = None,
    judge: JudgeUrl = None,
    judge_model: JudgeModel = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
    overwrite: Replace = False,
) -> None:
    """Add `hedged` to each answer: its text, with the confidences in words."""
    from rlmf.hedges.map import load_map
    from rlmf.rewriting import rewrite as rewriting
    from rlmf.rewriting.inputs import STANDARD, read_input
    from rlmf.rewriting.record import holds_rewritten_answers, summarise
    from rlmf.rewriting.settings import RewriteSettings
    from rlmf.support.files import write_records

    out = None if out == STANDARD else out
    if out:
        check_replaceable(out, holds_rewritten_answers, overwrite=overwrite)
    if not score and (rater or judge or judge_model):
        raise UserError("A rater or a judge is used only to score. Add --score.")
    steering = {"mode": mode, "hedges_per_bin": hedges_per_bin, "style": style, "retries": retries}
    wording = {"hedge_map": hedge_map, "hedge_below": hedge_below, "language": language}
    endpoint = _endpoint(base_url, api_key_env, concurrency)
    settings = _validated(RewriteSettings, model=model, endpoint=endpoint, **wording, **steering)
    rating = _policy(rater, _endpoint(rater_url, rater_key_env, concurrency), _journal(out), "--rater")
    given = read_input(answers, per_line=per_line)

    rewritten = rewriting.rewrite(given.answers, settings, seed, _journal(out), signal)
    if out:
        write_records(out, rewritten)
    else:
        for answer in rewritten:
            print(printable(answer.hedged or "") if given.is_text else printable_json(answer.model_dump_json()))

    summary = summarise(rewritten)
    lines, fields = summary.lines(), asdict(summary)
    if score:
        from rlmf.judge.settings import JudgeSettings
        from rlmf.rewriting import score as scoring

        judging = _validated(JudgeSettings, urls=judge, model=judge_model)
        scored = scoring.score(rewritten, load_map(hedge_map), rating, judging)
        lines, fields = lines + scored.lines(), fields | {"score": asdict(scored)}
    print(json.dumps(fields) if as_json else printable("\n".join(lines)), file=sys.stdout if out else sys.stderr)


@hedges_app.command()
def build(
    ratings: Annotated[Path, typer.Argument(help="A table of rated phrases or sentences.")],
    out: Annotated[Path, typer.Option("--out", "-o", dir_okay=False, help="The map to write, as JSON.")],
    language: Annotated[str, typer.Option(help="The phrases' language, as a code such as de.")] = "en",
    scale: Annotated[str | None, typer.Option(help="The ratings' ends, such as 1-5, if not 0-1 or 0-100.")] = None,
    model: Annotated[str | None, typer.Option(help="A model that finds the hedges in rated sentences.")] = None,
    base_url: BaseUrl = None,
    api_key_env: KeyEnv = None,
    assignments: Assignments = None,
    overwrite: Replace = False,
) -> None:
    """Make a hedge map from your own ratings."""
    from rlmf.data.formats.rows import Reading
    from rlmf.pipeline.config import load_section
    from rlmf.rewriting.building import build_map, cautions, was_built

    check_replaceable(out, was_built, overwrite=overwrite)
    reading = Reading(str(ratings), load_section("data", {}, assignments or []))
    finder = _policy(model, _endpoint(base_url, api_key_env), _journal(out), "--model")
    built = build_map(reading, out.stem, language, scale, finder)
    built.save(out)
    for reason, count in reading.left_out.items():
        logger.warning("Left out %d for %s, first at %s.", count, reason, reading.first_left_out[reason])
    if reading.unused:
        logger.warning("Columns not used: %s.", ", ".join(reading.unused))
    for caution in cautions(built):
        logger.warning("%s", caution)
    _print_map(built)


@hedges_app.command()
def show(
    path: Annotated[Path | None, typer.Argument(help="A map. Without one, the bundled English map.")] = None,
    plot: Annotated[Path | None, typer.Option("--plot", "-o", help="A .png, .svg or .pdf to draw it in.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the map as JSON.")] = False,
    overwrite: Replace = False,
) -> None:
    """Print a hedge map, and plot it."""
    from rlmf.hedges.map import load_map

    hedge_map = load_map(path)
    if plot:
        from rlmf.hedges.plot import is_our_plot, plot_map

        check_replaceable(plot, is_our_plot, overwrite=overwrite)
        plot_map(hedge_map, plot)
    if as_json:
        print(printable_json(hedge_map.model_dump_json(indent=2)))
    else:
        _print_map(hedge_map)


def _print_map(hedge_map: "HedgeMap") -> None:
    from rlmf.hedges.map import BINS, bin_of

    unwritten = sum(not hedge.written for hedge in hedge_map.hedges)
    counts = f"Phrases to write: {len(hedge_map.hedges) - unwritten}. Only read: {unwritten}."
    lines = [f"{hedge_map.name} ({hedge_map.language}). {counts}"]
    for number, hedges in enumerate(hedge_map.bins):
        lines.append(f"{number / BINS:.2f} to {(number + 1) / BINS:.2f}")
        for hedge in hedges:
            source = hedge.source + (f" n={hedge.ratings}" if hedge.ratings else "")
            borrowed = "" if bin_of(hedge.value) == number else "  [borrowed]"
            lines.append(f"  {hedge.value:.2f}  {source:<15} {hedge.phrase}{borrowed}")
    print(printable("\n".join([*lines, *hedge_map.credit])))


def _endpoint(url: str | None, key_env: str | None, concurrency: int | None = None) -> dict[str, Any] | None:
    if key_env and not url:
        raise UserError(f"The key in {key_env} has no server to go to. Give the server's URL too.")
    return _given(urls=url, api_key_env=key_env, concurrency=concurrency) if url else None


def _policy(name: str | None, endpoint: dict[str, Any] | None, journal: Path | None, flag: str) -> "Model | None":
    if name is None:
        if endpoint:
            raise UserError(f"{endpoint['urls']} may have several models. Name one with {flag}.")
        return None
    from rlmf.models.model import Model
    from rlmf.transport.endpoint import Endpoint

    return Model(name, endpoint=_validated(Endpoint, **endpoint) if endpoint else None, journal=journal)


def _journal(out: Path | None) -> Path | None:
    return out.with_name(f".{out.name}.journal") if out else None


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _validated(settings: Any, **values: Any) -> Any:
    from rlmf.support.files import validated

    return validated(settings, _given(**values))
