"""What every probe works with: the model, the questions, a judge, and a folder to write in."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from rlmf.core.records import Answer, Message, Question
from rlmf.data.questions import read_questions
from rlmf.data.splits import question_key, split_questions
from rlmf.evaluation.knowing import is_whole
from rlmf.evaluation.scoring import plain_answer
from rlmf.evaluation.trained_on import Asked, trained_on, unseen
from rlmf.judge.client import Judge
from rlmf.judge.grading import grade
from rlmf.judge.local import serving
from rlmf.metrics.findings import Findings, Group, first_labelled
from rlmf.models.odds import Odds
from rlmf.models.subject import Subject
from rlmf.probes.folder import ANSWERS, claim, seal
from rlmf.probes.settings import ProbeConfig, ProbeSettings
from rlmf.support.errors import UserError
from rlmf.support.files import write_records
from rlmf.support.journal import key_for
from rlmf.support.progress import in_batches

logger = logging.getLogger(__name__)

_PROMPTS_AT_ONCE = 128
_LOW_COVERAGE = 0.5
_CHANGES_A_GRADE = {"urls", "kind", "model", "prompt", "grading"}


class Bench:
    """The data is read, and the judge started, only if a probe needs them."""

    def __init__(self, probe: str, config: ProbeConfig[Any], stack: ExitStack) -> None:
        self.probe = probe
        self.inputs: list[Any] = []
        """All that the results depend on beyond the config, as JSON values. It is whole before anything is written."""
        self.config, self.seed, self.out, self._stack = config, config.seed, Path(config.out).expanduser(), stack
        if self.out.is_file() or self.out.suffix in (".json", ".jsonl"):
            raise UserError(f"A probe writes several files, so -o names a folder, and {self.out} is no folder's name.")
        endpoint = config.endpoint if config.endpoint.urls else None
        self.subject = Subject(config.model, endpoint=endpoint, engine=config.engine, journals=self.out / "journal")
        self.system = Path(config.model).name or config.model

    @cached_property
    def judge(self) -> Judge:
        return Judge(self._stack.enter_context(serving(self.config.judge)))

    @cached_property
    def splits(self) -> dict[str, list[Question]]:
        splits = split_questions(read_questions(self.config.data), self.config.data, self.seed)
        self.inputs.append({name: _digest(questions) for name, questions in splits.items()})
        return splits

    @cached_property
    def folder(self) -> Path:
        """For the results. The journal is shared by all that write in `out`."""
        folder = claim(self.out, self.probe, self._command)
        if folder != self.out:
            logger.warning("%s holds other results, which are kept. These go in %s.", self.out, folder)
        return folder

    @cached_property
    def _command(self) -> str:
        judge = self.config.judge.model_dump(mode="json", include=_CHANGES_A_GRADE)
        settings = self.config.probe.model_dump(mode="json")
        return key_for(self.probe, self.subject.identity, self.seed, settings, judge, self.inputs)

    def fit_to_test(self, questions: Sequence[Asked]) -> list[Asked]:
        """Without those that the model was trained on."""
        kept = unseen(questions, () if self.subject.endpoint else trained_on(self.subject.name))
        if questions and not kept:
            raise UserError(f"{self.config.model} was trained on all {len(questions)} questions. Give it others.")
        return kept

    def given(self, answers: Sequence[Answer]) -> list[Answer]:
        """Those of a user's answers that a probe reports on."""
        self.inputs.append(_digest(answers))
        return self.fit_to_test(answers)

    def held_out(self, settings: ProbeSettings) -> list[Question]:
        """The labelled questions that a probe reports on."""
        if not (questions := first_labelled(self.fit_to_test(self.splits[settings.split]), settings.max_questions)):
            raise UserError(
                f"No question of the {settings.split} split has a gold answer. Check with `rlmf data show`."
            )
        return questions

    def to_learn_from(self, split: str, tested: Sequence[Question]) -> list[Question]:
        """A split's labelled questions, without those tested: an answers file need not follow our splits."""
        taken = set(map(question_key, tested))
        return [q for q in self.splits[split] if q.is_labelled and question_key(q) not in taken]

    def graded(self, answers: Sequence[Answer]) -> list[Answer]:
        """A grade that an answer already has stands."""
        lacking = [n for n, answer in enumerate(answers) if answer.correct is None and answer.is_labelled]
        lacking = [n for n in lacking if is_whole(answers[n])]
        grades = grade(self.judge, [(answers[n], plain_answer(answers[n])) for n in lacking]) if lacking else []
        found = dict(zip(lacking, grades, strict=True))
        return [each.model_copy(update={"correct": found[n]}) if n in found else each for n, each in enumerate(answers)]

    def odds(self, label: str, conversations: Sequence[list[Message]], options: Sequence[str]) -> list[Odds | None]:
        found: list[Odds | None] = []
        for batch in in_batches(label, conversations, "prompts", _PROMPTS_AT_ONCE):
            found += self.subject.odds(batch, options)
        if unread := found.count(None):
            logger.warning("%d of %d prompts were refused, or drew no option, and are left out.", unread, len(found))
        return found

    def finish(self, settings: ProbeSettings, answers: Sequence[Answer], groups: list[Group]) -> Findings:
        used = {"seed": self.seed, "grading": self.config.judge.grading} | settings.model_dump(mode="json")
        findings = Findings(probe=self.probe, model=self.config.model, settings=used, groups=groups)
        write_records(self.folder / ANSWERS, answers)
        findings.save(self.folder / f"{self.probe}.json")
        seal(self.folder, self.probe, self._command)
        for group in groups:
            if (coverage := group.figures.get("coverage")) and coverage.value < _LOW_COVERAGE:
                logger.warning(
                    "%s, %s: the options hold only %.0f%% of the next token's probability. Examples may raise that.",
                    *(group.dataset, group.condition, 100 * coverage.value),
                )
        return findings


@contextmanager
def opened(probe: str, config: ProbeConfig[Any]) -> Iterator[Bench]:
    with ExitStack() as stack:
        bench = Bench(probe, config, stack)
        if config.judge.urls:
            # A wrong URL or key must show before the model loads.
            logger.info("Using the judge %s.", bench.judge.name)
        yield bench


def _digest(rows: Sequence[Question]) -> str:
    return key_for([row.model_dump_json(exclude_none=True) for row in rows])
