"""ESMA: evolving, the two-prompt test before and after, and patching."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from typing_extensions import override

from rlmf.core.records import Question
from rlmf.esma.stages import EVOLVE_KEYS, PATCH_KEYS, TEST_KEYS, EsmaRun, esma_findings
from rlmf.judge.client import Judge
from rlmf.judge.verdicts import JudgeCost
from rlmf.metrics.findings import Findings
from rlmf.pipeline.config import Config
from rlmf.pipeline.questions import seen_before
from rlmf.pipeline.stage import Plan, Run, Stage
from rlmf.pipeline.stages.start import whole_weights

Step = Literal["evolve", "test", "patch"]


class EsmaStage(Stage):
    """One of ESMA's three steps. Only evolving takes every process that trains."""

    step: Step

    @classmethod
    @override
    def plan(cls, plan: Plan) -> None:
        if (settings := plan.config.esma) is None:
            return
        esma = _esma(plan.config, plan.config.model, plan.splits["train"], plan.splits[settings.split])

        def add(step: Step, name: str, outputs: list[Path], answers: int, keys: Sequence[str]) -> None:
            pairs = 0 if plan.config.judge.grading == "match" else answers
            stage = cls(name=name, command="esma", outputs=outputs, after=["esma"], pairs=pairs, step=step)
            stage.generations = answers
            if step == "evolve":
                stage.after, stage.place = ["data"], "ranks"
            plan.add(stage, keys)
            if step == "evolve" and plan.keeps_its_questions:
                stage.moot += ("data",)

        add("evolve", "esma", esma.evolve_outputs, esma.evolve_answers, EVOLVE_KEYS)
        add("test", f"esma:{settings.split}", esma.test_outputs, esma.test_answers, TEST_KEYS)
        if settings.patch:
            add("patch", f"esma:patching:{settings.split}", esma.patch_outputs, esma.patch_answers, PATCH_KEYS)

    @override
    def run(self, run: Run) -> JudgeCost:
        assert run.config.esma is not None
        held_out, judge = run.questions(run.config.esma.split), Judge(run.judge)
        esma = _esma(run.config, whole_weights(run.config), run.questions("train"), held_out)
        match self.step:
            case "evolve":
                esma.evolve(judge, run.config.seed)
            case "test":
                esma.test(judge)
            case "patch":
                esma.patch(judge)
        return judge.cost

    @override
    def results(self, run: Run) -> list[Findings]:
        assert run.config.esma is not None
        return esma_findings(run.folder.path / "esma", run.config.esma) if self.step == "test" else []


def _esma(config: Config, model: str, train: Sequence[Question], held_out: Sequence[Question]) -> EsmaRun:
    assert config.esma is not None
    return EsmaRun(config.esma, model, config.folder.path / "esma", train, held_out, seen_before(config))
