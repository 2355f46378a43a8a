"""What comes before a second round of pre-SFT: the first, and that model's judged answers to new questions."""

from pathlib import Path

from rlmf.core.records import Answer
from rlmf.core.systems import SFT
from rlmf.judge.verdicts import JudgeCost
from rlmf.models.model import Model
from rlmf.models.profile import saved_profile
from rlmf.pipeline.questions import sft_questions
from rlmf.pipeline.stage import GENERATION_KEYS, Plan, Run, Stage
from rlmf.pipeline.stages.drafts import ungrading
from rlmf.pipeline.stages.start import whole_weights
from rlmf.runs import RunFolder
from rlmf.support.files import read_records, remove, write_records
from rlmf.training.settings import JudgedAnswers

FIRST_ROUND, OWN_ANSWERS = "sft-first", "sft-answers"


def first_model(folder: RunFolder) -> Path:
    """The model after the first of two rounds."""
    return folder.path / SFT / "first" / "model"


def own_answers(folder: RunFolder) -> Path:
    """What the second round learns from."""
    return folder.path / SFT / "answers.jsonl"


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
    def plan(cls, plan: Plan) -> None:
        settings, model = plan.config.sft, first_model(plan.folder)
        if settings and settings.second_round and not settings.from_run:
            outputs, keys = [model, model.parent], [f"sft.{key}" for key, _ in settings if key != "second_round"]
            stage = cls(name=FIRST_ROUND, command="sft", outputs=outputs, after=["drafts"], place="ranks")
            plan.add(stage, [*keys, *GENERATION_KEYS])

    def run(self, run: Run) -> None:
        learn_the_drafts(run, first_model(run.folder).parent)


class OwnAnswersStage(Stage):
    """The first round was not fitted to them, so their F_gold is what the model will meet."""

    outlasts_more_data = True

    @classmethod
    def plan(cls, plan: Plan) -> None:
        if FIRST_ROUND in plan.stages:
            assert plan.config.sft is not None
            assert plan.config.sft.second_round is not None
            settings = plan.config.sft.second_round
            count = len(sft_questions(plan.config, plan.splits["train"]).second_round)
            stage = cls(
                name=OWN_ANSWERS,
                command="sft",
                outputs=[own_answers(plan.folder)],
                after=[FIRST_ROUND],
                pairs=count * settings.answers_each * settings.samples,
                generations=count * (1 + settings.samples),
            )
            plan.add(stage, [f"sft.second_round.{key}" for key in JudgedAnswers.model_fields])

    def run(self, run: Run) -> JudgeCost:
        from rlmf.evaluation.answering import answer_questions

        config, judge, weights = run.config, ungrading(run), str(first_model(run.folder))
        assert config.sft is not None
        assert config.sft.second_round is not None
        settings, journal = config.sft.second_round, run.folder.journal(self.name)
        profile = saved_profile(weights).model_copy(update={"readout": "sampled"})
        answers = answer_questions(
            Model(weights, profile, journal=journal, engine=config.engine),
            judge,
            sft_questions(config, run.questions("train")).second_round,
            system=SFT,
            samples=settings.samples,
            seed=config.seed,
            answers_each=settings.answers_each,
            more_room=False,
        )
        write_records(self.outputs[0], answers)
        remove(journal)
        return judge.cost
