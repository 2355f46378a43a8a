"""What a run does for ESMA: evolve, take the two-prompt test before and after, and patch."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from rlmf.core.records import Question
from rlmf.esma.settings import EsmaSettings, EvolveSettings
from rlmf.evaluation.trained_on import unseen
from rlmf.judge.client import Judge
from rlmf.metrics.findings import Findings, first_labelled, read_findings
from rlmf.support.errors import UserError

logger = logging.getLogger(__name__)

# The keys of a config that each result depends on. One that ends in a dot stands for a section.
EVOLVE_KEYS = (
    *(f"esma.{key}" for key in EvolveSettings.model_fields if key not in ("prompts", "save_steps")),
    *(f"esma.prompts.{key}" for key in ("instruction", "examples", "max_tokens", "know")),
    "judge.grading",
)
TEST_KEYS = ("esma.prompts.", "esma.test_questions")
PATCH_KEYS = ("esma.prompts.", "esma.patch.")


class EsmaRun:
    """`model` is the base, `held_out` the questions of `settings.split`, and `seen` what the base was trained on.

    Each `_outputs` lists what that work writes, and each `_answers` counts the answers that it has graded.
    """

    def __init__(
        self,
        settings: EsmaSettings,
        model: str,
        folder: Path,
        train: Sequence[Question],
        held_out: Sequence[Question],
        seen: Collection[str],
    ) -> None:
        self._settings, self._base, self._folder, self._evolved = settings, model, folder, str(folder / "model")
        self._train = _labelled(train, "train")
        if not (fit := unseen(_labelled(held_out, settings.split), seen)):
            raise UserError(f"{model} was trained on every labelled {settings.split} question. Give it others.")
        patch = settings.patch
        self._tested = first_labelled(fit, settings.test_questions)
        self._patched = first_labelled(fit, patch.questions) if patch else []
        self._knows, self._patching = _figure_files(folder, settings)

        self.evolve_outputs = [folder / "model", folder]
        self.test_outputs = [self._knows, self._knows.parent]
        self.patch_outputs = [self._patching, self._patching.parent]
        answering = 1 if settings.shared_answers else settings.population
        self.evolve_answers = settings.iterations * settings.batch_size * answering
        self.test_answers = 4 * len(self._tested)
        self.patch_answers = (2 + len(patch.percents) * len(patch.ends)) * len(self._patched) if patch else 0

    def evolve(self, judge: Judge, seed: int) -> None:
        """Every rank of a launch calls this."""
        from rlmf.esma.evolving import evolve

        evolve(self._base, self._train, judge, self._settings, self._folder, seed)

    def test(self, judge: Judge) -> None:
        """Give the base and the evolved model the two-prompt test, and write its figures and their answers."""
        from rlmf.esma.measuring import before_and_after

        findings = before_and_after(self._base, self._evolved, self._tested, judge, self._settings, self._knows.parent)
        findings.save(self._knows)
        logger.info("The two-prompt test, before and after: %s", self._knows)

    def patch(self, judge: Judge) -> None:
        """Test the model with only a part of its changes applied, and write the figures and their plot."""
        from rlmf.esma.measuring import patched, plot_patches

        findings = patched(self._base, self._evolved, self._patched, judge, self._settings, self._patching.parent)
        plot_patches(findings, picture := self._patching.with_suffix(".png"))
        findings.save(self._patching)
        logger.info("d′ against the share of the change: %s", picture)


def esma_findings(folder: Path, settings: EsmaSettings) -> list[Findings]:
    """What the finished stages found. `folder` is the run's `esma/`."""
    return list(map(read_findings, _figure_files(folder, settings)[: 2 if settings.patch else 1]))


def _figure_files(folder: Path, settings: EsmaSettings) -> tuple[Path, Path]:
    return folder / settings.split / "knows/knows.json", folder / settings.split / "patching/patching.json"


def _labelled(questions: Sequence[Question], split: str) -> list[Question]:
    if not (labelled := [question for question in questions if question.is_labelled]):
        raise UserError(f"ESMA needs gold answers, and the {split} split has none. Check with `rlmf data show`.")
    return labelled
