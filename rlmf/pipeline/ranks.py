"""Starting a stage in other processes: one, several ranks of our own, or those of a launcher such as torchrun.

Each is sent the run's path and the stage's name, and finds the rest in a file there.
"""

import json
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from itertools import count
from typing import Any, Protocol

from pydantic import BaseModel

from rlmf.judge.settings import JudgeSettings
from rlmf.judge.verdicts import JudgeCost
from rlmf.models.journal import Reuse
from rlmf.pipeline.account import OPEN_ACCOUNT, Account, add_to_run
from rlmf.pipeline.config import Config
from rlmf.pipeline.processes import OF_A_LAUNCHER, in_own_process, in_ranks
from rlmf.pipeline.stage import Run, Stage
from rlmf.pipeline.stages import STAGES
from rlmf.runs import RunFolder
from rlmf.support.environment import prepare_environment
from rlmf.support.files import remove, write_text, writing

# The others wait while the first draws samples, which may take many hours.
_PATIENCE = timedelta(days=14)


class _Order(BaseModel):
    """config.yaml would not do: a command's settings may differ from it, and another command may replace it."""

    kind: str
    stage: dict[str, Any]
    config: Config
    judge: JudgeSettings
    since: str | None
    row_ids: dict[str, list[str | None]]


class Ranks(Protocol):
    """The processes that train together."""

    @property
    def size(self) -> int:
        """How many there are, on all machines."""

    def start(self, path: str, stage: str, *, needs_a_group: bool) -> JudgeCost | None:
        """Run it in every process, and give the first one's result. DeepSpeed needs a group even of one."""


def run_stage(stage: Stage, run: Run, ranks: Ranks) -> JudgeCost | None:
    """In its place. The caller holds its lock, which keeps other commands from its order."""
    if stage.place == "here":
        with writing(run.folder.path):
            return stage.run(run)
    with _under_the_cap(run) as capped, _ordered(stage, capped):
        if stage.place == "alone":
            return _start(str(run.folder.path), stage.name)
        is_sharded = any(getattr(section, "deepspeed", None) for section in (run.config.sft, run.config.train))
        return ranks.start(str(run.folder.path), stage.name, needs_a_group=is_sharded)


@contextmanager
def _under_the_cap(run: Run) -> Iterator[Run]:
    account = OPEN_ACCOUNT.get()
    with account.lent(run.config) if account and account.has_a_chat_judge else nullcontext(run.config) as config:
        yield replace(run, config=config)


@contextmanager
def _ordered(stage: Stage, run: Run) -> Iterator[None]:
    reuse, file = run.reuse or Reuse(), run.folder.order(stage.name)
    order = _Order(
        kind=type(stage).__name__,
        stage=stage.model_dump(mode="json"),
        config=run.config,
        judge=run.judge,
        since=reuse.since,
        row_ids={question: list(ids) for question, ids in reuse.row_ids.items()},
    )
    write_text(file, order.model_dump_json())
    try:
        yield
    finally:
        remove(file)


def _start(path: str, stage: str, environment: Mapping[str, str] = {}) -> JudgeCost | None:
    return in_own_process(stage, partial(_carry_out, path, stage), environment)


def _carry_out(path: str, name: str) -> JudgeCost | None:
    folder = RunFolder.at(path)
    order = _Order.model_validate_json(folder.order(name).read_bytes())
    stage = {kind.__name__: kind for kind in STAGES}[order.kind].model_validate(order.stage)
    judge = order.judge.model_copy(update={"has_answered": True})
    with writing(folder.path), Account(order.config).open(partial(add_to_run, folder)):
        return stage.run(Run(order.config, judge, reuse=Reuse(order.since, order.row_ids)))


@dataclass(frozen=True)
class OwnRanks:
    """Processes that the command starts itself, on this machine, for each stage."""

    size: int

    def start(self, path: str, stage: str, *, needs_a_group: bool) -> JudgeCost | None:
        """As `Ranks.start`. One process forms no group unless it is needed."""
        if self.size == 1 and not needs_a_group:
            return _start(path, stage)
        return in_ranks(stage, partial(_carry_out, path, stage), self.size)


class LaunchedRanks:
    """The first process runs the command, and hands each stage that trains to the others through torchrun's store."""

    def __init__(self) -> None:
        import torch.distributed

        distributed: Any = torch.distributed

        store, self.rank, self.size = next(distributed.rendezvous("env://", timeout=_PATIENCE))
        self._store = distributed.PrefixStore(f"rlmf/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
        # Only training may see these. To any other process that we start, they would be an order to join.
        self._environment = {key: os.environ.pop(key) for key in list(os.environ) if key.startswith(OF_A_LAUNCHER)}
        self._turns = count()

    def start(self, path: str, stage: str, *, needs_a_group: bool) -> JudgeCost | None:
        """As `Ranks.start`. The first process calls it, and the others are in `follow`."""
        turn = next(self._turns)
        with socket.create_server(("", 0)) as listener:
            port = listener.getsockname()[1]
        self._store.set(str(turn), json.dumps((path, stage, port)))
        return self._take_part(path, stage, port)

    def dismiss(self) -> None:
        """Tell the other processes that no more stages will come."""
        self._store.set(str(next(self._turns)), json.dumps(None))

    def follow(self) -> None:
        """For every process but the first: take part in each stage that it hands out, until dismissed."""
        prepare_environment()
        while turn := json.loads(self._store.get(str(next(self._turns)))):
            self._take_part(*turn)

    def _take_part(self, path: str, stage: str, port: int) -> JudgeCost | None:
        # Each stage has a store of its own, since a group would take another's old addresses for its own.
        own_store = {"MASTER_PORT": str(port), "TORCHELASTIC_USE_AGENT_STORE": "False"}
        return _start(path, stage, self._environment | own_store)


def launched_ranks() -> LaunchedRanks | None:
    """Join the processes of a launcher such as torchrun. None if none started this one."""
    return LaunchedRanks() if {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys() else None
