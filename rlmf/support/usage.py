"""What servers have been sent, and the cap on it."""

import threading
from contextvars import ContextVar
from dataclasses import astuple, dataclass

from rlmf.support.errors import UserError

Price = tuple[float, float]
"""Of a million tokens in, and of a million out."""


@dataclass(frozen=True)
class Usage:
    """Tokens are as the server counts them. One that does not say adds none."""

    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True)))

    def __sub__(self, other: "Usage") -> "Usage":
        return self + other * -1

    def __mul__(self, factor: float) -> "Usage":
        return Usage(*(round(count * factor) for count in astuple(self)))

    def in_words(self, price: Price | None) -> str:
        """With the money, in the currency of the price."""
        if self.requests and not (self.prompt_tokens or self.completion_tokens):
            return f"{self.requests:,} requests, whose tokens its server does not count"
        said = f"{self.requests:,} requests, {self.prompt_tokens:,} tokens in and {self.completion_tokens:,} out"
        if price is None:
            return said
        money = (self.prompt_tokens * price[0] + self.completion_tokens * price[1]) / 1e6
        return f"{said}, costing {money:,.{2 if money >= 1 else 4}f}"


class Budget:
    """A cap on a command's requests. Every attempt counts, since a server may bill for one that timed out."""

    def __init__(self, most: int | None = None) -> None:
        self.most, self.spent, self._lock = most, 0, threading.Lock()

    @property
    def left(self) -> int | None:
        """None where there is no cap."""
        return None if self.most is None else max(0, self.most - self.spent)

    def spend(self, requests: int = 1) -> None:
        """Raises if none is left."""
        with self._lock:
            if self.left == 0:
                raise UserError(
                    "Stopped at the cap of --max-requests, retries included. The replies so far are kept. "
                    "Run the same command to go on, or raise the cap."
                )
            self.spent += requests


class Meter:
    """One server's usage, under a budget that it may share with another."""

    def __init__(self, budget: Budget | None = None) -> None:
        self.budget, self.usage, self._lock = budget or Budget(), Usage(), threading.Lock()

    def add(self, usage: Usage) -> None:
        """A request is added before it is sent, so that the cap can stop it."""
        if usage.requests:
            self.budget.spend(usage.requests)
        with self._lock:
            self.usage += usage


JUDGES_METER: ContextVar[Meter | None] = ContextVar("judge", default=None)
"""Every chat judge that a command makes, in whichever stage, counts here."""
