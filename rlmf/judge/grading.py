"""Whether an answer is correct."""

import re
import unicodedata
from collections.abc import Sequence

# Chinese, Japanese and Thai put no spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|\d+(?:[.,]\d+)+|[^\W_{_UNSPACED}]+")
_ACCENT = re.compile("[\u0300-\u036f]")


def is_correct(answer: str, gold: Sequence[str]) -> bool | None:
    """True if an accepted answer stands in the text as whole words. None if there is no gold answer."""
    if not gold:
        return None
    words = f" {_words(answer)} "
    return any(f" {_words(each)} " in words if _words(each) else each in answer for each in gold)


def _words(text: str) -> str:
    return " ".join(_WORD.findall(_ACCENT.sub("", unicodedata.normalize("NFKD", text)).casefold()))
