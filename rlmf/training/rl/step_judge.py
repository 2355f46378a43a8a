"""The judge, as the processes of a training run share it."""

import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from typing import NamedTuple, TypeVar

from accelerate.utils import gather_object

from rlmf.core.records import Question
from rlmf.core.tags import find_pairs, parse, plain_text
from rlmf.judge.agreement import Comparison, intrinsic_confidence, others
from rlmf.judge.client import Judge
from rlmf.judge.grading import grade
from rlmf.judge.local import serving
from rlmf.judge.verdicts import FIRST_RULE, RULE
from rlmf.support.errors import RLMFError, UserError
from rlmf.text.claims import which_claim
from rlmf.training.config import RLMFConfig
from rlmf.training.stopping import StoppedError, stop_was_asked

Result = TypeVar("Result")

_SECONDS_BETWEEN_MEETINGS = 1


class JudgeFailedError(StoppedError):
    """The judge gave no verdicts for a step. The weights are sound, so the run is saved and can be resumed."""


class JudgeRefusedError(JudgeFailedError, UserError):
    """For what the user must put right, such as a spent quota."""


class Judged(NamedTuple):
    """For every completion of the step, across all processes."""

    intrinsic: list[list[float | None]]
    samples: list[int]
    """How many each was judged against."""
    correct: list[bool | None]
    cost: dict[str, float]


class StepJudge:
    """Only the first process asks, so that a pair which repeats across processes is sent once."""

    def __init__(self, config: RLMFConfig) -> None:
        self._config, self.rule = config, RULE
        self.judge: Judge | None = None
        if config.process_index == 0:
            lifetime = ExitStack()
            weakref.finalize(self, lifetime.close)
            self.judge = Judge(lifetime.enter_context(serving(config.judge_settings)))

    def __call__(
        self, mine: list[tuple[Question, str]], group_size: int, meanwhile: Callable[[], Result]
    ) -> tuple[Judged, Result]:
        """The verdicts, and the result of this process's own work, which a GPU does while the judge is at its."""
        # A process holds only a slice of each group, and agreement needs all of it.
        answered = gather_object(mine)
        start = partial(self._start, answered, group_size)
        if self._config.use_cpu:
            # A judge on this machine needs the same cores, and threads that share one wait for each other.
            result, pending = meanwhile(), start()
        else:
            pending, result = start(), meanwhile()
        # The processes meet often, so that none times out on a slow judge, and a request to stop is heard.
        while True:
            done = pending is not None and wait([pending], _SECONDS_BETWEEN_MEETINGS).done
            outcomes, stops = zip(
                *gather_object([(pending.result() if pending and done else None, stop_was_asked())]), strict=True
            )
            if any(stops):
                raise StoppedError("Stopping, as asked.")
            if isinstance(outcomes[0], JudgeFailedError):
                raise outcomes[0]
            if outcomes[0]:
                return outcomes[0], result

    def _start(
        self, answered: Sequence[tuple[Question, str]], group_size: int
    ) -> Future[Judged | JudgeFailedError] | None:
        if (judge := self.judge) is None:
            return None
        plain = [
            (question, plain_text(text) if self.rule == FIRST_RULE else to_grade(question, text))
            for question, text in answered
        ]
        compared = comparisons(
            answered, group_size, anchor=self._config.anchor, counts_itself=self._config.counts_itself
        )
        samples = [len(list(filter(str.strip, each.samples))[: self._config.max_samples]) for each in compared]
        outcome: Future[Judged | JudgeFailedError] = Future()

        def ask() -> None:
            before, started = asdict(judge.cost), time.monotonic()
            try:
                intrinsic = intrinsic_confidence(
                    judge, compared, soft=self._config.soft, max_samples=self._config.max_samples, rule=self.rule
                )
                correct = grade(judge, plain)
                cost = {name: now - before[name] for name, now in asdict(judge.cost).items()}
                outcome.set_result(Judged(intrinsic, samples, correct, cost | {"seconds": time.monotonic() - started}))
            except RLMFError as error:
                outcome.set_result(
                    (JudgeRefusedError if isinstance(error, UserError) else JudgeFailedError)(str(error))
                )
            except BaseException as error:
                outcome.set_exception(error)

        # A daemon, so that a run which is told to stop need not wait for a judge that is down.
        threading.Thread(target=ask, daemon=True).start()
        return outcome


def to_grade(question: Question, text: str) -> str:
    """Without the sentences that claim nothing, or "Could it be Lima?" would be a guess with no confidence at stake."""
    pairs = find_pairs(text)
    claims = which_claim(question.question, [pair.sentence.text for pair in pairs])
    for pair, is_a_claim in zip(reversed(pairs), reversed(claims), strict=True):
        if not is_a_claim:
            text = text[: pair.sentence.outer_start] + text[pair.confidence.outer_end :]
    return plain_text(text)


def comparisons(
    answered: Sequence[tuple[Question, str]], group_size: int, *, anchor: bool = False, counts_itself: bool = False
) -> list[Comparison]:
    """Each completion of a step against the others of its group, or against its question's anchor samples."""
    plain = [plain_text(text) for _, text in answered]
    compared = []
    for index, (question, text) in enumerate(answered):
        place = index % group_size
        if anchor:
            samples = list(map(plain_text, (question.model_extra or {})["anchor"]))
        else:
            samples = [plain[index]] * counts_itself + others(plain[index - place : index - place + group_size], place)
        compared.append(Comparison(question.question, [s.text for s in parse(text)], samples))
    return compared
