"""A sample as the short passages that an NLI model can judge. In a whole paragraph it misses even its own words."""

from collections.abc import Sequence
from itertools import pairwise
from textwrap import wrap

from rlmf.judge.verdicts import Claim
from rlmf.text.markdown import without_marker
from rlmf.text.sentences import split_sentences

# In characters. Two pieces of a sample, one of a sentence and the question's end fit 512 tokens of English.
_LONGEST_PIECE, _SHORTEST_PIECE = 480, 30
_MOST_PAIRS = 20_000


class Passages:
    """It splits each text once, however many claims hold it."""

    def __init__(self) -> None:
        self._split: dict[str, tuple[list[str], str]] = {}

    def pairs_for(self, claim: Claim) -> list[Claim]:
        """The claim holds if any of these does: one for each sentence of the sample, and each two neighbours."""
        # A grade is of the whole answer, whose second sentence may take back its first.
        if claim.grading:
            return [claim]
        sentences, sample = self._read(claim.sample)
        if len(sentences) < 2:
            return [claim]
        if self._read(claim.sentence)[1] in sample:
            return [claim._replace(sample=claim.sentence)]
        return [claim._replace(sample=each) for each in _alone_and_in_twos(sentences)]

    def _read(self, text: str) -> tuple[list[str], str]:
        """Its sentences, and the same a line each, so that one text is in another only as whole sentences."""
        if text not in self._split:
            sentences = split_sentences(text)
            lines = "\n".join(" ".join(without_marker(sentence).split()) for sentence in sentences or [text])
            self._split[text] = sentences, f"\n{lines}\n"
        return self._split[text]


def in_pieces(claim: Claim) -> list[list[Claim]]:
    """For a pair past the model's window: each piece of the sentence, with every passage of the sample."""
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
    return [[Claim(question, passage, part, claim.grading) for passage in passages] for part in parts]


def _alone_and_in_twos(pieces: Sequence[str]) -> list[str]:
    return [*pieces, *map(" ".join, pairwise(pieces))]
