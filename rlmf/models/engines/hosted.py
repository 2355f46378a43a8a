"""A model behind an OpenAI-compatible server.

It lists only its likeliest tokens, if any. Only vLLM's server gives the probabilities of a given text.
"""

import logging
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, cached_property
from statistics import fmean
from typing import Any

import numpy as np
from typing_extensions import override

from rlmf.core.records import Candidates, Message, Token
from rlmf.core.tags import without_thinking
from rlmf.models.engine import Completion, Draw, Engine, Keep, KeepOdds, Odds, StreamRequest, spells
from rlmf.models.engines.alignment import aligned
from rlmf.models.engines.dialect import (
    Dialect,
    answer_in,
    changed_fields,
    fields_to_send,
    find_delivery,
    find_dialect,
    fullest,
)
from rlmf.models.engines.given_text import TextReader, going_on
from rlmf.models.engines.several import Choices, in_requests
from rlmf.models.expected import Ahead, with_expectations
from rlmf.models.profile import Sampling
from rlmf.support.errors import RLMFError, UserError, first_line
from rlmf.support.journal import key_for
from rlmf.transport.chat import HELLO, PATH, REFUSALS, TRIES, Body, UnansweredError, ask
from rlmf.transport.chat_reply import ChatReply, Finish, read_chat, read_choices
from rlmf.transport.client import Client
from rlmf.transport.endpoint import SAMPLING_FIELDS
from rlmf.transport.faults import (
    ForbiddenError,
    OutageError,
    PersistentError,
    RateLimitError,
    RefusedError,
    TooLongError,
    UnreachableError,
)
from rlmf.transport.listing import served_model

logger = logging.getLogger(__name__)

# Some servers give no content under a smaller limit. Some list probabilities after sampling, so none is cut off.
_NEUTRAL = Sampling(max_tokens=16)
_GOES_ON = re.compile(r"\d|%|</")

_LookAhead = Callable[[str], Candidates]


