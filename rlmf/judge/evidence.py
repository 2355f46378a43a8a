"""What an NLI model is shown of a sample, and the credit that its verdict earns.

In a whole paragraph such a model misses even its own words, so it gets the sentences that bear on the claim.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from rlmf.judge.proper_names import Name, is_named_in, is_one_person, may_be_confused, names_in
from rlmf.judge.retrieval import Index, terms_of
from rlmf.judge.verdicts import Claim, Verdict
from rlmf.judge.words import words_of
from rlmf.text.claims import which_claim
from rlmf.text.markdown import marker_of, without_marker
from rlmf.text.sentences import split_sentences
from rlmf.text.statements import bare_answer
from rlmf.text.subjects import asks_for_a_description, with_subjects

# These were chosen on the `tune` half of benchmarks/judge_sentences.py.
_SENTENCES_SHOWN = 2
_MOST_WITHOUT_ENTAILMENT = 0.5
_FOR_EACH_FIGURE_MISSING = 0.5
_FOR_EACH_NAME_MISSING = 0.2
_TERMS_OF_A_REPLY = 4


class Statement(NamedTuple):
    """A sentence that makes a claim."""

    written: str
    text: str
    """Standing alone."""
    subject: str
    place: int
    """Among the claims of its text."""
    own: frozenset[str]
    """The terms that it adds to its subject and to the question."""
    is_a_reply: bool
    """It may mean nothing without the question, as "Lima.", "It is Lima." and a list's "- Lima" do."""


class Credit(NamedTuple):
    """How far one sample supports one claim, from 0 to 1."""

    hard: float
    soft: float
    """With the probability of yes in place of a verdict that is only yes or no."""


class Evidence(NamedTuple):
    """What one sample has to say on one claim, before the judge is asked."""

    pair: Claim | None
    """What to ask. None where the words settle it."""
    if_entailed: float = 1.0
    """Also the credit where nothing is asked."""
    otherwise: float = 0.0
    """The most that it earns if not."""

    def credit(self, verdict: Verdict | None) -> Credit | None:
        """None where a verdict was needed and could not be read."""
        if self.pair is None:
            return Credit(self.if_entailed, self.if_entailed)
        if verdict is None:
            return None
        if not self.pair.for_partial_credit:
            return Credit(float(verdict.yes), verdict.probability)
        earned = self.if_entailed if verdict.yes else self.otherwise * verdict.probability
        return Credit(earned, earned)


_REPEATED, _ABSENT = Evidence(None, 1.0), Evidence(None, 0.0)


def statements_of(question: str, sentences: Sequence[str]) -> list[Statement | None]:
    """None for a sentence that claims nothing."""
    asked = terms_of(question)
    found: list[Statement | None] = []
    place = 0
    read = zip(sentences, with_subjects(question, sentences), which_claim(question, sentences), strict=True)
    for written, (text, subject), is_a_claim in read:
        terms = terms_of(text)
        own = terms - asked - terms_of(subject) or terms - asked or terms
        may_reply = place == 0 or bool(marker_of(written) and bare_answer(question, text, is_first=False))
        is_a_reply = may_reply and bool(question) and not subject and len(own) <= _TERMS_OF_A_REPLY
        found.append(Statement(written, text, subject, place, own, is_a_reply) if is_a_claim else None)
        place += is_a_claim
    return found


class Sample:
    """It is read once, however many claims are held against it."""

    def __init__(self, question: str, text: str) -> None:
        self._question, self._text = question, text

    def evidence_for(self, claim: Statement, *, is_the_whole_answer: bool) -> Evidence:
        """At most one pair to ask, and what its verdict will earn.

        A short answer or a reply earns 1 if entailment is the top label, and else 0. Any other claim earns 1 if the
        sample repeats it or is sure to entail it, and otherwise 0.5 × e / (e + c) × s², halved for each number that
        is missing. e and c are the probabilities of entailment and contradiction, and s is the share of the claim's
        own words in the sentences shown. One missing name or another subject cuts the credit to a fifth. With two
        names missing, or all, it is 0.
        """
        if is_the_whole_answer and len(self._sentences) < 2:
            # A bare "Paris." is neutral to anything, so both sides carry the question.
            return Evidence(Claim(self._question, self._text, claim.written))
        if _spelling(claim.text) in self._spellings:
            return _REPEATED
        if not self._statements:
            return _ABSENT
        places = self._places_for(claim)
        if claim.is_a_reply and not asks_for_a_description(self._question):
            # A sample may mention Cusco and still reply Lima, so its own reply is shown too.
            places = places if marker_of(claim.written) else sorted({0, *places})
            premise = " ".join(self._statements[place].text for place in places)
            return Evidence(Claim(self._question, premise, without_marker(claim.written)))
        return self._weighed(claim, [self._statements[place] for place in places])

    def _places_for(self, claim: Statement) -> list[int]:
        places = self._index.covering(claim.own, _SENTENCES_SHOWN, preferring=terms_of(claim.text))
        # It may be there in wholly other words, and answers to one question tend to keep one order.
        places = places or [min(claim.place, len(self._statements) - 1)]
        subject = terms_of(claim.subject)
        if all(subject.isdisjoint(self._index.terms[place]) for place in places):
            places += self._index.covering(subject, 1)
        return sorted(places)

    def _weighed(self, claim: Statement, shown: Sequence[Statement]) -> Evidence:
        premise = " ".join(
            each.text.replace(each.subject, claim.subject, 1)
            if is_one_person(each.subject, claim.subject)
            else each.text
            for each in shown
        )
        held, subject = terms_of(premise), terms_of(claim.subject)
        if any(each.is_a_reply for each in shown) or (subject & terms_of(self._question) and not subject & held):
            premise = f"{self._question} {premise}"

        # A small model takes one rare name for another, so the words have a say.
        names = [name for name in names_in(claim.text) if name.terms & claim.own]
        missing = len(list(islice((name for name in names if not is_named_in(name, premise)), 2)))
        if missing > 1 or 0 < missing == len(names):
            return _ABSENT
        missing += self._is_about_another(claim, shown, premise)
        if_entailed = _FOR_EACH_NAME_MISSING**missing

        share = len(claim.own & held) / max(1, len(claim.own))
        figures = {word.key for word in words_of(claim.text) if word.is_number} & claim.own
        otherwise = if_entailed * _MOST_WITHOUT_ENTAILMENT * share**2 * _FOR_EACH_FIGURE_MISSING ** len(figures - held)
        return Evidence(Claim("", premise, claim.text, for_partial_credit=True), if_entailed, otherwise)

    @staticmethod
    def _is_about_another(claim: Statement, shown: Sequence[Statement], premise: str) -> bool:
        """A subject of one word may be a common noun, which has synonyms."""
        if not claim.subject or is_named_in(Name(words_of(claim.subject)), premise):
            return False
        return " " in claim.subject or any(may_be_confused(claim.subject, each.subject) for each in shown)

    @cached_property
    def _sentences(self) -> list[str]:
        return split_sentences(self._text)

    @cached_property
    def _statements(self) -> list[Statement]:
        return list(filter(None, statements_of(self._question, self._sentences)))

    @cached_property
    def _spellings(self) -> set[str]:
        return {_spelling(each.text) for each in self._statements}

    @cached_property
    def _index(self) -> Index:
        return Index([each.text for each in self._statements])


def _spelling(text: str) -> str:
    return " ".join(text.split()).rstrip(".")
