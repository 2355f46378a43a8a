"""Messages, and progress with the time left, on stderr."""

import logging
import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

from tqdm import tqdm

from rlmf.support.terminal import printable

Item = TypeVar("Item")


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def log_to_stderr(level: int) -> None:
    """Show our log from this level up, without control characters. For a command, and not for a library's use."""
    logger = logging.getLogger("rlmf")
    logger.handlers = [logging.StreamHandler()]
    logger.handlers[0].setFormatter(_Printable())
    logger.setLevel(level)
    logger.propagate = False
    quieten_libraries()


def quieten_libraries() -> None:
    """Drop the warnings that libraries give on import about features that a run may never use."""
    # On import, bitsandbytes warns that it lacks an optional kernel, also in a run that quantises nothing.
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    # Where it is installed, DeepSpeed is imported by runs that do not use it, and warns that it sees no GPU.
    logging.getLogger("DeepSpeed").addFilter(lambda record: "Setting accelerator to CPU" not in record.getMessage())


def in_batches(label: str, items: Sequence[Item], unit: str, size: int = 32) -> Iterator[Sequence[Item]]:
    """The items a batch at a time, under a progress bar."""
    with progress_bar(label, len(items), unit) as progress:
        for start in range(0, len(items), size):
            batch = items[start : start + size]
            yield batch
            progress.update(len(batch))


def progress_bar(label: str, total: int, unit: str, done: int = 0) -> tqdm:
    """A count with the time left, and a bar if stderr is a terminal. `done` is where resumed work starts."""
    # A log file keeps every redraw, so it gets few.
    interval = 0.2 if sys.stderr.isatty() else 20
    layout = "{desc}: {n}/{total} {unit}, {elapsed} gone, {remaining} left{postfix}"
    if sys.stderr.isatty():
        layout = layout.replace(": ", ": {bar:16} ", 1)
    return tqdm(
        desc=printable(label),
        total=total,
        unit=unit,
        initial=done,
        bar_format=layout,
        mininterval=interval,
        maxinterval=60,
        miniters=1,
        smoothing=0.05,
    )
