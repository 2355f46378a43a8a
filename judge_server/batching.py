"""One queue in front of the model. Requests take turns of one batch, and small ones share a batch."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any


class QueueFullError(Exception):
    """The request may be sent again once others have finished."""


@dataclass(eq=False)
class _Job:
    items: Sequence[Any]
    left: deque[int]
    """The places of the items that are yet to be scored, the shortest first, which wastes the least on padding."""
    results: dict[int, Any] = field(default_factory=dict)
    future: Future[list[Any]] = field(default_factory=Future)


class PairQueue:
    """One thread calls `score` on a batch at a time, of at most `tokens_per_turn` tokens with its padding."""

    def __init__(
        self,
        score: Callable[[Sequence[Any]], Sequence[Any]],
        length: Callable[[Any], int],
        tokens_per_turn: int,
        most_waiting: int,
    ) -> None:
        self._score, self._length = score, length
        self._tokens_per_turn, self._most_waiting = tokens_per_turn, most_waiting
        self._jobs: list[_Job] = []
        self._changed = threading.Condition()
        threading.Thread(target=self._work, daemon=True).start()

    def check_room(self, size: int) -> None:
        """Raise if `size` more pairs would overfill the queue. An empty queue takes any number."""
        with self._changed:
            waiting = sum(len(job.items) - len(job.results) for job in self._jobs if not job.future.done())
        if waiting and waiting + size > self._most_waiting:
            raise QueueFullError(f"{waiting} pairs are waiting, and the limit is {self._most_waiting}.")

    def submit(self, items: Sequence[Any]) -> Future[list[Any]]:
        """Cancelling the future drops what is left of the items."""
        job = _Job(items, deque(sorted(range(len(items)), key=lambda place: self._length(items[place]))))
        if not items:
            job.future.set_result([])
            return job.future
        with self._changed:
            self.check_room(len(items))
            self._jobs.append(job)
            self._changed.notify()
        return job.future

    def _work(self) -> None:
        while True:
            turn = self._next_turn()
            jobs, failure = list(dict.fromkeys(job for job, _ in turn)), None
            try:
                results = self._score([job.items[place] for job, place in turn])
                for (job, place), result in zip(turn, results, strict=True):
                    job.results[place] = result
            except Exception as error:
                # Such as a GPU out of memory: these requests fail, and the server goes on.
                failure = error
            for job in jobs:
                # Its caller may leave at any moment.
                with suppress(InvalidStateError):
                    if failure:
                        job.future.set_exception(failure)
                    elif not job.left:
                        job.future.set_result([job.results[place] for place in range(len(job.items))])
            with self._changed:
                # Those that had this turn go to the back.
                self._jobs = sorted((job for job in self._jobs if not job.future.done()), key=set(jobs).__contains__)

    def _next_turn(self) -> list[tuple[_Job, int]]:
        with self._changed:
            jobs = self._changed.wait_for(lambda: [job for job in self._jobs if not job.future.done()])
        first, *others = jobs
        turn = [(first, first.left.popleft())]
        while first.left and (len(turn) + 1) * self._length(first.items[first.left[0]]) <= self._tokens_per_turn:
            turn.append((first, first.left.popleft()))
        # Another joins only if it can finish, so that a small request does not wait for a part of a large one.
        for job in others:
            if self._fits(joined := [*turn, *((job, place) for place in job.left)]):
                turn = joined
                job.left.clear()
        return turn

    def _fits(self, turn: Sequence[tuple[_Job, int]]) -> bool:
        return len(turn) * max(self._length(job.items[place]) for job, place in turn) <= self._tokens_per_turn
