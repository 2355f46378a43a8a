"""Find a map's hedges in a sentence: how decisive it is, and what it says without them."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

from rlmf.core.tags import TAG, tag, write_confidence
from rlmf.hedges.map import (
    CLAIM,
    Hedge,
    HedgeMap,
    load_map,
)
from rlmf.text.markdown import marker_of, masked
from rlmf.text.sentences import split_sentences
from rlmf.text.words import word_set

Words = tuple[str, ...]

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+(?:['-][^\W_]+)*%?|\ufffc+")
DENIAL = re.compile(r"\b(?:unlikely|improbable|doubtful|(?:i|we) doubt|(?:no|little|remote) chance that)\b")
"""These have a low value, like a guess, but say that the claim is false."""
_NUMBER = re.compile(r"(?<=\()[Cc]onfidence (100|\d\d?)%(?=\))")
_ONLY_LETTERS = {code: chr(code).lower() if chr(code).isalnum() else " " for code in range(128)}
_LONG_FORMS = {
    "i'm": ["i am"],
    "i'd": ["i would"],
    "it's": ["it is"],
    "that's": ["that is", "this is", "it's", "it is"],
    "there's": ["there is"],
    "can't": ["cannot"],
    "don't": ["do not"],
    "wouldn't": ["would not"],
}
_CONNECTIVES = ("but", "though", "although")
# "More likely" compares, "not certainly" denies, and "the likely cause" names.
_NOT_AFTER = word_set("more less least as how equally not the a an their its his your our")
_NOT_BEFORE = {("likely", "to"), ("think", "of"), ("think", "about"), ("believe", "in")}
_RELATIVE = word_set("that which who")
_INSIDE_A_SENTENCE = re.compile(r"[^\W\d],? $")
_JOINED_BEFORE = re.compile(r"(?:[,;\u2013—]|\s-)?\s*(?:\b(?:but|though|although|and)\s+)?$", re.IGNORECASE)
_JOINED_AFTER = re.compile(r"(?:\s+that\b(?!'|\s+(?:is|was)\b))?[,:;]?(?:\s+but\b)?\s*")
_ENDS = re.compile(r"(?:\s+(?:about|of) (?:it|that|this))?(?:, though)?(?=\s*(?:[.!?;,)。]|$))")
_A_FEW_WORDS = re.compile(r" (?!(?:that|he|she|it|they|we|you) )\S+(?: \S+)?")
_PLURAL = re.compile(r"\b(?:[Tt]hey|[Ww]e|[Yy]ou|[Tt]hese|[Tt]hose|[a-z]+[^\Wsui]s) $")


class Cue(NamedTuple):
    """A phrase, or one half of it, where it stands in a sentence."""

    start: int
    end: int
    words: Words
    hedge: Hedge


@dataclass(frozen=True)
class _Index:
    by_first_word: dict[str, list[tuple[Words, Words]]]
    """Each spelling and the words that it stands for, the longest first."""
    by_halves: dict[tuple[Words, ...], Hedge]
    telling: set[str]
    """The longest word of each spelling. Most sentences have none, and need no closer look."""


def as_a_number(confidence: float) -> str:
    """What stands in brackets where no phrase can. It is rounded down, so that doubt never shows as 100%."""
    return f"confidence {int(100 * confidence + 1e-9)}%"


def find_cues(sentence: str, hedge_map: HedgeMap) -> list[Cue]:
    """The map's phrases and any "(confidence 12%)" in a sentence, in order. Code, links and quotations have none."""
    text = masked(sentence).replace("\u2019", "'")
    numbers = [
        Cue(*found.span(), tuple(found[0].split()), Hedge(phrase=found[0], value=int(found[1]) / 100, source="ratings"))
        for found in (_NUMBER.finditer(text) if "%" in text else ())
    ]
    return sorted(_phrases_in(text, hedge_map) + numbers, key=lambda cue: cue.start)


def _phrases_in(text: str, hedge_map: HedgeMap) -> list[Cue]:
    index = _index(hedge_map)
    if text.isascii() and index.telling.isdisjoint(text.translate(_ONLY_LETTERS).split()):
        return []
    words = tuple(word.lower() for word in WORD.findall(text))
    matches, position = [], 0
    for number, word in enumerate(words):
        for spelling, meant in index.by_first_word.get(word, ()) if number >= position else ():
            if words[number : number + len(spelling)] == spelling:
                position = number + len(spelling)
                matches.append((number, position, meant))
                break
    spans = [found.span() for found in WORD.finditer(text)] if matches else []
    cues, around = [], ("", *words, "")
    for first, last, meant in matches:
        cue = Cue(spans[first][0], spans[last - 1][1], meant, index.by_halves[meant,])
        if hedge_map.language != "en" or _is_a_hedge(cue, text, around[first], around[last + 1]):
            cues.append(cue)
    return cues


def as_one_phrase(cues: list[Cue], hedge_map: HedgeMap) -> Hedge | None:
    """None where there is no hedge, or a pile of them."""
    return _index(hedge_map).by_halves.get(tuple(cue.words for cue in cues))


def decisiveness(cues: list[Cue], hedge_map: HedgeMap) -> float:
    """1 with no hedge, and the lowest value of several."""
    if whole := as_one_phrase(cues, hedge_map):
        return whole.value
    return min((cue.hedge.value for cue in cues), default=1.0)


