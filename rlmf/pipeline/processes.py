"""Running a function in processes of its own, so that no GPU memory or global state is carried over."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from uuid import uuid4

from rlmf.pipeline.batches import memory_advice
from rlmf.support.errors import RLMFError, UserError, first_line
from rlmf.support.progress import log_to_stderr
from rlmf.training.stopping import on_stop_signals

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

OF_A_LAUNCHER = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_", "ROLE_", "MASTER_", "TORCHELASTIC_")
"""How the variables begin that tell a process to join a group."""
_SECONDS_TO_TIDY_UP = 5
_STDOUT, _STDERR = 1, 2


def start_importing() -> None:
    """Have the process that stages are forked from begin its slow imports now, beside whatever else is starting."""
    if _context().get_start_method() == "forkserver":
        from multiprocessing import forkserver

        forkserver.ensure_running()


def in_own_process(name: str, function: Callable[[], Result], environment: Mapping[str, str] = {}) -> Result:
    """`environment` adds to this process's variables."""
    context = _context()
    ours, theirs = context.Pipe(duplex=False)
    with theirs, _stderr() as stderr:
        process = context.Process(target=_alone, args=(name, function, os.environ | environment, theirs, stderr))
        process.start()
    try:
        with ours, _passing_on_signals(name, lambda: [process]) as signals:
            try:
                result: Result = ours.recv()
            except EOFError:
                raise _ended(name, signals) from None
            if isinstance(result, RLMFError):
                raise result
        return result
    finally:
        process.join(_SECONDS_TO_TIDY_UP)
        process.kill()
        process.join()


def in_ranks(name: str, function: Callable[[], Result], count: int) -> Result:
    """In the processes of one group, and the first one's result. If one fails, all stop."""
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    context, others = _context(), set(multiprocessing.active_children())
    errors = context.SimpleQueue()
    with (
        TemporaryDirectory() as logs,
        _stderr() as stderr,
        _quiet("torch.distributed.elastic", "torch.distributed.launcher", "torch.multiprocessing"),
        _passing_on_signals(name, lambda: set(multiprocessing.active_children()) - others) as signals,
    ):
        config = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=count,
            run_id=uuid4().hex,
            rdzv_backend="c10d",
            rdzv_endpoint="127.0.0.1:0",
            local_addr="127.0.0.1",
            max_restarts=0,
            start_method=context.get_start_method(),
            logs_specs=DefaultLogsSpecs(log_dir=logs),
            # Its own handlers would not wait for training to save.
            signals_to_handle="",
        )
        try:
            result: Result = elastic_launch(config, _as_a_rank)(name, function, dict(os.environ), errors, stderr)[0]
        except ChildFailedError:
            # Any after the first only tell of losing that process.
            raise _ended(name, signals) if errors.empty() else errors.get() from None
        finally:
            # A launcher that is started later would take it for its own setting.
            os.environ.pop("TORCHELASTIC_SIGNALS_TO_HANDLE", None)
    return result


def _explained(name: str, error: Exception) -> RLMFError:
    """An error that can cross to another process, in words that say what to do."""
    if isinstance(error, RLMFError):
        return (UserError if isinstance(error, UserError) else RLMFError)(str(error))
    if type(error).__name__ == "OutOfMemoryError":
        return RLMFError(f"The {name} stage ran out of GPU memory: {first_line(error)}\n{memory_advice(name)}")
    return RLMFError(f"The {name} stage failed.\n" + "".join(traceback.format_exception(error)))


def _ended(name: str, signals: Sequence[int]) -> RLMFError:
    cause = "stopped, as asked" if signals else "was killed, most likely for lack of memory"
    return RLMFError(f"The {name} stage {cause}. Run the same command to resume.")


@contextmanager
def _passing_on_signals(name: str, processes: Callable[[], Iterable[BaseProcess]]) -> Iterator[list[int]]:
    """SIGTERM tells a stage that trains to save and stop, and ends any other. A second Ctrl-C does not wait."""
    heard: list[int] = []

    def pass_on(number: int, _: object) -> None:
        is_urgent = number == signal.SIGINT and number in heard
        if not heard:
            logger.info("Stopping. Training saves first, unless you press Ctrl-C twice.")
        heard.append(number)
        for process in processes():
            process.kill() if is_urgent else process.terminate()

    with on_stop_signals(pass_on):
        yield heard
    if heard:
        raise RLMFError(f"Stopped at the end of the {name} stage. Run the same command to go on.")


@contextmanager
def _quiet(*prefixes: str) -> Iterator[None]:
    """Torch would report each failure again, with its own traceback."""
    loggers = [logging.getLogger(name) for name in list(logging.root.manager.loggerDict) if name.startswith(prefixes)]
    before = [each.disabled for each in loggers]
    for each in loggers:
        each.disabled = True
    try:
        yield
    finally:
        for each, was in zip(loggers, before, strict=True):
            each.disabled = was


def _stderr() -> Connection:
    """A fork server keeps the stderr that it started with, which the caller may since have redirected."""
    return Connection(os.dup(_STDERR), readable=False)


def _context() -> Any:
    import torch

    if sys.platform != "linux" or torch.cuda.device_count():
        return multiprocessing.get_context("spawn")
    # With no GPU to spoil, stages can fork from a clean process that has paid for the slow imports once.
    multiprocessing.set_forkserver_preload(["rlmf.pipeline.preload"])
    return multiprocessing.get_context("forkserver")


def _alone(
    name: str, function: Callable[[], object], environment: Mapping[str, str], pipe: Connection, stderr: Connection
) -> None:
    pipe.send(_outcome(name, function, environment, stderr))


def _as_a_rank(
    name: str, function: Callable[[], object], environment: dict[str, str], errors: Any, stderr: Connection
) -> object:
    own = {key: value for key, value in os.environ.items() if key.startswith((*OF_A_LAUNCHER, "TORCH_NCCL_ASYNC"))}
    if isinstance(outcome := _outcome(name, function, environment | own, stderr), RLMFError):
        errors.put(outcome)
        sys.exit(1)
    return outcome


def _outcome(name: str, function: Callable[[], object], environment: Mapping[str, str], stderr: Connection) -> object:
    """The function's result, or its error."""
    try:
        # Stdout is for results, and libraries print to it.
        for stream in (_STDOUT, _STDERR):
            os.dup2(stderr.fileno(), stream)
        _set_up(environment)
        result = function()
        _leave_the_group()
    except Exception as error:
        return _explained(name, error)
    return result


def _set_up(environment: Mapping[str, str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_the_parent, daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    if "RANK" not in environment:
        # TRL refuses to run one process on several GPUs.
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    log_to_stderr(logging.INFO if environment.get("RANK", "0") == "0" else logging.ERROR)
    # PEFT asks the Hub at each save whether the vocabulary has grown, which no stage makes it do.
    warnings.filterwarnings("ignore", "Could not find a config file in|Unable to fetch remote file", module="peft")

    import numpy as np
    import torch
    from transformers.utils.logging import disable_progress_bar

    # Once subnormal numbers are flushed, numpy warns as it works out a type's limits. It keeps those that it has.
    np.finfo(np.float32)
    np.finfo(np.float64)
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
