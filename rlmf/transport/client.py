"""The one HTTP client: JSON requests to an endpoint's replicas, side by side and with retries."""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_delay, wait_exponential, wait_random

from rlmf.core.errors import first_line
from rlmf.transport.endpoint import Endpoint
from rlmf.transport.faults import OutageError, fault_of

logger = logging.getLogger(__name__)

Item = TypeVar("Item")

FIRST_CONTACT_SECONDS = 20.0
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_SECONDS_TO_AVOID_A_FAILED_REPLICA = 15
_SECONDS_BETWEEN_WARNINGS = 30
_BACK_OFF = wait_exponential(multiplier=0.1, max=5) + wait_random(0, 0.1)


class Client:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._key = endpoint.api_key()
        self._failed_at = dict.fromkeys(endpoint.urls, -float("inf"))
        self._warned_at = -float("inf")
        self._thread = threading.local()
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
            # A proxy from the environment must not see, or break, what stays on this machine.
            trust_env=not all(urlsplit(url).hostname in _LOOPBACK for url in endpoint.urls),
        )
        weakref.finalize(self, self._http.close)

    def greet(self, path: str) -> list[Any]:
        """GET the path from every replica, with little patience: a URL that is silent now is most likely wrong."""
        replies = {}
        patience = min(FIRST_CONTACT_SECONDS, self.endpoint.outage_seconds)
        self.for_each(self.endpoint.urls, lambda url: replies.update({url: self._persist([url], path, None, patience)}))
        return [replies[url] for url in self.endpoint.urls]

    def post(self, path: str, body: Any, lane: int = 0) -> Any:
        """Requests with the same `lane` go to the same replica while it is well, and so find its prefix cache."""
        first = lane % len(self.endpoint.urls)
        urls = self.endpoint.urls[first:] + self.endpoint.urls[:first]
        return self._persist(urls, path, body, self.endpoint.outage_seconds)

    def for_each(self, items: Sequence[Item], work: Callable[[Item], None]) -> None:
        """Do work that makes requests, side by side. The first failure calls off the rest."""
        called_off = threading.Event()
        pool = ThreadPoolExecutor(
            self.endpoint.concurrency * len(self.endpoint.urls),
            initializer=lambda: setattr(self._thread, "called_off", called_off),
        )
        try:
            for done in wait([pool.submit(work, item) for item in items], return_when=FIRST_EXCEPTION).done:
                done.result()
        finally:
            called_off.set()
            pool.shutdown(wait=False, cancel_futures=True)

    def _persist(self, urls: Sequence[str], path: str, body: Any, patience: float) -> Any:
        called_off = getattr(self._thread, "called_off", threading.Event())
        # A POST gets its whole time-out, because a slow reply is no outage.
        deadline = time.monotonic() + (patience if body is None else float("inf"))

        def attempt() -> Any:
            if called_off.is_set():
                raise CancelledError
            url = self._healthiest(urls)
            try:
                return self._send(url + path, body, min(self.endpoint.timeout, max(1, deadline - time.monotonic())))
            except OutageError:
                self._failed_at[url] = time.monotonic()
                raise

        def pause(state: RetryCallState) -> float:
            fault = state.outcome.exception() if state.outcome else None
            assert isinstance(fault, OutageError)
            left = patience - (state.seconds_since_start or 0)
            if fault.wait > patience:
                raise OutageError(f"{fault}\nIt asks for a wait of {fault.wait:.0f} s. Try again then.")
            if state.attempt_number > 3 and time.monotonic() - self._warned_at > _SECONDS_BETWEEN_WARNINGS:
                self._warned_at = time.monotonic()
                logger.warning("%s\nTrying again for up to %.0f s.", fault, max(0, left))
            return max(fault.wait, min(_BACK_OFF(state), left))

        def give_up(state: RetryCallState) -> None:
            fault = state.outcome.exception() if state.outcome else None
            raise OutageError(f"{fault}\nGave up after {patience:g} s. Check the URL, and that the server is up.")

        retrying = Retrying(
            retry=retry_if_exception_type(OutageError),
            wait=pause,
            sleep=called_off.wait,  # type: ignore[arg-type]
            stop=stop_after_delay(patience),
            retry_error_callback=give_up,
        )
        return retrying(attempt)

    def _healthiest(self, urls: Sequence[str]) -> str:
        long_ago = time.monotonic() - _SECONDS_TO_AVOID_A_FAILED_REPLICA
        return min(urls, key=lambda url: max(self._failed_at[url], long_ago))

    def _send(self, url: str, body: Any, timeout: float) -> Any:
        try:
            reply = self._http.request("GET" if body is None else "POST", url, json=body, timeout=timeout)
            if reply.is_success:
                return reply.json()
        except (httpx.RequestError, ValueError) as error:
            raise OutageError(f"{url} gives no usable reply ({first_line(error)}).") from error
        raise fault_of(reply, self._key)
