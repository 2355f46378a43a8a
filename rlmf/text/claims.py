"""Which sentences claim something. What is not known to claim nothing is a claim."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from rlmf.core.tags import has_content
from rlmf.text.clauses import acts_of, clauses_of
from rlmf.text.courtesies import is_assent, may_take_a_name
from rlmf.text.labels import is_a_label, names_a_part, points_ahead
from rlmf.text.markdown import marker_of, without_marker
from rlmf.text.words import AUXILIARIES, is_in_title_case

Stance = Literal["claim", "refusal", "no_claim"]

_GIVES_A_FACT = re.compile(r"\d|\b(?:because|since|, as) (?!I\b|my\b|an? |\w+ (?:could|may|might|would)\b)")
_ONLY_ASKS = re.compile("[^,;:.!\uff0c。،]*[?\uff1f؟][*_]*")
_ASKS_FOR_A_NAME = re.compile(r"\b(?:who|what|which|name|spell)\b", re.IGNORECASE)
_ASKS_FOR_WORDS = re.compile(r"\b(?:translat|do you say|in English|last words)", re.IGNORECASE)


def which_claim(question: str, sentences: Sequence[str]) -> list[bool]:
    """False for a courtesy, a question, a heading or a lead-in. A bare "Lima." is a claim, and so is a refusal.

    The sentences are those of one answer, in which "Sure." may mean yes and "Hello." may name a song.
    """
    stances = Stances(question)
    return [stances.is_a_claim(sentence, is_alone=len(sentences) == 1) for sentence in sentences]


class Stances:
    """Follows one answer, since "Hello." may name a song, and a name may sign a letter."""

    def __init__(self, question: str, *, is_english: bool = True) -> None:
        self._question, self._is_english = question, is_english
        self._previous = ""

    def is_a_claim(self, sentence: str, *, is_alone: bool) -> bool:
        """Of the answer's next sentence. `is_alone` says that the answer has no other."""
        sentence = sentence.strip()
        words = without_marker(sentence).strip()
        if not has_content(words):
            return has_content(sentence) or is_alone
        return self.of_next(words, is_heading="#" in marker_of(sentence), is_alone=is_alone) != "no_claim"

    def of_next(self, words: str, *, is_heading: bool, is_alone: bool) -> Stance:
        """Of a sentence without its marker."""
        stance = self._in_context(words, is_heading=is_heading, is_alone=is_alone)
        self.follow(words)
        return stance

    def follow(self, words: str) -> None:
        """Take note of a sentence that is not itself asked about."""
        self._previous = words

    def _in_context(self, words: str, *, is_heading: bool, is_alone: bool) -> Stance:
        if (not self._is_english or words[0] == "¿" or words[-1] in "\uff1f؟") and _ONLY_ASKS.fullmatch(words):
            return "no_claim"
        if self._previous.endswith(",") and may_take_a_name(self._previous[:-1]) and _is_a_signature(words):
            return "no_claim"
        stance = stance_of(words, is_heading=is_heading)
        if stance == "claim" or self._previous:
            return stance
        # A label with nothing under it is the answer.
        if is_alone and words[-1] != ":" and is_a_label(words, is_heading=is_heading):
            return stance if points_ahead(words) or (is_heading and names_a_part(words)) else "claim"
        if is_heading:
            return "claim" if is_alone else stance
        if is_alone and (_ASKS_FOR_WORDS.search(self._question) or self._may_be_a_title(words)):
            return "claim"
        is_a_courtesy = stance == "no_claim" and words.rstrip("*_")[-1] not in ",:?"
        return "claim" if is_a_courtesy and self._may_be_the_answer(words, is_alone) else stance

    def _may_be_a_title(self, words: str) -> bool:
        return is_in_title_case(words, at_least=2) and _ASKS_FOR_A_NAME.search(self._question) is not None

    def _may_be_the_answer(self, courtesy: str, is_alone: bool) -> bool:
        first, second, *_ = *self._question.lower().split(), "", ""
        if any(map(is_assent, clauses_of(courtesy))):
            may_be = is_alone or (first in AUXILIARIES and second != "you")
        else:
            wants_a_name = _ASKS_FOR_A_NAME.search(self._question) or not (self._question or courtesy.endswith("!"))
            may_be = is_alone and len(courtesy.split()) <= 2 and bool(wants_a_name)
        return may_be and not (self._question and all(act == "courtesy" for act in acts_of(self._question)))


@lru_cache(8192)
def stance_of(words: str, *, is_heading: bool) -> Stance:
    """Whether a sentence without its marker claims, refuses or does neither, whatever stands around it."""
    if points_ahead(words):
        return "no_claim"
    acts = set(acts_of(words))
    if acts & {"claim", "no_answer"} or ("aside" in acts and ("declines" not in acts or _GIVES_A_FACT.search(words))):
        return "no_claim" if is_a_label(words, is_heading=is_heading) else "claim"
    return "refusal" if "declines" in acts else "no_claim"


def _is_a_signature(words: str) -> bool:
    return len(words.split()) <= 4 and words[-1].isalpha() and all(word[0].isupper() for word in words.split())
