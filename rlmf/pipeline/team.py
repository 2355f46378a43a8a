"""The processes that train together: ones that we start, or those of a launcher such as torchrun."""

import os
import pickle
import socket
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from itertools import count
from typing import Any, Protocol, TypeVar

from rlmf.pipeline.isolation import in_own_processes
from rlmf.support.environment import prepare_environment

Result = TypeVar("Result")

_OF_THE_LAUNCHER = (
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "GROUP_",
    "ROLE_",
    "MASTER_",
    "TORCHELASTIC_",
)
# The others wait while the first draws samples, which may take many hours.
_PATIENCE = timedelta(days=14)


class Team(Protocol):
    @property
    def size(self) -> int: ...

    def run(self, name: str, function: Callable[[], Result], *, needs_a_group: bool) -> Result:
        """Run it in every process, and give the first one's result. DeepSpeed needs a group even of one."""


@dataclass(frozen=True)
class OwnTeam:
    size: int

    def run(self, name: str, function: Callable[[], Result], *, needs_a_group: bool) -> Result:
        if self.size == 1 and not needs_a_group:
            return in_own_processes(name, function)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        shared = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": port,
            "WORLD_SIZE": self.size,
            "LOCAL_WORLD_SIZE": self.size,
        }
        ranks = [shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in range(self.size)]
        return in_own_processes(name, function, [{key: str(value) for key, value in each.items()} for each in ranks])


class LaunchedTeam:
    """The first process runs the command, and hands each stage that trains to the others through torchrun's store."""

    def __init__(self) -> None:
        import torch.distributed

        distributed: Any = torch.distributed

        store, self.rank, self.size = next(distributed.rendezvous("env://", timeout=_PATIENCE))
        self._store = distributed.PrefixStore(f"rlmf/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
        # Only training may see these. To any other process that we start, they would be an order to join.
        self._environment = {key: os.environ.pop(key) for key in list(os.environ) if key.startswith(_OF_THE_LAUNCHER)}
        self._turns = count()

    def run(self, name: str, function: Callable[[], Result], *, needs_a_group: bool) -> Result:
        turn = next(self._turns)
        with socket.create_server(("", 0)) as listener:
            port = listener.getsockname()[1]
        self._store.set(str(turn), pickle.dumps((name, function, port)))
        return self._take_part(name, function, port)

    def dismiss(self) -> None:
        self._store.set(str(next(self._turns)), pickle.dumps(None))

    def follow(self) -> None:
        prepare_environment()
        while order := pickle.loads(self._store.get(str(next(self._turns)))):
            self._take_part(*order)

    def _take_part(self, name: str, function: Callable[[], Result], port: int) -> Result:
        # Each stage has a store of its own, since a group would take another's old addresses for its own.
        own_store = {"MASTER_PORT": str(port), "TORCHELASTIC_USE_AGENT_STORE": "False"}
        return in_own_processes(name, function, [self._environment | own_store])


def launched_team() -> LaunchedTeam | None:
    return LaunchedTeam() if {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys() else None
