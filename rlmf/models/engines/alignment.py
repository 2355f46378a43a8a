"""A server's tokens against its text, which they need not spell.

They may hold its thinking and its stop token, lack the spaces between words, or stand for part of a character.
"""

import re
from collections.abc import Sequence

from rlmf.core.records import Token

# How servers write a byte that is no character.
_BYTE = re.compile(r"(?:bytes: ?)?(?:\ufffd|\\x[89a-fA-F][0-9a-fA-F]|<0x[89A-F][0-9A-F]>)+")
# The vocabulary's own signs for white space.
_SPACES = str.maketrans("▁ĠĊ", "  \n")


def aligned(text: str, tokens: Sequence[Token], *, to_the_end: bool = False) -> list[Token] | None:
    """The last run of tokens that writes the text, each with its part of it. None if no run does.

    With `to_the_end`, no token may follow the run.
    """
    for start in reversed(range(len(tokens) if text else 0)):
        if start and _is_partial(tokens[start - 1].text) and _BYTE.search(tokens[start].text):
            continue
        if found := _walk(text, tokens, start, to_the_end):
            # The first character may begin in tokens that have no text.
            while start and not tokens[start - 1].text:
                start -= 1
                found.insert(0, tokens[start])
            return found
    return None


def _walk(text: str, tokens: Sequence[Token], start: int, to_the_end: bool) -> list[Token] | None:
    found: list[Token] = []
    position, number = 0, start
    while position < len(text):
        if number == len(tokens):
            return None
        last, piece = number, tokens[number].text
        if text.startswith(piece, position):
            end = position + len(piece)
        else:
            while _is_partial(tokens[last].text) and last + 1 < len(tokens) and _BYTE.search(tokens[last + 1].text):
                last += 1
            piece = "".join(token.text for token in tokens[number : last + 1])
            following = tokens[last + 1].text if last + 1 < len(tokens) else ""
            if not (match := _pattern(piece, following).match(text, position)):
                return None
            end = match.end()
        if end > position or not piece:
            found += [token._replace(text="") for token in tokens[number:last]]
            found.append(tokens[last]._replace(text=text[position:end]))
        position, number = end, last + 1
    return None if to_the_end and number < len(tokens) else found


def _is_partial(piece: str) -> bool:
    return _BYTE.split(piece)[-1] == "" and bool(piece)


def _pattern(piece: str, following: str) -> re.Pattern[str]:
    """Any space will do, and bytes stand for the fewest characters beyond ASCII that the next token can follow."""
    piece = piece.translate(_SPACES)
    if not piece.strip():
        return re.compile(r"\s*")
    pattern = r"[^\x00-\x7f]+?".join(map(re.escape, _BYTE.split(piece.strip())))
    if _is_partial(piece):
        next_word = _BYTE.split(following.translate(_SPACES).strip())[0]
        pattern += rf"(?=\s*{re.escape(next_word)}|\Z)" if next_word else r"(?![^\x00-\x7f])"
    return re.compile(rf"\s*{pattern}")
