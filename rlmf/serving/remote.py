"""Answers from an OpenAI-compatible server that holds the exported model, such as `vllm serve`."""

import logging
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing
from itertools import accumulate, product
from typing import Any

from rlmf.core.tags import Span, find_pairs, with_confidences
from rlmf.models.engines.hosted import HostedEngine
from rlmf.models.expectation import Candidates, expected_number
from rlmf.models.profile import Profile
from rlmf.serving.source import Draft, Finish, Order, up_to_the_last_pair
from rlmf.transport.chat import HELLO, PATH, TRIES
from rlmf.transport.chat_reply import Token, read_chat
from rlmf.transport.client import Client
from rlmf.transport.endpoint import Endpoint
from rlmf.transport.faults import ForbiddenError, OutageError, RateLimitError, RefusedError, UnreachableError

logger = logging.getLogger(__name__)

# The most that vLLM gives by default.
_LOG_PROBABILITIES = {"logprobs": True, "top_logprobs": 20}
_DELIVERIES: tuple[dict[str, Any], ...] = (
    {"stream": True, "stream_options": {"include_usage": True}},
    {"stream": True},
    {},
)
_FINISHES: dict[str | None, Finish] = {"length": "length", "filter": "content_filter"}


class RemoteSource:
    """Where the server gives no log-probabilities, the number that was sampled stands."""

    def __init__(self, endpoint: Endpoint, profile: Profile) -> None:
        self._client, self._profile = Client(endpoint), profile
        self._engine = HostedEngine(self._client)
        self._extras = self._find_what_it_takes()

    def drafts(self, order: Order) -> Iterator[Draft]:
        sampling = self._profile.sampling.model_copy(update={"max_tokens": order.max_tokens})
        body = self._engine.body(order.messages, sampling, order.seed)
        text, tokens, finish, counts = "", list[Token](), None, (0, 0)
        expected: list[float | None] = []
        with closing(self._client.stream(PATH, body | self._extras, order.called_off)) as chunks:
            for chunk in map(read_chat, chunks):
                text, finish = text + chunk.text, chunk.finish or finish
                counts = chunk.prompt_tokens or counts[0], chunk.completion_tokens or counts[1]
                # Some servers give them unasked, and the sampled read-out must stand all the same.
                tokens += chunk.tokens if "logprobs" in self._extras else []
                if ">" in chunk.text and (new := find_pairs(text)[len(expected) :]):
                    expected += [self._expected(body, text, tokens, pair.confidence) for pair in new]
                    yield Draft(self._client.hide(up_to_the_last_pair(with_confidences(text, expected))), None, *counts)
        if order.called_off.is_set():
            return
        if not (text or finish):
            raise OutageError(f"{self._engine.name} replied with no answer. Try again.")
        yield Draft(self._client.hide(with_confidences(text, expected)), _FINISHES.get(finish, "stop"), *counts)

    def _find_what_it_takes(self) -> dict[str, Any]:
        """The most useful set of optional fields. A trial finds it, so that no caller's prompt is blamed for them."""
        sampling = self._profile.sampling.model_copy(update={"max_tokens": 16})
        trial = self._engine.body([HELLO], sampling, 0)
        readings = [_LOG_PROBABILITIES, {}] if self._profile.readout == "expected" else [{}]
        *richer, plain = (reading | delivery for reading, delivery in product(readings, _DELIVERIES))
        extras = next((each for each in richer if self._takes(trial, each)), plain)
        if self._profile.readout == "expected" and "logprobs" not in extras:
            logger.warning("%s refuses log-probabilities, so the numbers that it writes stand.", self._engine.name)
        return extras

    def _takes(self, trial: dict[str, Any], fields: dict[str, Any]) -> bool:
        """Some servers refuse a field with a 500, or an error inside a 200."""
        for _ in range(TRIES):
            try:
                list(self._client.stream(PATH, trial | fields))
            except (RefusedError, ForbiddenError):
                return False
            except (UnreachableError, RateLimitError):
                # These say nothing against the fields.
                return True
            except OutageError:
                # The fields are to blame only if the server answers without them.
                self._client.post(PATH, trial)
            else:
                return True
        return False

    def _expected(self, body: dict[str, Any], text: str, tokens: list[Token], span: Span) -> float | None:
        # Counted from the tag, because a token that holds part of a character is not spelled as it is in the text.
        spelled, opening = "".join(token.text for token in tokens), "<confidence>"
        pieces = spelled.split(opening)[: text.count(opening, 0, span.start) + 1]
        if len(pieces) <= text.count(opening, 0, span.start):
            return None
        start = len(opening.join(pieces[:-1]) + opening) + len(pieces[-1]) - len(pieces[-1].lstrip())
        first = bisect_right(list(accumulate(len(token.text) for token in tokens)), start)
        number = tokens[first : first + 3]
        if len(number) < 3:
            return None
        if [token.text.strip() for token in number[:2]] == ["0", "."]:
            return expected_number(number[0].candidates, number[2].candidates)
        return expected_number(number[0].candidates, self._after(body, text[: span.start] + "0."))

    def _after(self, body: dict[str, Any], begun: str) -> Candidates:
        """The digits that the model would have written, had it not begun with a 1."""
        turn = {"messages": [*body["messages"], {"role": "assistant", "content": begun}], "max_tokens": 1}
        going_on = {"continue_final_message": True, "add_generation_prompt": False}
        try:
            tokens = read_chat(self._client.post(PATH, body | turn | going_on | _LOG_PROBABILITIES)).tokens
        except RefusedError:
            return []
        return tokens[0].candidates if tokens else []
