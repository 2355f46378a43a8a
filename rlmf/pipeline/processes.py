"""Running a function in processes of its own, so that no GPU memory or global state is carried over."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from rlmf.support.errors import RLMFError, UserError, first_line
from rlmf.support.progress import log_to_stderr

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_SECONDS_TO_TIDY_UP = 5
_STDOUT, _STDERR = 1, 2


def in_own_processes(
    name: str, function: Callable[[], Result], environments: Sequence[Mapping[str, str]] = ({},)
) -> Result:
    """One process for each set of environment variables, and the first one's result. If one fails, all stop."""
    context, processes, pipes = _context(), [], []
    try:
        for environment in environments:
            ours, theirs = context.Pipe(duplex=False)
            # A fork server keeps the stderr that it started with, which the caller may since have redirected.
            with theirs, Connection(os.dup(_STDERR), readable=False) as stderr:
                arguments = name, function, os.environ | environment, theirs, stderr
                processes.append(context.Process(target=_serve, args=arguments))
                processes[-1].start()
            pipes.append(ours)
        with _passing_on_signals(processes) as signals:
            results = _results(name, pipes, signals)
            if signals:
                raise RLMFError(f"Stopped at the end of the {name} stage. Run the same command to go on.")
        return results[pipes[0]]
    finally:
        deadline = time.monotonic() + _SECONDS_TO_TIDY_UP
        for process in processes:
            if process.pid:
                process.join(max(0, deadline - time.monotonic()))
                process.kill()
                process.join()


def explained(name: str, error: Exception) -> RLMFError:
    """An error that can cross to another process, in words that say what to do."""
    if isinstance(error, RLMFError):
        return (UserError if isinstance(error, UserError) else RLMFError)(str(error))
    if type(error).__name__ == "OutOfMemoryError":
        return RLMFError(
            f"The {name} stage ran out of GPU memory: {first_line(error)}\n"
            "Lower its batch size, set its quantize to 4bit, or give the judge less of the GPU."
        )
    return RLMFError(f"The {name} stage failed.\n" + "".join(traceback.format_exception(error)))


def _results(name: str, pipes: Sequence[Connection], signals: Sequence[int]) -> dict[Any, Any]:
    results: dict[Any, Any] = {}
    while waiting := [pipe for pipe in pipes if pipe not in results]:
        for pipe in wait(waiting):
            assert isinstance(pipe, Connection)
            try:
                results[pipe] = pipe.recv()
            except EOFError:
                cause = "stopped, as asked" if signals else "was killed, most likely for lack of memory"
                raise RLMFError(f"The {name} stage {cause}. Run the same command to resume.") from None
            if isinstance(results[pipe], RLMFError):
                raise results[pipe]
    return results


@contextmanager
def _passing_on_signals(processes: Sequence[Any]) -> Iterator[list[int]]:
    """SIGTERM tells a stage that trains to save and stop, and ends any other. A second Ctrl-C does not wait."""
    heard: list[int] = []

    def pass_on(number: int, _: object) -> None:
        is_urgent = number == signal.SIGINT and number in heard
        if not heard:
            logger.info("Stopping. Training saves first, unless you press Ctrl-C twice.")
        heard.append(number)
        for process in processes:
            process.kill() if is_urgent else process.terminate()

    before = {each: signal.signal(each, pass_on) for each in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield heard
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


def _context() -> Any:
    import torch

    if sys.platform != "linux" or torch.cuda.device_count():
        return multiprocessing.get_context("spawn")
    # With no GPU to spoil, stages can fork from a clean process that has paid for the slow imports once.
    multiprocessing.set_forkserver_preload(["rlmf.pipeline.preload"])
    return multiprocessing.get_context("forkserver")


def _serve(
    name: str, function: Callable[[], object], environment: Mapping[str, str], pipe: Connection, stderr: Connection
) -> None:
    try:
        # Stdout is for results, and libraries print to it.
        for stream in (_STDOUT, _STDERR):
            os.dup2(stderr.fileno(), stream)
        _set_up(environment)
        result = function()
        _leave_the_group()
    except Exception as error:
        result = explained(name, error)
    pipe.send(result)


def _set_up(environment: Mapping[str, str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_the_parent, daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    if "RANK" not in environment:
        # TRL refuses to run one process on several GPUs.
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    log_to_stderr(logging.INFO if environment.get("RANK", "0") == "0" else logging.ERROR)

    import torch
    from transformers.utils.logging import disable_progress_bar

    torch.set_flush_denormal(True)
    torch.set_num_threads(max(1, torch.get_num_threads() // int(environment.get("LOCAL_WORLD_SIZE", 1))))
    if not sys.stderr.isatty() or not torch.cuda.is_available():
        disable_progress_bar()


def _leave_the_group() -> None:
    """A process that exits while another still uses the group aborts it."""
    import torch.distributed

    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


def _exit_with_the_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
