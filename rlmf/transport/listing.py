"""Which model an OpenAI-compatible endpoint serves."""

from typing import Any

from rlmf.support.errors import UserError, suggest
from rlmf.transport.chat import BAD_REQUEST, HELLO, LIMITS, PATH, TRIES
from rlmf.transport.client import Client
from rlmf.transport.faults import ForbiddenError, PersistentError, RefusedError

_SELF_SERVED = ("vllm", "sglang", "llamacpp")


def served_model(client: Client, flag: str) -> str:
    """The endpoint's model, checked against each replica's list, or the only one listed. `flag` names it in errors."""
    endpoint = client.endpoint
    try:
        listings = client.greet("/models", _only_model)
    except RefusedError:
        if endpoint.model is None:
            raise
        return endpoint.model
    except ForbiddenError:
        # A key may be allowed to use a model, and not to list them.
        if endpoint.model is None or not _answers_to(client, endpoint.model, 0):
            raise
        return endpoint.model
    name = endpoint.model
    for lane, (url, listing) in enumerate(zip(endpoint.urls, listings, strict=True)):
        served = _names_in(listing)
        if name is None and len(served) != 1:
            raise UserError(f"{url} lists {len(served)} models {served[:5]}. Name one with {flag}.")
        name = name or served[0]
        # Gemini lists each model under models/, and Ollama with its tag.
        is_listed = not served or {name, f"models/{name}", f"{name}:latest"} & set(served)
        if not (is_listed or _goes_by(client, name, lane)):
            raise UserError(f"{url} does not serve '{name}'. {suggest(name, served)} Correct {flag}.")
    assert name is not None
    return name


def is_self_served(client: Client) -> bool:
    """Whether it is a server that people run themselves. Those list their models as owned by themselves."""
    try:
        listings = client.greet("/models", _only_model)
        return any(model.get("owned_by") in _SELF_SERVED for each in listings for model in each["data"])
    except (RefusedError, ForbiddenError, TypeError, KeyError, AttributeError):
        return False


def _goes_by(client: Client, name: str, lane: int) -> bool:
    """A deployment or an alias need not be listed. But an answer proves nothing if any name gets one."""
    return _answers_to(client, name, lane) and not _answers_to(client, "no such model", lane)


def _answers_to(client: Client, name: str, lane: int) -> bool:
    for limit in ({LIMITS[0]: 16}, {LIMITS[1]: 2048}):
        try:
            client.post(PATH, {"model": name, "messages": [HELLO], **limit}, lane, tries=TRIES)
        except (ForbiddenError, PersistentError):
            return False
        except RefusedError as error:
            if error.status not in BAD_REQUEST:
                return False
        else:
            return True
    return False


def _only_model(listing: Any) -> str | None:
    """A server with one model may answer for it under any name. One with several goes by the name that it is sent."""
    names = _names_in(listing)
    return names[0] if len(names) == 1 else None


def _names_in(listing: Any) -> list[str]:
    try:
        return [str(model["id"]) for model in listing["data"]]
    except (TypeError, KeyError):
        return []
