"""Which questions each stage takes."""

import logging
import math
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from rlmf.core.records import Message, Question
from rlmf.data.questions import read_sources
from rlmf.data.sources import is_a_file
from rlmf.data.splits import split_questions
from rlmf.evaluation.settings import EvaluateSettings
from rlmf.evaluation.trained_on import hashes_of, is_among, trained_on, unseen
from rlmf.metrics.findings import by_dataset
from rlmf.models.profile import Profile, saved_profile
from rlmf.models.saved import model_in, states_its_confidence
from rlmf.pipeline.config import FORMAT_KEYS, Config
from rlmf.pipeline.stage import Splits
from rlmf.runs import RunFolder
from rlmf.support.errors import UserError
from rlmf.support.files import read_records
from rlmf.training.settings import FEWEST_IN_A_SECOND_ROUND, SftSettings, TeacherSettings, TrainSettings

logger = logging.getLogger(__name__)

ByDataset = Mapping[str, Sequence[Question]]


def that_fit(config: Config, questions: Sequence[Question], *, quietly: bool = False) -> list[Question]:
    """Those whose prompt leaves room for an answer in the stages that train. This also checks the model."""
    if config.endpoint:
        return list(questions)

    from rlmf.models import self_judgment
    from rlmf.models.loading import context_window, load_chat
    from rlmf.models.numbers import NumberReader

    in_training = config.train and config.train.trainer_arguments.get("vllm_max_model_length")
    limits = context_window(model_in(config.model)), config.engine.max_model_len, in_training
    most = min((each for each in limits if isinstance(each, int)), default=None)
    chat = load_chat(model_in(config.model))
    NumberReader(chat)
    if most is None:
        return list(questions)
    prompts: list[Callable[[Question], list[Message]]] = [config.profile.messages]
    if not config.inline_self_judgment:
        prompts.append(partial(self_judgment.messages_for, config.profile, answer=""))
    if config.sft:
        prompts.append(drafting_profile(config).messages)
    for_drafts = config.sft and config.sft.drafts.max_tokens
    for_rollouts = config.train and config.train.trainer_arguments.get("max_completion_length")
    room = most - max(each for each in (config.sampling.max_tokens, for_drafts, for_rollouts) if isinstance(each, int))

    def length(question: Question) -> int:
        return max(len(chat.prompt(build(question))) for build in prompts)

    spare = room - length(Question())

    def fits(question: Question) -> bool:
        # No token is shorter than a byte, so most prompts need no tokenizing. A chat's turns must suit the template.
        texts = [question.question, *(question.context or []), *(question.choices or [])]
        short = sum(len(text.encode()) + 8 for text in texts) <= spare
        return (short and not question.messages) or length(question) <= room

    kept: list[Question] = []
    too_long: list[Question] = []
    for question in questions:
        (kept if fits(question) else too_long).append(question)
    if too_long and not quietly:
        count = (
            f"{len(too_long)} of {len(questions)} prompts leave no room for an answer in the model's window of "
            f"{most} tokens. The first has the id {too_long[0].id} in {too_long[0].dataset}."
        )
        if not kept:
            raise UserError(
                f"{count}\nShorten them, lower sampling.max_tokens, or raise engine.max_model_len if the model allows."
            )
        logger.warning("%s They are left out.", count)
    return kept


def drafting_profile(config: Config) -> Profile:
    """A model that has learned the tags writes them whatever it is told, so it is asked as it was taught."""
    profile, model = (config.sft or SftSettings()).drafts.applied_to(config.profile), model_in(config.model)
    if not states_its_confidence(model):
        return profile
    own = saved_profile(model)
    room = max(profile.sampling.max_tokens, own.sampling.max_tokens)
    sampling = profile.sampling.model_copy(update={"max_tokens": room})
    as_taught = {key: getattr(own, key) for key in ("instruction", "examples", *FORMAT_KEYS)}
    return profile.model_copy(update=as_taught | {"sampling": sampling})


class Round(NamedTuple):
    """The training questions of one round of pre-SFT."""

    judged: list[Question]
    taught: list[Question]


