"""What every source of text is asked, and what it gives."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from pydantic import Field

from rlmf.core.records import Message
from rlmf.models.profile import Sampling
from rlmf.support.settings import Settings


class EngineSettings(Settings):
    """What samples a local model outside RL."""

    name: Literal["auto", "transformers", "vllm"] = "auto"
    """`auto` takes vLLM where it is installed."""
    gpu_memory_utilization: float = Field(0.8, gt=0, le=1)
    max_model_len: int | None = Field(None, ge=1)


class Draw(NamedTuple):
    """One sample. Its random numbers follow from `luck` and `place`, and not from what is drawn beside it."""

    messages: list[Message]
    luck: str
    place: int = 0
    read_numbers: bool = False

    @property
    def seed(self) -> int:
        return int.from_bytes(hashlib.sha256(f"{self.luck}\n{self.place}".encode()).digest()) % 2**31


@dataclass(frozen=True)
class Completion:
    text: str
    truncated: bool
    expected: list[float] | None = None
    """E[c] for each pair, where it was asked for and the engine can tell."""
    failure: str | None = None
    """Why there is no text. A failure is no answer: it is never graded, and never kept in a journal."""
    sampled_at: str | None = field(default=None, compare=False)


Keep = Callable[[int, Completion], None]


class Engine(Protocol):
    def complete(self, draws: Sequence[Draw], sampling: Sampling, keep: Keep) -> None:
        """Call `keep` with each draw's number and completion as soon as it is made, from any thread."""
