"""One command of a probe: its model, questions and judge, and a folder where it replaces only its own results."""

import hashlib
import json
import logging
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import chain, count, islice
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from rlmf.core.records import Answer, Message, Question
from rlmf.core.tags import plain_text
from rlmf.data.questions import read_questions
from rlmf.data.settings import DataSettings
from rlmf.data.splits import question_key, split_questions
from rlmf.evaluation.answering import as_drawn, grade_completions
from rlmf.evaluation.scoring import needs_a_grade, with_grades
from rlmf.evaluation.trained_on import Asked, trained_on, unseen
from rlmf.judge.client import Judge
from rlmf.judge.local import serving
from rlmf.judge.settings import JudgeSettings
from rlmf.metrics.findings import Figures, Findings, Group, first_labelled, means
from rlmf.models.engine import Completion, Odds
from rlmf.models.model import Model
from rlmf.models.profile import Sampling
from rlmf.models.saved import is_ours
from rlmf.probes.settings import ProbeSettings, SampledSettings
from rlmf.support.errors import UserError
from rlmf.support.files import write_json, write_records
from rlmf.support.journal import key_for
from rlmf.support.progress import in_batches

logger = logging.getLogger(__name__)

_PROMPTS_AT_ONCE = 128
_LOW_COVERAGE = 0.5
_CHANGES_A_GRADE = {"urls", "kind", "model", "prompt", "grading"}
ANSWERS, HEAD = "answers.jsonl", "head"
_OWNER, _OWNER_FORMAT = ".probe.json", 1


class ProbeRun:
    """The data is read, and the judge started, only if a probe needs them. Leaving the block stops that judge."""

    def __init__(
        self,
        probe: str,
        settings: ProbeSettings,
        model: Model,
        name: str,
        data: DataSettings,
        judge: JudgeSettings,
        seed: int,
        out: Path,
    ) -> None:
        """`name` is the model's, as the user gave it."""
        self.probe, self.model, self.name, self.data, self.seed, self.out = probe, model, name, data, seed, out
        self.system = Path(name).name or name
        self.inputs: list[Any] = []
        """All that the results depend on beyond the settings, as JSON. It is whole before anything is written."""
        self._settings, self._judge, self._stack = settings, judge, ExitStack()

    def __enter__(self) -> Self:
        if self._judge.urls:
            # A wrong URL or key must show before the model loads.
            logger.info("Using the judge %s.", self.judge.name)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @cached_property
    def judge(self) -> Judge:
        """The judge that the settings name, or else one that is started on loopback."""
        return Judge(self._stack.enter_context(serving(self._judge)))

    @cached_property
    def splits(self) -> dict[str, list[Question]]:
        """The data's questions, by split. Once read, they count among the `inputs`."""
        splits = split_questions(read_questions(self.data), self.data, self.seed)
        self.inputs.append({name: _digest(questions) for name, questions in splits.items()})
        return splits

    @cached_property
    def folder(self) -> Path:
        """For the results: `out`, or a numbered folder in it if `out` holds another command's, or a user's edits.

        The journal is shared by all that write in `out`, so a variant reuses the samples, also of a hosted model.
        """
        folder = _claim(self.out, self.probe, self._command)
        if folder != self.out:
            logger.warning("%s holds other results, which are kept. These go in %s.", self.out, folder)
        return folder

    @cached_property
    def _command(self) -> str:
        judge = self._judge.model_dump(mode="json", include=_CHANGES_A_GRADE)
        settings = self._settings.model_dump(mode="json")
        return key_for(self.probe, self.model.identity, self.seed, settings, judge, self.inputs)

    @property
    def is_trained(self) -> bool:
        """It was saved with a profile, and is asked as that says."""
        return not self.model.endpoint and is_ours(self.model.name)

    def ask_for_short_answers(self, settings: SampledSettings) -> None:
        """Have the model answer under the probe's prompt, unless it was trained under one of its own."""
        if not self.is_trained:
            self.model.profile = settings.profile(Sampling(temperature=settings.temperature))

    def fit_to_test(self, questions: Sequence[Asked]) -> list[Asked]:
        """Without those that the model was trained on."""
        kept = unseen(questions, () if self.model.endpoint else trained_on(self.model.name))
        if questions and not kept:
            raise UserError(f"{self.name} was trained on all {len(questions)} questions. Give it others.")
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
        """A grade that an answer already has stands. Where all have one, no judge is started."""
        return with_grades(self.judge, answers) if any(map(needs_a_grade, answers)) else list(answers)

    def sampled(self, label: str, questions: Sequence[Question], count: int) -> list[tuple[Answer, float | None]]:
        """Per question, the first of `count` samples as its answer, and the share of the graded ones that are right."""
        found = []
        for batch in in_batches(label, questions, "questions"):
            groups = list(zip(batch, self.model.sample(batch, count, self.seed), strict=True))
            grades = iter(grade_completions(self.judge, [(question, each) for question, own in groups for each in own]))
            for question, [first, *others] in groups:
                own = list(islice(grades, count))
                known = [correct for correct in own if correct is not None]
                samples = [plain_text(each.text) for each in others if each.failure is None]
                drawn = as_drawn(first) | {"samples": samples, "correct": own[0], "system": self.system}
                found.append((Answer.model_validate(question.model_dump() | drawn), fmean(known) if known else None))
        return found

    def odds(self, label: str, conversations: Sequence[list[Message]], options: Sequence[str]) -> list[Odds | None]:
        """How likely each reply is to begin with each option. None where it was refused, or no option was listed."""
        found: list[Odds | None] = []
        for batch in in_batches(label, conversations, "prompts", _PROMPTS_AT_ONCE):
            found += self.model.odds(batch, options)
        if unread := found.count(None):
            logger.warning("%d of %d prompts were refused, or drew no option, and are left out.", unread, len(found))
        return found

    def finish(self, settings: ProbeSettings, answers: Sequence[Answer], groups: list[Group]) -> Findings:
        """Write the answers and the figures, and warn where the model did not follow the prompt."""
        used = {"seed": self.seed, "grading": self._judge.grading} | settings.model_dump(mode="json")
        findings = Findings(probe=self.probe, model=self.name, settings=used, groups=groups)
        write_records(self.folder / ANSWERS, answers)
        findings.save(self.folder / f"{self.probe}.json")
        _seal(self.folder, self.probe, self._command)
        for group in groups:
            if (coverage := group.figures.get("coverage")) and coverage.value < _LOW_COVERAGE:
                logger.warning(
                    "%s, %s: the options hold only %.0f%% of the next token's probability. Examples may raise that.",
                    *(group.dataset, group.condition, 100 * coverage.value),
                )
        return findings


