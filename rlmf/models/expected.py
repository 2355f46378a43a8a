"""E[c]: the mean of each confidence under the model's probabilities, from the candidates for its tokens.

A number is a leading `1`, or `0.` and one token of digits.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate

from rlmf.core.records import Candidates
from rlmf.core.tags import find_pairs
from rlmf.models.engine import Completion

LookAhead = Callable[[list[tuple[int, int]]], Sequence[Candidates]]
"""Given a completion's number and a token's place in it, the candidates that would follow had `0.` stood there."""


def with_expected(completions: Sequence[Completion], look_ahead: LookAhead, temperature: float = 1) -> list[Completion]:
    """`temperature` is the one that the candidates are at. E[c] is at 1."""
    tokens = [each.tokens or [] for each in completions]
    starts = [_starts(each) for each in completions]
    digits: dict[tuple[int, int], Candidates] = {}
    unseen = []
    for number, places in enumerate(starts):
        for place in places:
            written = tokens[number][place : place + 3]
            if len(written) == 3 and [token.text.strip() for token in written[:2]] == ["0", "."]:
                digits[number, place] = written[2].candidates
            elif _mass(written[0].candidates, "0", temperature):
                unseen.append((number, place))
    if unseen:
        digits |= dict(zip(unseen, look_ahead(unseen), strict=True))
    found = [
        [_mean(tokens[number][place].candidates, digits.get((number, place), ()), temperature) for place in places]
        for number, places in enumerate(starts)
    ]
    return [
        replace(each, expected=own) if _has_candidates(each) else each
        for each, own in zip(completions, found, strict=True)
    ]


def _has_candidates(completion: Completion) -> bool:
    return completion.tokens == [] or any(token.candidates for token in completion.tokens or [])


def _starts(completion: Completion) -> list[int]:
    """For each pair, the place of the token with which its confidence begins."""
    if not completion.tokens:
        return []
    text, ends = completion.text, list(accumulate(len(token.text) for token in completion.tokens))
    return [bisect_right(ends, text.index(span.text, span.start)) for _, span in find_pairs(text)]


def _mean(leading: Candidates, after_the_point: Candidates, temperature: float) -> float | None:
    zero, one = (_mass(leading, digit, temperature) for digit in "01")
    if not zero:
        return 1.0 if one else None
    digits = [(text, math.exp(log * temperature)) for text, log in after_the_point if text.isascii() and text.isdigit()]
    if not (mass := sum(p for _, p in digits)):
        return None
    return (one + zero * sum(float(f"0.{text}") * p for text, p in digits) / mass) / (zero + one)


def _mass(candidates: Candidates, digit: str, temperature: float) -> float:
    """Up to a factor that is the same for every candidate at one place."""
    return sum(math.exp(log * temperature) for text, log in candidates if text.strip() == digit)
