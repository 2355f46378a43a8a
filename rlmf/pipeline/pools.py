"""Which training questions each stage takes."""

from collections.abc import Sequence
from pathlib import Path

from rlmf.core.records import Question
from rlmf.evaluation.trained_on import hashes_of, trained_on
from rlmf.models.saved import model_in
from rlmf.pipeline.config import Config
from rlmf.pipeline.folder import RunFolder
from rlmf.training.settings import SftSettings, TrainSettings


def draft_questions(config: Config, train: Sequence[Question]) -> list[Question]:
    drafts = (config.sft or SftSettings()).drafts
    return list(filter(drafts.only.holds, train))[: drafts.max_questions]


def candidates(config: Config, train: Sequence[Question]) -> list[Question]:
    """The questions that RL takes, or that selection chooses among.

    Without selection, and as far as the split allows, they are ones whose g pre-SFT has not been shown. Selection
    starts from the first question, so that its choice does not depend on pre-SFT's settings.
    """
    settings = config.train or TrainSettings()
    pool = list(filter(settings.only.holds, train))
    seen = sum(map(settings.only.holds, draft_questions(config, train))) if config.sft and not config.select else 0
    count = config.select.candidates if config.select else settings.max_questions
    return pool[: seen + count][-count:]


def rl_question_count(config: Config, train: Sequence[Question]) -> int:
    wanted = (config.select and config.select.max_questions) or (config.train or TrainSettings()).max_questions
    return min(wanted, len(candidates(config, train)))


def seen_before(config: Config) -> set[str]:
    """The hashes of the questions that the config's model has been trained on already."""
    return set() if config.endpoint else trained_on(model_in(config.model))


def seen_after(config: Config, train: Sequence[Question]) -> set[str]:
    """Those, and all that the run may train on."""
    seen = seen_before(config) | hashes_of(train if config.trains else [])
    if config.sft and config.sft.from_run:
        seen |= trained_on(str(RunFolder(Path(config.sft.from_run).expanduser()).model("sft")))
    return seen
