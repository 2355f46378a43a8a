"""The untrained model's plain answers, each with its g, which supervised training learns from."""

from rlmf.judge.client import Judge
from rlmf.judge.verdicts import JudgeCost
from rlmf.models.model import Model
from rlmf.pipeline.questions import draft_questions, drafting_profile
from rlmf.pipeline.stage import PROMPT_KEYS, Plan, Run, Stage
from rlmf.support.files import remove, write_records
from rlmf.training.settings import SftSettings


class DraftsStage(Stage):
    outlasts_more_data = True

    @classmethod
    def plan(cls, plan: Plan) -> None:
        if plan.config.sft and not plan.config.sft.from_run:
            cls.add_to(plan, "sft")

    @classmethod
    def add_to(cls, plan: Plan, command: str) -> None:
        settings = (plan.config.sft or SftSettings()).drafts
        pairs = len(draft_questions(plan.config, plan.splits["train"])) * settings.answers_each * settings.samples
        stage = cls(name="drafts", command=command, outputs=[plan.folder.drafts], pairs=pairs)
        plan.add(stage, ["sft.drafts.", *PROMPT_KEYS, "sampling.", "judge.prompt"])

    def run(self, run: Run) -> JudgeCost:
        from rlmf.training.sft.drafts import draw_drafts

        # Pre-SFT does not use correctness, so the judge is not paid for it.
        config, judge = run.config, Judge(run.judge.model_copy(update={"grading": "match"}))
        questions, settings = draft_questions(config, run.questions("train")), (config.sft or SftSettings()).drafts
        journal = run.folder.journal(self.name)
        model = Model(config.model, drafting_profile(config), journal=journal, engine=config.engine)
        write_records(run.folder.drafts, draw_drafts(model, judge, questions, settings, config.seed))
        remove(journal)
        return judge.cost
