"""A finished run, ready to answer: a question to hedged sentences, their confidence, and whether to hand over."""

import logging
import secrets
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

import anyio

from rlmf.analysis.shipped import ShippedSystem, ThresholdOn, readout_of, shipped_system
from rlmf.core.records import Answer, Message, Question
from rlmf.core.tags import is_valid, plain_text
from rlmf.hedges.layout import Piece, listed_pieces, tagged_pieces
from rlmf.hedges.map import language_code, load_map
from rlmf.hedges.reading import hedged_to_tags
from rlmf.hedges.streaming import before_a_stop, not_yet_sent
from rlmf.hedges.templates import Flag, HedgedSentence, Hedger
from rlmf.models.engine import Completion
from rlmf.models.reopening import endpoint_of, model_of, why_not_measured
from rlmf.readouts.fitted import has_tokens
from rlmf.readouts.table import STATED, read_out
from rlmf.support.errors import UserError, first_line
from rlmf.support.files import validated
from rlmf.transport.chat_reply import Finish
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


@dataclass(frozen=True)
class ScoredSentence:
    text: str
    hedged: str
    confidence: float | None
    """None where it is unknown."""
    flags: tuple[Flag, ...] = ()
    """Why it has no phrase of the hedge map."""


@dataclass(frozen=True)
class Reply:
    hedged: str = ""
    """The answer, with its doubt in words."""
    confidence: float | None = None
    """How likely the model is to say the same again: the mean over the sentences."""
    p_correct: float | None = None
    """The chance that it is right. None where the run had too few labels to fit it."""
    below_threshold: bool | None = None
    """Whether to hand it over to a person. None where there is no threshold."""
    sentences: list[ScoredSentence] = field(default_factory=list)
    text: str = ""
    """As the model wrote it. Any tags hold the read-out's numbers."""
    readout: str | None = None
    finish: Finish | None = "stop"
    """Why it ended, or None while it is being streamed."""
    failure: str | None = None
    """In a batch, why this question has no answer."""
    prompt_tokens: int = 0
    completion_tokens: int = 0

    @property
    def truncated(self) -> bool:
        return self.finish == "length"


