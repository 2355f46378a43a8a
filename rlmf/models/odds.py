"""How likely a model is to begin its reply with each of a few words."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from rlmf.core.records import Message


class Odds(NamedTuple):
    logs: list[float]
    """Each option's log-probability, with all its spellings summed."""
    tokens: int | None
    """The length of the prompt."""

    @property
    def coverage(self) -> float:
        """The chance that the reply begins with any option. When it is low, the model did not follow the prompt."""
        return float(np.exp(self.logs).sum())

    @property
    def margin(self) -> float:
        """The log-odds of the first option against the second."""
        return self.logs[0] - self.logs[1]

    @property
    def shares(self) -> list[float]:
        return np.exp(self.logs - np.logaddexp.reduce(self.logs)).tolist()


KeepOdds = Callable[[int, Odds | None], None]


class OddsReader(Protocol):
    def read(self, conversations: Sequence[list[Message]], options: Sequence[str], keep: KeepOdds) -> None:
        """Call `keep` with each conversation's number and odds, or None if unreadable, from any thread."""


def spells(token: str, option: str) -> bool:
    """Space never matters. Case does for a letter, since "a" is a word."""
    return token.strip() in ({option, option.lower(), option.upper()} if len(option) > 1 else {option})
