"""A sample as the short passages that an NLI model can judge. In a whole paragraph it misses even its own words."""

from itertools import pairwise

from rlmf.judge.verdicts import Claim
from rlmf.text.markdown import without_marker
from rlmf.text.sentences import split_sentences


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
        return [claim._replace(sample=each) for each in (*sentences, *map(" ".join, pairwise(sentences)))]

    def _read(self, text: str) -> tuple[list[str], str]:
        """Its sentences, and the same a line each, so that one text is in another only as whole sentences."""
        if text not in self._split:
            sentences = split_sentences(text)
            lines = "\n".join(" ".join(without_marker(sentence).split()) for sentence in sentences or [text])
            self._split[text] = sentences, f"\n{lines}\n"
        return self._split[text]
