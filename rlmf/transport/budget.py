"""A cap on the requests of one command."""

import threading

from rlmf.support.errors import UserError


class Budget:
    """Every attempt counts, retries included, since a server may bill for one that timed out."""

    def __init__(self, most: int | None = None) -> None:
        self.most, self.spent, self._lock = most, 0, threading.Lock()

    def spend(self) -> None:
        with self._lock:
            if self.spent == self.most:
                raise UserError(
                    f"Stopped at the cap of {self.most} requests, retries included. The replies so far are "
                    "kept. Run the same command to go on."
                )
            self.spent += 1
