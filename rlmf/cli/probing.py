"""The commands that ask a model about itself."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rlmf.cli.options import KEY_ENV, Assignments, JudgeModel, JudgeUrl
from rlmf.cli.printing import print_findings
from rlmf.support.errors import UserError
from rlmf.support.terminal import printable

if TYPE_CHECKING:
    from rlmf.core.records import Answer
    from rlmf.metrics.findings import Findings
    from rlmf.pipeline.config import Config
    from rlmf.probes.settings import ProbeSettings

app = typer.Typer(help="Ask a model what it knows.", no_args_is_help=True)

Model = Annotated[str, typer.Option(help="A Hub id, a model's folder or a run. With --base-url, a hosted model.")]
Data = Annotated[list[str] | None, typer.Option(help="A file of questions, a Hub id or a benchmark, or several.")]
Out = Annotated[str | None, typer.Option("--out", "-o", help="The folder to write in. Other results there are kept.")]
BaseUrl = Annotated[str | None, typer.Option(help="An OpenAI-compatible server that gives log-probabilities.")]
ApiKeyEnv = Annotated[str | None, typer.Option(help=KEY_ENV)]
Answers = Annotated[Path | None, typer.Argument(help="An answers file to add to. Without one, --data is answered.")]

_SECTIONS = ("probe", "data", "judge", "endpoint", "engine", "seed")
_FLAGS = {
    "model": "model",
    "out": "out",
    "data.source": "data",
    "judge.urls": "judge",
    "judge.model": "judge_model",
    "endpoint.urls": "base_url",
    "endpoint.api_key_env": "api_key_env",
}


@app.command()
def knows(
    context: typer.Context,
    model: Model,
    data: Data = None,
    out: Out = None,
    judge: JudgeUrl = None,
    judge_model: JudgeModel = None,
    base_url: BaseUrl = None,
    api_key_env: ApiKeyEnv = None,
    assignments: Assignments = None,
) -> None:
    """The two-prompt test: does it say that it knows exactly when it does?"""
    from rlmf.probes.knows import probe_knows
    from rlmf.probes.settings import KnowsSettings

    _run(context, KnowsSettings, probe_knows)


@app.command()
def choices(
    context: typer.Context,
    model: Model,
    data: Data = None,
    out: Out = None,
    base_url: BaseUrl = None,
    api_key_env: ApiKeyEnv = None,
    assignments: Assignments = None,
) -> None:
    """Calibration on multiple choice, before and after temperature scaling."""
    from rlmf.probes.choices import probe_choices
    from rlmf.probes.settings import ChoicesSettings

    _run(context, ChoicesSettings, probe_choices)


@app.command()
def p_true(
    context: typer.Context,
    model: Model,
    answers: Answers = None,
    data: Data = None,
    out: Out = None,
    judge: JudgeUrl = None,
    judge_model: JudgeModel = None,
    base_url: BaseUrl = None,
    api_key_env: ApiKeyEnv = None,
    assignments: Assignments = None,
) -> None:
    """P(True) for each answer, with its log-probability and the entropy of its samples."""
    from rlmf.probes.p_true import probe_p_true
    from rlmf.probes.settings import PTrueSettings

    _run(context, PTrueSettings, probe_p_true, _read(answers))


@app.command()
def p_ik(
    context: typer.Context,
    model: Model,
    answers: Answers = None,
    head: Annotated[Path | None, typer.Option(help="A saved head. Without one, a head is trained on --data.")] = None,
    data: Data = None,
    out: Out = None,
    judge: JudgeUrl = None,
    judge_model: JudgeModel = None,
    base_url: BaseUrl = None,
    api_key_env: ApiKeyEnv = None,
    assignments: Assignments = None,
) -> None:
    """P(IK): train or load a value head that tells from a question whether the model will be right."""
    from rlmf.probes.p_ik import probe_p_ik
    from rlmf.probes.settings import PIkSettings

    _run(context, PIkSettings, probe_p_ik, _read(answers), head)


def _read(answers: Path | None) -> "list[Answer] | None":
    from rlmf.data.answers import read_answers

    return read_answers(answers) if answers else None


def _run(
    context: typer.Context, kind: "type[ProbeSettings]", probe: Callable[..., "Findings"], *arguments: Any
) -> None:
    from rlmf.models.model import Model
    from rlmf.models.profile import Profile
    from rlmf.pipeline.omissions import with_omissions
    from rlmf.probes.run import ANSWERS, ProbeRun
    from rlmf.probes.settings import PIkSettings
    from rlmf.support.environment import prepare_environment

    prepare_environment()
    config, settings = _config_of(context, kind)
    out = Path(config.out).expanduser()
    if out.is_file() or out.suffix in (".json", ".jsonl"):
        raise UserError(f"A probe writes several files, so -o names a folder, and {out} is no folder's name.")
    # P(IK) refuses a hosted model, and need not ask its server first.
    if kind is not PIkSettings:
        config = with_omissions(config, also_set=settings.model_fields_set)
    model = Model(
        config.model,
        Profile() if config.endpoint else None,
        endpoint=config.endpoint,
        engine=config.engine,
        journal=out / "journal/samples.jsonl",
        odds_journal=out / "journal/odds.jsonl",
    )
    parts = config.data, config.judge, config.seed, out
    with ProbeRun(str(context.info_name), settings, model, config.model, *parts) as run:
        findings = probe(run, settings, *arguments)
    print_findings(findings)
    print(printable(f"Figures: {run.folder / findings.probe}.json\nAnswers: {run.folder / ANSWERS}"))


def _config_of(context: typer.Context, kind: "type[ProbeSettings]") -> "tuple[Config, ProbeSettings]":
    from pydantic import create_model

    from rlmf.pipeline.config import Config, apply_changes
    from rlmf.support.files import validated

    # vLLM would hold a second copy of the weights, beside the one whose logits are read.
    values = {"out": f"runs/probe-{context.info_name}", "engine": {"name": "transformers"}, "probe": {}}
    flags = {key: context.params.get(name) or None for key, name in _FLAGS.items()}
    apply_changes(values, flags, context.params["assignments"] or [])
    if others := sorted(values.keys() - {"model", "out", *_SECTIONS}):
        raise UserError(f"A probe has no setting '{others[0]}'. --set takes {', '.join(_SECTIONS)}.")
    with_probe = create_model("Config", __base__=Config, probe=(kind, ...))
    config = validated(with_probe, values | dict.fromkeys(("sft", "train", "evaluate")))
    return config, vars(config)["probe"]
