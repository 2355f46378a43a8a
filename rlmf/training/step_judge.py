"""The judge, as the processes of a training run share it."""

import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from typing import NamedTuple

from accelerate.utils import gather_object

from rlmf.core.errors import RLMFError, UserError
from rlmf.core.records import Question
from rlmf.core.tags import parse, plain_text
from rlmf.judge.agreement import Comparison, intrinsic_confidence, others
from rlmf.judge.client import Judge
from rlmf.judge.grading import grade
from rlmf.judge.local import serving
from rlmf.training.config import RLMFConfig


class JudgeFailedError(RLMFError):
    """Raised on every process at once, so that they can save a checkpoint together."""


class JudgeRefusedError(JudgeFailedError, UserError):
    """The same, for what the user must put right, such as a spent quota."""


class Judged(NamedTuple):
    """For every completion of the step, across all processes."""

    intrinsic: list[list[float | None]]
    correct: list[bool | None]
    cost: dict[str, float]


class StepJudge:
    """Only the first process asks, so that a pair which repeats across processes is sent once."""

    def __init__(self, config: RLMFConfig) -> None:
        self._config = config
        self.judge: Judge | None = None
        if config.process_index == 0:
            lifetime = ExitStack()
            weakref.finalize(self, lifetime.close)
            self.judge = Judge(lifetime.enter_context(serving(config.judge_settings)))

    def __call__(self, mine: list[tuple[Question, str]], group_size: int) -> Judged:
        # A process holds only a slice of each group, and agreement needs all of it.
        answered = gather_object(mine)
        outcome: Judged | JudgeFailedError | None = None
        if self.judge:
            try:
                outcome = self._ask(self.judge, answered, group_size)
            except RLMFError as error:
                outcome = (JudgeRefusedError if isinstance(error, UserError) else JudgeFailedError)(str(error))
        shared = gather_object([outcome])[0]
        if isinstance(shared, JudgeFailedError):
            raise shared
        return shared

    def _ask(self, judge: Judge, answered: Sequence[tuple[Question, str]], group_size: int) -> Judged:
        before = asdict(judge.cost)
        intrinsic = intrinsic_confidence(
            judge, comparisons(answered, group_size), soft=self._config.soft, max_samples=self._config.max_samples
        )
        correct = grade(judge, [(question, plain_text(text)) for question, text in answered])
        return Judged(intrinsic, correct, {name: now - before[name] for name, now in asdict(judge.cost).items()})


def comparisons(answered: Sequence[tuple[Question, str]], group_size: int) -> list[Comparison]:
    """Each completion of a step against the others of its group."""
    plain = [plain_text(text) for _, text in answered]
    compared = []
    for index, (question, text) in enumerate(answered):
        place = index % group_size
        group = plain[index - place : index - place + group_size]
        compared.append(Comparison(question.question, [s.text for s in parse(text)], others(group, place)))
    return compared
