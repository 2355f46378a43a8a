"""One request and its reply, within a deadline and a size."""

import json
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2

from rlmf.support.errors import first_line
from rlmf.transport.chat_reply import error_in, read_chat
from rlmf.transport.faults import OutageError, UnreachableError, fault_of
from rlmf.transport.keys import Mask

MOST_MEGABYTES = 16
_MOST_MEGABYTES_OF_SEVERAL = 128
# A stream wraps each token in an event of its own.
MOST_STREAMED_MEGABYTES = 64
LOOPBACK = ("127.0.0.1", "localhost", "::1")
# Python refuses to read an integer of thousands of digits, and no field that we use holds a long one.
_JSON = json.JSONDecoder(parse_int=lambda digits: int(digits) if len(digits) < 100 else None, strict=False)


class Exchange:
    """Nothing that leaves it, reply or error, holds the key. No redirect is followed, so the key goes nowhere else."""

    def __init__(self, key: str | None) -> None:
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.mask, self._error_mask = Mask(key, is_for_answers=True), Mask(key)

    async def fetch(self, url: str, body: Any, seconds: float) -> Any:
        """A GET if there is no body."""
        async with self._reply(url, body, seconds) as reply:
            choices = body.get("n", 1) if isinstance(body, dict) else 1
            return await self._whole(reply, min(MOST_MEGABYTES * choices, _MOST_MEGABYTES_OF_SEVERAL))

    async def stream(self, url: str, body: Any, seconds: float, give: Callable[[Any], None]) -> None:
        """POST, and hand `give` each chunk. A server that does not stream has its whole reply given as one."""
        async with self._reply(url, body, seconds) as reply:
            if not (reply.is_success and "event-stream" in reply.headers.get("content-type", "").lower()):
                give(whole := await self._whole(reply, MOST_MEGABYTES))
                if not (read_chat(whole).text or read_chat(whole).finish):
                    raise OutageError(f"{url} gives no usable reply (it holds no answer).")
                return
            has_finished = False
            async for event in _events(reply):
                if (data := event.data.strip()) == "[DONE]":
                    return
                if event.event == "error":
                    raise fault_of(reply, data, self._error_mask)
                # Events under names of their own, such as ping, need not hold JSON.
                for chunk in _values(data) if event.event == "message" or data.startswith("{") else []:
                    give(self._checked(reply, data, chunk))
                    has_finished = has_finished or read_chat(chunk).finish is not None
            if not has_finished:
                raise OutageError(f"{url} broke off in mid-answer. Try again.")

    @asynccontextmanager
    async def _reply(self, url: str, body: Any, seconds: float) -> AsyncIterator[httpx2.Response]:
        # A proxy from the environment must not see, or break, what stays on this machine.
        http = _connections(os.getpid(), trust_env=urlsplit(url).hostname not in LOOPBACK)
        try:
            with anyio.fail_after(seconds):
                method = "GET" if body is None else "POST"
                async with http.stream(method, url, json=body, headers=self._headers) as reply:
                    yield reply
        except TimeoutError:
            raise OutageError(f"{url} gives no usable reply (none was whole within {seconds:.3g} s).") from None
        except (httpx2.RequestError, httpx2.InvalidURL, json.JSONDecodeError, UnicodeError, RecursionError) as error:
            # The cause is dropped, since it may quote the server.
            kind = UnreachableError if isinstance(error, httpx2.ConnectError) else OutageError
            raise kind(f"{url} gives no usable reply ({self._error_mask.text(first_line(error))}).") from None

    async def _whole(self, reply: httpx2.Response, megabytes: int) -> Any:
        text = b"".join([piece async for piece in _capped(reply, megabytes)]).decode("utf-8-sig", "replace")
        if not reply.is_success:
            raise fault_of(reply, text, self._error_mask)
        return self._checked(reply, text, _JSON.decode(text))

    def _checked(self, reply: httpx2.Response, text: str, value: Any) -> Any:
        if error := error_in(value):
            raise fault_of(reply, error, self._error_mask)
        return self.mask.value(value) if self.mask.is_needed(text) else value


@cache
def _connections(_process: int, *, trust_env: bool) -> httpx2.AsyncClient:
    """A fork must not use its parent's sockets."""
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None)
    return httpx2.AsyncClient(limits=limits, timeout=None, trust_env=trust_env, follow_redirects=False)


async def _capped(reply: httpx2.Response, megabytes: int) -> AsyncIterator[bytes]:
    """Counted after decompression."""
    size = 0
    async for piece in reply.aiter_bytes():
        size += len(piece)
        if size > megabytes * 2**20:
            raise OutageError(f"{reply.url} gives no usable reply (it is over {megabytes} MB).")
        yield piece


def _events(reply: httpx2.Response) -> httpx2.EventSource:
    async def content() -> AsyncIterator[bytes]:
        async for piece in _capped(reply, MOST_STREAMED_MEGABYTES):
            yield piece
        # Some servers leave out the blank line that ends their last event.
        yield b"\n\n"

    headers = {"content-type": "text/event-stream; charset=utf-8-sig"}
    capped = httpx2.Response(200, headers=headers, content=content(), request=reply.request)
    return httpx2.EventSource(capped, max_event_size=None)


def _values(data: str) -> list[Any]:
    """An event holds several where a server leaves out the blank lines between them."""
    try:
        return [_JSON.decode(data)]
    except json.JSONDecodeError:
        return [_JSON.decode(line) for line in data.split("\n") if line.strip() not in ("", "[DONE]")]