def without_cues(sentence: str, cues: list[Cue]) -> str:
    """The sentence as it reads with these hedges taken out, with its capital, verb and punctuation mended."""
    for cue in reversed(cues):
        before, after = sentence[: cue.start], sentence[cue.end :]
        marker, ends = marker_of(before + "x"), _ENDS.match(after)
        # "It may be that" stands before a claim, and "it may be" alone is part of one.
        is_the_verb = cue.words[0] == "it" and cue.words[-1] == "be" and not after.startswith(" that ")
        is_the_verb = is_the_verb or (
            cue.words[0] == "it's" and "likely" in cue.words and _A_FEW_WORDS.fullmatch(after) is not None
        )
        if plain := "it is" if is_the_verb else cue.hedge.plain:
            if _PLURAL.search(before):
                plain = {"is": "are", "was": "were", "has": "have"}.get(plain, plain)
            sentence = before + (_capitalised(plain) if before == marker else plain) + after
        elif (opened := re.search(r"\s*\((?:but |though )?$", before)) and (closed := re.match(r"\.?\)", after)):
            sentence = before[: opened.start()] + after[closed.end() :]
        elif before == marker or re.search(r"[.!?] $", before):
            rest = re.sub(
                r"^the answer is ",
                "",
                _JOINED_AFTER.sub("", after[ends.end() :] if ends else after, count=1).lstrip(".! "),
            )
            sentence = before + (_capitalised(rest) if sentence[cue.start].isupper() else rest)
        elif ends:
            rest = after[ends.end() :]
            is_inserted = before.endswith(", ") and rest.startswith(",")
            kept = before[:-40] + _JOINED_BEFORE.sub("", before[-40:], count=1)
            sentence = kept + (rest[1:] if is_inserted or (kept.endswith(".") and rest.startswith(".")) else rest)
        else:
            sentence = before + _JOINED_AFTER.sub("", after, count=1)
    return sentence.strip()


def without_unknown(sentence: str, hedge_map: HedgeMap) -> str:
    """The sentence less the bracket that says that its confidence is unknown."""
    return re.sub(rf"\s*\((?:{re.escape(hedge_map.unknown)}|\?)\.?\)", "", sentence, flags=re.IGNORECASE)


@lru_cache(4096)
def halves(phrase: str) -> tuple[Words, ...]:
    """The words before and after the claim, less those that only join them to it."""
    found = []
    for half in phrase.lower().replace("\u2019", "'").split(CLAIM):
        words = tuple(WORD.findall(half))
        words = words[len(words) > 1 and words[0] in _CONNECTIVES :]
        found.append(words[:-1] if len(words) > 1 and half.endswith(" that ") else words)
    return tuple(filter(None, found))


@cache
def _index(hedge_map: HedgeMap) -> _Index:
    by_halves: dict[tuple[Words, ...], Hedge] = {}
    # A user's English map has the last word on its own phrases, and the bundled one knows the rest.
    for known in (hedge_map, load_map()) if hedge_map.language == "en" else (hedge_map,):
        for hedge in known.hedges:
            by_halves.setdefault(halves(hedge.phrase), hedge)
        for hedge in known.hedges:
            for half in halves(hedge.phrase):
                by_halves.setdefault((half,), hedge)
    meanings = {key[0]: key[0] for key in by_halves if len(key) == 1}
    for half in list(meanings):
        for spelling in product(*([word, *_LONG_FORMS.get(word, [])] for word in half)):
            meanings.setdefault(tuple(" ".join(spelling).split()), half)
    by_first_word: dict[str, list[tuple[Words, Words]]] = {}
    for spelling in sorted(meanings, key=len, reverse=True):
        by_first_word.setdefault(spelling[0], []).append((spelling, meanings[spelling]))
    telling = {max(" ".join(each).translate(_ONLY_LETTERS).split(), key=len, default="") for each in meanings}
    return _Index(by_first_word, by_halves, telling)


def _is_a_hedge(cue: Cue, text: str, previous: str, following: str) -> bool:
    said, before = text[cue.start : cue.end], text[max(0, cue.start - 4) : cue.start]
    is_inside = _INSIDE_A_SENTENCE.search(before) is not None
    # "Definitely Maybe" is a title.
    if said.split()[-1].istitle() and (is_inside or " " in said):
        return False
    if previous in _NOT_AFTER and before[-2:-1].isalpha() and not cue.words[0].startswith(("i", "there", "my")):
        return False
    if cue.hedge.plain and cue.words[0] in ("may", "might", "could"):
        # "Parts that may be missing" and "it could be folded" say what can happen, and not how sure the speaker is.
        is_passive = cue.words[-1] == "be" and following.endswith("ed") and cue.words[0] != "might"
        return (
            not _ENDS.match(text, cue.end)
            and not is_passive
            and not (previous in _RELATIVE and cue.start > len("That "))
        )
    return (cue.words[-1], following) not in _NOT_BEFORE


def _capitalised(text: str) -> str:
    first = text.partition(" ")[0]
    return text[0].upper() + text[1:] if first.islower() else text


def hedged_to_tags(hedged: str, hedge_map: HedgeMap, *, percentages: bool = False) -> str:
    """Each sentence without its hedges, and with their value as its confidence."""
    if TAG.search(hedged):
        return hedged
    pieces = []
    for sentence in split_sentences(hedged):
        cues = find_cues(sentence, hedge_map)
        gap, found, rest = hedged.partition(sentence)
        written = without_unknown(sentence, hedge_map)
        if written == sentence:
            number = write_confidence(decisiveness(cues, hedge_map), 1, percentages=percentages)
            written = tag(without_cues(sentence, cues) or sentence, number)
        pieces += [gap * bool(found), written]
        hedged = rest if found else hedged
    return "".join(pieces) or hedged
