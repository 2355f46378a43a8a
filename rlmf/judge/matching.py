"""What can be graded from the words of an answer, with no judge."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from string import ascii_uppercase

import regex

# Chinese, Japanese and Thai put no spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = regex.compile(
    rf"[{_UNSPACED}]|(?:(?<![\w.])-)?\d+(?:[.,]\d+)*|(?:(?![{_UNSPACED}])[\p{{L}}\p{{M}}]\d*)+(?:[+#-]+(?![\w+#-]))?"
)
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
    r"|\bno (?:(?:definit\w+|single|known|right|correct|clear|one|exact) )*answer"
)


def holds_an_answer(answer: str, gold: Sequence[str]) -> bool:
    """True if an accepted answer stands in the text as whole words."""
    words = _words(answer)

    def holds(accepted: str) -> bool:
        if not _words(accepted).strip():
            return accepted in answer
        # A code such as IT must keep its case, or every "it" would name Italy.
        if accepted.isascii() and accepted.isupper() and len(accepted) <= 3 and _words(accepted) != words:
            return _words(accepted, fold=False) in _words(answer, fold=False)
        return _words(accepted) in words

    return any(map(holds, gold))


def chosen(answer: str, choices: Sequence[str]) -> str | None:
    """The choice that the answer makes, by letter or by text. None if it makes none, or several."""
    bare = answer.strip().removesuffix(".")
    if exact := [choice for choice in choices if choice.removesuffix(".") == bare]:
        return exact[0]
    by_letter = dict(zip(ascii_uppercase, choices, strict=False))
    letters = {
        "".join(groups).upper() for groups in _LETTER.findall(_without_texts(answer, by_letter))
    } & by_letter.keys()
    if len(letters) == 1:
        return by_letter[letters.pop()]
    if {choice.casefold() for choice in choices} == {"yes", "no"}:
        said = re.search(r"(?:^\W*|\banswer is\W+)(yes|no)\b(?! \w)", answer, re.IGNORECASE)
        return next((choice for choice in choices if said and choice.casefold() == said[1].casefold()), None)
    named = {choice: _words(choice) for choice in choices if holds_an_answer(answer, [choice])}
    # "York" is in "New York", and is not chosen by it.
    fullest = [
        choice for choice, words in named.items() if not any(words in other != words for other in named.values())
    ]
    return fullest[0] if len(fullest) == 1 else None


def abstains(answer: str) -> bool:
    """Whether it says, in English, that the question has no answer that can be given."""
    return _ABSTAINS.search(answer.casefold().replace("\u2019", "'")) is not None


def _without_texts(answer: str, by_letter: Mapping[str, str]) -> str:
    """Neither "C. S. Lewis" nor "Carbon (C)" picks option C by its letter."""
    for letter, choice in sorted(by_letter.items(), key=lambda each: -len(each[1])):
        if len(text := choice.removesuffix(".")) > 1:
            answer = re.sub(rf"(?<!\w){re.escape(text)}(?!\w)(?: \((?!{letter})[A-Z]\))?", "Text", answer)
    return answer


def _words(text: str, fold: bool = True) -> str:
    bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text)).replace("\u2212", "-")
    return f" {' '.join(_WORD.findall(_THOUSANDS.sub('', bare.casefold() if fold else bare)))} "
