"""What every engine is asked, and what it gives."""

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rlmf.core.records import Message, Token
from rlmf.core.tags import find_pairs
from rlmf.models.profile import Sampling
from rlmf.support.settings import Settings
from rlmf.transport.chat_reply import Finish

EngineName = Literal["transformers", "vllm", "hosted"]
Dtype = Literal["float32", "bfloat16", "float16"]

LISTED = 20
"""Candidates for each token. It is the most that OpenAI gives, and `vllm serve` by default."""


class EngineSettings(Settings):
    """What samples a local model outside RL."""

    name: Literal["auto", "transformers", "vllm"] = "auto"
    """`auto` takes `vllm` where it is installed, and otherwise `transformers`."""
    gpu_memory_utilization: float = Field(0.8, gt=0, le=1)
    """vLLM's share of the GPU."""
    max_model_len: int | None = Field(None, ge=1)
    """The context window. Longer prompts are left out."""
    dtype: Dtype | None = None
    """vLLM's precision, if not the saved one.

    On a GPU it runs an adapter only in 16 bits.
    """


ONE_COPY = EngineSettings(name="transformers")
"""For work that reads logits, beside which vLLM would hold a second copy of the weights."""


class Draw(NamedTuple):
    """One sample. Its random numbers follow from `luck` and `place`, and not from what is drawn beside it."""

    messages: list[Message]
    luck: str
    place: int = 0
    is_answer: bool = False
    """An answer comes with its tokens, and a sample that it is compared with comes without."""

    @property
    def seed(self) -> int:
        """For an engine that takes one integer for a sample."""
        return int.from_bytes(hashlib.sha256(f"{self.luck}\n{self.place}".encode()).digest()) % 2**31


@dataclass(frozen=True)
class Completion:
    """What a model wrote, from any engine. Two are equal if their text and their ending are."""

    text: str
    finish: Finish | None = "stop"
    """Why it ended, or None for an answer that is still being streamed."""
    tokens: list[Token] | None = field(default=None, compare=False)
    """Their texts join to `text`. A local engine's log-probabilities are at the sampling temperature, a server's raw.

    None where they were not asked for, or the engine has none. One from a journal has no candidates.
    """
    expected: list[float | None] | None = field(default=None, compare=False)
    """E[c] for each pair of tags, where the engine can tell."""
    states: NDArray[np.floating] | None = field(default=None, compare=False, repr=False)
    """A row for each token: its hidden state at one layer. Only `Model.with_states` gives them."""
    failure: str | None = None
    """Why there is no text. A failure is no answer: it is never graded, and never kept in a journal."""
    sampled_at: str | None = field(default=None, compare=False)
    prompt_tokens: int = field(default=0, compare=False)
    completion_tokens: int = field(default=0, compare=False)
    """The two counts are a stream's."""

    @property
    def truncated(self) -> bool:
        """Whether it was cut off at the limit on tokens."""
        return self.finish == "length"

    def up_to(self, end: int) -> "Completion":
        """Its first `end` characters."""
        starts = accumulate((len(token.text) for token in self.tokens or []), initial=0)
        tokens = [
            token._replace(text=token.text[: end - start])
            for token, start in zip(self.tokens or [], starts, strict=False)
            if start < end
        ]
        return replace(self, text=self.text[:end], tokens=None if self.tokens is None else tokens)


@dataclass(frozen=True)
class StreamRequest:
    """One caller's wish for an answer. Setting `called_off` ends it, and `tagged` says that it will have tags."""

    messages: list[Message]
    sampling: Sampling
    seed: int
    called_off: threading.Event
    tagged: bool

    def worth_sending(self, text: str, sent: int) -> int:
        """How much of an unfinished answer to pass on, if that is more than the `sent` characters, and otherwise 0.

        A tagged answer goes to the end of its last pair. A plain one goes whole, once a sentence may have ended.
        """
        if self.tagged:
            end = pairs[-1].confidence.outer_end if (pairs := find_pairs(text)) else 0
            return end if end > sent else 0
        unsent = text[max(0, sent - 1) :].rstrip()[:-1]
        return len(text) if any(mark in unsent for mark in ".!?\n。！？") else 0  # noqa: RUF001


class Odds(NamedTuple):
    """How likely a model is to begin its reply with each of a few words."""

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
        """The options' probabilities, scaled to sum to 1."""
        return np.exp(self.logs - np.logaddexp.reduce(self.logs)).tolist()


def spells(token: str, option: str) -> bool:
    """Space never matters. Case does for a letter, since "a" is a word."""
    return token.strip() in ({option, option.lower(), option.upper()} if len(option) > 1 else {option})


Keep = Callable[[int, Completion], None]
KeepOdds = Callable[[int, Odds | None], None]


class Engine(Protocol):
    """One that cannot do a thing raises a `UserError` that says what can."""

    def complete(self, draws: Sequence[Draw], sampling: Sampling, keep: Keep) -> None:
        """Call `keep` with each draw's number and completion as soon as it is made, from any thread."""

    def stream(self, request: StreamRequest) -> Iterator[Completion]:
        """The answer so far, and last the whole. It ends early if it is called off. Any thread may ask."""

    def score(
        self, conversations: Sequence[list[Message]], texts: Sequence[str], sampling: Sampling
    ) -> list[Completion]:
        """Each text with the tokens that it would have come with, had it been drawn."""

    def odds(self, conversations: Sequence[list[Message]], options: Sequence[str], keep: KeepOdds) -> None:
        """Call `keep` with each conversation's number and odds, or None if unreadable, from any thread."""
