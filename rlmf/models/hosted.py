"""Sampling from an OpenAI-compatible server, one request for each sample."""

import logging
from collections.abc import Sequence
from typing import Any

from rlmf.core.errors import RLMFError
from rlmf.core.records import Message
from rlmf.core.tags import without_thinking
from rlmf.models.engine import Completion, Draw, Keep
from rlmf.models.profile import Sampling
from rlmf.transport.client import Client
from rlmf.transport.faults import RefusedError, TooLongError
from rlmf.transport.listing import served_model

logger = logging.getLogger(__name__)

# Servers refuse different fields. The first of these that draws a reply with text in it is used from then on.
_DIALECTS = (
    ("max_tokens", "temperature", "top_p", "top_k", "min_p", "seed", "chat_template_kwargs"),
    ("max_tokens", "temperature", "top_p", "chat_template_kwargs"),
    ("max_completion_tokens", "temperature", "top_p", "reasoning_effort"),
    ("max_tokens", "temperature", "top_p", "reasoning_effort"),
    ("max_tokens", "temperature", "top_p"),
    ("max_completion_tokens", "temperature", "top_p", "thinks"),
    ("max_completion_tokens", "thinks"),
)
# Where thinking cannot be switched off, it counts against the limit.
_THINKING_TOKENS = 4096
_TRIAL = Draw([{"role": "user", "content": "Say hello."}], "trial")
_BAD_REQUEST = (400, 422)


class HostedEngine:
    """Making one checks the URL, the key and the model."""

    def __init__(self, client: Client) -> None:
        self._client, self.name = client, served_model(client, "--model")
        self._dialect = self._find_the_dialect()
        self._warned: set[str] = set()

    def complete(self, draws: Sequence[Draw], sampling: Sampling, keep: Keep) -> None:
        for setting, value in sampling.model_dump(exclude={"max_tokens"}, exclude_defaults=True).items():
            if setting not in self._dialect and not sampling.is_greedy:
                self._warn_once(setting, f"{self.name} does not take {setting}, so its own is used and not {value}.")

        failures: list[RLMFError] = []

        def work(number: int) -> None:
            # A failure is held back until the requests in flight, which are paid for, have been kept.
            try:
                if not failures:
                    keep(number, self._draw(draws[number], sampling))
            except RLMFError as error:
                failures.append(error)

        self._client.for_each(range(len(draws)), work)
        if failures:
            raise failures[0]

    def _draw(self, draw: Draw, sampling: Sampling) -> Completion:
        try:
            return _read(self._post(draw, sampling, self._dialect))
        except RefusedError as error:
            if error.status not in _BAD_REQUEST and not isinstance(error, TooLongError):
                raise
            if not isinstance(error, TooLongError):
                # This raises if the server now refuses everything, as some do when their credit is spent.
                self._post(_TRIAL._replace(place=1), sampling, self._dialect)
            # So it is this prompt: too long, or stopped by a filter.
            self._warn_once("refused", f"A refused prompt counts as an empty reply. {str(error).splitlines()[0]}")
            return Completion("", False)

    def body(self, messages: list[Message], sampling: Sampling, seed: int) -> dict[str, Any]:
        """A request that this server takes."""
        return self._body(messages, sampling, seed, self._dialect)

    def _body(self, messages: list[Message], sampling: Sampling, seed: int, dialect: Sequence[str]) -> dict[str, Any]:
        fields = sampling.model_dump() | {
            "temperature": 0 if sampling.is_greedy else sampling.temperature,
            "max_completion_tokens": sampling.max_tokens + _THINKING_TOKENS * ("thinks" in dialect),
            "seed": seed,
            "chat_template_kwargs": {"enable_thinking": False},
            "reasoning_effort": "none",
        }
        return {"model": self.name, "messages": messages} | {key: fields[key] for key in dialect if key in fields}

    def _post(self, draw: Draw, sampling: Sampling, dialect: Sequence[str]) -> Any:
        body = self._body(draw.messages, sampling, draw.seed, dialect)
        lane = draw._replace(place=0).seed
        return self._client.post("/chat/completions", body, lane, is_first_contact=draw is _TRIAL)

    def _find_the_dialect(self) -> Sequence[str]:
        failure: RLMFError | None = None
        for dialect in _DIALECTS:
            try:
                reply = self._post(_TRIAL, Sampling(temperature=0.7, max_tokens=16), dialect)
            except RefusedError as error:
                if error.status not in _BAD_REQUEST:
                    raise
                failure = failure if failure and not isinstance(failure, RefusedError) else error
                continue
            text = _read(reply).text
            if text.strip() and "<think>" not in text:
                return dialect
            failure = RLMFError(f"{self.name} replies with no text: {reply!r:.300}\nCheck the server, or use another.")
        assert failure is not None
        raise failure

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            logger.warning("%s", message)


def _read(reply: Any) -> Completion:
    try:
        choice = reply["choices"][0]
        message = choice.get("message") or {}
        text = message.get("content") or message.get("refusal") or ""
        if isinstance(text, list):
            text = "".join(part.get("text", "") for part in text)
        # Half of a surrogate pair is valid in JSON, and could not be saved.
        text = without_thinking(text).strip().encode(errors="replace").decode()
        return Completion(text, choice.get("finish_reason") == "length")
    except (TypeError, LookupError, AttributeError):
        return Completion("", False)
