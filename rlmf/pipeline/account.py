"""What one command sends to a hosted model and a chat judge: under one cap, and added to a record as it goes."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict

from rlmf.models.model import Missing
from rlmf.pipeline.config import Config, load_config
from rlmf.runs import RunFolder
from rlmf.support.errors import RLMFError
from rlmf.support.files import read_versioned, write_json
from rlmf.support.usage import JUDGES_METER, Budget, Meter, Usage
from rlmf.transport.client import Client
from rlmf.transport.exchange import LOOPBACK
from rlmf.transport.listing import is_self_served

logger = logging.getLogger(__name__)

BySide = Mapping[str, Usage]
"""Under `model` and `judge`."""

USAGE_FORMAT = 1
# So much is lost from the record if a command is killed outright.
_SECONDS_BETWEEN_SAVES = 5


class _UsageFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: int = USAGE_FORMAT
    usage: dict[str, Usage] = {}


class Account:
    """A stage in a process of its own has an account of its own, with what is left of the cap.

    Trials, retries and cut answers count. An NLI judge, a rewriter, the probes and a rater other than the judge do not.
    """

    def __init__(self, config: Config) -> None:
        self.config, self.budget = config, Budget(config.max_requests)
        self.model, self.judge = Meter(self.budget), Meter(self.budget)
        self.has_a_chat_judge = config.judge.is_chat
        self.missing: Callable[[], set[Missing]] = set
        self.pairs: int | None = None
        """With `missing`, which counts anew at each call, what the whole command has to do, for its forecast."""
        self.how_to_ask_less, self.has_forecast = "", False
        self._saved = {"model": Usage(), "judge": Usage()}
        self._record: Callable[[BySide], None] | None = None
        self._saving = threading.Lock()

    @contextmanager
    def open(self, record: Callable[[BySide], None] | None = None) -> Iterator[None]:
        """Inside, every chat judge counts here. `record` is given what is new every few seconds, and at the end."""
        self._record, has_ended = record, threading.Event()

        def keep_saving() -> None:
            while not has_ended.wait(_SECONDS_BETWEEN_SAVES):
                self._save()

        if record and (self.config.endpoint or self.has_a_chat_judge):
            threading.Thread(target=keep_saving, daemon=True).start()
        ours, judges = OPEN_ACCOUNT.set(self), JUDGES_METER.set(self.judge)
        try:
            yield
        finally:
            OPEN_ACCOUNT.reset(ours)
            JUDGES_METER.reset(judges)
            has_ended.set()
            self._save()

    def spare_own_judge(self) -> None:
        """The default cap is against a bill, and a judge that the user serves on this machine sends none."""
        judge, cap = self.config.judge, self.config.max_requests
        is_here = self.has_a_chat_judge and all(urlsplit(url).hostname in LOOPBACK for url in judge.urls)
        has_the_default = is_here and cap and not judge.price and cap == load_config("audit").max_requests
        if has_the_default and is_self_served(Client(judge)):
            self.judge.budget = Budget()

    def in_words(self, model: Usage, judge: Usage) -> list[str]:
        """A line for each side that has any requests."""
        config, endpoint = self.config, self.config.endpoint
        lines = [f"  {config.model}: {model.in_words(endpoint.price)}."] if endpoint and model.requests else []
        lacks_a_price = bool(endpoint and endpoint.price) and not config.judge.price
        if judge.requests:
            advice = " For the money, pass --judge-price." * lacks_a_price
            lines.append(f"  The judge: {judge.in_words(config.judge.price)}.{advice}")
        return lines

    def tell(self) -> None:
        """Log what has been used."""
        if lines := self.in_words(self.model.usage, self.judge.usage):
            logger.info("%s", "\n".join(["This command used:", *lines]))

    @contextmanager
    def lent(self, config: Config) -> Iterator[Config]:
        """For a stage in other processes: its config, with what is left of the cap. What it records is counted here."""
        self._save()
        self.judge.budget.spend(0)
        before = _judges_usage(config.folder)
        yield config.model_copy(update={"max_requests": self.judge.budget.left})
        with self._saving:
            used = _judges_usage(config.folder) - before
            self._saved["judge"] += used
            self.judge.add(used)

    def _save(self) -> None:
        """A record that cannot be written now is written later, and hides no other error."""
        with self._saving, suppress(RLMFError, OSError):
            now = {"model": self.model.usage, "judge": self.judge.usage}
            if self._record and now != self._saved:
                self._record({side: now[side] - self._saved[side] for side in now})
                self._saved = now


OPEN_ACCOUNT: ContextVar[Account | None] = ContextVar("account", default=None)


def add_to_run(folder: RunFolder, new: BySide) -> None:
    """In run.json. One that is lost is left for `rlmf run` to make again."""
    if folder.record_file.is_file() and not folder.record().is_lost:
        with folder.updating() as record:
            record.usage = _summed(record.usage, new)


def add_to_file(path: Path, new: BySide) -> None:
    """For a folder that is no run, and must not be taken for one."""
    earlier = read_versioned(path, _UsageFile, USAGE_FORMAT) if path.exists() else _UsageFile()
    write_json(path, _UsageFile(usage=_summed(earlier.usage, new)).model_dump(mode="json"))


def _summed(earlier: BySide, new: BySide) -> dict[str, Usage]:
    return {**earlier, **{side: earlier.get(side, Usage()) + usage for side, usage in new.items() if usage != Usage()}}


def _judges_usage(folder: RunFolder) -> Usage:
    return folder.record().usage.get("judge", Usage())
