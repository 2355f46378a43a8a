"""Confidences that were written on another scale than 0 to 1."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rlmf.core.records import Answer, Sentence
from rlmf.core.tags import find_pairs, read_number

_TOPS = (10, 100)
_WORTH_A_WORD, _NO_ACCIDENT = 0.05, 0.2


@dataclass(frozen=True)
class OtherScale:
    advice: str
    prevails: bool
    """It is the scale of these answers, and not a slip in some."""


def other_scale(answers: Sequence[Answer], sentences: Sequence[Sequence[Sentence]]) -> OtherScale | None:
    stated = [c for answer, each in zip(answers, sentences, strict=True) for c in _stated(answer, each)]
    intrinsic = [s.intrinsic for each in sentences for s in each if s.intrinsic is not None]
    found = [_of(stated, "confidences"), _of(intrinsic, "intrinsic confidences")]
    return max(filter(None, found), key=lambda each: each.prevails, default=None)


def _stated(answer: Answer, sentences: Sequence[Sentence]) -> Iterator[float]:
    yield from (s.expressed for s in sentences if s.expressed is not None)
    if answer.text and "%" in answer.text and any(s.expressed is None for s in sentences):
        written = (pair.confidence.text for pair in find_pairs(answer.text))
        yield from filter(None, (read_number(text[:-1].strip()) for text in written if text.endswith("%")))


def _of(values: Sequence[float], what: str) -> OtherScale | None:
    above = [value for value in values if 1 < value <= _TOPS[-1]]
    if len(above) <= _WORTH_A_WORD * len(values):
        return None
    top = next(top for top in _TOPS if max(above) <= top)
    advice = (
        f"{len(above):,} of {len(values):,} {what} lie above 1, up to {max(above):g}, as on a scale of 0 to {top}. "
        f"They must lie from 0 to 1: divide them by {top}, or ask the model for that scale."
    )
    # 0 and 1 are on every scale.
    fractions = sum(0 < value < 1 for value in values)
    return OtherScale(advice, prevails=len(above) > fractions and len(above) >= _NO_ACCIDENT * len(values))
