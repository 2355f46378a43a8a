"""The work of `rlmf score`: from a file of responses to scored answers, their report and their review sheet."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rlmf.analysis.calibrating import with_p_correct
from rlmf.core.prompt import FORMAT_INSTRUCTION
from rlmf.core.records import Answer
from rlmf.core.tags import sentences_of
from rlmf.data.answers import is_an_answers_file, read_answers
from rlmf.data.logs import give_ids, read_log
from rlmf.evaluation.missing_samples import Lack, lacks_of, missing_for, with_samples
from rlmf.evaluation.score_file import check_output, check_sizes, has_a_label, score_file
from rlmf.evaluation.scoring import plain_answer, sentences_to_judge
from rlmf.judge.client import Judge
from rlmf.judge.local import serving
from rlmf.judge.own_rule import try_rule
from rlmf.judge.settings import JudgeSettings
from rlmf.models.model import Missing, Model
from rlmf.models.saved import is_ours, model_in
from rlmf.pipeline.account import Account, add_to_file
from rlmf.pipeline.command_line import config_for
from rlmf.pipeline.config import Config, apply_changes, load_config
from rlmf.pipeline.forecast import count_requests, try_out
from rlmf.pipeline.omissions import omissions_in_words, with_omissions
from rlmf.pipeline.questions import that_fit
from rlmf.pipeline.stage import PROMPT_KEYS
from rlmf.report import outputs
from rlmf.report.scored_table import write_table
from rlmf.runs import RunFolder
from rlmf.support.errors import UserError
from rlmf.support.files import write_records
from rlmf.support.own import is_own
from rlmf.transport.client import Client
from rlmf.transport.listing import served_model

if TYPE_CHECKING:
    from rlmf.report.page import Page

logger = logging.getLogger(__name__)

ANSWERS, _USAGE = "answers.jsonl", "usage.json"
_SAMPLES = 10
_SECTIONS = ("data", "judge")
_OF_THE_MODEL = ("endpoint", "engine", "sampling", "seed", "instruction", *PROMPT_KEYS)
_OF_A_TABLE = ".csv"
_OF_A_FILE, _OF_NEITHER = (".jsonl", ".json", ".ndjson", _OF_A_TABLE), (".tsv", ".xlsx", ".parquet", ".html")
_TO_GO_ON = (
    "Pass --model (and --base-url) to draw samples, --run for a run's confidence, or --passages-column if the file "
    "has passages."
)


@dataclass(frozen=True)
class Scoring:
    """What `rlmf score` was asked to do. With `draws`, the config's model gives the samples."""

    config: Config
    """Of the data, the judge, and with `draws` the model."""
    draws: bool = False
    samples: int | None = None
    run: str | None = None
    run_server: tuple[str | None, str | None] = None, None
    """Its URL and the variable with its key, where they are not the run's own."""
    name: str | None = None
    max_samples: int | None = None
    regrade: bool = False
    error_rate: float | None = None
    signal: str | None = None
    overwrite: bool = False


class Scored(NamedTuple):
    """Where the scored answers were written, and their report if one was made."""

    path: Path
    page: "Page | None"
    warnings: list[str]
    """To be said last, where they are seen."""


def settings_for(flags: Mapping[str, Any], assignments: Sequence[str]) -> Config:
    """A model is asked as an audit would ask it."""
    given = {key: value for key, value in flags.items() if value is not None}
    changed: dict[str, Any] = {}
    apply_changes(changed, {}, assignments)
    draws = bool(given.keys() & {"model", "endpoint.urls"})
    taken = (
        *_SECTIONS,
        "max_requests",
        *(_OF_THE_MODEL if draws else ()),
        *["readout"] * is_own(str(changed.get("readout"))),
    )
    if others := [key for key in changed if key not in taken]:
        raise UserError(
            f"This command takes only settings of {' and '.join(_SECTIONS)}, and with --model those of "
            f"{', '.join(_OF_THE_MODEL)}. It does not take '{others[0]}'."
        )
    config = load_config("audit", given, assignments)
    if config.endpoint:
        endpoint = config.endpoint.model_copy(update={"model": given.get("model")})
        return with_omissions(config.model_copy(update={"model": served_model(Client(endpoint), "--model")}))
    return config_for("run", "audit", given, assignments) if draws else config


