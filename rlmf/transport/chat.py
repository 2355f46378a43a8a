"""Asking a chat server: which fields it takes, and whether a failure is one request's or the server's."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from rlmf.support.errors import RLMFError, UserError, first_line
from rlmf.transport.chat_reply import ChatReply, read_chat
from rlmf.transport.client import Client
from rlmf.transport.faults import (
    ForbiddenError,
    OutageError,
    PersistentError,
    RateLimitError,
    RefusedError,
    TooLongError,
    UnreachableError,
)

PATH = "/chat/completions"
BAD_REQUEST = (400, 422)
HELLO = {"role": "user", "content": "Say hello."}
LIMITS = ("max_tokens", "max_completion_tokens")
# Before the server is checked, and as many after.
TRIES = 3
REFUSALS = (RefusedError, ForbiddenError, PersistentError)

Body = dict[str, Any]
Option = TypeVar("Option")


class UnansweredError(RLMFError):
    """This request gets no answer, from a server that answers another."""


def is_an_answer(value: Any) -> bool:
    """It has text, or a reason for having none."""
    reply = read_chat(value)
    return bool(reply.text.strip() or reply.tokens) or reply.finish in ("length", "filter")


def post_or_blame(client: Client, body: Body, trial: Body, lane: int = 0, **how: Any) -> Any:
    """A `PersistentError` means that this request fails though the `trial` does not. An outage is waited out."""
    with suppress(PersistentError):
        return client.post(PATH, body, lane, tries=TRIES, **how)
    client.post(PATH, trial, lane, **how)
    return client.post(PATH, body, lane, tries=TRIES, **how)


def ask(
    client: Client, body: Body, trial: Body, lane: int = 0, is_usable: Callable[[Any], bool] | None = is_an_answer
) -> ChatReply:
    """`trial` is a request that the server has answered before.

    If that now fails too, its error is raised, once any outage has been waited out. Otherwise a failure is the
    request's own: a `TooLongError` or an `UnansweredError`.
    """

    def check_the_server() -> None:
        if read_chat(client.post(PATH, trial, lane, is_usable=is_usable)).finish == "filter":
            raise UserError(f"A filter at {client.endpoint.urls[0]} stops even a harmless prompt. Check its settings.")

    try:
        reply = read_chat(post_or_blame(client, body, trial, lane, is_usable=is_usable))
    except TooLongError:
        raise
    except REFUSALS as error:
        check_the_server()
        raise UnansweredError(first_line(error)) from error
    if reply.finish == "filter":
        check_the_server()
        raise UnansweredError("A content filter stopped the reply.")
    return reply


class Trials:
    """The search for the fields that a server takes, by harmless requests, none of which is sent twice.

    Some servers refuse a field with a 500, or an error inside a 200. That is held against the field only if the
    server answers `bare`, the same request without it. `to_bare` is its reply, where that is known.
    """

    def __init__(
        self, client: Client, bare: Body | None, to_bare: ChatReply | None = None, *, is_first_contact: bool = False
    ) -> None:
        self._client, self._bare, self._is_first_contact = client, bare, is_first_contact
        self._heard: dict[str, ChatReply | RLMFError] = {json.dumps(bare): to_bare} if to_bare else {}

    @property
    def replies(self) -> list[ChatReply]:
        """Those of the trials that the server took, in the order sent."""
        return [each for each in self._heard.values() if isinstance(each, ChatReply)]

    @property
    def refusals(self) -> list[RLMFError]:
        """The errors of the trials that it refused, in the order sent."""
        return [each for each in self._heard.values() if isinstance(each, RLMFError)]

    def first(
        self,
        options: Iterable[Option],
        request: Callable[[Option], Body],
        is_good: Callable[[ChatReply], bool] = lambda _: True,
    ) -> Option | None:
        """The first whose request the server takes, and gives a good reply to."""
        return next((each for each in options if (reply := self._reply(request(each))) and is_good(reply)), None)

    def _reply(self, body: Body) -> ChatReply | None:
        if (key := json.dumps(body)) not in self._heard:
            try:
                self._heard[key] = read_chat(self._stream(body) if body.get("stream") else self._post(body))
            except REFUSALS as error:
                self._heard[key] = error
        heard = self._heard[key]
        return heard if isinstance(heard, ChatReply) else None

    def _post(self, body: Body) -> object:
        if self._bare is None:
            return self._client.post(PATH, body, is_first_contact=self._is_first_contact, tries=TRIES)
        return post_or_blame(self._client, body, self._bare, is_first_contact=self._is_first_contact)

    def _stream(self, body: Body) -> object:
        """Its first chunk. The client does not retry a stream, so this does."""
        for _ in range(TRIES):
            try:
                return next(iter(list(self._client.stream(PATH, body))), None)
            except (UnreachableError, RateLimitError):
                # These say nothing against the fields.
                return None
            except OutageError as error:
                fault = str(error)
                if self._bare:
                    self._client.post(PATH, self._bare)
        raise PersistentError(fault)
