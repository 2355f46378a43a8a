"""The routes, shaped like those of Text Embeddings Inference."""

import asyncio
import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from judge_server.batching import Batcher
from judge_server.errors import QueueFullError, TooLongError
from judge_server.nli import Classifier
from judge_server.pieces import Pieces, inputs_of

MOST_PAIRS = 1024
"""In one request, where a long pair counts as its pieces. It leaves most of the queue to the others."""
MOST_BYTES = 2_000_000
MOST_CHARACTERS = 200_000
"""In one pair."""
MOST_WAITING = 4096
_CHARACTERS_PER_TURN = 16_000
_GONE = 408, "The caller has gone."

Pair = tuple[str, str]


class Prediction(BaseModel):
    """`truncate` is taken and has no effect: what is too long is judged in pieces."""

    inputs: Pair | list[Pair]


def create_app(classifier: Classifier, key: str | None = None, most_waiting: int = MOST_WAITING) -> FastAPI:
    app = FastAPI(title="rlmf judge", openapi_url=None)
    batcher = Batcher(
        classifier.probabilities, lambda each: len(each["input_ids"]), classifier.tokens_per_batch, most_waiting
    )
    # The tokenizer takes one thread at a time, and requests take turns at it too.
    cutter = ThreadPoolExecutor(1)

    async def check_key(request: Request) -> None:
        given = request.headers.get("authorization", "")
        if key and not secrets.compare_digest(given.encode(), f"Bearer {key}".encode()):
            raise HTTPException(401, "The API key is missing or wrong.")

    async def judge(pairs: Sequence[Pair]) -> list[list[dict[str, Any]]]:
        _check_size(pairs)
        batcher.check_room(len(pairs))
        pieces: list[Pieces] = []
        for some in _in_turns(pairs):
            pieces += await asyncio.wrap_future(cutter.submit(classifier.cut, some))
            if len(inputs_of(pieces)) > MOST_PAIRS:
                raise TooLongError(f"The request's pairs take more than {MOST_PAIRS} pieces. Send it in parts.")
        return classifier.labelled(pieces, await asyncio.wrap_future(batcher.submit(inputs_of(pieces))))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/info", dependencies=[Depends(check_key)])
    async def info() -> dict[str, Any]:
        limits = {"max_input_length": classifier.window, "max_client_batch_size": MOST_PAIRS}
        return {"model_id": classifier.name, "model_sha": classifier.sha} | limits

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
        except TooLongError as error:
            raise HTTPException(413, str(error)) from error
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
        raise TooLongError(f"The request has {len(pairs)} pairs, and the limit is {MOST_PAIRS}. Send it in parts.")
    if (longest := max(map(_characters, pairs), default=0)) > MOST_CHARACTERS:
        raise TooLongError(f"A pair has {longest} characters, and the limit is {MOST_CHARACTERS}. Send it in parts.")


def _in_turns(pairs: Sequence[Pair]) -> Iterator[Sequence[Pair]]:
    start = size = 0
    for end, pair in enumerate(pairs, start=1):
        size += _characters(pair)
        if size >= _CHARACTERS_PER_TURN or end == len(pairs):
            yield pairs[start:end]
            start, size = end, 0


def _characters(pair: Pair) -> int:
    return sum(map(len, pair))
