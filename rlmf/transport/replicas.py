"""Which of an endpoint's URLs to try next."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

_FIRST_AVOIDANCE, _LONGEST_AVOIDANCE = 15.0, 3600.0


@dataclass
class Replica:
    url: str
    identity: object = None
    """What it said that it serves."""
    has_failed: bool = False
    _failed_at: float = -float("inf")
    _avoid_for: float = 0.0
    _not_before: float = 0.0

    def fail(self, asked_at: float, wait: float) -> None:
        """Each failure in a row doubles the time that it is avoided. Requests that failed together count as one."""
        now = time.monotonic()
        if asked_at > self._failed_at:
            self._avoid_for = min(_LONGEST_AVOIDANCE, 2 * self._avoid_for or _FIRST_AVOIDANCE)
        self.has_failed, self._failed_at, self._not_before = True, now, max(self._not_before, now + wait)

    def recover(self) -> None:
        self.has_failed, self._avoid_for = False, 0.0

    def wait(self) -> float:
        """What is left of the wait that it asked for."""
        return max(0.0, self._not_before - time.monotonic())

    def reluctance(self) -> tuple[float, float]:
        avoided = time.monotonic() < self._failed_at + self._avoid_for
        return self.wait(), self._failed_at if avoided else -float("inf")


def best(replicas: Sequence[Replica]) -> Replica:
    """The first that is well, or else the one that failed longest ago."""
    return min(replicas, key=Replica.reluctance)
