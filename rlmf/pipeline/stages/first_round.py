"""What comes before a second round of pre-SFT: the first, and that model's judged answers to new questions."""

import logging
from collections.abc import Sequence
from pathlib import Path

from typing_extensions import override

from rlmf.core.records import Answer, Question
from rlmf.core.systems import SFT
from rlmf.judge.verdicts import JudgeCost
from rlmf.models.model import Model
from rlmf.models.profile import saved_profile
from rlmf.models.saved import model_in
from rlmf.pipeline.config import Config
from rlmf.pipeline.questions import sft_questions
from rlmf.pipeline.stage import GENERATION_KEYS, Forecast, Plan, Run, Stage
from rlmf.pipeline.stages.drafts import AnswersStage, ungrading
from rlmf.pipeline.stages.start import whole_weights
from rlmf.runs import RunFolder
from rlmf.support.files import read_records, write_records
from rlmf.training.settings import FEWEST_IN_A_SECOND_ROUND, JudgedAnswers, SecondRound

logger = logging.getLogger(__name__)

FIRST_ROUND, OWN_ANSWERS = "sft-first", "sft-answers"


def first_model(folder: RunFolder) -> Path:
    """The model after the first of two rounds."""
    return folder.path / SFT / "first" / "model"


def learn_the_drafts(run: Run, folder: Path) -> None:
    """The first round, or the only one."""
    from rlmf.training.sft.train import fine_tune

    config, drafts = run.config, read_records(run.folder.drafts, Answer)
    assert config.sft is not None
    fine_tune(whole_weights(config), drafts, config.sft, run.training_profile(), folder, config.seed)


class FirstRoundStage(Stage):
    """It is no system of its own, and the second round's settings do not reach it."""

    outlasts_more_data = True

    @classmethod
    @override
    def plan(cls, plan: Plan) -> None:
        settings, model = plan.config.sft, first_model(plan.folder)
        if settings and settings.second_round and not settings.from_run:
            outputs, keys = [model, model.parent], [f"sft.{key}" for key, _ in settings if key != "second_round"]
            stage = cls(name=FIRST_ROUND, command="sft", outputs=outputs, after=["drafts"], place="ranks")
            plan.add(stage, [*keys, *GENERATION_KEYS])

    @override
    def run(self, run: Run) -> None:
        learn_the_drafts(run, first_model(run.folder).parent)


class OwnAnswersStage(AnswersStage):
    """The first round was not fitted to them, so their g and F_gold are what the model will meet."""

    round = 1

    @classmethod
    @override
    def settings(cls, config: Config) -> SecondRound:
        return (config.sft and config.sft.second_round) or SecondRound()

    @classmethod
    @override
    def plan(cls, plan: Plan) -> None:
        if FIRST_ROUND in plan.stages:
            outputs = [plan.folder.own_answers]
            stage = cls.sized(plan, name=OWN_ANSWERS, command="sft", outputs=outputs, after=[FIRST_ROUND])
            plan.add(stage, [f"sft.second_round.{key}" for key in JudgedAnswers.model_fields])

    @override
    def check(self, plan: Plan, processes: int) -> Forecast:
        if why := _why_no_second_round(plan.config, plan.splits["train"]):
            logger.warning("The second round of pre-SFT is left out, so the stated number will be less sharp. %s", why)
            return Forecast()
        return super().check(plan, processes)

    @override
    def count_generations(self, plan: Plan, processes: int) -> int:
        is_left_out = _why_no_second_round(plan.config, plan.splits["train"])
        return 0 if is_left_out else super().count_generations(plan, processes)

    @override
    def run(self, run: Run) -> JudgeCost:
        from rlmf.evaluation.answering import answer_questions

        config, judge, weights = run.config, ungrading(run), str(first_model(run.folder))
        settings, questions = self.settings(config), sft_questions(config, run.questions("train"))[1].judged
        if _why_no_second_round(config, run.questions("train")):
            write_records(self.outputs[0], [])
            return judge.cost
        profile = saved_profile(weights).model_copy(update={"readout": "sampled"})
        model = Model(weights, profile, journal=run.folder.journal(self.name), engine=config.engine)
        answers = answer_questions(
            model,
            judge,
            questions,
            system=SFT,
            samples=settings.samples,
            seed=config.seed,
            answers_each=settings.answers_each,
            more_room=False,
        )
        self.write(run, model, list(answers), None)
        return judge.cost


def _why_no_second_round(config: Config, train: Sequence[Question]) -> str | None:
    from transformers import AutoConfig

    from rlmf.models.loading import base_of
    from rlmf.training.sft.neurons import FAMILIES, can_hold_a_probe

    model = model_in(config.model)
    while base := base_of(model):
        model = base
    if not sft_questions(config, train)[1].judged:
        return f"The first round leaves it fewer than {FEWEST_IN_A_SECOND_ROUND} questions. Add more."
    if not can_hold_a_probe(AutoConfig.from_pretrained(model)):
        return (
            f"It takes a model of type {', '.join(FAMILIES)}, with SiLU and no bias in its MLP. "
            "Set sft.second_round=null, and the first round gets its questions."
        )
    return None
