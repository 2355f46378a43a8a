"""What `p_correct` rests on: an answer is right only if its weakest claim is.

Sentences that claim nothing are passed over. A run's fit never sees g, which takes further samples.
"""

from collections.abc import Sequence
from itertools import compress

from rlmf.core.records import Answer
from rlmf.core.tags import is_valid, plain_text, sentences_of
from rlmf.readouts.fitted import Features, has_tokens
from rlmf.text.claims import which_claim
from rlmf.text.refusals import declines

_CONFIDENCE, GROUNDED = "confidence", "grounded"


def weakest_claim(answer: Answer, rows: Sequence[Features], confidences: Sequence[float | None] = ()) -> Features:
    """The features of the least sure claim, and the least `grounded` of any. Empty if nothing is known of a claim.

    `confidences` tell which claim that is. Without them the token product does, and without that the stated number.
    """
    sentences, own = sentences_of(answer), [dict(row) for row in rows]
    for row, confidence in zip(own, confidences, strict=False):
        if is_valid(confidence):
            row[_CONFIDENCE] = confidence
    weakest = min(filter(None, compress(own, _which_claim(answer))), key=_sureness, default={})
    return {**weakest, **least_of_claims(answer, GROUNDED, [sentence.grounded for sentence in sentences])}


def least_of_claims(answer: Answer, name: str, values: Sequence[float | None]) -> Features:
    """One feature, from a value for each sentence. Empty if no claim has one."""
    known = list(filter(is_valid, compress(values, _which_claim(answer)))) if any(map(is_valid, values)) else []
    return {name: min(known)} if known else {}


def without_grounded(features: Features) -> Features:
    """For the fit that serves where there is no judge, or another one than it was fitted with."""
    return {name: value for name, value in features.items() if name != GROUNDED}


def is_a_refusal(answer: Answer) -> bool:
    """By its `refused`, or where that is unknown, by English phrases."""
    return declines(plain_text(answer.text or "")) if answer.refused is None else answer.refused


def _which_claim(answer: Answer) -> list[bool]:
    return which_claim(answer.question, [sentence.text for sentence in sentences_of(answer)])


def _sureness(row: Features) -> tuple[int, float]:
    """Numbers of two kinds cannot be compared, so the better kind comes first."""
    if _CONFIDENCE in row:
        return 0, row[_CONFIDENCE]
    return (1, row["product"]) if has_tokens(row) else (2, min(row.values()))
