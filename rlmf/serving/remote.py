"""Answers from an OpenAI-compatible server that holds the exported model, such as `vllm serve`."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing
from itertools import accumulate
from typing import Any

from rlmf.core.tags import Span, find_pairs, with_confidences
from rlmf.models.expectation import Candidates, expected_number
from rlmf.models.hosted import HostedEngine
from rlmf.models.profile import Profile
from rlmf.serving.source import Draft, Order, up_to_the_last_pair
from rlmf.transport.client import Client
from rlmf.transport.endpoint import Endpoint
from rlmf.transport.faults import OutageError, RefusedError

# The most that vLLM gives by default.
_LOG_PROBABILITIES = {"logprobs": True, "top_logprobs": 20}
_PATH = "/chat/completions"


class RemoteSource:
    """Where the server gives no log-probabilities, the number that was sampled stands."""

    def __init__(self, endpoint: Endpoint, profile: Profile) -> None:
        self._client, self._profile = Client(endpoint), profile
        self._engine = HostedEngine(self._client)

    def drafts(self, order: Order) -> Iterator[Draft]:
        sampling = self._profile.sampling.model_copy(update={"max_tokens": order.max_tokens})
        body = self._engine.body(order.messages, sampling, order.seed)
        more = _LOG_PROBABILITIES if self._profile.readout == "expected" else {}
        text, tokens, finish, usage = "", list[Any](), None, dict[str, int]()
        expected: list[float | None] = []
        streamed = body | more | {"stream": True, "stream_options": {"include_usage": True}}
        with closing(self._client.stream(_PATH, streamed)) as events:
            for event in events:
                if order.called_off.is_set():
                    return
                usage = event.get("usage") or usage
                for choice in event.get("choices") or []:
                    text += (choice.get("delta") or choice.get("message") or {}).get("content") or ""
                    tokens += (choice.get("logprobs") or {}).get("content") or []
                    finish = choice.get("finish_reason") or finish
                if new := find_pairs(text)[len(expected) :]:
                    expected += [self._expected(body, text, tokens, pair.confidence) for pair in new]
                    yield Draft(up_to_the_last_pair(with_confidences(text, expected)))
        if finish is None:
            raise OutageError(f"{self._engine.name} broke off in mid-answer. Try again.")
        counts = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
        yield Draft(with_confidences(text, expected), "length" if finish == "length" else "stop", *counts)

    def _expected(self, body: dict[str, Any], text: str, tokens: list[Any], span: Span) -> float | None:
        # Counted from the tag, because a token that holds part of a character is not spelled as it is in the text.
        spelled, opening = "".join(token["token"] for token in tokens), "<confidence>"
        pieces = spelled.split(opening)[: text.count(opening, 0, span.start) + 1]
        if len(pieces) <= text.count(opening, 0, span.start):
            return None
        start = len(opening.join(pieces[:-1]) + opening) + len(pieces[-1]) - len(pieces[-1].lstrip())
        first = bisect_right(list(accumulate(len(token["token"]) for token in tokens)), start)
        number = tokens[first : first + 3]
        if len(number) < 3:
            return None
        if [token["token"].strip() for token in number[:2]] == ["0", "."]:
            return expected_number(_candidates(number[0]), _candidates(number[2]))
        return expected_number(_candidates(number[0]), self._after(body, text[: span.start] + "0."))

    def _after(self, body: dict[str, Any], begun: str) -> Candidates:
        """The digits that the model would have written, had it not begun with a 1."""
        turn = {"messages": [*body["messages"], {"role": "assistant", "content": begun}], "max_tokens": 1}
        going_on = {"continue_final_message": True, "add_generation_prompt": False}
        try:
            reply = self._client.post(_PATH, body | turn | going_on | _LOG_PROBABILITIES)
            return _candidates(reply["choices"][0]["logprobs"]["content"][0])
        except (RefusedError, LookupError, TypeError):
            return []


def _candidates(token: Any) -> Candidates:
    return [(each["token"], each["logprob"]) for each in token.get("top_logprobs") or []]
