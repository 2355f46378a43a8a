"""The main system's confidences, put into words, as the system `rewritten`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from typing_extensions import override

from rlmf.core.records import Answer, Question
from rlmf.core.systems import REWRITTEN
from rlmf.hedges.map import load_map
from rlmf.pipeline.stage import Plan, Run, Stage
from rlmf.pipeline.stages.evaluate import EvaluateStage, wording
from rlmf.rewriting.rewrite import as_system, rewrite
from rlmf.support.files import read_records, write_records


class RewriteStage(Stage):
    """It follows calibration, so the words are for the read-out that was chosen."""

    source: EvaluateStage

    @classmethod
    @override
    def plan(cls, plan: Plan) -> None:
        settings = plan.config.rewrite
        if not (settings and plan.config.evaluate):
            return
        source = [each for each in plan.of(EvaluateStage) if each.split == plan.config.evaluate.split][-1]
        stage = cls(
            name=source.name.replace(f"evaluate:{source.system.name}", "rewrite", 1),
            command="run",
            outputs=[plan.folder.answers(REWRITTEN, source.split, dataset) for dataset in source.questions],
            after=[source.name],
            place="alone" if settings.model and not settings.endpoint else "here",
            source=source,
        )
        if settings.model:
            # If each answer is one sentence, and needs every retry.
            stage.generations = sum(map(len, source.questions.values())) * (1 + settings.retries)
        keys = [f"rewrite.{key}" for key in type(settings).model_fields if key != "endpoint"]
        # Such as a calibration. A finished run of the first release has none, so their settings are not inherited.
        revising = [each.name for each in plan.stages.values() if source.name in each.after]
        stage.free += ("evaluate.self_judgment",)
        plan.add(stage, [*keys, "readout"], {"the hedge map": load_map(settings.hedge_map).name} | plan.rater)
        stage.after += revising

    @override
    def answer_files(self) -> Mapping[Path, Sequence[Question]]:
        return dict(zip(self.outputs, self.source.questions.values(), strict=True))

    @override
    def run(self, run: Run) -> None:
        settings, journal = run.config.rewrite, run.folder.journal("rewriter")
        assert settings is not None
        hedge_map, rater = load_map(settings.hedge_map), wording(run).rater
        # The first file shows that the stage finished, so it is written last.
        for source, path in reversed(list(zip(self.source.outputs, self.outputs, strict=True))):
            hedged = rewrite(list(read_records(source, Answer)), settings, run.config.seed, journal)
            write_records(path, as_system(hedged, hedge_map, rater))
