"""The one HTTP client: JSON requests to an endpoint, with retries."""

import itertools
from typing import Any
from urllib.parse import urlsplit

import httpx
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_exponential

from rlmf.core.errors import RLMFError, UserError, first_line
from rlmf.transport.endpoint import Endpoint

_WORTH_RETRYING = (408, 409, 429)
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class OutageError(RLMFError):
    """The endpoint gave no usable reply."""


class Client:
    def __init__(self, endpoint: Endpoint) -> None:
        key = endpoint.api_key()
        self._urls = itertools.cycle(endpoint.urls)
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            # A proxy from the environment must not see, or break, what stays on this machine.
            trust_env=not all(urlsplit(url).hostname in _LOOPBACK for url in endpoint.urls),
        )

    def request(self, path: str, body: Any = None, *, patience: float = 300) -> Any:
        """POST the body, or GET without one. Passing faults are retried for `patience` seconds."""
        retrying = Retrying(
            retry=retry_if_exception_type(OutageError),
            wait=wait_exponential(multiplier=0.25, max=5),
            stop=stop_after_delay(patience),
            reraise=True,
        )
        return retrying(self._attempt, path, body, patience)

    def _attempt(self, path: str, body: Any, timeout: float) -> Any:
        url = next(self._urls) + path
        try:
            reply = self._http.request("GET" if body is None else "POST", url, json=body, timeout=timeout)
            if reply.is_success:
                return reply.json()
        except (httpx.RequestError, ValueError) as error:
            raise OutageError(f"{url} gives no usable reply ({first_line(error)}). Check that it is up.") from error
        said = f"{url} answered {reply.status_code}: {reply.text[:200]}"
        if reply.is_server_error or reply.status_code in _WORTH_RETRYING:
            raise OutageError(f"{said}\nCheck the server's log.")
        raise UserError(f"{said}\nCheck the URL, and the endpoint's kind and api_key_env.")
