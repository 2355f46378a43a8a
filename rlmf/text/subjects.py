"""Sentences that stand alone, with a pronoun's subject put back. It reads English by its capitals, with no parser."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rlmf.text.markdown import without_marker
from rlmf.text.words import AUXILIARIES, SMALL_WORDS, clause_like, word_set

_REACH = 400
_CAPITALISED = r"(?:[A-Z]\.|(?:Dr|Mr|Mrs|Ms|St|Mt|Jr|Sr)\.|[A-ZÀ-ÖØ-ÞĀ-Ž][\w-]{0,40}(?:['\u2019](?!s\b)\w{1,20})?)"
_PARTICLE = r"(?:of(?: the)?|the|de(?: la)?|del|da|di|du|van(?: de[rn])?|von|der|bin|ibn|al|el|la|le|y)"
_NAME = re.compile(
    rf"(?<![\w'\u2019-]){_CAPITALISED}(?: (?:{_PARTICLE} )?(?:{_CAPITALISED}|[\"\u201c][\w ]{{1,20}}[\"\u201d])){{0,7}}"
)
_PRONOUN = re.compile(r"\b(?:(he|she|his|her)|it|its|they|their)\b(['\u2019]s\b)?", re.IGNORECASE)
_OWNS = word_set("his her its their")
# "In 1990, he", "Born in Ulm, she" and "Later he". Further on, a pronoun may be another's.
_OPENING = re.compile(r"(?:[^,;:]{1,80}, ){0,2}(?:\w+ (?:\d+ )?)?")
_STANDS_FOR_NOTHING = re.compile(
    r"it(?: is| was|['\u2019]s| has been)(?: \w+ly| not| also| often)? (?:\w+ (?:that|whether)|"
    r"(?:important|(?:im)?possible|hard|easy|best|difficult|necessary) to|worth)\b"
    r"|it (?:seems|appears|depends|rains|snows|takes)\b",
    re.IGNORECASE,
)
_ASKS_ABOUT = re.compile(
    r"\b(?:about|describe|introduce|(?:who|what) (?:is|was|are|were)|(?:bio\w*|summary|overview|history) of) "
    r"(?:the )?(.{1,80}?)(?: in \w+(?: \w+)? (?:sentences?|words))?(?:[.?!:,]|$)(?<!\b[A-Z]\.)",
    re.IGNORECASE,
)
# "the country Trinidad and Tobago", and not "the capital of Peru" or "the poem Keats wrote".
_KIND = rf"(?!(?:{'|'.join(sorted(SMALL_WORDS))}) )[a-z]+ "
_TOPIC = re.compile(rf"(?:{_KIND}){{0,2}}({_NAME.pattern}(?: and {_NAME.pattern})?)")
_WANTS_A_TEXT = clause_like(r"(?:please |(?:can|could) you )*(?:tell me (?:\w+ ){0,2}about|describe|summari[sz]e)\b")
_ASKS_FOR_SOMEONE = re.compile(r"\b(?:who|whom|whose|which|name)\b|['\u2019]s ", re.IGNORECASE)
_VERB = re.compile(
    rf",? \(|,| (?:{'|'.join(sorted(AUXILIARIES))}|also|[a-z]+(?:ed|s)|won|wrote|became|led|took|made)\b"
)
_INTRODUCES = re.compile(r" \(| (?:is|was) (?:an?|born)\b")
_A_GROUP = re.compile(r"The (?:band|group|duo|team|club|company|firm|party)\b")
_MEN = "father|husband|brother|son|uncle|grandfather|nephew"
_WOMEN = "mother|wife|sister|daughter|aunt|grandmother|niece"
_RELATIVE = re.compile(rf"(?P<whole>{_NAME.pattern}'s (?:\w+ )?(?:(?P<he>{_MEN})|{_WOMEN}))\b(?![-'])")
_SPOUSE = re.compile(rf"\b(?:married|wed|husband|wife),? (?:to )?(?:the )?(?:[a-z]+ )??({_NAME.pattern})")
_NO_NAMES = SMALL_WORDS | word_set(
    "born following according sure certainly well currently originally eventually recently additionally"
)
_DATES = word_set(
    "january february march april may june july august september october november december "
    "monday tuesday wednesday thursday friday saturday sunday"
)


class Alone(NamedTuple):
    """A sentence that can be read without those before it."""

    text: str
    subject: str
    """Whom or what it is about, whether named or put back. Empty where that is not known."""


def standing_alone(question: str, sentences: Sequence[str]) -> list[str]:
    """After "Peru is large.", "Its capital is Lima." is "Peru's capital is Lima." List markers go."""
    return [each.text for each in with_subjects(question, sentences)]


def with_subjects(question: str, sentences: Sequence[str]) -> list[Alone]:
    """As `standing_alone`, with each sentence's subject."""
    texts = [without_marker(each.strip()).replace("**", "") or each for each in sentences]
    genders = {_gender_of(pronoun) for pronoun in map(_leading_pronoun, texts) if pronoun and pronoun[1]}
    return list(map(_Subjects(question[-_REACH:], len(genders)).read, texts))


def topic_of(question: str) -> str:
    """Peru for "Tell me about Peru.", and nothing for "What is the capital of Peru?"."""
    asked = _ASKS_ABOUT.search(question[-_REACH:])
    topic = _TOPIC.fullmatch(asked[1]) if asked else None
    return topic[1] if topic else ""


def asks_for_a_description(question: str) -> bool:
    """Then it wants no one fact, and a sentence of the answer says the same without it."""
    return bool(topic_of(question) or _WANTS_A_TEXT.match(question))


