"""E[c]: the mean of each confidence under the model's probabilities, from the candidates for its tokens.

The written tokens tell what may follow each start of the number that was written. For any other, the engine is asked.
"""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from rlmf.core.records import Candidates, Token
from rlmf.core.tags import find_pairs
from rlmf.models.engine import Completion

# The first digits of a percentage that are less likely than this are left out, since each costs a look ahead.
_WORTH_A_LOOK = 0.005
_DIGITS = re.compile("[0-9]+")


class Ahead(NamedTuple):
    """Asks for the candidates that would follow, had `begun` stood at this token's place in this completion."""

    number: int
    place: int
    begun: str


LookAhead = Callable[[list[Ahead]], Sequence[Candidates]]
"""It gives no candidates where it cannot tell."""


class _Number:
    """One confidence, and the chances of the next token after each of its starts that is known."""

    def __init__(self, written: str, tokens: Sequence[Token], temperature: float) -> None:
        self._written, self._temperature = written, temperature
        self._after: dict[str, dict[str, float]] = {}
        self._untold: set[str] = set()
        self.lacks: list[str] = []
        """The starts that the last call of `mean` needed and did not know."""
        begun = ""
        for token in tokens:
            if not written.startswith(begun):
                break
            self.learn(begun, token.candidates)
            begun = (begun + token.text).lstrip()

    def learn(self, begun: str, candidates: Candidates) -> None:
        """Only the first token may have a space before it."""
        if not candidates:
            self._untold.add(begun)
        chances: dict[str, float] = defaultdict(float)
        for text, log in candidates:
            chances[text if begun else text.strip()] += math.exp(log * self._temperature)
        total = sum(chances.values())
        self._after[begun] = {text: p / total for text, p in chances.items() if p and _DIGITS.fullmatch(text)}

    def mean(self) -> float | None:
        self.lacks = []
        return self._percentage() if self._written.endswith("%") else self._fraction()

    def _digits_after(self, begun: str) -> dict[str, float]:
        if begun not in self._after:
            self.lacks.append(begun)
        return self._after.get(begun, {})

    def _fraction(self) -> float | None:
        """A leading `1`, or `0.` and digits."""
        zero, one = (self._digits_after("").get(digit, 0.0) for digit in "01")
        if not zero:
            return 1.0 if one else None
        if not (mass := sum(self._digits_after("0.").values())):
            return None
        return (one + zero * self._decimals("0.") / mass) / (zero + one)

    def _decimals(self, begun: str) -> float:
        """The mean of the digits that follow, read as if a point stood before them.

        What comes after one of the next tokens stands for what comes after any. That is the written one if there is
        one, which costs nothing and is right on average, and otherwise the likeliest.
        """
        chances = self._digits_after(begun)
        known = [text for text in chances if begun + text in self._after]
        followed = max(known or chances, key=chances.__getitem__, default="")
        # A model that has written one decimal is not asked for a second.
        goes_on = known or (followed and begun == "0." and len(begun + followed) < len(self._written))
        rest = self._decimals(begun + followed) if goes_on else 0.0
        return sum(p * (int(text) + rest) / 10 ** len(text) for text, p in chances.items())

    def _percentage(self) -> float | None:
        first = {text: p for text, p in self._digits_after("").items() if int(text) <= 100}
        if any(len(text) > 1 for text in first):
            # This tokenizer writes a whole number at once.
            return sum(p * int(text) for text, p in first.items()) / sum(first.values()) / 100
        likely = {text: p for text, p in first.items() if p > _WORTH_A_LOOK * sum(first.values())}
        total = sum(p * self._whole(text) for text, p in likely.items())
        return total / sum(likely.values()) / 100 if likely and not math.isnan(total) else None

    def _whole(self, begun: str) -> float:
        """The mean of the percentages that begin so, or NaN if the engine cannot tell."""
        if not 0 < int(begun) <= 10:
            return int(begun)
        longer = {begun + text: p for text, p in self._digits_after(begun).items() if int(begun + text) <= 100}
        if begun in self._untold:
            return math.nan
        return (1 - sum(longer.values())) * int(begun) + sum(p * self._whole(text) for text, p in longer.items())


def with_expectations(
    completions: Sequence[Completion], look_ahead: LookAhead, temperature: float = 1
) -> list[Completion]:
    """`temperature` is the one that the candidates are at. E[c] is at 1."""
    numbers = [_numbers_in(each, temperature) for each in completions]
    while True:
        found = [[each.mean() for _, each in own] for own in numbers]
        wanted = [
            (Ahead(number, place, begun), each)
            for number, own in enumerate(numbers)
            for place, each in own
            for begun in each.lacks
        ]
        if not wanted:
            break
        for (asked, each), candidates in zip(wanted, look_ahead([asked for asked, _ in wanted]), strict=True):
            each.learn(asked.begun, candidates)
    return [
        replace(each, expected=own) if _has_candidates(each) else each
        for each, own in zip(completions, found, strict=True)
    ]


def _has_candidates(completion: Completion) -> bool:
    return completion.tokens == [] or any(token.candidates for token in completion.tokens or [])


def _numbers_in(completion: Completion, temperature: float) -> list[tuple[int, _Number]]:
    """For each pair, the place of the token with which its confidence begins, and that confidence."""
    if not (tokens := completion.tokens):
        return []
    text, ends = completion.text, list(accumulate(len(token.text) for token in tokens))
    starts = [(bisect_right(ends, text.index(span.text, span.start)), span.text) for _, span in find_pairs(text)]
    return [(place, _Number(written, tokens[place:], temperature)) for place, written in starts]
