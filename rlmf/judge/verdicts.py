"""What a judge is asked, what it says, and what that costs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

RULE = 3
"""The version of the rule that makes g from a judge's verdicts. It is the `RULES` of the runs that first used it."""
FIRST_RULE = 1
"""That of release 0.1.0: every sentence against each whole sample. A training that began under it ends under it."""


class Claim(NamedTuple):
    """Does the sample support the sentence? Claims sort so that those with a common prompt prefix are neighbours."""

    question: str
    sample: str
    sentence: str
    grading: bool = False
    """The sentence is an accepted answer, and the sample is the answer to grade."""
    for_partial_credit: bool = False
    """An NLI model says yes only where it is sure, and its probability is entailment / (entailment + contradiction)."""


class Verdict(NamedTuple):
    """Whether the sample supports the sentence, and the judge's probability of yes."""

    yes: bool
    probability: float


def strongest(verdicts: Sequence[Verdict | None]) -> Verdict | None:
    """Where one yes is enough. A no stands only if every verdict could be read."""
    best = max((verdict for verdict in verdicts if verdict is not None), default=None)
    return None if None in verdicts and not (best and best.yes) else best


class Unreadable(NamedTuple):
    """A reply that is no verdict. It is counted, and never taken for a no."""

    reply: str


class Replies(NamedTuple):
    """A verdict for each claim of one request, and the tokens that the server counted."""

    verdicts: list[Verdict | Unreadable]
    tokens: int = 0


@dataclass
class JudgeCost:
    """A judge's running totals. Identical texts, repeated pairs and cached pairs are needed but not sent."""

    pairs_needed: int = 0
    pairs_sent: int = 0
    unreadable: int = 0
    tokens: int = 0
    """As the server counts them. One that does not say adds none."""
    seconds: float = 0.0

    def __str__(self) -> str:
        return (
            f"Judge: {self.pairs_needed} pairs needed, {self.pairs_sent} sent, {self.unreadable} unreadable, "
            f"{self.tokens} tokens, {self.seconds:.0f} s of waiting."
        )


class Backend(Protocol):
    """One kind of judge."""

    name: str

    def prompt(self, claim: Claim) -> str:
        """All that the verdict depends on, apart from the model."""

    def lanes(self, claims: Sequence[Claim]) -> list[list[list[Claim]]]:
        """The claims as requests. A lane's requests go one after another, and lanes go side by side."""

    def pieces(self, claim: Claim) -> list[list[Claim]]:
        """A claim that is too long, as shorter ones. It holds if one of each list does. Empty where no cut helps."""

    def ask(self, claims: Sequence[Claim], lane: int) -> Replies:
        """One request."""