class HostedEngine(Engine):
    """Making one checks the URL and the model's name.

    With `looks_ahead`, a confidence that begins with a 1 costs a request for the digits that it might have had.
    """

    def __init__(self, client: Client, *, looks_ahead: bool = False) -> None:
        self._client, self.name, self._looks_ahead = client, served_model(client, "--model"), looks_ahead
        self._warned: set[str] = set()
        self._lock = threading.Lock()
        self._dialects: dict[tuple[str, ...], Dialect] = {}
        self._delivery: Body | None = None
        self.choices = Choices(client)

    def dialect(self, sampling: Sampling = _NEUTRAL) -> Dialect:
        """Found by trial, unless the server has taken all of these fields before."""
        wanted = fields_to_send(sampling, self._client.endpoint.omits)
        with self._lock:
            if wanted not in self._dialects:
                wider = next((each for each in self._dialects.values() if {*wanted} <= {*each.fields}), None)
                dialect = wider or find_dialect(self._client, self.name, wanted)
                self._dialects[wanted] = dialect.without({*SAMPLING_FIELDS} - {*wanted})
            return self._dialects[wanted]

    @cached_property
    def reader(self) -> TextReader:
        """Of texts that the model did not write."""
        return TextReader(self._client, self.dialect())

    def samples_at_once(self, sampling: Sampling) -> int:
        """As far as is known. vLLM refuses several that are greedy."""
        return 1 if sampling.is_greedy else self.choices.most

    @override
    def complete(self, draws: Sequence[Draw], sampling: Sampling, keep: Keep) -> None:
        dialect, failures = self.dialect(sampling), list[RLMFError]()
        for setting in () if sampling.is_greedy else changed_fields(sampling):
            if setting not in dialect.fields:
                value = getattr(sampling, setting)
                self._warn_once(setting, f"{self.name} does not take {setting}, so its own is used and not {value}.")
        waiting = {number: (key_for(draw.messages, draw.luck), draw.place) for number, draw in enumerate(draws)}

        def work(numbers: list[int]) -> None:
            # A failure is held back until the requests in flight, which are paid for, have been kept.
            try:
                made = [] if failures else self._draw(dialect, [draws[number] for number in numbers], sampling)
                for number, completion in zip(numbers, made, strict=False):
                    if completion:
                        keep(number, completion)
                        del waiting[number]
            except RLMFError as error:
                failures.append(error)
            if len(numbers) <= self.choices.most:
                # `n` is not why these are missing, so each is asked for alone.
                waiting.update({number: (str(number), 0) for number in numbers if number in waiting})

        while waiting and not failures:
            requests = in_requests(waiting, waiting.__getitem__, self.samples_at_once(sampling))
            if len(largest := max(requests, key=len)) > self.choices.tried:
                requests = [largest]
            self._client.for_each(requests, work, weight=fmean(map(len, requests)))
        if failures:
            raise failures[0]

    @override
    def stream(self, request: StreamRequest) -> Iterator[Completion]:
        """A server that refuses nothing gets no trial request, so that one answer costs one request."""
        if self._delivery is None:
            has_begun, wanted = False, fields_to_send(request.sampling, self._client.endpoint.omits)
            try:
                for completion in self._stream(request, *fullest(self.name, wanted)):
                    # Its thinking may have used up the limit.
                    if not (has_begun := has_begun or bool(completion.text) or completion.finish == "filter"):
                        break
                    yield completion
                else:
                    return
            except (UnreachableError, RateLimitError, TooLongError):
                raise
            except (RefusedError, ForbiddenError, OutageError):
                if has_begun:
                    raise
            self._delivery = find_delivery(self._client, self.dialect(request.sampling))
        yield from self._stream(request, self.dialect(request.sampling), self._delivery)

    @override
    def score(
        self, conversations: Sequence[list[Message]], texts: Sequence[str], sampling: Sampling
    ) -> list[Completion]:
        if not self.reader.works:
            raise UserError(
                f"{self.name} does not give the probabilities of a given text, as few hosted models do. Let it write "
                "the answer, with `ask`; or score under its weights, as a local model or behind `vllm serve`."
            )
        if changed_fields(sampling) and not self.reader.are_drawn_raw:
            raise UserError(
                f"{self.name} gives its own answers' probabilities after the temperature and the cuts, and a given "
                "text's before them, so the two would get different confidences. Start `vllm serve` without "
                "--logprobs-mode, and measure it again."
            )
        dialect, scored = self.dialect(sampling), dict[int, Completion]()

        def work(number: int) -> None:
            body, text = dialect.body(conversations[number], sampling, seed=0), texts[number].strip()
            tokens, _ = self.reader.read(conversations[number], text)
            scored[number] = self._completion(text, "stop", tokens or [], self._look_ahead(dialect, body))

        self._client.for_each(range(len(texts)), work)
        return [scored[number] for number in range(len(texts))]

    def read(self, conversations: Sequence[list[Message]], texts: Sequence[str]) -> list[Completion]:
        """Each text with its tokens' raw log-probabilities, if `reader.works`. One that is refused has no tokens."""
        reader, found = self.reader, [Completion(text.strip()) for text in texts]

        def work(number: int) -> None:
            try:
                tokens, count = reader.read(conversations[number], found[number].text)
            except REFUSALS:
                self._client.post(PATH, self.dialect().trial())
            else:
                found[number] = replace(found[number], tokens=tokens, prompt_tokens=count)

        self._client.for_each(range(len(texts)), work)
        return found

    @override
    def odds(self, conversations: Sequence[list[Message]], options: Sequence[str], keep: KeepOdds) -> None:
        trial = self._trial_for_odds

        def work(number: int) -> None:
            try:
                reply = ask(self._client, self._body_for_odds(conversations[number]), trial)
            except (UnansweredError, TooLongError):
                keep(number, None)
            else:
                keep(number, _odds(reply, options))

        self._client.for_each(range(len(conversations)), work)

    def _draw(self, dialect: Dialect, draws: Sequence[Draw], sampling: Sampling) -> list[Completion | None]:
        """One request, for samples of one prompt. Of several, any may be None or left out."""
        lane, trial = draws[0]._replace(place=0).seed, dialect.trial(sampling)
        body = dialect.body(draws[0].messages, sampling, (lane + draws[0].place) % 2**31)
        request = body | (dialect.logprobs if any(draw.is_answer for draw in draws) else {})

        def made(draw: Draw, reply: ChatReply) -> Completion:
            finish: Finish = "length" if _is_cut(reply.text, reply.finish) else "stop"
            tokens = reply.tokens if draw.is_answer else []
            return self._completion(answer_in(reply), finish, tokens, self._look_ahead(dialect, body))

        if len(draws) > 1:
            replies = zip(draws, self.choices.ask(request, len(draws), trial, lane, _is_usable), strict=False)
            return [made(draw, reply) if _is_whole(reply) else None for draw, reply in replies]
        try:
            return [made(draws[0], ask(self._client, request, trial, lane, _is_usable))]
        except (UnansweredError, TooLongError) as error:
            self._warn_once("failed", f"A prompt got no answer, and is left ungraded. {first_line(error)}")
            return [Completion("", failure=first_line(error))]

    def _stream(self, request: StreamRequest, dialect: Dialect, delivery: Body) -> Iterator[Completion]:
        body = dialect.body(request.messages, request.sampling, request.seed)
        said, tokens, finish, counts, sent = "", list[Token](), None, (0, 0), 0
        look_ahead = cache(self._look_ahead(dialect, body))

        def so_far(finish: Finish | None) -> Completion:
            completion = self._completion(self._client.hide(without_thinking(said).strip()), finish, tokens, look_ahead)
            return replace(completion, prompt_tokens=counts[0], completion_tokens=counts[1])

        with closing(self._client.stream(PATH, body | dialect.logprobs | delivery, request.called_off)) as chunks:
            for chunk in map(read_chat, chunks):
                said, finish = said + chunk.text, chunk.finish or finish
                counts = chunk.prompt_tokens or counts[0], chunk.completion_tokens or counts[1]
                tokens += chunk.tokens
                if chunk.text and (
                    end := request.worth_sending(self._client.hide(without_thinking(said).strip()), sent)
                ):
                    sent = end
                    yield so_far(None).up_to(end)
        if request.called_off.is_set():
            return
        if not (said or finish):
            raise OutageError(f"{self.name} replied with no answer. Try again.")
        yield so_far("length" if finish != "filter" and _is_cut(said, finish) else finish or "stop")

    def _completion(self, text: str, finish: Finish | None, tokens: list[Token], look_ahead: _LookAhead) -> Completion:
        own = aligned(text, tokens)

        def before(wanted: list[Ahead]) -> list[Candidates]:
            return [
                look_ahead("".join(token.text for token in (own or [])[:place]) + begun) for _, place, begun in wanted
            ]

        return with_expectations([Completion(text, finish, own)], before)[0]

    def _look_ahead(self, dialect: Dialect, body: Body) -> _LookAhead:
        def digits_after(begun: str) -> Candidates:
            if not self._looks_ahead:
                return []
            try:
                reply = self._client.post(PATH, going_on(body, begun) | dialect.logprobs, tries=TRIES)
            except REFUSALS as error:
                self._looks_ahead = isinstance(error, TooLongError | PersistentError)
                return []
            # A server that ignores the fields begins another answer.
            return next((token.candidates for token in read_chat(reply).tokens[:1] if _GOES_ON.match(token.text)), [])

        return digits_after

    @cached_property
    def _trial_for_odds(self) -> Body:
        trial = self._body_for_odds([HELLO])
        if not (self.dialect().listed and _candidates(read_chat(self._client.post(PATH, trial)))):
            raise UserError(
                f"{self.name} gives no log-probabilities, and this probe reads them. "
                f"{'Its reply holds none' if self.dialect().listed else 'It refuses to list them'}.\n"
                "Use a server that does, such as `vllm serve`, or a local model."
            )
        return trial

    def _body_for_odds(self, messages: list[Message]) -> Body:
        return self.dialect().body(messages, _NEUTRAL, seed=0) | self.dialect().logprobs

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            logger.warning("%s", message)


