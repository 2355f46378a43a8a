"""One description for any remote model."""

import os
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from rlmf.core.errors import UserError
from rlmf.core.settings import Settings


class Endpoint(Settings):
    """A bare URL is short for `{urls: [URL]}`."""

    urls: tuple[str, ...] = ()
    kind: Literal["chat", "nli"] | None = None
    model: str | None = None
    api_key_env: str | None = None
    concurrency: int = Field(32, ge=1)
    """Requests in flight, per URL."""
    timeout: float = Field(120, gt=0)
    outage_seconds: float = Field(300, gt=0)
    """How long a request that keeps failing is tried."""
    has_answered: bool = Field(False, exclude=True)
    """Set by a command that has checked it, after which silence is an outage and not a wrong URL."""

    @model_validator(mode="before")
    @classmethod
    def _from_a_bare_url(cls, value: Any) -> Any:
        return {"urls": value} if isinstance(value, str | list) else {} if value is None else value

    @field_validator("urls", mode="before")
    @classmethod
    def _one_or_several(cls, urls: Any) -> Any:
        return urls.split(",") if isinstance(urls, str) else urls

    @field_validator("urls")
    @classmethod
    def _are_http(cls, urls: tuple[str, ...]) -> tuple[str, ...]:
        urls = tuple(url.strip().rstrip("/") for url in urls)
        for url in urls:
            parts = urlsplit(url)
            if parts.username or parts.password:
                raise ValueError("a URL holds a password, which would be saved with the run. Use api_key_env.")
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError(f"'{url}' is not a URL. Write it like http://localhost:8000.")
        return urls

    @property
    def is_chat(self) -> bool:
        return self.kind == "chat" if self.kind else any("/v1" in urlsplit(url).path for url in self.urls)

    def api_key(self) -> str | None:
        if self.api_key_env is None:
            return None
        if not os.environ.get(self.api_key_env, "").strip():
            raise UserError(f"The environment variable {self.api_key_env} is not set. Put the API key in it.")
        key = os.environ[self.api_key_env].strip()
        if not (key.isascii() and key.isprintable()):
            raise UserError(f"The key in {self.api_key_env} holds a character that HTTP cannot send. Copy it again.")
        return key
