"""The search for the fields that a chat server takes, since servers refuse different ones."""

import json
from collections.abc import Callable, Iterable
from typing import TypeVar

from rlmf.support.errors import RLMFError
from rlmf.transport.chat import PATH, TRIES, Body, post_or_blame
from rlmf.transport.chat_reply import ChatReply, read_chat
from rlmf.transport.client import Client
from rlmf.transport.faults import (
    ForbiddenError,
    OutageError,
    PersistentError,
    RateLimitError,
    RefusedError,
    UnreachableError,
)

Option = TypeVar("Option")


class Trials:
    """Harmless requests, none of which is sent twice.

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
        return [each for each in self._heard.values() if isinstance(each, ChatReply)]

    @property
    def refusals(self) -> list[RLMFError]:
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
            except (RefusedError, ForbiddenError, PersistentError) as error:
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