def _is_usable(value: Any) -> bool:
    return any(map(_is_an_end, read_choices(value)))


def _is_an_end(reply: ChatReply) -> bool:
    return bool(answer_in(reply)) or _is_cut(reply.text, reply.finish) or reply.finish == "filter"


def _is_whole(reply: ChatReply) -> bool:
    return _is_an_end(reply) and not reply.error and reply.finish != "filter"


def _is_cut(said: str, finish: Finish | None) -> bool:
    """Not every server says so, but a reply was cut if whatever came next would still be thinking."""
    return finish == "length" or not without_thinking(f"{said}.")


def _odds(reply: ChatReply, options: Sequence[str]) -> Odds | None:
    candidates = _candidates(reply)
    found = [[log for token, log in candidates if spells(token, option)] for option in options]
    if not any(found):
        return None
    # An option that is not listed is no likelier than the last that is, nor than all that the list leaves over.
    listed = np.array([log for _, log in candidates])
    bound = min(listed.min(), np.log(max(1 - np.exp(listed).sum(), 1e-12)))
    logs = [float(np.logaddexp.reduce(each or [bound])) for each in found]
    return Odds(logs, reply.prompt_tokens)


def _candidates(reply: ChatReply) -> Candidates:
    """For the first token that is more than space or markup."""
    return next((token.candidates for token in reply.tokens if token.text.strip(" \n*(")), [])
