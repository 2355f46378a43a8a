"""Which model an OpenAI-compatible endpoint serves."""

from typing import Any

from rlmf.core.errors import UserError, suggest
from rlmf.transport.client import Client
from rlmf.transport.faults import RefusedError


def served_model(client: Client, flag: str) -> str:
    """The endpoint's model, checked against each replica's list, or the only one listed. `flag` names it in errors."""
    endpoint = client.endpoint
    try:
        listings = client.greet("/models", _only_model)
    except RefusedError:
        if endpoint.model is None:
            raise
        return endpoint.model
    name = endpoint.model
    for url, listing in zip(endpoint.urls, listings, strict=True):
        served = _names_in(listing)
        if name is None and len(served) != 1:
            raise UserError(f"{url} lists {len(served)} models {served[:5]}. Name one with {flag}.")
        name = name or served[0]
        # Gemini lists each model under models/.
        if served and name not in served and f"models/{name}" not in served:
            raise UserError(f"{url} does not serve '{name}'. {suggest(name, served)} Correct {flag}.")
    assert name is not None
    return name


def _only_model(listing: Any) -> str | None:
    """A server with one model may answer for it under any name. One with several goes by the name that it is sent."""
    names = _names_in(listing)
    return names[0] if len(names) == 1 else None


def _names_in(listing: Any) -> list[str]:
    try:
        return [str(model["id"]) for model in listing["data"]]
    except (TypeError, KeyError):
        return []
