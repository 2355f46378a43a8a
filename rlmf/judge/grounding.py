"""`grounded`: how far an answer's passages support each of its sentences.

The passages are split into sentences and indexed by their words, and a claim is judged on those that share the most
with it. So nothing is cut, and the judge's work does not grow with their length. An NLI judge gives a sentence its
highest probability of entailment. A bare answer gets the geometric mean of two: as a statement, and behind its
question. A chat judge gets one request a claim. Drafts and RL do not ask for it.
"""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice, pairwise
from typing import NamedTuple

from rlmf.judge.client import Judge
from rlmf.judge.retrieval import Index, term_of, terms_of
from rlmf.judge.verdicts import Claim, strongest
from rlmf.judge.words import words_of
from rlmf.text.claims import which_claim
from rlmf.text.markdown import marker_of
from rlmf.text.refusals import declines
from rlmf.text.sentences import split_sentences
from rlmf.text.statements import bare_answer, statement_of, what_is_asked, without_yes_or_no
from rlmf.text.subjects import standing_alone

_ALONE, _TOGETHER, _FOR_A_CHAT_JUDGE = 3, 3, 12
# Beside a piece with most of a claim's words, one with clearly fewer is about something else.
_NEARLY = 0.75
# In characters. Three pieces and a claim fit 512 tokens of English.
_LONGEST_SENTENCE, _LONGEST_HEADING = 480, 80
_PIECE = re.compile(r"\S.{0,239}(?!\S)|\S{240}")
_LOST_SPACE = re.compile(r"(?<=[a-z0-9)\"]{2}[.!?])(?=[A-Z][a-z ])")

Test = list[Claim]
"""It is passed if any of its pairs holds."""


class Sourced(NamedTuple):
    """An answer's sentences as plain text, and the passages that it was written from."""

    question: str
    sentences: Sequence[str]
    passages: Sequence[str]


def groundedness(judge: Judge, answers: Sequence[Sourced]) -> list[list[float | None]]:
    """From 0 to 1 for each sentence. None without passages, for one that claims nothing, and with no verdict."""
    evidence_in = cache(_Evidence)
    planned = [
        list(_tests(each, evidence_in(tuple(each.passages)), is_chat=judge.settings.is_chat)) for each in answers
    ]
    verdicts = iter(judge.verdicts([pair for answer in planned for tests in answer for test in tests for pair in test]))

    def value_of(tests: list[Test]) -> float | None:
        best = [strongest(list(islice(verdicts, len(test)))) for test in tests]
        known = [verdict.probability for verdict in best if verdict is not None]
        return math.prod(known) ** (1 / len(known)) if known and len(known) == len(tests) else None

    return [list(map(value_of, answer)) for answer in planned]


class _Evidence:
    """All of the passages, in pieces that can be read alone. Each claim is judged on the few that bear on it."""

    def __init__(self, passages: Sequence[str]) -> None:
        self.pieces = list(dict.fromkeys(piece for passage in passages for piece in _pieces(passage)))
        self.index = Index(self.pieces)

    def nearest(self, query: str, count: int) -> list[int]:
        """Where few share a word with it the first make up the count, since a paraphrase may share none."""
        return list(dict.fromkeys([*self.index.nearest(query, count), *range(min(count, len(self.pieces)))]))[:count]

    def premises(self, claim: str) -> list[str]:
        """Short, since an NLI model misses a fact in a long one. The last joins those that cover the claim."""
        terms, places = terms_of(claim), self.nearest(claim, _ALONE)
        shared = [len(terms & self.index.terms[place]) for place in places]
        if 2 * shared[0] > len(terms):
            places = [place for place, count in zip(places, shared, strict=True) if count >= _NEARLY * shared[0]]
        together = self.index.covering(terms, _TOGETHER)
        added = terms & frozenset[str]().union(*(self.index.terms[place] for place in together))
        added -= self.index.terms[places[0]]
        # The judge takes what is said of one thing for said of another, so pieces that name the claim's go first.
        names = {term_of(word) for word in words_of(claim) if word.is_capitalised}
        premises = [self.pieces[place] for place in [p for p in places if names & self.index.terms[p]] or places]
        # A number from another sentence is no second fact, though the judge may take it for the first one's.
        return [*premises, self.joined(together)] if any(map(str.isalpha, added)) else premises

    def joined(self, places: Sequence[int]) -> str:
        return " ".join(self.pieces[place] for place in sorted(set(places)))


def _pieces(passage: str) -> Iterator[str]:
    """Each has its heading before it, which may be all that says what it is about."""
    sentences, heading = [" ".join(each.split()) for each in split_sentences(_LOST_SPACE.sub(" ", passage))], ""
    headings = ["#" in marker_of(each) and len(each) <= _LONGEST_HEADING for each in sentences]
    for alone, (is_a_heading, ends) in zip(standing_alone("", sentences), pairwise([*headings, True]), strict=True):
        if is_a_heading:
            heading = f"{alone.rstrip('.:')}: "
            yield from [alone] * ends
        else:
            yield from (
                heading + each for each in ([alone] if len(alone) <= _LONGEST_SENTENCE else _PIECE.findall(alone))
            )


def _tests(answer: Sourced, evidence: _Evidence, *, is_chat: bool) -> Iterator[list[Test]]:
    """For each sentence, what it must pass."""
    question, sentences, _ = answer
    if not evidence.pieces:
        yield from ([] for _ in sentences)
        return
    asked, claims = what_is_asked(question), which_claim(question, sentences)
    for place, alone in enumerate(standing_alone(question, sentences)):
        bare = bare_answer(asked, alone, is_first=claims[place] and place == claims.index(True))
        if not claims[place] or declines(sentences[place]):
            yield []
        elif is_chat:
            query = f"{asked} {bare}" if bare else alone
            places = evidence.nearest(query, _FOR_A_CHAT_JUDGE) + evidence.index.covering(terms_of(query), _TOGETHER)
            yield [[Claim(asked, evidence.joined(places), alone)]]
        elif bare is None:
            yield [[Claim("", premise, without_yes_or_no(alone)) for premise in evidence.premises(alone)]]
        else:
            yield _of_a_bare_answer(asked, bare, evidence)


def _of_a_bare_answer(asked: str, bare: str, evidence: _Evidence) -> list[Test]:
    """Behind its question, any name in a passage is entailed. In a long statement, one wrong word is missed."""
    statement, places = statement_of(asked, bare), evidence.nearest(f"{asked} {bare}", 1)
    as_a_statement = [Claim("", each, statement) for each in evidence.premises(statement)] if statement else []
    if statement and bare in ("yes", "no"):
        return [as_a_statement]
    places += evidence.index.nearest(bare, 1) if statement else []
    behind_its_question = [Claim(asked, evidence.pieces[place], f"{bare}.") for place in places]
    return list(filter(None, [as_a_statement, behind_its_question]))
