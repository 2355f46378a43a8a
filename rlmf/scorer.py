"""A finished run, ready to answer: a question to hedged sentences, their confidence, and whether to hand over."""

import logging
import secrets
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import anyio

from rlmf.analysis.shipped import ShippedSystem, ThresholdOn, allow_own_readout, readout_of, shipped_system
from rlmf.analysis.shipped_judge import judge_for
from rlmf.core.records import Answer, Message, Question
from rlmf.core.tags import is_valid, plain_text
from rlmf.evaluation.scoring import has_passages, with_grounded
from rlmf.hedges.map import language_code, load_map
from rlmf.hedges.reading import hedged_to_tags
from rlmf.hedges.templates import Hedger
from rlmf.judge.settings import JudgeSettings
from rlmf.models.engine import Completion
from rlmf.models.reopening import endpoint_of, model_of, why_not_measured
from rlmf.readouts.calibration import Calibration
from rlmf.readouts.fitted import has_tokens
from rlmf.readouts.own import try_readouts, with_own_readouts
from rlmf.readouts.table import STATED, read_out, with_readout
from rlmf.replies import Reply, replies_to
from rlmf.support.errors import UserError, first_line
from rlmf.support.files import validated
from rlmf.support.own import is_own
from rlmf.transport.faults import RefusedError

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Passages = str | Sequence[str] | None
History = Sequence[Message] | None
Query = str | Mapping[str, Any] | Question
"""A question, or a row with the keys `question`, `context` and `messages`."""

_LOCAL_CALLERS = 16
# Evaluation lets an answer that reaches its limit go on to this many times that.
_ROOM = 4


