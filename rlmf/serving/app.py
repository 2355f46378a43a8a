"""The server of `rlmf serve`: its routes, its limits and its socket."""

import asyncio
import ipaddress
import json
import logging
import re
import secrets
import socket
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from rlmf.replies import Reply
from rlmf.scorer import Scorer
from rlmf.serving.protocol import ChatCompletion, ChatRequest, error_body
from rlmf.support.errors import RLMFError, UserError
from rlmf.support.files import explain
from rlmf.transport.faults import OutageError, RefusedError, TooLongError

logger = logging.getLogger(__name__)

_NO_THRESHOLD = (
    "Handing over needs a threshold, and the run's report has none that holds for this model. Pass --threshold, or "
    "see the report's section on handing over."
)
_GONE = 408, "The caller has gone."
# vLLM's reasons. They hold fixed words and numbers alone, so that nothing else of a server's reply reaches a caller.
_ABOUT_THE_WINDOW = re.compile(
    r"max_(completion_)?tokens=\d+ cannot be greater than max_model_len=(max_total_tokens=)?\d+"
    r"|This model's maximum context length is \d+ tokens"
    r"(\. However, you requested \d+ output tokens and your prompt contains (at least )?\d+ (input tokens|characters))?"
)


@dataclass(frozen=True)
class Limits:
    """The most that a server takes: of a request's body, of an answer's tokens, and of callers at once."""

    bytes: int = 200_000
    tokens: int = 2048
    callers: int = 64
    """Those being answered, and those that wait."""


class ApiError(HTTPException):
    """An error for the caller, with the `code` that OpenAI's clients look for. A 429 says when to try again."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(status, message, {"Retry-After": "1"} if status == 429 else None)
        self.code = code


def create_app(scorer: Scorer, limits: Limits, key: str | None = None, *, hand_over: bool = False) -> FastAPI:
    """The routes of OpenAI's chat API, on one `Scorer`.

    With a `key`, all but `/health` need it as a bearer token. With `hand_over`, every answer below the threshold is
    withheld, and otherwise only for callers who ask for that. Errors have OpenAI's shape, and one in mid-stream is the
    last event. The model stops working for a caller who has left.
    """
    if hand_over and scorer.threshold is None:
        raise UserError(_NO_THRESHOLD)
    app, places = FastAPI(title="rlmf", openapi_url=None), threading.Semaphore(limits.callers)
    card = {"id": scorer.name, "object": "model", "created": 0, "owned_by": "rlmf"}

    async def check_key(request: Request) -> None:
        given = request.headers.get("authorization", "")
        if key and not secrets.compare_digest(given.encode(), f"Bearer {key}".encode()):
            raise ApiError(401, "The API key is missing or wrong.", "invalid_api_key")

    @app.exception_handler(HTTPException)
    async def in_openais_shape(_: Request, error: HTTPException) -> JSONResponse:
        return JSONResponse(_body_of(error), error.status_code, error.headers)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/v1/models", dependencies=[Depends(check_key)])
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [card]}

    @app.get("/v1/models/{name:path}", dependencies=[Depends(check_key)])
    async def model(name: str) -> dict[str, Any]:
        if name != scorer.name:
            raise ApiError(404, f"There is no such model. The one served is {scorer.name}.", "model_not_found")
        return card

    @app.post("/v1/chat/completions", dependencies=[Depends(check_key)])
    async def chat(request: Request) -> Response:
        asked = await _read(request, limits.bytes)
        if asked.hand_over and scorer.threshold is None:
            raise ApiError(400, _NO_THRESHOLD)
        if not places.acquire(blocking=False):
            raise ApiError(429, f"{limits.callers} callers are being answered already. Try again shortly.")
        completion = ChatCompletion(scorer, hand_over or asked.hand_over)
        stream = partial(
            scorer.stream,
            asked.question,
            seed=asked.seed,
            max_tokens=min(asked.max_completion_tokens or asked.max_tokens or scorer.max_tokens, limits.tokens),
            stop=asked.stop,
            # An answer that may be held back cannot be sent before its last confidence is known.
            by_sentence=asked.stream and not completion.hand_over,
        )
        replies = _in_a_thread(stream, request, places.release)
        # The first reply comes before the status, so that a prompt which is refused gets an error's.
        reply = await anext(replies)
        if not asked.stream:
            await replies.aclose()
            return JSONResponse(completion.whole(reply))
        with_usage = asked.stream_options.include_usage
        return StreamingResponse(_events(completion, reply, replies, with_usage), media_type="text/event-stream")

    return app


def require_loopback(host: str) -> None:
    """Refuse a host that other machines could reach. It is for a server with no key."""
    with suppress(ValueError):
        if host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback:
            return
    raise UserError(
        f"Anyone who can reach {host!r} could use the model. Put a key in a variable and name it with "
        "--api-key-env, or pass --no-api-key if the network is yours alone."
    )


def listen(host: str, port: int) -> socket.socket:
    """Take the port before the model loads, so that one which is in use is found at once. 0 takes any free one."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {host}:{port} ({error}). Choose another --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def server_for(app: FastAPI) -> uvicorn.Server:
    """A server that logs no requests, and gives those in hand ten seconds to end when it is stopped."""
    return uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=10))


