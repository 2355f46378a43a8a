"""The routes of `rlmf serve`."""

import asyncio
import json
import logging
import secrets
import threading
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from rlmf.serving.assistant import Assistant, Reply
from rlmf.serving.protocol import ChatCompletion, ChatRequest, error_body
from rlmf.support.errors import RLMFError, UserError
from rlmf.support.files import explain
from rlmf.transport.faults import OutageError, RefusedError, TooLongError

logger = logging.getLogger(__name__)

_NO_THRESHOLD = (
    "Handing over needs a threshold, and the run's report found none that passed its check. Pass --threshold, or "
    "see the report's section on handing over."
)
_GONE = 408, "The caller has gone."


@dataclass(frozen=True)
class Limits:
    bytes: int = 200_000
    tokens: int = 2048
    callers: int = 64
    """Those being answered, and those that wait."""


class ApiError(HTTPException):
    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(status, message, {"Retry-After": "1"} if status == 429 else None)
        self.code = code


def create_app(assistant: Assistant, limits: Limits, key: str | None = None, *, hand_over: bool = False) -> FastAPI:
    if hand_over and assistant.threshold is None:
        raise UserError(_NO_THRESHOLD)
    app, places = FastAPI(title="rlmf", openapi_url=None), threading.Semaphore(limits.callers)
    card = {"id": assistant.name, "object": "model", "created": 0, "owned_by": "rlmf"}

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
        if name != assistant.name:
            raise ApiError(404, f"There is no such model. The one served is {assistant.name}.", "model_not_found")
        return card

    @app.post("/v1/chat/completions", dependencies=[Depends(check_key)])
    async def chat(request: Request) -> Response:
        asked = await _read(request, limits.bytes)
        if asked.hand_over and assistant.threshold is None:
            raise ApiError(400, _NO_THRESHOLD)
        if not places.acquire(blocking=False):
            raise ApiError(429, f"{limits.callers} callers are being answered already. Try again shortly.")
        completion = ChatCompletion(assistant.name, hand_over or asked.hand_over)
        replies = _in_a_thread(assistant, asked, request, limits.tokens, places.release)
        # The first reply comes before the status, so that a prompt which is refused gets an error's.
        reply = await anext(replies)
        # An answer that may be held back cannot be sent before its last confidence is known.
        while (completion.hand_over or not asked.stream) and not reply.draft.finish:
            reply = await anext(replies)
        if not asked.stream:
            await replies.aclose()
            return JSONResponse(completion.whole(reply))
        with_usage = asked.stream_options.include_usage
        return StreamingResponse(_events(completion, reply, replies, with_usage), media_type="text/event-stream")

    return app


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
    assistant: Assistant, asked: ChatRequest, request: Request, most_tokens: int, on_the_end: Callable[[], None]
) -> AsyncGenerator[Reply]:
    """The thread holds the caller's place until the model has stopped, whatever becomes of the caller."""
    loop, called_off = asyncio.get_running_loop(), threading.Event()
    made: asyncio.Queue[Reply | ApiError] = asyncio.Queue()
    wanted = asked.max_completion_tokens or asked.max_tokens or assistant.profile.sampling.max_tokens

    def deliver(item: Reply | ApiError) -> None:
        # The loop is closed if the server has stopped.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(made.put_nowait, item)

    def work() -> None:
        try:
            for reply in assistant.replies(
                asked.question, min(wanted, most_tokens), asked.seed, called_off, asked.stop
            ):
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
            while not reply.draft.finish:
                sent, reply = completion.content(reply), await anext(replies)
                yield _event(completion.chunk(reply, sent))
        except ApiError as error:
            yield _event(_body_of(error))
            return
    if with_usage:
        yield _event(completion.usage_chunk(reply))
    yield "data: [DONE]\n\n"


def _as_api_error(error: Exception) -> ApiError:
    if isinstance(error, TooLongError):
        return ApiError(400, "The messages exceed the model's maximum context length.", "context_length_exceeded")
    logger.error("%s", error, exc_info=None if isinstance(error, RLMFError) else error)
    # What the server behind us said may name its address, which is not the caller's to know.
    if isinstance(error, RefusedError) and error.status in (400, 422):
        return ApiError(400, "The model refuses these messages.")
    if isinstance(error, OutageError | UserError):
        return ApiError(502, "The model's server gives no answer. Try again later.")
    return ApiError(500, "The model failed. The server's log says why.")


def _body_of(error: HTTPException) -> dict[str, Any]:
    return error_body(error.detail, error.status_code, getattr(error, "code", None))


def _event(body: Any) -> str:
    return f"data: {json.dumps(body)}\n\n"
