"""One queue in front of the model, so that requests that wait together are scored together."""

import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from judge_server.errors import QueueFullError


class Batcher:
    def __init__(
        self, score: Callable[[Sequence[Any]], Sequence[Any]], most_waiting: int, size: Callable[[Any], int]
    ) -> None:
        self._size = size
        self._score, self._most_waiting = score, most_waiting
        self._queue: queue.SimpleQueue[tuple[Sequence[Any], Future[Sequence[Any]]]] = queue.SimpleQueue()
        self._waiting = 0
        self._lock = threading.Lock()
        threading.Thread(target=self._work, daemon=True).start()

    def check_room(self, size: int) -> None:
        if self._waiting and self._waiting + size > self._most_waiting:
            raise QueueFullError(f"{self._waiting} pairs are waiting, and the limit is {self._most_waiting}.")

    def submit(self, items: Sequence[Any]) -> Future[Sequence[Any]]:
        with self._lock:
            self.check_room(size := sum(map(self._size, items)))
            self._waiting += size
        future: Future[Sequence[Any]] = Future()
        future.set_running_or_notify_cancel()
        self._queue.put((items, future))
        return future

    def _work(self) -> None:
        while True:
            jobs = [self._queue.get()]
            jobs += [self._queue.get() for _ in range(self._queue.qsize())]
            together = [item for items, _ in jobs for item in items]
            try:
                results = iter(self._score(together))
                for items, future in jobs:
                    future.set_result([next(results) for _ in items])
            except Exception as error:
                # Such as a GPU out of memory: these requests fail, and the server goes on.
                for _, future in jobs:
                    future.set_exception(error)
            with self._lock:
                self._waiting -= sum(map(self._size, together))