def sft_questions(config: Config, train: Sequence[Question]) -> tuple[Round, Round]:
    """Too few are shared out in proportion, but the first round keeps enough to learn the tags from.

    It keeps all if too few would be left for a second.
    """
    settings = config.sft or SftSettings()
    first, second = settings.drafts, settings.second_round
    wanted = first.all_questions + (second.all_questions if second else 0)
    pool = list(filter(first.only.holds, train))[:wanted]
    cut = max(math.ceil(len(pool) * first.all_questions / wanted), min(len(pool) // 2, first.max_questions))
    if len(pool) - cut < FEWEST_IN_A_SECOND_ROUND:
        cut = min(len(pool), first.all_questions)
        pool = pool[:cut]
    parts = (pool[:cut], first.max_questions), (pool[cut:], second.max_questions if second else 0)
    one, two = (Round(questions[:judged], questions[judged:]) for questions, judged in parts)
    return one, two


def draft_questions(config: Config, train: Sequence[Question]) -> list[Question]:
    """All of the training split that pre-SFT learns from."""
    return [question for each in sft_questions(config, train) for question in (*each.judged, *each.taught)]


def other_kinds(config: Config, teacher: TeacherSettings | None, splits: Splits) -> list[Question]:
    """The questions of a teacher's `data`, less the run's own and any that a benchmark holds out."""
    if not (teacher and teacher.data):
        return []
    own = hashes_of([question for questions in splits.values() for question in questions])
    found: list[Question] = []
    for reading, read in read_sources(teacher.data):
        questions = read if is_a_file(reading.source) else split_questions(read, teacher.data, config.seed)["train"]
        found += that_fit(config, [each for each in questions if not is_among(each, own)][: teacher.max_questions])
    return found


def candidates(config: Config, train: Sequence[Question]) -> list[Question]:
    """The questions that RL takes, or that selection chooses among.

    Without selection, and as far as the split allows, they are ones whose g pre-SFT has not been shown. Selection
    starts from the first question, so that its choice does not depend on pre-SFT's settings.
    """
    settings = config.train or TrainSettings()
    eligible = list(filter(settings.only.holds, train))
    seen = sum(map(settings.only.holds, draft_questions(config, train))) if config.sft and not config.select else 0
    count = config.select.candidates if config.select else settings.max_questions
    return eligible[: seen + count][-count:]


def rl_question_count(config: Config, train: Sequence[Question]) -> int:
    """How many questions RL will take: as many as are asked for, or as there are."""
    wanted = (config.select and config.select.max_questions) or (config.train or TrainSettings()).max_questions
    return min(wanted, len(candidates(config, train)))


def seen_before(config: Config) -> set[str]:
    """The hashes of the questions that the config's model has been trained on already."""
    return set() if config.endpoint else trained_on(model_in(config.model))


def seen_after(config: Config, train: Sequence[Question]) -> set[str]:
    """Those, and all that the run may train on."""
    seen = seen_before(config) | hashes_of(train if config.trains else [])
    for path in (config.folder.drafts, config.folder.own_answers) if config.sft else ():
        # A teacher may have brought questions of other kinds.
        seen |= hashes_of(list(read_records(path, Question)) if path.exists() else [])
    if config.sft and config.sft.from_run:
        seen |= trained_on(str(RunFolder.at(config.sft.from_run).model("sft")))
    return seen


def for_choosing(validation: Sequence[Question], most: int) -> ByDataset:
    """Half of validation chooses a checkpoint, which leaves the other half fit to set a threshold on."""
    return {name: questions[0::2][:most] for name, questions in by_dataset(validation).items()}


def to_evaluate_on(config: Config, settings: EvaluateSettings, splits: Splits) -> tuple[ByDataset, ByDataset]:
    """The questions of `evaluate.split`, and validation questions that choose no checkpoint."""
    return (_given if settings.data else _own)(config, settings, splits)


def for_fitting(validation: ByDataset, settings: EvaluateSettings) -> ByDataset:
    """An equal share of each dataset. A threshold with a guarantee needs all that there are."""
    if settings.error_rate or not validation:
        return validation
    share = math.ceil(settings.validation_questions / len(validation))
    return {name: questions[:share] for name, questions in validation.items()}


def _own(config: Config, settings: EvaluateSettings, splits: Splits) -> tuple[ByDataset, ByDataset]:
    most, free = settings.max_questions, slice(1, None, 2) if settings.checkpoints else slice(None)
    seen = seen_before(config)
    validation = by_dataset(splits["validation"])
    validation = {name: unseen(questions[free], seen)[:most] for name, questions in validation.items()}
    validation = {name: questions for name, questions in validation.items() if questions}
    test = {name: questions[:most] for name, questions in by_dataset(unseen(splits["test"], seen)).items()}
    return _some(test if settings.split == "test" else validation, settings), validation


def _given(config: Config, settings: EvaluateSettings, splits: Splits) -> tuple[ByDataset, ByDataset]:
    data = config.data.model_copy(update={"source": settings.data})
    own = {str(question.dataset).casefold() for questions in splits.values() for question in questions}
    held_out: list[Question] = []
    validation: list[Question] = []
    seen = seen_after(config, splits.get("train", [])) | _for_teachers(config, splits)
    for reading, read in read_sources(data):
        if reading.logged:
            logger.warning(
                "%s holds responses, in %s. They are not used here: the model draws new ones. To score those that you "
                "have, run `rlmf score %s`.",
                *(reading.source, reading.logged["response"], shlex.quote(reading.source)),
            )
        questions = that_fit(config, read)
        for question in questions:
            # The run's own answers must not be overwritten.
            question.dataset = (
                f"{question.dataset}-given" if str(question.dataset).casefold() in own else question.dataset
            )
        if is_a_file(reading.source):
            held_out += unseen(questions, seen)[: None if settings.whole_files else settings.max_questions]
        else:
            parts = split_questions(questions, data, config.seed)
            held_out += unseen(parts[settings.split], seen)[: settings.max_questions]
            validation += unseen(parts["validation"], seen)[: settings.max_questions]
    for question in held_out:
        question.split = settings.split
    return _some(by_dataset(held_out), settings), by_dataset(validation)


def _for_teachers(config: Config, splits: Splits) -> set[str]:
    """The hashes of their `data`. A run's evaluation is planned before its pre-SFT has listed what it learned from."""
    hashes: set[str] = set()
    for each in (config.sft.drafts, config.sft.second_round) if config.sft and not config.sft.from_run else ():
        # A finished pre-SFT no longer needs the file, and the check of an unfinished one names the fault.
        with suppress(UserError):
            hashes |= hashes_of(other_kinds(config, each.teacher if each else None, splits))
    return hashes


def _some(questions: ByDataset, settings: EvaluateSettings) -> ByDataset:
    if not questions:
        raise UserError(f"The data leaves no question for {settings.split}. Add some that the model has not seen.")
    return questions
