"""The names in a sentence, and whether another text has them in some form."""

import re
from functools import lru_cache
from typing import NamedTuple

from rlmf.judge import english
from rlmf.judge.retrieval import term_of, terms_of
from rlmf.judge.words import Word, Words, words_of

_OF_A_PLACE = re.compile(r"(?:an|ish|ese|ch|i|ic|ern|ss|ek)s?$")
_KINDS = terms_of(
    "river sea ocean lake mount mountain island bay gulf strait desert city province county state region republic "
    "kingdom university college school prize award party company street saint"
)
_LONGEST_ABBREVIATION = 5


class Name(NamedTuple):
    """A run of capitalised words."""

    words: Words

    @property
    def terms(self) -> set[str]:
        """Its words as the index of a text holds them."""
        return set(map(term_of, self.words))


@lru_cache(8192)
def names_in(text: str) -> list[Name]:
    """Each run of capitalised words. The first word of a sentence is not known to be one."""
    runs: list[list[Word]] = [[]]
    for word in words_of(text):
        is_a_name = word.is_capitalised and not word.starts_sentence and term_of(word)
        if runs[-1] and (not is_a_name or word.follows_a_pause):
            runs.append([])
        if is_a_name:
            runs[-1].append(word)
    return [Name(tuple(run)) for run in runs if run]


def is_named_in(name: Name, text: str) -> bool:
    """Any of its words will do, and so will French for France, or USA for United States.

    A word for its kind will not: the Oder River is not the Dnieper River.
    """
    if not (name.terms - _KINDS or name.terms).isdisjoint(terms_of(text)):
        return True
    others = [*names_in(text), Name(words_of(text)[:1])]
    return any(_may_stand_for(name, other) or _may_stand_for(other, name) for other in others)


def _may_stand_for(short: Name, name: Name) -> bool:
    if not (short.words and name.words):
        return False
    letters = "".join(word.text for word in short.words)
    if letters.isupper() and 1 < len(letters) <= _LONGEST_ABBREVIATION:
        return len(name.words) > 1 or name.words[0].key in ("america", "american", "britain", "british")
    last, other = short.words[-1].key, name.words[-1].key
    return last[:2] == other[:2] and _OF_A_PLACE.search(last) is not None


def is_one_person(one: str, other: str) -> bool:
    """One adds first names to the other. New Guinea adds none to Guinea."""
    short, full = sorted((one.lower().split(), other.lower().split()), key=len)
    added = set(full) - set(short)
    return bool(short) and short[-1] == full[-1] and set(short) < set(full) and added.isdisjoint(english.TELLS_APART)


def may_be_confused(one: str, other: str) -> bool:
    """They begin or end alike, so that a small model may take one for the other."""
    return one[:2] == other[:2] or one[-3:] == other[-3:]
