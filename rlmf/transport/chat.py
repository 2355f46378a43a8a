"""Asking a chat server, and telling a request that it will not answer from a server that answers nothing."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rlmf.support.errors import RLMFError, UserError, first_line
from rlmf.transport.chat_reply import ChatReply, read_chat
from rlmf.transport.client import Client
from rlmf.transport.faults import ForbiddenError, PersistentError, RefusedError, TooLongError

PATH = "/chat/completions"
BAD_REQUEST = (400, 422)
HELLO = {"role": "user", "content": "Say hello."}
LIMITS = ("max_tokens", "max_completion_tokens")
# Before the server is checked, and as many after.
TRIES = 3

Body = dict[str, Any]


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
    except (RefusedError, ForbiddenError, PersistentError) as error:
        check_the_server()
        raise UnansweredError(first_line(error)) from error
    if reply.finish == "filter":
        check_the_server()
        raise UnansweredError("A content filter stopped the reply.")
    return reply
