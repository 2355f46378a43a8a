"""The routes, shaped like those of Text Embeddings Inference."""

import asyncio
import secrets
from typing import Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ValidationError

from judge_server.batching import Batcher
from judge_server.errors import QueueFullError, TooLongError
from judge_server.nli import Classifier

MOST_PAIRS = 1024
MOST_BYTES = 2_000_000
MOST_WAITING = 4096


class Prediction(BaseModel):
    """`truncate` is taken and has no effect: what is too long is judged in pieces."""

    inputs: tuple[str, str] | list[tuple[str, str]]


def create_app(classifier: Classifier, key: str | None = None, most_waiting: int = MOST_WAITING) -> FastAPI:
    app = FastAPI(title="rlmf judge", openapi_url=None)
    batcher = Batcher(classifier.score, most_waiting, size=lambda pieces: sum(map(len, pieces)))

    async def check_key(request: Request) -> None:
        given = request.headers.get("authorization", "")
        if key and not secrets.compare_digest(given.encode(), f"Bearer {key}".encode()):
            raise HTTPException(401, "The API key is missing or wrong.")

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/info", dependencies=[Depends(check_key)])
    async def info() -> dict[str, Any]:
        return {"model_id": classifier.name, "max_input_length": classifier.window, "max_client_batch_size": MOST_PAIRS}

    @app.post("/predict", dependencies=[Depends(check_key)])
    async def predict(request: Request) -> JSONResponse:
        inputs = (await _read(request)).inputs
        pairs = [inputs] if isinstance(inputs, tuple) else inputs
        if len(pairs) > MOST_PAIRS:
            raise HTTPException(413, f"The request has {len(pairs)} pairs, and the limit is {MOST_PAIRS}.")
        try:
            batcher.check_room(len(pairs))
            pieces = await run_in_threadpool(classifier.cut, pairs)
            rows = await asyncio.wrap_future(batcher.submit(pieces))
        except TooLongError as error:
            raise HTTPException(413, str(error)) from error
        except QueueFullError as error:
            raise HTTPException(429, str(error), headers={"Retry-After": "1"}) from error
        return JSONResponse(rows[0] if isinstance(inputs, tuple) else rows)

    return app


async def _read(request: Request) -> Prediction:
    too_large = HTTPException(413, f"The request is larger than the limit of {MOST_BYTES} bytes.")
    if int(request.headers.get("content-length", 0)) > MOST_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BYTES:
            raise too_large
    try:
        return Prediction.model_validate_json(body)
    except ValidationError as error:
        raise HTTPException(422, 'Send JSON like {"inputs": [["premise", "hypothesis"]]}.') from error