def score_logs(source: str, out: str | None, scoring: Scoring) -> Scored:
    """All that can be found wrong is found before a sample is paid for."""
    data = scoring.config.data
    names_a_column = any(key.endswith("_column") and value is not None for key, value in data)
    is_a_table = names_a_column or not is_an_answers_file(Path(source).expanduser())
    answers = read_log(source, data) if is_a_table else read_answers(Path(source).expanduser())
    path, folder = _places(source, out, scoring, is_a_table=is_a_table)
    check_sizes(Path(source), answers, scoring.max_samples, by_sentence=not scoring.config.judge.is_chat)
    if name := scoring.name or (is_a_table and Path(source).stem.encode(errors="replace").decode()):
        answers = [answer.model_copy(update={"system": name}) for answer in answers]
    typed = None
    if folder:
        from rlmf.report.review import labels_in

        if not is_a_table and not any(answer.id for answer in answers):
            give_ids(answers)
        typed = labels_in(folder, answers)

    journal = RunFolder(folder).journal("logs") if folder else path.with_name(f".{path.name}.samples")
    account = Account(scoring.config)
    with account.open(partial(add_to_file, folder / _USAGE) if folder else None):
        answers = _scored(Path(source), answers, journal, scoring, account)
    account.tell()
    if typed:
        answers = typed.apply(answers)
    if folder or is_a_table:
        answers = _with_a_fit(answers)
    (write_table if is_a_table and path.suffix.lower() == _OF_A_TABLE else write_records)(path, answers)
    warnings = list(_gaps(answers))
    if not folder:
        if is_a_table:
            logger.info("For a report and a review sheet, give -o a folder, or leave it out.")
        return Scored(path, None, warnings)

    from rlmf.report.write import write_report

    page = write_report([path], folder, "test", scoring.error_rate, signal=scoring.signal, overwrite=scoring.overwrite)
    return Scored(path, page, warnings)


def _places(source: str, out: str | None, scoring: Scoring, *, is_a_table: bool) -> tuple[Path, Path | None]:
    """The answers' file, and the report's folder if there is to be one."""
    target = Path(out).expanduser() if out else Path("runs", f"score-{Path(source).stem[:100]}")
    is_a_folder = not out or target.is_dir() or out.endswith(("/", os.sep))
    if is_a_table and not is_a_folder:
        if target.suffix.lower() in _OF_NEITHER:
            raise UserError(f"-o {out}: give a folder for the report, or a .csv or .jsonl file for the scores alone.")
        is_a_folder = target.suffix.lower() not in _OF_A_FILE
    path = target / ANSWERS if is_a_folder else target
    if path.exists() and (given := Path(source).expanduser()).exists() and is_a_table and path.samefile(given):
        raise UserError(f"{path} is the log itself, which would be lost. Name another place with --out.")
    if is_a_folder:
        if RunFolder(target).has_been_run:
            raise UserError(f"{target} is a run, whose report would be lost. Give -o another folder, and it to --run.")
        outputs.check_folder(target, overwrite=scoring.overwrite)
        if scoring.error_rate is not None:
            outputs.check_rate(scoring.error_rate, "--error-rate")
    elif scoring.error_rate is not None or scoring.signal:
        raise UserError(f"--error-rate and --signal are for the report, and -o {out} names a file. Give a folder.")
    if is_a_table and path.suffix.lower() == _OF_A_TABLE:
        if path.exists() and not scoring.overwrite:
            raise UserError(f"{path} exists, and may have been typed into. Name another, or pass --overwrite.")
    else:
        check_output(Path(source).expanduser(), path, overwrite=scoring.overwrite)
    return path, target if is_a_folder else None


def _scored(source: Path, answers: list[Answer], journal: Path, scoring: Scoring, account: Account) -> list[Answer]:
    config = scoring.config
    if config.judge.rule:
        config.find_own_code()
        try_rule(config.judge.rule)
    model, lacks = _to_draw(answers, journal, scoring, account) if scoring.draws else (None, [])
    with ExitStack() as stack:
        running = None
        if lacks or any(answer.samples or answer.context or answer.is_labelled for answer in answers):
            running = stack.enter_context(serving(config.judge))
        judge = running and Judge(running)
        if scoring.run:
            answers = _read_by_the_run(scoring.run, answers, running, scoring)
        if not judge:
            return [answer.model_copy(update={"sentences": sentences_to_judge(answer)}) for answer in answers]
        account.spare_own_judge()
        _try_out(answers, model, lacks, judge, scoring)
        if model and lacks:
            answers, failures = with_samples(model, answers, lacks)
            model.release()
            if failures:
                logger.warning("%s gave no sample for %d responses. %s", model.name, len(failures), failures[0])
            check_sizes(source, answers, scoring.max_samples, by_sentence=not config.judge.is_chat)
        scored = list(score_file(judge, answers, scoring.max_samples, regrade=scoring.regrade))
    logger.info("%s", judge.cost)
    if not scoring.regrade and (kept := sum(answer.is_labelled and has_a_label(answer) for answer in answers)):
        logger.info("%d answers keep the `correct` that they came with. Pass --regrade to grade them too.", kept)
    return scored


