"""A user's file as text, whichever way it was saved."""

import codecs
import re
from pathlib import Path

from rlmf.core.errors import UserError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UTF8_CHARACTER = re.compile(rb"[\xc2-\xc5\xce-\xd1\xd7-\xd9][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")
# Western text has an accent here and there. Whole words of them are another script's code page.
_ANOTHER_SCRIPT = re.compile(rb"[\x81-\x84\x86-\x90\x98-\x9f\xa1-\xff]{5}")


def read_text(path: Path, encoding: str | None = None) -> str:
    """Every line ends in a line feed, and no byte-order mark is left."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    advice = "Save it as UTF-8, or name its encoding with --set data.encoding=NAME."
    try:
        text = raw.decode(encoding) if encoding else _decode(raw)
    except LookupError as error:
        raise UserError(f"data.encoding: '{encoding}' is no encoding. Use a name such as cp1251.") from error
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: this is not {error.encoding} text. {advice}") from error
    text = text.rstrip("\0\x1a")
    if "\0" in text:
        raise UserError(f"{path} is not text that we can read. {advice}")
    # Files that were joined end to end have a mark at the head of each part.
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")


def _decode(raw: bytes) -> str:
    """Unicode where it is marked or plain to see, and otherwise Windows-1252."""
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return raw.decode(encoding)
    even, odd = raw[0:4000:2].count(0), raw[1:4000:2].count(0)
    if max(even, odd) > max(4 * min(even, odd), len(raw[:4000]) / 20):
        return raw.decode("utf-16-be" if even > odd else "utf-16-le")
    try:
        return raw.decode("utf-8")
    except UnicodeDecodeError:
        if _UTF8_CHARACTER.search(raw) or _ANOTHER_SCRIPT.search(raw):
            raise
        return raw.decode("cp1252")
