"""The client for every model endpoint: JSON requests to an endpoint's replicas, side by side and with retries."""

import logging
import math
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import anyio
from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception_type,
    stop_after_delay,
    wait_exponential,
    wait_random,
)

from rlmf.support.errors import UserError
from rlmf.support.usage import Meter, Usage
from rlmf.transport import loop
from rlmf.transport.chat_reply import read_usage
from rlmf.transport.endpoint import Endpoint
from rlmf.transport.exchange import Exchange
from rlmf.transport.faults import OutageError, PersistentError, RateLimitError, UnreachableError

logger = logging.getLogger(__name__)

Item = TypeVar("Item")

FIRST_CONTACT_SECONDS = 20.0
_SECONDS_BETWEEN_GLANCES = 0.1
_SECONDS_BETWEEN_WARNINGS = 30
_BACK_OFF = wait_exponential(multiplier=0.1, max=5) + wait_random(0, 0.1)
_FIRST_AVOIDANCE, _LONGEST_AVOIDANCE = 15.0, 3600.0


@dataclass
class _Replica:
    url: str
    identity: object = None
    """What it said that it serves."""
    has_failed: bool = False
    _failed_at: float = -float("inf")
    _avoid_for: float = 0.0
    _not_before: float = 0.0

    def fail(self, asked_at: float, wait: float) -> None:
        """Each failure in a row doubles the time that it is avoided. Requests that failed together count as one."""
        now = time.monotonic()
        if asked_at > self._failed_at:
            self._avoid_for = min(_LONGEST_AVOIDANCE, 2 * self._avoid_for or _FIRST_AVOIDANCE)
        self.has_failed, self._failed_at, self._not_before = True, now, max(self._not_before, now + wait)

    def recover(self) -> None:
        self.has_failed, self._avoid_for = False, 0.0

    def wait(self) -> float:
        """What is left of the wait that it asked for."""
        return max(0.0, self._not_before - time.monotonic())

    def reluctance(self) -> tuple[float, float]:
        avoided = time.monotonic() < self._failed_at + self._avoid_for
        return self.wait(), self._failed_at if avoided else -float("inf")


def _best(replicas: Sequence[_Replica]) -> _Replica:
    """The first that is well, or else the one that failed longest ago."""
    return min(replicas, key=_Replica.reluctance)


