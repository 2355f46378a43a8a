"""What every probe works with: the model, the questions, a judge, and a folder to write in."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from rlmf.core.errors import UserError
from rlmf.core.files import write_records
from rlmf.core.progress import in_batches
from rlmf.core.records import Answer, Message, Question
from rlmf.data.questions import read_questions
from rlmf.data.splits import normalised, split_questions
from rlmf.evaluation.scoring import plain_answer
from rlmf.judge.client import Judge
from rlmf.judge.grading import grade
from rlmf.judge.local import serving
from rlmf.metrics.findings import Findings, Group, first_labelled
from rlmf.models.odds import Odds
from rlmf.models.subject import Subject
from rlmf.probes.settings import ProbeConfig, ProbeSettings

logger = logging.getLogger(__name__)

_PROMPTS_AT_ONCE = 128
_LOW_COVERAGE = 0.5


class Bench:
    """The data is read, and the judge started, only if a probe needs them."""

    def __init__(self, config: ProbeConfig[Any], stack: ExitStack) -> None:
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
        return split_questions(read_questions(self.config.data), self.config.data, self.seed)

    def held_out(self, settings: ProbeSettings) -> list[Question]:
        """The labelled questions that a probe reports on."""
        if not (questions := first_labelled(self.splits[settings.split], settings.max_questions)):
            raise UserError(
                f"No question of the {settings.split} split has a gold answer. Check with `rlmf data show`."
            )
        return questions

    def to_learn_from(self, split: str, tested: Sequence[Question]) -> list[Question]:
        """A split's labelled questions, without those tested: an answers file need not follow our splits."""
        taken = {normalised(question.question) for question in tested}
        return [q for q in self.splits[split] if q.is_labelled and normalised(q.question) not in taken]

    def graded(self, answers: Sequence[Answer]) -> list[Answer]:
        """A grade that an answer already has stands."""
        lacking = [n for n, answer in enumerate(answers) if answer.correct is None and answer.is_labelled]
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

    def finish(self, probe: str, settings: ProbeSettings, answers: Sequence[Answer], groups: list[Group]) -> Findings:
        used = {"seed": self.seed, "grading": self.config.judge.grading} | settings.model_dump(mode="json")
        findings = Findings(probe=probe, model=self.config.model, settings=used, groups=groups)
        write_records(self.out / "answers.jsonl", answers)
        findings.save(self.out / f"{probe}.json")
        for group in groups:
            if (coverage := group.figures.get("coverage")) and coverage.value < _LOW_COVERAGE:
                logger.warning(
                    "%s, %s: the options hold only %.0f%% of the next token's probability. Examples may raise that.",
                    *(group.dataset, group.condition, 100 * coverage.value),
                )
        return findings


@contextmanager
def opened(config: ProbeConfig[Any]) -> Iterator[Bench]:
    with ExitStack() as stack:
        bench = Bench(config, stack)
        if config.judge.urls:
            # A wrong URL or key must show before the model loads.
            logger.info("Using the judge %s.", bench.judge.name)
        yield bench