class _Subjects:
    """What a pronoun would stand for, as a text goes on."""

    def __init__(self, question: str, genders: int) -> None:
        self._question, self._genders = question, genders
        self._thing = self._latest = topic_of(question)
        self._people: dict[str, str] = {}
        """By "he" and "she", once either has been used."""
        self._relatives: dict[str, str] = {}
        """Likewise, of those who were only mentioned. A spouse may be either."""
        self._last_subject = self._thing

    def read(self, text: str) -> Alone:
        alone = self._read(text)
        if spouse := _SPOUSE.search(alone.text, 0, _REACH):
            self._relatives = dict.fromkeys(("he", "she"), spouse[1])
        elif relative := _RELATIVE.match(alone.text):
            self._relatives["he" if relative["he"] else "she"] = relative["whole"]
        self._last_subject = alone.subject or (self._thing if _A_GROUP.match(text) else "")
        return alone

    def _read(self, text: str) -> Alone:
        named, pronoun = _named_subject(text), _leading_pronoun(text)
        if not named and " and " in self._thing and text.removeprefix("The ").startswith(self._thing):
            named = self._thing
        if pronoun and not named and (subject := self._meant_by(pronoun)):
            return Alone(_put_back(subject, pronoun), subject)
        # "The author is Jane Austen" and "Emma is by Jane Austen" go on about what was not asked.
        answer = next((name for name in _names(text) if name not in self._question), "")
        if not self._latest and (not named or named in self._question):
            self._latest = (answer or named) if _ASKS_FOR_SOMEONE.search(self._question) else (named or answer)
            self._thing = named or answer
        elif named and not any(_is_short_for(named, each) for each in (self._thing, *self._people.values())):
            self._turn_to(named, text)
        return Alone(text, named)

    def _turn_to(self, named: str, text: str) -> None:
        # "Lima is its capital" and "Lima is the capital of Peru" go on about Peru.
        goes_on = self._thing and (self._thing in text or re.search(r"\b(?:its?|their|is the)\b", text))
        if not goes_on:
            self._thing = named
        if self._people or not goes_on:
            self._latest = named
        is_introduced = " " in named and _INTRODUCES.match(text, text.find(named) + len(named))
        # The question may name two people, but "Paris was her home" turns to nobody.
        if is_introduced or (named in self._question and not re.search(r"\b(?:s?he|his|him|her)\b", text)):
            self._people, self._relatives = {}, {}

    def _meant_by(self, pronoun: re.Match[str]) -> str:
        if not pronoun[1]:
            # "He wrote Emma. It sold well" is not about him, nor "Many speak Quechua. They farm" about Peru.
            thing = self._last_subject if pronoun[0].lower().startswith("the") else self._thing
            is_a_person = thing in self._people.values() if self._people else self._genders and thing == self._latest
            return "" if is_a_person else thing
        gender = _gender_of(pronoun)
        latest = self._latest or _person_in(self._question)
        if not self._people and self._relatives and self._genders == 2:
            # Of a couple, a name does not tell which is he.
            return ""
        if gender not in self._people and latest and latest not in self._people.values():
            self._people[gender] = self._latest = latest
        return self._people.get(gender) or self._relatives.get(gender, "")


def _gender_of(pronoun: re.Match[str]) -> str:
    return "he" if pronoun[1].lower() in ("he", "his") else "she"


def _person_in(question: str) -> str:
    """Its only name, unless it asks for someone else."""
    names = _names(question)
    return names[0] if len(names) == 1 and not _ASKS_FOR_SOMEONE.search(question) else ""


def _names(text: str) -> list[str]:
    """A first word alone is not known to be one."""
    found = (_trimmed(name[0]) for name in _NAME.finditer(text[:_REACH]) if name.start() or _is_more(name, text))
    return [name for name in found if name]


def _is_more(name: re.Match[str], text: str) -> bool:
    return " " in name[0] or not text[name.end() :].strip(".! ") or text.startswith(("'s", "\u2019s"), name.end())


def _trimmed(name: str) -> str:
    words = name.split()
    while words and (words[0].lower() in _NO_NAMES or words[0].islower()):
        words.pop(0)
    return "" if _DATES.issuperset(word.lower() for word in words) else " ".join(words)


def _named_subject(text: str) -> str:
    name = _NAME.match(text)
    if not name or not _VERB.match(text, name.end()):
        return ""
    first = name[0].split()[0].lower()
    is_an_opening = text[name.end()] == "," and (" " not in name[0] or _leading_pronoun(text))
    return "" if is_an_opening or (first in _NO_NAMES and first != "the") else _trimmed(name[0])


def _leading_pronoun(text: str) -> re.Match[str] | None:
    pronoun = _PRONOUN.search(text, 0, 200)
    if not pronoun or _STANDS_FOR_NOTHING.match(text, pronoun.start()) or pronoun[0] == "IT":
        return None
    before = text[: pronoun.start()]
    opens = _OPENING.fullmatch(before) and AUXILIARIES.isdisjoint(before.split())
    is_an_object = before and pronoun[0] in ("it", "her") and not re.match(r" \w", text[pronoun.end() :])
    return pronoun if opens and not is_an_object else None


def _put_back(subject: str, pronoun: re.Match[str]) -> str:
    ending = "'s" if pronoun[0].lower() in _OWNS else " is" if pronoun[2] else ""
    return f"{pronoun.string[: pronoun.start()]}{subject}{ending}{pronoun.string[pronoun.end() :]}"


def _is_short_for(name: str, other: str) -> bool:
    """Either for the other, as a surname is."""
    words, others = set(name.split()), set(other.split())
    return bool(others) and (words <= others or others <= words)