def is_whole(answer: Answer | Completion) -> bool:
    """One that failed or was cut off is neither right nor wrong."""
    return not (answer.failure or answer.truncated)


def ungraded_shares(answers: Sequence[Answer]) -> Figures:
    """The shares of the answers that were cut off, and that a server refused or could not give."""
    cut, failed = [each.truncated for each in answers], [each.failure is not None for each in answers]
    return means({"cut_off": cut, "failed": failed})


def _digest(rows: Sequence[Question]) -> str:
    return key_for([row.model_dump_json(exclude_none=True) for row in rows])


def _claim(out: Path, probe: str, command: str) -> Path:
    """`out`, or where that holds something else, a numbered folder in it. `command` is a digest of all the inputs."""
    folders = chain([out], (out / f"{probe}-{number}" for number in count(2)))
    return next(folder for folder in folders if _is_of(folder, probe, command) or _take(folder, probe, command))


def _seal(folder: Path, probe: str, command: str) -> None:
    """Note what was written, so that a file which someone then edits counts as theirs."""
    write_json(folder / _OWNER, _owner(command, _digests(folder, probe)))


def _owner(command: str, files: dict[str, str]) -> dict[str, object]:
    return {"format": _OWNER_FORMAT, "command": command, "files": files}


def _digests(folder: Path, probe: str) -> dict[str, str]:
    paths = (folder / ANSWERS, folder / f"{probe}.json")
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.is_file()}


def _is_of(folder: Path, probe: str, command: str) -> bool:
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        owner = json.loads((folder / _OWNER).read_bytes())
        return bool(owner["command"] == command and _digests(folder, probe).items() <= owner["files"].items())
    return False


def _take(folder: Path, probe: str, command: str) -> bool:
    if any((folder / name).exists() for name in (ANSWERS, HEAD, f"{probe}.json")):
        return False
    # Of two commands that start together, only one can create the file.
    with suppress(FileExistsError):
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / _OWNER).open("x", encoding="ascii") as file:
            json.dump(_owner(command, {}), file)
        return True
    return False
