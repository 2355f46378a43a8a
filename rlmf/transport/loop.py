"""The event loop on which a process makes its requests, and the way into it from ordinary code."""

import os
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from typing import TypeVar

import anyio
from anyio.from_thread import BlockingPortal

Item = TypeVar("Item")
Result = TypeVar("Result")

# By process id, because a fork copies a loop without the thread that runs it.
_loops: dict[int, Future[BlockingPortal]] = {}
# Inside `for_each`, requests go through a portal of its own, so that they end with it.
_of_this_batch: ContextVar[BlockingPortal | None] = ContextVar("batch", default=None)


def start(task: Callable[[], Awaitable[Result]]) -> Future[Result]:
    """Run the task on the loop without waiting for it. Cancelling the future ends the task."""
    return (_of_this_batch.get() or _portal()).start_task_soon(task)


def call(task: Callable[[], Awaitable[Result]]) -> Result:
    """Ctrl-C ends the task as well as the wait."""
    future = start(task)
    try:
        return future.result()
    finally:
        future.cancel()


def for_each(items: Sequence[Item], work: Callable[[Item], None], at_once: int) -> None:
    """The first failure is raised, and calls off the requests of the others."""
    waiting = iter(list(items))
    failures: list[BaseException] = []

    def work_through() -> None:
        for item in waiting:
            work(item)

    async def worker(limiter: anyio.CapacityLimiter, others: anyio.CancelScope) -> None:
        try:
            await anyio.to_thread.run_sync(work_through, abandon_on_cancel=True, limiter=limiter)
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            failures.append(error)
            others.cancel()

    async def batch() -> None:
        limiter = anyio.CapacityLimiter(at_once)
        with anyio.CancelScope() as scope:
            async with BlockingPortal() as portal, anyio.create_task_group() as group:
                _of_this_batch.set(portal)
                for _ in range(min(len(items), at_once)):
                    group.start_soon(worker, limiter, scope)

    call(batch)
    if failures:
        raise failures[0]


def _portal() -> BlockingPortal:
    mine = Future[BlockingPortal]()

    async def keep_open() -> None:
        async with BlockingPortal() as portal:
            mine.set_result(portal)
            await portal.sleep_until_stopped()

    if _loops.setdefault(os.getpid(), mine) is mine:
        # A daemon, so that no request in flight holds up the exit.
        threading.Thread(target=anyio.run, args=(keep_open,), daemon=True).start()
    return _loops[os.getpid()].result()
