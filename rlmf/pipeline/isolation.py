"""Running a function in a process of its own, so that no GPU memory or global state is carried over."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.context import BaseContext
from typing import TypeVar

from rlmf.core.errors import RLMFError

Result = TypeVar("Result")

_ENVIRONMENT = {
    # glibc otherwise hands each large tensor back to the kernel, and pays to fault it in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "TOKENIZERS_PARALLELISM": "false",
}


def prepare_environment() -> None:
    """Defaults for this command and the processes that it starts. The user's own values stand."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def in_own_process(name: str, function: Callable[[], Result]) -> Result:
    with ProcessPoolExecutor(1, _context(), initializer=_set_up) as pool:
        try:
            return pool.submit(function).result()
        except BrokenProcessPool as error:
            raise RLMFError(
                f"The {name} stage was killed, most likely for lack of memory. Run the same command to resume, "
                "or pass --overwrite with a smaller batch."
            ) from error
        except KeyboardInterrupt:
            for child in multiprocessing.active_children():
                child.kill()
            raise


def _context() -> BaseContext:
    import torch

    if sys.platform != "linux" or torch.cuda.is_available():
        return multiprocessing.get_context("spawn")
    # With no GPU to spoil, stages can fork from a clean process that has paid for the slow imports once.
    multiprocessing.set_forkserver_preload(["rlmf.training.rl", "rlmf.training.sft"])
    return multiprocessing.get_context("forkserver")


def _set_up() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_the_parent, daemon=True).start()
    # Stdout is for results, and libraries print to it.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # TRL refuses to run one process on several GPUs.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]

    import torch
    from transformers.utils import logging

    torch.set_flush_denormal(True)
    if not sys.stderr.isatty() or not torch.cuda.is_available():
        logging.disable_progress_bar()


def _exit_with_the_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
