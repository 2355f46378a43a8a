"""The processes that share out a population. All that passes between them is rewards, and the wish to stop."""

import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import torch

from rlmf.metrics.arrays import Floats
from rlmf.support.errors import RLMFError, first_line
from rlmf.training.stopping import stop_was_asked

# A process waits here for the slowest one's share of an iteration, and for the first one's saving.
_PATIENCE = timedelta(hours=2)


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    group: Any = None

    def total(self, own: Floats) -> Floats | None:
        """The sum over processes, or None in all of them if any was told to stop."""
        shared = np.append(own, stop_was_asked())
        if self.group:
            try:
                self.group.allreduce([torch.from_numpy(shared)]).wait()
            except RuntimeError as error:
                raise RLMFError(
                    f"Lost another process of this run ({first_line(error)}). Run the same command to resume."
                ) from error
        return None if shared[-1] else shared[:-1]

    def wait_for_all(self) -> None:
        """A launcher kills the others when one process fails, and the first may still be saving."""
        self.total(np.zeros(0))


def join_ranks() -> Ranks:
    """This process's place in a `torchrun` launch, or the only place where there is no launch."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return Ranks()
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    distributed: Any = torch.distributed
    store, rank, size = next(distributed.rendezvous("env://", timeout=_PATIENCE))
    # Not the default group, whose presence would make the forward passes differ from those of one process.
    store = distributed.PrefixStore(f"esma/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    return Ranks(rank, size, distributed.ProcessGroupGloo(store, rank, size, _PATIENCE))
