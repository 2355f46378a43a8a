"""The server of an NLI model. Its routes are shaped like those of Text Embeddings Inference."""

import asyncio
import secrets
import socket
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect
from transformers.utils import logging

from judge_server.access import CannotStartError
from judge_server.batching import PairQueue, QueueFullError
from judge_server.nli import Classifier, Input

MOST_PAIRS = 1024
"""In one request. It leaves most of the queue to the others."""
MOST_BYTES = 2_000_000
MOST_CHARACTERS = 200_000
"""In one pair."""
MOST_WAITING = 4096
_CHARACTERS_PER_TURN = 16_000
_GONE = 408, "The caller has gone."

Pair = tuple[str, str]
_ADVICE = "Name an NLI model or its folder. With no network, set HF_HUB_OFFLINE=1."


class Prediction(BaseModel):
    """`truncate` is taken and has no effect: a pair past the model's window is refused, and never cut short."""

    inputs: Pair | list[Pair]


def create_app(classifier: Classifier, key: str | None = None, most_waiting: int = MOST_WAITING) -> FastAPI:
    """`/health`, `/info` and `/predict`. The last two need `key`, and past `most_waiting` pairs a request gets 429."""
    app = FastAPI(title="rlmf judge", openapi_url=None)
    queue = PairQueue(
        classifier.probabilities, lambda each: len(each["input_ids"]), classifier.tokens_per_batch, most_waiting
    )
    # The tokenizer takes one thread at a time, and requests take turns at it too.
    encoder = ThreadPoolExecutor(1)

    async def check_key(request: Request) -> None:
        given = request.headers.get("authorization", "")
        if key and not secrets.compare_digest(given.encode(), f"Bearer {key}".encode()):
            raise HTTPException(401, "The API key is missing or wrong.")

    async def judge(pairs: Sequence[Pair]) -> list[list[dict[str, Any]]]:
        _check_size(pairs)
        queue.check_room(len(pairs))
        inputs: list[Input] = []
        for some in _in_turns(pairs):
            encoded = await asyncio.wrap_future(encoder.submit(classifier.encode, some))
            if (longest := max(len(each["input_ids"]) for each in encoded)) > classifier.window:
                raise _too_long(f"A pair has {longest} tokens", classifier.window)
            inputs += encoded
        return list(map(classifier.labelled, inputs, await asyncio.wrap_future(queue.submit(inputs))))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/info", dependencies=[Depends(check_key)])
    async def info() -> dict[str, Any]:
        limits = {"max_input_length": classifier.window, "max_client_batch_size": MOST_PAIRS}
        return {"model_id": classifier.name, "model_sha": classifier.sha, "model_dtype": classifier.precision} | limits

    @app.post("/predict", dependencies=[Depends(check_key)])
    async def predict(request: Request) -> JSONResponse:
        inputs = (await _read(request)).inputs
        judging = asyncio.create_task(judge([inputs] if isinstance(inputs, tuple) else inputs))
        # Once the body is read, the only message that can come is that the caller has left.
        leaving = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([judging, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not judging.done():
                raise HTTPException(*_GONE)
            rows = judging.result()
        except QueueFullError as error:
            raise HTTPException(429, str(error), headers={"Retry-After": "1"}) from error
        finally:
            judging.cancel()
            leaving.cancel()
        return JSONResponse(rows[0] if isinstance(inputs, tuple) else rows)

    return app


async def _read(request: Request) -> Prediction:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MOST_BYTES:
                raise HTTPException(413, f"The request is larger than the limit of {MOST_BYTES} bytes.")
        return Prediction.model_validate_json(body)
    except ClientDisconnect as error:
        raise HTTPException(*_GONE) from error
    except ValidationError as error:
        raise HTTPException(422, 'Send JSON like {"inputs": [["premise", "hypothesis"]]}.') from error


def _check_size(pairs: Sequence[Pair]) -> None:
    if len(pairs) > MOST_PAIRS:
        raise _too_long(f"The request has {len(pairs)} pairs", MOST_PAIRS)
    if (longest := max(map(_characters, pairs), default=0)) > MOST_CHARACTERS:
        raise _too_long(f"A pair has {longest} characters", MOST_CHARACTERS)


def _too_long(size: str, limit: int) -> HTTPException:
    return HTTPException(413, f"{size}, and the limit is {limit}. Send it in parts.")


def _in_turns(pairs: Sequence[Pair]) -> Iterator[Sequence[Pair]]:
    start = size = 0
    for end, pair in enumerate(pairs, start=1):
        size += _characters(pair)
        if size >= _CHARACTERS_PER_TURN or end == len(pairs):
            yield pairs[start:end]
            start, size = end, 0


def _characters(pair: Pair) -> int:
    return sum(map(len, pair))


def serve(model: str, host: str, port: int, key: str | None, on_ready: Callable[[str], None]) -> None:
    """Serve until stopped. `on_ready` gets the URL, which names the chosen port if `port` is 0."""
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    # Once subnormal numbers are flushed, numpy warns as it works out a type's limits. It keeps those that it has.
    np.finfo(np.float32)
    np.finfo(np.float64)
    torch.set_flush_denormal(True)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        # Without this, a reply's body waits 40 ms for the acknowledgement of its head.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    except (OSError, OverflowError) as error:
        raise CannotStartError(f"Cannot listen on {host}:{port} ({error}). Choose another --port.") from error
    try:
        classifier = Classifier(model)
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise CannotStartError(f"Cannot load the judge {model}: {reason} {_ADVICE}") from error
    on_ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
    uvicorn.Server(uvicorn.Config(create_app(classifier, key), log_level="warning")).run([listener])