def _try_out(
    answers: Sequence[Answer], model: Model | None, lacks: Sequence[Lack], judge: Judge, scoring: Scoring
) -> None:
    lack_at = {place: lack for lack in lacks for place in lack.places}

    def lacks_among(places: Sequence[int]) -> list[Lack]:
        return [lack_at[place]._replace(places=[n]) for n, place in enumerate(places) if place in lack_at]

    def missing(places: Sequence[int]) -> set[Missing]:
        return missing_for(model, [answers[place] for place in places], lacks_among(places)) if model else set()

    def score(places: Sequence[int]) -> None:
        some = [answers[place] for place in places]
        if model and (own := lacks_among(places)):
            some = with_samples(model, some, own, insists=False)[0]
        list(score_file(judge, some, scoring.max_samples, regrade=scoring.regrade))

    try_out(range(len(answers)), score, judge, model, missing)


def _read_by_the_run(
    run: str, answers: Sequence[Answer], judge: JudgeSettings | None, scoring: Scoring
) -> list[Answer]:
    from rlmf.pipeline.by_a_run import read_by
    from rlmf.scorer import Scorer

    base_url, api_key_env = scoring.run_server
    readout = scoring.config.readout if is_own(scoring.config.readout) else None
    scorer = Scorer(run, readout=readout, base_url=base_url, api_key_env=api_key_env, judge=judge or False)
    try:
        return read_by(scorer, answers)
    finally:
        scorer.model.release()


def _to_draw(answers: Sequence[Answer], journal: Path, scoring: Scoring, account: Account) -> tuple[Model, list[Lack]]:
    config, profile = scoring.config, scoring.config.profile
    # The logs were written with no word about tags, unless by a model that was trained to write them.
    writes_tags = config.writes_tags
    if writes_tags is None:
        writes_tags = not config.endpoint and is_ours(model_in(config.model))
    if profile.instruction == FORMAT_INSTRUCTION and not writes_tags:
        profile = profile.plain("", profile.examples)
    meter = account.model
    model = Model(config.model, profile, endpoint=config.endpoint, meter=meter, journal=journal, engine=config.engine)
    lacks = lacks_of(answers, scoring.samples or _SAMPLES, config.seed, top_up=scoring.samples is not None)
    if lacks and not config.endpoint:
        fitting = set(map(id, that_fit(config, answers, quietly=True)))
        if long := [place for lack in lacks for place in lack.places if id(answers[place]) not in fitting]:
            logger.warning(
                "%d prompts leave no room for an answer in the model's window, and get no samples. The first has the "
                "id %s.",
                *(len(long), answers[min(long)].id),
            )
        lacks = [lack._replace(places=[n for n in lack.places if id(answers[n]) in fitting]) for lack in lacks]
    if config.endpoint:
        for line in (
            count_requests(account, partial(missing_for, model, answers, lacks), "--samples"),
            *omissions_in_words(config),
        ):
            logger.info("%s", line)
    return model, [lack for lack in lacks if lack.places]


def _with_a_fit(answers: list[Answer]) -> list[Answer]:
    """A run's own `p_correct` stays, since its threshold rests on it."""
    if any(a.p_correct is not None and a.readout for a in answers) or all(a.correct is None for a in answers):
        return answers
    fitted, why_not = with_p_correct(answers)
    logger.info("%s", why_not or "`p_correct` is fitted to the labels. No answer has a fit that saw its own.")
    return fitted


def _gaps(answers: Sequence[Answer]) -> Iterator[str]:
    said = [answer for answer in answers if plain_answer(answer)]
    if empty := len(answers) - len(said):
        yield f"{empty} of {len(answers)} responses are empty. They are kept, with no score."

    def has_a_signal(answer: Answer) -> bool:
        values = (value for s in sentences_of(answer) for value in (s.expressed, s.intrinsic, s.grounded))
        return bool(answer.samples or answer.context) or any(value is not None for value in values)

    if bare := sum(not has_a_signal(answer) for answer in said):
        yield (
            f"{bare} of {len(answers)} answers have no samples, passages or confidence, so nothing says how far to "
            f"trust them. {_TO_GO_ON}"
        )
    elif unsampled := sum(not answer.samples for answer in said):
        yield f"{unsampled} of {len(answers)} answers have no samples, and so no g. --model draws them."
