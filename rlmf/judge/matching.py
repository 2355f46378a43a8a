"""What can be graded from the words of an answer, with no judge."""

import re
import unicodedata
from collections.abc import Sequence
from string import ascii_uppercase

# Chinese, Japanese and Thai put no spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:(?<![\w.])-)?\d+(?:[.,]\d+)*|[^\W_{_UNSPACED}]+")
_ACCENT = re.compile("[\u0300-\u036f]")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_LETTER = re.compile(
    r"^\W*([A-Za-z])\W*$|^\W*([A-Z])\**[.):](?:\s|\*)|\(([A-Z])\)"
    r"|(?i:answer|option|choice)(?: is)?\W{1,6}([B-HJ-Z]\b|[AI]\b(?! [a-z]))"
)
_ABSTAINS = re.compile(
    r"\b(?:can ?not|can't|impossible to|not possible to|unable to|no way to)(?: be)? "
    r"(?:answer|determin|know|say|tell|solv|calculat|predict)"
    r"|\b(?:unanswerable|unknowable|not known|is unknown|remains unknown|(?:do not|don't) know|(?:nobody|no one) knows)"
    r"|\b(?:not enough|insufficient|missing) (?:information|data)"
    r"|\bno (?:\w+ ){0,2}answer"
)


def holds_an_answer(answer: str, gold: Sequence[str]) -> bool:
    """True if an accepted answer stands in the text as whole words."""
    words = _words(answer)
    return any(_words(each) in words if _words(each).strip() else each in answer for each in gold)


def chosen(answer: str, choices: Sequence[str]) -> str | None:
    """The choice that the answer makes, by letter or by text. None if it makes none, or several."""
    bare = answer.strip().removesuffix(".")
    if exact := [choice for choice in choices if choice.removesuffix(".") == bare]:
        return exact[0]
    by_letter = dict(zip(ascii_uppercase, choices, strict=False))
    letters = {"".join(groups).upper() for groups in _LETTER.findall(answer)} & by_letter.keys()
    if len(letters) == 1:
        return by_letter[letters.pop()]
    named = {choice: _words(choice) for choice in choices if holds_an_answer(answer, [choice])}
    # "York" is in "New York", and is not chosen by it.
    fullest = [
        choice for choice, words in named.items() if not any(words in other != words for other in named.values())
    ]
    if len(fullest) > 1 and (opening := re.match(r"\W*(yes|no)[,.]", answer, re.IGNORECASE)):
        fullest = [choice for choice in fullest if choice.casefold() == opening[1].casefold()]
    return fullest[0] if len(fullest) == 1 else None


def abstains(answer: str) -> bool:
    """Whether it says, in English, that the question has no answer that can be given."""
    return _ABSTAINS.search(answer.casefold().replace("\u2019", "'")) is not None


def _words(text: str) -> str:
    folded = _ACCENT.sub("", unicodedata.normalize("NFKD", text)).casefold()
    return f" {' '.join(_WORD.findall(_THOUSANDS.sub('', folded)))} "
