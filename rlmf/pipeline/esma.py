"""The stages of ESMA: evolving, the two-prompt test before and after, and patching."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rlmf.core.records import Question
from rlmf.esma.settings import EsmaSettings, EvolveSettings
from rlmf.evaluation.trained_on import unseen
from rlmf.judge.client import Judge
from rlmf.judge.verdicts import JudgeCost
from rlmf.metrics.findings import Findings, first_labelled, read_findings
from rlmf.pipeline.config import Config
from rlmf.pipeline.folder import RunFolder
from rlmf.pipeline.job import BASE, Job
from rlmf.pipeline.planner import Plan
from rlmf.pipeline.pools import seen_before
from rlmf.support.errors import UserError

logger = logging.getLogger(__name__)

_PROMPTS_IN_TRAINING = ("instruction", "examples", "max_tokens", "know")
_EVOLVING = (
    *(f"esma.{key}" for key in EvolveSettings.model_fields if key not in ("prompts", "save_steps")),
    *(f"esma.prompts.{key}" for key in _PROMPTS_IN_TRAINING),
    "judge.grading",
)


def add_esma(plan: Plan) -> None:
    """Add them under the command `esma`."""
    settings, folder = plan.config.esma, plan.folder.path / "esma"
    assert settings is not None
    for split in ("train", settings.split):
        if not any(question.is_labelled for question in plan.splits[split]):
            raise UserError(f"ESMA needs gold answers, and the {split} split has none. Check with `rlmf data show`.")

    if not (tested := _fit_to_test(plan.config, plan.splits[settings.split])):
        raise UserError(f"{plan.config.model} was trained on every labelled {settings.split} question. Give it others.")

    def add(name: str, work: Callable[..., JudgeCost], outputs: list[Path], answers: int, **more: Any) -> None:
        pairs = 0 if plan.config.judge.grading == "match" else answers
        plan.add(name, "esma", partial(work, settings=settings), outputs, pairs=pairs, **more)

    answers = settings.iterations * settings.batch_size * (1 if settings.shared_answers else settings.population)
    add("esma", _evolve, [folder / "model", folder], answers, keys=_EVOLVING, place="team")
    knows, patching = _figure_files(plan.folder, settings)
    answers = 4 * len(first_labelled(tested, settings.test_questions))
    keys = ["esma.prompts.", "esma.test_questions"]
    add(f"esma:{settings.split}", _test, [knows, knows.parent], answers, after=["esma"], keys=keys)
    if patch := settings.patch:
        answers = (2 + len(patch.percents) * len(patch.ends)) * len(first_labelled(tested, patch.questions))
        keys = ["esma.prompts.", "esma.patch."]
        add(f"esma:patching:{settings.split}", _patch, [patching, patching.parent], answers, after=["esma"], keys=keys)


def esma_findings(folder: RunFolder, settings: EsmaSettings) -> list[Findings]:
    """What the finished stages found."""
    return list(map(read_findings, _figure_files(folder, settings)[: 2 if settings.patch else 1]))


def _fit_to_test(config: Config, questions: Sequence[Question]) -> list[Question]:
    return unseen([question for question in questions if question.is_labelled], seen_before(config))


def _figure_files(folder: RunFolder, settings: EsmaSettings) -> tuple[Path, Path]:
    under = folder.path / "esma" / settings.split
    return under / "knows" / "knows.json", under / "patching" / "patching.json"


def _evolve(job: Job, settings: EsmaSettings) -> JudgeCost:
    from rlmf.esma.evolving import evolve

    judge, questions = Judge(job.judge), [question for question in job.questions("train") if question.is_labelled]
    evolve(job.model(BASE), questions, judge, settings, job.folder.path / "esma", job.config.seed)
    return judge.cost


def _test(job: Job, settings: EsmaSettings) -> JudgeCost:
    from rlmf.esma.measuring import before_and_after

    judge, (path, _) = Judge(job.judge), _figure_files(job.folder, settings)
    questions = first_labelled(_fit_to_test(job.config, job.questions(settings.split)), settings.test_questions)
    before_and_after(job.model(BASE), job.model("esma"), questions, judge, settings, path.parent).save(path)
    logger.info("The two-prompt test, before and after: %s", path)
    return judge.cost


def _patch(job: Job, settings: EsmaSettings) -> JudgeCost:
    from rlmf.esma.measuring import patched, plot_patches

    assert settings.patch is not None
    judge, (_, path) = Judge(job.judge), _figure_files(job.folder, settings)
    questions = first_labelled(_fit_to_test(job.config, job.questions(settings.split)), settings.patch.questions)
    findings = patched(job.model(BASE), job.model("esma"), questions, judge, settings, path.parent)
    plot_patches(findings, path.with_suffix(".png"))
    findings.save(path)
    logger.info("d′ against the share of the change: %s", path.with_suffix(".png"))
    return judge.cost