async def _read(request: Request, most_bytes: int) -> ChatRequest:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > most_bytes:
                raise ApiError(413, f"The request is larger than the limit of {most_bytes} bytes.", "request_too_large")
        return ChatRequest.model_validate_json(body)
    except ClientDisconnect as error:
        raise ApiError(*_GONE) from error
    except ValidationError as error:
        raise ApiError(400, explain(error)) from error


async def _in_a_thread(
    stream: Callable[..., Iterator[Reply]], request: Request, on_the_end: Callable[[], None]
) -> AsyncGenerator[Reply]:
    """The thread holds the caller's place until the model has stopped, whatever becomes of the caller."""
    loop, called_off = asyncio.get_running_loop(), threading.Event()
    made: asyncio.Queue[Reply | ApiError] = asyncio.Queue()

    def deliver(item: Reply | ApiError) -> None:
        # The loop is closed if the server has stopped.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(made.put_nowait, item)

    def work() -> None:
        try:
            for reply in stream(called_off=called_off):
                deliver(reply)
        except Exception as error:
            deliver(_as_api_error(error))
        finally:
            on_the_end()

    async def watch() -> None:
        # Once the body is read, the only message that can come is that the caller has left.
        await request.receive()
        called_off.set()
        made.put_nowait(ApiError(*_GONE))

    watching = asyncio.create_task(watch())
    threading.Thread(target=work, daemon=True).start()
    try:
        while True:
            if isinstance(item := await made.get(), ApiError):
                raise item
            yield item
    finally:
        watching.cancel()
        called_off.set()


async def _events(
    completion: ChatCompletion, reply: Reply, replies: AsyncGenerator[Reply], with_usage: bool
) -> AsyncGenerator[str]:
    sent = ""
    async with aclosing(replies):
        try:
            yield _event(completion.chunk(reply, sent))
            while not reply.finish:
                sent, reply = completion.content(reply), await anext(replies)
                yield _event(completion.chunk(reply, sent))
        except ApiError as error:
            yield _event(_body_of(error))
            return
    if with_usage:
        yield _event(completion.usage_chunk(reply))
    yield "data: [DONE]\n\n"


def _as_api_error(error: Exception) -> ApiError:
    """A prompt that is refused is a 400, and a server behind us that fails or breaks off an answer is a 502.

    vLLM does not shorten an answer to fit its window, so a prompt and `max_tokens` that exceed it are refused too.
    """
    if isinstance(error, RefusedError) and (reason := _ABOUT_THE_WINDOW.search(str(error))):
        advice = "Lower max_tokens, or shorten the messages, to fit the maximum context length."
        return ApiError(400, f"{reason[0]}. {advice}", "context_length_exceeded")
    if isinstance(error, TooLongError):
        return ApiError(400, "The messages exceed the model's maximum context length.", "context_length_exceeded")
    logger.error("%s", error, exc_info=None if isinstance(error, RLMFError) else error)
    # What the server behind us said may name its address, which is not the caller's to know.
    if isinstance(error, RefusedError) and error.status in (400, 422):
        return ApiError(400, "The model refuses these messages.")
    if isinstance(error, OutageError | UserError):
        return ApiError(502, "The model's server, or the judge, gives no answer. Try again later.")
    return ApiError(500, "The model failed. The server's log says why.")


def _body_of(error: HTTPException) -> dict[str, Any]:
    return error_body(error.detail, error.status_code, getattr(error, "code", None))


def _event(body: Any) -> str:
    return f"data: {json.dumps(body)}\n\n"