class Scorer:
    """It answers under the prompt, sampling and read-out that a run measured. Any number of threads may share it.

    `run` is a run folder or an export. `system` and `readout` are by default those that its report ships, and
    `threshold` is the report's. `base_url` is a server that holds the model, `model` its name there, and `api_key_env`
    the variable with its key. `hedge_map`, `hedge_below` and `language` are as for `rlmf.hedge`.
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
        endpoint = endpoint_of(shipped.measured, base_url, model, api_key_env)
        self.model = model_of(
            shipped.measured, shipped.model, self.readout, endpoint, has_a_fit=bool(shipped.calibration)
        )
        self.max_tokens = self.model.profile.sampling.max_tokens * (_ROOM if shipped.is_recorded else 1)
        self._tagged, self._calibration, self._has_warned = shipped.measured.writes_tags, shipped.calibration, False
        self.threshold = shipped.summary.threshold
        self.threshold_on: ThresholdOn = shipped.summary.threshold_on
        self._drop_what_does_not_hold(shipped, insists=readout == "fitted")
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
        return self.score_many([_question(question, context, messages)], [answer])[0]

    def ask_many(
        self, questions: Sequence[Query], *, seed: int | None = None, max_tokens: int | None = None
    ) -> list[Reply]:
        """Side by side. A question that the model refuses, as for its length, gets a reply with a `failure`."""
        return self._ask_many(questions, seed, max_tokens, threading.Event())

    def score_many(self, questions: Sequence[Query], answers: Sequence[str]) -> list[Reply]:
        asked = _questions(questions)
        if isinstance(answers, str) or len(answers) != len(asked) or not all(isinstance(a, str) for a in answers):
            raise UserError(f"Give one answer, as text, for each of the {len(asked)} questions.")
        scored = self.model.score(list(map(self._as_asked, asked)), answers, tagged=self._tagged)
        return [next(self._replies(question, [each], seed=0)) for question, each in zip(asked, scored, strict=True)]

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
        asked, called_off = _question(question, context, messages), called_off or threading.Event()
        if max_tokens is not None and max_tokens < 1:
            raise UserError(f"max_tokens is {max_tokens}. Give 1 or more.")
        seed, limit = secrets.randbelow(2**31) if seed is None else seed % 2**31, max_tokens or self.max_tokens
        # Under one seed, different questions would otherwise share their luck.
        luck = zlib.crc32(asked.question.encode(errors="replace"), seed) % 2**31
        completions = self.model.stream(
            self._as_asked(asked), seed=luck, max_tokens=limit, called_off=called_off, tagged=self._tagged
        )
        stops = [stop] if isinstance(stop, str) else stop
        return self._replies(asked, completions, seed, list(filter(None, stops)), by_sentence=by_sentence)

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
                return Reply(failure=first_line(error), below_threshold=None if self.threshold is None else True)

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
            if self._calibration.p_correct:
                lost.append("there is no p_correct")
            self._calibration = None
        if self.threshold_on == "p_correct":
            holds = bool(self._calibration and self._calibration.p_correct)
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
        turns = [
            turn | {"content": hedged_to_tags(turn["content"], self._map)} if turn["role"] == "assistant" else turn
            for turn in question.messages
        ]
        return question.model_copy(update={"messages": turns})

    def _replies(
        self,
        question: Question,
        completions: Iterator[Completion] | list[Completion],
        seed: int,
        stops: Sequence[str] = (),
        *,
        by_sentence: bool = False,
    ) -> Iterator[Reply]:
        hedger, hedged = self._hedger(seed, question.question), ""
        sentences: list[HedgedSentence] = []
        for completion in completions:
            if not (completion.finish or by_sentence or stops):
                continue
            answer = self._read(question, completion)
            pieces, is_stopped = before_a_stop(_pieces(answer, completion), stops, is_whole=bool(completion.finish))
            finish = "stop" if is_stopped else completion.finish
            new = not_yet_sent(pieces, sentences)
            if not (finish or (by_sentence and new)):
                continue
            for piece in new:
                sentences.append(hedger.piece(piece))
                hedged += piece.gap + sentences[-1].text
            hedged += hedger.ending() if finish else ""
            yield self._reply(hedged, sentences, answer, replace(completion, finish=finish))
            if finish:
                return

    def _read(self, question: Question, completion: Completion) -> Answer:
        answer = read_out(completion, self.readout, tagged=self._tagged)
        if calibration := self._calibration:
            answer.question = question.question
            answer = calibration.model_copy(update={"readout": self.readout}).apply(answer)
            # A fit that was made on tokens says nothing of an answer that comes without them.
            if calibration.p_correct and has_tokens(calibration.p_correct.weights) and not answer.word_logprobs:
                answer.p_correct = None
        if completion.finish and answer.sentences and answer.readout != self.readout and not self._has_warned:
            self._has_warned = True
            standing = f"the {answer.readout} one stands" if answer.readout else "its confidence is unknown"
            logger.warning(
                "An answer came without the log-probabilities that the %s read-out needs, so %s.",
                self.readout,
                standing,
            )
        return answer

    def _reply(self, hedged: str, sentences: list[HedgedSentence], answer: Answer, completion: Completion) -> Reply:
        known = [each.confidence for each in sentences if each.confidence is not None]
        confidence = fmean(known) if known else None
        p_correct = answer.p_correct if completion.finish and sentences else None
        below = None
        if self.threshold is not None and (completion.finish or self.threshold_on == "confidence"):
            # A threshold on token probabilities says nothing of a stated number.
            is_comparable = answer.readout == self.readout or self.readout in STATED
            value = p_correct if self.threshold_on == "p_correct" else confidence if is_comparable else None
            has_an_unscored_claim = any(each.confidence is None and each.is_a_claim for each in sentences)
            below = has_an_unscored_claim or value is None or value < self.threshold - 1e-9
        return Reply(
            hedged=hedged,
            confidence=confidence,
            p_correct=p_correct,
            below_threshold=below,
            sentences=[ScoredSentence(each.original, each.text, each.confidence, each.flags) for each in sentences],
            text=answer.text or "",
            readout=answer.readout,
            finish=completion.finish,
            prompt_tokens=completion.prompt_tokens,
            completion_tokens=completion.completion_tokens,
        )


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


async def _in_a_thread(work: Callable[[threading.Event], Result]) -> Result:
    """`work` is given an event that is set if its caller is cancelled."""
    called_off = threading.Event()
    try:
        return await anyio.to_thread.run_sync(work, called_off, abandon_on_cancel=True)
    finally:
        called_off.set()


def _pieces(answer: Answer, completion: Completion) -> list[Piece]:
    text, sentences = answer.text or "", answer.sentences or []
    if answer.expressed_by == "tags":
        # The tags hold each number rounded.
        return [
            piece if piece.number is None else piece._replace(confidence=sentences[piece.number].expressed)
            for piece in tagged_pieces(text)
        ]
    pieces = listed_pieces(sentences, plain_text(text))
    while not completion.finish and pieces and pieces[-1].number is None:
        pieces.pop()
    return pieces
