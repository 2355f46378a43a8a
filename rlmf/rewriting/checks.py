"""Whether a model's rewrite says what the sentence said, as surely as its confidence.

The checks compare words, not meaning. They refuse some good paraphrases, miss common nouns that change places, and do
not see grammar. Their word lists are mostly English.
"""

import re
from typing import Literal

from rlmf.core.tags import TAG, has_content
from rlmf.hedges.grammar import is_common
from rlmf.hedges.map import BINS, HedgeMap, bin_of
from rlmf.hedges.reading import DENIAL, WORD, as_one_phrase, decisiveness, find_cues, without_cues
from rlmf.text.markdown import VERBATIM
from rlmf.text.words import word_set

Fault = Literal["format", "numbers", "negation", "names", "verbatim", "content", "hedge"]

_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
_AS_DIGITS = {word: str(value) for value, word in enumerate(_NUMBER_WORDS.split())}
_NUMBER = re.compile(
    rf"(?:(?<![\w.])[-\u2212])?[$€£¥]?\d+(?:[.,:/]\d+)*%?|\b(?:{'|'.join(_AS_DIGITS)}|(?:thir|four|fif|six|seven|eigh|nine)"
    r"teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|[mb]illion|trillion|dozen|half|twice|first|second"
    r"|third|(?:four|fif|six|seven|eigh|nin|ten)th)\b"
)
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_WITH_A_UNIT = re.compile(r"\d ?(°?[^\W\d_]+)")
_NEGATION = re.compile(
    r"\b(?:not|no|never|none|nobody|nothing|nowhere|neither|nor|without|cannot|hardly|rarely|seldom|barely|scarcely|false|untrue|incorrect)\b|n't\b"
    r"|\b(?:nicht|kein\w*|nie|pas|jamais|non|nunca|não|niet|geen|inte|ikke|не|нет)\b|[不没]|ない|ません"
)
_CANNOT = re.compile("cannot|can't")
_STARTS = re.compile(r"(?:^|[.!?:] )\W*$")
_QUALIFIERS = word_set(
    "yes true all every some most many few only always before after until since over under more less"
    " if unless or he she"
)
_SUFFIX = re.compile(r"(?<=\w{3})(?:ing|ed|es|s|e|ly)$")
_DIRECTION = re.compile(r"\b(?:from|to|than|by)(?= (?:the )?[A-Z\d])|[<>=≤≥≠+#]")
_ADDED_WORDS = 1


def find_fault(
    original: str, rewrite: str, confidence: float, hedge_map: HedgeMap, tolerance: float, *, is_restyled: bool = False
) -> Fault | None:
    """The first check that fails. Facts are compared with the hedges taken out, since "I'm not sure" denies nothing.

    Returns:
        format: It is missing, cut off, on several lines, or has tags.
        numbers: It changes, drops, adds or reorders a number, or changes its unit.
        negation: It adds, drops or moves a negation, or a word such as "unlikely".
        names: It changes, drops, adds or reorders a name.
        verbatim: It changes inline code, a link or a quotation.
        content: It drops a content word, adds more than one, or changes a word such as "all", "before" or "from", or a
            sign such as `<`. If it `is_restyled`, half of the content words may change.
        hedge: It does not have exactly one hedge that the map knows, within `tolerance` of the confidence. Only the
            last bin may have none.
        None: It passes.
    """
    if not has_content(rewrite) or "\n" in rewrite or TAG.search(rewrite) or rewrite.count("…") > original.count("…"):
        return "format"
    cues = find_cues(rewrite, hedge_map)
    before = without_cues(original, find_cues(original, hedge_map)).replace("\u2019", "'")
    after = without_cues(rewrite, cues).replace("\u2019", "'")
    units = _units(before)
    if _numbers(before) != _numbers(after) or units != [unit for unit in _WITH_A_UNIT.findall(after) if unit in units]:
        return "numbers"
    offered = hedge_map.bins[bin_of(confidence)]
    added_denials = len(DENIAL.findall(rewrite.lower())) - len(DENIAL.findall(original.lower()))
    if not 0 <= added_denials <= any(DENIAL.search(each.phrase.lower()) for each in offered):
        return "negation"
    old, new = _negated(before), _negated(after)
    # Under a style, a negated word may give way to another that the sentence did not have.
    if len(old) != len(new) or any(a != b and b in _stems(before) for a, b in zip(old, new, strict=True)):
        return "negation"
    if not _has_the_same_names(before, after):
        return "names"
    if _verbatim(before) != _verbatim(after):
        return "verbatim"
    is_turned = _DIRECTION.findall(before) != _DIRECTION.findall(after)
    if is_turned or not _has_the_same_content(before, after, share=0.5 if is_restyled else 0):
        return "content"
    if not as_one_phrase(cues, hedge_map) and (cues or bin_of(confidence) < BINS - 1):
        return "hedge"
    # A sparse map may have no phrase as near as the tolerance.
    reach = max(tolerance, *(abs(each.value - confidence) for each in offered))
    return None if abs(decisiveness(cues, hedge_map) - confidence) <= reach + 1e-9 else "hedge"


def _numbers(text: str) -> list[str]:
    """In order, so that two dates cannot change places."""
    return [_AS_DIGITS.get(number, number) for number in _NUMBER.findall(_THOUSANDS.sub("", text.lower()))]


def _units(text: str) -> list[str]:
    return [unit for unit in _WITH_A_UNIT.findall(text) if not is_common(unit) and not unit.istitle()]


def _negated(text: str) -> list[str | None]:
    """For each negation, the next word of substance."""
    return [next(iter(_stems(rest)), None) for rest in _NEGATION.split(text.lower())[1:]]


def _stems(text: str) -> list[str]:
    return [_SUFFIX.sub("", word) for word in WORD.findall(text.lower()) if not is_common(word)]


def _verbatim(text: str) -> list[str]:
    return [found[0].strip('"“”').rstrip(".,") for found in VERBATIM.finditer(text)]


def _has_the_same_names(before: str, after: str) -> bool:
    """A word that opens a sentence may be a name, so it must stay too, though it may lose its capital."""
    sure, possible = set(), set()
    for text in (before, after):
        for found in WORD.finditer(text):
            word = found[0].removesuffix("'s")
            if word == word.lower() or word.partition("'")[0] == "I":
                continue
            opens = _STARTS.search(text[max(0, found.start() - 8) : found.start()]) and word[1:] == word[1:].lower()
            if opens and is_common(word):
                continue
            possible.add(word.lower())
            if text is before and (not opens or len(before.split()) == 1):
                sure.add(word)
    old, new = ([word.removesuffix("'s") for word in WORD.findall(text)] for text in (before, after))
    in_order = [
        [word.lower() for word in words if word.lower() in possible and not is_common(word)] for words in (old, new)
    ]
    return in_order[0] == in_order[1] and sure <= set(new)


def _has_the_same_content(before: str, after: str, share: float) -> bool:
    """`share` of the words may change, but none that turns the meaning round."""
    old, new = (
        WORD.findall(_NEGATION.sub("", _NUMBER.sub("", _CANNOT.sub("can", text.lower())))) for text in (before, after)
    )
    if [word for word in old if word in _QUALIFIERS] != [word for word in new if word in _QUALIFIERS]:
        return False
    had, has = (set(_stems(" ".join(words))) for words in (old, new))
    return len(had - has) <= share * len(had) and len(has - had) <= _ADDED_WORDS + share * len(had)
