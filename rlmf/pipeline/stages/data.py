"""The run's own questions, split, and written where every later stage finds them."""

from typing_extensions import override

from rlmf.pipeline.stage import Plan, Run, Splits, Stage, digest
from rlmf.support.files import write_records


class DataStage(Stage):
    """It is planned only where a stage needs the run's own splits, which an audit does not."""

    splits: Splits
    uses_the_model = False

    @classmethod
    @override
    def plan(cls, plan: Plan) -> None:
        if plan.splits:
            files = [plan.folder.split(name) for name in reversed(list(plan.splits))]
            stage = cls(name="data", command=None, outputs=files, after=[], place="here", splits=plan.splits)
            plan.add(stage, also={"data": digest(plan.splits.values())})
            stage.goes_on = plan.outset.has_more_data

    @override
    def run(self, run: Run) -> None:
        for name, questions in self.splits.items():
            write_records(run.folder.split(name), questions)
