"""SIGTERM and Ctrl-C as a request to save and stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rlmf.support.errors import RLMFError

_asked = threading.Event()


class StoppedError(RLMFError):
    """Raised on every process at once, so that they can save a checkpoint together."""


@contextmanager
def on_stop_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    """Within the block, SIGTERM and Ctrl-C call `handler`. Only the main thread can enter it."""
    before = {each: signal.signal(each, handler) for each in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for each, former in before.items():
            signal.signal(each, former)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Within the block, SIGTERM and Ctrl-C only set `stop_was_asked`, so that the work can save before it ends."""
    try:
        with on_stop_signals(lambda *_: _asked.set()):
            yield
    finally:
        _asked.clear()


def stop_was_asked() -> bool:
    """Of this process. The processes of a run must still agree."""
    return _asked.is_set()
