"""What people write to say that an answer is right or wrong."""

import re
from typing import Any

from rlmf.data.cells import as_text

_RIGHT = (
    "right correct good pass passed ok okay accurate factual faithful supported grounded success accept accepted up "
    "thumbsup thumbup like liked upvote helpful nothallucinated nohallucination 👍 ✅ ✓ ✔ ☑"
)
_WRONG = (
    "wrong incorrect bad fail failed notok inaccurate nonfactual unfaithful unsupported ungrounded failure reject "
    "rejected down thumbsdown thumbdown dislike disliked downvote unhelpful nothelpful notcorrect hallucinated "
    "hallucination 👎 ❌ ✗ ✘ ✖"
)
# These answer the question that the column's name asks. Excel writes TRUE and FALSE in its user's language.
_YES = "true t yes y 1 +1 positive wahr vrai verdadero vero waar"
_NO = "false f no n 0 -1 negative falsch faux falso onwaar"
_VERDICTS = dict.fromkeys(_RIGHT.split(), True) | dict.fromkeys(_WRONG.split(), False)
_YES_OR_NO = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_BLANK = {"", "na", "n/a", "nan", "none", "null", "#n/a", "unsure", "unknown", "skip", "unlabelled", "unlabeled"}
_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?")
# An emoji may carry a skin tone, and a mark that asks for colour.
_DECORATION = re.compile("[\\s_.!:'\U0001f3fb-\U0001f3ff\ufe0f-]+")


def label_word(value: Any) -> str:
    """One spelling for `Thumbs up` and `thumbs_up`, or `1.0` and `1`. Empty for a cell that holds no label."""
    text = (str(value or "") if isinstance(value, list | dict) else as_text(value)).casefold()
    if _NUMBER.fullmatch(number := text.removeprefix("'").replace("\N{MINUS SIGN}", "-")):
        return re.sub(r"[.,]0+$", "", number)
    word = _DECORATION.sub("", text)
    return "" if word in _BLANK or not word.strip("?\N{EN DASH}\N{EM DASH}") else word


def is_a_number(word: str) -> bool:
    """For a `label_word`. Numbers other than 0, 1 and -1 show that a column is a scale."""
    return bool(_NUMBER.fullmatch(word))


def is_right(word: str, *, yes_is_wrong: bool = False) -> bool | None:
    """For a `label_word`. None if it says neither."""
    return _YES_OR_NO[word] != yes_is_wrong if word in _YES_OR_NO else _VERDICTS.get(word)
