"""With `evaluate.checkpoints`: every whole checkpoint of RL answers on validation, and the best becomes the model."""

import logging
from pathlib import Path

from typing_extensions import override

from rlmf.core.records import Answer
from rlmf.evaluation.choosing import best_of, merit
from rlmf.evaluation.trained_on import save_trained_on
from rlmf.judge.client import Judge
from rlmf.judge.verdicts import JudgeCost
from rlmf.models.model import Model
from rlmf.pipeline.config import Config
from rlmf.pipeline.questions import ByDataset, for_choosing, seen_after
from rlmf.pipeline.stage import Forecast, Plan, Run, Stage
from rlmf.pipeline.stages.evaluate import EVALUATION_KEYS, answers_of
from rlmf.runs import RunRecord
from rlmf.support.errors import UserError
from rlmf.support.files import write_records
from rlmf.training.checkpoints import save_as_model, step_of, whole_checkpoints

logger = logging.getLogger(__name__)


class CheckpointsStage(Stage):
    """It takes half of validation, and copies the checkpoint with the highest `merit` to `best`."""

    system: str
    trained_by: str
    questions: ByDataset
    only: Path | None = None
    """For a watcher: this one checkpoint answers, and none is chosen."""

    @classmethod
    @override
    def plan(cls, plan: Plan) -> None:
        settings = plan.config.evaluate
        if not (settings and settings.checkpoints):
            return
        for training in (each for each in plan.trained if each.has_checkpoints):
            if not (questions := for_choosing(plan.splits["validation"], settings.max_questions)):
                raise UserError(
                    "Checkpoints are chosen on validation, and the data leaves no question for it. Add more."
                )
            stage = cls(
                name=f"checkpoints:{training.name}",
                command="evaluate",
                outputs=[plan.folder.path / training.name / "best"],
                after=[training.name],
                pairs=sum(map(len, questions.values())) * settings.samples,
                generations=sum(map(len, questions.values())) * (1 + settings.samples),
                system=training.system,
                trained_by=training.name,
                questions=questions,
            )
            plan.add(stage, EVALUATION_KEYS, {"evaluate.checkpoints": True, "readout": _stated(plan.config)})

    @override
    def check(self, plan: Plan, processes: int) -> Forecast:
        return Forecast(self.pairs, per=" a checkpoint")

    @override
    def count_generations(self, plan: Plan, processes: int) -> int:
        [training] = (each for each in plan.trained if each.name == self.trained_by)
        return self.generations * training.count_checkpoints(plan, processes)

    @override
    def outdates(self, record: RunRecord, *, has_changed: bool) -> set[str]:
        """Answers of the last checkpoint must not stand beside those of the one that is chosen now."""
        return {name for name, each in record.stages.items() if each.is_evaluation and self.trained_by in each.after}

    @override
    def run(self, run: Run) -> JudgeCost:
        judge, folder = Judge(run.judge), run.folder.path / self.trained_by
        if self.only:
            _evaluate(run, judge, self.system, self.only, self.questions)
            return judge.cost
        answers = {
            checkpoint: _evaluate(run, judge, self.system, checkpoint, self.questions)
            for checkpoint in reversed(whole_checkpoints(folder))
        }
        if not answers:
            raise UserError(f"{folder} holds no checkpoint. Leave out evaluate.checkpoints.")
        save_as_model(best_of(answers), run.training_profile(), "best")
        save_trained_on(seen_after(run.config, run.questions("train")), self.outputs[0])
        return judge.cost


def _evaluate(run: Run, judge: Judge, system: str, checkpoint: Path, datasets: ByDataset) -> list[Answer]:
    marks, trained_by = {"checkpoint": step_of(checkpoint), "used_to_choose": True}, checkpoint.parent.name
    every = []
    # A watcher may be at the same checkpoint. Whoever comes second finds its samples in the journal.
    with run.folder.locked(f"sweep:{trained_by}", wait=True):
        journal = run.folder.journal(f"{trained_by}-{checkpoint.name}")
        profile = run.config.profile.model_copy(update={"readout": _stated(run.config)})
        model = Model(str(checkpoint), profile, journal=journal, engine=run.config.engine)
        for dataset, questions in datasets.items():
            answers = [each.model_copy(update=marks) for each in answers_of(run, model, judge, system, questions)]
            write_records(run.folder.answers(system, checkpoint.name, dataset), answers)
            logger.info("%s on %s: %.3f", checkpoint.name, dataset, merit(answers))
            every += answers
        model.release()
    return every


def _stated(config: Config) -> str:
    """RL trains the stated number, so that is what a checkpoint is chosen by."""
    return "sampled" if config.readout == "sampled" else "expected"
