"""The stage that puts the main system's confidences into words, as the system `rewritten`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rlmf.core.records import Answer
from rlmf.hedges.map import load_map
from rlmf.pipeline.exams import Exam, wording
from rlmf.pipeline.job import Job
from rlmf.pipeline.planner import Plan
from rlmf.rewriting.rewrite import SYSTEM, as_system, rewrite
from rlmf.rewriting.settings import RewriteSettings
from rlmf.support.files import read_records, write_records


def add_rewriting(plan: Plan, settings: RewriteSettings, evaluated: str) -> None:
    """`evaluated` is the stage whose answers are rewritten."""
    exam = plan.stages[evaluated].work
    assert isinstance(exam, Exam)
    files = replace(exam, system=SYSTEM).files(plan.folder)
    outputs = list(files)
    plan.add(
        evaluated.replace(f"evaluate:{exam.system}", "rewrite"),
        "run",
        partial(_rewrite, settings, list(zip(exam.outputs(plan.folder), outputs, strict=True))),
        outputs,
        after=[evaluated],
        keys=[f"rewrite.{key}" for key in type(settings).model_fields if key != "endpoint"],
        also={"the hedge map": load_map(settings.hedge_map).name} | plan.rater,
        place="alone" if settings.model and not settings.endpoint else "here",
        questions=files,
    )


def _rewrite(settings: RewriteSettings, files: Sequence[tuple[Path, Path]], job: Job) -> None:
    hedge_map, rater = load_map(settings.hedge_map), wording(job).rater
    # The first file shows that the stage finished, so it is written last.
    for source, target in reversed(files):
        hedged = rewrite(list(read_records(source, Answer)), settings, job.config.seed, job.folder.journal("rewriter"))
        write_records(target, as_system(hedged, hedge_map, rater))
