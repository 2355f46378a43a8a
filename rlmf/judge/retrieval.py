"""The pieces of a text that share a query's words."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache

from rlmf.judge.words import Word, words_of
from rlmf.text.words import SMALL_WORDS, word_set

_NO_CONTENT = SMALL_WORDS | word_set("s be been being him them me us up out off very well")
_ENDINGS = ("ing", "ies", "ied", "ed", "es", "s", "e", "y")
_STEM = 6


class Index:
    """Made once for a text. A word counts for more, the fewer pieces hold it."""

    def __init__(self, pieces: Sequence[str]) -> None:
        self.terms = list(map(terms_of, pieces))
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, terms in enumerate(self.terms):
            for term in terms:
                self._places[term].append(place)

    def nearest(self, query: str, k: int) -> list[int]:
        """The places of at most k pieces, the best first. One that shares no word is left out."""
        scores = self._scores(terms_of(query))
        return sorted(scores, key=lambda place: (-scores[place], place))[:k]

    def covering(self, terms: Collection[str], k: int, preferring: Collection[str] = ()) -> list[int]:
        """As `nearest`, but each piece is chosen for the terms that those before it lack. `preferring` breaks ties."""
        left, chosen, preferred = set(terms), list[int](), self._scores(preferring)
        while len(chosen) < k and (scores := self._scores(left)):
            chosen.append(min(scores, key=lambda place: (-scores[place], -preferred[place], place)))
            left -= self.terms[chosen[-1]]
        return chosen

    def _scores(self, terms: Collection[str]) -> dict[int, float]:
        scores: dict[int, float] = defaultdict(float)
        # In one order, since a sum's rounding must not break a tie differently in another process.
        for places in filter(None, map(self._places.get, sorted(terms))):
            weight = math.log(1 + len(self.terms) / len(places))
            for place in places:
                scores[place] += weight
        return scores


@lru_cache(8192)
def terms_of(text: str) -> frozenset[str]:
    """The stems of its content words. A number or a date has one spelling."""
    return frozenset(filter(None, map(term_of, words_of(text))))


def term_of(word: Word) -> str:
    """Empty for a word with no content."""
    if word.is_number:
        return word.key
    if word.key in _NO_CONTENT and not (word.is_capitalised and word.key in ("may", "us") and not word.starts_sentence):
        return ""
    ending = next((each for each in _ENDINGS if word.key.endswith(each) and len(word.key) - len(each) > 2), "")
    return word.key.removesuffix(ending)[:_STEM]