class Scorer:
    """It answers under the prompt, sampling and read-out that a run measured. Any number of threads may share it.

    `run` is a run folder or an export. `system` and `readout` are by default those that its report ships, and
    `threshold` is the report's. `base_url` is a server that holds the model, `model` its name there, and `api_key_env`
    the variable with its key. `hedge_map`, `hedge_below` and `language` are as for `rlmf.hedge`.
    A read-out that is a `module:function` is imported only if `readout` names it.

    A judge is used only for a question with passages. It is the run's, unless `judge` is another's URL or
    `judge_model` an NLI model to start. `judge_key_env` is the variable with its key, and `judge=False` uses none.
    """

    def __init__(
        self,
        run: str | Path,
        *,
        system: str | None = None,
        readout: str | None = None,
        threshold: float | None = None,
        base_url: str | None = None,
        model: str | None = None,
        api_key_env: str | None = None,
        hedge_map: str | Path | None = None,
        hedge_below: float | None = None,
        language: str | None = None,
        judge: str | JudgeSettings | Literal[False] | None = None,
        judge_model: str | None = None,
        judge_key_env: str | None = None,
    ) -> None:
        for name, value in {"threshold": threshold, "hedge_below": hedge_below}.items():
            if value is not None and not is_valid(value):
                raise UserError(f"{name} is {value}. Give a number from 0 to 1, such as 0.9.")
        self._map = load_map(hedge_map)
        self._hedger = partial(
            Hedger, self._map, hedge_below=hedge_below, language=language and language_code(language)
        )
        shipped = shipped_system(run, system)
        self.name, self.system = Path(run).expanduser().resolve().name, shipped.name
        self.readout = readout_of(shipped, readout)
        if is_own(self.readout):
            allow_own_readout(run, shipped, self.readout, readout)
            try_readouts([self.readout], tagged=shipped.measured.writes_tags)
        endpoint = endpoint_of(shipped.measured, base_url, model, api_key_env)
        self.model = model_of(
            shipped.measured, shipped.model, self.readout, endpoint, has_a_fit=bool(shipped.calibration)
        )
        self.max_tokens = self.model.profile.sampling.max_tokens * (_ROOM if shipped.is_recorded else 1)
        self._tagged, self._calibration, self._warnings = shipped.measured.writes_tags, shipped.calibration, set[str]()
        self._has_plain_history = shipped.measured.has_plain_history
        self._judge = judge_for(run, shipped, endpoint, judge, judge_model, judge_key_env)
        self.threshold = shipped.summary.threshold
        self.threshold_on: ThresholdOn = shipped.summary.threshold_on
        self._drop_what_does_not_hold(shipped, insists=readout == "fitted")
        self._is_the_reports_threshold = threshold is None
        self._threshold_over = shipped.summary.threshold_over if threshold is None else "weakest"
        self.threshold = self.threshold if threshold is None else threshold
        if (ship := shipped.summary.ship) and ship.verdict not in (None, "ship"):
            logger.warning("The report's verdict on %s is: %s. %s", shipped.name, ship.verdict, " ".join(ship.reasons))
        self.model.load()

    def ask(
        self,
        question: Query,
        context: Passages = None,
        messages: History = None,
        *,
        seed: int | None = None,
        max_tokens: int | None = None,
    ) -> Reply:
        """One generation. `context` holds passages, and `messages` the earlier turns and any further system prompt."""
        return self._ask(_question(question, context, messages), seed, max_tokens, threading.Event())

    def score(self, question: Query, answer: str, context: Passages = None, messages: History = None) -> Reply:
        """For a text that you already have: the confidence that it would have had, had the model written it."""
        return self._score([self._as_asked(_question(question, context, messages))], _texts([answer], 1))[0]

    def ask_many(
        self, questions: Sequence[Query], *, seed: int | None = None, max_tokens: int | None = None
    ) -> list[Reply]:
        """Side by side. A question that the model refuses, as for its length, gets a reply with a `failure`."""
        return self._ask_many(questions, seed, max_tokens, threading.Event())

    def score_many(self, questions: Sequence[Query], answers: Sequence[str]) -> list[Reply]:
        """A text that the model refuses, as for its length, gets a reply with a `failure`."""
        asked = list(map(self._as_asked, _questions(questions)))
        return self._score_what_it_takes(asked, _texts(answers, len(asked)))

    async def ask_async(
        self,
        question: Query,
        context: Passages = None,
        messages: History = None,
        *,
        seed: int | None = None,
        max_tokens: int | None = None,
    ) -> Reply:
        """Cancelling it stops the model."""
        return await _in_a_thread(partial(self._ask, _question(question, context, messages), seed, max_tokens))

    async def score_async(
        self, question: Query, answer: str, context: Passages = None, messages: History = None
    ) -> Reply:
        return await _in_a_thread(lambda _: self.score(question, answer, context, messages))

    async def ask_many_async(
        self, questions: Sequence[Query], *, seed: int | None = None, max_tokens: int | None = None
    ) -> list[Reply]:
        return await _in_a_thread(partial(self._ask_many, questions, seed, max_tokens))

    async def score_many_async(self, questions: Sequence[Query], answers: Sequence[str]) -> list[Reply]:
        return await _in_a_thread(lambda _: self.score_many(questions, answers))

    def stream(
        self,
        question: Query,
        context: Passages = None,
        messages: History = None,
        *,
        seed: int | None = None,
        max_tokens: int | None = None,
        stop: Sequence[str] = (),
        called_off: threading.Event | None = None,
        by_sentence: bool = True,
    ) -> Iterator[Reply]:
        """The answer so far, at each new sentence. The last reply has a `finish`, unless it is called off.

        Without `by_sentence`, the last is the only one.
        """
        asked, called_off = self._as_asked(_question(question, context, messages)), called_off or threading.Event()
        if max_tokens is not None and max_tokens < 1:
            raise UserError(f"max_tokens is {max_tokens}. Give 1 or more.")
        seed, limit = secrets.randbelow(2**31) if seed is None else seed % 2**31, max_tokens or self.max_tokens
        # Under one seed, different questions would otherwise share their luck.
        luck = zlib.crc32(asked.question.encode(errors="replace"), seed) % 2**31
        completions = self.model.stream(asked, seed=luck, max_tokens=limit, called_off=called_off, tagged=self._tagged)
        stops = [stop] if isinstance(stop, str) else stop

        def read(completion: Completion, is_the_end: bool) -> Answer:
            return self._read([(asked, completion)], is_the_end=is_the_end)[0]

        return self._replies(asked, completions, read, seed, list(filter(None, stops)), by_sentence=by_sentence)

    def close(self) -> None:
        """Stop the judge, if one was started. It also stops with this process."""
        self._judge.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _score(self, questions: Sequence[Question], texts: Sequence[str]) -> list[Reply]:
        drawn = list(zip(questions, self.model.score(questions, texts, tagged=self._tagged), strict=True))

        def reply(question: Question, completion: Completion, answer: Answer) -> Reply:
            return next(self._replies(question, [completion], lambda *_: answer))

        return [reply(*each, answer) for each, answer in zip(drawn, self._read(drawn, is_the_end=True), strict=True)]

    def _score_what_it_takes(self, questions: Sequence[Question], texts: Sequence[str]) -> list[Reply]:
        """A batch that the model refuses goes again in halves."""
        try:
            return self._score(questions, texts)
        except RefusedError as error:
            if len(questions) == 1:
                return [self._failed(error)]
        halves = slice(len(questions) // 2), slice(len(questions) // 2, None)
        return [reply for half in halves for reply in self._score_what_it_takes(questions[half], texts[half])]

    def _ask(self, question: Question, seed: int | None, max_tokens: int | None, called_off: threading.Event) -> Reply:
        replies = self.stream(question, seed=seed, max_tokens=max_tokens, called_off=called_off, by_sentence=False)
        return next(replies, Reply(failure="It was called off."))

    def _ask_many(
        self, questions: Sequence[Query], seed: int | None, max_tokens: int | None, called_off: threading.Event
    ) -> list[Reply]:
        def ask(question: Question) -> Reply:
            try:
                return Reply() if called_off.is_set() else self._ask(question, seed, max_tokens, called_off)
            except RefusedError as error:
                return self._failed(error)

        asked, endpoint = _questions(questions), self.model.endpoint
        with ThreadPoolExecutor(endpoint.concurrency * len(endpoint.urls) if endpoint else _LOCAL_CALLERS) as pool:
            try:
                return list(pool.map(ask, asked))
            finally:
                called_off.set()

    def _drop_what_does_not_hold(self, shipped: ShippedSystem, *, insists: bool) -> None:
        """A fit or a threshold holds only for the model, engine, sampling and read-out that it was made with."""
        lost: list[str] = []
        changed = why_not_measured(shipped.measured, self.model)
        why = changed or (
            self._calibration and self._calibration.mismatch(self.model.engine_name, self.model.profile.sampling)
        )
        remedy = "To fit it again, measure the model as you now run it, with `rlmf run audit`."
        if why and self._calibration:
            if insists:
                raise UserError(f"{why} So the fitted read-out does not hold. {remedy}")
            if self.readout == "fitted":
                lost.append("the fitted read-out gives way to tokens")
                self.readout = "tokens"
            if self._calibration.has_p_correct:
                lost.append("there is no p_correct")
            self._calibration = None
        if self.threshold_on == "p_correct":
            holds = bool(self._calibration and self._calibration.has_p_correct)
        else:
            # A stated number is the same under any engine.
            holds = self.readout == shipped.measured_readout and not changed and (not why or self.readout in STATED)
        if not holds:
            if self.threshold is not None:
                lost.append("the report's threshold is not used")
            self.threshold, self.threshold_on = None, "confidence"
        if lost and why:
            logger.warning("%s So %s. %s", why, ", and ".join(lost), remedy)
        elif lost:
            logger.warning("The report's threshold was not set for the %s read-out, so it is not used.", self.readout)

    def _as_asked(self, question: Question) -> Question:
        """Callers send our hedged text back. Shown that, a model copies its hedges and stops writing tags."""
        if not (self._tagged and question.messages):
            return question

        def as_measured(reply: str) -> str:
            tagged = hedged_to_tags(reply, self._map, percentages=bool(self.model.profile.percentages))
            return plain_text(tagged) if self._has_plain_history else tagged

        turns = [
            turn | {"content": as_measured(turn["content"])} if turn["role"] == "assistant" else turn
            for turn in question.messages
        ]
        return question.model_copy(update={"messages": turns})

    def _replies(
        self,
        question: Question,
        completions: Iterable[Completion],
        read: Callable[[Completion, bool], Answer],
        seed: int = 0,
        stops: Sequence[str] = (),
        *,
        by_sentence: bool = False,
    ) -> Iterator[Reply]:
        hedger = self._hedger(seed, question.question)
        for reply, answer in replies_to(completions, read, hedger, stops, by_sentence=by_sentence):
            yield replace(reply, below_threshold=self._is_below(reply, answer))

    def _read(self, drawn: Sequence[tuple[Question, Completion]], *, is_the_end: bool) -> list[Answer]:
        answers = [
            read_out(completion, self.readout, tagged=self._tagged).model_copy(update=dict(question))
            for question, completion in drawn
        ]
        if is_own(self.readout):
            answers = [with_readout(with_own_readouts(each, [self.readout]), self.readout) for each in answers]
        if is_the_end and any(map(has_passages, answers)):
            answers = self._judge.use(partial(with_grounded, answers=answers)) or answers
        answers = self._calibrated(answers, self._calibration) if self._calibration else answers
        for answer in answers if is_the_end else ():
            if answer.sentences and answer.readout != self.readout:
                self._warn_once(
                    f"An answer came without the log-probabilities that the {self.readout} read-out needs, so "
                    + (f"the {answer.readout} one stands." if answer.readout else "its confidence is unknown.")
                )
            if self._calibration and self._lacks_its_judge(answer):
                self._warn_once(
                    f"p_correct was fitted with the judge {self._calibration.judge!r:.100}, which is not in use. So it "
                    "leaves `grounded` out, and an answer with passages is below a threshold that the report set on "
                    "it. Name that judge with --judge, or pass a --threshold of your own."
                )
        return answers

    def _calibrated(self, answers: Sequence[Answer], calibration: Calibration) -> list[Answer]:
        read = calibration.model_copy(update={"readout": self.readout}).read(self.model, answers)
        for answer in read:
            # A fit that was made on tokens says nothing of an answer that comes without them.
            if calibration.p_correct and has_tokens(calibration.p_correct.weights) and not answer.word_logprobs:
                answer.p_correct = None
        return read

    def _lacks_its_judge(self, answer: Answer) -> bool:
        return bool(self._calibration and has_passages(answer) and self._calibration.lacks_its_judge(answer))

    def _is_below(self, reply: Reply, answer: Answer) -> bool | None:
        if self.threshold is None or not (reply.finish or self.threshold_on == "confidence"):
            return None
        if self.threshold_on == "p_correct":
            value = None if self._is_the_reports_threshold and self._lacks_its_judge(answer) else reply.p_correct
        elif answer.readout == self.readout or self.readout in STATED:
            value = reply.confidence if self._threshold_over == "mean" else reply.weakest
        else:
            # A threshold on token probabilities says nothing of a stated number.
            value = None
        has_an_unscored_claim = any(each.confidence is None and each.is_a_claim for each in reply.sentences)
        return has_an_unscored_claim or value is None or value < self.threshold - 1e-9

    def _failed(self, error: RefusedError) -> Reply:
        return Reply(failure=first_line(error), below_threshold=None if self.threshold is None else True)

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning("%s", message)


def _question(query: Query, context: Passages = None, messages: History = None) -> Question:
    if not isinstance(query, str | Mapping | Question):
        raise UserError(f"A question is a text, or a row with the key 'question', and not {query!r:.60}.")
    row: dict[str, Any] = {"question": query} if isinstance(query, str) else dict(query)
    row |= {key: value for key, value in {"context": context, "messages": messages}.items() if value is not None}
    if isinstance(row.get("context"), str):
        row["context"] = [row["context"]] if row["context"].strip() else None
    question = validated(Question, {key: row.get(key) for key in ("question", "context", "messages", "choices")})
    if not question.question.strip():
        raise UserError("The question is empty.")
    for turn in question.messages or []:
        if turn.get("role") not in ("system", "user", "assistant") or "content" not in turn:
            raise UserError(f"A message needs `content`, and a `role` of system, user or assistant: {turn!r:.80}")
    return question


def _questions(queries: Sequence[Query]) -> list[Question]:
    if isinstance(queries, str | Mapping | Question):
        raise UserError("A batch is a list of questions. For one question, use `ask` or `score`.")
    return list(map(_question, queries))


def _texts(answers: Sequence[str], count: int) -> list[str]:
    if isinstance(answers, str) or len(answers) != count or not all(isinstance(each, str) for each in answers):
        raise UserError(f"Give one answer, as text, for each of the {count} questions.")
    return list(answers)


async def _in_a_thread(work: Callable[[threading.Event], Result]) -> Result:
    """`work` is given an event that is set if its caller is cancelled."""
    called_off = threading.Event()
    try:
        return await anyio.to_thread.run_sync(work, called_off, abandon_on_cancel=True)
    finally:
        called_off.set()
