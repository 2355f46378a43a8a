"""Keeping an API key out of what is printed and stored."""

import base64
import os
import re
from html.entities import codepoint2name
from typing import Any

HIDDEN = "[key]"

_SHORTEST, _PIECE = 6, 12
_BACKSLASHES = r"\\{0,7}"
# A name's parts are words, perhaps with a small number. A key has long or mixed runs.
_WORD = re.compile(r"(?=.{0,20}$)(?:[A-Z]*|(?:[A-Z]?[a-z]+){1,3})[0-9]{0,4}[A-Za-z]{0,3}")


def may_name_a_variable(text: str) -> bool:
    """False for what is more likely a key, pasted where its variable's name belongs."""
    return text in os.environ or all(_WORD.fullmatch(part) for part in text.split("_"))


def is_safe_to_show(name: str) -> bool:
    """A short password can pass for a name, but is seldom in capitals, and is often some variable's value."""
    return name.isupper() and name not in os.environ.values()


class Mask:
    """Takes a key out of a server's words, whole or in pieces, and however it was escaped on the way."""

    def __init__(self, key: str | None, *, is_for_answers: bool = False) -> None:
        pattern = key and _spellings(key)
        # Local servers take keys such as "EMPTY" or "test", which an honest answer may hold too.
        if key and (len(key) < _SHORTEST or (len(key) < _PIECE and (key.isalpha() or key.isdigit()))):
            pattern = rf"(?<=bearer ){pattern}" if is_for_answers else rf"(?<![a-z]){pattern}(?![a-z])"
        self._pattern = re.compile(pattern, re.IGNORECASE) if pattern else None

    def text(self, text: str) -> str:
        """With `[key]` wherever the key or a piece of it stood."""
        return self._pattern.sub(HIDDEN, text) if self._pattern else text

    def is_needed(self, text: str) -> bool:
        """Whether the text holds the key or a piece of it."""
        return bool(self._pattern and self._pattern.search(text))

    def value(self, value: Any) -> Any:
        """Of parsed JSON."""
        if isinstance(value, dict):
            return {self.text(name): self.value(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self.value(each) for each in value]
        return self.text(value) if isinstance(value, str) else value


def _spellings(key: str) -> str:
    # In base64 a text has three spellings, by where it starts. Their ends depend on what stands beside it.
    encoded = [base64.b64encode(key.encode()[skip:][: (len(key) - skip) // 3 * 3]).decode() for skip in range(3)]
    pieces = [*_pieces(key), *(piece for each in encoded if len(each) >= _PIECE for piece in _pieces(each))]
    either = "|".join("".join(map(_escapes, piece)) for piece in pieces)
    return f"(?:{either})+"


def _pieces(text: str) -> list[str]:
    """So that a key is found though it was cut short or wrapped. The last piece takes what is left over."""
    starts = range(0, max(1, len(text) - _PIECE + 1), _PIECE)
    return [text[start : None if start == starts[-1] else start + _PIECE] for start in starts]


def _escapes(character: str) -> str:
    """As it is, or as JSON, a URL or HTML would write it."""
    code = ord(character)
    ways = [rf"\\{{1,4}}(?:u00|x){code:02x}", f"%(?:25)?{code:02x}", f"&#0{{0,3}}{code};", f"&#x0{{0,3}}{code:x};"]
    ways += [f"&{codepoint2name[code]};"] if code in codepoint2name else []
    ways += [r"\+"] if character == " " else []
    return f"(?:{'|'.join(ways)}|{'' if character.isalnum() else _BACKSLASHES}{re.escape(character)})"
