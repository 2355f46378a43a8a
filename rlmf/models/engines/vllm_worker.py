"""Ending vLLM's processes with ours. Its engine does not notice that its caller was killed, and keeps the GPU."""

import os
import threading
import time
from contextlib import suppress
from typing import Self

import psutil

_OWNER = "RLMF_VLLM_OWNER"
_SECONDS_BETWEEN_LOOKS = 0.5


def ending_with_this_process() -> dict[str, str]:
    """The arguments of an `LLM` whose processes end when this one does, however that comes about."""
    os.environ[_OWNER] = str(os.getpid())
    return {"worker_extension_cls": f"{__name__}.{EndsWithItsOwner.__name__}"}


class EndsWithItsOwner:
    """vLLM adds it to the bases of its worker, which it makes before loading any weights. It calls no `__init__`."""

    def __new__(cls, *_: object, **__: object) -> Self:
        """Start watching the process that made the `LLM`."""
        threading.Thread(target=_exit_after, args=(int(os.environ[_OWNER]),), daemon=True).start()
        return super().__new__(cls)


def _exit_after(pid: int) -> None:
    """A worker is the engine's own process, or a child whose end the engine follows."""
    with suppress(psutil.NoSuchProcess):
        owner = psutil.Process(pid)
        while owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    os._exit(1)
