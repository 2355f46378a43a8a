"""One description for any remote model."""

import os
import re
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

import httpx2
from pydantic import ConfigDict, Field, NonNegativeFloat, field_validator, model_validator

from rlmf.support.errors import UserError
from rlmf.support.settings import Settings
from rlmf.transport.keys import HIDDEN, is_safe_to_show, may_name_a_variable

SamplingField = Literal["temperature", "top_p", "top_k", "min_p"]
SAMPLING_FIELDS: tuple[SamplingField, ...] = get_args(SamplingField)


class Endpoint(Settings):
    """A bare URL is short for `{urls: [URL]}`."""

    model_config = ConfigDict(hide_input_in_errors=True)

    urls: tuple[str, ...] = ()
    """The server's URL, or those of several replicas."""
    kind: Literal["chat", "nli"] | None = None
    """`chat` or `nli`. By default, `/v1` in the URL means chat."""
    model: str | None = None
    """The model's name, where the server has several.

    Without it the server is asked, so it must be up.
    """
    api_key_env: str | None = None
    """The environment variable that holds the API key.

    The key is never saved or logged.
    """
    concurrency: int = Field(32, ge=1)
    """Requests in flight, per URL."""
    timeout: float = Field(120, gt=0)
    """Seconds allowed for a whole reply.

    That holds for a streamed one too.
    """
    outage_seconds: float = Field(300, gt=0)
    """How long a failing request is retried."""
    price: tuple[NonNegativeFloat, NonNegativeFloat] | None = None
    """`[IN, OUT]` for a million tokens, to forecast the cost."""
    omits: tuple[SamplingField, ...] | None = None
    """Sampling fields that are left to the server.

    They are not sent while they are at their defaults. A run fills in those that were not set.
    """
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

    @field_validator("price", mode="before")
    @classmethod
    def _in_and_out(cls, price: Any) -> Any:
        parts = price.split(",") if isinstance(price, str) else price
        if price is not None and not (isinstance(parts, list | tuple) and len(parts) == 2):
            raise ValueError("give the price of a million tokens in and of a million out, like 0.15,0.60.")
        return parts

    @field_validator("urls")
    @classmethod
    def _are_http(cls, urls: tuple[str, ...]) -> tuple[str, ...]:
        urls = tuple(url.strip().rstrip("/") for url in urls)
        for url in urls:
            parts = urlsplit(url)
            if parts.username or parts.password:
                raise ValueError("a URL holds a password, which would be saved with the run. Use api_key_env.")
            if parts.query or parts.fragment:
                raise ValueError("a URL holds a query, which would be saved with the run. For a key, use api_key_env.")
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                shown = url.rpartition("@")[2]
                shown = shown if re.search(r"[.:/]", shown) or may_name_a_variable(shown) else HIDDEN
                raise ValueError(f"'{shown}' is not a URL. Write it like http://localhost:8000.")
        return urls

    @field_validator("api_key_env", mode="before")
    @classmethod
    def _is_not_the_key_itself(cls, name: Any) -> Any:
        """A pasted key is dropped here, before anything can print or save it, and refused when it is needed."""
        return name if name is None or (isinstance(name, str) and may_name_a_variable(name)) else HIDDEN

    @property
    def is_chat(self) -> bool:
        """Whether it speaks OpenAI's chat API, and is no NLI classifier."""
        return self.kind == "chat" if self.kind else any("/v1" in urlsplit(url).path for url in self.urls)

    @property
    def origins(self) -> set[str]:
        """The servers that its key goes to, as the client that sends it reads them."""
        return {f"{url.scheme}://{url.netloc.decode()}" for url in map(httpx2.URL, self.urls)}

    def api_key(self) -> str | None:
        """The key from the environment, or None if none is named. No error shows what may be a key."""
        if self.api_key_env is None:
            return None
        if not os.environ.get(self.api_key_env, "").strip():
            if is_safe_to_show(self.api_key_env):
                raise UserError(f"The environment variable {self.api_key_env} is not set. Put the API key in it.")
            raise UserError(
                "The variable that api_key_env names is not set. It is not shown, as it may be the key itself. "
                "Put the key in a variable, such as OPENAI_API_KEY, and give that name, with no $ before it."
            )
        key = os.environ[self.api_key_env].strip()
        if not (key.isascii() and key.isprintable()):
            raise UserError(f"The key in {self.api_key_env} holds a character that HTTP cannot send. Copy it again.")
        return key
