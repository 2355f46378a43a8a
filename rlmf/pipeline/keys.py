"""A key stays with the server that it was named for, whatever is laid over a config."""

import logging
from functools import cache
from typing import Any

import httpx2

logger = logging.getLogger(__name__)

_ENDPOINTS = ("judge", "endpoint", "evaluate.rater", "rewrite.endpoint")


def drop_inherited_keys(under: dict[str, Any], over: dict[str, Any], merged: dict[str, Any]) -> None:
    """Where `over` points an endpoint of `under` elsewhere, and names no key, `merged` is left with none."""
    for name in _ENDPOINTS:
        old, named, new = (_section(values, name) for values in (under, over, merged))
        was, now = _origins(old), _origins(new)
        if was and not (now and now <= was) and "api_key_env" not in named and new.pop("api_key_env", None):
            _say_so(name, ", ".join(sorted(was)))


def value_at(values: Any, path: str) -> Any:
    for key in path.split("."):
        values = values.get(key) if isinstance(values, dict) else None
    return values


def _section(values: dict[str, Any], path: str) -> dict[str, Any]:
    return section if isinstance(section := value_at(values, path), dict) else {}


def _origins(endpoint: dict[str, Any]) -> set[str]:
    urls = endpoint.get("urls") or []
    return {_origin(str(url).strip()) for url in (urls if isinstance(urls, list | tuple) else str(urls).split(","))}


def _origin(url: str) -> str:
    """As the client that sends the key reads it."""
    try:
        parts = httpx2.URL(url)
    except httpx2.InvalidURL:
        return "an invalid URL"
    return f"{parts.scheme}://{parts.netloc.decode()}"


@cache
def _say_so(name: str, origins: str) -> None:
    """Once, though a command may read its config several times."""
    logger.warning("The key of %s is not sent to another server. If that needs one, set %s.api_key_env.", origins, name)
