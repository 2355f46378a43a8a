"""With `train.anchor`: as many samples as a group would give each completion, from the model that RL starts with."""

from typing_extensions import override

from rlmf.pipeline.config import Config
from rlmf.pipeline.questions import rl_question_count
from rlmf.pipeline.stage import GENERATION_KEYS, Plan, Run, Stage
from rlmf.pipeline.stages.train import needed_by_rl, rl_questions, start_of_rl
from rlmf.support.files import write_records
from rlmf.support.progress import in_batches
from rlmf.training.settings import GROUP_SIZE


class AnchorsStage(Stage):
    """Its samples are drawn once, so g against them does not move as the policy does."""

    @classmethod
    @override
    def plan(cls, plan: Plan) -> None:
        if plan.config.train and plan.config.train.trainer_arguments.get("anchor"):
            after = needed_by_rl(plan.config)
            stage = cls(name="anchors", command="train", outputs=[plan.folder.anchors], after=after)
            plan.add(stage, ["train.only.", "train.max_questions", "train.num_generations", *GENERATION_KEYS])

    @override
    def count_generations(self, plan: Plan, processes: int) -> int:
        return rl_question_count(plan.config, plan.splits["train"]) * _samples(plan.config)

    @override
    def run(self, run: Run) -> None:
        model, anchored = run.model(start_of_rl(run.config)), []
        for batch in in_batches("Anchor samples", rl_questions(run), "questions"):
            groups = model.sample(batch, _samples(run.config), run.config.seed, more_room=False)
            for question, group in zip(batch, groups, strict=True):
                anchored.append(question.model_copy(update={"anchor": [each.text for each in group]}))
        write_records(run.folder.anchors, anchored)


def _samples(config: Config) -> int:
    assert config.train is not None
    return int(config.train.trainer_arguments.get("num_generations", GROUP_SIZE)) - 1
