"""A finished run, ready to answer: a question to hedged sentences, their confidence, and whether to hand over."""

import logging
import secrets
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, Self, TypeVar

import anyio

from rlmf.analysis.shipped import allow_own_readout, readout_of, shipped_system
from rlmf.analysis.shipped_fits import ShippedFits
from rlmf.analysis.shipped_judge import judge_for
from rlmf.core.records import Answer, Question
from rlmf.core.tags import is_valid, plain_text
from rlmf.data.queries import History, Passages, Query, checked_question, checked_questions, checked_texts
from rlmf.hedges.map import language_code, load_map
from rlmf.hedges.reading import hedged_to_tags
from rlmf.hedges.templates import Hedger
from rlmf.judge.settings import JudgeSettings
from rlmf.models.engine import Completion
from rlmf.models.reopening import endpoint_of, model_of, why_not_measured
from rlmf.readouts.own import try_readouts
from rlmf.readouts.table import STATED
from rlmf.replies import Reply, replies_to
from rlmf.support.errors import UserError, first_line
from rlmf.support.own import is_own
from rlmf.transport.faults import RefusedError

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_LOCAL_CALLERS = 16
# Evaluation lets an answer that reaches its limit go on to this many times that.
_ROOM = 4


class Scorer:
    """A finished run, ready to answer: each sentence gets a confidence and a hedge, from one generation.

    The model is asked under the system prompt, passage template, sampling and read-out that the run measured. Any
    number of threads may share one `Scorer`.

    Example:
        with Scorer("runs/demo") as scorer:
            reply = scorer.ask("What is the capital of Peru?")
        print(reply.hedged, reply.confidence, reply.p_correct, reply.below_threshold)

    A fit holds only for the model, engine and sampling that it was made with. Where one of those differs, a warning
    says so: `tokens` takes the place of the `fitted` read-out, `p_correct` is None, and the report's threshold is
    dropped, unless it is on the same model's stated number. To fit them again, audit the model as you now run it.

    Args:
        run: A run folder or an export, of a trained, untrained or hosted model. A run whose RL was interrupted is
            refused: finish it, or name `RUN/sft/model`.
        system: Which of the run's systems, such as `base` or `rlmf`. By default, the one that its report ships, with a
            warning if the verdict is not `ship`. If the report names none, the most trained or the audited one.
        readout: `sampled`, `expected`, `tokens`, `fitted` or `module:function`. By default, the one chosen for the
            system. Another drops a threshold that the report set on confidence. A run's own `module:function` is
            imported only if you name it here.
        threshold: For handing over. By default the report's: the strictest over the datasets, and none if one of them
            lacks it or failed its check. A provisional threshold is used only if you pass it.
        base_url: A server that holds the model, in place of the run's weights or server. A hosted run keeps its fits if
            the model has the same name there, so audit again if that server runs it in another way.
        model: The model's name on that server.
        api_key_env: The variable with that server's key. The run's own key goes to no other scheme, host or port.
        hedge_map: The file of a hedge map. By default, the bundled English one.
        hedge_below: A sentence at least this sure is stated plainly. By default, 0.9.
        language: The answers' language. If it is not the map's, doubt is shown as a number.
        judge: The URL of a judge, which checks answers against their passages, or False for none. By default, the run's
            judge where it is safe to use, or else one that is started here. No judge is touched until a question has
            passages.
        judge_model: An NLI model to start as the judge, or with `judge` the model's name on that server.
        judge_key_env: The variable with the key of `judge`.

    Attributes:
        name: The name of the run's folder.
        system: The system in use.
        readout: The read-out in use.
        threshold: The threshold in use, or None.
        threshold_on: `p_correct` where the report's threshold rests on that. Otherwise `confidence`, which means a
            reply's `weakest`. A threshold of your own is compared with the same.
        max_tokens: The default limit of an answer: four times the run's `sampling.max_tokens`, as in evaluation.
        model: The `Model` that is asked.

    Raises:
        UserError: A ValueError that says what is wrong with the run or an argument, and what to do.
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
        chosen, measured = readout_of(shipped, readout), shipped.measured
        if is_own(chosen):
            allow_own_readout(run, shipped, chosen, readout)
            try_readouts([chosen], tagged=measured.writes_tags)
        endpoint = endpoint_of(measured, base_url, model, api_key_env)
        self.model = model_of(measured, shipped.model, chosen, endpoint, has_a_fit=bool(shipped.calibration))
        sampling = self.model.profile.sampling
        self.max_tokens = sampling.max_tokens * (_ROOM if shipped.is_recorded else 1)
        self._tagged, self._has_plain_history = measured.writes_tags, measured.has_plain_history
        self._judge = judge_for(run, shipped, endpoint, judge, judge_model, judge_key_env)
        self._fits = ShippedFits(shipped, chosen, self.model, self._judge)
        changed = why_not_measured(measured, self.model)
        self._fits.drop_what_does_not_hold(changed, self.model.engine_name, sampling, insists=readout == "fitted")
        self.readout, self.threshold_on = self._fits.readout, self._fits.threshold_on
        self.threshold = self._fits.threshold if threshold is None else threshold
        self._is_the_reports_threshold = threshold is None
        # The report of an earlier release set its threshold on the mean confidence.
        self._threshold_over = shipped.summary.threshold_over if threshold is None else "weakest"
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
        """Have the model answer a question, at the cost of one generation. See `help(rlmf.replies.Reply)`.

        On a hosted model that is one request. A server that refuses an optional field costs a few trial requests, once,
        and the `expected` read-out asks once more for each confidence that begins with a 1.

        Args:
            question: A text, or a dictionary with `question` and any of `context`, `messages` and `choices`.
            context: A passage to answer from, or a list of them. Each claim is also judged against them.
            messages: The earlier turns, each with `role` and `content`. A system message follows the run's own system
                prompt. Earlier answers may be sent back as they were hedged.
            seed: Makes the answer and its hedges repeatable, as far as the model's engine allows.
            max_tokens: The answer's limit. By default, `self.max_tokens`.
        """
        return self._ask(checked_question(question, context, messages), seed, max_tokens, threading.Event())

    def score(self, question: Query, answer: str, context: Passages = None, messages: History = None) -> Reply:
        """The confidence that a text of yours would have had, had the model written it.

        This is no fact check. A text that the model would hardly write scores low whether it is right or wrong: a model
        that believes in Cusco scores "Lima." and "Perth." alike, and so it does a right answer in another model's
        style. To judge such texts, pass `context`, or draw samples with `rlmf score --model`.

        It needs the probabilities of a given text, which local weights and `vllm serve` give. Few other servers do, and
        with those it raises a `UserError`. The numbers can differ from those that a run stored for the same text: a
        little in 16 bits, and by more where the model wrote its words in unusual tokens.

        Args:
            question: As for `ask`, and so are `context` and `messages`.
            answer: The text. Under the `sampled` read-out, one in tags keeps its numbers, and a plain one gets those
                that the model would expect.
        """
        asked = self._as_asked(checked_question(question, context, messages))
        return self._score([asked], checked_texts([answer], 1))[0]

    def ask_many(
        self, questions: Sequence[Query], *, seed: int | None = None, max_tokens: int | None = None
    ) -> list[Reply]:
        """`ask` for a list of questions, side by side. The replies come in their order.

        A question with passages or history is a dictionary. One that the model refuses, as for its length, gets a reply
        with a `failure`, and the others go on.
        """
        return self._ask_many(questions, seed, max_tokens, threading.Event())

    def score_many(self, questions: Sequence[Query], answers: Sequence[str]) -> list[Reply]:
        """`score` for a list of questions, with one text for each. The replies come in their order.

        A text that the model refuses, as for its length, gets a reply with a `failure`, and the others go on.
        """
        asked = list(map(self._as_asked, checked_questions(questions)))
        return self._score_what_it_takes(asked, checked_texts(answers, len(asked)))

    async def ask_async(
        self,
        question: Query,
        context: Passages = None,
        messages: History = None,
        *,
        seed: int | None = None,
        max_tokens: int | None = None,
    ) -> Reply:
        """`ask`, to be awaited. Cancelling it stops the model."""
        return await _in_a_thread(partial(self._ask, checked_question(question, context, messages), seed, max_tokens))

    async def score_async(
        self, question: Query, answer: str, context: Passages = None, messages: History = None
    ) -> Reply:
        """`score`, to be awaited. If it is cancelled, the model still finishes its pass."""
        return await _in_a_thread(lambda _: self.score(question, answer, context, messages))

    async def ask_many_async(
        self, questions: Sequence[Query], *, seed: int | None = None, max_tokens: int | None = None
    ) -> list[Reply]:
        """`ask_many`, to be awaited. Cancelling it stops the model, and the remaining questions are not asked."""
        return await _in_a_thread(partial(self._ask_many, questions, seed, max_tokens))

    async def score_many_async(self, questions: Sequence[Query], answers: Sequence[str]) -> list[Reply]:
        """`score_many`, to be awaited. If it is cancelled, the model still finishes the batch."""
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
        """`ask`, with the whole reply so far at each new sentence.

        The last reply has a `finish`, unless it is called off. Only that one has a `p_correct` or any `grounded`,
        and so a `below_threshold` that rests on `p_correct`.

        Args:
            question: As for `ask`, and so are `context`, `messages`, `seed` and `max_tokens`.
            stop: Texts at which the answer ends. They are sought in the model's words before those are hedged.
            called_off: Set it, from any thread, to stop the model.
            by_sentence: If False, the last reply is the only one.
        """
        asked = self._as_asked(checked_question(question, context, messages))
        called_off = called_off or threading.Event()
        if max_tokens is not None and max_tokens < 1:
            raise UserError(f"max_tokens is {max_tokens}. Give 1 or more.")
        seed, limit = secrets.randbelow(2**31) if seed is None else seed % 2**31, max_tokens or self.max_tokens
        # Under one seed, different questions would otherwise share their luck.
        luck = zlib.crc32(asked.question.encode(errors="replace"), seed) % 2**31
        completions = self.model.stream(asked, seed=luck, max_tokens=limit, called_off=called_off, tagged=self._tagged)
        stops = [stop] if isinstance(stop, str) else stop

        def read(completion: Completion, is_the_end: bool) -> Answer:
            return self._fits.read([(asked, completion)], is_the_end=is_the_end)[0]

        return self._replies(asked, completions, read, seed, list(filter(None, stops)), by_sentence=by_sentence)

    def close(self) -> None:
        """Stop the judge, if one was started. So does the end of a `with` block, or of the process."""
        self._judge.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _score(self, questions: Sequence[Question], texts: Sequence[str]) -> list[Reply]:
        drawn = list(zip(questions, self.model.score(questions, texts, tagged=self._tagged), strict=True))

        def reply(question: Question, completion: Completion, answer: Answer) -> Reply:
            return next(self._replies(question, [completion], lambda *_: answer))

        answers = self._fits.read(drawn, is_the_end=True)
        return [reply(*each, answer) for each, answer in zip(drawn, answers, strict=True)]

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

        asked, endpoint = checked_questions(questions), self.model.endpoint
        with ThreadPoolExecutor(endpoint.concurrency * len(endpoint.urls) if endpoint else _LOCAL_CALLERS) as pool:
            try:
                return list(pool.map(ask, asked))
            finally:
                called_off.set()

    def _as_asked(self, question: Question) -> Question:
        """Callers send our hedged text back. Shown that, a model copies its hedges and stops writing tags.

        So its earlier answers go back into tags, with the hedge map's values. If it was measured on chats whose replies
        have no tags, they only lose their hedges.
        """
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

    def _is_below(self, reply: Reply, answer: Answer) -> bool | None:
        if self.threshold is None or not (reply.finish or self.threshold_on == "confidence"):
            return None
        if self.threshold_on == "p_correct":
            is_of_another_fit = self._is_the_reports_threshold and self._fits.lacks_its_judge(answer)
            value = None if is_of_another_fit else reply.p_correct
        elif answer.readout == self.readout or self.readout in STATED:
            value = reply.confidence if self._threshold_over == "mean" else reply.weakest
        else:
            # A threshold on token probabilities says nothing of a stated number.
            value = None
        has_an_unscored_claim = any(each.confidence is None and each.is_a_claim for each in reply.sentences)
        return has_an_unscored_claim or value is None or value < self.threshold - 1e-9

    def _failed(self, error: RefusedError) -> Reply:
        return Reply(failure=first_line(error), below_threshold=None if self.threshold is None else True)


async def _in_a_thread(work: Callable[[threading.Event], Result]) -> Result:
    """`work` is given an event that is set if its caller is cancelled."""
    called_off = threading.Event()
    try:
        return await anyio.to_thread.run_sync(work, called_off, abandon_on_cancel=True)
    finally:
        called_off.set()