class Client:
    """Requests to an endpoint's replicas.

    A 408, 409, 429, 5xx, reset, time-out or broken JSON is retried with back-off for `outage_seconds`, on another
    replica if there is one, and `Retry-After` is obeyed. A wrong key or model, or a spent quota, is raised at once.
    """

    def __init__(self, endpoint: Endpoint, meter: Meter | None = None) -> None:
        self.endpoint, self._meter = endpoint, meter or Meter()
        self._exchange = Exchange(endpoint.api_key())
        self._replicas = [_Replica(url) for url in endpoint.urls]
        self._greeting: tuple[str, Callable[[Any], object]] | None = None
        self._warned_at = -float("inf")

    def greet(self, path: str, identify: Callable[[Any], object]) -> list[Any]:
        """GET the path from every replica. One that later comes back from a failure must be identified as the same."""
        replies: dict[str, Any] = {}

        def ask(replica: _Replica) -> None:
            replies[replica.url] = loop.call(partial(self._persist, [replica], path, None, is_first_contact=True))

        if self.endpoint.has_answered:
            # All have been checked, so one can speak for any that is down now.
            replies = dict.fromkeys(self.endpoint.urls, loop.call(partial(self._persist, self._replicas, path, None)))
        else:
            self.for_each(self._replicas, ask)
        for replica in self._replicas:
            replica.identity = identify(replies[replica.url])
        self._greeting = path, identify
        return [replies[url] for url in self.endpoint.urls]

    def post(
        self,
        path: str,
        body: Any,
        lane: int = 0,
        *,
        is_first_contact: bool = False,
        is_usable: Callable[[Any], bool] | None = None,
        tries: float = math.inf,
    ) -> Any:
        """Requests with the same `lane` go to the same replica while it is well, and so find its prefix cache.

        Given `tries`, a request that keeps failing raises `PersistentError`. A rate limit uses up no try.
        """
        first = lane % len(self._replicas)
        replicas = self._replicas[first:] + self._replicas[:first]
        return loop.call(partial(self._persist, replicas, path, body, is_first_contact, is_usable, tries))

    def stream(self, path: str, body: Any, called_off: threading.Event | None = None) -> Generator[Any]:
        """The chunks of one reply, which is whole unless this raises. Closing it, or `called_off`, ends the request.

        It is not retried, since its first words may have been passed on.
        """
        replica, asked_at = _best(self._replicas), time.monotonic()
        chunks: SimpleQueue[Any] = SimpleQueue()
        request = loop.start(
            partial(self._exchange.stream, replica.url + path, body, self.endpoint.timeout, chunks.put)
        )
        request.add_done_callback(chunks.put)
        try:
            while not (called_off and called_off.is_set()):
                with suppress(Empty):
                    if (chunk := chunks.get(timeout=_SECONDS_BETWEEN_GLANCES)) is request:
                        return request.result()
                    yield chunk
        except OutageError:
            replica.fail(asked_at, 0)
            raise
        finally:
            request.cancel()

    def hide(self, text: str) -> str:
        """For a text joined from a stream's chunks, none of which may have held the key whole."""
        return self._exchange.mask.text(text)

    def for_each(self, items: Sequence[Item], work: Callable[[Item], None], weight: float = 1) -> None:
        """Do work that makes requests, side by side. The first failure calls off the rest.

        A request for several samples has their `weight`, so that the server has no more to write at once.
        """
        loop.for_each(items, work, math.ceil(self.endpoint.concurrency / weight) * len(self._replicas))

    async def _persist(
        self,
        replicas: Sequence[_Replica],
        path: str,
        body: Any,
        is_first_contact: bool = False,
        is_usable: Callable[[Any], bool] | None = None,
        tries: float = math.inf,
    ) -> Any:
        patience, deadline = self.endpoint.outage_seconds, float("inf")
        if is_first_contact and not self.endpoint.has_answered:
            # A URL that is silent now is most likely wrong. Later, a slow reply is no outage.
            patience = min(patience, FIRST_CONTACT_SECONDS)
            deadline = time.monotonic() + patience

        async def attempt() -> Any:
            nonlocal tries
            replica = _best(replicas)
            await anyio.sleep(replica.wait() if replica.wait() <= patience else 0)
            asked_at = time.monotonic()
            timeout = min(self.endpoint.timeout, max(1, deadline - asked_at))
            try:
                reply = await self._send(replica.url + path, body, timeout)
                if is_usable and not is_usable(reply):
                    raise OutageError(f"{replica.url + path} gives no usable reply ({reply!r:.300}).")
                if replica.has_failed:
                    await self._recognise(replica, timeout)
                return reply
            except OutageError as fault:
                replica.fail(asked_at, fault.wait)
                tries -= not isinstance(fault, UnreachableError | RateLimitError)
                raise

        def pause(state: RetryCallState) -> float:
            fault, replica = state.outcome and state.outcome.exception(), _best(replicas)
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
            if math.isfinite(tries) and not isinstance(fault, UnreachableError):
                raise PersistentError(str(fault))
            raise OutageError(f"{fault}\nGave up after {patience:g} s. Check the URL, and that the server is up.")

        return await AsyncRetrying(
            sleep=anyio.sleep,
            retry=retry_if_exception_type(OutageError),
            wait=pause,
            stop=lambda state: tries <= 0 or stop_after_delay(patience)(state),
            retry_error_callback=give_up,
        )(attempt)

    async def _recognise(self, replica: _Replica, timeout: float) -> None:
        if self._greeting:
            path, identify = self._greeting
            if (now := identify(await self._send(replica.url + path, None, timeout))) != replica.identity:
                raise UserError(f"{replica.url} served {replica.identity}, and came back serving {now}. Restore it.")
        replica.recover()

    async def _send(self, url: str, body: Any, timeout: float) -> Any:
        if body is not None:
            self._meter.add(Usage(requests=1))
        reply = await self._exchange.fetch(url, body, timeout)
        self._meter.add(read_usage(reply))
        return reply
