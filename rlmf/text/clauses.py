"""What each clause of an English line does. One that is not known to do something else makes a claim."""

import re
from collections.abc import Iterator
from typing import Literal

from rlmf.core.tags import has_content
from rlmf.text import courtesies, declining
from rlmf.text.markdown import masked
from rlmf.text.sentences import plain_spans
from rlmf.text.words import AUXILIARIES, PREPOSITIONS, QUESTION_WORDS, clause_like, is_in_title_case, word_set

Act = Literal["claim", "declines", "no_answer", "aside", "courtesy", "asks"]
"""`no_answer` says that nobody can know, and `aside` explains a refusal or points elsewhere. Both may be wrong."""

_SUBJECT = r"(?:I|you|your|he|she|it|its|we|they|there|this|that|the)\b"
_BREAK = re.compile(
    r"[,;:](?!\d)|[()—\u2013]| -+ | (?=(?:but|(?:al)?though|because|and do(?:es)? not)\b)"
    rf"|(?<!\bas far) (?!so (?:that )?(?:I|we) can)(?=(?:and|so|as|since|given that|now that) {_SUBJECT})",
    re.IGNORECASE,
)
_CONTRACTION = clause_like(
    r"\b(?:can'?t|cannot|won't|dont|im)\b|n't\b|'(?:m|re|ve|ll|d)\b",
    r"(?:(?<=\bit)|(?<=\bthat)|(?<=here)|(?<=\bwhat))'s\b",
)
_IN_FULL = dict.fromkeys(("can't", "cant", "cannot"), "can not") | {"won't": "will not", "dont": "do not", "im": "I am"}
_IN_FULL |= {"n't": " not", "'m": " am", "'re": " are", "'ve": " have", "'ll": " will", "'d": " would", "'s": " is"}
_THAT = "(?: that(?! is| was))?"
_PREAMBLE = re.compile(
    r"(?:(?:and|but|so|(?:al)?though|however|while|also|well|oh|hmm+|um+|unfortunately|sadly|regrettably|honestly"
    r"|frankly|actually|otherwise|alternatively|therefore|again|to be honest|that said|in that case|in the meantime"
    rf"|I (?:must|have to) (?:admit|say|confess){_THAT}|as an AI(?: language)?(?: model| assistant)?"
    rf"|(?:final )?answer$|(?:I am )?afraid{_THAT}|I regret(?: to say)?{_THAT}|it (?:seems|appears){_THAT}"
    r"|(?:I am )?(?:so |very |really )?sorry(?: to say)?(?: that)?(?= I\b| can\b))\b ?)*",
    re.IGNORECASE,
)
_EXCUSE = clause_like(r".{0,12}\b(?:sorry|apologi|unfortunately|afraid|as an AI)")
_SETS_THE_SCENE = clause_like(
    r"(?:based (?:\w+ )?on|according to|from|given|with|without|in|after \w+ing|as of|due to|for)\b.{0,40}\b"
    rf"(?:{declining.SOURCES}|knowledge|update|training|reasons|privacy|details)\b(?: \w+){{0,3}}$",
    r"as an? (?:\S+ ){0,3}(?:AI|model|assistant)(?: language model| model| assistant)?$|as of my\b",
    r"(?:if|should|whenever) (?:you|there is any)\b|if so$",
)
_ASKS_AND_TELLS = clause_like(r"(?:did|do) you (?:know|reali[sz]e) (?!\w+$|wh|how|if|the \w+$)|\w+ not |are you aware")
_TELLS_IN_PASSING = clause_like(
    "(?:which|who|because|since|as|given|now|but|(?:al)?though) (?!would|do you)", r"(?:right|correct|\w+ not \w+)$"
)
_ELLIPTICAL_QUESTION = clause_like(r"(?:any(?:thing)?|want|need|ready|care to|sounds?|makes? sense)\b")
_GOES_ON_WITH_A_LIST = word_set("or and nor such including like whether who what when where why how")
_LONGEST_CLAUSE = 400


