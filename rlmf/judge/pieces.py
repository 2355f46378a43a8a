"""A pair that is past an NLI model's window, as shorter ones."""

from collections.abc import Sequence
from itertools import pairwise
from textwrap import wrap

from rlmf.judge.verdicts import Claim
from rlmf.text.sentences import split_sentences

# In characters. Two pieces of a sample, one of a sentence and the question's end fit 512 tokens of English.
_LONGEST_PIECE, _SHORTEST_PIECE = 480, 30
_MOST_PAIRS = 20_000


def in_pieces(claim: Claim) -> list[list[Claim]]:
    """Each piece of the sentence, with every passage of the sample."""
    size = min(_LONGEST_PIECE, max(map(len, (claim.question, claim.sample, claim.sentence))) // 3)
    if size < _SHORTEST_PIECE:
        return []
    # Of a long question, the end is what asks.
    question = claim.question[-size // 2 :]
    sentences = split_sentences(claim.sample) or [claim.sample]
    passages = _alone_and_in_twos([piece for sentence in sentences for piece in wrap(sentence, size)] or [""])
    parts = wrap(claim.sentence, size)
    if len(passages) * len(parts) > _MOST_PAIRS:
        return []
    return [[claim._replace(question=question, sample=each, sentence=part) for each in passages] for part in parts]


def _alone_and_in_twos(pieces: Sequence[str]) -> list[str]:
    return [*pieces, *map(" ".join, pairwise(pieces))]
