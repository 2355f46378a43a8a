"""SIGTERM and Ctrl-C as a request to save and stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rlmf.support.errors import RLMFError

_asked = threading.Event()


class StoppedError(RLMFError):
    """Raised on every process at once, so that they can save a checkpoint together."""


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    before = {each: signal.signal(each, lambda *_: _asked.set()) for each in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        _asked.clear()
        for each, handler in before.items():
            signal.signal(each, handler)


def stop_was_asked() -> bool:
    """Of this process. The processes of a run must still agree."""
    return _asked.is_set()
