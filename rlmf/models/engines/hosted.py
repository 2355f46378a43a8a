"""Sampling from an OpenAI-compatible server, one request for each sample."""

import logging
from collections.abc import Sequence
from typing import Any

from rlmf.core.records import Message
from rlmf.core.tags import without_thinking
from rlmf.models.dialect import answer_in, find_dialect
from rlmf.models.engine import Completion, Draw, Keep
from rlmf.models.profile import Sampling
from rlmf.support.errors import RLMFError, first_line
from rlmf.transport.chat import Body, UnansweredError, ask
from rlmf.transport.chat_reply import ChatReply, read_chat
from rlmf.transport.client import Client
from rlmf.transport.faults import TooLongError
from rlmf.transport.listing import served_model

logger = logging.getLogger(__name__)


class HostedEngine:
    """Making one checks the URL, the key and the model."""

    def __init__(self, client: Client) -> None:
        self._client, self.name = client, served_model(client, "--model")
        self._dialect = find_dialect(client, self.name)
        self._warned: set[str] = set()

    def complete(self, draws: Sequence[Draw], sampling: Sampling, keep: Keep) -> None:
        for setting, value in sampling.model_dump(exclude={"max_tokens"}, exclude_defaults=True).items():
            if setting not in self._dialect.fields_for(sampling) and not sampling.is_greedy:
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

    def body(self, messages: list[Message], sampling: Sampling, seed: int) -> Body:
        """A request that this server takes."""
        return self._dialect.body(messages, sampling, seed)

    def _draw(self, draw: Draw, sampling: Sampling) -> Completion:
        body, lane = self.body(draw.messages, sampling, draw.seed), draw._replace(place=0).seed
        try:
            reply = ask(self._client, body, self._dialect.trial(sampling), lane, _is_usable)
        except (UnansweredError, TooLongError) as error:
            self._warn_once("failed", f"A prompt got no answer, and is left ungraded. {first_line(error)}")
            return Completion("", False, failure=first_line(error))
        return Completion(answer_in(reply), _is_cut(reply))

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            logger.warning("%s", message)


def _is_usable(value: Any) -> bool:
    reply = read_chat(value)
    return bool(answer_in(reply)) or _is_cut(reply) or reply.finish == "filter"


def _is_cut(reply: ChatReply) -> bool:
    """Not every server says so, but a reply was cut if whatever came next would still be thinking."""
    return reply.finish == "length" or not without_thinking(f"{reply.text}.")
