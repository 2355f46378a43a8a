"""The client for every model endpoint: JSON requests to an endpoint's replicas, side by side and with retries."""

import json
import logging
import threading
import time
import weakref
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from queue import SimpleQueue
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_delay, wait_exponential, wait_random

from rlmf.core.errors import UserError, first_line
from rlmf.transport.budget import Budget
from rlmf.transport.endpoint import Endpoint
from rlmf.transport.faults import OutageError, fault_of
from rlmf.transport.replicas import Replica, best

logger = logging.getLogger(__name__)

Item = TypeVar("Item")

FIRST_CONTACT_SECONDS = 20.0
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_SECONDS_BETWEEN_WARNINGS = 30
_BACK_OFF = wait_exponential(multiplier=0.1, max=5) + wait_random(0, 0.1)


class Client:
    def __init__(self, endpoint: Endpoint, budget: Budget | None = None) -> None:
        self.endpoint, self._budget = endpoint, budget or Budget()
        self._key = endpoint.api_key()
        self._replicas = [Replica(url) for url in endpoint.urls]
        self._greeting: tuple[str, Callable[[Any], object]] | None = None
        self._warned_at = -float("inf")
        self._thread = threading.local()
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
            # A proxy from the environment must not see, or break, what stays on this machine.
            trust_env=not all(urlsplit(url).hostname in _LOOPBACK for url in endpoint.urls),
        )
        weakref.finalize(self, self._http.close)

    def greet(self, path: str, identify: Callable[[Any], object]) -> list[Any]:
        """GET the path from every replica. One that later comes back from a failure must be identified as the same."""
        replies: dict[str, Any] = {}

        def ask(replica: Replica) -> None:
            replies[replica.url] = self._persist([replica], path, None, is_first_contact=True)

        if self.endpoint.has_answered:
            # All have been checked, so one can speak for any that is down now.
            replies = dict.fromkeys(self.endpoint.urls, self._persist(self._replicas, path, None, False))
        else:
            self.for_each(self._replicas, ask)
        for replica in self._replicas:
            replica.identity = identify(replies[replica.url])
        self._greeting = path, identify
        return [replies[url] for url in self.endpoint.urls]

    def post(self, path: str, body: Any, lane: int = 0, *, is_first_contact: bool = False) -> Any:
        """Requests with the same `lane` go to the same replica while it is well, and so find its prefix cache."""
        first = lane % len(self._replicas)
        return self._persist(self._replicas[first:] + self._replicas[:first], path, body, is_first_contact)

    def stream(self, path: str, body: Any) -> Generator[Any]:
        """The server-sent events of one request. It is not retried, since its first words may have been passed on."""
        replica, asked_at = best(self._replicas), time.monotonic()
        url = replica.url + path
        try:
            with self._http.stream("POST", url, json=body, timeout=self.endpoint.timeout) as reply:
                if not (reply.is_success and "event-stream" in reply.headers.get("content-type", "")):
                    reply.read()
                    if not reply.is_success:
                        raise fault_of(reply, self._key)
                    yield reply.json()
                    return
                for line in reply.iter_lines():
                    if line.startswith("data:") and (data := line.removeprefix("data:").strip()) != "[DONE]":
                        yield json.loads(data)
        except (httpx.RequestError, ValueError) as error:
            if isinstance(error, UserError):
                raise
            replica.fail(asked_at, 0)
            raise OutageError(f"{url} gives no usable reply ({first_line(error)}).") from error

    def for_each(self, items: Sequence[Item], work: Callable[[Item], None]) -> None:
        """Do work that makes requests, side by side. The first failure calls off the rest."""
        waiting, called_off = iter(list(items)), threading.Event()
        outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

        def worker() -> None:
            self._thread.called_off = called_off
            try:
                for item in waiting:
                    work(item)
                outcomes.put(None)
            except BaseException as error:
                outcomes.put(error)

        count = min(len(items), self.endpoint.concurrency * len(self._replicas))
        try:
            # Daemons, because a thread pool would hold up the exit until each request in flight had timed out.
            for _ in range(count):
                threading.Thread(target=worker, daemon=True).start()
            for _ in range(count):
                if error := outcomes.get():
                    raise error
        finally:
            called_off.set()

    def _persist(self, replicas: Sequence[Replica], path: str, body: Any, is_first_contact: bool) -> Any:
        called_off = getattr(self._thread, "called_off", threading.Event())
        patience, deadline = self.endpoint.outage_seconds, float("inf")
        if is_first_contact and not self.endpoint.has_answered:
            # A URL that is silent now is most likely wrong. Later, a slow reply is no outage.
            patience = min(patience, FIRST_CONTACT_SECONDS)
            deadline = time.monotonic() + patience

        def attempt() -> Any:
            replica = best(replicas)
            if called_off.wait(replica.wait() if replica.wait() <= patience else 0):
                raise CancelledError
            asked_at = time.monotonic()
            timeout = min(self.endpoint.timeout, max(1, deadline - asked_at))
            try:
                reply = self._send(replica.url + path, body, timeout)
                if replica.has_failed:
                    self._recognise(replica, timeout)
                return reply
            except OutageError as fault:
                replica.fail(asked_at, fault.wait)
                raise

        def pause(state: RetryCallState) -> float:
            fault, replica = state.outcome and state.outcome.exception(), best(replicas)
            left = max(0, patience - (state.seconds_since_start or 0))
            if replica.wait() > patience:
                raise OutageError(f"{fault}\nIt asks for a wait of {replica.wait():.0f} s. Try again then.")
            is_news = state.attempt_number > 3 or len(replicas) > 1
            if is_news and time.monotonic() - self._warned_at > _SECONDS_BETWEEN_WARNINGS:
                self._warned_at = time.monotonic()
                logger.warning("%s\nTrying %s for up to %.0f s.", fault, replica.url, left)
            return min(_BACK_OFF(state), left)

        def give_up(state: RetryCallState) -> None:
            fault = state.outcome and state.outcome.exception()
            raise OutageError(f"{fault}\nGave up after {patience:g} s. Check the URL, and that the server is up.")

        return Retrying(
            retry=retry_if_exception_type(OutageError),
            wait=pause,
            stop=stop_after_delay(patience),
            retry_error_callback=give_up,
        )(attempt)

    def _recognise(self, replica: Replica, timeout: float) -> None:
        if self._greeting:
            path, identify = self._greeting
            if (now := identify(self._send(replica.url + path, None, timeout))) != replica.identity:
                raise UserError(f"{replica.url} served {replica.identity}, and came back serving {now}. Restore it.")
        replica.recover()

    def _send(self, url: str, body: Any, timeout: float) -> Any:
        if body is not None:
            self._budget.spend()
        try:
            reply = self._http.request("GET" if body is None else "POST", url, json=body, timeout=timeout)
            value = reply.json() if reply.is_success else None
        except (httpx.RequestError, ValueError) as error:
            raise OutageError(f"{url} gives no usable reply ({first_line(error)}).") from error
        # Some gateways report a failure in the body of a 200.
        if not reply.is_success or (isinstance(value, dict) and value.get("error")):
            raise fault_of(reply, self._key)
        return value
