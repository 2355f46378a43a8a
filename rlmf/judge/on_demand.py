"""A judge that is started or contacted only when it is first needed."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TypeVar

from rlmf.judge.client import Judge
from rlmf.judge.local import DEFAULT_JUDGE, serving
from rlmf.judge.settings import JudgeSettings
from rlmf.support.errors import RLMFError, UserError, first_line
from rlmf.support.terminal import printable
from rlmf.transport.faults import OutageError

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

SECONDS_OF_REST = 60


class JudgeOnDemand:
    """The first of `choices` that answers. Any number of threads may share it.

    If it `insists`, a failure is raised. Otherwise it is logged, and no judge is tried for a minute, so that an outage
    does not keep every caller waiting. `notice` is logged at the first use.
    """

    def __init__(self, choices: Sequence[JudgeSettings], *, insists: bool = False, notice: str | None = None) -> None:
        self._choices, self._insists, self._notice = choices, insists, notice
        self._judge: Judge | None = None
        self._server, self._lock, self._not_before = ExitStack(), threading.RLock(), 0.0

    def use(self, work: Callable[[Judge], Result]) -> Result | None:
        """None where there is no judge."""
        judge = None
        try:
            return work(judge) if (judge := self._opened()) else None
        except RLMFError as error:
            with self._lock:
                if judge and judge is self._judge:
                    self.close()
                    self._rest()
            if self._insists:
                # Not as it came, or the judge's refusal would be taken for the model's.
                raise (UserError if isinstance(error, UserError) else OutageError)(
                    f"The judge failed: {error}"
                ) from error
            logger.warning("The judge failed, so passages go unchecked for now: %s", printable(first_line(error)))
            return None

    def close(self) -> None:
        """Stop the server, if one was started. The next use opens a judge again."""
        with self._lock:
            self._judge = None
            self._server.close()

    def _opened(self) -> Judge | None:
        with self._lock:
            if self._judge or time.monotonic() < self._not_before:
                return self._judge
            if self._notice:
                logger.warning("%s", printable(self._notice))
                self._notice = None
            for settings in self._choices:
                where = printable(", ".join(settings.urls) or settings.model or DEFAULT_JUDGE)
                logger.info("%s %s, for the passages.", "Using the judge at" if settings.urls else "Starting", where)
                try:
                    self._judge = Judge(self._server.enter_context(serving(settings)))
                    break
                except RLMFError as error:
                    self._server.close()
                    if settings is self._choices[-1]:
                        self._rest()
                        raise
                    logger.warning("The judge %s cannot be used: %s", where, printable(first_line(error)))
            return self._judge

    def _rest(self) -> None:
        self._not_before = 0 if self._insists else time.monotonic() + SECONDS_OF_REST
