"""The sentences of an answer that count in its figures."""

from collections.abc import Sequence
from itertools import compress

from rlmf.core.records import Sentence
from rlmf.text.claims import which_claim


def which_count(sentences: Sequence[Sentence], question: str = "") -> list[bool]:
    """False for each sentence that claims nothing. One that was judged counts, as by the rule that judged it."""
    judged = [sentence.intrinsic is not None or sentence.grounded is not None for sentence in sentences]
    if all(judged):
        return judged
    claims = which_claim(question, [sentence.text for sentence in sentences])
    return [is_judged or is_a_claim for is_judged, is_a_claim in zip(judged, claims, strict=True)]


def claims_among(sentences: Sequence[Sentence], question: str = "") -> list[Sentence]:
    """The sentences that `which_count` keeps."""
    return list(compress(sentences, which_count(sentences, question)))
