"""Where a served answer comes from."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

from rlmf.core.records import Message
from rlmf.core.tags import find_pairs

Finish = Literal["stop", "length", "content_filter"]


@dataclass(frozen=True)
class Order:
    messages: list[Message]
    max_tokens: int
    seed: int
    called_off: threading.Event


@dataclass(frozen=True)
class Draft:
    """The tagged answer so far, with the model's read-out in it. Until it is finished, it ends with a whole pair."""

    text: str
    finish: Finish | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Source(Protocol):
    def drafts(self, order: Order) -> Iterator[Draft]:
        """One for each new pair, and a last that has `finish`. They end early if the order is called off."""


def up_to_the_last_pair(text: str) -> str:
    pairs = find_pairs(text)
    return text[: pairs[-1].confidence.outer_end] if pairs else ""
