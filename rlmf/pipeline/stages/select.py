"""Data selection: the questions that RL trains on."""

from typing_extensions import override

from rlmf.core.systems import BASE
from rlmf.judge.client import Judge
from rlmf.judge.verdicts import JudgeCost
from rlmf.pipeline.questions import candidates, rl_question_count
from rlmf.pipeline.stage import PROMPT_KEYS, Plan, Run, Stage
from rlmf.pipeline.stages.sft import borrow
from rlmf.runs import RunFolder
from rlmf.support.files import write_records


class SelectStage(Stage):
    """It scores candidates with the untrained model, unless the strategy is `random`, and keeps those for RL."""

    @classmethod
    @override
    def plan(cls, plan: Plan) -> None:
        if settings := plan.config.select:
            eligible, selected = candidates(plan.config, plan.splits["train"]), plan.folder.selected
            pairs = len(eligible) * (settings.samples - 1) if settings.strategy == "active" else None
            stage = cls(name="select", command="select", outputs=[selected, selected.parent], pairs=pairs)
            # Unless the judge measures it, each answer is rated in a generation of its own.
            rated = 2 * (1 if settings.score == "first" else settings.samples)
            stage.generations = len(eligible) * {"random": 0, "active": settings.samples}.get(settings.strategy, rated)
            plan.add(stage, ["select.", *PROMPT_KEYS, "sampling.", "train.only.", "train.max_questions"])

    @override
    def run(self, run: Run) -> JudgeCost | None:
        from rlmf.evaluation.answering import Wording
        from rlmf.hedges.map import load_map
        from rlmf.training import selection

        config, settings, judge = run.config, run.config.select, None
        assert settings is not None
        if config.sft and config.sft.from_run:
            borrow(RunFolder.at(config.sft.from_run).journal(BASE), run.folder.journal(BASE))
        split = run.questions("train")
        eligible, count = candidates(config, split), rl_question_count(config, split)
        values: list[float | None] = [None] * len(eligible)
        if settings.strategy != "random":
            model = run.model(BASE, config.profile.model_copy(update={"instruction": settings.instruction}))
            if settings.strategy == "active":
                judge, wording = Judge(run.judge.model_copy(update={"grading": "match"})), Wording(load_map())
                scores = list(selection.measured_faithfulness(model, judge, eligible, settings, wording, config.seed))
            else:
                scores = list(selection.self_ratings(model, eligible, settings, config.seed))
            write_records(run.folder.selected.with_name("scores.jsonl"), scores)
            selection.warn_if_random(scores, count)
            values = [each.score for each in scores]
        write_records(run.folder.selected, selection.choose(eligible, values, settings.strategy, count, config.seed))
        return judge.cost if judge else None