def acts_of(line: str, *, after_declining: bool = False) -> Iterator[Act]:
    """In order, for a line without its marker. Words that only set the scene have no act, unless they stand alone."""
    for start, end in plain_spans(line):
        if has_content(line[start:end]):
            yield from (acts := _acts(line[start:end], after_declining))
            after_declining = after_declining or acts[-1] == "no_answer" or "declines" in acts[-4:]


def clauses_of(sentence: str) -> list[str]:
    """With contractions in full, and without emphasis or the marks at their ends."""
    seen = re.sub(r"[*_]", "", masked(sentence).replace("\u2019", "'"))
    seen = _CONTRACTION.sub(lambda found: _IN_FULL.get(found[0].lower(), found[0]), " ".join(seen.split()))
    seen = re.sub("(?<=[Ll]et)'s", " us", seen)
    trimmed = (re.search(r"[\w\ufffc](?:.*[\w\ufffc])?", clause) for clause in _BREAK.split(seen))
    return [found[0] for found in trimmed if found]


def _acts(sentence: str, after_declining: bool) -> list[Act]:
    if _is_a_title(sentence):
        return ["claim"]
    is_question = sentence.rstrip("*_) ").endswith("?")
    is_excused = _EXCUSE.match(sentence) is not None
    acts: list[Act] = []
    previous = ""
    for whole in clauses_of(sentence):
        clause = _PREAMBLE.sub("", whole, count=1)
        if not clause:
            continue
        last = acts[-1] if acts else None
        act: Act | None
        if len(clause) > _LONGEST_CLAUSE:
            act = "claim"
        elif last == "asks":
            act = "claim" if _TELLS_IN_PASSING.match(whole) else "asks"
        elif is_question and _asks(clause):
            act = "asks"
        else:
            act = _act(clause, after_declining, is_excused)
        if act == "claim" and last and _goes_on(previous, last, whole):
            act, clause = last, f"{previous[-80:]} {clause}"
        acts += [act] if act else []
        after_declining, previous = after_declining or act in ("declines", "no_answer"), clause
    return acts or ["claim"]


def _act(clause: str, after_declining: bool, is_excused: bool) -> Act | None:
    if declining.declines(clause, is_excused=is_excused):
        return "declines"
    if courtesies.is_a_courtesy(clause):
        return "courtesy"
    if declining.finds_no_answer(clause):
        return "no_answer"
    if _SETS_THE_SCENE.match(clause) and not re.search(r" (?:is|are|was|were) (?!any)", clause[8:]):
        return None
    return "aside" if declining.is_an_aside(clause, after_declining=after_declining) else "claim"


def _asks(clause: str) -> bool:
    first, second, *_ = *clause.lower().split(), ""
    is_inverted = (
        first in AUXILIARIES or first in QUESTION_WORDS or (first in PREPOSITIONS and second in QUESTION_WORDS)
    )
    return (is_inverted and not _ASKS_AND_TELLS.match(clause)) or _ELLIPTICAL_QUESTION.match(clause) is not None


def _goes_on(previous: str, act: Act, clause: str) -> bool:
    """Whether a few words with no verb only finish the clause before, as in "who founded Lima, Ohio"."""
    words = clause.lower().split()
    if act == "courtesy" and courtesies.may_take_a_name(previous):
        return len(words) <= 4 and clause.removeprefix("the ").istitle() and AUXILIARIES.isdisjoint(words)
    if act == "courtesy" and not courtesies.is_a_request(previous):
        return False
    if act in ("claim", "asks") or len(previous.split()) < 3 or declining.is_complete(previous):
        return False
    is_a_guess = words[0] in ("but", "though", "probably", "maybe", "perhaps", "possibly", "likely")
    is_listed = words[0] in _GOES_ON_WITH_A_LIST or (len(words) <= 2 and previous[-1:].isalnum())
    # A name after a name is its place, and after other words it may be the answer.
    is_the_answer = not clause[0].islower() and previous.split()[-1].islower()
    return is_listed and not is_a_guess and not is_the_answer and AUXILIARIES.isdisjoint(words[:3])


def _is_a_title(sentence: str) -> bool:
    """As "I Don't Know Why" and "Who Framed Roger Rabbit?" are."""
    is_addressed = "," in sentence or sentence.startswith("Dear")
    return not is_addressed and is_in_title_case(sentence, at_least=3)
