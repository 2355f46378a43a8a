"""The routes, shaped like those of Text Embeddings Inference."""

from typing import Any

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

from judge_server.nli import Classifier, TooLongError

MOST_PAIRS = 1024


class Prediction(BaseModel):
    inputs: tuple[str, str] | list[tuple[str, str]]
    truncate: bool = False


def create_app(classifier: Classifier) -> FastAPI:
    app = FastAPI(title="rlmf judge", docs_url=None, redoc_url=None)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/info")
    async def info() -> dict[str, Any]:
        return {"model_id": classifier.name, "max_input_length": classifier.window, "max_client_batch_size": MOST_PAIRS}

    @app.post("/predict")
    def predict(request: Prediction) -> Any:
        pairs = [request.inputs] if isinstance(request.inputs, tuple) else request.inputs
        if len(pairs) > MOST_PAIRS:
            raise HTTPException(413, f"The request has {len(pairs)} pairs, and the limit is {MOST_PAIRS}.")
        try:
            rows = classifier.predict(pairs, request.truncate) if pairs else []
        except TooLongError as error:
            raise HTTPException(413, str(error)) from error
        return rows[0] if isinstance(request.inputs, tuple) else rows

    return app
